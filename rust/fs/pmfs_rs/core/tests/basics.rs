// SPDX-License-Identifier: GPL-2.0

//! What the two views promise to a caller, on a device in memory. The model and the power cuts
//! are in the explorer's crate.

mod common;

use common::*;
use pmfs_core::device::Decode as _;
use pmfs_core::format::layout::{mark_offset, state, CHUNK_PAGES, FIRST_POOL_PAGE, PAGE};
use pmfs_core::format::slot::{Form, Pointer, Turn};
use pmfs_core::format::{entry, intent};
use pmfs_core::host::Host;
use pmfs_core::{
    recovery, Config, Damage, Error, Handle, Kind, Mapping, Media, NewInode, PageIndex, Peek,
    Volume, MAX_LINKS,
};

fn is_one_chunk(fs: &Fs, file: &Handle<Host>, part: u64) -> bool {
    let extent = fs
        .extent(file, PageIndex(part * CHUNK_PAGES), CHUNK_PAGES)
        .unwrap();
    (extent.at.unwrap().0 % (2 * MIB), extent.pages) == (0, CHUNK_PAGES)
}

#[test]
fn namespace_calls_neither_flush_nor_fence() {
    let media = device(16 * MIB);
    // There is no persister, so all must fit the one lane of the queue.
    let host = Host {
        cpus: 1,
        ..Host::default()
    };
    let fs = Volume::mount(media.clone(), host, Config::default()).unwrap();
    let root = fs.root().unwrap();
    let dir = create(&fs, &root, "dir", Kind::Directory);
    let before = media.barriers();
    for i in 0..2000 {
        let kind = if i % 2 == 0 {
            Kind::File
        } else {
            Kind::Directory
        };
        fs.release(&create(&fs, &root, &format!("a{i}"), kind));
        rename(&fs, &root, &format!("a{i}"), &dir, &format!("b{i}"));
    }
    (0..2000).for_each(|i| remove(&fs, &dir, &format!("b{i}")));
    assert_eq!(media.barriers(), before);
    fs.sync().unwrap();
    assert!(media.barriers() > before);
}

#[test]
fn the_consistent_view_moves_only_with_a_batch() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    write(&fs, &create(&fs, &root, "f", Kind::File), 5000, b"data");
    let after_a_cut = || {
        let (fs, root) = mount(&media.snapshot(), true);
        fs.peek(&root, b"f")
    };
    assert_eq!(after_a_cut(), Peek::Absent);
    fs.sync().unwrap();
    assert!(matches!(after_a_cut(), Peek::Found(stat) if stat.size == 5004));
}

#[test]
fn a_file_that_comes_and_goes_within_a_batch_is_cancelled() {
    let (fs, root) = mount(&device(4 * MIB), false);
    let empty = fs.usage();
    let file = create(&fs, &root, "f", Kind::File);
    write(&fs, &file, 0, &[1; 20_000]);
    fs.release(&file);
    remove(&fs, &root, "f");
    fs.sync().unwrap();
    assert_eq!((fs.counters().cancelled, fs.usage()), (1, empty));
}

#[test]
fn a_large_directory_is_compact_and_gives_all_its_space_back() {
    let media = device(32 * MIB);
    let (fs, root) = mount(&media, false);
    let empty = fs.usage();
    let name = |i| format!("{i:020}");
    (0..30_000).for_each(|i| fs.release(&create(&fs, &root, &name(i), Kind::File)));
    fs.set_read_only(true).unwrap();

    let (fs, root) = mount(&media, false);
    assert_eq!(count(&fs, &root), 30_000);
    assert!((empty.free_pages - fs.usage().free_pages) * PAGE / 30_000 <= 400);
    (0..30_000).for_each(|i| remove(&fs, &root, &name(i)));
    fs.sync().unwrap();
    assert_eq!((count(&fs, &root), root.pages(), fs.usage()), (0, 0, empty));
}

#[test]
fn a_growing_file_gets_whole_chunks_and_the_reaper_frees_them() {
    let (fs, root) = mount(&device(32 * MIB), false);
    let empty = fs.usage();
    let files = ["a", "b"].map(|name| create(&fs, &root, name, Kind::File));
    for pos in (0..8 * MIB).step_by(PAGE as usize) {
        files
            .iter()
            .for_each(|file| write(&fs, file, pos, &[1; PAGE as usize]));
    }
    for (file, chunk) in files
        .iter()
        .flat_map(|file| (1..4).map(move |chunk| (file, chunk)))
    {
        assert!(is_one_chunk(&fs, file, chunk));
    }
    fs.set_size(&files[0], 0, |_| ()).unwrap();
    files.iter().for_each(|file| fs.release(file));
    ["a", "b"].iter().for_each(|name| remove(&fs, &root, name));
    fs.reap().unwrap();
    assert_eq!(fs.usage(), empty);
}

#[test]
fn files_that_grow_side_by_side_get_whole_chunks_whatever_their_numbers() {
    let (fs, root) = mount(&device(64 * MIB), false);
    let files: Vec<_> = (0..200)
        .map(|i| create(&fs, &root, &i.to_string(), Kind::File))
        .filter(|file| file.ino().0 % 16 == 1)
        .take(4)
        .collect();
    assert_eq!(files.len(), 4);
    for pos in (0..6 * MIB).step_by(PAGE as usize) {
        for file in &files {
            write(&fs, file, pos, &[1; PAGE as usize]);
        }
    }
    for file in &files {
        assert_eq!([1, 2].map(|part| is_one_chunk(&fs, file, part)), [true; 2]);
    }
}

#[test]
fn a_file_that_loses_its_stream_gets_another() {
    let (fs, root) = mount(&device(64 * MIB), false);
    let file = create(&fs, &root, "slow", Kind::File);
    write(&fs, &file, 0, &vec![1; (2 * MIB + PAGE) as usize]);
    for i in 0..20 {
        let other = create(&fs, &root, &i.to_string(), Kind::File);
        write(&fs, &other, 0, &vec![2; MIB as usize]);
    }
    for pos in (2 * MIB + PAGE..6 * MIB).step_by(PAGE as usize) {
        write(&fs, &file, pos, &[1; PAGE as usize]);
    }
    let whole = [0, 1, 2].map(|part| is_one_chunk(&fs, &file, part));
    assert_eq!(whole, [true, false, true]);
}

#[test]
fn pages_that_a_file_has_just_gained_and_lost_read_as_a_hole() {
    // The larger map is too large to be dropped whole.
    for (len, way) in [MIB, 8 * MIB]
        .into_iter()
        .flat_map(|len| [(len, 0), (len, 1), (len, 2)])
    {
        let (fs, root) = mount(&device(32 * MIB), false);
        let file = create(&fs, &root, "f", Kind::File);
        write(&fs, &file, 0, &vec![1; len as usize]);
        match way {
            0 => fs.set_size(&file, 0, |_| ()),
            1 => fs.set_size(&file, len - PAGE, |_| ()),
            _ => fs.punch(&file, len - PAGE, PAGE, NOW),
        }
        .unwrap();
        fs.set_size(&file, len, |_| ()).unwrap();
        assert_eq!(
            fs.extent(&file, PageIndex(len / PAGE - 1), 1).unwrap().at,
            None
        );
        let mut last = [9];
        assert_eq!(fs.read(&file, len - 1, 1, &mut &mut last[..]), Ok(1));
        assert_eq!(last, [0]);
    }
}

#[test]
fn a_read_only_mount_never_maps_the_junk_past_the_end() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    let file = create(&fs, &root, "f", Kind::File);
    write(&fs, &file, 0, &[1; 4099]);
    fs.set_read_only(true).unwrap();
    assert_eq!(fs.map(&file, PageIndex(1), 1, false), Ok(Mapping::Copy));

    fs.set_read_only(false).unwrap();
    let mapped = fs.map(&file, PageIndex(1), 1, false).unwrap();
    fs.set_read_only(true).unwrap();
    assert_eq!(fs.map(&file, PageIndex(1), 1, false), Ok(mapped));
}

#[test]
fn a_pointer_that_no_batch_will_settle_is_damage() {
    for doomed in [false, true] {
        let media = device(4 * MIB);
        let (fs, root) = mount(&media, false);
        let file = create(&fs, &root, "f", Kind::File);
        write(&fs, &file, 2 * PAGE, &[1]);
        write(&fs, &file, 0, &[1]);
        fs.set_read_only(true).unwrap();

        let device = recovery::open::<_, Host>(&media, true).unwrap();
        let slot = device
            .inode(file.ino())
            .unwrap()
            .unwrap()
            .inode
            .root
            .page
            .start();
        let ((page, form), epoch) = (
            device.pointer(slot).unwrap().target(0).unwrap(),
            device.epoch(),
        );
        let turn = if doomed {
            Turn::Doomed
        } else {
            Turn::Tentative
        };
        let forged = Pointer::Pending {
            page,
            form,
            turn,
            epoch,
        };
        media
            .store(slot, forged.encode(device.salt(), slot))
            .unwrap();

        let (fs, root) = mount(&media, false);
        let file = fs.lookup(&root, b"f").unwrap();
        let result = if doomed {
            fs.allocate(&file, 0, 1, false, NOW)
        } else {
            fs.punch(&file, 0, PAGE, NOW)
        };
        assert_eq!(result, Err(Damage::FileMap.at(slot)));
    }
}

#[test]
fn a_map_whose_nodes_are_reached_by_many_paths_is_damage() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    let (file, last) = (create(&fs, &root, "f", Kind::File), 1 << 50);
    write(&fs, &file, last * PAGE, b"x");
    assert_eq!(
        fs.longest_extent(&file, PageIndex(0), 2 * last)
            .unwrap()
            .pages,
        last
    );
    fs.set_read_only(true).unwrap();

    let device = recovery::open::<_, Host>(&media, true).unwrap();
    let top = device.inode(file.ino()).unwrap().unwrap().inode.root;
    let mut node = top.page;
    for height in (1..=top.height).rev() {
        let slots = node.start().up_to((node + 1).start()).step_by(8);
        let mut children = slots
            .clone()
            .map(|at| device.pointer(at).unwrap().target(0));
        node = children.find_map(|child| child).unwrap().0;
        let pointer = [Pointer::Hole, Pointer::Final(node, Form::PLAIN)][usize::from(height > 1)];
        slots.for_each(|at| media.store(at, pointer.encode(device.salt(), at)).unwrap());
    }

    let (fs, root) = mount(&media, true);
    let file = fs.lookup(&root, b"f").unwrap();
    let damage = Damage::FileMap.at(file.ino().offset());
    assert_eq!(
        fs.longest_extent(&file, PageIndex(0), last).err(),
        Some(damage)
    );
}

#[test]
fn a_flipped_bit_in_the_allocator_hands_out_nothing_that_is_in_use() {
    let first_word = FIRST_POOL_PAGE.start();
    let marks = (0..32).map(|bit| (mark_offset(FIRST_POOL_PAGE), bit));
    for (at, bit) in marks.chain((0..64).map(|bit| (first_word, bit))) {
        let media = device(4 * MIB);
        let (fs, root) = mount(&media, false);
        write(&fs, &create(&fs, &root, "f", Kind::File), 0, &[1; 8192]);
        fs.set_read_only(true).unwrap();
        media
            .store(at, media.load(at).unwrap() ^ (1 << bit))
            .unwrap();

        let outcome = Volume::mount(media, Host::default(), Config::default())
            .and_then(|fs| fs.create_unnamed(&NewInode::default()).map(drop));
        assert!(
            matches!(outcome, Err(Error::Corrupt { .. })),
            "{at:#x}, {bit}"
        );
    }
}

#[test]
fn orphans_can_be_left_to_the_next_mount() {
    let media = device(16 * MIB);
    let (fs, root) = mount(&media, false);
    let file = create(&fs, &root, "f", Kind::File);
    write(&fs, &file, 0, &vec![1; 8 * MIB as usize]);
    fs.release(&file);
    remove(&fs, &root, "f");
    fs.keep_orphans();
    fs.set_read_only(true).unwrap();
    let kept = fs.usage().free_pages;
    fs.set_read_only(false).unwrap();
    fs.reap().unwrap();
    assert!(fs.usage().free_pages >= kept + 8 * MIB / PAGE);
}

#[test]
fn a_file_and_a_directory_take_links_up_to_the_limit() {
    let media = device(16 * MIB);
    let (fs, root) = mount(&media, false);
    let file = create(&fs, &root, "file", Kind::File).ino();
    let dir = create(&fs, &root, "dir", Kind::Directory).ino();
    fs.sync().unwrap();
    let media = media.snapshot();
    let forger = recovery::open::<_, Host>(media.clone(), false).unwrap();
    let [mut linked, mut parent] = [file, dir].map(|ino| forger.inode(ino).unwrap().unwrap());
    (linked.links, parent.inode.subdirs) = (MAX_LINKS - 1, MAX_LINKS - 3);
    for (ino, it) in [(file, linked), (dir, parent)] {
        forger
            .write_inode(ino, &it.identity, it.links, &it.inode)
            .unwrap();
    }

    let (fs, root) = mount(&media, false);
    let [file, dir] = ["file", "dir"].map(|name| fs.lookup(&root, name.as_bytes()).unwrap());
    fs.link(&root, b"last", &file, NOW).unwrap();
    assert_eq!(
        fs.link(&root, b"more", &file, NOW),
        Err(Error::TooManyLinks)
    );
    fs.release(&create(&fs, &dir, "last", Kind::Directory));
    let new = NewInode {
        kind: Kind::Directory,
        ..Default::default()
    };
    assert_eq!(
        fs.create(&dir, b"more", &new).err(),
        Some(Error::TooManyLinks)
    );
    assert_eq!([&file, &dir].map(|it| fs.stat(it).nlink), [MAX_LINKS; 2]);
}

#[test]
fn a_flipped_bit_in_the_commit_mark_undoes_no_finished_batch() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    for name in ["a", "b"] {
        write(&fs, &create(&fs, &root, name, Kind::File), 5000, b"data");
        fs.sync().unwrap();
        for bit in 0..64 {
            let cut = media.snapshot();
            let mark = cut.load(intent::COMMIT).unwrap();
            cut.store(intent::COMMIT, mark ^ (1 << bit)).unwrap();
            let opened = recovery::open::<_, Host>(cut, false);
            assert_eq!(opened.err(), Some(Damage::Intents.at(intent::COMMIT)));
        }
    }
}

#[test]
fn an_upgrade_skips_nothing_if_the_file_that_it_is_in_goes() {
    let media = device(16 * MIB);
    let (fs, root) = mount(&media, false);
    let [long, next] = ["long", "next"].map(|name| create(&fs, &root, name, Kind::File));
    assert!(long.ino().offset() < next.ino().offset());
    (0..700).for_each(|node| write(&fs, &long, node * 2 * MIB, b"data"));
    write(&fs, &next, 9 * PAGE, b"data");
    let ino = next.ino();
    [long, next].iter().for_each(|file| fs.release(file));
    fs.set_read_only(true).unwrap();
    // As version 1 had it: a hole is a zero.
    let forger = recovery::open::<_, Host>(media.clone(), false).unwrap();
    let node = forger.inode(ino).unwrap().unwrap().inode.root.page;
    media.store(node.start(), 0).unwrap();
    forger
        .store_sealed(state::UPGRADE, FIRST_POOL_PAGE.chunk())
        .unwrap();

    let (fs, root) = mount(&media, false);
    fs.work(true, |error| panic!("{error}"));
    assert!(fs.is_upgrading());
    remove(&fs, &root, "long");
    while fs.is_upgrading() {
        fs.work(true, |error| panic!("{error}"));
    }
    let next = fs.lookup(&root, b"next").unwrap();
    assert_eq!(fs.extent(&next, PageIndex(0), 1).unwrap().at, None);
}

#[test]
fn no_flipped_bit_of_a_key_hides_a_name_even_among_new_ones() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    let names = Vec::from_iter((0..8).map(|number| format!("old-{number}")));
    for name in &names {
        fs.release(&create(&fs, &root, name, Kind::File));
    }
    fs.set_read_only(true).unwrap();
    let (list, mut at) = (
        recovery::open::<_, Host>(media.snapshot(), true).unwrap(),
        root.ino().offset(),
    );
    for _ in &names {
        at = list.consistent_next(at).unwrap();
        for bit in 52..64 {
            let (damaged, key) = (media.snapshot(), list.key(at).unwrap());
            damaged.store(at + entry::BODY, key ^ (1 << bit)).unwrap();
            let (fs, root) = mount(&damaged, false);
            for number in 0..200 {
                _ = fs.create(
                    &root,
                    format!("new-{number}").as_bytes(),
                    &NewInode::default(),
                );
            }
            for name in &names {
                let found = fs.lookup(&root, name.as_bytes()).map(drop);
                assert_ne!(
                    found,
                    Err(Error::NotFound),
                    "{name}, with bit {bit} at {at:#x}"
                );
            }
        }
    }
}

#[test]
fn a_whole_chunk_can_be_gained_and_freed_in_one_batch() {
    let (fs, root) = mount(&device(16 * MIB), false);
    let file = create(&fs, &root, "file", Kind::File);
    fs.sync().unwrap();
    let empty = fs.usage();
    for _ in 0..3 {
        write(&fs, &file, 0, &vec![1; 2 * MIB as usize]);
        fs.set_size(&file, 0, |_| ()).unwrap();
    }
    fs.sync().unwrap();
    assert_eq!(fs.usage(), empty);
}

#[test]
fn an_opening_is_searched_for_again_once_its_directory_has_changed() {
    let (fs, root) = mount(&device(16 << 20), false);
    let dir = create(&fs, &root, "dir", Kind::Directory);
    let fill = |opening| fs.create_in(fs.number()?, &opening, &NewInode::default());
    let names = Vec::from_iter((0..100).map(|number| number.to_string()));
    let opening = |name: &'static str| fs.opening(&dir, name.as_bytes()).unwrap();
    let [twice, late] = ["7", "late"].map(opening);

    // In an empty directory all have the same gap.
    let openings = Vec::from_iter(names.iter().map(|name| fs.opening(&dir, name.as_bytes())));
    for opening in openings {
        fs.release(&fill(opening.unwrap()).unwrap());
    }
    assert_eq!(count(&fs, &dir), names.len());
    assert!(fs.opening(&dir, b"7").is_none());
    assert_eq!(fill(twice).err(), Some(Error::Exists));

    names.iter().for_each(|name| remove(&fs, &dir, name));
    let fresh = opening("fresh");
    remove(&fs, &root, "dir");
    for opening in [late, fresh] {
        assert_eq!(fill(opening).err(), Some(Error::NotFound));
    }
}
