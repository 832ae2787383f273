// SPDX-License-Identifier: GPL-2.0

//! The net effect of a batch on the use of quotas.
//!
//! It is the difference between each inode's live twin and its copy in the batch. So it needs no record, and a
//! batch that is made from notes has it too.

use super::intents::Intents;
use crate::base::collections::Map;
use crate::base::{Damage, Media, Platform, Result};
use crate::device::{Decode as _, Reader};
use crate::format::inode::Inode;
use crate::format::intent::{Change, Step};
use crate::format::quota::{Charge, Key, MAX_VALUE, USED};
use crate::latest::Snapshot;
use crate::structures::quota::QuotaTable;
use crate::structures::xattrs;

/// How far the use of space and of inodes moves, for each key.
pub(super) struct UseChanges<P: Platform>(Map<P, u64, [i64; 2]>);

impl<P: Platform> UseChanges<P> {
    /// Room for so many `inodes`, each of which may leave three keys for three others.
    pub(super) fn new(inodes: usize) -> Result<Self> {
        Map::new(inodes.saturating_mul(6)).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes in one inode, before its twin flips.
    #[inline(never)]
    pub(super) fn add<M: Media>(&mut self, device: &Reader<M, P>, snapshot: &Snapshot) -> Result {
        let charge = |inode: &Inode| Charge::of(inode, xattrs::len(device, inode.xattrs));
        let old = match snapshot.pending.born {
            true => None,
            false => charge(
                &device
                    .inode(snapshot.ino)?
                    .ok_or(Damage::Inode.at(snapshot.ino.offset()))?
                    .inode,
            ),
        };
        let new = (!snapshot.pending.died)
            .then(|| charge(&snapshot.inode))
            .flatten();
        if old == new {
            return Ok(());
        }
        for (charge, sign) in [(old, -1i64), (new, 1)] {
            let Some(Charge { keys, amounts }) = charge else {
                continue;
            };
            for key in keys {
                for (moved, amount) in self.0.entry(key.0)?.iter_mut().zip(amounts) {
                    *moved = moved.saturating_add(sign.saturating_mul(amount as i64));
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn plan<M: Media>(&self, device: &Reader<M, P>, intents: &mut Intents<P>) -> Result {
        let mut changed = self
            .0
            .entries()
            .iter()
            .filter(|(_, moved)| *moved != [0; 2])
            .peekable();
        if changed.peek().is_none() {
            return Ok(());
        }
        let table = QuotaTable::open(device)?;
        for &(key, moved) in changed {
            let record = table.find(Key(key))?;
            for (word, moved) in USED.into_iter().zip(moved).filter(|&(_, moved)| moved != 0) {
                let place = record.word(word);
                let used = table.value(place)?;
                let [old, new] = [used, used.saturating_add_signed(moved).min(MAX_VALUE)]
                    .map(|it| place.seal(device.salt(), it));
                intents.push(
                    Step::Link,
                    Change::Word {
                        at: place.at,
                        old,
                        new,
                    },
                )?;
            }
        }
        Ok(())
    }
}
