// SPDX-License-Identifier: GPL-2.0

//! The ioctls of `pmfs scrub`.

use kernel::uaccess::UserSlice;
use kernel_ext::fs::Place;
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::scrub::{Listing, Pace, Request, Sighting};
use pmfs_core::{Error as CoreError, Ino, Kind, Time};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use crate::health::{errno, Checked};
use crate::mount::Pmfs;
use crate::node::{member, reach, Access};
use crate::{dir, Volume};

/// Has `work` change the caller's argument, which is too large for the stack.
fn with_argument<T: FromBytes + IntoBytes + KnownLayout>(
    argument: UserPtr,
    work: impl FnOnce(&mut T) -> Result,
) -> Result {
    task::require_admin()?;
    let (mut from, mut to) = UserSlice::new(argument, size_of::<T>()).reader_writer();
    let mut words = KVVec::from_elem(0u64, size_of::<T>().div_ceil(8), GFP_KERNEL)?;
    let bytes = words.as_mut_slice().as_mut_bytes();
    from.read_slice(bytes)?;
    work(T::mut_from_bytes(bytes).map_err(|_| EINVAL)?)?;
    to.write_slice(bytes)
}

/// Gives `work` the mounted volume, or that in the `coffer` with this inode number and the pages of its
/// vault. Any loan of the coffer is recalled. What `work` fails with has no consequence for the mount.
#[inline(never)]
fn with_volume(
    place: &Place<Pmfs>,
    (coffer, access): (u64, Access),
    work: &mut dyn FnMut(&Volume, Option<u64>) -> pmfs_core::Result,
) -> Result {
    let (sb, fs) = (place.inode().sb(), place.inode().fs());
    let outcome = if coffer == 0 {
        work(&fs.volume, None)
    } else {
        let dir = fs.volume.open(Ino(coffer), None).checked_for(fs)?;
        if !dir.is_coffer() || dir.kind() != Kind::Directory {
            fs.volume.release(&dir);
            return Err(ESTALE);
        }
        let (root, mut visit) = (dir::inode_for(sb, dir)?, None);
        let pages = member(&root).ok_or(ESTALE)?.coffer.pages();
        let (volume, _) = reach(&root, access, &mut visit)?;
        work(volume, Some(pages))
    };
    // Nothing can be read of a device that has been removed, and that is no damage.
    match fs.dax().is_gone() {
        true => Err(EIO),
        false => outcome.map_err(errno),
    }
}

fn damage_in(request: &Request) -> impl Iterator<Item = (Option<Ino>, CoreError)> + '_ {
    request.sightings().filter_map(|sighting| match sighting {
        Sighting::Damage { ino, error } => Some((ino, error)),
        Sighting::Poison { .. } | Sighting::Coffer { .. } => None,
    })
}

/// Logs the damage that `request` tells of, and records it for fsck. The mount stays as it is, whatever
/// `errors=` says, since no call has been harmed.
#[cold]
fn record(place: &Place<Pmfs>, request: &Request) -> Result {
    let (fs, coffer) = (place.inode().fs(), request.coffer);
    let name = &*fs.name;
    for (ino, error) in damage_in(request).filter(|_| fs.may_log()) {
        match (coffer, ino) {
            (0, None) => pr_err!("{name}: {}\n", format_args!("scrub: {error}")),
            (0, Some(Ino(ino))) => {
                pr_err!("{name}: {}\n", format_args!("scrub: inode {ino}: {error}"))
            }
            _ => pr_err!(
                "{name}: {}\n",
                format_args!("scrub: the coffer at inode {coffer}: {error}")
            ),
        }
    }
    let now = Time {
        secs: task::wall_clock(),
        nanos: 0,
    };
    place.writing_at_once(|| {
        with_volume(place, (coffer, Access::Change), &mut |volume, _| {
            damage_in(request).try_for_each(|(_, error)| volume.record(error, now))
        })
    })
}

/// See [`SCRUB`](pmfs_core::scrub::SCRUB).
pub(crate) fn scrub(place: &Place<Pmfs>, argument: UserPtr) -> Result {
    with_argument(argument, |request: &mut Request| {
        with_volume(
            place,
            (request.coffer, Access::Read),
            &mut |volume, pages| {
                volume.scrub(request, Pace::default())?;
                request.pages = pages.unwrap_or(request.pages);
                Ok(())
            },
        )?;
        let has_damage = damage_in(request).next().is_some();
        request.is_unrecorded = (has_damage && record(place, request).is_err()).into();
        Ok(())
    })
}

/// See [`LIST`](pmfs_core::scrub::LIST).
pub(crate) fn list(place: &Place<Pmfs>, argument: UserPtr) -> Result {
    with_argument(argument, |listing: &mut Listing| {
        with_volume(place, (listing.coffer, Access::Read), &mut |volume, _| {
            volume.list_for_scrub(listing)
        })
    })
}
