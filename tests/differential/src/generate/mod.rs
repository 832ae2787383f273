// SPDX-License-Identifier: GPL-2.0

//! Chooses the calls of a script.

mod attributes;
mod data;
mod names;
mod world;

use bitflags::Flags;
use fastrand::Rng;
use rustix::fs::FileType;

use crate::call::{Call, Slot, Target, User, SLOTS};
pub use world::World;
use world::{Opened, Process};

/// How often a kind of call comes, and how to make one. `None` says that the process lacks a
/// suitable descriptor.
type Recipe = (u32, fn(&mut Chooser<'_>) -> Option<Call>);

struct Chooser<'a> {
    random: &'a mut Rng,
    world: &'a World,
    process: &'a Process,
}

/// The next call, and who makes it.
pub fn choose(random: &mut Rng, world: &World) -> (User, Call) {
    let user = [User::Root, User::Root, User::Alice, User::Bob][random.usize(..4)];
    let process = &world.processes[user.index()];
    let mut chooser = Chooser {
        random,
        world,
        process,
    };
    let recipes = [names::RECIPES, data::RECIPES, attributes::RECIPES].concat();
    let recipe = chooser.weighted(&recipes);
    (
        user,
        recipe(&mut chooser).unwrap_or_else(|| chooser.open_for_work()),
    )
}

impl Chooser<'_> {
    fn percent(&mut self, chance: u32) -> bool {
        self.random.u32(..100) < chance
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut ticket = self
            .random
            .u32(..choices.iter().map(|choice| choice.0).sum::<u32>());
        for &(weight, choice) in choices {
            if ticket < weight {
                return choice;
            }
            ticket -= weight;
        }
        unreachable!("the ticket is below the sum of the weights")
    }

    /// Each flag with its own chance in a hundred.
    fn flags<F: Flags + Copy>(&mut self, chances: &[(u32, F)]) -> F {
        let chosen = chances.iter().filter(|&&(chance, _)| self.percent(chance));
        chosen.fold(F::empty(), |all, &(_, flag)| all.union(flag))
    }

    fn any_slot(&mut self) -> Slot {
        self.random.usize(..SLOTS)
    }

    /// An open slot, which nearly always passes the test.
    fn slot(&mut self, suits: impl Fn(Opened) -> bool) -> Option<Slot> {
        let careless = self.percent(8);
        let passes = |&slot: &Slot| self.process.slots[slot].is_some_and(|o| careless || suits(o));
        let slots: Vec<_> = (0..SLOTS).filter(passes).collect();
        self.random.choice(slots)
    }

    fn open_slot(&mut self) -> Option<Slot> {
        self.slot(|_| true)
    }

    fn readable(&mut self) -> Option<Slot> {
        self.slot(|opened| opened.readable && opened.kind == FileType::RegularFile)
    }

    fn writable(&mut self) -> Option<Slot> {
        self.slot(|opened| opened.writable && opened.kind == FileType::RegularFile)
    }

    fn target(&mut self) -> Target {
        match (self.random.u32(..4), self.open_slot()) {
            (0, Some(slot)) => Target::Fd(slot),
            (1, _) => Target::Name(self.old_path(None)),
            _ => Target::Path(self.old_path(None)),
        }
    }
}
