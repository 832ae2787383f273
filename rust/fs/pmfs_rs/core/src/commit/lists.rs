// SPDX-License-Identifier: GPL-2.0

//! The net effect of a batch on directories' lists.
//!
//! The latest links have moved on since the batch was closed, so its splices are replayed here to
//! find each list as it then was. Step 3 weaves the new entries in among the old, and step 4 takes
//! the removed ones out. Every store is to a single link and leaves a sorted list.

use super::intents::Intents;
use crate::base::collections::Map;
use crate::base::{Damage, Flush, Media, Offset, Platform, Result, LINE};
use crate::device::{Decode as _, Device};
use crate::format::entry::CONSISTENT;
use crate::format::intent::Step;
use crate::format::marks::Class;
use crate::structures::directory::Splice;

/// Where a member stands before and after the batch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Fate {
    /// In the list before and after.
    #[default]
    Stays,
    Added,
    Removed,
    /// Added, then removed.
    Cancelled,
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// What follows the member after the batch.
    next: Offset,
    fate: Fate,
    class: Option<Class>,
}

/// The members that the batch's splices touched, by offset.
pub(super) struct ListChanges<P: Platform>(Map<P, Offset, Link>);

impl<P: Platform> ListChanges<P> {
    pub(super) fn new(splices: usize) -> Result<Self> {
        Map::new(splices.saturating_mul(3)).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(super) fn splice(&mut self, splice: &Splice) -> Result {
        self.0.entry(splice.prev)?.next = splice.successor();
        if let Some(old) = splice.old {
            let fate = &mut self.0.entry(old.at)?.fate;
            *fate = if *fate == Fate::Added {
                Fate::Cancelled
            } else {
                Fate::Removed
            };
        }
        if let Some(new) = splice.new {
            let link = self.0.entry(new.at)?;
            // Only a sentinel can return, and it returns to the same place.
            let fate = if link.fate == Fate::Removed {
                Fate::Stays
            } else {
                Fate::Added
            };
            *link = Link {
                next: splice.next,
                fate,
                class: new.class,
            };
        }
        Ok(())
    }

    #[inline]
    fn with_fate(&self, at: Offset, fate: Fate) -> Option<&Link> {
        self.0.get(at).filter(|link| link.fate == fate)
    }

    pub(super) fn plan<M: Media>(&self, device: &Device<M, P>, intents: &mut Intents<P>) -> Result {
        let mut stays = self
            .0
            .entries()
            .iter()
            .filter(|(_, link)| link.fate == Fate::Stays);
        stays.try_for_each(|(at, link)| self.weave(device, intents, *at, link.next))
    }

    /// Plans the stretch from `start` to the next member that stays. Before the batch it holds
    /// only removed members; after it only added ones, the first of which is `new`.
    fn weave<M: Media>(
        &self,
        device: &Device<M, P>,
        intents: &mut Intents<P>,
        start: Offset,
        mut new: Offset,
    ) -> Result {
        let mut relink = |step, at: Offset, from: Offset, to: Offset| {
            intents.sealed(device, step, at + CONSISTENT, [from.line(), to.line()])
        };
        let mut old = device.consistent_next(start)?;
        // The last member of the merged stretch so far, with its link if it was added.
        let (mut tail, mut tail_added) = (start, None::<&Link>);
        // The last member that outlives the batch, and what follows it after step 3.
        let (mut survivor, mut after_survivor) = (start, Offset::NONE);

        for _ in 0..=self.0.entries().len() {
            let removed = self.with_fate(old, Fate::Removed).is_some();
            let mut added = self.with_fate(new, Fate::Added);
            // A name's replacement has the same key, and goes ahead of it.
            if added.is_some() && removed && device.key(new)? > device.key(old)? {
                added = None;
            }
            let member = if added.is_some() { new } else { old };

            match tail_added {
                Some(link) => {
                    device.store_sealed(tail + CONSISTENT, member.line())?;
                    device.media().flush(
                        Flush::NewEntry,
                        tail,
                        link.class.map_or(LINE, Class::size),
                    )?;
                }
                None => relink(Step::Link, tail, old, member)?,
            }
            if tail == survivor {
                after_survivor = member;
            }
            if added.is_some() || !removed {
                relink(Step::Unlink, survivor, after_survivor, member)?;
                survivor = member;
            }

            (tail, tail_added) = (member, added);
            match added {
                Some(link) => new = link.next,
                None if removed => old = device.consistent_next(old)?,
                None if new == old => return Ok(()),
                None => break,
            }
        }
        Err(Damage::Entry.at(start))
    }
}
