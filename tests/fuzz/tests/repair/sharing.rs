// SPDX-License-Identifier: GPL-2.0

//! What two files both claim goes to neither, and both are listed.

use pmfs_check::{Mode, Problem};
use pmfs_core::format::inode::{header, twin_offset, Inode, Twin};
use pmfs_core::format::layout::{mark_offset, sum_offset, PAGE, SUPERBLOCK};
use pmfs_core::format::marks::Mark;
use pmfs_core::format::slot::{Form, Pointer};
use pmfs_core::format::sums::MarkSum;
use pmfs_core::host::Host;
use pmfs_core::{device, Cloning, Kind, Media as _, Offset, Page, Run};
use pmfs_fuzz::census::Census;
use pmfs_fuzz::image::Image;
use pmfs_fuzz::sample::{self, Sample};
use pmfs_fuzz::session::Session;
use zerocopy::IntoBytes as _;

use crate::{at_every_cut, ino_of, judged, listed, live_inode, problems};

/// `/a` and `/b`, each with two pages of its own letter and an attribute.
fn two_files() -> Sample {
    let image = sample::unmounted(32, |fs| {
        for letter in ["a", "b"] {
            let file = sample::make(fs, &format!("/{letter}"), Kind::File);
            // The hole gives it a node.
            for (pos, len) in [(3 * PAGE, 1), (0, 2 * PAGE as usize)] {
                fs.write(file, pos, letter.repeat(len).as_bytes()).unwrap();
            }
            fs.set_xattr(file, b"user.x", Some(letter.as_bytes()))
                .unwrap();
        }
    });
    Sample::new("", &image)
}

/// A copy in which `edit` has changed the inode of `path`, with the right checksum.
fn with_inode(sample: &Sample, path: &str, edit: impl FnOnce(&mut Inode)) -> Image {
    let (image, mut inode) = (sample.image.clone(), live_inode(sample, path));
    edit(&mut inode);
    let (ino, salt) = (ino_of(&image, path), sample.parts.superblock.salt());
    let identity = device::read(&image, ino.offset() + header::IDENTITY).unwrap();
    let at = twin_offset(ino, image.load(ino.offset() + header::LIVE).unwrap());
    let twin = Twin::new::<Host>(salt, ino, &identity, &inode);
    image.write(at, twin.as_bytes()).unwrap();
    image
}

/// A copy in which the first page of `path` is `page`.
fn with_first_page(sample: &Sample, path: &str, page: Page) -> Image {
    let (image, slot) = (
        sample.image.clone(),
        live_inode(sample, path).root.page.start(),
    );
    let pointer = Pointer::Final(page, Form::PLAIN).encode(sample.parts.superblock.salt(), slot);
    image.store(slot, pointer).unwrap();
    image
}

/// The first byte of each page of `path`.
fn initials(image: &Image, path: &str) -> [u8; 2] {
    let mut fs = Session::mount(image, true).unwrap();
    let file = fs.open(path).unwrap();
    [0, PAGE].map(|pos| {
        let mut byte = [0xff];
        fs.fs
            .read(fs.handle(file), pos, 1, &mut &mut byte[..])
            .unwrap();
        byte[0]
    })
}

#[test]
fn a_page_of_two_files_is_a_hole_in_both() {
    let sample = two_files();
    for (taker, owner) in [("/a", "/b"), ("/b", "/a")] {
        let page = sample.census.files[&ino_of(&sample.image, owner)].pages[&0].page();
        let image = with_first_page(&sample, taker, page);
        for image in at_every_cut(&sample, &image) {
            assert_eq!(
                [initials(&image, "/a"), initials(&image, "/b")],
                [[0, b'a'], [0, b'b']]
            );
        }
        assert_eq!(listed(&judged(&sample, &image).0), ["/a", "/b"]);
    }
}

#[test]
fn a_node_of_two_files_takes_its_pages_from_both() {
    let sample = two_files();
    let image = with_inode(&sample, "/a", |it| it.root = live_inode(&sample, "/b").root);
    for image in at_every_cut(&sample, &image) {
        assert_eq!(
            [initials(&image, "/a"), initials(&image, "/b")],
            [[0; 2]; 2]
        );
    }
    assert_eq!(listed(&judged(&sample, &image).0), ["/a", "/b"]);
}

#[test]
fn a_file_that_points_at_metadata_loses_that_page_and_the_metadata_stays() {
    let sample = two_files();
    for (taker, owner) in [("/a", "/b"), ("/b", "/a")] {
        let (inode, ino) = (live_inode(&sample, owner), ino_of(&sample.image, owner));
        for page in [inode.root.page, inode.xattrs.page(), ino.offset().page()] {
            let image = with_first_page(&sample, taker, page);
            let (report, after) = judged(&sample, &image);
            assert_eq!(initials(&image, taker), [0, taker.as_bytes()[1]]);
            assert_eq!(after.files[&ino], sample.census.files[&ino], "{report}");
            let is_listed = listed(&report).contains(&owner.into());
            assert_eq!(is_listed, page == inode.root.page, "{report}");
        }
    }
}

#[test]
fn attributes_of_two_files_go_to_neither() {
    let sample = two_files();
    let image = with_inode(&sample, "/a", |it| {
        it.xattrs = live_inode(&sample, "/b").xattrs
    });
    for image in at_every_cut(&sample, &image) {
        assert!(Census::of(&image)
            .files
            .values()
            .all(|it| it.xattrs.is_empty()));
    }
    assert_eq!(listed(&judged(&sample, &image).0), ["/a", "/b"]);
}

#[test]
fn a_page_given_out_again_after_its_mark_was_lost_is_a_hole_in_both() {
    let sample = two_files();
    let image = sample.image.clone();
    let page = sample.census.files[&ino_of(&image, "/a")].pages[&1].page();
    image.write(mark_offset(page), &[0]).unwrap();
    // As a bug would lose it, with a sum to match.
    let (salt, at) = (sample.parts.superblock.salt(), sum_offset(page.chunk()));
    let mut sum = MarkSum(image.load(at).unwrap());
    sum.change(salt, Run { page, count: 1 }, Mark::Whole.encode(), 0);
    image.store(at, salt.seal(at, sum.value())).unwrap();
    let mut fs = Session::mount(&image, false).unwrap();
    let file = fs.open("/b").unwrap();
    fs.write(file, 2 * PAGE, &[b'b'; 8 << 12]);
    _ = fs.unmount();
    assert_eq!(initials(&image, "/a"), *b"ab");
    assert_eq!(listed(&image.repair().unwrap()), ["/a", "/b"]);
    assert_eq!(initials(&image, "/a"), [b'a', 0]);
}

#[test]
fn an_older_twin_takes_no_page_from_the_file_that_has_it_now() {
    let sample = two_files();
    let image = with_inode(&sample, "/a", |it| it.root = live_inode(&sample, "/b").root);
    // What was forged becomes the earlier state, and the live twin is one that was never written.
    let live = ino_of(&image, "/a").offset() + header::LIVE;
    crate::seal(&sample, &image, live, 1 - (image.load(live).unwrap() & 1));
    assert_eq!(listed(&judged(&sample, &image).0), ["/a"]);
    assert_eq!(
        [initials(&image, "/a"), initials(&image, "/b")],
        [[0; 2], *b"bb"]
    );
}

#[test]
fn a_run_or_a_folded_node_loses_only_the_page_that_is_shared() {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, |fs| {
        sample::folded(fs);
        for (path, pos) in [("/run", 0), ("/taker", 2 * PAGE)] {
            let file = sample::make(fs, path, Kind::File);
            fs.write(file, pos, &[7; 3 * PAGE as usize]).unwrap();
        }
    });
    let sample = Sample::new("", &image);
    for (owner, index) in [("/folded", 700), ("/run", 1)] {
        let ino = ino_of(&sample.image, owner);
        let mut kept = sample.census.files[&ino].pages.clone();
        let image = with_first_page(&sample, "/taker", kept.remove(&index).unwrap().page());
        assert_eq!(listed(&judged(&sample, &image).0), [owner, "/taker"]);
        image.repair().unwrap();
        assert_eq!(Census::of(&image).files[&ino].pages, kept);
    }
}

#[test]
fn a_cell_of_two_small_files_goes_to_neither() {
    let image = sample::unmounted(32, |fs| {
        _ = ["/a", "/b"].map(|it| sample::make(fs, it, Kind::File))
    });
    let sample = Sample::new("", &image);
    let image = with_inode(&sample, "/a", |it| {
        it.set_cell(live_inode(&sample, "/b").cell())
    });
    for image in at_every_cut(&sample, &image) {
        assert_eq!(["/a", "/b"].map(|path| initials(&image, path)[0]), [0; 2]);
    }
    assert_eq!(listed(&judged(&sample, &image).0), ["/a", "/b"]);
}

#[test]
fn clones_outlive_their_marks_and_do_not_change_meanwhile() {
    let sample = sample::named("clones");
    let page = sample.census.files[&ino_of(&sample.image, "/source")].pages[&0].page();
    for byte in [Mark::Free, Mark::Whole].map(Mark::encode) {
        let image = sample.image.clone();
        image.write(mark_offset(page), &[byte]).unwrap();
        let mut fs = Session::mount(&image, false).unwrap();
        let file = fs.open("/twin").unwrap();
        // The allocator objects to a chunk only once.
        for _ in 0..2 {
            assert!(fs
                .fs
                .write(fs.handle(file), 0, 1, &mut &b"x"[..], None)
                .is_err());
        }
        _ = fs.unmount();
        for image in at_every_cut(sample, &image) {
            assert_eq!(Census::of(&image).files, sample.census.files);
        }
    }
}

#[test]
fn a_page_with_more_owners_than_its_mark_counts_goes_to_none() {
    let sample = sample::named("clones");
    let page = sample.census.files[&ino_of(&sample.image, "/source")].pages[&1].page();
    let image = with_first_page(sample, "/part", page);
    assert_eq!(
        listed(&judged(sample, &image).0),
        ["/part", "/source", "/twin"]
    );
    assert_eq!(initials(&image, "/source")[1], 0);
}

#[test]
fn a_folded_node_that_is_refused_still_takes_its_pages_from_others() {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, |fs| {
        let [taker, owner] = ["/taker", "/owner"].map(|path| sample::make(fs, path, Kind::File));
        for pos in [4 << 20, 0] {
            fs.write(taker, pos, &[7; PAGE as usize]).unwrap();
        }
        fs.write(owner, 0, &[8; PAGE as usize]).unwrap();
    });
    let sample = Sample::new("", &image);
    let (image, root) = (sample.image.clone(), live_inode(&sample, "/taker").root);
    // The root stands for the pages from its first child on.
    let (slot, salt) = (root.page.start() + 8, sample.parts.superblock.salt());
    let forged = Pointer::Final(root.page, Form::FOLDED).encode(salt, slot);
    image.store(slot, forged).unwrap();
    assert_eq!(listed(&judged(&sample, &image).0), ["/owner", "/taker"]);
}

#[test]
fn a_map_that_holds_itself_takes_the_pages_that_it_shows_from_others() {
    let image = sample::unmounted(32, |fs| {
        let [taker, owner] = ["/taker", "/owner"].map(|path| sample::make(fs, path, Kind::File));
        fs.write(taker, 4 << 20, b"far").unwrap();
        fs.write(owner, 0, &[8; PAGE as usize]).unwrap();
    });
    let sample = Sample::new("", &image);
    let (image, root) = (sample.image.clone(), live_inode(&sample, "/taker").root);
    let page = live_inode(&sample, "/owner").root.page;
    // The second slot makes sense only in a lowest node, which the first makes of the root.
    let forged = [(root.page, Form::PLAIN), (page, Form::UNWRITTEN)];
    for (slot, (page, form)) in root.page.start().words(2).zip(forged) {
        let word = Pointer::Final(page, form).encode(sample.parts.superblock.salt(), slot);
        image.store(slot, word).unwrap();
    }
    assert_eq!(listed(&judged(&sample, &image).0), ["/owner", "/taker"]);
}

#[test]
fn a_node_that_is_taken_for_a_lower_one_costs_no_clone_its_pages() {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, |fs| {
        let taker = sample::make(fs, "/taker", Kind::File);
        fs.write(taker, 2 * PAGE, b"it has a node").unwrap();
        sample::common_node(fs);
    });
    let sample = Sample::new("", &image);
    let image = with_inode(&sample, "/taker", |it| {
        it.root.page = live_inode(&sample, "/source").root.page
    });
    let (report, after) = judged(&sample, &image);
    let twin = ino_of(&sample.image, "/twin");
    assert_eq!(after.files[&twin], sample.census.files[&twin], "{report}");
}

#[test]
fn no_page_is_shared_under_the_superblock_of_a_vault() {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, sample::common_node);
    let mut superblock = Sample::new("", &image).parts.superblock;
    let shares_pages = || problems(&image.check(Mode::Recovered)).contains(&Problem::SharedPage);
    assert!(!shares_pages());
    superblock.coffer = superblock.root().0.into();
    superblock.checksum = superblock.sum::<Host>().into();
    image.write(SUPERBLOCK, superblock.as_bytes()).unwrap();
    assert!(shares_pages());
}

#[test]
fn a_page_must_have_room_for_a_copy_of_the_node_that_two_files_share() {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, |fs| {
        sample::common_node(fs);
        let taker = sample::make(fs, "/taker", Kind::File);
        fs.write(taker, 200 * PAGE, b"its node").unwrap();
    });
    let sample = Sample::new("", &image);
    let page = sample.census.files[&ino_of(&sample.image, "/source")].pages[&512].page();
    let (node, salt) = (
        live_inode(&sample, "/taker").root.page,
        sample.parts.superblock.salt(),
    );
    for (owners, is_crowded) in [(Mark::MOST_OWNERS - 1, false), (Mark::MOST_OWNERS, true)] {
        let image = sample.image.clone();
        // The common node and its copy are the other two.
        for slot in node.start().words(u64::from(owners) - 2) {
            image
                .store(slot, Pointer::Final(page, Form::PLAIN).encode(salt, slot))
                .unwrap();
        }
        image
            .write(mark_offset(page), &[Mark::Shared(owners).encode()])
            .unwrap();
        let found = problems(&image.check(Mode::Recovered));
        assert_eq!(
            found.contains(&Problem::SharedPage),
            is_crowded,
            "{found:?}"
        );
        image.repair().unwrap();
        assert_eq!(problems(&image.check(Mode::Recovered)), [].into());
    }
}

/// Files with a node in common, and `/taker`, which has nothing of theirs.
fn beside_a_common_node() -> Sample {
    let image = sample::unmounted(sample::LARGE_POOL_PAGES, |fs| {
        sample::common_node(fs);
        let taker = sample::make(fs, "/taker", Kind::File);
        fs.write(taker, 2 * PAGE, &[7; 3 * PAGE as usize]).unwrap();
        let stranger = sample::make(fs, "/stranger", Kind::File);
        fs.clone_range(
            (taker, 2 * PAGE),
            (stranger, 4 << 20),
            PAGE,
            Cloning::InOrder,
        )
        .unwrap();
    });
    Sample::new("", &image)
}

#[test]
fn each_owner_of_a_node_loses_only_the_page_that_is_disputed() {
    let sample = beside_a_common_node();
    let pages_of = |census: &Census, path| census.files[&ino_of(&sample.image, path)].pages.clone();
    for index in [700, 512] {
        let page = pages_of(&sample.census, "/source")[&index].page();
        let image = with_first_page(&sample, "/taker", page);
        let check = |image: &Image| {
            let census = Census::of(image);
            for path in ["/source", "/twin", "/third"] {
                let [mut kept, mut left] = [&sample.census, &census].map(|it| pages_of(it, path));
                // After a cut the page may stay, erased.
                let is_lost = |at: &mut Offset| at.page() == page;
                kept.retain(|_, at| !is_lost(at));
                left.retain(|_, at| !is_lost(at) || image.load(*at) != Ok(0));
                let differ = |at: &&u64| left.get(at) != kept.get(at);
                let wrong = Vec::from_iter(left.keys().chain(kept.keys()).filter(differ));
                assert!(wrong.is_empty(), "{index}: {path} differs at {wrong:?}");
            }
        };
        at_every_cut(&sample, &image).iter().for_each(check);
        assert_eq!(
            listed(&judged(&sample, &image).0),
            ["/source", "/taker", "/third", "/twin"]
        );
        check(&image);
        assert!(!pages_of(&Census::of(&image), "/twin").contains_key(&index));
    }
}

#[test]
fn a_broken_node_gives_no_pages_to_an_owner_that_its_mark_does_not_count() {
    let sample = beside_a_common_node();
    let (salt, ino) = (
        sample.parts.superblock.salt(),
        ino_of(&sample.image, "/source"),
    );
    let page = sample.census.files[&ino].pages[&700].page();
    let image = with_first_page(&sample, "/taker", page);
    let [from, to] =
        ["/source", "/stranger"].map(|it| live_inode(&sample, it).root.page.start() + 8);
    let pointer = Pointer::decode(salt, from, image.load(from).unwrap()).unwrap();
    image.store(to, pointer.encode(salt, to)).unwrap();
    judged(&sample, &image);
    let stranger = ino_of(&sample.image, "/stranger");
    assert_eq!(
        Census::of(&image).files[&stranger].pages.len(),
        sample.census.files[&stranger].pages.len()
    );
}
