// SPDX-License-Identifier: GPL-2.0

//! A coffer that the VFS has an inode of, and who is let in.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use kernel::rbtree::RBTree;
use kernel::sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock};
use kernel::time::{delay::fsleep, Delta};
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::coffer::{Boundary, Owner};
use pmfs_core::{Error as CoreError, Time};

use super::custody::Custody;
use super::member::Member;
use super::tally::Lending;
use crate::health::{errno, Checked};
use crate::mount::Mount;
use crate::{Handle, Volume};

/// How often a coffer that is to leave looks again for the end of a background round, and after how long.
const LOOKS: u32 = 20;
const BETWEEN_LOOKS: Delta = Delta::from_micros(500);

pub(super) struct Gate {
    /// Set while the coffer is here.
    pub(super) volume: Option<Arc<Volume>>,
    /// The members that have a handle, or will have one again after the loan, by their addresses.
    pub(super) roster: RBTree<usize, Arc<Member>>,
    pub(super) listed: usize,
    /// How many visits have begun.
    pub(super) visits: u64,
}

/// The last inode that lets go of it may not sleep, so all that is heavy goes when it is closed.
#[pin_data]
pub(crate) struct Coffer {
    /// Its directory and its vault, in the outer volume.
    pub(crate) dir: Handle,
    pub(super) file: Handle,
    pub(crate) number: u64,
    pub(super) size: u64,
    pub(super) lending: Arc<Lending>,
    /// User, group and project.
    owner: [AtomicU32; 3],
    /// Rises at the start and at the end of each loan.
    pub(super) term: AtomicUsize,
    /// The [last time](pmfs_core::coffer::loan::FLOOR) of the last loan.
    pub(super) floor: AtomicU64,
    pub(super) members: AtomicUsize,
    /// The passes that are out.
    passes: AtomicUsize,
    pub(super) is_damaged: AtomicBool,
    /// Its vault has lost its name.
    pub(super) is_removed: AtomicBool,
    /// It may have freed something since it last gave chunks back.
    pub(super) has_changed: AtomicBool,
    #[pin]
    pub(super) gate: SpinLock<Gate>,
    /// Held to bring a member up to date.
    #[pin]
    pub(super) loading: Mutex<()>,
    /// Held for each coming and going.
    #[pin]
    pub(super) custody: Mutex<Custody>,
}

/// Keeps a coffer from leaving.
pub(super) struct Pass(Arc<Coffer>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.passes.fetch_sub(1, Ordering::Release);
    }
}

impl Coffer {
    /// Takes over the handles of its directory and its vault, unless it fails.
    pub(super) fn new(mount: &Mount, handles: &mut Option<(Handle, Handle)>) -> Result<Arc<Self>> {
        let (volume, (dir, file)) = (&mount.volume, handles.as_ref().ok_or(EINVAL)?);
        let (number, size) = (
            volume.coffer_number(file).checked_for(mount)?,
            volume.stat(file).size,
        );
        let Owner { uid, gid, project } = Owner::of(&volume.stat(dir).attrs);
        let room = kernel::sync::UniqueArc::<Self>::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let (dir, file) = handles.take().ok_or(EINVAL)?;
        let gate = Gate {
            volume: None,
            roster: RBTree::new(),
            listed: 0,
            visits: 0,
        };
        let Ok(coffer) = room.pin_init_with(pin_init!(Self {
            dir,
            file,
            number,
            size,
            lending: mount.lending.clone(),
            owner: [uid, gid, project].map(AtomicU32::new),
            term: AtomicUsize::new(1),
            floor: AtomicU64::new(0),
            members: AtomicUsize::new(0),
            passes: AtomicUsize::new(0),
            is_damaged: AtomicBool::new(false),
            is_removed: AtomicBool::new(false),
            has_changed: AtomicBool::new(false),
            gate <- new_spinlock!(gate, "pmfs_rs_coffer_gate"),
            loading <- new_mutex!((), "pmfs_rs_coffer_loading"),
            custody <- new_mutex!(Custody::default(), "pmfs_rs_coffer_custody"),
        }));
        Ok(coffer.into())
    }

    #[inline]
    pub(crate) fn boundary(&self) -> Boundary {
        let [uid, gid, project] = self.owner.each_ref().map(|id| id.load(Ordering::Relaxed));
        Boundary {
            number: self.number,
            owner: Owner { uid, gid, project },
        }
    }

    /// Comes after each change to the attributes of its directory.
    pub(crate) fn follow_owner(&self, mount: &Mount) {
        let Owner { uid, gid, project } = Owner::of(&mount.volume.stat(&self.dir).attrs);
        for (id, value) in self.owner.iter().zip([uid, gid, project]) {
            id.store(value, Ordering::Relaxed);
        }
    }

    /// The pages that its vault takes.
    pub(crate) fn pages(&self) -> u64 {
        self.file.pages()
    }

    #[inline]
    pub(crate) fn term(&self) -> usize {
        self.term.load(Ordering::Acquire)
    }

    pub(super) fn pass(self: &Arc<Self>, _: &Gate) -> Pass {
        self.passes.fetch_add(1, Ordering::Relaxed);
        Pass(self.clone())
    }

    pub(super) fn is_visited(&self) -> bool {
        self.passes.load(Ordering::Acquire) != 0
    }

    /// Its volume, if it is here.
    pub(super) fn if_here(self: &Arc<Self>) -> Option<(Arc<Volume>, Pass)> {
        let gate = self.gate.lock();
        Some((gate.volume.clone()?, self.pass(&gate)))
    }

    /// The listed member that comes after `last`.
    pub(super) fn member_after(&self, last: Option<&Arc<Member>>) -> Option<Arc<Member>> {
        let from = last.map_or(0, |last| last.address().wrapping_add(1));
        let gate = self.gate.lock();
        gate.roster
            .cursor_lower_bound(&from)
            .map(|cursor| cursor.current().1.clone())
    }

    /// Closes the gate, unless a visit is under way or `is_wanted` says no. The caller holds `custody`.
    pub(super) fn withdraw(
        &self,
        mut is_wanted: impl FnMut(&mut Gate) -> bool,
    ) -> Option<Arc<Volume>> {
        for _ in 0..LOOKS {
            let mut gate = self.gate.lock();
            if self.passes.load(Ordering::Acquire) == 0 {
                return (gate.volume.is_some() && is_wanted(&mut gate))
                    .then(|| gate.volume.take())?;
            }
            drop(gate);
            fsleep(BETWEEN_LOOKS);
        }
        None
    }

    /// Deals with an error of its volume, and returns the errno. Damage makes the coffer read-only, and
    /// has no other consequence.
    #[cold]
    pub(crate) fn fail(self: &Arc<Self>, mount: &Mount, error: CoreError) -> Error {
        if matches!(error, CoreError::NotDurable | CoreError::BadData { .. })
            || mount.volume.check_readable().is_err()
            || mount.dax().is_gone()
        {
            return mount.fail(error, None);
        }
        let log = |cause: CoreError| {
            if !self.is_damaged.swap(true, Ordering::Relaxed) && mount.may_log() {
                let (name, ino) = (&*mount.name, self.dir.ino().0);
                pr_err!(
                    "{name}: {}\n",
                    format_args!("the coffer at inode {ino} is read-only from now on: {cause}")
                );
            }
        };
        match self.if_here() {
            Some((volume, _pass)) => {
                _ = volume.report(
                    error,
                    Time {
                        secs: task::wall_clock(),
                        nanos: 0,
                    },
                    log,
                )
            }
            None if matches!(error, CoreError::Corrupt { .. } | CoreError::Io { .. }) => log(error),
            None => {}
        }
        errno(error)
    }
}
