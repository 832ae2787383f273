// SPDX-License-Identifier: GPL-2.0

//! What the module does at each call from the lookup hook.
//!
//! Lock order: a CPU's heat table, then the candidates. Walks only try these locks, and drop their
//! sample if one is taken.

use crate::pivots::{Pool, SharedChain};
use core::num::{NonZeroU32, NonZeroU64, NonZeroU8};
use core::ops::RangeInclusive;
// The kernel crate's atomics are calls into C, which every lookup would pay for.
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use kernel::cpu::{nr_cpu_ids, CpuId};
use kernel::prelude::*;
use kernel::sync::{new_spinlock, Arc, SpinLock};
use kernel::time::{msecs_to_jiffies, Instant, Jiffies, Monotonic};
use kernel_ext::lookup_hook::{Hook, Probe, Published, Question, Sample};
use vfs_bypass_core::backoff::Backoff;
use vfs_bypass_core::candidates::{Candidate, Candidates, Outcome, ADMISSION_HEAT};
use vfs_bypass_core::heat::{HeatTable, Key, Slot, Version};
use vfs_bypass_core::repeats::{self, Repeats};
use vfs_bypass_core::Anchor;

const POOL_SIZES: RangeInclusive<u32> = 1..=256;
/// A pivot is renewed once in a period, and the VFS lets it live for 60 seconds.
const PERIODS_MS: RangeInclusive<u32> = 10..=30_000;
const CACHE_AFTER: RangeInclusive<u32> = 0..=u8::MAX as u32;
/// Each CPU's heat table has this many slots for each place in the pool, and at least 64.
const SLOTS_PER_PIVOT: usize = 8;
/// A new pivot waits this fraction of a period for others to share a rebuild of the pool.
const REBUILDS_PER_PERIOD: u32 = 40;

/// The module's parameters.
pub(crate) struct Settings {
    pub(crate) pool_size: u32,
    pub(crate) period_ms: u32,
    pub(crate) cache_after: u32,
    pub(crate) staged: bool,
    pub(crate) bypass: bool,
}

fn check(name: &str, value: u32, range: RangeInclusive<u32>) -> Result {
    if !range.contains(&value) {
        let (least, most) = range.into_inner();
        pr_err!("{name}={value} is out of range: choose {least} to {most}\n");
        return Err(EINVAL);
    }
    Ok(())
}

/// Turns one half of the module on or off.
pub(crate) struct Switch(AtomicBool);

impl Switch {
    pub(crate) fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, on: bool) {
        self.0.store(on, Relaxed);
    }
}

#[pin_data]
#[repr(align(64))]
struct PerCpu {
    #[pin]
    heat: SpinLock<HeatTable<KVec<Slot>>>,
    backoff: Backoff,
    repeats: Repeats<KVVec<AtomicU32>>,
}

impl PerCpu {
    fn new(pool_size: usize) -> Result<Pin<KBox<Self>>> {
        let slots = pool_size.saturating_mul(SLOTS_PER_PIVOT).max(64);
        let table = HeatTable::new(KVec::from_elem(Slot::default(), slots, GFP_KERNEL)?);
        let mut names = KVVec::with_capacity(repeats::SLOTS, GFP_KERNEL)?;
        for _ in 0..repeats::SLOTS {
            names.push(AtomicU32::new(0), GFP_KERNEL)?;
        }
        KBox::pin_init(
            pin_init!(Self {
                heat <- new_spinlock!(table),
                backoff: Backoff::default(),
                repeats: Repeats::new(names),
            }),
            GFP_KERNEL,
        )
    }
}

/// What samples write, kept off the cache lines that every walk reads.
#[pin_data]
#[repr(align(64))]
pub(crate) struct Ranking {
    #[pin]
    pub(crate) candidates: SpinLock<Candidates<KVec<Option<Candidate<SharedChain>>>>>,
    /// The worker has been asked to come early.
    rebuild_due: AtomicBool,
}

/// All of the module's state.
pub(crate) struct Policy {
    pub(crate) staged: Switch,
    pub(crate) bypass: Switch,
    pub(crate) ranking: Pin<KBox<Ranking>>,
    pool: Published<Pool>,
    cpus: KVec<Pin<KBox<PerCpu>>>,
    version: AtomicU32,
    started: Instant<Monotonic>,
    pool_size: usize,
    period_ms: NonZeroU32,
    /// The answers after which a name gets a dentry, if it ever does.
    cache_after: Option<NonZeroU8>,
}

impl Policy {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>> {
        check("pool_size", settings.pool_size, POOL_SIZES)?;
        check("period_ms", settings.period_ms, PERIODS_MS)?;
        check("cache_after", settings.cache_after, CACHE_AFTER)?;
        let pool_size = settings.pool_size as usize;

        let mut cpus = KVec::new();
        for _ in 0..nr_cpu_ids() {
            cpus.push(PerCpu::new(pool_size)?, GFP_KERNEL)?;
        }
        let mut places = KVec::new();
        for _ in 0..pool_size {
            places.push(None, GFP_KERNEL)?;
        }
        let ranking = pin_init!(Ranking {
            candidates <- new_spinlock!(Candidates::new(places)),
            rebuild_due: AtomicBool::new(false),
        });
        let policy = Self {
            staged: Switch(settings.staged.into()),
            bypass: Switch(settings.bypass.into()),
            ranking: KBox::pin_init(ranking, GFP_KERNEL)?,
            pool: Published::new(Pool::with_capacity(0)?),
            cpus,
            version: AtomicU32::new(0),
            started: Instant::now(),
            pool_size,
            period_ms: NonZeroU32::new(settings.period_ms).ok_or(EINVAL)?,
            cache_after: NonZeroU8::new(settings.cache_after as u8),
        };
        Ok(Arc::new(policy, GFP_KERNEL)?)
    }

    /// Returns the number of the current period.
    pub(crate) fn version(&self) -> Version {
        Version(self.version.load(Relaxed))
    }

    /// The thread may move to another CPU at any time, which costs only locality.
    fn this_cpu(&self) -> Option<&PerCpu> {
        let cpu = self.cpus.get(CpuId::current().as_u32() as usize)?;
        Some(cpu)
    }

    /// Fills a new pool while walks use the old one, and swaps them.
    fn rebuild(&self) -> Result {
        let mut pool = Pool::with_capacity(self.pool_size)?;
        {
            let mut candidates = self.ranking.candidates.lock();
            if !candidates.settle() {
                return Ok(());
            }
            for member in candidates.members() {
                pool.add(member.pivot.clone());
            }
        }
        pool.arrange();
        self.pool.replace(pool);
        Ok(())
    }
}

impl Hook for Policy {
    #[inline]
    fn pick(&self, probe: &mut Probe<'_>) {
        if self.staged.is_on() {
            self.pool.read(probe.section()).search(probe);
        }
    }

    fn sample(&self, sample: &Sample<'_>) -> Option<Jiffies> {
        if !self.staged.is_on() {
            return None;
        }
        let key = Key::new(Anchor(sample.anchor()), sample.directories());
        let now = self.version();
        let mut table = self.this_cpu()?.heat.try_lock()?;
        let heat = table.visit(key, now);
        if heat < ADMISSION_HEAT {
            return None;
        }
        let mut candidates = self.ranking.candidates.try_lock()?;
        match candidates.sample(key, heat, now, || SharedChain::build(sample)) {
            Outcome::NewPivot if !self.ranking.rebuild_due.swap(true, Relaxed) => {
                return Some(msecs_to_jiffies(self.period_ms.get() / REBUILDS_PER_PERIOD));
            }
            Outcome::Barren => table.mark_barren(key, now),
            Outcome::NewPivot | Outcome::Settled => {}
        }
        None
    }

    #[inline]
    fn want_peek(&self, hash: u32, question: Question) -> bool {
        let Some(cpu) = self.this_cpu().filter(|_| self.bypass.is_on()) else {
            return false;
        };
        let due = |answers| cpu.repeats.is_due(hash, answers);
        (question == Question::Attributes || cpu.backoff.worth_trying())
            && !self.cache_after.is_some_and(due)
    }

    fn peeked(&self, present: bool) {
        if let Some(cpu) = self.this_cpu() {
            cpu.backoff.record(present);
        }
    }

    fn work(&self) -> Jiffies {
        // The candidates' lock orders this before the pivots are collected.
        self.ranking.rebuild_due.store(false, Relaxed);
        // Without memory the old pool stays, which is slower and no less correct.
        let _ = self.rebuild();

        let age_ms = self.started.elapsed().as_millis().unsigned_abs();
        let period_ms = NonZeroU64::from(self.period_ms);
        self.version.store((age_ms / period_ms) as u32, Relaxed);
        msecs_to_jiffies(period_ms.get().wrapping_sub(age_ms % period_ms) as u32)
    }
}
