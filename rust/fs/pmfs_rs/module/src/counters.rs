// SPDX-License-Identifier: GPL-2.0

//! What a mount has done, for `/sys/kernel/debug/pmfs_rs/<device>/counters`.

use core::sync::atomic::Ordering;

use kernel::fmt;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel_ext::percpu;

use crate::mount::Mount;
use crate::threads::Bells;

/// Work on the device. That of the mount's threads is counted apart from the callers'.
#[derive(Clone, Copy)]
pub(crate) enum Cost {
    /// Cache lines written back.
    Flushes,
    Fences,
    /// Flush requests to the device.
    DeviceFlushes,
    BytesWritten,
}

const COSTS: [&str; 4] = ["flushes", "fences", "device_flushes", "bytes_written"];
const THREADS: [&str; 2] = ["caller", "persister"];

/// Anything else that is counted.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    PageFault,
    HugeFault,
}

const EVENTS: [&str; 2] = ["page_faults", "huge_faults"];
const FIRST_EVENT: usize = THREADS.len() * COSTS.len();

pub(crate) struct Counters {
    counts: percpu::Counters<{ FIRST_EVENT + EVENTS.len() }>,
    bells: Arc<Bells>,
}

impl Counters {
    pub(crate) fn new(bells: Arc<Bells>) -> Result<Self> {
        let counts = percpu::Counters::new()?;
        Ok(Self { counts, bells })
    }

    #[inline]
    pub(crate) fn charge(&self, cost: Cost, amount: u64) {
        let thread = usize::from(self.bells.is_listener());
        self.counts.add(
            THREADS
                .len()
                .wrapping_mul(cost as usize)
                .wrapping_add(thread),
            amount,
        );
    }

    pub(crate) fn note(&self, event: Event) {
        self.counts.add(FIRST_EVENT.wrapping_add(event as usize), 1);
    }

    /// Prints a line with the name and the value of each.
    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs = COSTS
            .iter()
            .flat_map(|cost| THREADS.map(|thread| (thread, cost)));
        for (index, (thread, cost)) in costs.enumerate() {
            writeln!(f, "{thread}_{cost} {}", self.counts.sum(index))?;
        }
        for (index, event) in (FIRST_EVENT..).zip(EVENTS) {
            writeln!(f, "{event} {}", self.counts.sum(index))?;
        }
        Ok(())
    }
}

/// Prints the counters of the device, and then those of the core.
pub(crate) fn show(mount: &Mount, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    mount.volume.media().counters.show(f)?;
    if mount.allows_coffers.load(Ordering::Relaxed) {
        mount.lending.show(f)?;
    }
    let core = mount.volume.counters();
    writeln!(f, "batches {}", core.batches)?;
    writeln!(f, "records {}", core.records)?;
    writeln!(f, "cancelled {}", core.cancelled)?;
    writeln!(f, "stalls {}", core.stalls)?;
    write!(f, "queue_depth {}", core.queue_depth)
}
