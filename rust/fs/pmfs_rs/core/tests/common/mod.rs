// SPDX-License-Identifier: GPL-2.0

//! A volume on a device in memory, and short forms of its calls.

// No test file needs all of them.
#![allow(dead_code)]

use pmfs_core::format::layout::PAGE;
use pmfs_core::host::{Host, Memory};
use pmfs_core::{
    mkfs, Attrs, Config, Handle, Kind, MkfsOptions, NewInode, Rename, RenameMode, Time, Volume,
};

pub type Fs = Volume<Memory, Host>;

pub const NOW: Time = Time { secs: 1, nanos: 2 };
pub const MARKER: u8 = 0xa5;
pub const MIB: u64 = 1 << 20;

pub fn device(size: u64) -> Memory {
    let media = Memory::new(size, MARKER);
    let options = MkfsOptions {
        pages: size / PAGE,
        salt: 7,
        hash_key: [1, 2],
        ..Default::default()
    };
    mkfs::<_, Host>(&media, &options).unwrap();
    media
}

pub fn mount(media: &Memory, read_only: bool) -> (Fs, Handle<Host>) {
    let config = Config {
        read_only,
        ..Config::default()
    };
    let fs = Volume::mount(media.clone(), Host::default(), config).unwrap();
    let root = fs.root().unwrap();
    (fs, root)
}

pub fn create(fs: &Fs, dir: &Handle<Host>, name: &str, kind: Kind) -> Handle<Host> {
    let new = NewInode {
        kind,
        attrs: Attrs::new(0o644, NOW),
        ..Default::default()
    };
    fs.create(dir, name.as_bytes(), &new).unwrap()
}

pub fn remove(fs: &Fs, dir: &Handle<Host>, name: &str) {
    let inode = fs.lookup(dir, name.as_bytes()).unwrap();
    fs.unlink(dir, name.as_bytes(), &inode, NOW).unwrap();
    fs.release(&inode);
}

pub fn rename(fs: &Fs, from_dir: &Handle<Host>, from: &str, to_dir: &Handle<Host>, to: &str) {
    let inode = &fs.lookup(from_dir, from.as_bytes()).unwrap();
    let (from_name, to_name, mode) = (from.as_bytes(), to.as_bytes(), RenameMode::Plain);
    fs.rename(&Rename {
        from_dir,
        from_name,
        inode,
        to_dir,
        to_name,
        replaced: None,
        mode,
        now: NOW,
    })
    .unwrap();
    fs.release(inode);
}

pub fn write(fs: &Fs, file: &Handle<Host>, pos: u64, mut bytes: &[u8]) {
    let len = bytes.len();
    assert_eq!(fs.write(file, pos, len, &mut bytes, Some(NOW)), Ok(len));
}

pub fn count(fs: &Fs, dir: &Handle<Host>) -> usize {
    let mut names = 0;
    fs.read_dir(dir, 0, |_| {
        names += 1;
        true
    })
    .unwrap();
    names
}
