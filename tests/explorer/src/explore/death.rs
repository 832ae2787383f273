// SPDX-License-Identifier: GPL-2.0

//! Kills a borrower after each of its stores, and recalls the loan. The cache keeps what it has stored.

use anyhow::{Context as _, Result};
use fastrand::Rng;
use pmfs_check::Mode;
use pmfs_core::Error;

use super::{Effort, Explorer, Recording, Stretch, TAGS_PER_LIFE};
use crate::driver::Driver;
use crate::history::History;
use crate::loan::take_back;
use crate::script::{Action, Control};
use crate::session::{fsck, Session};
use crate::sim::cache::Cache;
use crate::sim::platform::fail_allocation;
use crate::sim::shared::{Shared, Sharing};
use crate::sim::{cpu, Access, Device, Event, Image};
use crate::survey::survey;
use crate::tag::Tag;

/// More than the allocations of a recall that runs two batches.
const ALLOCATIONS: usize = 80;

/// What a dead borrower has left.
struct Remains<'a> {
    /// What a load sees.
    image: Image,
    shared: &'a Shared,
    histories: Vec<History>,
    /// What a power cut could leave, if any is to come.
    cache: Option<Cache>,
    is_quick: bool,
}

/// The lengths of `trace` that end with a store of a borrower.
fn deaths_in(trace: &[Event]) -> Vec<usize> {
    let mut is_lent = false;
    let is_fatal = |&length: &usize| {
        let access = &trace[length - 1].access;
        match access {
            Access::Share(Sharing::Lent) => is_lent = true,
            Access::Share(Sharing::Recalled) => is_lent = false,
            _ => {}
        }
        is_lent && !access.is_barrier()
    };
    (1..=trace.len()).filter(is_fatal).collect()
}

impl Explorer {
    /// Checks the deaths of the borrowers in `run`, or as many as `effort` allows.
    pub(super) fn kill_everywhere(
        &mut self,
        run: &Recording,
        effort: Effort,
        seed: u64,
    ) -> Result<()> {
        let (mut deaths, mut rng) = (deaths_in(&run.trace), Rng::with_seed(seed));
        rng.shuffle(&mut deaths);
        deaths.truncate(effort.deaths);
        deaths.sort_unstable();
        let (mut image, mut shared) = (run.start.image.clone(), Shared::default());
        let (mut cache, mut done) = (Cache::new(run.start.clone()), 0);
        let is_quick = !run
            .trace
            .iter()
            .any(|it| matches!(it.access, Access::Drain));
        for death in deaths {
            for (position, event) in run.trace.iter().enumerate().take(death).skip(done) {
                match &event.access {
                    Access::Store(at, bytes) | Access::Stream(at, bytes) => image.write(*at, bytes),
                    Access::Share(sharing) => shared.apply(sharing),
                    Access::Flush(..) | Access::Drain | Access::Fence => {}
                }
                cache.apply(position, event);
            }
            done = death;
            let remains = Remains {
                image: image.clone(),
                shared: &shared,
                histories: run.histories.iter().map(|it| it.ended_at(death)).collect(),
                cache: (rng.u64(..effort.recut_every) == 0).then(|| cache.interrupted(death)),
                is_quick,
            };
            self.recall(remains, effort, &mut rng.fork())
                .with_context(|| format!("with the borrower dead after {death} events"))?;
            self.tally.deaths += 1;
        }
        Ok(())
    }

    fn recall(&mut self, remains: Remains, effort: Effort, rng: &mut Rng) -> Result<()> {
        let (shared, mut histories) = (remains.shared, remains.histories);
        let device = Device::recording(remains.image).quick_if(remains.is_quick);
        cpu::move_to(TAGS_PER_LIFE / 2);
        fail_allocation(rng.bool().then(|| rng.usize(..ALLOCATIONS)));
        let first_attempt = take_back(&device, shared);
        fail_allocation(None);
        match first_attempt {
            Err(Error::NoMemory) => take_back(&device, shared).context("in a repeated recall")?,
            outcome => outcome.context("in the recall")?,
        }
        let recalled = device.events();
        fsck(&device, Mode::Recovered).context("after the recall")?;

        let driver = Driver::take_over(&device, shared.calls == 0, &shared.held);
        let driver = driver.context("in the mount after the recall")?;
        let tree = survey(&driver).context("after the recall")?;
        let mut verdict = Ok(());
        histories.retain_mut(|history| {
            history.promise_returned(recalled);
            let allowed = history.allows(recalled, &tree);
            allowed.map_err(|refusal| verdict = Err(refusal)).is_ok()
        });
        if histories.is_empty() {
            return verdict.context("after the recall");
        }

        cpu::elsewhere(|| driver.core.set_read_only(false))?;
        let mut session = Session::of(driver, tree, Tag(TAGS_PER_LIFE / 2 + 1));
        if remains.cache.is_some() {
            session.keep_history();
        }
        if rng.bool() {
            session.call(&Action::Control(Control::Lend))?;
        }
        let used = session.touch_everything().and_then(|()| session.verify());
        used.context("in use after the recall")?;
        session.empty().context("while being emptied")?;

        let Some(cache) = remains.cache else {
            return Ok(());
        };
        let per_cut = effort.per_cut.min(4);
        let (trace, effort) = (device.take_trace(), Effort { per_cut, ..effort });
        let during = Stretch {
            cache: cache.clone(),
            trace: trace[..recalled].to_vec(),
            histories,
            first_cut: 0,
            is_unmounted: false,
        };
        self.cut_along(during, effort, rng.u64(..), 2)
            .context("with a cut in the recall")?;
        let after = Stretch {
            cache,
            trace,
            histories: session.history.into_iter().collect(),
            first_cut: recalled,
            is_unmounted: true,
        };
        self.cut_along(after, effort, rng.u64(..), 2)
            .context("with a cut after the recall")
    }
}
