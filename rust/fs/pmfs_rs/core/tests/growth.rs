// SPDX-License-Identifier: GPL-2.0

//! Growing while mounted. The crash explorer cuts the power in it.

mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use common::{create, mount, remove, write, Fs, MARKER, MIB, NOW};
use pmfs_core::format::layout::{pool_pages, CHUNK_PAGES, MAX_PAGES, MIN_PAGES, PAGE};
use pmfs_core::host::{Host, Memory};
use pmfs_core::{mkfs, Error, Handle, Kind, MkfsOptions};

/// A device of `size` bytes, whose first `pages` are a file system that keeps a tenth for root.
fn part_of_device(size: u64, pages: u64) -> Memory {
    let media = Memory::new(size, MARKER);
    let options = MkfsOptions {
        pages,
        reserved_pages: pool_pages(pages) / 10,
        salt: 7,
        ..Default::default()
    };
    mkfs::<_, Host>(&media, &options).unwrap();
    media
}

/// Allocates all that is free to the end of `file`.
fn fill(fs: &Fs, file: &Handle<Host>) {
    for len in [2 * MIB, PAGE] {
        while fs
            .allocate(file, fs.stat(file).size, len, false, NOW)
            .is_ok()
        {}
    }
}

#[test]
fn every_new_page_can_be_used_once_and_comes_back() {
    for (old, new) in [
        (MIN_PAGES, 523),
        (1000, 1024),
        (1021, 3000),
        (1024, 70 * CHUNK_PAGES + 3),
    ] {
        let media = part_of_device(new * PAGE, old);
        let (fs, root) = mount(&media, false);
        let file = create(&fs, &root, "file", Kind::File);
        fill(&fs, &file);
        assert_eq!(fs.grow(new), Ok(old));
        fill(&fs, &file);
        fs.sync().unwrap();
        let full = fs.usage();
        assert!(full.free_pages < 3, "{full:?}");
        assert_eq!(
            full.reserved_pages,
            pool_pages(old) / 10 * pool_pages(new) / pool_pages(old)
        );
        assert_eq!(mount(&media.snapshot(), true).0.usage(), full);
        fs.release(&file);
        remove(&fs, &root, "file");
        fs.sync_and_reap(|error| panic!("{error}")).unwrap();
        assert_eq!(fs.usage().free_pages, full.pages - 1);
    }
}

#[test]
fn what_cannot_be_done_is_refused_and_changes_nothing() {
    let media = part_of_device(8 * MIB, 1024);
    let (fs, _root) = mount(&media, false);
    let before = (fs.superblock(), fs.usage(), media.barriers());
    assert_eq!(fs.grow(1023), Err(Error::Invalid));
    assert_eq!(fs.grow(2049), Err(Error::NoSpace));
    assert_eq!(fs.grow(MAX_PAGES + 1), Err(Error::FileTooLarge));
    assert_eq!(fs.grow(1024), Ok(1024));
    assert_eq!((fs.superblock(), fs.usage(), media.barriers()), before);
    fs.freeze(|error| panic!("{error}")).unwrap();
    assert_eq!(fs.grow(2048), Err(Error::WouldBlock));
    fs.thaw();
    fs.set_read_only(true).unwrap();
    assert_eq!(fs.grow(2048), Err(Error::ReadOnly));
    assert_eq!(fs.superblock(), before.0);
}

#[test]
fn a_batch_can_change_the_sums_of_more_chunks_than_the_mount_began_with() {
    let media = part_of_device(64 * MIB, MIN_PAGES);
    let (fs, root) = mount(&media, false);
    fs.grow(64 * MIB / PAGE).unwrap();
    let file = create(&fs, &root, "file", Kind::File);
    fs.allocate(&file, 0, 56 * MIB, false, NOW).unwrap();
    assert_eq!(fs.sync(), Ok(()));
}

#[test]
fn writers_that_keep_it_full_never_share_a_page_as_it_grows() {
    const END: u64 = 12 * MIB / PAGE;
    let media = part_of_device(END * PAGE, 600);
    let (fs, root) = mount(&media, false);
    let has_ended = AtomicBool::new(false);
    let append = |number: u8| {
        let (file, page) = (
            create(&fs, &root, &number.to_string(), Kind::File),
            [number; PAGE as usize],
        );
        write(&fs, &file, 0, &page);
        let (fs, has_ended) = (&fs, &has_ended);
        move || loop {
            let is_last = has_ended.load(Ordering::Acquire);
            match fs.write(
                &file,
                fs.stat(&file).size,
                page.len(),
                &mut &page[..],
                Some(NOW),
            ) {
                Err(Error::NoSpace) if is_last => return file,
                Err(Error::NoSpace) => thread::yield_now(),
                written => assert_eq!(written, Ok(page.len())),
            }
        }
    };
    let files = thread::scope(|scope| {
        let writers = [1, 2, 3].map(append).map(|writer| scope.spawn(writer));
        for pages in (600..END).step_by(37).chain([END]) {
            fs.grow(pages).unwrap();
            thread::yield_now();
        }
        has_ended.store(true, Ordering::Release);
        writers.map(|writer| writer.join().unwrap())
    });
    for (number, file) in (1..).zip(&files) {
        let mut bytes = vec![0; fs.stat(file).size as usize];
        assert_eq!(
            fs.read(file, 0, bytes.len(), &mut &mut bytes[..]),
            Ok(bytes.len())
        );
        assert!(bytes.iter().all(|&byte| byte == number));
    }
    fs.sync().unwrap();
    assert!(fs.usage().free_pages < 3);
    assert_eq!(mount(&media.snapshot(), true).0.usage(), fs.usage());
}
