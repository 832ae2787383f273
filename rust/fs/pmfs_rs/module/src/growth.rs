// SPDX-License-Identifier: GPL-2.0

//! The ioctl that grows a mounted file system.

use kernel::uaccess::UserSlice;
use kernel_ext::fs::Place;
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::format::layout::{MAX_PAGES, PAGE};
use pmfs_core::Error as CoreError;

use crate::health::{errno, Checked};
use crate::mount::{Mount, Pmfs};

/// Returns the pages that it had.
fn grow_to(mount: &Mount, pages: u64) -> Result<u64> {
    mount.volume.check_changeable().checked_for(mount)?;
    if pages > MAX_PAGES {
        return Err(EFBIG);
    } else if mount.error_log().count.get() != 0 {
        return Err(EUCLEAN);
    }
    mount.dax().extend_to(pages.saturating_mul(PAGE))?;
    match mount.volume.grow(pages) {
        // Poison where the new marks would lie harms nothing that the file system has.
        Err(error @ CoreError::Io { .. }) if mount.volume.failure().is_none() => {
            pr_err!(
                "{}: {}\n",
                &*mount.name,
                format_args!("cannot grow: {error}")
            );
            Err(errno(error))
        }
        outcome => outcome.checked_for(mount),
    }
}

/// See [`GROW`](pmfs_core::GROW).
pub(crate) fn ioctl(place: &Place<Pmfs>, argument: UserPtr) -> Result {
    task::require_admin()?;
    let (mut from, mut to) = UserSlice::new(argument, size_of::<u64>()).reader_writer();
    let (mount, pages) = (place.inode().fs(), from.read::<u64>()? / PAGE);
    let old = place.writing(|| grow_to(mount, pages))?;
    if old != pages {
        mount.dax().drop_block_cache();
        pr_info!("{}: grown from {old} to {pages} pages\n", &*mount.name);
    }
    to.write(&old.saturating_mul(PAGE))
}
