// SPDX-License-Identifier: GPL-2.0

//! The new page of each slot that is [replacing](Turn::Replacing) its old one in this epoch.

use super::reader::Reader;
use crate::base::collections::Map;
use crate::base::{
    BriefLock, Damage, Error, LockClass, Media, Mutex, Offset, Page, Platform, Result,
};
use crate::format::slot::{Pointer, Turn};

/// The most slots that can wait for a batch.
const ROOM: usize = 2048;

/// By slot. It has no memory until it is first used.
type Replacements<P> = BriefLock<P, Map<P, Offset, Page>>;

pub(super) fn empty<P: Platform>() -> Result<Replacements<P>> {
    P::brief(LockClass::Replacements, Map::new(0)?)
}

impl<M: Media, P: Platform> Reader<M, P> {
    /// Notes the new page of each of some settled slots, before they say that they have one. Tells whether
    /// there was room.
    pub(crate) fn note_replacements(
        &self,
        slots: impl Iterator<Item = (Offset, Page)> + Clone,
    ) -> Result<bool> {
        let table = self.replacements.as_ref().ok_or(Error::ReadOnly)?;
        let mut pages = table.lock();
        if pages.capacity() == 0 {
            drop(pages);
            let mut larger = Map::new(ROOM)?;
            pages = table.lock();
            if pages.capacity() == 0 {
                core::mem::swap(&mut *pages, &mut larger);
            }
            drop(pages);
            drop(larger);
            pages = table.lock();
        }
        if pages.entries().len().saturating_add(slots.clone().count()) > ROOM {
            return Ok(false);
        }
        for (slot, page) in slots {
            *pages.entry(slot)? = page;
        }
        Ok(true)
    }

    /// Forgets those of `slots`, unless a later call has noted another page there.
    pub(crate) fn forget_replacements(&self, slots: impl Iterator<Item = (Offset, Page)>) {
        if let Some(mut pages) = self.replacements.as_ref().map(|table| table.lock()) {
            for (slot, page) in slots {
                if pages.get(slot) == Some(&page) {
                    pages.remove(slot);
                }
            }
        }
    }

    /// The new page of `slot`, which was seen to be replacing its old one. None if a batch has settled it since.
    #[cold]
    pub(crate) fn replacement(&self, slot: Offset) -> Result<Option<Page>> {
        let pages = self.replacements.as_ref().map(|table| table.lock());
        // A batch stores into the slot before it takes this lock.
        match self.pointer(slot)? {
            Pointer::Pending {
                turn: Turn::Replacing,
                ..
            } => {
                let page = pages.and_then(|pages| pages.get(slot).copied());
                page.map(Some).ok_or(Damage::FileMap.at(slot))
            }
            _ => Ok(None),
        }
    }
}
