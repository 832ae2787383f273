// SPDX-License-Identifier: GPL-2.0

//! The net effect of a batch on the list of orphans: the inodes that the next mount must free or
//! trim. Only batches change the list, so calls never meet on it.

use super::intents::Intents;
use crate::base::collections::Map;
use crate::base::{Damage, Ino, Media, Offset, Platform, Result};
use crate::device::{Decode as _, Reader};
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_NEXT, ORPHAN_PREV};
use crate::format::intent::Step;
use crate::format::layout::state;
use crate::format::marks::Class;

/// Whether `ino` is on the list.
#[inline]
pub(super) fn is_listed<M: Media, P: Platform>(device: &Reader<M, P>, ino: Ino) -> Result<bool> {
    Ok(device.sealed(ino.offset() + ORPHAN_PREV, Damage::Orphans)? != 0)
}

/// The list's words that change, each with its old and new value.
pub(super) struct OrphanChanges<P: Platform>(Map<P, Offset, [u64; 2]>);

impl<P: Platform> OrphanChanges<P> {
    pub(super) fn new(inodes: usize) -> Result<Self> {
        Map::new(inodes.saturating_mul(4)).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    fn get<M: Media>(&self, device: &Reader<M, P>, at: Offset) -> Result<u64> {
        match self.0.get(at) {
            Some([_, new]) => Ok(*new),
            None => device.sealed(at, Damage::Orphans),
        }
    }

    /// Changes the word at `at`, which must hold `expected`.
    fn swap<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        at: Offset,
        expected: u64,
        new: u64,
    ) -> Result {
        if self.get(device, at)? != expected {
            return Err(Damage::Orphans.at(at));
        }
        let old = self.0.get(at).map_or(expected, |[old, _]| *old);
        *self.0.entry(at)? = [old, new];
        Ok(())
    }

    /// The offset of a field of the inode whose number the list holds.
    fn field<M: Media>(device: &Reader<M, P>, number: u64, field: u64) -> Result<Offset> {
        let at = Ino(number).offset();
        let sound = device.in_pool(at) && Class::INODE.bit(at).is_some();
        sound.then_some(at + field).ok_or(Damage::Orphans.at(at))
    }

    /// Takes `ino` off the list if it is on it, and otherwise puts it on.
    pub(super) fn toggle<M: Media>(&mut self, device: &Reader<M, P>, ino: Ino) -> Result {
        match self.get(device, ino.offset() + ORPHAN_PREV)? {
            0 => self.insert(device, ino),
            prev => self.remove(device, ino, prev),
        }
    }

    fn insert<M: Media>(&mut self, device: &Reader<M, P>, ino: Ino) -> Result {
        let first = self.get(device, state::ORPHANS)?;
        if first != 0 {
            self.swap(
                device,
                Self::field(device, first, ORPHAN_PREV)?,
                FIRST_ORPHAN,
                ino.0,
            )?;
        }
        self.swap(device, ino.offset() + ORPHAN_NEXT, 0, first)?;
        self.swap(device, ino.offset() + ORPHAN_PREV, 0, FIRST_ORPHAN)?;
        self.swap(device, state::ORPHANS, first, ino.0)
    }

    fn remove<M: Media>(&mut self, device: &Reader<M, P>, ino: Ino, prev: u64) -> Result {
        let next = self.get(device, ino.offset() + ORPHAN_NEXT)?;
        let before = match prev {
            FIRST_ORPHAN => state::ORPHANS,
            _ => Self::field(device, prev, ORPHAN_NEXT)?,
        };
        self.swap(device, before, ino.0, next)?;
        if next != 0 {
            self.swap(device, Self::field(device, next, ORPHAN_PREV)?, ino.0, prev)?;
        }
        self.swap(device, ino.offset() + ORPHAN_NEXT, next, 0)?;
        self.swap(device, ino.offset() + ORPHAN_PREV, prev, 0)
    }

    pub(super) fn plan<M: Media>(&self, device: &Reader<M, P>, intents: &mut Intents<P>) -> Result {
        // After the twins have flipped: until then, a new orphan's map still belongs to its file.
        let mut words = self.0.entries().iter();
        words.try_for_each(|&(at, values)| intents.sealed(device, Step::Unlink, at, values))
    }
}
