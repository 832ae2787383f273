// SPDX-License-Identifier: GPL-2.0

//! A coffer's vault, as a view of the device that gains and loses chunks.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernel::sync::Arc;
use kernel_ext::dax::Dax;
use kernel_ext::prelude::*;
use pmfs_core::coffer::{with_header, CHUNK};
use pmfs_core::format::layout::CHUNK_PAGES;
use pmfs_core::{Error as CoreError, Offset};

use super::gate::Coffer;
use crate::counters::Counters;
use crate::device::Device;
use crate::health::Checked;
use crate::mount::Mount;
use crate::Volume;

pub(crate) struct Vault {
    pub(super) mount: Arc<Mount>,
    coffer: Arc<Coffer>,
    pub(super) view: Arc<Dax>,
    /// How many chunks it has, and one more than the number of the last that it ever had.
    backed: AtomicU64,
    end: AtomicU64,
}

impl Vault {
    pub(super) fn open(mount: &Arc<Mount>, coffer: &Arc<Coffer>) -> Result<Arc<Self>> {
        let view = Dax::view(&mount.volume.media().dax, (coffer.size / CHUNK) as u32)?;
        let vault = Self {
            mount: mount.clone(),
            coffer: coffer.clone(),
            view,
            backed: AtomicU64::new(0),
            end: AtomicU64::new(0),
        };
        mount
            .volume
            .each_chunk(&coffer.file, |chunk, at| vault.place(chunk, at))
            .checked_for(mount)?;
        Ok(Arc::new(vault, GFP_KERNEL)?)
    }

    /// What the nested volume lies on.
    pub(super) fn device(self: &Arc<Self>) -> Result<Device> {
        let counters = Counters::new(self.coffer.lending.bells.clone())?;
        Ok(Device::new(self.view.clone(), counters, Some(self.clone())))
    }

    fn place(&self, chunk: u64, Offset(at): Offset) -> pmfs_core::Result {
        let had_place = self.view.set_place(chunk.saturating_mul(CHUNK), Some(at));
        if !had_place.map_err(|_| CoreError::Invalid)? {
            self.backed.fetch_add(1, Relaxed);
            self.end.fetch_max(chunk.saturating_add(1), Relaxed);
        }
        Ok(())
    }

    fn has(&self, chunk: u64) -> bool {
        self.view.place_of(chunk.saturating_mul(CHUNK)).is_some()
    }

    /// Pages that have just been allocated lie within one chunk.
    #[inline(never)]
    pub(crate) fn check_backed(&self, at: Offset) -> pmfs_core::Result {
        self.has(at.page().chunk())
            .then_some(())
            .ok_or(CoreError::Unbacked { at })
    }

    /// An error of the outer volume is that one's to answer, and must not pass for damage to the coffer.
    fn pass_on(&self, error: CoreError) -> CoreError {
        self.mount.note(error);
        match error {
            CoreError::Corrupt { .. } | CoreError::Io { .. } => CoreError::ShutDown,
            error => error,
        }
    }

    /// See [`Media::back`](pmfs_core::Media::back).
    #[inline(never)]
    pub(crate) fn back(&self, at: Offset) -> pmfs_core::Result {
        for chunk in with_header(at)
            .into_iter()
            .filter(|&chunk| !self.has(chunk))
        {
            let place = self.mount.volume.back_chunk(&self.coffer.file, chunk);
            self.place(chunk, place.map_err(|error| self.pass_on(error))?)?;
        }
        Ok(())
    }

    /// Whether the pages that the nested `volume` uses would fit in fewer chunks.
    pub(super) fn has_room_to_spare(&self, volume: &Volume) -> bool {
        let usage = volume.usage();
        let needed = usage
            .pages
            .saturating_sub(usage.free_pages)
            .div_ceil(CHUNK_PAGES);
        self.backed.load(Relaxed) > needed.saturating_add(1)
    }

    /// Gives the outer volume the chunks that hold nothing. The coffer has no visit and is not lent.
    pub(super) fn shed(&self, volume: &Volume) -> pmfs_core::Result {
        let chunks = (0..self.end.load(Relaxed)).filter(|&chunk| self.has(chunk));
        volume.shed_chunks(chunks, |chunk| {
            let at = chunk.saturating_mul(CHUNK);
            // A forged map can lead a file to pages that count as free.
            if self
                .view
                .place_of(at)
                .is_none_or(|place| self.mount.dax().is_mapped(place))
            {
                return Ok(());
            }
            self.view
                .set_place(at, None)
                .map_err(|_| CoreError::Invalid)?;
            self.backed.fetch_sub(1, Relaxed);
            self.mount
                .volume
                .return_chunk(&self.coffer.file, chunk)
                .map_err(|error| self.pass_on(error))
        })
    }
}
