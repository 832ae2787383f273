// SPDX-License-Identifier: GPL-2.0

//! Cuts the power all along a trace, and examines what is left.

mod death;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::mem::offset_of;
use std::sync::Arc;

use anyhow::{bail, ensure, Context as _, Result};
use fastrand::Rng;
use pmfs_check::Mode;
use pmfs_core::format::intent::{self, LogHeader};
use pmfs_core::format::layout::state;
use pmfs_core::{Damage, Error, Media as _, Refusal, Time};

use crate::coffer;
use crate::driver::Driver;
use crate::history::History;
use crate::model::Model;
use crate::sabotage::Sabotage;
use crate::session::{fsck, Session};
use crate::sim::cache::{Cache, Digested};
use crate::sim::platform::Machine;
use crate::sim::{Access, Device, Event};
use crate::survey::survey;
use crate::tag::Tag;
use crate::untouched::named_inodes;

/// How many recovered trees are remembered, so that an image that comes again is not mounted again.
const TREES_KEPT: usize = 4096;
/// And how many pages of data they may have in all: 256 MiB for each thread.
const PAGES_KEPT: usize = 1 << 16;
/// One image in this many is also mounted read-only.
const READ_ONLY_EVERY: u64 = 4;
/// One image in this many is scrubbed, on each mount that it gets.
const SCRUB_EVERY: u64 = 11;
/// One image in this many is recovered as fsck does it, before it is mounted.
const OFFLINE_EVERY: u64 = 5;
/// The first tag after a power cut is this, times the number of cuts.
const TAGS_PER_LIFE: u32 = 1 << 20;

/// How hard the explorer looks.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Effort {
    /// The most images at each cut
    #[arg(long, default_value_t = 64)]
    pub per_cut: usize,
    /// One image in this many has its recovery, its use and its unmount cut again
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u64).range(1..))]
    pub recut_every: u64,
    /// The most deaths of its borrowers. The share of them that is cut too is that of the images
    #[arg(long, default_value_t = 1000)]
    pub deaths: usize,
}

/// A run of the file system, which ends with an unmount.
pub struct Recording {
    /// The device at the start.
    pub start: Digested,
    /// Whether the calls were made in its coffer.
    pub in_coffer: bool,
    /// All that was done to it.
    pub trace: Vec<Event>,
    /// The orders in which the calls may have taken effect. One must explain every image.
    pub histories: Vec<History>,
}

/// A trace, with where to cut it.
struct Stretch {
    /// The state before it.
    cache: Cache,
    trace: Vec<Event>,
    histories: Vec<History>,
    /// The first position that they speak of.
    first_cut: usize,
    /// Whether it ends with an unmount.
    is_unmounted: bool,
}

/// What has been explored.
#[derive(Default)]
pub struct Tally {
    /// The digests of the images that went through every check.
    pub images: HashSet<u64>,
    /// Those of them that came from a second cut.
    pub recut: HashSet<u64>,
    /// The points at which the power was cut.
    pub cuts: usize,
    /// Those at which a borrower was killed.
    pub deaths: usize,
}

impl Tally {
    /// Takes in `other`.
    pub fn add(&mut self, other: Self) {
        self.images.extend(other.images);
        self.recut.extend(other.recut);
        self.cuts += other.cuts;
        self.deaths += other.deaths;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (images, recut, cuts) = (self.images.len(), self.recut.len(), self.cuts);
        write!(
            f,
            "{images} distinct images ({recut} from a second cut) at {cuts} cuts"
        )?;
        match self.deaths {
            0 => Ok(()),
            deaths => write!(f, ", {deaths} deaths"),
        }
    }
}

/// Examines crash images.
#[derive(Default)]
pub struct Explorer {
    /// What it has done.
    pub tally: Tally,
    /// A fault that it puts into each trace, to test itself.
    pub sabotage: Option<Sabotage>,
    /// Whether the present recording is of calls in a coffer.
    in_coffer: bool,
    /// Nothing for an image that has no coffer.
    trees: HashMap<u64, Option<Arc<Found>>>,
    /// The pages of data in those.
    pages_kept: usize,
}

/// What an image holds.
struct Found {
    /// The tree after recovery.
    tree: Model,
    /// The birth times of the inodes that had a name before recovery.
    named: BTreeSet<Time>,
}

impl Explorer {
    /// Checks the images that a cut can leave of `recording`.
    pub fn explore(&mut self, recording: Recording, effort: Effort, seed: u64) -> Result<()> {
        self.in_coffer = recording.in_coffer;
        // The outer volume outlives a borrower, and no trace has what it holds in memory.
        if !recording.in_coffer {
            self.kill_everywhere(&recording, effort, seed)?;
        }
        self.cut_everywhere(recording, effort, seed, 1)
    }

    fn cut_everywhere(
        &mut self,
        run: Recording,
        effort: Effort,
        seed: u64,
        life: u32,
    ) -> Result<()> {
        let whole = Stretch {
            cache: Cache::new(run.start),
            trace: run.trace,
            histories: run.histories,
            first_cut: 0,
            is_unmounted: true,
        };
        self.cut_along(whole, effort, seed, life)
    }

    /// Whatever a cut can leave between two fences, it can also leave just before the second, when
    /// the most has been promised. So those are the places to cut, with the end of the trace.
    fn cut_along(&mut self, run: Stretch, effort: Effort, seed: u64, life: u32) -> Result<()> {
        let (mut trace, mut histories) = (run.trace, run.histories);
        let is_fence = |event: &Event| matches!(event.access, Access::Fence);
        let mut cuts: Vec<_> = trace.iter().map(is_fence).chain([true]).collect();
        if let Some(sabotage) = &self.sabotage {
            sabotage.commit(&mut trace);
            let moved = cuts.iter_mut().zip(&trace);
            moved.for_each(|(cut, event)| *cut |= is_fence(event));
        }
        let (mut cache, mut rng) = (run.cache, Rng::with_seed(seed));
        for (position, is_cut) in cuts.into_iter().enumerate() {
            if is_cut && position >= run.first_cut {
                self.tally.cuts += 1;
                for outcome in cache.outcomes(effort.per_cut, &mut rng.fork()) {
                    let image = || cache.image(&outcome);
                    let mut check = || {
                        let is_formatting = histories[0].is_formatting(position);
                        if is_formatting && has_no_superblock(image()) {
                            return Ok(());
                        }
                        if position == trace.len() && run.is_unmounted {
                            let in_use = is_in_use(&Device::new(image().image))?;
                            ensure!(!in_use, "an unmount left the device in use");
                        }
                        let found = match self.trees.get(&outcome.digest) {
                            Some(found) => found.clone(),
                            None => self.examine(image(), effort, life)?,
                        };
                        match found {
                            Some(found) => judge(&mut histories, position, &found),
                            None if is_formatting => Ok(()),
                            None => bail!("the coffer is gone"),
                        }
                    };
                    check().with_context(|| describe(&trace, position, outcome.digest))?;
                }
            }
            if let Some(event) = trace.get(position) {
                let raced = cache.overtakes_a_stream(event);
                ensure!(
                    !raced,
                    "event {position} overwrites what another CPU has yet to drain"
                );
                cache.apply(position, event);
            }
        }
        Ok(())
    }

    /// Every check that needs no oracle.
    fn examine(
        &mut self,
        crashed: Digested,
        effort: Effort,
        life: u32,
    ) -> Result<Option<Arc<Found>>> {
        let digest = crashed.digest;
        let recut = life == 1 && digest % effort.recut_every == 0;
        let device = match recut {
            true => Device::recording(crashed.image.clone()),
            false => Device::new(crashed.image.clone()),
        };
        // The digest's other bits choose among the ways to go on.
        let choice = digest >> 32;
        let (whole, tag) = (device.quick_if(choice % 3 != 0), Tag(TAGS_PER_LIFE * life));
        check_before_recovery(&whole)?;
        let mut device = whole.clone();
        if self.in_coffer {
            let Some(inside) = coffer::enter(&whole)? else {
                coffer::remove(&whole, tag).context("in the outer volume")?;
                return Ok(self.remember(digest, life, None));
            };
            device = inside;
            check_before_recovery(&device).context("in the coffer")?;
        }
        let named = named_inodes(&device)?;
        let scrubs = choice % SCRUB_EVERY == 0;
        let read_only = (choice % READ_ONLY_EVERY == 0).then(|| read_only_tree(&device, scrubs));
        let read_only = read_only.transpose().context("on a read-only mount")?;

        if choice % OFFLINE_EVERY == 0 {
            recover_offline(&device).context("in offline recovery")?;
        }

        let cpus = 1 + (choice % 7 / 6) as usize;
        let mut session = Session::mount(device.clone(), cpus, Model::default(), tag)?;
        let totals = fsck(&device, Mode::Recovered)?;
        if scrubs {
            let inodes = scrub(&session.driver)?;
            ensure!(inodes == totals.inodes, "a scrub meets {inodes} inodes");
        }
        let tree = survey(&session.driver).context("after recovery")?;
        if let Some(read_only) = read_only {
            tree.equals(&read_only).context("on a read-only mount")?;
        }

        session.model = tree.clone();
        if recut {
            session.keep_history();
        }
        let used = session.touch_everything().and_then(|()| session.verify());
        used.context("in use after recovery")?;
        session.empty().context("while being emptied")?;

        let trace = device.take_trace();
        if self.in_coffer {
            coffer::remove(&whole, tag).context("in the outer volume")?;
        }
        if let Some(history) = session.history.take() {
            let again = Recording {
                start: crashed,
                in_coffer: self.in_coffer,
                trace,
                histories: vec![history],
            };
            let per_cut = effort.per_cut.min(4);
            self.cut_everywhere(again, Effort { per_cut, ..effort }, digest, life + 1)
                .context("with a second cut")?;
        }
        Ok(self.remember(digest, life, Some(Found { tree, named })))
    }

    fn remember(&mut self, digest: u64, life: u32, found: Option<Found>) -> Option<Arc<Found>> {
        self.tally.images.insert(digest);
        self.tally.recut.extend((life > 1).then_some(digest));
        if self.trees.len() >= TREES_KEPT || self.pages_kept >= PAGES_KEPT {
            self.trees.clear();
            self.pages_kept = 0;
        }
        let nodes = found.iter().flat_map(|found| found.tree.nodes.values());
        self.pages_kept += nodes.map(|node| node.data.pages.len()).sum::<usize>();
        let found = found.map(Arc::new);
        self.trees.insert(digest, found.clone());
        found
    }
}

fn check_before_recovery(device: &Device) -> Result<()> {
    match is_in_use(device)? {
        true => fsck(device, Mode::BeforeRecovery).map(drop),
        false => check_clean(device).context("on a device that is marked clean"),
    }
}

fn has_no_superblock(crashed: Digested) -> bool {
    matches!(
        Driver::mount(&Device::new(crashed.image), 1, true),
        Err(Error::Refused(Refusal::NotPmfs)
            | Error::Corrupt {
                what: Damage::Superblock,
                ..
            })
    )
}

fn is_in_use(device: &Device) -> Result<bool> {
    Ok(device.load(state::IN_USE)? & 1 != 0)
}

/// A device that is marked clean has nothing left over, and no intents that would undo the work of
/// an offline tool.
fn check_clean(device: &Device) -> Result<()> {
    let (mut count, at) = ([0; 4], intent::HEADER + offset_of!(LogHeader, count) as u64);
    device.read(at, &mut count)?;
    ensure!(count == [0; 4], "it has intents");
    fsck(device, Mode::Recovered).map(drop)
}

fn recover_offline(device: &Device) -> pmfs_core::Result {
    pmfs_core::recovery::open::<_, Machine>(device.clone(), false)?;
    pmfs_core::recovery::retire_log(device)
}

/// Checks a mount on which nothing else happens, and counts its inodes.
fn scrub(driver: &Driver) -> Result<u64> {
    let progress = driver.scrub().context("in a scrub")?;
    ensure!(progress.has_balanced == 1, "a scrub compares no totals");
    Ok(progress.inodes)
}

fn read_only_tree(device: &Device, scrubs: bool) -> Result<Model> {
    let before = device.events();
    let driver = Driver::mount(device, 1, true)?;
    let tree = survey(&driver)?;
    if scrubs {
        scrub(&driver)?;
    }
    ensure!(device.events() == before, "it wrote to the device");
    Ok(tree)
}

/// Drops the histories that do not allow `found`, and fails if that is all of them.
fn judge(histories: &mut Vec<History>, position: usize, found: &Found) -> Result<()> {
    let check = |history: &History| {
        for (path, born) in history.allows(position, &found.tree)? {
            ensure!(
                found.named.contains(&born),
                "before recovery, {path} has no name"
            );
        }
        Ok(())
    };
    let mut verdict = Ok(());
    histories.retain(|history| match check(history) {
        Ok(()) => true,
        refusal => {
            verdict = refusal;
            false
        }
    });
    if histories.is_empty() {
        return verdict;
    }
    Ok(())
}

fn describe(trace: &[Event], position: usize, digest: u64) -> String {
    let place = match trace.get(position).map(|event| event.name) {
        Some(Some(name)) => format!("before {name}"),
        Some(None) => "before a fence".to_owned(),
        None => "at the end".to_owned(),
    };
    format!("image {digest:016x}, cut {place} (event {position})")
}
