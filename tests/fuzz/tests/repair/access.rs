// SPDX-License-Identifier: GPL-2.0

//! No repair leaves a file more open than it was, or off the list.

use pmfs_check::Problem;
use pmfs_core::device::read;
use pmfs_core::format::entry::{Entry, BODY};
use pmfs_core::format::inode::{header, twin_offset, Twin};
use pmfs_core::format::layout::INODE_SIZE;
use pmfs_core::host::Host;
use pmfs_core::{Attrs, Kind, Media as _};
use pmfs_fuzz::census::Census;
use pmfs_fuzz::sample::{self, Sample};
use pmfs_fuzz::session::{Session, ROOT};
use zerocopy::IntoBytes as _;

use crate::{at_every_cut, entry_of, ino_of, judged, listed, live_inode, problems, repaired, seal};

fn guarded() -> &'static Sample {
    sample::named("guarded")
}

#[test]
fn an_older_twin_gives_back_no_right() {
    let sample = guarded();
    for (&ino, file) in &sample.census.files {
        let live = sample.image.load(ino.offset() + header::LIVE).unwrap() & 1;
        for (at, len) in [
            (twin_offset(ino, live), 96),
            (ino.offset() + header::LIVE, 8),
        ] {
            let image = sample.image.clone();
            image.clear(at, len).unwrap();
            at_every_cut(sample, &image);
            let (report, after) = judged(sample, &image);
            assert!(report.touched().iter().any(|it| it.ino == Some(ino)));
            assert_eq!(after.files[&ino].names, file.names);
        }
    }
}

#[test]
fn a_file_that_is_closed_keeps_its_data_and_its_last_known_mode_is_told() {
    let (sample, image) = (guarded(), guarded().image.clone());
    let ino = ino_of(&image, "/mode");
    let live = image.load(ino.offset() + header::LIVE).unwrap() & 1;
    image.clear(twin_offset(ino, live), 8).unwrap();
    let (report, after) = judged(sample, &image);
    let (was, now) = (&sample.census.files[&ino], &after.files[&ino]);
    let attrs = now.contents.attrs;
    assert_eq!(
        (attrs.permissions, attrs.uid, attrs.gid, attrs.flags),
        (0, 0, 0, Attrs::IMMUTABLE)
    );
    assert_eq!(now.contents.digest, was.contents.digest);
    let told = report.to_string();
    assert!(
        told.contains("last known: mode 0775, owner 1000:1000"),
        "{told}"
    );
}

#[test]
fn twins_that_differ_only_in_their_times_close_nothing() {
    let image = sample::unmounted(32, |fs| {
        let file = sample::make(fs, "/file", Kind::File);
        fs.fs.sync().unwrap();
        fs.set_attrs(file, |it| it.ctime.secs += 1).unwrap();
    });
    let (sample, ino) = (Sample::new("", &image), ino_of(&image, "/file"));
    image.clear(ino.offset() + header::LIVE, 8).unwrap();
    assert_eq!(judged(&sample, &image).1.files, sample.census.files);
}

#[test]
fn a_lost_acl_or_label_lets_nobody_in() {
    let sample = guarded();
    for path in ["/mask", "/denied", "/label"] {
        let image = sample.image.clone();
        image
            .clear(live_inode(sample, path).xattrs + 16, 8)
            .unwrap();
        at_every_cut(sample, &image);
        let (report, _) = judged(sample, &image);
        assert_eq!(listed(&report), [path]);
        assert!(problems(&report).contains(&Problem::Access), "{report}");
    }
}

#[test]
fn a_directory_that_is_made_again_is_closed() {
    let sample = guarded();
    for path in ["/", "/closed", "/append"] {
        let image = sample.image.clone();
        image
            .clear(ino_of(&image, path).offset(), INODE_SIZE)
            .unwrap();
        at_every_cut(sample, &image);
        assert_eq!(listed(&judged(sample, &image).0), [path]);
    }
}

#[test]
fn the_nameless_avoid_a_lost_and_found_that_is_open_and_share_one_that_is_not() {
    let (sample, image) = (guarded(), guarded().image.clone());
    let open = ino_of(&image, "/lost+found");
    for (name, path) in [("open", "/closed/open"), ("mode", "/mode")] {
        let ino = ino_of(&sample.image, path);
        image.clear(entry_of(sample, name) + BODY, 8).unwrap();
        at_every_cut(sample, &image);
        let (report, after) = judged(sample, &image);
        let new_path = format!("/lost+found.1/#{}", ino.0);
        assert_eq!(after.paths[&ino], [new_path.as_bytes()]);
        assert!(listed(&report).contains(&new_path), "{report}");
        assert_eq!(after.files[&open], sample.census.files[&open]);
    }
}

#[test]
fn with_no_room_for_lost_and_found_the_nameless_stay_out_of_the_root() {
    let image = sample::unmounted(16, |fs| {
        let dir = sample::make(fs, "/closed", Kind::Directory);
        fs.set_attrs(dir, |it| it.permissions = 0o700).unwrap();
        sample::make(fs, "/closed/secret", Kind::Fifo);
        let filler = sample::make(fs, "/filler", Kind::File);
        fs.write(filler, 0, &[1; 16 << 12]);
        let mut names = (0..).map(|number| format!("p{number}"));
        names.find(|name| fs.create(dir, name.as_bytes(), Kind::Fifo, b"").is_none());
        // One page is always left, so the repair must need two.
        names.find(|name| fs.link(ROOT, name.as_bytes(), filler).is_none());
    });
    let sample = Sample::new("", &image);
    image.clear(entry_of(&sample, "secret") + BODY, 8).unwrap();
    assert_eq!(image.repair(), Err(pmfs_core::Error::NoSpace));
    let after = pmfs_fuzz::census::Census::of(&image);
    assert!(!after
        .files
        .contains_key(&ino_of(&sample.image, "/closed/secret")));
    assert!(problems(&image.examine().unwrap()).contains(&Problem::Nameless));
}

#[test]
fn a_stray_name_in_an_open_directory_opens_nothing() {
    let sample = guarded();
    let (at, root) = (entry_of(sample, "group"), sample.parts.superblock.root());
    for (path, kind) in [
        ("/closed/open/file", Kind::File),
        ("/closed/open", Kind::Directory),
    ] {
        let (image, ino) = (sample.image.clone(), ino_of(&sample.image, path));
        let key = read::<Entry>(&image, at + BODY).unwrap().header.key.get();
        let salt = sample.parts.superblock.salt();
        let stray = Entry::new::<Host>(salt, at, root, key, b"group", Some((ino, kind)));
        image.write(at + BODY, stray.stored()).unwrap();
        for image in at_every_cut(sample, &image) {
            assert_eq!(repaired(&image).1[&b"/group"[..]].attrs.permissions, 0);
        }
    }
}

#[test]
fn a_file_that_loses_one_of_its_names_is_listed() {
    let sample = sample::named("tree");
    let image = sample.image.clone();
    image.clear(entry_of(sample, "hard") + BODY, 8).unwrap();
    assert_eq!(listed(&judged(sample, &image).0), ["/", "/a/b/deep"]);
}

#[test]
fn a_deleted_file_that_a_list_leads_to_is_closed_wherever_the_repair_is_cut() {
    let image = sample::unmounted(32, |fs| _ = sample::make(fs, "/gone", Kind::File));
    let before = Sample::new("", &image);
    let (entry, ino) = (entry_of(&before, "gone"), ino_of(&image, "/gone"));
    let mut fs = Session::mount(&image, false).unwrap();
    let file = fs.open("/gone").unwrap();
    fs.unlink(ROOT, b"gone", file).unwrap();
    fs.unmount().unwrap();
    Session::mount(&image, false).unwrap().unmount().unwrap();
    let sample = Sample::new("", &image);
    let mut whole = [0; INODE_SIZE as usize];
    before.image.read(ino.offset(), &mut whole).unwrap();
    for knows_its_twin in [true, false] {
        let image = sample.image.clone();
        image.write(ino.offset(), &whole).unwrap();
        seal(
            &sample,
            &image,
            sample.parts.superblock.root().offset(),
            entry.line(),
        );
        if !knows_its_twin {
            let live = image.load(ino.offset() + header::LIVE).unwrap();
            let identity = read(&image, ino.offset() + header::IDENTITY).unwrap();
            let twin = Twin::new::<Host>(
                sample.parts.superblock.salt(),
                ino,
                &identity,
                &live_inode(&before, "/gone"),
            );
            image
                .write(twin_offset(ino, 1 - (live & 1)), twin.as_bytes())
                .unwrap();
            image.store(ino.offset() + header::LIVE, !live).unwrap();
        }
        for image in at_every_cut(&sample, &image) {
            assert_eq!(Census::of(&image).files[&ino].contents.attrs.permissions, 0);
        }
    }
}
