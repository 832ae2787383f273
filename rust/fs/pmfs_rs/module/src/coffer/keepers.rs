// SPDX-License-Identifier: GPL-2.0

//! The open coffers of a mount, and the two threads that they share from the first one on.
//!
//! No call waits for either thread: a caller runs the batches that it needs. The persister keeps the persist
//! interval, and so does only bounded work. The reaper frees orphans, gives chunks back and closes coffers.

use core::sync::atomic::Ordering;

use kernel::rbtree::{RBTree, RBTreeNodeReservation};
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::time::{Instant, Monotonic};
use kernel_ext::prelude::*;
use kernel_ext::task;
use kernel_ext::thread::{Thread, Work};
use pmfs_core::coffer::loan::Reason;
use pmfs_core::Condition;

use super::gate::Coffer;
use super::member::Member;
use crate::health::Checked;
use crate::mount::Mount;
use crate::persister::period;
use crate::Handle;

#[pin_data]
pub(crate) struct Coffers {
    mount: Arc<Mount>,
    /// By the numbers of their vaults' inodes.
    #[pin]
    table: Mutex<RBTree<u64, Arc<Coffer>>>,
    #[pin]
    threads: Mutex<Option<(Thread<Persister>, Thread<Reaper>)>>,
    /// Keeps the reaper from meeting a freeze or a remount.
    #[pin]
    upkeep: Mutex<()>,
}

impl Coffers {
    pub(crate) fn new(mount: Arc<Mount>) -> Result<Arc<Self>> {
        let coffers = pin_init!(Self {
            mount,
            table <- new_mutex!(RBTree::new(), "pmfs_rs_coffers"),
            threads <- new_mutex!(None, "pmfs_rs_coffer_threads"),
            upkeep <- new_mutex!((), "pmfs_rs_coffer_upkeep"),
        });
        Arc::pin_init(coffers, GFP_KERNEL)
    }

    fn start_threads(self: &Arc<Self>) -> Result {
        let mut threads = self.threads.lock();
        if threads.is_none() {
            let (name, node, bells) = (
                &*self.mount.name,
                self.mount.dax().node(),
                &self.mount.lending.bells,
            );
            let work = Persister(self.clone(), Instant::now());
            let persister =
                Thread::spawn(fmt!("pmfs_cof/{name}"), node, bells.persister.clone(), work)?;
            let reaper = Thread::spawn(
                fmt!("pmfs_cofr/{name}"),
                node,
                bells.reaper.clone(),
                Reaper(self.clone()),
            )?;
            persister.make_urgent();
            *threads = Some((persister, reaper));
        }
        Ok(())
    }

    /// A member for the coffer whose directory has the handle `dir`, which it keeps or releases.
    pub(super) fn root_member(self: &Arc<Self>, dir: Handle) -> Result<Arc<Member>> {
        let (mount, volume) = (&self.mount, &self.mount.volume);
        let vault = self
            .start_threads()
            .and_then(|()| volume.vault_of(&dir).checked_for(mount));
        let vault = vault.inspect_err(|_| volume.release(&dir))?;
        let (key, mut handles) = (vault.ino().0, Some((dir, vault)));
        let member = task::without_fs_reclaim(|| {
            let mut table = self.table.lock();
            if table.get(&key).is_none() {
                let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
                table.insert(node.into_node(key, Coffer::new(mount, &mut handles)?));
                mount.lending.bells.persister.ring();
            }
            Member::unbound(table.get(&key).ok_or(EINVAL)?, None)
        });
        handles.inspect(|(dir, vault)| {
            [dir, vault]
                .into_iter()
                .for_each(|handle| volume.release(handle))
        });
        member
    }

    /// Each coffer that stays open meanwhile, and perhaps others.
    fn each(&self) -> impl Iterator<Item = Arc<Coffer>> + '_ {
        let from = |key: u64| {
            self.table
                .lock()
                .cursor_lower_bound(&key)
                .map(|cursor| cursor.current().1.clone())
        };
        core::iter::successors(from(0), move |last| from(last.file.ino().0.wrapping_add(1)))
    }

    fn close_if_unused(&self, coffer: &Arc<Coffer>) {
        if coffer.members.load(Ordering::Acquire) != 0
            || self.mount.volume.condition() == Condition::Frozen
        {
            return;
        }
        let mut custody = coffer.custody.lock();
        // Its calls are safe once it is back.
        if coffer.recall(&mut custody, Reason::Sync) == Err(ENOMEM)
            || !coffer.close(&self.mount, &mut custody)
        {
            return;
        }
        let mut table = self.table.lock();
        let is_listed = table
            .get(&coffer.file.ino().0)
            .is_some_and(|it| Arc::ptr_eq(it, coffer));
        if is_listed && coffer.members.load(Ordering::Acquire) == 0 {
            table.remove(&coffer.file.ino().0);
            drop(table);
            [&coffer.file, &coffer.dir]
                .into_iter()
                .for_each(|handle| self.mount.volume.release(handle));
        }
    }

    /// Makes all of each coffer durable, and gives back the space that it has freed. That ends any loan which
    /// is not settled.
    pub(crate) fn sync(&self) -> Result {
        let mount = &self.mount;
        let is_settled = |coffer: &Coffer| {
            let custody = coffer.custody.lock();
            custody
                .loan
                .as_ref()
                .is_some_and(|(loan, _)| loan.is_settled())
        };
        let each = self.each().filter(|it| !is_settled(it)).map(|coffer| {
            let note = |error| _ = coffer.fail(mount, error);
            coffer.when_here(mount, |_, volume| volume.sync_and_reap(note))?;
            let _upkeep = self.upkeep.lock();
            coffer.when_here(mount, |custody, volume| coffer.shed(custody, volume))?;
            self.close_if_unused(&coffer);
            Ok(())
        });
        each.fold(Ok(()), Result::and)
    }

    /// Ends each loan. Whoever uses a coffer next meets any failure again.
    pub(crate) fn recall(&self) {
        for coffer in self.each() {
            let _ = coffer.recall(&mut coffer.custody.lock(), Reason::Sync);
        }
    }

    /// Recalls each coffer and stops all stores to it, until a [`thaw`](Self::thaw). Then it runs `freeze`.
    pub(crate) fn freeze(&self, freeze: impl FnOnce() -> Result) -> Result {
        let (mount, upkeep) = (&self.mount, self.upkeep.lock());
        let frozen = self.each().try_for_each(|coffer| {
            coffer.when_here(mount, |_, volume| match volume.condition() {
                Condition::ReadOnly => Ok(()),
                _ => volume.freeze(|error| _ = coffer.fail(mount, error)),
            })
        });
        let frozen = frozen.and_then(|()| freeze());
        drop(upkeep);
        frozen.inspect_err(|_| self.thaw())
    }

    pub(crate) fn thaw(&self) {
        for coffer in self.each() {
            let _ = coffer.when_here(&self.mount, |_, volume| {
                volume.thaw();
                Ok(())
            });
        }
    }

    /// Recalls each coffer and marks it clean. Then it runs `stop`, after which none can become writable.
    pub(crate) fn stop_writing(&self, stop: impl FnOnce()) {
        let (mount, _upkeep) = (&self.mount, self.upkeep.lock());
        for coffer in self.each() {
            while coffer.when_here(mount, |custody, volume| {
                Coffer::rest(custody, mount, volume)
            }) == Err(ENOMEM)
            {
                task::wait_for_memory();
            }
        }
        stop();
    }

    /// Ends each loan, and drops what is not yet durable. The outer volume has been shut down.
    pub(crate) fn shut_down(&self) {
        for coffer in self.each() {
            let mut custody = coffer.custody.lock();
            custody.end_loan(Some(Reason::Sync));
            coffer
                .if_here()
                .inspect(|(volume, _)| _ = volume.shut_down());
        }
    }

    /// Closes them all. The VFS has let go of every inode.
    pub(crate) fn unmount(&self) {
        drop(self.threads.lock().take());
        self.mount.volume.thaw();
        self.thaw();
        while let Some(coffer) = self.each().next() {
            self.close_if_unused(&coffer);
            if coffer.members.load(Ordering::Acquire) != 0 {
                // The VFS has leaked an inode, and has said so.
                self.table.lock().remove(&coffer.file.ino().0);
            }
        }
    }

    /// The milliseconds between two looks. A borrower's call is committed by the second after it.
    fn tick(&self) -> u32 {
        (period(self.mount.interval_ms.load(Ordering::Relaxed)) / 3).max(1)
    }
}

/// With the time of its last look.
struct Persister(Arc<Coffers>, Instant<Monotonic>);

impl Work for Persister {
    fn run(&mut self) -> u32 {
        let (coffers, mut wait) = (&self.0, u32::MAX);
        let left = |last: Instant<Monotonic>| {
            coffers
                .tick()
                .saturating_sub(last.elapsed().as_millis().try_into().unwrap_or(u32::MAX))
        };
        let is_due = left(self.1) == 0;
        if is_due {
            self.1 = Instant::now();
        }
        for coffer in coffers.each() {
            if let Some((volume, _pass)) = coffer.if_here() {
                volume.persist(is_due, |error| _ = coffer.fail(&coffers.mount, error));
            } else if let Some(mut custody) = coffer.custody.try_lock() {
                let is_over = custody
                    .loan
                    .as_ref()
                    .map_or(Some(Reason::Idle), |(loan, _)| loan.look(is_due));
                // Whoever uses the coffer next meets any failure again.
                is_over.map(|reason| coffer.recall(&mut custody, reason));
            }
            if is_due
                && (coffer.has_changed.load(Ordering::Relaxed)
                    || coffer.members.load(Ordering::Relaxed) == 0)
            {
                coffer.lending.bells.reaper.ring();
            }
            wait = left(self.1);
        }
        wait
    }
}

struct Reaper(Arc<Coffers>);

impl Work for Reaper {
    fn run(&mut self) -> u32 {
        let (coffers, mount) = (&self.0, &self.0.mount);
        for coffer in coffers.each() {
            let note = |error| _ = coffer.fail(mount, error);
            if let Some((volume, _pass)) = coffer.if_here() {
                volume.tend(note);
            }
            let _upkeep = coffers.upkeep.lock();
            if let Some(mut custody) = coffer
                .custody
                .try_lock()
                .filter(|custody| custody.is_due_to_shed())
            {
                let here = coffer.gate.lock().volume.clone();
                here.map_or(Ok(()), |volume| coffer.shed(&mut custody, &volume))
                    .unwrap_or_else(note);
            }
            if coffer
                .custody
                .try_lock()
                .is_some_and(|custody| custody.loan.is_none())
            {
                coffers.close_if_unused(&coffer);
            }
        }
        u32::MAX
    }
}
