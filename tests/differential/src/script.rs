// SPDX-License-Identifier: GPL-2.0

//! The course of one script.

use std::fs::{self, Permissions};
use std::os::unix::fs::{chown, PermissionsExt};

use anyhow::Result;
use fastrand::Rng;

use crate::allowed;
use crate::call::{Buffer, Call, Race, Request, Transfer, User};
use crate::generate::{self, World};
use crate::one_owner::{self, OWNER};
use crate::pair::Pair;
use crate::side::Side;
use crate::space::{self, METADATA_PAGES};
use crate::tally::Tally;
use crate::{Kind, Options};

/// The calls between two surveys of the tree.
const ROUND: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Room {
    Plenty,
    /// Our side has a few pages left.
    Tight,
    /// Both sides are full before each call, and only calls that need no space are made.
    None,
}

struct Script<'a> {
    options: &'a Options,
    pair: Pair<'a>,
    /// The directory in which it works.
    name: String,
    random: Rng,
    world: World,
}

/// Runs a script. A failure leaves its tree to be looked at, until the seed is run again.
pub fn run(options: &Options, sides: &mut [Side; 2], seed: u64) -> Result<Tally> {
    let mut script = Script {
        options,
        pair: Pair::start(options, sides)?,
        name: format!("script-{seed}"),
        random: Rng::with_seed(seed),
        world: World::default(),
    };
    script.remove_leftovers()?;
    let before = script.free_pages()?;
    script.pair.outside(|side| {
        let root = side.directory.join(&script.name);
        match side.has_coffers {
            true => side.run(&format!("pmfs coffer new \"$1\"/{}", script.name))?,
            false => fs::create_dir(&root)?,
        }
        let owner = options.coffers.then_some(OWNER as u32);
        chown(&root, owner, owner)?;
        Ok(fs::set_permissions(root, Permissions::from_mode(0o777))?)
    })?;
    script.enter()?;
    match options.kind {
        Kind::Roomy => script.rounds(&[Room::Plenty])?,
        Kind::Full => script.rounds(&[Room::Plenty, Room::Tight, Room::Tight, Room::None])?,
        Kind::Races => script.races()?,
    }
    script.leave()?;
    script.remove_leftovers()?;
    let kept = before.saturating_sub(script.free_pages()?);
    let returned = options.jobs > 1 || kept <= METADATA_PAGES;
    script.pair.require(returned, || {
        format!("  {kept} pages are still in use, with no file left")
    })?;
    Ok(script.pair.tally)
}

fn unwatched(call: Call) -> Request {
    Request {
        call,
        watch: Vec::new(),
        salt: 0,
    }
}

impl Script<'_> {
    fn free_pages(&self) -> Result<u64> {
        space::free_pages(&self.pair.sides[0].directory)
    }

    /// Has a process of one side do something that is not compared.
    fn tell(side: &mut Side, user: User, call: Call) -> Result<()> {
        let (name, report) = (call.name(), side.ask(user, &unwatched(call))?);
        anyhow::ensure!(
            !report.result().failed(),
            "{name} in {:?}: {}",
            side.directory,
            report.result()
        );
        Ok(())
    }

    fn remove_leftovers(&mut self) -> Result<()> {
        for side in self.pair.sides.iter_mut() {
            User::ALL
                .into_iter()
                .try_for_each(|user| Self::tell(side, user, Call::Reset))?;
            let root = side.directory.join(&self.name);
            if root.exists() {
                for call in [
                    Call::Enter(User::Root, root.display().to_string()),
                    Call::Clear,
                    Call::Leave,
                ] {
                    Self::tell(side, User::Root, call)?;
                }
                fs::remove_dir(root)?;
            }
            space::release(&side.directory)?;
        }
        Ok(())
    }

    fn enter(&mut self) -> Result<()> {
        for side in self.pair.sides.iter_mut() {
            let root = side.directory.join(&self.name).display().to_string();
            for user in User::ALL {
                Self::tell(side, user, Call::Enter(user, root.clone()))?;
            }
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        User::ALL
            .into_iter()
            .try_for_each(|user| self.order(user, Call::Leave))
    }

    fn order(&mut self, user: User, call: Call) -> Result<()> {
        let report = self.pair.order(user, call.clone())?;
        self.world.learn(user, &call, &report);
        Ok(())
    }

    fn rounds(&mut self, rooms: &[Room]) -> Result<()> {
        for (first, &room) in (0..self.options.steps)
            .step_by(ROUND)
            .zip(rooms.iter().cycle())
        {
            self.pair.tight = room == Room::Tight;
            for number in 0..ROUND.min(self.options.steps - first) {
                match room {
                    Room::Tight if number % 10 == 0 => {
                        let spare = self.random.choice([0, 0, 1, 3, 10, 40]).unwrap_or(0);
                        self.fill(0, spare)?;
                    }
                    Room::None => (0..2).try_for_each(|side| self.fill(side, 0))?,
                    _ => {}
                }
                self.call(room)?;
                if self.options.jobs == 1 && self.random.u32(..150) == 0 {
                    fs::write("/proc/sys/vm/drop_caches", "2")?;
                }
            }
            if self.random.u32(..3) == 0 {
                self.remount()?;
            }
            self.order(User::Root, Call::Survey)?;
            if room == Room::None {
                self.pair.outside(|side| space::release(&side.directory))?;
            }
        }
        Ok(())
    }

    fn fill(&mut self, side: usize, spare: u64) -> Result<()> {
        let unusable = space::fill(&self.pair.sides[side].directory, spare)?;
        self.pair.require(unusable <= METADATA_PAGES, || {
            format!("  after it, df shows {unusable} free pages that no file can have")
        })
    }

    fn remount(&mut self) -> Result<()> {
        let Some(command) = &self.options.remount else {
            return Ok(());
        };
        self.leave()?;
        self.pair.outside(|side| side.run(command))?;
        self.enter()
    }

    fn suits(&self, call: &Call, room: Room) -> bool {
        match *call {
            _ if self.options.skip.iter().any(|name| name == call.name()) => false,
            // The label belongs to all scripts.
            Call::Relabel(..) => self.options.jobs == 1,
            _ if room == Room::Plenty => true,
            // There may be no room to unshare afterwards.
            _ if call.can_share() => false,
            // These can stop half way, at a point that the reference cannot be led to.
            Call::Crowd(..) | Call::ChangeAfterStat(_) => false,
            Call::Write(Transfer {
                buffer: Buffer::BadAfter(_) | Buffer::Mapping(_),
                ..
            })
            | Call::Read(Transfer {
                buffer: Buffer::Mapping(_),
                ..
            }) => false,
            _ => room == Room::Tight || space::demand(call).is_none(),
        }
    }

    fn call(&mut self, room: Room) -> Result<()> {
        let (user, call) = loop {
            let (user, call) = generate::choose(&mut self.random, &self.world);
            let call = match self.options.coffers {
                true => one_owner::adapt(call).filter(|_| user == OWNER),
                false => Some(call),
            };
            if let Some(call) = call.filter(|call| self.suits(call, room)) {
                break (user, call);
            }
        };
        // Looking fills caches and asks for fine timestamps, so some calls go unwatched.
        let watched = self.random.u32(..5) != 0 || room == Room::Tight;
        let watch = if watched { call.touches() } else { Vec::new() };
        let request = Request {
            call: call.clone(),
            watch,
            salt: self.random.u64(..),
        };
        let report = self.pair.step(user, request)?;
        self.world.learn(user, &call, &report);
        for level in allowed::aftermath(&call, report.call()) {
            self.pair.step(
                user,
                Request {
                    watch: level.touches(),
                    ..unwatched(level)
                },
            )?;
        }
        Ok(())
    }

    fn races(&mut self) -> Result<()> {
        let (rounds, mut upto) = (self.options.steps, |most| self.random.usize(most / 8..most));
        let races = [
            Race::Append,
            Race::Overwrite {
                at: upto(8192) as u64,
                len: upto(16_384),
            },
            Race::Overwrite {
                at: (8 << 20) - upto(32_768) as u64,
                len: 32_768 + upto(32_768),
            },
            Race::Interleave { len: upto(6000) },
            Race::Claim,
            Race::Replace,
            Race::Share,
        ];
        for race in races {
            self.pair.race(race, rounds)?;
            self.order(User::Root, Call::Judge(race))?;
            self.order(User::Root, Call::Clear)?;
        }
        Ok(())
    }
}
