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
use vfs_bypass_core::backoff::{Spared, SPARED_SLOTS};
use vfs_bypass_core::candidates::{Candidate, Candidates, Outcome, ADMISSION_HEAT};
use vfs_bypass_core::heat::{HeatTable, Key, Slot, Version};
use vfs_bypass_core::peeks::{Peeks, Shortcut};
use vfs_bypass_core::repeats::{self, Repeats};
use vfs_bypass_core::Anchor;

const POOL_SIZES: RangeInclusive<u32> = 1..=256;
/// A pivot is renewed once in a period, and the VFS lets it live for 60 seconds.
const PERIODS_MS: RangeInclusive<u32> = 10..=30_000;
const CACHE_AFTER: RangeInclusive<u32> = 0..=u8::MAX as u32;
/// Each CPU's heat table has this many slots for each place in the pool, and at least 64.
const SLOTS_PER_PIVOT: usize = 8;
/// The most rebuilds of the pool for new pivots. One that comes sooner waits, and others share its rebuild.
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
    peeks: Peeks<KVVec<AtomicU32>>,
}

fn zeroed_slots(count: usize) -> Result<KVVec<AtomicU32>> {
    let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        slots.push(AtomicU32::new(0), GFP_KERNEL)?;
    }
    Ok(slots)
}

#[inline(always)]
fn shortcut_for(question: Question) -> Option<Shortcut> {
    match question {
        Question::Exists => Some(Shortcut::Absence),
        Question::Attributes => Some(Shortcut::Attributes),
        Question::Removal => Some(Shortcut::Removal),
        Question::Mkdir => Some(Shortcut::Mkdir),
        Question::Cached => None,
    }
}

impl PerCpu {
    fn new(pool_size: usize, cache_after: Option<NonZeroU8>) -> Result<Pin<KBox<Self>>> {
        let slots = pool_size.saturating_mul(SLOTS_PER_PIVOT).max(64);
        let table = HeatTable::new(KVec::from_elem(Slot::default(), slots, GFP_KERNEL)?);
        let names = || zeroed_slots(repeats::SLOTS).map(Repeats::new);
        let peeks = Peeks::new(
            [names()?, names()?],
            Spared::new(zeroed_slots(SPARED_SLOTS)?),
            cache_after,
        );
        KBox::pin_init(
            pin_init!(Self {
                heat <- new_spinlock!(table),
                peeks,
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
    /// The module's age when the pool last changed.
    rebuilt_at_ms: AtomicU32,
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
}

impl Policy {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>> {
        check("pool_size", settings.pool_size, POOL_SIZES)?;
        check("period_ms", settings.period_ms, PERIODS_MS)?;
        check("cache_after", settings.cache_after, CACHE_AFTER)?;
        let pool_size = settings.pool_size as usize;

        let mut cpus = KVec::new();
        for _ in 0..nr_cpu_ids() {
            cpus.push(
                PerCpu::new(pool_size, NonZeroU8::new(settings.cache_after as u8))?,
                GFP_KERNEL,
            )?;
        }
        let mut places = KVec::new();
        for _ in 0..pool_size {
            places.push(None, GFP_KERNEL)?;
        }
        let ranking = pin_init!(Ranking {
            candidates <- new_spinlock!(Candidates::new(places)),
            rebuild_due: AtomicBool::new(false), rebuilt_at_ms: AtomicU32::new(0),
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
        };
        Ok(Arc::new(policy, GFP_KERNEL)?)
    }

    /// Returns the number of the current period.
    pub(crate) fn version(&self) -> Version {
        Version(self.version.load(Relaxed))
    }

    fn age_ms(&self) -> u64 {
        self.started.elapsed().as_millis().unsigned_abs()
    }

    /// The thread may move to another CPU at any time, which costs only locality.
    #[inline(always)]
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
        self.ranking
            .rebuilt_at_ms
            .store(self.age_ms() as u32, Relaxed);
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
                let pause = self.period_ms.get() / REBUILDS_PER_PERIOD;
                let since =
                    (self.age_ms() as u32).wrapping_sub(self.ranking.rebuilt_at_ms.load(Relaxed));
                return Some(msecs_to_jiffies(pause.saturating_sub(since)));
            }
            Outcome::Barren => table.mark_barren(key, now),
            Outcome::NewPivot | Outcome::Settled => {}
        }
        None
    }

    #[inline(always)]
    fn want_peek(&self, hash: u32, question: Question) -> bool {
        self.bypass.is_on()
            && shortcut_for(question).is_none_or(|shortcut| {
                self.this_cpu()
                    .is_some_and(|cpu| cpu.peeks.wants(hash, shortcut))
            })
    }

    fn wasted(&self, hash: u32, question: Question) {
        if let Some((cpu, shortcut)) = self.this_cpu().zip(shortcut_for(question)) {
            cpu.peeks.wasted(hash, shortcut);
        }
    }

    fn work(&self) -> Jiffies {
        // The candidates' lock orders this before the pivots are collected.
        self.ranking.rebuild_due.store(false, Relaxed);
        // Without memory the old pool stays, which is slower and no less correct.
        let _ = self.rebuild();

        let age_ms = self.age_ms();
        let period_ms = NonZeroU64::from(self.period_ms);
        let version = (age_ms / period_ms) as u32;
        if self.version.swap(version, Relaxed) != version {
            self.cpus.iter().for_each(|cpu| cpu.peeks.resume());
        }
        msecs_to_jiffies(period_ms.get().wrapping_sub(age_ms % period_ms) as u32)
    }
}
