// SPDX-License-Identifier: GPL-2.0

//! The ioctls that make, describe, remove and borrow coffers.

use core::sync::atomic::Ordering;

use kernel::uaccess::UserSlice;
use kernel_ext::fs::Place;
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::coffer::loan::{self as abi, Description, Terms};
use pmfs_core::coffer::{NewCoffer, LARGEST};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Time, XattrMode};

use super::gate::Coffer;
use super::loan::Loan;
use super::member::Visit;
use super::tally::Count;
use crate::attr::time;
use crate::health::Checked;
use crate::mount::{Mount, Pmfs};
use crate::node::{member, Node};
use crate::xattr::DEFAULT_ACL;

fn make(place: &Place<Pmfs>, limit: u64) -> Result {
    let (inode, fs) = (place.inode(), place.inode().fs());
    fs.allows_coffers
        .load(Ordering::Relaxed)
        .then_some(())
        .ok_or(EOPNOTSUPP)?;
    let Node::Outer(dir) = inode.node() else {
        return Err(EEXIST);
    };
    place.check_mastery()?;
    let whole = || {
        fs.volume
            .superblock()
            .pages
            .get()
            .saturating_mul(PAGE)
            .min(LARGEST)
    };
    let limit = Some(limit)
        .filter(|&limit| limit != 0)
        .unwrap_or_else(whole);
    let new = NewCoffer {
        limit,
        random: [(); 3].map(|()| task::random()),
        now: time(inode.now()),
    };
    place.transform(|| {
        if fs.volume.stat(dir).size != 0 {
            return Err(ENOTEMPTY);
        }
        fs.volume.make_coffer(dir, &new).checked(inode)?;
        // One that is left is never read.
        let _ = fs
            .volume
            .set_xattr(dir, DEFAULT_ACL, None, XattrMode::Replace, |_| ())
            .checked(inode);
        Ok(())
    })
}

impl Coffer {
    /// Makes it an empty directory, within a visit. What it held lives on for those who have it open.
    pub(crate) fn unmake(&self, mount: &Mount, now: Time) -> Result {
        mount
            .volume
            .unmake_coffer(&self.dir, &self.file, now)
            .checked_for(mount)?;
        self.is_removed.store(true, Ordering::Relaxed);
        Ok(())
    }
}

fn borrow(mut place: Place<Pmfs>, argument: UserPtr) -> Result<usize> {
    let fs = place.inode().fs();
    let (is_allowed, lending) = (
        fs.allows_coffers.load(Ordering::Relaxed),
        fs.lending.clone(),
    );
    // First, since the descriptor cannot be taken back.
    let mut terms = Terms::default();
    let tell = |terms: &Terms| {
        UserSlice::new(argument, size_of::<Terms>())
            .writer()
            .write_slice(terms.as_bytes())
    };
    tell(&terms)?;
    is_allowed.then_some(()).ok_or(EOPNOTSUPP)?;
    let lent = place
        .climb(|inode| member(inode).is_none_or(|member| member.is_root()))
        .and_then(|()| place.writing(|| Loan::begin(&place, &mut terms)));
    lending.add(
        if lent.is_ok() {
            Count::Loans
        } else {
            Count::Refusals
        },
        1,
    );
    let descriptor = lent?;
    tell(&terms).map(|()| descriptor as usize)
}

pub(crate) fn ioctl(place: Place<Pmfs>, command: u32, argument: UserPtr) -> Result<usize> {
    let (inode, fs) = (place.inode(), place.inode().fs());
    let root = member(inode).filter(|member| member.is_root());
    match command {
        abi::MAKE => make(
            &place,
            UserSlice::new(argument, size_of::<u64>()).reader().read()?,
        ),
        abi::DESCRIBE => {
            let root = root.ok_or(ENOTDIR)?;
            // That finds a superblock which is damaged.
            drop(Visit::begin(inode, root)?);
            let (limit, bytes) = (
                root.coffer.size,
                root.coffer.file.pages().saturating_mul(PAGE),
            );
            let description = Description {
                limit,
                bytes,
                is_damaged: root.coffer.is_damaged.load(Ordering::Relaxed).into(),
            };
            UserSlice::new(argument, size_of::<Description>())
                .writer()
                .write_slice(description.as_bytes())
        }
        abi::DISCARD => {
            let root = root.ok_or(ENOTDIR)?;
            place.check_mastery()?;
            place.transform(|| {
                Visit::begin(inode, root)?
                    .coffer
                    .unmake(fs, time(inode.now()))
            })
        }
        abi::BORROW if member(inode).is_none() => Err(ENOTDIR),
        abi::BORROW => return borrow(place, argument),
        _ => Err(ENOTTY),
    }
    .map(|()| 0)
}
