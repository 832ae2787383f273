// SPDX-License-Identifier: GPL-2.0

//! The oracle: which trees a power cut may leave at each point of a trace.
//!
//! A tree must equal the model after some prefix of the steps: one that has all that was promised
//! by then, and nothing that had not begun. A call is one step, but an edit has one for each page.
//! A byte may be ahead of that prefix only where a later step changed it in place.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{bail, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Cloning, Time};

use crate::model::{touched, Detail, Id, Model, Promise, Refusal, Versions};
use crate::script::STAGING;
use crate::script::{Action, Control, Edit};
use crate::tag::Tag;

const REASONS_SHOWN: usize = 12;

/// A call that succeeded.
#[derive(Clone, Debug)]
pub struct Call {
    /// What it did.
    pub action: Action,
    /// Its number.
    pub tag: Tag,
    /// The length of the trace when it began and when it returned.
    pub span: Range<usize>,
}

impl Call {
    /// A copy can be cut before and after each page that either file has.
    fn steps_of_copy(
        &self,
        model: &Model,
        from: &(String, u64),
        to: &(String, u64),
        len: u64,
    ) -> Vec<Self> {
        let edges =
            |(path, pos): &(String, u64)| {
                let pages = model
                    .resolve(path)
                    .into_iter()
                    .flat_map(|id| model.node(id).data.pages.range(touched(&(*pos..pos + len))));
                Vec::from_iter(pages.flat_map(|(index, _)| {
                    [0, PAGE].map(|more| len.min(index * PAGE - pos + more))
                }))
            };
        let cuts = BTreeSet::from_iter([edges(from), edges(to), vec![0, len]].concat());
        let part = |(start, end): (&u64, &u64)| Self {
            action: Action::Clone(
                Cloning::InOrder,
                (from.0.clone(), from.1 + start),
                (to.0.clone(), to.1 + start),
                end - start,
            ),
            ..self.clone()
        };
        cuts.iter().zip(cuts.iter().skip(1)).map(part).collect()
    }

    /// The parts between which it may be cut, if it is made on `model`.
    pub fn steps(&self, model: &Model) -> Vec<Self> {
        if let Action::Clone(Cloning::InOrder, from, to, len) = &self.action {
            return self.steps_of_copy(model, from, to, *len);
        }
        let Action::Edit(edit, path, pos, len) = &self.action else {
            return vec![self.clone()];
        };
        let Ok(data) = model.resolve(path).map(|id| &model.node(id).data) else {
            return vec![self.clone()];
        };
        let step = |edit, part: &Range<u64>| Self {
            action: Action::Edit(edit, path.clone(), part.start, part.end - part.start),
            tag: self.tag,
            span: self.span.clone(),
        };
        let by_page = |end: u64| {
            let pages = touched(&(*pos..end)).filter(move |_| *pos < end);
            pages.map(move |index| (index * PAGE).max(*pos)..(index * PAGE + PAGE).min(end))
        };
        let end = pos + len;
        // The size and the times then change at once.
        let holes_first = || {
            // A range past the end may begin in the file's last page.
            let starts = touched(&(*pos..end)).map(|index| index * PAGE);
            let within = starts.take_while(|&start| start < data.size);
            let faults = within.map(|start| step(Edit::Fault, &(start..start + 1)));
            faults.chain([self.clone()]).collect()
        };
        match edit {
            Edit::Fault | Edit::Atomic => vec![self.clone()],
            Edit::WriteZeros if end < PAGE => holes_first(),
            Edit::Write | Edit::WriteZeros => by_page(end).map(|part| step(*edit, &part)).collect(),
            Edit::Store => by_page(end)
                .flat_map(|part| [step(Edit::Fault, &part), step(Edit::Store, &part)])
                .collect(),
            Edit::Allocate { .. } | Edit::Zero { .. } => holes_first(),
            // A hole can be far too large to take a page at a time.
            Edit::Punch => {
                let owned = data.pages.range(touched(&(*pos..end)));
                let ends = owned
                    .map(|(index, _)| index * PAGE)
                    .filter(|start| start > pos);
                let parts = ends.chain([end]).map(|end| *pos..end);
                parts.map(|part| step(Edit::Punch, &part)).collect()
            }
        }
    }
}

#[derive(Clone)]
struct State {
    model: Model,
    /// That of the step that led here.
    span: Range<usize>,
    promise: Promise,
    /// That step was mkfs.
    formatted: bool,
}

/// The model before the first step, and after each.
#[derive(Clone)]
pub struct History {
    states: Vec<State>,
    detail: Detail,
}

impl History {
    /// No steps yet, from `model`.
    pub fn new(model: Model, detail: Detail) -> Self {
        let (span, promise, formatted) = Default::default();
        let states = vec![State {
            model,
            span,
            promise,
            formatted,
        }];
        Self { states, detail }
    }

    /// Notes that recovery took the first `events` events to put the first model on the device.
    pub fn recovered_in(mut self, events: usize) -> Self {
        self.states[0].span = 0..events;
        self
    }

    /// The model after the last step.
    pub fn last(&self) -> &Model {
        &self.states[self.states.len() - 1].model
    }

    /// Adds one step.
    pub fn push_step(&mut self, step: &Call) -> Result<(), Refusal> {
        let mut model = self.last().clone();
        let promise = model.apply_step(&step.action, step.tag)?;
        self.states.push(State {
            model,
            span: step.span.clone(),
            promise,
            formatted: matches!(
                step.action,
                Action::Control(Control::Format | Control::Renew)
            ),
        });
        Ok(())
    }

    /// Adds all the steps of a call.
    pub fn push(&mut self, call: &Call) -> Result<(), Refusal> {
        let steps = call.steps(self.last());
        steps.iter().try_for_each(|step| self.push_step(step))
    }

    /// Adds the end of a `syncfs` or an unmount, at the position `at`.
    pub fn promise_all(&mut self, at: usize) {
        let sync = Call {
            action: Action::Control(Control::Sync),
            tag: Tag::default(),
            span: at..at,
        };
        self.push_step(&sync).expect("a sync is never refused");
    }

    /// What is left if no call gets past the position `end`, for a new trace that starts there.
    pub fn ended_at(&self, end: usize) -> Self {
        let begun = self.states.iter().rposition(|state| state.span.start < end);
        let mut states = self.states[..=begun.unwrap_or(0)].to_vec();
        for (index, state) in states.iter_mut().enumerate() {
            let has_returned = state.span.end <= end || index == 0;
            state.span = 0..if has_returned { 0 } else { usize::MAX };
        }
        Self { states, ..*self }
    }

    /// Adds the end of a recall at the position `at`, which makes durable every call that has returned.
    pub fn promise_returned(&mut self, at: usize) {
        let returned = self.states.iter().rfind(|state| state.span.end <= at);
        let up_to = returned.map_or(0, |state| state.model.now);
        self.promise_all(at);
        let last = self.states.len() - 1;
        self.states[last].promise.up_to = up_to;
    }

    /// The states from which on a promise that was made by the position `cut` holds.
    fn promises(&self, cut: usize) -> impl Iterator<Item = (usize, Promise)> + '_ {
        let made = self.states.iter().enumerate();
        made.filter(move |(_, state)| state.span.end <= cut)
            .map(|(index, state)| (index, state.promise))
    }

    /// Whether mkfs is under way after `cut` events, so that there may be no file system.
    pub fn is_formatting(&self, cut: usize) -> bool {
        let mut states = self.states.iter();
        states.any(|state| state.formatted && state.span.contains(&cut))
    }

    /// The paths and birth times of the inodes that have a name in both states.
    fn named_throughout(&self, cut: usize, first: usize, last: usize) -> Vec<(String, Time)> {
        if self.detail != Detail::Full || cut < self.states[0].span.end {
            return Vec::new();
        }
        let [before, after] = [first, last].map(|index| &self.states[index].model);
        let earlier: BTreeSet<_> = before.paths().into_iter().map(|(_, id)| id).collect();
        let paths = after.paths().into_iter().skip(1);
        // What lies there is not compared, so it may be from a later state.
        let staged = format!("{STAGING}/");
        let kept = paths.filter(|(path, id)| earlier.contains(id) && !path.starts_with(&staged));
        kept.map(|(path, id)| (path, after.node(id).born)).collect()
    }

    /// Checks `found`, which a cut left after `cut` events. Returns the inodes that must have had a
    /// name even before recovery.
    pub fn allows(&self, cut: usize, found: &Model) -> Result<Vec<(String, Time)>> {
        let origin = self.states[0].model.now;
        let last_of = |with_fsyncs: bool| {
            let made = self.promises(cut).map(|(_, promise)| promise);
            let kept = made.filter(|promise| with_fsyncs || promise.bytes_of.is_none());
            kept.map(|promise| promise.up_to)
                .max()
                .unwrap_or(0)
                .saturating_sub(origin)
        };
        // What only an fsync has promised may lie in notes, and gets into the tree by recovery.
        let (first, in_place) = (last_of(true), last_of(false));
        let begun = self.states.iter().rposition(|state| state.span.start < cut);
        let last = begun.unwrap_or(0).max(first);
        let fsyncs = self
            .promises(cut)
            .filter_map(|(index, promise)| Some((promise.bytes_of?, index)));
        let (synced, mut reasons) = (BTreeMap::from_iter(fsyncs), Vec::new());
        for index in first..=last {
            let sources =
                |id, page| self.sources(index..last + 1, synced.get(&id).copied(), id, page);
            match self.states[index]
                .model
                .compare(found, self.detail, &sources)
            {
                Ok(()) => return Ok(self.named_throughout(cut, in_place, index)),
                Err(reason) => reasons.push((index, reason)),
            }
        }
        let mut lines: Vec<_> = reasons
            .iter()
            .map(|(index, reason)| (index, format!("{reason:#}")))
            .collect();
        lines.dedup_by(|later, earlier| later.1 == earlier.1);
        let lines = lines.iter().take(REASONS_SHOWN);
        let lines = lines.map(|(index, reason)| format!("\n  against step {index}: {reason}"));
        bail!(
            "the tree is none of those after steps {first} to {last}:{}",
            lines.collect::<String>()
        )
    }

    /// What a page may hold if the tree is the first of `window`, the last has begun, and the file was last `synced`
    /// at that step.
    fn sources(
        &self,
        window: Range<usize>,
        synced: Option<usize>,
        id: Id,
        page: u64,
    ) -> Versions<'_> {
        let file = move |index: usize| self.states[index].model.node(id);
        let since = move |index| file(index).data.pages.get(&page).map(|page| page.since);
        let (start, origin) = (file(window.start), since(window.start));
        let versions = window.take_while(move |&index| since(index) == origin || start.vague);
        let oldest = synced.filter(|&synced| {
            versions
                .clone()
                .take_while(|&it| it <= synced)
                .any(|it| it == synced)
        });
        let kept = versions.filter(move |&index| Some(index) >= oldest);
        Box::new(kept.map(move |index| file(index).data.page(page)))
    }
}
