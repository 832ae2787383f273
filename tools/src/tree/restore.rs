// SPDX-License-Identifier: GPL-2.0

//! Gives a file that has just been made the contents and attributes of an inode.

use std::fs::File;
use std::os::unix::fs::FileExt as _;

use anyhow::{ensure, Context as _, Result};
use indicatif::ProgressBar;
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::slot::FANOUT;
use pmfs_core::{Attrs, Damage, Error, ExtentKind, Kind, PageIndex, Stat, Time};
use rustix::fs::{self, AtFlags, Gid, IFlags, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::host::{open_at, FLAGS};
use crate::offline::{Found, BUFFER};
use crate::output::{self, Escaped};
use crate::sys;

const SET_ID: u16 = 0o6000;

/// Copies the pages that `inode` has to `file`. What cannot be read is left a hole, and the first
/// such error is returned once the rest has been copied.
pub(super) fn data(inode: &Found, file: &File, progress: &ProgressBar) -> Result<()> {
    let size = inode.stat().size;
    file.set_len(size)?;
    let (end, mut page, mut damage) = (size.div_ceil(PAGE), 0, Ok(()));
    let mut buffer = vec![0; BUFFER.min(size.next_multiple_of(PAGE) as usize)];
    // A damaged map can show the same pages over and over, or fail for each of 2⁵¹.
    let mut allowance = inode.device_pages().max(inode.stat().pages);
    // The same goes for holes, of which each node can have 512.
    let mut holes = allowance.saturating_mul(FANOUT);
    let mut careful_until = 0;
    while page < end && allowance > 0 && holes > 0 {
        let most = if page < careful_until { 1 } else { end - page };
        let (pages, read) = match inode.extent(PageIndex(page), most) {
            Ok(extent) if extent.kind == ExtentKind::Zeros => {
                page += extent.pages;
                holes -= 1;
                continue;
            }
            Ok(extent) => {
                let pages = extent.pages.min(buffer.len() as u64 / PAGE);
                (
                    pages,
                    inode.read(page * PAGE, &mut buffer[..(pages * PAGE) as usize]),
                )
            }
            Err(error) => (1, Err(error)),
        };
        let expected = (pages * PAGE).min(size - page * PAGE);
        match read {
            Ok(bytes) if bytes.len() as u64 == expected => {
                file.write_all_at(bytes, page * PAGE)?;
                progress.inc(expected);
            }
            _ if pages > 1 => {
                careful_until = page + pages;
                continue;
            }
            failed => {
                let error = failed.err().unwrap_or(Error::Invalid);
                let lost = format!(
                    "zeros stand for what cannot be read, from byte {}",
                    page * PAGE
                );
                damage = damage.and(Err(error).context(lost));
            }
        }
        page += pages;
        allowance = allowance.saturating_sub(pages);
    }
    ensure!(page >= end, Damage::FileMap.at(inode.ino().offset()));
    damage
}

fn timespec(time: Time) -> Timespec {
    Timespec {
        tv_sec: time.secs,
        tv_nsec: time.nanos.into(),
    }
}

fn xattrs(inode: &Found, dir: &File, name: &[u8]) -> Result<()> {
    let xattrs = inode.xattrs()?;
    if !xattrs.is_empty() {
        // No call sets an attribute relative to a descriptor without opening the file.
        rustix::process::fchdir(dir)?;
    }
    let results = xattrs.iter().map(|(key, value)| {
        fs::lsetxattr(name, &key[..], value, XattrFlags::empty())
            .with_context(|| format!("cannot set the attribute {}", Escaped(key)))
    });
    // Every one is tried, and the first failure is reported.
    results.collect::<Vec<_>>().into_iter().collect()
}

/// Sets the owner, extended attributes, mode and times of `name` in `dir`, which was made for
/// `inode`. Each is tried even if another fails.
pub(super) fn attributes(inode: &Found, dir: &File, name: &[u8]) -> Result<()> {
    let stat = inode.stat();
    let (attrs, itself) = (stat.attrs, AtFlags::SYMLINK_NOFOLLOW);
    let known = |id: u32| (id != u32::MAX).then_some(id);
    let (uid, gid) = (known(attrs.uid), known(attrs.gid));
    let owned = fs::chownat(
        dir,
        name,
        uid.map(Uid::from_raw),
        gid.map(Gid::from_raw),
        itself,
    );
    // A change of owner drops file capabilities, so it comes first.
    let extended = xattrs(inode, dir, name);

    // A program must not come to run as whoever extracted it.
    let permissions = match owned.is_ok() && uid.and(gid).is_some() {
        true => attrs.permissions,
        false => attrs.permissions & !SET_ID,
    };
    let times = Timestamps {
        last_access: timespec(attrs.atime),
        last_modification: timespec(attrs.mtime),
    };
    let timed = fs::utimensat(dir, name, &times, itself);
    if stat.kind != Kind::Symlink {
        let mode = Mode::from_raw_mode(permissions.into());
        fs::chmodat(dir, name, mode, AtFlags::empty()).context("cannot set the mode")?;
    }
    timed.context("cannot set the times")?;
    // As with tar, an ordinary user's copies are simply that user's.
    if rustix::process::geteuid().is_root() {
        owned.context("cannot set the owner")?;
    }
    extended
}

/// Sets the project and the flags of chattr(1). It comes last, since some flags forbid all the rest.
pub(super) fn flags(inode: &Found, dir: &File, name: &[u8]) -> Result<()> {
    let stat = inode.stat();
    match has_flags(&stat) {
        true => set_flags(&open_at(dir, name, OFlags::RDONLY)?, &stat.attrs, name),
        false => Ok(()),
    }
}

/// Whether [`flags`] has anything to do.
pub(super) fn has_flags(stat: &Stat) -> bool {
    (stat.attrs.flags & !Attrs::EXTENT_HINT != 0 || stat.attrs.project != 0)
        && matches!(stat.kind, Kind::File | Kind::Directory)
}

/// [`flags`], for a `file` that is open.
pub(super) fn set_flags(
    file: &File,
    &Attrs { flags, project, .. }: &Attrs,
    name: &[u8],
) -> Result<()> {
    let assigned = (project != 0).then(|| sys::set_project(file, project));
    let wanted = FLAGS.into_iter().filter(|(_, bit)| flags & bit != 0);
    let wanted: IFlags = wanted.map(|(flag, _)| flag).collect();
    if !wanted.is_empty() {
        let add =
            |more| fs::ioctl_getflags(file).and_then(|had| fs::ioctl_setflags(file, had | more));
        let set = match add(wanted) {
            // Where there are no projects, there is none to hand down.
            Err(Errno::NOTSUP | Errno::NOTTY) if wanted == IFlags::PROJECT_INHERIT => Ok(()),
            Err(Errno::NOTSUP) => add(wanted - IFlags::PROJECT_INHERIT),
            set => set,
        };
        set.context("cannot set the flags of chattr")?;
    }
    match assigned.unwrap_or(Ok(())) {
        // Most file systems have no projects, and the copy is whole without one.
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOTSUP | Errno::NOTTY)
            ) =>
        {
            let name = Escaped(name);
            output::warn(format_args!(
                "{name}: the target has no projects, so project {project} is not kept"
            ));
            Ok(())
        }
        assigned => assigned.context("cannot set the project"),
    }
}
