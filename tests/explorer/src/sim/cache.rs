// SPDX-License-Identifier: GPL-2.0

//! What a power cut can leave, at each point of a trace.
//!
//! An aligned word holds its durable bytes, or those after any one of the stores that it has had
//! since. Lines are written back at any time and in any order. x86-64 keeps the order of the stores
//! to one line, but arm64 does not promise that, so the words of a line are independent too.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use fastrand::Rng;
use pmfs_core::format::layout::LINE;

use super::image::pieces;
use super::{Access, Event, Image, MARKER};

const LINE_LEN: usize = LINE as usize;

type Line = [u8; LINE_LEN];

/// A line's share of an image's digest, which is the XOR of all the shares. A blank line has none.
fn share(number: u64, line: &[u8]) -> u64 {
    if line == [MARKER; LINE_LEN] {
        return 0;
    }
    let mut hasher = DefaultHasher::new();
    (number, line).hash(&mut hasher);
    hasher.finish()
}

/// A line that takes each word from the line that `source` gives for it.
fn by_words<'a>(mut source: impl FnMut(Range<usize>) -> &'a Line) -> Line {
    let mut line = [0; LINE_LEN];
    for word in (0..LINE_LEN).step_by(8).map(|at| at..at + 8) {
        line[word.clone()].copy_from_slice(&source(word.clone())[word]);
    }
    line
}

/// An image, with a digest of its contents that does not depend on how they came about.
#[derive(Clone)]
pub struct Digested {
    /// The contents.
    pub image: Image,
    /// Their digest.
    pub digest: u64,
}

impl From<Image> for Digested {
    fn from(image: Image) -> Self {
        let lines = image
            .written_pages()
            .flat_map(|(at, page)| page.chunks(LINE_LEN).zip(at / LINE..));
        let digest = lines.fold(0, |sum, (line, number)| sum ^ share(number, line));
        Self { image, digest }
    }
}

/// What a line held after a store.
#[derive(Clone, Copy)]
struct Version {
    /// The store's position in the trace.
    event: usize,
    bytes: Line,
    /// What it changes in the digest, from the line's durable bytes.
    delta: u64,
}

/// A line's number, and the position in the trace up to which its stores are on their way.
type Ticket = (u64, usize);

/// The device and all that is on its way there.
#[derive(Clone)]
pub struct Cache {
    /// How many events came before the trace that it is taking in.
    earlier: usize,
    durable: Digested,
    /// By line: the durable bytes, and each later version.
    dirty: BTreeMap<u64, Vec<Version>>,
    flushed: HashMap<u32, Vec<Ticket>>,
    streamed: HashMap<u32, Vec<Ticket>>,
    drained: Vec<Ticket>,
    /// The streamed stores that have not been drained: the CPU, the offset, the bytes.
    in_flight: Vec<(u32, u64, Vec<u8>)>,
}

/// One outcome of a power cut: the lines that were written back early.
pub struct Outcome {
    /// The digest of the image.
    pub digest: u64,
    lines: Vec<(u64, Line)>,
}

/// A way to choose a version of each dirty line. Lines and versions are given by index.
#[derive(Clone, Copy)]
enum Recipe {
    Nothing,
    Everything,
    Only(usize, usize),
    AllBut(usize, usize),
    /// One store to a line, without those before it.
    Overtaking(usize, usize),
    /// Everything but one store to a line, and those that replace it.
    Overtaken(usize, usize),
    Random,
}

impl Cache {
    /// Caches with nothing dirty, in front of `durable`.
    pub fn new(durable: Digested) -> Self {
        Self {
            earlier: 0,
            durable,
            dirty: BTreeMap::new(),
            flushed: HashMap::new(),
            streamed: HashMap::new(),
            drained: Vec::new(),
            in_flight: Vec::new(),
        }
    }

    /// Itself after an interrupt that follows so many `events`, for a new trace. That completes the
    /// streamed stores, and is not counted on for any flush.
    pub fn interrupted(&self, events: usize) -> Self {
        let mut cache = self.clone();
        cache.earlier += events;
        cache.flushed.clear();
        self.streamed.keys().for_each(|&cpu| cache.drain(cpu));
        cache
    }

    /// Takes in `event`, which has the position `index` in the trace.
    pub fn apply(&mut self, index: usize, event: &Event) {
        let (cpu, index) = (event.cpu, self.earlier + index);
        let tickets = |at: u64, len: u64| {
            pieces(at, len as usize, LINE).map(move |(number, ..)| (number, index))
        };
        match &event.access {
            Access::Store(at, bytes) => self.store(index, *at, bytes),
            Access::Stream(at, bytes) => {
                self.store(index, *at, bytes);
                self.in_flight.push((cpu, *at, bytes.clone()));
                let streamed = self.streamed.entry(cpu).or_default();
                streamed.extend(tickets(*at, bytes.len() as u64));
            }
            Access::Flush(at, len) => {
                let flushed = self.flushed.entry(cpu).or_default();
                flushed.extend(tickets(*at, *len));
            }
            Access::Share(_) => {}
            Access::Drain => self.drain(cpu),
            Access::Fence => {
                self.drain(cpu);
                for ticket in std::mem::take(&mut self.drained) {
                    self.settle(ticket);
                }
            }
        }
    }

    /// Whether `event` changes bytes that another CPU has streamed and not drained. The older store
    /// could then land last, which no version of a line here stands for.
    pub fn overtakes_a_stream(&self, event: &Event) -> bool {
        let (Access::Store(at, new) | Access::Stream(at, new)) = &event.access else {
            return false;
        };
        let mut others = self.in_flight.iter().filter(|(cpu, ..)| *cpu != event.cpu);
        others.any(|(_, start, old)| {
            let old = old.iter().skip(at.saturating_sub(*start) as usize);
            let new = new.iter().skip(start.saturating_sub(*at) as usize);
            old.zip(new).any(|(old, new)| old != new)
        })
    }

    fn drain(&mut self, cpu: u32) {
        self.in_flight.retain(|(owner, ..)| *owner != cpu);
        let sent = [self.streamed.remove(&cpu), self.flushed.remove(&cpu)];
        self.drained.extend(sent.into_iter().flatten().flatten());
    }

    fn store(&mut self, event: usize, at: u64, from: &[u8]) {
        for (number, part, place) in pieces(at, from.len(), LINE) {
            let versions = self.dirty.entry(number).or_insert_with(|| {
                let mut bytes = [0; LINE_LEN];
                self.durable.image.read(number * LINE, &mut bytes);
                vec![Version {
                    event: 0,
                    bytes,
                    delta: 0,
                }]
            });
            let last = versions[versions.len() - 1].bytes;
            let mut bytes = last;
            bytes[part].copy_from_slice(&from[place]);
            if bytes != last {
                let delta = share(number, &versions[0].bytes) ^ share(number, &bytes);
                versions.push(Version {
                    event,
                    bytes,
                    delta,
                });
            } else if versions.len() == 1 {
                self.dirty.remove(&number);
            }
        }
    }

    fn settle(&mut self, (number, up_to): Ticket) {
        let Some(versions) = self.dirty.get_mut(&number) else {
            return;
        };
        versions.drain(
            ..versions
                .partition_point(|version| version.event <= up_to)
                .max(1)
                - 1,
        );
        let Version { bytes, delta, .. } = versions[0];
        self.durable.image.write(number * LINE, &bytes);
        self.durable.digest ^= delta;
        versions.iter_mut().for_each(|later| later.delta ^= delta);
        if versions.len() == 1 {
            self.dirty.remove(&number);
        }
    }

    /// Up to `budget` outcomes of a cut now, some of which may be equal.
    ///
    /// The full set has nothing written back, everything, each version of a line alone, each line
    /// held back alone, each store to a line alone and held back alone, and random subsets with torn
    /// lines. A smaller budget takes a sample.
    pub fn outcomes(&self, budget: usize, rng: &mut Rng) -> Vec<Outcome> {
        let lines: Vec<_> = self.dirty.iter().collect();
        let mut recipes = vec![Recipe::Nothing, Recipe::Everything];
        let first_store = |index: usize| lines.get(index).map(|(_, versions)| versions[1].event);
        for (index, (_, versions)) in lines.iter().enumerate() {
            // The ends of a long copy stand for its middle, which the random subsets vary.
            let neighbours = [index.wrapping_sub(2), index + 2].map(first_store);
            if versions.len() == 2 && neighbours == [first_store(index); 2] {
                continue;
            }
            for version in 1..versions.len() {
                recipes.push(Recipe::Only(index, version));
                recipes.push(Recipe::AllBut(index, version - 1));
            }
            for version in 2..versions.len() {
                recipes.push(Recipe::Overtaking(index, version));
                recipes.push(Recipe::Overtaken(index, version - 1));
            }
        }
        recipes.extend(vec![Recipe::Random; recipes.len() / 2]);
        // The two extremes are kept whenever there is room for something else too.
        rng.shuffle(&mut recipes[if budget > 2 { 2 } else { 0 }..]);
        recipes.truncate(budget);
        let outcomes = recipes.iter();
        outcomes
            .map(|&recipe| self.outcome(&lines, recipe, rng))
            .collect()
    }

    fn outcome(&self, lines: &[(&u64, &Vec<Version>)], recipe: Recipe, rng: &mut Rng) -> Outcome {
        let mut outcome = Outcome {
            digest: self.durable.digest,
            lines: Vec::new(),
        };
        let likelihood = rng.f32();
        for (index, &(&number, versions)) in lines.iter().enumerate() {
            let (durable, last) = (&versions[0], &versions[versions.len() - 1]);
            // `base`, with the words that a store changed taken from `from`.
            let mix = |base: &Version, store: usize, from: usize| {
                let [before, after] = [store - 1, store].map(|at| &versions[at].bytes);
                by_words(|word| match before[word.clone()] == after[word] {
                    true => &base.bytes,
                    false => &versions[from].bytes,
                })
            };
            let bytes = match recipe {
                Recipe::Only(line, version) | Recipe::AllBut(line, version) if line == index => {
                    versions[version].bytes
                }
                Recipe::Overtaking(line, store) if line == index => mix(durable, store, store),
                Recipe::Overtaken(line, store) if line == index => mix(last, store, store - 1),
                Recipe::Nothing | Recipe::Only(..) | Recipe::Overtaking(..) => continue,
                Recipe::Random if rng.u8(..8) == 0 => {
                    by_words(|_| &versions[rng.usize(..versions.len())].bytes)
                }
                Recipe::Random if rng.f32() > likelihood => {
                    versions[rng.usize(..versions.len() - 1)].bytes
                }
                _ => last.bytes,
            };
            let delta = match versions.iter().rfind(|version| version.bytes == bytes) {
                Some(version) => version.delta,
                None => share(number, &durable.bytes) ^ share(number, &bytes),
            };
            outcome.digest ^= delta;
            outcome.lines.push((number, bytes));
        }
        outcome
    }

    /// The device after `outcome`.
    pub fn image(&self, outcome: &Outcome) -> Digested {
        let mut image = self.durable.image.clone();
        for (number, bytes) in &outcome.lines {
            image.write(number * LINE, bytes);
        }
        Digested {
            image,
            digest: outcome.digest,
        }
    }
}
