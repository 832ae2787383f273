// SPDX-License-Identifier: GPL-2.0

//! fsck.

use pmfs_core::format::inode::{InodeFeatures, Root};
use pmfs_core::format::layout::{mark_offset, state, REPLICA};
use pmfs_core::{Page, PageIndex};
use serde_json::Value;

use super::*;

/// Each finding as its problem and its path.
fn findings(report: &Value) -> Vec<String> {
    let all = report["findings"].as_array().unwrap().iter();
    let text = |it: &Value| it.as_str().unwrap_or("-").to_owned();
    all.map(|it| text(&it["problem"]) + " " + &text(&it["path"]))
        .collect()
}

/// `-n` must find all of `expected`, and `-y` must leave nothing to find, in a way that can be undone.
#[track_caller]
fn repaired(memory: &Memory, expected: &[&str]) -> Shell {
    let shell = Shell::with(memory);
    let damaged = shell.image();
    let found = findings(&shell.json(4, "pmfs check -n --json img"));
    let has = |it: &&str| found.iter().any(|found| found == it);
    assert!(expected.iter().all(has), "{found:?}");
    assert!(
        !found.iter().any(|it| it.ends_with("box/vault")),
        "{found:?}"
    );
    assert!(shell.image() == damaged);
    shell.exits(1, "pmfs check -y --undo-file undo img");
    shell.ok("pmfs check -n img; cp img undone; pmfs undo undo undone");
    assert!(std::fs::read(shell.path("undone")).unwrap() == damaged);
    shell
}

/// The sample's files are there, and `/box` takes more.
#[track_caller]
fn assert_whole(shell: &Shell) {
    assert_eq!(shell.ok("pmfs ls -R img"), SAMPLE);
    shell.ok("pmfs cat img /box/big | cmp - big");
    assert_writable(shell, "/box");
}

#[track_caller]
fn assert_writable(shell: &Shell, dir: &str) {
    let memory = shell.memory();
    let tree = serve(&memory);
    put(&tree, &format!("{dir}/more"), &pattern(3 * MIB));
    end(tree);
    assert_sound(&memory);
}

fn inos(memory: &Memory) -> [Ino; 2] {
    outside(memory, |_, inos| inos)
}

/// The place in the vault of page `index` of `/box/big`.
fn page_of_big(memory: &Memory, index: u64) -> Offset {
    let tree = serve(memory);
    let extent = at(&tree, "/box/big").extent(PageIndex(index), 1).unwrap();
    end(tree);
    extent.at.unwrap()
}

fn punch(memory: &Memory, at: Offset, len: u64) {
    outside(memory, |outer, [_, vault]| {
        let vault = outer.open(vault).unwrap();
        outer.volume.punch(&vault, at.0, len, None).unwrap();
    });
}

/// The sample's `big`, with zeros in the place of some pages.
fn big_without(first: u64, count: u64) -> Vec<u8> {
    let mut big = pattern(5 * MIB);
    big[(first * PAGE) as usize..][..(count * PAGE) as usize].fill(0);
    big
}

#[track_caller]
fn assert_big(shell: &Shell, expected: &[u8]) {
    shell.ok("pmfs cat img /box/big >now");
    assert!(std::fs::read(shell.path("now")).unwrap() == expected);
}

#[test]
fn sound_coffers_are_clean_and_their_files_count() {
    let shell = Shell::with(&sample());
    let before = shell.image();
    let totals = &shell.json(0, "pmfs check -y --json img")["totals"];
    let counts = ["inodes", "directories", "names"].map(|it| totals[it].as_u64().unwrap());
    assert_eq!(counts, [10, 4, 10]);
    assert_eq!(shell.json(0, "pmfs check -p --json img")["checked"], false);
    assert!(shell.image() == before);
}

#[test]
fn a_power_cut_in_a_coffer_is_no_damage() {
    let memory = sample();
    let tree = serve(&memory);
    put(&tree, "/box/synced", b"synced").fsync(false).unwrap();
    put(&tree, "/box/late", &pattern(3 * MIB));
    let shell = Shell::with(&memory);
    for flags in ["-n", "-y", "-n"] {
        let said = shell.ok(&format!(
            "pmfs check {flags} img >&2; pmfs cat img /box/synced"
        ));
        assert_eq!(said, "synced");
    }
    assert_writable(&shell, "/box");
}

#[test]
fn damage_inside_is_named_as_users_know_it() {
    let memory = sample();
    destroy(&memory, "/box/big");
    let shell = Shell::with(&memory);
    let said = shell.exits(4, "pmfs check -n img");
    assert!(said.contains("touched:\n  /box/big\n"), "{said}");
    let first = &shell.json(4, "pmfs check -n --json img")["findings"][0];
    assert_eq!([&first["path"], &first["coffer"]], ["/box/big", "/box"]);
    let shell = repaired(&memory, &["inode /box/big"]);
    assert_eq!(shell.ok("pmfs ls img /box"), "link\nsub\ntwin\n");
    assert_writable(&shell, "/box");
}

#[test]
fn a_coffer_has_its_own_lost_and_found() {
    let memory = sample();
    let ino = inside(&memory, |volume, root| {
        volume.number_of(root, b"big").unwrap()
    });
    erase_entry(&memory, b"big", ino);
    let home = format!("/box/lost+found/#{}", ino.0);
    let shell = repaired(&memory, &[&format!("nameless {home}")]);
    shell.ok(&format!("pmfs cat img '{home}' | cmp - big"));
    assert_eq!(shell.ok("pmfs ls img"), "a\nbox\nother\nz\n");
}

#[test]
fn what_the_boundary_refuses_is_removed() {
    let shell = repaired(
        &hostile(),
        &["device-node /box/disk", "privilege /box/evil"],
    );
    assert_eq!(shell.ok("pmfs ls img /box"), "big\nevil\nlink\nsub\ntwin\n");
    let attrs = inside(&shell.memory(), |volume, root| {
        let evil = volume.lookup(root, b"evil").unwrap();
        volume.release(&evil);
        volume.stat(&evil).attrs
    });
    assert_eq!((attrs.permissions, attrs.flags), (0o755, Attrs::NODUMP));
}

#[test]
fn data_in_a_hole_of_the_vault_becomes_a_hole_of_its_file() {
    let memory = sample();
    let chunk = page_of_big(&memory, 600).page().chunk();
    let is_there = |index: &u64| page_of_big(&memory, *index).page().chunk() == chunk;
    assert!([512, 1023].iter().all(is_there));
    punch(&memory, Page::of_chunk(chunk).start(), 2 * MIB);
    let shell = repaired(&memory, &["unbacked /box/big"]);
    assert_big(&shell, &big_without(512, 512));
    assert_writable(&shell, "/box");
}

#[test]
fn a_chunk_that_loses_a_shared_page_is_completed_in_place() {
    let memory = sample();
    let place = page_of_big(&memory, 600);
    let (thief, page) = outside(&memory, |outer, [_, vault]| {
        let (root, vault) = (outer.volume.superblock().root(), outer.open(vault).unwrap());
        let extent = outer.volume.extent(&vault, PageIndex::holding(place.0), 1);
        let thief = outer.open(root).unwrap().child(b"z").unwrap().ino();
        (thief, extent.unwrap().at.unwrap().page())
    });
    forge(&memory, thief, |inode| {
        inode.set_cell(None);
        (inode.root, inode.pages) = (Root::new(page, 0), 1);
    });
    let shell = repaired(&memory, &["shared-page /box", "vault-chunks /box"]);
    assert_big(&shell, &big_without(600, 1));
    let neighbour = (page + 1).start().0 as usize;
    assert!(shell.image()[neighbour..][..8] == pattern(5 * MIB)[601 * PAGE as usize..][..8]);
    assert_writable(&shell, "/box");
}

/// Swaps a page of the vault for one of another file that holds the same.
fn scatter(memory: &Memory, place: Offset) {
    let mut bytes = [0; PAGE as usize];
    in_the_vault(memory, |vault| vault.read(place, &mut bytes).unwrap());
    let was = outside(memory, |outer, [_, vault]| {
        let vault = outer.open(vault).unwrap();
        let was = outer.volume.extent(&vault, PageIndex::holding(place.0), 1);
        was.unwrap().at.unwrap().page()
    });
    let tree = serve(memory);
    let donor = put(&tree, "/donor", &bytes);
    let (ino, spare) = (
        donor.ino(),
        donor.extent(PageIndex(0), 1).unwrap().at.unwrap(),
    );
    drop(donor);
    end(tree);
    punch(memory, place, PAGE);
    forge(memory, ino, |inode| inode.root = Root::new(was, 0));
    let (vault, salt) = (
        inos(memory)[1],
        pmfs_check::find_superblock(memory).unwrap().0.salt(),
    );
    let mut slot = Offset::NONE;
    forge(memory, vault, |inode| {
        use pmfs_core::format::slot::Pointer;
        let mut node = inode.root.page;
        for height in (0..inode.root.height).rev() {
            slot = node.start() + place.page().0 / Root::span(height) % 512 * 8;
            let pointer = Pointer::decode(salt, slot, memory.load(slot).unwrap()).unwrap();
            node = pointer
                .target(u64::MAX)
                .map_or(Page::NONE, |(page, _)| page);
        }
        let pointer = Pointer::Final(spare.page(), pmfs_core::format::slot::Form::PLAIN);
        memory.store(slot, pointer.encode(salt, slot)).unwrap();
        inode.pages += 1;
    });
}

#[test]
fn a_scattered_chunk_is_moved_with_all_that_it_holds() {
    let memory = sample();
    scatter(&memory, page_of_big(&memory, 600));
    let shell = repaired(&memory, &["vault-chunks /box"]);
    shell.ok("pmfs cat img /box/big | cmp - big");
    assert_writable(&shell, "/box");
}

#[test]
fn with_no_room_to_repack_nothing_is_lost() {
    let memory = sample();
    let tree = serve(&memory);
    put(&tree, "/spare", &pattern(PAGE));
    let filler = put(&tree, "/filler", b"");
    while append(&filler, &pattern(MIB)).is_ok() {}
    at(&tree, "/").remove(b"spare", false, drop).unwrap();
    filler
        .allocate(pmfs_posix::Allocation::Punch, 0, 64 * PAGE)
        .unwrap();
    drop(filler);
    end(tree);
    scatter(&memory, page_of_big(&memory, 600));
    let shell = Shell::with(&memory);
    let ran = shell.run("pmfs check -y img");
    assert!(
        ran.status == 4 && ran.err.contains("no room"),
        "{}{}",
        ran.out,
        ran.err
    );
    assert_eq!(
        findings(&shell.json(4, "pmfs check -n --json img")),
        ["vault-chunks /box"]
    );
    shell.ok("pmfs cat img /box/big | cmp - big");

    let memory = shell.memory();
    let tree = serve(&memory);
    at(&tree, "/").remove(b"filler", false, drop).unwrap();
    end(tree);
    let shell = Shell::with(&memory);
    shell.exits(1, "pmfs check -y img");
    shell.ok("pmfs cat img /box/big | cmp - big");
}

#[test]
fn a_lost_mark_or_limit_is_restored() {
    let unmark: fn(&mut Inode) = |inode| inode.features = InodeFeatures(0);
    for (which, change, expected) in [
        (0, unmark, "coffer-mark /box"),
        (1, unmark, "coffer-mark /box"),
        (1, |inode| inode.size = 5, "vault-size /box"),
    ] {
        let memory = sample();
        forge(&memory, inos(&memory)[which], change);
        assert_whole(&repaired(&memory, &[expected]));
    }
}

#[test]
fn a_mark_on_anything_else_is_removed() {
    let memory = sample();
    let tree = serve(&memory);
    let marked = ["/", "/a"].map(|path| at(&tree, path).ino());
    end(tree);
    for ino in marked {
        forge(&memory, ino, |inode| {
            inode.features.0 |= InodeFeatures::COFFER
        });
    }
    assert_whole(&repaired(&memory, &["stray-mark /", "stray-mark /a"]));
}

#[test]
fn a_vault_has_one_name_and_no_neighbour() {
    let memory = sample();
    let hidden = outside(&memory, |outer, inos| {
        let [dir, vault] = inos.map(|ino| outer.open(ino).unwrap());
        let root = outer.open(outer.volume.superblock().root()).unwrap();
        root.link(b"peek", &vault).unwrap();
        let file = root.child(b"a").unwrap();
        root.rename(b"a", (&dir, b"a"), pmfs_posix::Move::Replace, |_| ())
            .unwrap();
        file.ino().0
    });
    let shell = repaired(&memory, &["stray-vault /peek", "beside-vault /box/a"]);
    assert_eq!(shell.ok("pmfs ls img"), "box\nlost+found\nother\nz\n");
    assert_eq!(
        shell.ok(&format!("pmfs cat img 'lost+found/#{hidden}'")),
        "first"
    );
    shell.ok("pmfs cat img /box/big | cmp - big");
}

#[test]
fn a_coffer_that_loses_its_entry_or_its_inode_keeps_its_place() {
    let memory = sample();
    erase_entry(&memory, b"vault", inos(&memory)[1]);
    assert_whole(&repaired(&memory, &["vault-name /box"]));

    let memory = sample();
    memory.clear(inos(&memory)[0].offset(), 256).unwrap();
    let shell = repaired(&memory, &["directory-inode /box", "coffer-mark /box"]);
    assert_eq!(shell.ok("pmfs ls -R img"), SAMPLE);
}

/// The sample with nothing left of the directory `/box`, and where its contents belong then.
fn without_a_directory() -> (Memory, String) {
    let memory = sample();
    let [dir, vault] = inos(&memory);
    erase_entry(&memory, b"box", dir);
    memory.clear(dir.offset(), 256).unwrap();
    (memory, format!("/lost+found/#{}", vault.0))
}

#[test]
fn a_vault_that_has_lost_its_directory_gets_another() {
    let (memory, home) = without_a_directory();
    let shell = repaired(&memory, &[&format!("nameless {home}")]);
    shell.ok(&format!("pmfs cat img '{home}/big' | cmp - big"));
    assert_writable(&shell, &home);
}

#[test]
fn a_repair_of_a_coffer_killed_at_any_write_can_be_run_again() {
    let (memory, _) = without_a_directory();
    let shell = Shell::with(&memory);
    let cuts = shell.kill_at_each_write("pmfs check -y img", || {
        shell.ok("pmfs check -y img >&2 || test $? = 1; pmfs check -n img >&2
            pmfs cat img \"$(pmfs ls -R img | grep '/big$')\" | cmp - big");
    });
    assert!(cuts >= 10, "{cuts}");
}

#[test]
fn a_superblock_that_names_another_directory_is_corrected() {
    let memory = sample();
    inside(&memory, |volume, _| {
        let renamed = volume.update_superblock(|superblock| {
            superblock.coffer = 77.into();
            Ok(())
        });
        renamed.unwrap();
    });
    assert_whole(&repaired(&memory, &["coffer-name /box"]));
}

#[test]
fn a_coffer_beyond_repair_keeps_its_bytes_and_stops_nothing_else() {
    let memory = sample();
    in_the_vault(&memory, |vault| {
        for at in [SUPERBLOCK, REPLICA] {
            vault.fill(at, PAGE, 0x1234_5678).unwrap();
        }
    });
    let tree = serve(&memory);
    let other = at(&tree, "/other").coffer_number().unwrap();
    end(tree);
    let marks = Page::of_chunk(other).start() + mark_offset(Page(512)).0;
    memory.clear(marks, 64).unwrap();
    let shell = repaired(&memory, &["coffer-unusable /box", "unmarked /other"]);
    assert_eq!(
        shell.ok("pmfs ls img /box; pmfs cat img /other/file"),
        "vault\nother"
    );
    assert_eq!(
        shell.json(0, "pmfs ls --json img /box")[0]["size"],
        4u64 << 30
    );
}

#[test]
fn a_superblock_that_recovery_makes_unusable_stops_nothing() {
    let memory = sample();
    in_the_vault(&memory, |vault| {
        let mut before = [[0; size_of::<Superblock>()]; 2];
        let copies = [SUPERBLOCK, REPLICA];
        let volume = coffer::mount(vault, host(), Config::default()).unwrap();
        for (at, bytes) in copies.into_iter().zip(&mut before) {
            vault.read(at, bytes).unwrap();
        }
        // Its intents stay, and put the root in a hole once more.
        let moved = volume.update_superblock(|superblock| {
            superblock.root = (superblock.root.get() + 100 * MIB / 256).into();
            Ok(())
        });
        moved.unwrap();
        for (at, bytes) in copies.into_iter().zip(&before) {
            vault.write(at, bytes).unwrap();
        }
    });
    let shell = repaired(&memory, &["coffer-unusable /box"]);
    assert_eq!(shell.ok("pmfs cat img /other/file"), "other");
}

#[test]
fn the_check_at_boot_heeds_a_coffers_record_and_is_not_failed_by_its_losses() {
    let memory = sample();
    in_the_vault(&memory, |vault| {
        vault.clear(mark_offset(Page(512)), 64).unwrap()
    });
    assert_eq!(
        Shell::with(&memory).json(0, "pmfs check -p --json img")["checked"],
        false
    );
    in_the_vault(&memory, |vault| vault.store(state::ERRORS, 1).unwrap());
    let shell = Shell::with(&memory);
    shell.exits(1, "pmfs check -p img");
    assert_eq!(shell.json(0, "pmfs check -p --json img")["checked"], false);

    let memory = sample();
    in_the_vault(&memory, |vault| vault.store(state::ERRORS, 1).unwrap());
    let shell = Shell::with(&memory);
    for is_checked in [true, false] {
        assert_eq!(
            shell.json(0, "pmfs check -p --json img")["checked"],
            is_checked
        );
    }

    destroy(&memory, "/box/big");
    memory.clear(mark_offset(Page(512)), 8).unwrap();
    let shell = Shell::with(&memory);
    assert!(shell
        .exits(1, "pmfs check -p img")
        .contains("in coffers NOT REPAIRED"));
    let report = shell.json(0, "pmfs check -p --json img");
    assert_eq!(report["status"], "damaged");
    assert!(report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .all(|it| it["coffer"] == "/box"));
}
