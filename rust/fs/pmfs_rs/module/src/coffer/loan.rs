// SPDX-License-Identifier: GPL-2.0

//! One loan, from its start to its recall. Nothing that the borrower shares with the kernel is trusted.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use kernel::sync::Arc;
use kernel::time::{delay::fsleep, Delta, Instant, Monotonic};
use kernel_ext::fs::{Borrower, Descriptors, Place, Window};
use kernel_ext::prelude::*;
use pmfs_core::coffer::loan::{self as abi, Reason, Terms};
use pmfs_core::format::call_log::{pieces, Left, ROOM};
use pmfs_core::{Damage, Error as CoreError, Ino, Media as _, Offset};

use super::gate::Coffer;
use super::member::{Member, Visit};
use super::tally::Count;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::member;
use crate::{Inode, Volume};

/// How long a recall waits for the calls that are under way, and how often it looks.
const GRACE: Delta = Delta::from_millis(10);
const BETWEEN_LOOKS: Delta = Delta::from_micros(100);

/// The most loans of a mount. A sync may have to wait for each.
const MOST_LOANS: usize = 256;

pub(super) struct Loan {
    pub(super) coffer: Arc<Coffer>,
    pub(super) window: Arc<Window>,
    pub(super) descriptors: Arc<Descriptors<Pmfs>>,
    pub(super) borrower: Borrower<Pmfs>,
    /// The coffer's, for as long as it lasts.
    pub(super) term: usize,
    began: Instant<Monotonic>,
    /// The borrower has let go of its file.
    pub(super) is_closed: AtomicBool,
    /// The end of the call log at the last look, and the served calls that have been counted.
    seen_end: AtomicU64,
    counted: AtomicU64,
}

/// What a loan leaves. Its memory is set aside at the start, so that a recall cannot fail.
pub(super) struct Remains {
    notes: KVVec<u8>,
    /// None if the ring made no sense.
    finished: Option<u64>,
    /// The members of the files that had slots.
    pub(super) open: KVVec<Arc<Member>>,
    pub(super) appends: KVec<Append>,
    /// No call was under way, and none had failed.
    pub(super) is_level: bool,
    pub(super) is_committed: bool,
}

/// One that was under way.
pub(super) struct Append {
    ino: Ino,
    generation: u32,
    start: u64,
}

impl Append {
    /// That of `slot`, whether or not its file is still open.
    fn in_slot(window: &Window, slot: usize) -> Option<Self> {
        let [offset, _] = abi::slot_words(slot);
        let start = load(window, offset).checked_sub(abi::APPENDING)?;
        let [ino, generation] = abi::file_words(slot).map(|at| load(window, at));
        Some(Self {
            ino: Ino(ino),
            generation: generation as u32,
            start,
        })
    }

    /// Cuts its file back to its start.
    #[cold]
    pub(super) fn take_back(&self, volume: &Volume) -> pmfs_core::Result {
        let file = match volume.open(self.ino, Some(self.generation)) {
            Err(CoreError::Stale) => return Ok(()),
            other => other?,
        };
        let outcome = match volume.stat(&file).size > self.start {
            true => volume
                .set_read_only(false)
                .and_then(|()| volume.set_size(&file, self.start, |_| ())),
            false => Ok(()),
        };
        volume.release(&file);
        outcome
    }
}

impl Remains {
    fn new() -> Result<Self> {
        Ok(Self {
            notes: KVVec::with_capacity(ROOM, GFP_KERNEL_ACCOUNT)?,
            finished: None,
            open: KVVec::with_capacity(abi::SLOTS, GFP_KERNEL_ACCOUNT)?,
            appends: KVec::with_capacity(abi::MOST_APPENDS, GFP_KERNEL_ACCOUNT)?,
            is_level: false,
            is_committed: false,
        })
    }

    pub(super) fn log(&self) -> pmfs_core::Result<Left<'_>> {
        let finished = self.finished.ok_or(Damage::Intents.at(Offset::NONE))?;
        Ok(Left {
            notes: &self.notes,
            finished,
        })
    }
}

#[inline]
fn load(window: &Window, at: usize) -> u64 {
    window
        .words()
        .get(at / 8)
        .map_or(0, |word| word.load(SeqCst))
}

#[inline]
pub(super) fn store(window: &Window, at: usize, value: u64) {
    window
        .words()
        .get(at / 8)
        .inspect(|word| word.store(value, SeqCst));
}

fn note_close(window: &Window, slot: usize, is_last: bool) {
    let [_, closes] = abi::slot_words(slot);
    let count = |at| store(window, at, load(window, at).wrapping_add(1));
    if is_last {
        store(window, closes, abi::RELEASED);
        count(abi::RELEASES);
    } else {
        count(closes);
    }
}

/// Makes sure that a loan would hide nothing, and returns how many visits the coffer has had by then, and
/// whether a file with no name is open.
fn quiesce(root: &Place<Pmfs>, coffer: &Coffer) -> Result<(u64, bool)> {
    root.forget_below();
    let (visits, mut has_orphan) = (coffer.gate.lock().visits, false);
    for listed in core::iter::successors(coffer.member_after(None), |last| {
        coffer.member_after(Some(last))
    })
    .take(abi::MOST_HELD)
    {
        let is_its = |inode: &Inode| member(inode).is_some_and(|other| Arc::ptr_eq(other, &listed));
        match root
            .inode()
            .sb()
            .cached_inode(listed.shown_ino())
            .filter(|inode| is_its(inode))
        {
            Some(inode) => has_orphan |= inode.quiesce().map(|()| inode.links() == 0)?,
            None if listed.is_bound() => return Err(EAGAIN),
            None => {}
        }
    }
    (coffer.gate.lock().listed <= abi::MOST_HELD)
        .then_some((visits, has_orphan))
        .ok_or(EBUSY)
}

impl Loan {
    /// Lends the coffer whose directory lies at `root` to the current task, and returns the descriptor.
    pub(super) fn begin(root: &Place<Pmfs>, terms: &mut Terms) -> Result<u32> {
        // A remount ends the loans before the VFS sets the flags that would rule them out.
        root.between_remounts(|| Self::begin_now(root, terms))
    }

    fn begin_now(root: &Place<Pmfs>, terms: &mut Terms) -> Result<u32> {
        let (inode, fs) = (root.inode(), root.inode().fs());
        let own = member(inode).ok_or(EINVAL)?;
        let (coffer, vet) = (&own.coffer, || {
            root.check_mastery().and_then(|()| Borrower::new(root))
        });
        // The borrower's fences must be enough, and it commits nothing unasked.
        if !fs.volume.media().is_quick() || inode.is_dirsync() {
            return Err(EOPNOTSUPP);
        }
        coffer.custody.lock().check_free()?;
        vet()?;
        let visit = Visit::begin(inode, own)?;
        let volume = visit.parts()?.0;
        let view = volume.media().dax.clone();
        let has_freed = coffer.has_changed.load(Relaxed)
            && volume
                .media()
                .vault()
                .is_some_and(|it| it.has_room_to_spare(volume));
        drop(visit);
        let is_unsound =
            coffer.is_damaged.load(Relaxed) || view.first_bad_page(0, view.size()).is_some();
        if is_unsound || coffer.is_removed.load(Relaxed) {
            return Err(EUCLEAN);
        }
        let (visits, has_orphan) = quiesce(root, coffer)?;
        let window = Window::new(abi::SHARED_BYTES, &view, abi::VAULT_AT)?;
        store(&window, abi::HAS_FREED, (has_freed || has_orphan).into());
        let shared = window.clone();
        let loan = Self {
            coffer: coffer.clone(),
            descriptors: Descriptors::new(abi::SLOTS, move |slot, is_last| {
                note_close(&shared, slot, is_last)
            })?,
            window,
            // Again, since from here on a change of the owner would count as a visit.
            borrower: vet()?,
            term: coffer.term().wrapping_add(1),
            began: Instant::now(),
            is_closed: AtomicBool::new(false),
            seen_end: AtomicU64::new(0),
            counted: AtomicU64::new(0),
        };
        let loan = Arc::new(loan, GFP_KERNEL_ACCOUNT)?;
        Self::install(&loan, root, (visits, Remains::new()?), terms)?;
        loan.window
            .publish(loan.clone())
            .inspect_err(|_| loan.give_back(Reason::Error))
    }

    fn install(
        loan: &Arc<Self>,
        root: &Place<Pmfs>,
        (visits, remains): (u64, Remains),
        terms: &mut Terms,
    ) -> Result {
        let (coffer, fs, lent) = (&loan.coffer, root.inode().fs(), &loan.coffer.lending.lent);
        let mut custody = coffer.custody.lock();
        custody.check_free()?;
        let is_allowed = lent.fetch_add(1, SeqCst) < MOST_LOANS;
        let counted = kernel::types::ScopeGuard::new(|| _ = lent.fetch_sub(1, SeqCst));
        (is_allowed && coffer.term().wrapping_add(1) == loan.term)
            .then_some(())
            .ok_or(EAGAIN)?;
        // The borrower's fsync cannot reach the path to the coffer. A later rename of a directory sees the count.
        fs.volume
            .check_changeable()
            .and_then(|()| fs.volume.fsync(&coffer.dir, true))
            .checked_for(fs)?;
        let mut held = 0usize;
        kernel_ext::task::without_fs_reclaim(|| {
            coffer.hand_over(&mut custody, visits, |member| {
                if let Some(identity) = member.identity {
                    let at = abi::LOG_AT.wrapping_add(held << 4);
                    store(&loan.window, at, identity.ino.0);
                    store(&loan.window, at.wrapping_add(8), identity.generation.into());
                    held = held.wrapping_add(1);
                }
            })
        })?;
        counted.dismiss();
        store(&loan.window, abi::FLOOR, coffer.floor.load(Relaxed));
        custody.loan = Some((loan.clone(), remains));
        let (dir, owner) = (fs.volume.stat(&coffer.dir), coffer.boundary().owner);
        *terms = Terms {
            size: coffer.size,
            number: coffer.number,
            held: held as u64,
            dir: dir.ino.0,
            parent: dir.parent.0,
            times: [dir.btime, dir.attrs.ctime].map(|time| [time.secs, time.nanos.into()]),
            device: root.device(),
            owner: [owner.uid, owner.gid, owner.project],
            xattr_bytes: dir.xattr_bytes,
            permissions: dir.attrs.permissions.into(),
            flags: dir.attrs.flags,
            is_mount_root: root.is_mount_root().into(),
        };
        Ok(())
    }

    #[inline]
    pub(super) fn check_live(&self) -> Result {
        (self.coffer.term() == self.term)
            .then_some(())
            .ok_or(ESTALE)
    }

    pub(super) fn age(&self) -> Delta {
        self.began.elapsed()
    }

    /// Ends it, unless it has ended. Whoever uses the coffer next meets any failure again.
    pub(super) fn give_back(&self, reason: Reason) {
        let mut custody = self.coffer.custody.lock();
        if self.check_live().is_ok() {
            let _ = self.coffer.recall(&mut custody, reason);
        }
    }

    fn count_served(&self) {
        let served = load(&self.window, abi::SERVED);
        self.coffer.lending.add(
            Count::Served,
            served.saturating_sub(self.counted.fetch_max(served, Relaxed)),
        );
    }

    /// Whether a sync would find nothing to do: each call that has returned is durable, and none has freed
    /// anything. A borrower that lies about it loses only its own calls.
    pub(super) fn is_settled(&self) -> bool {
        let [end, start, spoilt, has_freed] =
            [abi::LOG_END, abi::LOG_START, abi::SPOILT, abi::HAS_FREED]
                .map(|at| load(&self.window, at));
        self.count_served();
        start == end && spoilt | has_freed == 0 && !self.is_closed.load(SeqCst)
    }

    /// Comes three times in each persist interval, and tells why it must end now, if it must.
    pub(super) fn look(&self, is_due: bool) -> Option<Reason> {
        if self.is_closed.load(SeqCst) {
            return Some(Reason::Exit);
        }
        if !is_due {
            return None;
        }
        self.count_served();
        let (start, end) = (
            load(&self.window, abi::LOG_START),
            load(&self.window, abi::LOG_END),
        );
        store(&self.window, abi::COMMIT_WANTED, (start != end).into());
        (start < self.seen_end.swap(end, Relaxed)).then_some(Reason::Idle)
    }

    /// Takes the coffer from the borrower, and returns why: for `reason`, or else for the current task.
    pub(super) fn end(&self, reason: Option<Reason>, remains: &mut Remains) -> Reason {
        let (window, lending, asked) = (
            &self.window,
            &self.coffer.lending,
            Instant::<Monotonic>::now(),
        );
        let reason = match reason {
            _ if self.is_closed.load(SeqCst) => Reason::Exit,
            Some(reason) => reason,
            None if self.borrower.is_current() => Reason::of_borrower(load(window, abi::REASON)),
            None => Reason::OtherProcess,
        };
        store(window, abi::STATE, abi::WANTED);
        while load(window, abi::BUSY) != 0
            && !self.is_closed.load(SeqCst)
            && asked.elapsed() < GRACE
        {
            fsleep(BETWEEN_LOOKS);
        }
        window.close(|| {
            self.coffer.term.fetch_add(1, SeqCst);
            let is_idle = load(window, abi::BUSY) == 0;
            lending.add(Count::Forced, (!is_idle).into());
            remains.is_level = is_idle && load(window, abi::SPOILT) == 0;
            self.count_served();
            self.coffer.floor.store(load(window, abi::FLOOR), Relaxed);
            self.copy_log(remains);

            let slots = if remains.is_level { 0 } else { abi::SLOTS };
            for append in (0..slots)
                .filter_map(|slot| Append::in_slot(window, slot))
                .take(abi::MOST_APPENDS)
            {
                let _ = remains.appends.push_within_capacity(append);
            }
            self.descriptors.end(|slot, inode| {
                let [offset, taken] = abi::slot_words(slot);
                let offset = load(window, offset);
                store(window, taken, offset);
                member(inode).map(|member| remains.open.push_within_capacity(member.clone()));
                offset & !abi::APPENDING
            });
            store(window, abi::STATE, abi::TAKEN_BACK);
        });
        lending.lent.fetch_sub(1, SeqCst);
        lending.note_recall(reason);
        reason
    }

    fn copy_log(&self, remains: &mut Remains) {
        let [start, end, finished] =
            [abi::LOG_START, abi::LOG_END, abi::LOG_FINISHED].map(|at| load(&self.window, at));
        store(&self.window, abi::TAKEN_END, end);
        let Some(pieces) = pieces(start, end) else {
            return;
        };
        for at in pieces.into_iter().flat_map(|piece| piece.step_by(8)) {
            let word = load(&self.window, abi::LOG_AT.wrapping_add(at));
            // There is room for the whole ring.
            let _ = remains
                .notes
                .extend_from_slice(&word.to_ne_bytes(), GFP_NOWAIT);
        }
        remains.finished = Some(finished);
    }
}
