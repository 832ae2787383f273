// SPDX-License-Identifier: GPL-2.0

//! Explores many workloads, on several threads.

use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{ensure, Context as _, Result};

use crate::explore::{Effort, Explorer, Tally};
use crate::families;
use crate::sabotage::Sabotage;
use crate::workload::{Start, Workload};

/// How much is explored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// For `make test`.
    Quick,
    /// For `make crash`.
    Full,
}

impl Depth {
    /// The fewest distinct images of a whole run.
    pub fn images(self) -> usize {
        match self {
            Self::Quick => 50_000,
            Self::Full => 1_000_000,
        }
    }
}

/// Workloads of one kind.
pub struct Family {
    /// What the reports call them.
    pub name: &'static str,
    workloads: Vec<Workload>,
    effort: Effort,
}

/// The families, with random workloads from `seed` on.
pub fn plan(depth: Depth, seed: u64) -> Vec<Family> {
    let pick = |[quick, full]: [u64; 2]| if depth == Depth::Quick { quick } else { full };
    let seeds = |counts| seed..seed.saturating_add(pick(counts));
    let family = |name, workloads, per_cut, recut_every| Family {
        name,
        workloads,
        effort: Effort {
            per_cut: pick(per_cut) as usize,
            recut_every: pick(recut_every),
            deaths: pick([100, 2000]) as usize,
        },
    };
    vec![
        family("singles", families::singles(), [12, 1000], [100, 20]),
        family("notes", families::notes(), [24, 100], [100, 50]),
        family("pairs", families::pairs(), [1, 24], [1000, 300]),
        family("large", families::large(), [8, 100], [5000, 500]),
        family(
            "growth",
            families::growth(seeds([12, 300])),
            [4, 24],
            [300, 100],
        ),
        family(
            "scrubs",
            families::scrubs(seeds([40, 1000])),
            [1, 2],
            [1000, 500],
        ),
        family(
            "quotas",
            families::quotas(seeds([20, 600])),
            [3, 12],
            [500, 100],
        ),
        family(
            "hints",
            families::hints(seeds([20, 400])),
            [3, 12],
            [500, 100],
        ),
        family(
            "clones",
            families::clones(seeds([40, 1500])),
            [3, 12],
            [500, 100],
        ),
        family(
            "common-nodes",
            families::common_nodes(seeds([6, 50])),
            [1, 4],
            [2000, 500],
        ),
        family(
            "snapshots",
            families::snapshots(seeds([6, 300])),
            [2, 12],
            [500, 100],
        ),
        family("upgrades", families::upgrades(), [12, 300], [50, 20]),
        family(
            "large-upgrades",
            families::large_upgrades(),
            [1, 12],
            [5000, 5000],
        ),
        family(
            "seeded",
            families::seeded(seeds([150, 2000])),
            [3, 4],
            [200, 200],
        ),
        family(
            "threads",
            families::threads(seeds([150, 4000])),
            [3, 4],
            [500, 500],
        ),
        family("coffers", families::coffers(), [4, 24], [300, 100]),
        family("loans", families::loans(), [4, 24], [60, 8]),
        family("long-loans", families::long_loans(), [1, 2], [200, 100]),
        family(
            "seeded-loans",
            families::seeded_loans(seeds([40, 400])),
            [1, 2],
            [200, 100],
        ),
        family(
            "threads-in-loans",
            families::threads_in_loans(seeds([40, 600])),
            [1, 2],
            [200, 100],
        ),
    ]
}

/// Explores each family in turn, and prints a line for it.
pub fn run_all(plan: &[Family], jobs: usize) -> Result<Tally> {
    plan.iter().try_fold(Tally::default(), |mut total, family| {
        let (name, count, started) = (family.name, family.workloads.len(), Instant::now());
        let tally = run(&family.workloads, family.effort, jobs).context(name)?;
        println!(
            "{name}: {count} workloads, {tally}, {} s",
            started.elapsed().as_secs()
        );
        total.add(tally);
        Ok(total)
    })
}

/// Runs the whole [`plan`], and then further random workloads until there have been enough images.
pub fn run_to(depth: Depth, seed: u64, jobs: usize) -> Result<Tally> {
    let mut tally = run_all(&plan(depth, seed), jobs)?;
    for round in 1.. {
        if tally.images.len() >= depth.images() {
            break;
        }
        let mut more = plan(depth, seed.wrapping_add(round << 32));
        more.retain(|family| family.name == "seeded");
        tally.add(run_all(&more, jobs)?);
    }
    Ok(tally)
}

/// Remembers the last set-up, since workloads come in runs that share one.
#[derive(Default)]
struct Starts(Option<((u64, bool), String, Start)>);

impl Starts {
    fn of(&mut self, workload: &Workload) -> Result<&Start> {
        let (pool, setup) = ((workload.pool, workload.in_coffer), &workload.setup);
        let last = match self.0.take() {
            Some(last) if (last.0, &last.1) == (pool, setup) => last,
            _ => (
                pool,
                setup.clone(),
                workload.start().context("in the set-up")?,
            ),
        };
        Ok(&self.0.insert(last).2)
    }
}

/// Explores `workloads` on `jobs` threads. Stops at the first failure, and explains it.
pub fn run(workloads: &[Workload], effort: Effort, jobs: usize) -> Result<Tally> {
    let queue = Mutex::new(workloads.iter());
    let queue = || queue.lock().expect("no holder panics");
    let work = || {
        let (mut explorer, mut starts) = (Explorer::default(), Starts::default());
        for workload in std::iter::from_fn(|| queue().next()) {
            let start = starts.of(workload);
            if let Err(error) = start.and_then(|at| workload.explore(&mut explorer, at, effort)) {
                *queue() = [].iter();
                return Err(workload.explain(Some(effort), error));
            }
        }
        Ok(explorer.tally)
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        let mut tallies = workers.into_iter().map(|worker| worker.join());
        tallies.try_fold(Tally::default(), |mut total, tally| {
            total.add(tally.expect("panics are caught")?);
            Ok(total)
        })
    })
}

/// The first of `workloads` that shows up `sabotage`, and how.
fn catch(sabotage: &Sabotage, workloads: &[Workload], effort: Effort) -> Result<Option<String>> {
    let (mut explorer, mut starts) = (Explorer::default(), Starts::default());
    explorer.sabotage = Some(sabotage.clone());
    for workload in workloads {
        let start = starts.of(workload)?;
        let mut sabotaged = workload.record(start)?.trace.into_iter();
        if !sabotage.is_in_recovery() && !sabotaged.any(|event| sabotage.touches(&event)) {
            continue;
        }
        if let Err(error) = workload.explore(&mut explorer, start, effort) {
            // The failure counts only if it is the sabotage that causes it.
            workload.check(Some(effort))?;
            let reason = format!("{error:#}");
            let reason = reason.lines().next().unwrap_or_default();
            return Ok(Some(format!("{}: {reason}", workload.script)));
        }
    }
    Ok(None)
}

/// Commits each sabotage in turn, and fails if the explorer misses any.
pub fn test_the_tester() -> Result<()> {
    let workloads = families::for_sabotage();
    let mut survivors = Vec::new();
    for sabotage in Sabotage::all() {
        let effort = Effort {
            per_cut: 24,
            recut_every: if sabotage.is_in_recovery() || sabotage.is_after_a_death() {
                1
            } else {
                u64::MAX
            },
            deaths: if sabotage.is_after_a_death() {
                usize::MAX
            } else {
                0
            },
        };
        match catch(&sabotage, &workloads, effort)? {
            Some(how) => println!("caught: {sabotage}\n    by {how}"),
            None => survivors.push(sabotage.to_string()),
        }
    }
    ensure!(
        survivors.is_empty(),
        "not caught:\n{}",
        survivors.join("\n")
    );
    Ok(())
}
