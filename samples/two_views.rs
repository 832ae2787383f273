// SPDX-License-Identifier: GPL-2.0

//! Shows the two views of a directory, before and after the persister runs.
//!
//! It runs the module's core on a device in memory, and reads the directory's one list twice: by
//! the latest links, which calls change, and by the consistent links, which a power cut leaves.

use std::collections::BTreeSet;

use pmfs_core::device::{Decode as _, Device};
use pmfs_core::format::{
    entry::Entry,
    layout::{PAGE, SUPERBLOCK},
};
use pmfs_core::host::{Host, Memory};
use pmfs_core::{mkfs, Config, Handle, Ino, MkfsOptions, NewInode, Result, Time, Volume};

const SIZE: u64 = 4 << 20;

type Names = BTreeSet<String>;

fn latest(fs: &Volume<Memory, Host>, dir: &Handle<Host>) -> Result<Names> {
    let mut names = Names::new();
    fs.read_dir(dir, 0, |entry| {
        names.insert(entry.name.escape_ascii().to_string());
        true
    })?;
    Ok(names)
}

fn consistent(memory: &Memory, dir: Ino) -> Result<Names> {
    let superblock = pmfs_core::device::read(memory, SUPERBLOCK)?;
    let device = Device::<_, Host>::as_is(memory, superblock);
    let (mut names, mut entry) = (Names::new(), Entry::blank());
    let mut at = device.consistent_next(dir.offset())?;
    while !at.is_none() {
        device.entry(at, dir, &mut entry)?;
        names.insert(entry.name().escape_ascii().to_string());
        at = device.consistent_next(at)?;
    }
    Ok(names)
}

fn show(title: &str, fs: &Volume<Memory, Host>, dir: &Handle<Host>) -> Result {
    let views = [latest(fs, dir)?, consistent(fs.media(), dir.ino())?];
    println!("{title}\n  latest  consistent");
    for name in views[0].union(&views[1]) {
        let [left, right] = views
            .each_ref()
            .map(|view| view.get(name).map_or("-", |it| it));
        println!("  {left:7} {right}");
    }
    Ok(())
}

fn main() -> Result {
    let memory = Memory::new(SIZE, 0);
    let options = MkfsOptions {
        pages: SIZE / PAGE,
        ..MkfsOptions::default()
    };
    mkfs::<_, Host>(&memory, &options)?;
    let fs = Volume::mount(memory, Host::default(), Config::default())?;
    let root = fs.root()?;
    let touch = |name: &[u8]| {
        let file = fs.create(&root, name, &NewInode::default());
        file.map(|file| fs.release(&file))
    };

    [b"a", b"b", b"d"]
        .into_iter()
        .try_for_each(|name| touch(name))?;
    fs.sync()?;
    let old = fs.lookup(&root, b"b")?;
    fs.unlink(&root, b"b", &old, Time::default())?;
    fs.release(&old);
    touch(b"c")?;

    show("after rm b; touch c", &fs, &root)?;
    // With no kernel there is no background thread, so this stands in for it.
    fs.sync()?;
    show("after the persister has run", &fs, &root)?;
    fs.release(&root);
    Ok(())
}
