// SPDX-License-Identifier: GPL-2.0

//! Space that an operation has taken and may yet have to give back.

use crate::format::layout::PAGE;
use crate::format::marks::Class;
use crate::space::{Allocator, Need, Run};
use crate::{blob, Media, Platform, Result, Volume};

/// A blob's first cell and its length. The default is no blob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Blob {
    pub(crate) at: u64,
    pub(crate) len: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) class: Class,
    pub(crate) at: u64,
}

/// What can be leased.
pub(crate) trait Leased: Copy {
    fn give_back<M: Media, P: Platform>(self, volume: &Volume<M, P>) -> Result;
}

impl Leased for Run {
    fn give_back<M: Media, P: Platform>(self, volume: &Volume<M, P>) -> Result {
        volume.space.give([self], [])
    }
}

impl Leased for Cell {
    fn give_back<M: Media, P: Platform>(self, volume: &Volume<M, P>) -> Result {
        let bit = self.class.bit(self.at).unwrap_or(0);
        volume.space.give([], [(self.class, self.at / PAGE, bit)])
    }
}

impl Leased for Blob {
    fn give_back<M: Media, P: Platform>(self, volume: &Volume<M, P>) -> Result {
        blob::each_cell(&volume.device, self, |cell| cell.give_back(volume))
    }
}

/// Goes back to the allocator when dropped, unless it has been [kept](Self::keep).
pub(crate) struct Lease<'a, M: Media, P: Platform, T: Leased> {
    volume: &'a Volume<M, P>,
    pub(crate) what: T,
}

impl<M: Media, P: Platform, T: Leased> Lease<'_, M, P, T> {
    /// The caller has queued a record that accounts for the space.
    #[inline]
    pub(crate) fn keep(self) -> T {
        core::mem::ManuallyDrop::new(self).what
    }
}

impl<M: Media, P: Platform, T: Leased> Drop for Lease<'_, M, P, T> {
    fn drop(&mut self) {
        // The device never had it marked, so at worst it is lost until the next mount.
        let _ = self.what.give_back(self.volume);
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    #[inline]
    pub(crate) fn allocator(&self) -> Allocator<'_, M, P> {
        Allocator {
            space: &self.space,
            device: &self.device,
            platform: &self.platform,
            need: Need::Growth,
        }
    }

    #[inline]
    pub(crate) fn lease<T: Leased>(&self, what: T) -> Lease<'_, M, P, T> {
        Lease { volume: self, what }
    }

    #[inline]
    pub(crate) fn lease_cell(&self, class: Class, need: Need) -> Result<Lease<'_, M, P, Cell>> {
        let allocator = Allocator {
            need,
            ..self.allocator()
        };
        Ok(self.lease(Cell {
            class,
            at: allocator.cell(class)?,
        }))
    }
}
