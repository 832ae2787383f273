// SPDX-License-Identifier: GPL-2.0

//! Clones, and the ioctl of `pmfs snapshot`.

use core::ops::Range;

use kernel::time::{Instant, Monotonic};
use kernel::uaccess::UserSlice;
use kernel_ext::fs::{AttrOps as _, Cloning, Place, ShareOps, Timestamp};
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::{CloneRange, Error as CoreError};

use crate::attr::time;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::no_coffer;
use crate::{dir, Handle, Inode};

/// How long a snapshot waits for I/O that holds a mapped page. That may itself be waiting for the snapshot.
const PATIENCE_MILLIS: u32 = 1000;

impl ShareOps for Pmfs {
    #[inline(always)]
    fn shares(inode: &Inode) -> bool {
        no_coffer(inode).is_ok_and(|file| inode.fs().volume.shares(file))
    }

    fn next_shared(inode: &Inode, bytes: Range<u64>, may_wait: bool) -> Result<Option<Range<u64>>> {
        inode
            .fs()
            .volume
            .next_shared(no_coffer(inode)?, bytes, may_wait)
            .checked(inode)
    }

    fn unshare(inode: &Inode, bytes: Range<u64>) -> Result {
        inode
            .fs()
            .volume
            .unshare(no_coffer(inode)?, bytes)
            .checked(inode)
    }

    fn clone_range(
        (from, start): (&Inode, u64),
        (to, position): (&Inode, u64),
        len: u64,
        how: Cloning,
        now: Option<Timestamp>,
    ) -> Result<u64> {
        let range = CloneRange {
            from: (no_coffer(from)?, start),
            to: (no_coffer(to)?, position),
            len,
        };
        let how = match how {
            Cloning::Whole => pmfs_core::Cloning::Whole,
            Cloning::InOrder => pmfs_core::Cloning::InOrder,
            Cloning::Equal => pmfs_core::Cloning::Equal,
        };
        to.fs()
            .volume
            .clone_range(&range, how, now.map(time))
            .checked(to)
    }
}

/// Unmaps `file`, unless only the snapshot has it.
fn unmap(home: &Inode, file: &Handle) -> Result {
    if !file.is_shared() {
        return Ok(());
    }
    let again = home.fs().volume.open(file.ino(), None).checked(home)?;
    dir::inode_for(home.sb(), again)?.unmap_within(PATIENCE_MILLIS)
}

/// See [`SNAPSHOT`](pmfs_core::SNAPSHOT).
pub(crate) fn snapshot(place: &Place<Pmfs>, argument: UserPtr) -> Result {
    task::require_admin()?;
    let (mut from, mut to) = UserSlice::new(argument, size_of::<[u64; 3]>()).reader_writer();
    let descriptor = from.read::<u64>()?;
    let tree = place.beside(descriptor.try_into().map_err(|_| EBADF)?)?;
    let (home, volume) = (place.inode(), &place.inode().fs().volume);
    let [dir, into] = [tree.inode(), home].map(|inode| no_coffer(inode).map_err(|_| EXDEV));
    let (dir, into) = (dir?, into?);
    // So that the writers need not wait for the backlog.
    volume.sync().checked(home)?;
    let copy = || {
        let (start, mut failure) = (Instant::<Monotonic>::now(), None);
        if volume.stat(into).size != 0 {
            return Err(ENOTEMPTY);
        }
        let names = volume.snapshot(dir, into, time(home.now()), &mut |file| {
            failure = unmap(home, file).err();
            failure.map_or(Ok(()), |_| Err(CoreError::Interrupted))
        });
        let names = failure.map_or_else(
            || names.checked_for(home.fs()),
            |error| Err(if error == ERESTARTSYS { EINTR } else { error }),
        )?;
        Ok([descriptor, names, start.elapsed().as_nanos() as u64])
    };
    let answer = place.holding_writers(copy, || Pmfs::status(home))?;
    answer.iter().try_for_each(|word| to.write(word))
}
