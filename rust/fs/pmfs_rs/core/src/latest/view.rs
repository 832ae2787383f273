// SPDX-License-Identifier: GPL-2.0

//! The parts of the latest view, and what the layers above may have of them.

use core::sync::atomic::{AtomicBool, Ordering};

use super::accounts::Accounts;
use super::cache::InodeCache;
use super::condition::MountState;
use super::inode::{CachedInode, InodeState};
use super::lane::Queued;
use super::limits::Limits;
use super::logging::Logger;
use super::queue::Queue;
use super::record::{weight, Owned};
use crate::base::collections::Stack;
use crate::base::{Damage, Media, Offset, Platform, Result, CHUNK_PAGES};
use crate::device::{Decode as _, Device, Reader};
use crate::format::layout::state;
use crate::space::{Allocator, FreeSpace, Need, Regions};

/// Gives access to the device itself, and takes batches from the queue. Only the maker of a
/// [`Latest`] gets one, and no call does.
#[derive(Clone, Copy)]
pub(crate) struct Key(());

pub(crate) struct Latest<M: Media, P: Platform> {
    pub(super) device: Device<M, P>,
    pub(crate) platform: P,
    pub(crate) space: P::Pinned<FreeSpace<P>>,
    pub(crate) inodes: InodeCache<P>,
    pub(crate) queue: P::Pinned<Queue<P>>,
    pub(crate) state: MountState<P>,
    /// The most pages of a map that are freed by one record and not by the reaper.
    small_map: u64,
    /// See [`FileData`](super::data::FileData).
    pub(super) has_loose_data: AtomicBool,
    pub(super) logger: Logger<P>,
    /// None unless the volume has quotas.
    pub(crate) accounts: Option<P::Pinned<Accounts<P>>>,
}

impl<M: Media, P: Platform> Latest<M, P> {
    /// A view that is read-only for now, whose queue has at most `len` places.
    #[inline(always)]
    pub(crate) fn new(
        device: Device<M, P>,
        platform: P,
        len: usize,
        secret: u64,
        has_quotas: bool,
    ) -> Result<(Self, Key)> {
        let regions = Regions::new(device.pages(), platform.cpus());
        let inodes = device.sealed(state::INODES, Damage::State).unwrap_or(0);
        let chunks = device.pages().div_ceil(CHUNK_PAGES);
        // A call log has the inodes of one lane.
        let lanes = device.media().call_log().map_or(platform.cpus(), |_| 1);
        let limits = Limits::new(len, lanes, chunks, device.media().is_quick());
        let latest = Self {
            space: FreeSpace::new(&device, platform.cpus(), regions, secret)?,
            inodes: InodeCache::new(len / 8, regions)?,
            queue: Queue::<P>::new(limits, inodes)?,
            state: MountState::new()?,
            small_map: (len / 32).min(weight::LARGEST_MAP) as u64,
            has_loose_data: AtomicBool::new(false),
            logger: Logger::new(&device)?,
            accounts: has_quotas.then(Accounts::<P>::new).transpose()?,
            device,
            platform,
        };
        Ok((latest, Key(())))
    }

    #[inline(always)]
    pub(crate) fn reader(&self) -> &Reader<M, P> {
        &self.device
    }

    #[inline(always)]
    pub(crate) fn device(&self, _: Key) -> &Device<M, P> {
        &self.device
    }

    /// See [`Queue::allocate`].
    pub(crate) fn allocate_queue(&self, _: Key) -> Result {
        self.queue.allocate()
    }

    /// See [`Queue::take`].
    pub(crate) fn take_part(
        &self,
        _: Key,
        (batch, lane): (u64, u8),
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Owned>,
    ) -> Result<u64> {
        if self.logs_calls() {
            drop(self.logger.lock());
        }
        self.queue.take((batch, lane), inodes, records)
    }

    /// Whether it has a [call log](crate::format::call_log).
    #[inline(always)]
    pub(crate) fn logs_calls(&self) -> bool {
        self.device.media().call_log().is_some()
    }

    /// See [`Logger::retire`].
    #[inline(always)]
    pub(crate) fn retire_calls(&self, _: Key, batch: u64) {
        if let Some(log) = self.device.media().call_log() {
            self.logger.retire(log, batch);
        }
    }

    /// Whether anything but appends has been drained and may not be durable. The caller then flushes
    /// the device.
    pub(crate) fn take_loose_data(&self, _: Key) -> bool {
        self.has_loose_data.swap(false, Ordering::SeqCst)
    }

    #[inline]
    pub(crate) fn allocator(&self, need: Need) -> Allocator<'_, M, P> {
        Allocator::new(&self.space, &self.device, &self.platform, need)
    }

    /// Whether one record can free the whole map.
    #[inline]
    pub(crate) fn has_small_map(&self, state: &InodeState) -> bool {
        state.inode.pages <= self.small_map || state.inode.root.page.is_none()
    }

    /// Whether other places may name pages of `file` too. Nothing in a coffer is shared.
    #[inline(always)]
    pub(crate) fn shares(&self, file: &CachedInode) -> bool {
        file.shares.load(Ordering::SeqCst) && !self.device.superblock().is_nested()
    }

    /// The pages that come free with the map of `file`, whatever others do.
    #[inline(always)]
    pub(super) fn own_pages(&self, file: &CachedInode, pages: u64) -> u64 {
        if self.shares(file) {
            0
        } else {
            pages
        }
    }

    /// Whether the open batch makes this inode.
    pub(super) fn is_newborn(&self, state: &InodeState) -> bool {
        state.place.stamp.batch() == self.queue.open_batch()
            && self
                .queue
                .with_copy(&state.place, |copy| copy.snapshot.pending.born)
                == Some(true)
    }

    /// Stores a word in a transaction, which cannot be taken back.
    #[inline]
    pub(super) fn publish(&self, at: Offset, word: u64) {
        if let Err(error) = self.device.media().store(at, word) {
            self.state.fail(error);
        }
    }
}
