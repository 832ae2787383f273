// SPDX-License-Identifier: GPL-2.0

//! How long the queue is, and how much a batch can hold.

use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::record::weight;
use crate::format::intent;
use crate::format::note::MOST_LANES;

/// The shortest queue, and the shortest lane.
pub(crate) const SHORTEST: usize = 256;
/// The longest queue.
pub(crate) const LONGEST: usize = 32768;

/// The weight at which a lane of a quick device asks for its batch.
const EARLY: usize = 1536;

/// The limits of each lane.
pub(crate) struct Limits {
    pub(crate) lanes: NonZeroUsize,
    pub(crate) places: usize,
    weight: AtomicUsize,
    early: AtomicUsize,
    /// The weight from which its part of a batch is worth waking its assistant for.
    pub(super) heavy: usize,
    /// The persister is woken once in so many batches that are closed while they are light.
    pub(super) patience: NonZeroUsize,
}

/// What one of so many `lanes` has of a `whole`.
fn part(whole: usize, lanes: usize) -> usize {
    whole >> lanes.next_power_of_two().ilog2()
}

/// The weight that the log has room for from each of so many `lanes`, on a device of so many `chunks`.
fn loggable(lanes: usize, chunks: u64) -> usize {
    // Each intent may come with that for the sum of its chunk.
    let logged = intent::ROOM
        .saturating_sub(chunks as usize)
        .max(intent::ROOM / 2);
    part(logged, lanes).saturating_sub(weight::OVERSHOOT)
}

impl Limits {
    /// Those of a queue of at most `len` places, on a device of so many `chunks`. A batch holds up
    /// the calls of its CPU, so where batches are `quick` the persister starts after a few dozen calls
    /// of one. Elsewhere each batch costs several flushes of the device, so one lane gives any caller
    /// the whole queue.
    pub(crate) fn new(len: usize, cpus: usize, chunks: u64, quick: bool) -> Self {
        let lanes = if quick { cpus.clamp(1, MOST_LANES) } else { 1 };
        let share = part(len.min(LONGEST), lanes).max(SHORTEST);
        let most = share.min(loggable(lanes, chunks));
        let (weight, early, patience) = match quick {
            true => (most.min(8192), EARLY, 4),
            false => (most, most, 64),
        };
        let count = |number| NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN);
        Self {
            lanes: count(lanes),
            places: share,
            weight: weight.into(),
            early: early.min(weight).into(),
            heavy: len.min(LONGEST) / 128,
            patience: count(patience),
        }
    }

    /// The most weight that a lane adds to one batch, unless a single transaction has more.
    #[inline(always)]
    pub(super) fn weight(&self) -> usize {
        self.weight.load(Ordering::Relaxed)
    }

    /// The weight at which it asks for the open batch.
    #[inline(always)]
    pub(super) fn early(&self) -> usize {
        self.early.load(Ordering::Relaxed)
    }

    /// Lowers both to what a device of so many `chunks` allows. The queue may still hold heavier batches.
    pub(crate) fn narrow(&self, chunks: u64) {
        let most = loggable(self.lanes.get(), chunks);
        self.weight.fetch_min(most, Ordering::SeqCst);
        self.early.fetch_min(most, Ordering::SeqCst);
    }

    /// The weight that no lane's part of a batch exceeds.
    pub(crate) fn heaviest_part(&self) -> usize {
        let most = self.weight().max(weight::OPERATION);
        most.saturating_add(weight::OVERSHOOT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_has_grown_has_the_limits_of_a_new_mount() {
        for (cpus, quick) in [(1, false), (1, true), (4, true), (16, true)] {
            for chunks in [10_000, 20_000, 1 << 25] {
                let [grown, new] = [2, chunks].map(|it| Limits::new(LONGEST, cpus, it, quick));
                grown.narrow(chunks);
                assert_eq!((grown.weight(), grown.early()), (new.weight(), new.early()));
            }
        }
    }

    #[test]
    fn no_machine_has_a_batch_that_the_log_could_not_hold() {
        let machines = (0..300).flat_map(|cpus| [(cpus, false), (cpus, true)]);
        for (cpus, quick) in machines {
            for len in [0, SHORTEST, 5000, LONGEST, usize::MAX] {
                for chunks in [2, 10_000, 20_000, 1 << 25] {
                    let limits = Limits::new(len, cpus, chunks as u64, quick);
                    let heaviest = limits.lanes.get() * limits.heaviest_part();
                    assert!(
                        heaviest + heaviest.min(chunks) <= intent::ROOM,
                        "{cpus}, {len}"
                    );
                    assert!(
                        heaviest * weight::SLOTS <= intent::MAX_SLOTS,
                        "{cpus}, {len}"
                    );
                }
            }
        }
    }
}
