// SPDX-License-Identifier: GPL-2.0

//! Filling a device, and how much of it a call may ask for.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{fallocate, statvfs, syncfs, FallocateFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::call::{Call, Xattr, PAGE};
use crate::report::{Topic, View};

/// The most pages that the metadata of one call may take or give back.
pub const METADATA_PAGES: u64 = 12;

/// Unlike `free_pages`, this counts the reserve, which what is freed on a full device may go to.
pub fn unused_pages(directory: &Path) -> Result<i64> {
    let stat = statvfs(directory)?;
    Ok((stat.f_bfree * stat.f_frsize / PAGE) as i64)
}

pub fn freed_since(directory: &Path, unused: i64) -> Result<View> {
    let mut view = View::new(Topic::Device);
    view.add("pages freed", unused_pages(directory)? - unused);
    Ok(view)
}

pub fn free_pages(directory: &Path) -> Result<u64> {
    let stat = statvfs(directory)?;
    Ok(stat.f_bavail * stat.f_frsize / PAGE)
}

/// Whether the last name of `new` needs an entry of at least three lines more than that of `old`.
fn is_much_longer(new: &str, old: &str) -> bool {
    let [new, old] =
        [new, old].map(|path| Path::new(path).file_name().map_or(0, |name| name.len()));
    new >= old + 3 * 64
}

/// The pages of data that a call may need, or `None` if it must work on a full device.
pub fn demand(call: &Call) -> Option<u64> {
    let bytes = match *call {
        Call::Write(ref transfer) => transfer.len as u64,
        Call::Copy { len, .. } | Call::Store { len, .. } => len as u64,
        Call::Fallocate { mode, len, .. } if !mode.contains(FallocateFlags::PUNCH_HOLE) => len,
        Call::SetXattr(_, _, Xattr::Bytes(len), _) => len as u64,
        Call::Overwrite { .. } => PAGE,
        Call::Open { flags, .. }
            if flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE) =>
        {
            0
        }
        Call::Rename(_, _, flags) if flags.contains(RenameFlags::WHITEOUT) => 0,
        Call::Rename(ref from, ref to, _) if is_much_longer(to, from) => 0,
        Call::Mkdir(..)
        | Call::Mknod(..)
        | Call::Symlink { .. }
        | Call::Link(..)
        | Call::SetXattr(..)
        | Call::Crowd(..)
        | Call::ChangeAfterStat(_) => 0,
        _ => return None,
    };
    Some(bytes.div_ceil(PAGE))
}

/// Takes all but `spare` pages. If that is none, it also uses up the room for names and inodes that
/// `df` does not show. Gives the pages that `df` showed and that could not be had.
pub fn fill(directory: &Path, spare: u64) -> Result<u64> {
    let ballast = directory.join("ballast");
    fs::create_dir_all(&ballast)?;
    let file = File::options()
        .append(true)
        .create(true)
        .open(ballast.join("data"))?;
    let mut most = u64::MAX;
    loop {
        let pages = free_pages(directory)?.saturating_sub(spare).min(most);
        // The file's map needs room too.
        let pages = pages - pages / 64;
        if pages == 0 {
            break;
        }
        match fallocate(
            &file,
            FallocateFlags::empty(),
            file.metadata()?.len(),
            pages * PAGE,
        ) {
            Err(Errno::NOSPC) => most = pages / 2,
            other => other?,
        }
    }
    let unusable = free_pages(directory)?.saturating_sub(spare);
    if spare == 0 {
        for number in fs::read_dir(&ballast)?.count().. {
            match File::create(ballast.join(number.to_string())) {
                Err(error) if error.kind() == ErrorKind::StorageFull => break,
                other => drop(other?),
            }
        }
    }
    Ok(unusable)
}

/// Undoes `fill`, and waits until the pages of its many inodes and names are free too.
pub fn release(directory: &Path) -> Result<()> {
    match fs::remove_dir_all(directory.join("ballast")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => other?,
    }
    settle(directory)
}

pub fn settle(directory: &Path) -> Result<()> {
    Ok(syncfs(File::open(directory)?)?)
}
