// SPDX-License-Identifier: GPL-2.0

//! Controls for `vfs_bypass` and the caches, shared by `lookup-check` and `lookup-bench`.
//!
//! Each is opened once, so that it still works after a `chroot` or a change of user.

use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::{Index, Sub};
use std::os::unix::fs::FileExt;

const DEBUGFS: &str = "/sys/kernel/debug/vfs_bypass";

fn open(path: &str, write: bool) -> Result<File> {
    let file = File::options().read(!write).write(write).open(path);
    file.with_context(|| format!("cannot open {path}"))
}

fn read(file: &File) -> Result<String> {
    let mut buffer = [0; 4096];
    let len = file.read_at(&mut buffer, 0)?;
    Ok(std::str::from_utf8(&buffer[..len])?.to_owned())
}

/// The hook's counters by name, or the difference between two readings.
#[derive(Debug, Default)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    /// Returns how many lookups the bypass has ended.
    pub fn answers(&self) -> u64 {
        self["bypass_stat"] + self["bypass_access"] + self["bypass_xattr"] + self["bypass_absent"]
    }
}

impl Index<&str> for Counters {
    type Output = u64;

    fn index(&self, name: &str) -> &u64 {
        &self.0[name]
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(mut self, earlier: Self) -> Self {
        for (name, count) in &mut self.0 {
            *count -= earlier[name];
        }
        self
    }
}

/// The loaded module.
pub struct Hook {
    counters: File,
    switches: [File; 2],
}

impl Hook {
    /// Fails if the module is not loaded.
    pub fn open() -> Result<Self> {
        let file = |name, write| open(&format!("{DEBUGFS}/{name}"), write);
        Ok(Self {
            counters: file("counters", false)?,
            switches: [file("staged", true)?, file("bypass", true)?],
        })
    }

    /// Reads the counters.
    pub fn counters(&self) -> Result<Counters> {
        let parse = |line: &str| {
            let (name, count) = line.split_once(' ').context("a counter has no value")?;
            Ok((name.to_owned(), count.parse()?))
        };
        let counters: Result<_> = read(&self.counters)?.lines().map(parse).collect();
        counters.map(Counters)
    }

    /// Runs `action`, and also returns how far the counters have moved.
    pub fn count<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<(T, Counters)> {
        let before = self.counters()?;
        Ok((action()?, self.counters()? - before))
    }

    /// Runs `action` with both halves switched off.
    pub fn without<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let set = |value| {
            let mut switches = self.switches.iter();
            switches.try_for_each(|mut switch| switch.write_all(value))
        };
        set(b"0")?;
        let result = action();
        set(b"1")?;
        result
    }
}

/// The dentry and inode caches.
pub struct Caches {
    drop: File,
    sizes: [File; 2],
}

impl Caches {
    /// Needs root.
    pub fn open() -> Result<Self> {
        let caches = Self {
            drop: open("/proc/sys/vm/drop_caches", true)?,
            sizes: [
                open("/proc/sys/fs/dentry-state", false)?,
                open("/proc/sys/fs/inode-nr", false)?,
            ],
        };
        // This keeps each drop out of the kernel's log.
        caches.drop.write_all_at(b"4", 0)?;
        Ok(caches)
    }

    /// Drops every dentry and every clean inode that is not in use.
    pub fn drop_unused(&self) -> Result<()> {
        // The first pass only ages what was used lately.
        for _ in 0..2 {
            self.drop.write_all_at(b"2", 0)?;
        }
        Ok(())
    }

    /// Returns how many dentries and how many inodes there are.
    pub fn sizes(&self) -> Result<[i64; 2]> {
        let [dentries, inodes] = self.sizes.each_ref().map(|file| -> Result<i64> {
            let text = read(file)?;
            Ok(text.split('\t').next().unwrap_or_default().parse()?)
        });
        Ok([dentries?, inodes?])
    }
}
