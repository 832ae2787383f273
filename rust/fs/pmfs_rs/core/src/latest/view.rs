// SPDX-License-Identifier: GPL-2.0

//! The parts of the latest view, and what the layers above may have of them.

use super::attempt::Attempt;
use super::cache::InodeCache;
use super::condition::MountState;
use super::edit::Edit;
use super::inode::InodeState;
use super::locked::Locked;
use super::queue::{Queue, Queued};
use super::record::{weight, Record};
use super::transaction::Transaction;
use crate::base::collections::Stack;
use crate::base::{Damage, Media, Offset, Platform, Result};
use crate::device::{Device, Reader};
use crate::format::layout::state;
use crate::space::{Allocator, FreeSpace, Need, Regions};

/// Gives access to the device itself, and takes batches from the queue. Only the maker of a
/// [`Latest`] gets one, and no call does.
#[derive(Clone, Copy)]
pub(crate) struct Key(());

pub(crate) struct Latest<M: Media, P: Platform> {
    pub(super) device: Device<M, P>,
    pub(crate) platform: P,
    pub(crate) space: FreeSpace<P>,
    pub(crate) inodes: InodeCache<P>,
    pub(crate) queue: Queue<P>,
    pub(crate) state: MountState<P>,
    /// The most pages of a map that are freed by one record and not by the reaper.
    small_map: u64,
}

impl<M: Media, P: Platform> Latest<M, P> {
    /// A view that is read-only for now, whose batches are closed at a weight of `len`.
    #[inline(always)]
    pub(crate) fn new(
        device: Device<M, P>,
        platform: P,
        len: usize,
        secret: u64,
    ) -> Result<(Self, Key)> {
        let regions = Regions::new(device.pages(), platform.cpus());
        let inodes = device.sealed(state::INODES, Damage::State).unwrap_or(0);
        let latest = Self {
            space: FreeSpace::new(&device, platform.cpus(), regions, secret)?,
            inodes: InodeCache::new(len / 8, regions)?,
            queue: Queue::new(len, inodes)?,
            state: MountState::new()?,
            small_map: (len / 32).min(weight::LARGEST_MAP) as u64,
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
    pub(crate) fn allocate_queue(&self, _: Key, len: usize) -> Result {
        self.queue.allocate(len)
    }

    /// See [`Queue::take`].
    pub(crate) fn take_batch(
        &self,
        _: Key,
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Record>,
    ) -> Result {
        self.queue.take(inodes, records)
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

    #[inline]
    pub(crate) fn begin(&self) -> Attempt<Transaction<'_, P>> {
        self.begin_rename(false)
    }

    /// A batch moves at most one directory to another parent.
    #[inline]
    pub(crate) fn begin_rename(&self, moves_directory: bool) -> Attempt<Transaction<'_, P>> {
        Transaction::begin(&self.queue, &self.state, &self.platform, moves_directory)
    }

    /// A transaction for a change that needs no record. An inode that is in the open batch already
    /// does not touch the queue.
    #[inline]
    pub(crate) fn edit<'l>(&self, locked: &'l mut Locked<'_, P>) -> Attempt<Edit<'l, P>> {
        if !self.queue.holds(locked) {
            return Ok(self.begin()?.join(locked));
        }
        let mut edit = Edit::of(locked);
        edit.note_more_than_times();
        Ok(edit)
    }

    /// Like [`edit`](Self::edit), for a change that `fdatasync` need not wait for.
    #[inline]
    pub(crate) fn edit_times<'l>(&self, locked: &'l mut Locked<'_, P>) -> Attempt<Edit<'l, P>> {
        let data_batch = locked.data_batch;
        let edit = self.edit(locked)?;
        edit.state.data_batch = data_batch;
        Ok(edit)
    }

    /// Stores a word of a change whose records are already queued, and so cannot be taken back.
    #[inline]
    pub(super) fn publish(&self, at: Offset, word: u64) {
        if let Err(error) = self.device.media().store(at, word) {
            self.state.fail(error);
        }
    }
}
