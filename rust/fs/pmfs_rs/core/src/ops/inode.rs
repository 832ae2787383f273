// SPDX-License-Identifier: GPL-2.0

//! The life of an inode in memory: opening it, its attributes, and its end.

use core::sync::atomic::Ordering;

use crate::change::Attempt;
use crate::device::Stored;
use crate::node::{Node, NodeRef, State};
use crate::platform::RwLock;
use crate::queue::Record;
use crate::{blob, Attrs, Damage, Error, Handle, Ino, Kind, Media, Platform, Result, Stat, Volume};

impl<M: Media, P: Platform> Volume<M, P> {
    /// The root directory.
    pub fn root(&self) -> Result<Handle<P>> {
        let ino = self.device.superblock().root();
        match self.open(ino, None) {
            Ok(root) if root.kind() == Kind::Directory && self.stat(&root).parent == ino => {
                return Ok(root)
            }
            Ok(other) => self.release(&other),
            Err(Error::Stale) => {}
            Err(error) => return Err(error),
        }
        Err(Damage::Inode.at(ino.offset()))
    }

    /// Brings an inode that has been read from the device into memory.
    #[inline(always)]
    pub(crate) fn node_for(&self, ino: Ino, stored: &Stored) -> Result<NodeRef<P>> {
        Node::<P>::new(ino, stored, blob::len(&self.device, stored.inode.xattrs))
    }

    /// Pins inode `ino`, whatever its state.
    pub(super) fn pin(&self, ino: Ino) -> Result<NodeRef<P>> {
        self.table.pin(ino, || {
            self.node_for(ino, &self.device.inode(ino)?.ok_or(Error::Stale)?)
        })
    }

    /// Opens an inode by its number, which may come from anywhere.
    pub fn open(&self, ino: Ino, generation: Option<u32>) -> Result<Handle<P>> {
        let node = self.pin(ino)?;
        {
            let state = node.state.read();
            let in_use = node.users.load(Ordering::Relaxed) > 0;
            let same =
                generation.is_none_or(|generation| generation == node.identity.generation.get());
            if same && !node.is_going() && (state.links > 0 || in_use) {
                return Ok(Handle::new(node.clone()));
            }
        }
        self.table.unpin(&node);
        Err(Error::Stale)
    }

    /// Gives up a handle. The last one to an inode with no name deletes it. Further calls with
    /// the same handle do nothing.
    pub fn release(&self, handle: &Handle<P>) {
        if handle.released.swap(true, Ordering::AcqRel) {
            return;
        }
        let node = &handle.node;
        let is_last = |state: &State| {
            state.links == 0 && node.users.load(Ordering::Relaxed) == 1 && !node.is_dead()
        };
        let deleted = self.change(|| {
            let mut state = node.state.write(0);
            if is_last(&state) {
                self.delete(node, &mut state)?;
            }
            node.users.fetch_sub(1, Ordering::Relaxed);
            Ok(())
        });
        if let Err(error) = deleted {
            // It stays on the orphan list for the next writable mount.
            node.users.fetch_sub(1, Ordering::Relaxed);
            if matches!(error, Error::Corrupt { .. } | Error::Io { .. }) {
                self.fail(error);
            }
        }
        self.table.unpin(node);
    }

    /// Frees an inode that nothing names or uses, or leaves a large one to the reaper.
    #[inline]
    fn delete(&self, node: &NodeRef<P>, state: &mut State) -> Attempt {
        if !self.has_small_map(state) {
            if !node.is_being_reaped() {
                let pages = state.inode.pages;
                self.queue.ledger(|ledger| ledger.note_abandoned(pages));
            }
            self.want_reap();
            return Ok(());
        }
        let target = if node.kind == Kind::Symlink {
            state.inode.special
        } else {
            0
        };
        let blobs = [
            blob::at(&self.device, target)?,
            blob::at(&self.device, state.inode.xattrs)?,
        ];

        let mut entry = self.enter(false)?;
        let owner = entry.join(node, state);
        entry.ledger().note_death();
        if node.is_being_reaped() {
            entry.ledger().note_reaped(1, state.inode.pages);
        }
        self.drop_map(&mut entry, owner, node, state);
        for blob in blobs.into_iter().filter(|blob| blob.at != 0) {
            entry.push(Record::RemoveBlob(blob));
        }
        state.pending.died = true;
        node.dead.store(true, Ordering::Release);
        Ok(())
    }

    /// The inode as it is now.
    pub fn stat(&self, inode: &Handle<P>) -> Stat {
        inode.node.stat(&inode.node.state.read())
    }

    /// Changes an inode's attributes.
    pub fn set_attrs(&self, inode: &Handle<P>, edit: impl FnOnce(&mut Attrs)) -> Result {
        let (node, mut edit) = (&inode.node, Some(edit));
        self.change(|| {
            let mut state = node.state.write(0);
            let data_batch = state.data_batch;
            self.touch(node, &mut state)?;
            let old = state.inode.attrs;
            if let Some(edit) = edit.take() {
                edit(&mut state.inode.attrs);
            }
            let Attrs {
                atime,
                mtime,
                ctime,
                ..
            } = old;
            if (Attrs {
                atime,
                mtime,
                ctime,
                ..state.inode.attrs
            }) == old
            {
                state.data_batch = data_batch;
            }
            Ok(())
        })
    }

    /// Copies a symlink's target to the start of `into`, and returns its length.
    pub fn read_link(&self, inode: &Handle<P>, into: &mut [u8]) -> Result<usize> {
        if inode.kind() != Kind::Symlink {
            return Err(Error::Invalid);
        }
        let state = inode.node.state.read();
        let damaged = Damage::Blob.at(inode.ino().offset());
        let target = blob::at(&self.device, state.inode.special)?;
        if u64::from(target.len) != state.inode.size {
            return Err(damaged);
        }
        let into = into.get_mut(..target.len as usize).ok_or(Error::Range)?;
        blob::load(&self.device, target, into)?;
        if into.contains(&0) {
            return Err(damaged);
        }
        Ok(into.len())
    }
}
