// SPDX-License-Identifier: GPL-2.0

//! Makes one step on both sides, and judges what they saw.

use anyhow::{bail, Result};
use rustix::io::Errno;

use crate::allowed::{disarm, is_unsupported, shared, ALLOWED};
use crate::call::{Call, Race, Request, Target, User, PAGE};
use crate::clock::Timeline;
use crate::compare::{differences, Difference};
use crate::report::{Report, Topic, Value, View};
use crate::side::Side;
use crate::space::{self, METADATA_PAGES};
use crate::tally::Tally;
use crate::Options;

/// How many earlier steps a failure shows.
const HISTORY: usize = 12;

struct Step {
    user: User,
    call: Call,
    result: Value,
    /// The files that it touched, by their birth times.
    files: Vec<Value>,
}

pub struct Pair<'a> {
    options: &'a Options,
    /// The file system under test, and the reference.
    pub sides: &'a mut [Side; 2],
    timeline: Timeline,
    steps: Vec<Step>,
    pub tally: Tally,
    /// Whether our side may refuse a call that needs space. The reference then has room, and does
    /// as much of each call as our side did.
    pub tight: bool,
    /// What a file frees that has ever shared a page shows in `df` only after the next batch.
    has_shared: bool,
}

impl<'a> Pair<'a> {
    pub fn start(options: &'a Options, sides: &'a mut [Side; 2]) -> Result<Pair<'a>> {
        let (steps, tally) = Default::default();
        Ok(Pair {
            options,
            sides,
            timeline: Timeline::new()?,
            steps,
            tally,
            tight: false,
            has_shared: false,
        })
    }

    fn begin(&mut self, user: User, call: &Call) -> Result<()> {
        self.timeline.advance()?;
        if self.options.coffers {
            self.timeline.await_tick();
        }
        if self.options.trace {
            println!("{} {user:?}: {call:?}", self.steps.len());
        }
        self.steps.push(Step {
            user,
            call: call.clone(),
            result: Value::Missing,
            files: Vec::new(),
        });
        Ok(())
    }

    /// Does something to each directory from outside, as a step of its own.
    pub fn outside(&mut self, action: impl Fn(&Side) -> Result<()>) -> Result<()> {
        self.begin(User::Root, &Call::Pass)?;
        self.sides.iter().try_for_each(action)
    }

    fn ask(&mut self, side: usize, user: User, request: &Request) -> Result<Report> {
        let side = &mut self.sides[side];
        // Other scripts move the free space too, and a coffer takes it by chunks. What many files take is
        // judged when it comes back.
        let measured = self.options.jobs == 1
            && !self.options.coffers
            && !matches!(
                request.call,
                Call::Crowd(..) | Call::Clear | Call::Leave | Call::Level(..)
            );
        let before = measured
            .then(|| space::unused_pages(&side.directory))
            .transpose()?;
        let mut report = side.ask(user, request)?;
        self.timeline.translate(&mut report)?;
        self.has_shared |= shared(&request.call, report.call()).is_some();
        if self.has_shared && !measured && self.options.jobs == 1 {
            space::settle(&side.directory)?;
        }
        if let Some(before) = before {
            report.0.push(space::freed_since(&side.directory, before)?);
        }
        Ok(report)
    }

    /// Gives our side's report.
    pub fn step(&mut self, user: User, mut request: Request) -> Result<Report> {
        let call = request.call.clone();
        self.begin(user, &call)?;
        let unused = space::unused_pages(&self.sides[0].directory)?;
        let mut ours = self.ask(0, user, &request)?;
        let demand = space::demand(&call).filter(|_| self.tight);
        let refused = demand.is_some() && ours.result().is(Errno::NOSPC);
        if let Some(fact) = disarm(&mut request.call, &ours) {
            ours.0[0].add(fact, true);
        }
        let mut short = false;
        if let (Some(len), Some(done), true) = (
            request.call.length_mut(),
            ours.result().number(),
            self.tight,
        ) {
            short = (done as usize) < *len && self.lacks_space(0)?;
            if short {
                *len = done as usize;
            }
        }
        let unsupported = is_unsupported(&call, ours.result());
        if refused || unsupported {
            request.call = Call::Pass;
        }
        let mut theirs = self.ask(1, user, &request)?;
        let frees = |report: &Report| report.0.last()?.get("pages freed").number();
        if self.has_shared && (frees(&ours) < frees(&theirs) || call.can_share()) {
            space::settle(&self.sides[0].directory)?;
            if frees(&ours).is_some() {
                ours.0.pop();
                ours.0
                    .push(space::freed_since(&self.sides[0].directory, unused)?);
            }
        }
        if refused && self.lacks_space(demand.unwrap_or(0))? {
            theirs.0[0] = ours.call().clone();
        }
        if unsupported {
            theirs.0[0]
                .facts
                .extend(ours.call().facts.iter().skip(1).cloned());
        }
        if refused || short {
            [&mut ours, &mut theirs]
                .into_iter()
                .for_each(|report| report.0[0].add("lacked space", true));
        }
        self.tally.refusals += usize::from(refused);
        self.judge(&call, &ours, &theirs)?;
        Ok(ours)
    }

    /// Whether `df` agrees that our side has no room for so many pages of data.
    fn lacks_space(&self, pages: u64) -> Result<bool> {
        Ok(space::free_pages(&self.sides[0].directory)?
            < pages + pages / (PAGE / 8) + METADATA_PAGES)
    }

    /// A step that must succeed, and looks at no file.
    pub fn order(&mut self, user: User, call: Call) -> Result<Report> {
        let report = self.step(
            user,
            Request {
                call,
                watch: Vec::new(),
                salt: 0,
            },
        )?;
        self.require(!report.result().failed(), || {
            format!("both sides gave {}", report.result())
        })?;
        Ok(report)
    }

    /// Has all processes of a side work at once, and compares the sums of their counts.
    pub fn race(&mut self, race: Race, rounds: usize) -> Result<()> {
        let request = Request {
            call: Call::Race(race, rounds),
            watch: Vec::new(),
            salt: 0,
        };
        self.begin(User::Root, &request.call)?;
        let mut sums = Vec::new();
        for side in self.sides.iter_mut() {
            User::ALL
                .iter()
                .try_for_each(|&user| side.send(user, &request))?;
            let mut sum = side.receive(User::Root)?;
            for user in [User::Alice, User::Bob] {
                let report = side.receive(user)?;
                for (fact, total) in &mut sum.0[0].facts {
                    match (&mut *total, report.call().get(fact)) {
                        (Value::Number(total), Value::Number(more)) => *total += more,
                        (Value::Number(_), other) => *total = other.clone(),
                        _ => {}
                    }
                }
            }
            sums.push(sum);
        }
        self.judge(&request.call, &sums[0], &sums[1])?;
        let result = sums[0].result();
        self.require(!result.failed(), || format!("both sides gave {result}"))
    }

    fn judge(&mut self, call: &Call, ours: &Report, theirs: &Report) -> Result<()> {
        self.tally.count(call, ours.result());
        if self.options.trace {
            println!("    = {}", ours.result());
        }
        if let Some(step) = self.steps.last_mut() {
            step.result = ours.result().clone();
            if !matches!(call, Call::Survey) {
                step.files = ours
                    .0
                    .iter()
                    .map(|view| view.get("btime").clone())
                    .collect();
            }
        }
        let mut wrong = differences(call, ours, theirs);
        wrong.retain(
            |difference| match ALLOWED.iter().find(|entry| (entry.covers)(difference)) {
                Some(entry) => {
                    *self.tally.allowed.entry(entry.name).or_default() += 1;
                    false
                }
                None => !self
                    .options
                    .ignore
                    .iter()
                    .any(|fact| fact == difference.fact),
            },
        );
        self.require(wrong.is_empty(), || self.explain(&wrong))
    }

    /// Fails, naming the current step, unless `right`.
    pub fn require(&self, right: bool, complaint: impl FnOnce() -> String) -> Result<()> {
        match self.steps.last() {
            Some(Step { user, call, .. }) if !right => {
                bail!(
                    "step {}, {user:?}: {call:?}\n{}",
                    self.steps.len() - 1,
                    complaint()
                )
            }
            _ => Ok(()),
        }
    }

    fn explain(&self, wrong: &[Difference<'_>]) -> String {
        let mut lines: Vec<_> = wrong
            .iter()
            .take(HISTORY)
            .map(|d| {
                let topic = match &d.our_view.topic {
                    Topic::File(Target::Name(path) | Target::Path(path)) => {
                        format!(" of {path:.80}")
                    }
                    Topic::File(Target::Fd(slot)) => format!(" of descriptor {slot}"),
                    Topic::Call | Topic::Device => String::new(),
                };
                format!(
                    "  {}{topic}: {}, but the reference has {}",
                    d.fact, d.ours, d.theirs
                )
            })
            .collect();
        let about_a_file = |view: &&View| *view.get("btime") != Value::Missing;
        let file = wrong
            .iter()
            .map(|d| d.our_view)
            .find(about_a_file)
            .map(|view| view.get("btime"));
        let watched = || {
            self.steps
                .last()?
                .files
                .iter()
                .find(|&file| *file != Value::Missing)
        };
        if let Some(file) = file.or_else(watched) {
            lines.push("the last steps that were seen to touch that file:".into());
            let related = self
                .steps
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, step)| step.files.contains(file));
            let start = lines.len();
            for (
                number,
                Step {
                    user, call, result, ..
                },
            ) in related.take(HISTORY)
            {
                lines.insert(start, format!("  {number} {user:?}: {call:?} = {result}"));
            }
        }
        lines.join("\n")
    }
}
