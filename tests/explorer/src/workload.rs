// SPDX-License-Identifier: GPL-2.0

//! A workload, and what happens when one fails: it is shrunk, and printed as a command.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{anyhow, Context as _, Result};

use crate::driver::Driver;
use crate::explore::{Effort, Explorer, Recording};
use crate::model::Model;
use crate::script::Script;
use crate::session::Session;
use crate::sim::cache::Digested;
use crate::sim::{Access, Device, Image};
use crate::survey::survey;
use crate::tag::Tag;
use crate::{coffer, released, threads};

/// How many runs the search for a shorter workload may take.
const SHRINK_RUNS: usize = 400;

/// How many kinds of hardware a seed chooses from.
const RIGS: u64 = 3;

/// All that decides a run.
#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    /// The pages that the file system can allocate
    #[arg(long, default_value_t = 96)]
    pub pool: u64,
    /// Runs it in a coffer, whose limit leaves that many pages
    #[arg(long)]
    pub in_coffer: bool,
    /// What is done, and unmounted, before the first cut; or v1/cut or v1/clean, for that device
    #[arg(long, default_value = "")]
    pub setup: String,
    /// Chooses the schedule, the images and, by its remainder of 3, the hardware: one CPU, three, or a
    /// device on which only a fence makes anything durable
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// The operations, with ';' between them and '|' between threads
    pub script: String,
}

/// The device after a set-up.
#[derive(Clone)]
pub struct Start {
    /// Its contents.
    pub image: Digested,
    /// Its tree.
    pub model: Model,
    /// The first tag that is unused.
    pub tag: Tag,
}

/// Turns a panic, of the core or of a check, into an error.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("a panic")))
}

impl Workload {
    /// `script` after `setup`, with `pool` pages.
    pub fn new(pool: u64, setup: &str, script: impl Into<String>) -> Self {
        let script = script.into();
        // Workloads with the same start then sample different images of it.
        let mix = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
        Self {
            pool,
            in_coffer: false,
            setup: setup.to_owned(),
            seed: script.bytes().fold(0, mix) % 1_000_000,
            script,
        }
    }

    /// It, on each kind of hardware.
    pub fn on_each_rig(self) -> impl Iterator<Item = Self> {
        (0..RIGS).map(move |rig| Self {
            seed: self.seed / RIGS * RIGS + rig,
            ..self.clone()
        })
    }

    /// It, in a coffer.
    pub fn in_coffer(self) -> Self {
        Self {
            in_coffer: true,
            ..self
        }
    }

    /// `device`, as its volume sees that.
    fn enter(&self, device: Device) -> Result<Device> {
        match self.in_coffer {
            true => coffer::enter(&device)?.context("the coffer is gone"),
            false => Ok(device),
        }
    }

    fn is_quick(&self) -> bool {
        self.seed % RIGS != 2
    }

    /// Does the set-up.
    pub fn start(&self) -> Result<Start> {
        if let Some(image) = released::image(&self.setup)? {
            let model = survey(&Driver::mount(&Device::new(image.clone()), 1, true)?)?;
            return Ok(Start {
                image: image.into(),
                model,
                tag: Tag(1),
            });
        }
        let mut session = match self.in_coffer {
            true => Session::in_fresh_coffer(self.pool, 1)?,
            false => Session::fresh(self.pool, 1)?,
        };
        session.run(&self.setup.parse()?)?;
        session.unmount()?;
        Ok(Start {
            image: session.device.image().into(),
            model: session.model,
            tag: session.tag,
        })
    }

    /// Mounts, runs the script and unmounts.
    pub fn record(&self, start: &Start) -> Result<Recording> {
        let scripts = self.script.split('|').map(str::parse);
        let scripts = scripts.collect::<Result<Vec<Script>>>()?;
        let [script] = scripts.as_slice() else {
            return threads::record(start, scripts, self.seed, self.is_quick());
        };
        let device = Device::recording(start.image.image.clone()).quick_if(self.is_quick());
        let cpus = if self.seed % RIGS == 1 { 3 } else { 1 };
        let mut session =
            Session::mount(self.enter(device)?, cpus, start.model.clone(), start.tag)?;
        session.keep_history();
        session.run(script)?;
        session.verify()?;
        session.unmount()?;
        Ok(Recording {
            start: start.image.clone(),
            in_coffer: self.in_coffer,
            trace: session.device.take_trace(),
            histories: session.history.into_iter().collect(),
        })
    }

    /// The device with every store that comes before the first `barrier`, such as `Fence::Link`.
    pub fn cut_at(&self, barrier: &str) -> Result<Image> {
        let Recording { start, trace, .. } = self.record(&self.start()?)?;
        let mut image = start.image;
        for event in trace {
            if event.name.is_some_and(|name| name.to_string() == barrier) {
                return Ok(image);
            }
            if let Access::Store(at, bytes) | Access::Stream(at, bytes) = event.access {
                image.write(at, &bytes);
            }
        }
        Err(anyhow!("it reaches no {barrier}"))
    }

    /// Cuts the power all along it.
    pub fn explore(&self, explorer: &mut Explorer, start: &Start, effort: Effort) -> Result<()> {
        guarded(|| explorer.explore(self.record(start)?, effort, self.seed))
    }

    /// Explores it, or with no effort only compares the core with the model after each call.
    pub fn replay(&self, effort: Option<Effort>) -> Result<()> {
        guarded(|| {
            let start = self.start().context("in the set-up")?;
            match effort {
                Some(effort) => self.explore(&mut Explorer::default(), &start, effort),
                None => self.follow(start),
            }
        })
    }

    fn follow(&self, start: Start) -> Result<()> {
        let cpus = 1 + self.seed as usize % 4;
        let device = Device::new(start.image.image).quick_if(self.is_quick());
        let mut session = Session::mount(self.enter(device)?, cpus, start.model, start.tag)?;
        let script: Script = self.script.parse()?;
        // A survey reads the whole tree, so a long script gets fewer.
        for ops in script.0.chunks(1 + script.0.len() / 40) {
            session.run(&Script(ops.to_vec()))?;
            let last = &ops[ops.len() - 1];
            session.verify().with_context(|| format!("after {last}"))?;
        }
        session.run(&"remount 1".parse()?)?;
        session.verify().context("after a remount")?;
        session.empty()
    }

    /// Like [`replay`](Self::replay), but a failure comes with a short command that repeats it.
    pub fn check(&self, effort: Option<Effort>) -> Result<()> {
        self.replay(effort)
            .map_err(|error| self.explain(effort, error))
    }

    /// Shrinks this workload, which failed with `error`.
    pub fn explain(&self, effort: Option<Effort>, error: anyhow::Error) -> anyhow::Error {
        let mut failure = Failure {
            workload: self.clone(),
            effort,
            error,
        };
        // A shorter trace samples other images, so look harder if the failure survives that.
        let thorough = effort.map(|effort| Effort {
            per_cut: effort.per_cut.max(32),
            ..effort
        });
        if self.replay(thorough).is_err() {
            failure.effort = thorough;
        }
        let mut runs = SHRINK_RUNS;
        // Threads rely on their calls succeeding, which a shorter script would not keep.
        if !self.script.contains('|') {
            failure.shrink(|workload| &mut workload.script, &mut runs);
            // Without a released image there is no device, and that is another failure.
            if ![released::CUT, released::CLEAN].contains(&self.setup.as_str()) {
                failure.shrink(|workload| &mut workload.setup, &mut runs);
            }
        }
        anyhow!("{failure}")
    }
}

struct Failure {
    workload: Workload,
    effort: Option<Effort>,
    error: anyhow::Error,
}

impl Failure {
    /// Leaves out ever smaller runs of the operations in `part`, for as long as it still fails.
    fn shrink(&mut self, part: fn(&mut Workload) -> &mut String, runs: &mut usize) {
        let text = part(&mut self.workload).clone();
        let mut ops: Vec<_> = text.split(';').map(str::trim).collect();
        let mut width = ops.len().next_power_of_two();
        while width > 0 {
            let mut at = 0;
            while at < ops.len() && *runs > 0 {
                *runs -= 1;
                let fewer = [&ops[..at], &ops[ops.len().min(at + width)..]].concat();
                let mut shorter = self.workload.clone();
                *part(&mut shorter) = fewer.join("; ");
                match shorter.replay(self.effort) {
                    Ok(()) => at += width,
                    Err(error) => (ops, self.workload, self.error) = (fewer, shorter, error),
                }
            }
            width /= 2;
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Workload {
            pool,
            in_coffer,
            setup,
            seed,
            script,
        } = &self.workload;
        writeln!(f, "{:#}", self.error)?;
        write!(f, "replay: vm/enter cargo run -p pmfs_explorer -- replay")?;
        match self.effort {
            Some(effort) => write!(
                f,
                " --per-cut {} --recut-every {} --deaths {}",
                effort.per_cut, effort.recut_every, effort.deaths
            )?,
            None => write!(f, " --no-cuts")?,
        }
        if *in_coffer {
            write!(f, " --in-coffer")?;
        }
        write!(
            f,
            " --pool {pool} --seed {seed} --setup '{setup}' '{script}'"
        )
    }
}
