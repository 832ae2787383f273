// SPDX-License-Identifier: GPL-2.0

//! What a full device refuses, and what it does not.

use std::sync::atomic::Ordering;
use std::thread;

use pmfs_core::format::layout::PAGE;
use pmfs_core::host::{Host, Memory};
use pmfs_core::{
    mkfs, sentinels_for, Config, Error, Handle, Kind, Media, MkfsOptions, NewInode, Rename,
    RenameMode, Result, Source, Time, Volume,
};
use pmfs_core::{Calls, Offset};

const PAGES: u64 = 4096;

struct Fs(Volume<Memory, Host>, Handle<Host>);

impl Fs {
    fn new(reserved_pages: u64) -> Self {
        let media = Memory::new(PAGES * PAGE, 0);
        let options = MkfsOptions {
            pages: PAGES,
            reserved_pages,
            ..Default::default()
        };
        mkfs::<_, Host>(&media, &options).unwrap();
        Self::mount(media)
    }

    fn mount(media: Memory) -> Self {
        let volume = Volume::mount(media, Host::default(), Config::default()).unwrap();
        let root = volume.root().unwrap();
        Self(volume, root)
    }

    fn create(&self, name: &str, kind: Kind) -> Result<Handle<Host>> {
        let new = NewInode {
            kind,
            ..NewInode::default()
        };
        self.0.create(&self.1, name.as_bytes(), &new)
    }

    fn append(&self, file: &Handle<Host>, pages: u64) -> Result<u64> {
        let (pos, bytes) = (self.0.stat(file).size, vec![1; (pages * PAGE) as usize]);
        let written = self.0.write(file, pos, bytes.len(), &mut &bytes[..], None);
        Ok(written? as u64 / PAGE)
    }

    fn fill(&self, file: &Handle<Host>) {
        while self.append(file, 64).is_ok() {}
    }

    fn link(&self, dir: &Handle<Host>, name: &str, file: &Handle<Host>) -> Result {
        self.0.link(dir, name.as_bytes(), file, Time::default())
    }

    fn unlink(&self, dir: &Handle<Host>, name: &str, file: &Handle<Host>) {
        let removed = self.0.unlink(dir, name.as_bytes(), file, Time::default());
        removed.unwrap();
    }

    fn rename(&self, from: &str, to: &str) -> Result {
        let inode = &self.0.lookup(&self.1, from.as_bytes())?;
        let renamed = self.0.rename(&Rename {
            from_dir: &self.1,
            from_name: from.as_bytes(),
            inode,
            to_dir: &self.1,
            to_name: to.as_bytes(),
            replaced: None,
            mode: RenameMode::Plain,
            now: Time::default(),
        });
        self.0.release(inode);
        renamed
    }
}

#[test]
fn threads_are_refused_nothing_that_fits_beside_what_the_others_hold() {
    const THREADS: u64 = 8;
    const EACH: u64 = 16;
    let fs = &Fs::new(0);
    let ballast = fs.create("ballast", Kind::File).unwrap();
    // Each file also takes a node, and at worst a page for its inode and one for its name.
    while fs.0.usage().free_pages > THREADS * (EACH + 3) + 1 {
        fs.append(&ballast, 1).unwrap();
    }
    thread::scope(|scope| {
        for name in (0..THREADS).map(|thread| thread.to_string()) {
            scope.spawn(move || {
                for _ in 0..300 {
                    let file = fs.create(&name, Kind::File).unwrap();
                    assert_eq!(fs.append(&file, EACH), Ok(EACH));
                    fs.unlink(&fs.1, &name, &file);
                    fs.0.release(&file);
                }
            });
        }
    });
}

#[test]
fn a_user_renames_for_ever_and_cannot_wear_away_roots_reserve() {
    const RESERVED: u64 = 200;
    let mut fs = Fs::new(RESERVED);
    fs.0.release(&fs.create("0", Kind::File).unwrap());
    fs.0.release(&fs.create("filler", Kind::File).unwrap());
    let mut links = 0..;
    for round in 0..200 {
        if round % 50 == 0 {
            fs.0.set_read_only(true).unwrap();
            fs = Fs::mount(fs.0.media().clone());
            fs.0.platform().privileged.store(false, Ordering::Relaxed);
        }
        let filler = fs.0.lookup(&fs.1, b"filler").unwrap();
        fs.fill(&filler);
        let refused = links.find_map(|n| fs.link(&fs.1, &format!("l{n}"), &filler).err());
        assert_eq!(refused, Some(Error::NoSpace));
        fs.0.release(&filler);
        let names = [round, round + 1].map(|name| name.to_string());
        assert_eq!(fs.rename(&names[0], &names[1]), Ok(()));
    }
    assert!(fs.0.usage().free_pages >= RESERVED - 1);
}

#[test]
fn a_user_lengthens_a_name_on_a_device_that_root_has_filled() {
    let fs = Fs::new(200);
    let filler = fs.create("filler", Kind::File).unwrap();
    fs.0.platform().privileged.store(true, Ordering::Relaxed);
    fs.fill(&filler);
    fs.0.platform().privileged.store(false, Ordering::Relaxed);
    assert_eq!(fs.rename("filler", &"n".repeat(255)), Ok(()));
}

#[test]
fn a_directory_takes_no_more_names_than_its_index_can_follow() {
    let fs = Fs::new(0);
    let [old, new] = ["old", "new"].map(|name| fs.create(name, Kind::Directory).unwrap());
    let file = fs.create("file", Kind::File).unwrap();
    // Every second name goes, which leaves many cells free and no page.
    (0..20_000).for_each(|n| fs.link(&old, &n.to_string(), &file).unwrap());
    (0..10_000).for_each(|n| fs.unlink(&old, &(2 * n).to_string(), &file));
    fs.fill(&file);

    let has_its_index = || {
        let names = fs.0.stat(&new).size;
        sentinels_for(names) <= new.pages() * 64 + 33
    };
    let refused = (0..).find_map(|n| fs.link(&new, &n.to_string(), &file).err());
    assert_eq!((refused, has_its_index()), (Some(Error::NoSpace), true));
    fs.0.set_size(&file, 0, |_| {}).unwrap();
    fs.link(&new, "more", &file).unwrap();
    assert!(new.pages() > 0);
}

#[test]
fn what_is_deleted_counts_as_free_before_any_batch() {
    let fs = Fs::new(0);
    let keeper = fs.create("keeper", Kind::File).unwrap();
    let empty = fs.0.usage();
    for pages in [1, 100, 2000] {
        let file = fs.create("file", Kind::File).unwrap();
        assert_eq!(fs.append(&file, pages), Ok(pages));
        fs.0.sync().unwrap();
        fs.unlink(&fs.1, "file", &file);
        assert!(fs.0.usage().free_pages <= empty.free_pages - pages);
        fs.0.release(&file);
        assert_eq!(fs.0.usage(), empty);

        assert_eq!(fs.append(&keeper, pages), Ok(pages));
        fs.0.set_size(&keeper, 0, |_| {}).unwrap();
        for step in [Calls::commit_closed, Calls::sync, Calls::reap] {
            step(&fs.0).unwrap();
            assert_eq!(fs.0.usage(), empty);
        }
    }
}

struct Impatient<'a>(&'a [u8]);

impl<M: Media> Source<M> for Impatient<'_> {
    fn copy_to(&mut self, media: &M, at: Offset, len: usize) -> Result<usize> {
        self.0.copy_to(media, at, len)
    }

    fn may_wait(&self) -> bool {
        false
    }
}

#[test]
fn a_write_that_may_not_wait_runs_no_batch() {
    let fs = Fs::new(0);
    let [file, filler] = ["file", "filler"].map(|name| fs.create(name, Kind::File).unwrap());
    fs.fill(&filler);
    fs.0.set_size(&filler, 0, |_| {}).unwrap();
    let (write, batches) = (
        || fs.0.write(&file, 0, 1, &mut Impatient(b"a"), None),
        fs.0.counters().batches,
    );
    assert_eq!(write(), Err(Error::WouldBlock));
    assert_eq!(fs.0.counters().batches, batches);
    fs.0.reap().unwrap();
    assert_eq!(write(), Ok(1));
}
