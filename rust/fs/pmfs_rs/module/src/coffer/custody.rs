// SPDX-License-Identifier: GPL-2.0

//! How a coffer comes and goes.

use core::sync::atomic::Ordering;

use kernel::sync::Arc;
use kernel::time::{Delta, Instant, Monotonic};
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::coffer::loan::{Reason, MOST_HELD};
use pmfs_core::coffer::{self, take_back};
use pmfs_core::{Condition, Error as CoreError};

use super::gate::Coffer;
use super::loan::{Loan, Remains};
use super::member::Member;
use super::vault::Vault;
use crate::health::Checked;
use crate::mount::Mount;
use crate::platform::Kernel;
use crate::threads::Waiters;
use crate::Volume;

/// After a recall for another process, a coffer is not lent for a time that doubles between these, for
/// as long as its loans last less than the third.
const SHORTEST_REST: Delta = Delta::from_millis(10);
const LONGEST_REST: Delta = Delta::from_secs(10);
const GOOD_LOAN: Delta = Delta::from_secs(1);

const BETWEEN_SHEDS: Delta = Delta::from_secs(1);

#[derive(Default)]
pub(super) struct Custody {
    pub(super) vault: Option<Arc<Vault>>,
    /// With the room for what it will leave.
    pub(super) loan: Option<(Arc<Loan>, Remains)>,
    /// What a loan has left, until the coffer is here again.
    remains: Option<Remains>,
    /// The latest view of its last epoch is the consistent one, and nothing is left to recover.
    is_level: bool,
    /// A borrower has marked it as in use.
    is_unclean: bool,
    /// When it was last recalled for another process, and for how long it then rests.
    rest: Option<(Instant<Monotonic>, Delta)>,
    /// When it last looked for chunks to give back.
    last_shed: Option<Instant<Monotonic>>,
}

impl Custody {
    /// Fails if it cannot be lent just now.
    pub(super) fn check_free(&self) -> Result {
        match (&self.loan, self.rest) {
            (Some(_), _) => Err(EBUSY),
            (None, Some((since, rest))) if since.elapsed() < rest => Err(EAGAIN),
            _ => Ok(()),
        }
    }

    /// Whether the reaper may look for chunks to give back. Each that is needed again must be zeroed again.
    pub(super) fn is_due_to_shed(&self) -> bool {
        self.last_shed
            .is_none_or(|last| last.elapsed() >= BETWEEN_SHEDS)
    }

    /// Ends any loan, for `reason` or else for the current task's sake.
    pub(super) fn end_loan(&mut self, reason: Option<Reason>) {
        let Some((loan, mut remains)) = self.loan.take() else {
            return;
        };
        if loan.end(reason, &mut remains) == Reason::OtherProcess {
            let last = self
                .rest
                .filter(|_| loan.age() < GOOD_LOAN)
                .map_or(0, |(_, rest)| rest.as_nanos());
            let rest = Delta::from_nanos(last.saturating_mul(2)).clamp(SHORTEST_REST, LONGEST_REST);
            self.rest = Some((Instant::now(), rest));
        }
        (self.is_level, self.is_unclean, self.remains) = (remains.is_level, true, Some(remains));
    }
}

impl Coffer {
    /// Brings it here.
    #[cold]
    pub(super) fn fetch(self: &Arc<Self>, mount: &Arc<Mount>) -> Result {
        let mut custody = self.custody.lock();
        custody.end_loan(None);
        self.bring_here(mount, &mut custody)
    }

    /// Ends any loan, and commits what that has left.
    pub(super) fn recall(self: &Arc<Self>, custody: &mut Custody, reason: Reason) -> Result {
        custody.end_loan(Some(reason));
        match custody.vault.clone().filter(|_| custody.remains.is_some()) {
            Some(vault) => self.bring_here(&vault.mount, custody),
            None => Ok(()),
        }
    }

    fn bring_here(self: &Arc<Self>, mount: &Arc<Mount>, custody: &mut Custody) -> Result {
        if self.gate.lock().volume.is_some() {
            return Ok(());
        }
        mount.volume.check_readable().checked_for(mount)?;
        task::without_fs_reclaim(|| {
            let vault = custody
                .vault
                .clone()
                .map_or_else(|| Vault::open(mount, self), Ok)?;
            custody.vault = Some(vault.clone());
            let damage = self.finish_loan(&vault, custody)?;
            let held = custody
                .remains
                .as_ref()
                .map_or(&[][..], |remains| &remains.open);
            let mounted = self.mount_nested(&vault, custody.is_level, held);
            let volume =
                mounted.inspect_err(|&error| drop(custody.remains.take_if(|_| error != ENOMEM)))?;
            let was_lent = custody.remains.is_some();
            let may_write = was_lent && mount.volume.check_changeable().is_ok();
            let damage = damage.and_then(|()| {
                let mut appends = custody
                    .remains
                    .iter()
                    .flat_map(|remains| &remains.appends)
                    .filter(|_| may_write);
                appends.try_for_each(|append| append.take_back(&volume))
            });
            if damage == Err(CoreError::NoMemory) {
                // The borrower counts on them being gone. This volume is dropped as by a power cut.
                self.unbind_all(&mut self.gate.lock(), |_| ());
                custody.is_level = false;
                return Err(ENOMEM);
            }
            custody.remains = None;
            self.gate.lock().volume = Some(volume.clone());
            self.has_changed.fetch_or(was_lent, Ordering::Relaxed);
            // The files that a borrower had open when it died are for the reaper.
            let started = damage.and_then(|()| {
                let has_orphans = volume.has_orphans()?;
                // Those of a power cut wait for `shed`.
                self.has_changed.fetch_or(has_orphans, Ordering::Relaxed);
                match may_write && has_orphans {
                    true => volume.set_read_only(false),
                    false => Ok(()),
                }
            });
            started.unwrap_or_else(|error| _ = self.fail(mount, error));
            Ok(())
        })
    }

    /// Commits what the last borrower has logged. It fails only for lack of memory, and can then be repeated.
    #[inline(never)]
    fn finish_loan(&self, vault: &Arc<Vault>, custody: &mut Custody) -> Result<pmfs_core::Result> {
        let Some(remains) = custody
            .remains
            .as_mut()
            .filter(|remains| !remains.is_committed)
        else {
            return Ok(Ok(()));
        };
        let outcome = match vault.mount.volume.condition() {
            Condition::Frozen | Condition::ReadOnly => Err(CoreError::ReadOnly),
            _ => remains.log().and_then(|left| {
                take_back::<Kernel>(&vault.device().map_err(|_| CoreError::NoMemory)?, left)
            }),
        };
        if outcome == Err(CoreError::NoMemory) {
            return Err(ENOMEM);
        }
        remains.is_committed = true;
        custody.is_level &= outcome.is_ok();
        Ok(outcome)
    }

    /// Mounts its volume read-only, with a handle for each listed member and for those that are `open`.
    #[inline(never)]
    fn mount_nested(
        self: &Arc<Self>,
        vault: &Arc<Vault>,
        continues: bool,
        open: &[Arc<Member>],
    ) -> Result<Arc<Volume>> {
        let room = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let platform = Kernel {
            bells: self.lending.bells.clone(),
            waiters: Waiters::new()?,
            is_nested: true,
        };
        let volume = coffer::mount(
            vault.device()?,
            platform,
            coffer::config(task::random(), continues),
        );
        let volume: Arc<Volume> = room
            .write(volume.map_err(|error| self.fail(&vault.mount, error))?)
            .into();
        let listed = core::iter::successors(self.member_after(None), |last| {
            self.member_after(Some(last))
        });
        // Whoever uses one that cannot be bound learns why.
        let mut unbound =
            Iterator::chain(listed, open.iter().cloned()).filter(|member| !member.is_bound());
        if unbound.any(|member| member.bind(&volume, true).err() == Some(CoreError::NoMemory)) {
            self.unbind_all(&mut self.gate.lock(), |_| ());
            return Err(ENOMEM);
        }
        Ok(volume)
    }

    fn unbind_all(&self, gate: &mut super::gate::Gate, mut each: impl FnMut(&Member)) {
        let roster = core::mem::replace(&mut gate.roster, kernel::rbtree::RBTree::new());
        for member in roster.values() {
            member.unbind(gate);
            each(member);
        }
        gate.roster = roster;
    }

    /// Unmounts its volume for `loan`, and tells `held` of each listed member. Fails with `EAGAIN` unless it
    /// has had just so many `visits`, and all have ended.
    pub(super) fn hand_over(
        self: &Arc<Self>,
        custody: &mut Custody,
        visits: u64,
        mut held: impl FnMut(&Member),
    ) -> Result {
        let mount = &custody.vault.clone().ok_or(EAGAIN)?.mount;
        let volume = self.withdraw(|gate| {
            let is_wanted = gate.visits == visits && gate.listed <= MOST_HELD;
            if is_wanted {
                self.term.fetch_add(1, Ordering::AcqRel);
                self.unbind_all(gate, &mut held);
            }
            is_wanted
        });
        let volume = volume.ok_or(EAGAIN)?;
        // A writable mount finishes recovery, and takes an epoch that has no stale words.
        let begun = match core::mem::take(&mut custody.is_level) {
            true => Ok(()),
            false => volume.set_read_only(false),
        };
        volume.keep_orphans();
        begun
            .and(volume.set_read_only(true))
            .map_err(|error| self.fail(mount, error))?;
        self.is_damaged
            .load(Ordering::Relaxed)
            .then_some(EUCLEAN)
            .map_or(Ok(()), Err)
    }

    /// Runs `work` on its volume, if it has one once any loan has been recalled. It cannot leave meanwhile.
    pub(super) fn when_here(
        self: &Arc<Self>,
        mount: &Mount,
        work: impl FnOnce(&mut Custody, &Volume) -> pmfs_core::Result,
    ) -> Result {
        let mut custody = self.custody.lock();
        let outcome = self.recall(&mut custody, Reason::Sync).and_then(|()| {
            let volume = self.gate.lock().volume.clone();
            let done = volume.map_or(Ok(()), |volume| work(&mut custody, &volume));
            done.map_err(|error| self.fail(mount, error))
        });
        // A damaged coffer must not keep the rest from being synced or frozen.
        outcome.or_else(|error| {
            self.is_damaged
                .load(Ordering::Relaxed)
                .then_some(())
                .ok_or(error)
        })
    }

    /// Commits all of `volume`, marks it clean, and stops writing.
    pub(super) fn rest(custody: &mut Custody, mount: &Mount, volume: &Volume) -> pmfs_core::Result {
        if core::mem::take(&mut custody.is_unclean)
            && mount.volume.check_changeable().is_ok()
            && volume.condition() == Condition::ReadOnly
        {
            volume.set_read_only(false)?;
        }
        volume.set_read_only(true)
    }

    /// Gives back the chunks that it has emptied, unless it is in use just now.
    pub(super) fn shed(
        self: &Arc<Self>,
        custody: &mut Custody,
        volume: &Volume,
    ) -> pmfs_core::Result {
        let Some(vault) = &custody.vault else {
            return Ok(());
        };
        let may_write = vault.mount.volume.check_changeable().is_ok()
            && matches!(
                volume.condition(),
                Condition::Writable | Condition::ReadOnly
            );
        if may_write && volume.condition() == Condition::ReadOnly && volume.has_orphans()? {
            // A power cut has left them.
            volume.set_read_only(false)?;
            volume.reap()?;
            self.has_changed.store(true, Ordering::Relaxed);
        }
        if !may_write || !self.has_changed.swap(false, Ordering::Acquire) {
            return Ok(());
        }
        // A change that is under way has set it already.
        self.has_changed
            .fetch_or(self.is_visited(), Ordering::Relaxed);
        custody.last_shed = Some(Instant::now());
        if !vault.has_room_to_spare(volume) {
            return Ok(());
        }
        let Some(withdrawn) = self.withdraw(|_| true) else {
            self.has_changed.store(true, Ordering::Relaxed);
            return Ok(());
        };
        let outcome = volume
            .set_read_only(false)
            .and_then(|()| vault.shed(volume));
        self.gate.lock().volume = Some(withdrawn);
        outcome
    }

    /// Unmounts its volume, unless it is lent or has a member. Tells whether it has nothing heavy left.
    pub(super) fn close(self: &Arc<Self>, mount: &Mount, custody: &mut Custody) -> bool {
        if custody.loan.is_some() || self.members.load(Ordering::Acquire) != 0 {
            return false;
        }
        let here = self.gate.lock().volume.clone();
        if let Some(volume) = here {
            // A member that comes meanwhile keeps its handle, and so the coffer stays.
            let tidied = volume.reap().and_then(|()| self.shed(custody, &volume));
            if self.withdraw(|gate| gate.listed == 0).is_none() {
                return false;
            }
            tidied
                .and(Self::rest(custody, mount, &volume))
                .unwrap_or_else(|error| _ = self.fail(mount, error));
        }
        *custody = Custody::default();
        true
    }
}
