// SPDX-License-Identifier: GPL-2.0

//! Calls that make and read names.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, RawDir, SeekFrom, CWD};
use rustix::io::{Errno, Result};

use super::{open_directory, Worker};
use crate::call::{Target, CROWD};
use crate::report::{Value, View};

pub struct Entry {
    pub name: String,
    pub kind: FileType,
    pub ino: u64,
    /// Where the listing goes on after this entry.
    next: u64,
}

impl Entry {
    pub fn is_dot(&self) -> bool {
        self.name == "." || self.name == ".."
    }
}

/// Lists from the descriptor's position on, through a buffer of `room` bytes.
pub fn entries(directory: BorrowedFd<'_>, room: usize) -> Result<Vec<Entry>> {
    let mut buffer = vec![MaybeUninit::uninit(); room];
    let (mut listing, mut entries) = (RawDir::new(directory, &mut buffer), Vec::new());
    while let Some(entry) = listing.next().transpose()? {
        entries.push(Entry {
            name: entry.file_name().to_string_lossy().into(),
            kind: entry.file_type(),
            ino: entry.ino(),
            next: entry.next_entry_cookie(),
        });
    }
    Ok(entries)
}

/// Names and types, whatever their order.
pub fn summary(entries: &[Entry]) -> String {
    let mut lines: Vec<_> = entries
        .iter()
        .map(|e| format!("{}:{:?}", e.name, e.kind))
        .collect();
    lines.sort();
    lines.join(" ")
}

pub fn list(directory: BorrowedFd<'_>, room: usize, view: &mut View) -> Result<usize> {
    let all = entries(directory, room)?;
    let order = |entries: &[Entry]| {
        entries
            .iter()
            .map(|e| &*e.name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    view.add("names", summary(&all));
    view.add("order", order(&all));
    let (before, after) = all.split_at(all.len() / 2);
    fs::seek(
        directory,
        SeekFrom::Start(before.last().map_or(0, |entry| entry.next)),
    )?;
    view.add("resumes", order(&entries(directory, room)?) == order(after));
    Ok(all.len())
}

pub fn crowd(path: &str, count: usize) -> Result<usize> {
    let directory = open_directory(path)?;
    let entries = entries(directory.as_fd(), 4096)?;
    let present = entries.iter().filter(|e| e.name.starts_with(CROWD)).count();
    let name = |number: usize| format!("{CROWD}{number:0width$}", width = number % 60);
    for number in present..count {
        fs::mknodat(
            &directory,
            name(number),
            FileType::RegularFile,
            Mode::RUSR,
            0,
        )?;
    }
    for number in (count..present).rev() {
        fs::unlinkat(&directory, name(number), AtFlags::empty())?;
    }
    Ok(present)
}

pub fn mknod(path: &str, mode: u32, device: u64) -> Result<()> {
    fs::mknodat(
        CWD,
        path,
        FileType::from_raw_mode(mode),
        Mode::from_raw_mode(mode),
        device,
    )
}

pub fn readlink(path: &str, room: usize) -> Result<Value> {
    let mut body = vec![0; room];
    let len = fs::readlinkat_raw(CWD, path, &mut body[..])?;
    Ok(String::from_utf8(body[..len].into())
        .map_err(|_| Errno::ILSEQ)?
        .into())
}

impl Worker {
    pub(super) fn link(&self, from: &Target, to: &str) -> Result<()> {
        let (directory, path, _) = self.at(from)?;
        let flags = match from {
            Target::Path(_) => AtFlags::SYMLINK_FOLLOW,
            Target::Name(_) => AtFlags::empty(),
            Target::Fd(_) => AtFlags::EMPTY_PATH,
        };
        fs::linkat(directory, path, CWD, to, flags)
    }
}
