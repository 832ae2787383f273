// SPDX-License-Identifier: GPL-2.0

//! Opening an inode, its attributes, and letting go of it.

use super::context::Calls;
use super::retry::retry;
use crate::base::{Attrs, Damage, Error, Ino, Kind, Media, Platform, Result, Stat};
use crate::device::Decode as _;
use crate::latest::{delete, Handle, InodeRef, Latest, Locked};
use crate::structures::blob;

/// Pins inode `ino`, whatever its state.
pub(crate) fn pin<M: Media, P: Platform>(latest: &Latest<M, P>, ino: Ino) -> Result<InodeRef<P>> {
    let device = latest.reader();
    latest
        .inodes
        .pin(device, ino, || device.inode(ino)?.ok_or(Error::Stale))
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// The root directory.
    pub fn root(&self) -> Result<Handle<P>> {
        let ino = self.latest.reader().superblock().root();
        match self.open(ino, None) {
            Ok(root) if root.kind() == Kind::Directory && root.inode.parent() == ino => {
                return Ok(root)
            }
            Ok(other) => self.release(&other),
            Err(Error::Stale) => {}
            Err(error) => return Err(error),
        }
        Err(Damage::Inode.at(ino.offset()))
    }

    /// Opens an inode by its number, which may come from anywhere.
    pub fn open(&self, ino: Ino, generation: Option<u32>) -> Result<Handle<P>> {
        self.open_if(ino, generation, false)
    }

    /// Opens an inode that was in use at the end of the last mount, even if it has no name. That keeps it
    /// from the reaper only if this mount has not been writable yet.
    pub fn reopen(&self, ino: Ino, generation: u32) -> Result<Handle<P>> {
        self.open_if(ino, Some(generation), true)
    }

    fn open_if(&self, ino: Ino, generation: Option<u32>, was_used: bool) -> Result<Handle<P>> {
        self.begin_read()?;
        let inode = pin(&self.latest, ino)?;
        {
            let state = inode.read();
            let same =
                generation.is_none_or(|generation| generation == inode.identity.generation.get());
            let is_used = was_used && !state.inode.borrows || inode.users() > 0;
            if same && !inode.is_going() && (state.links > 0 || is_used) {
                return Ok(Handle::new(inode.clone()));
            }
        }
        self.latest.inodes.unpin(&inode);
        Err(Error::Stale)
    }

    /// Gives up a handle. The last one to an inode with no name deletes it. Further calls with
    /// the same handle do nothing.
    pub fn release(&self, handle: &Handle<P>) {
        self.latest.reader().refresh();
        self.let_go(handle);
    }

    #[inline(always)]
    pub(super) fn let_go(&self, handle: &Handle<P>) {
        if !handle.mark_released() {
            return;
        }
        let inode = &handle.inode;
        let deleted = retry(self, || {
            let mut locked = Locked::new(inode);
            let is_last = locked.links == 0 && inode.users() == 1 && !inode.is_dead();
            if is_last {
                delete(&self.latest, &mut locked)?;
            }
            handle.leave();
            Ok(())
        });
        if let Err(error) = deleted {
            // It stays on the orphan list for the next writable mount.
            handle.leave();
            if matches!(error, Error::Corrupt { .. } | Error::Io { .. }) {
                self.latest.state.fail(error);
            }
        }
        self.latest.inodes.unpin(inode);
    }

    /// [`stat`](Self::stat), unless that would have to wait. The handle may have been released.
    #[inline(always)]
    pub fn try_stat(&self, handle: &Handle<P>) -> Option<Stat> {
        handle
            .inode
            .try_read()
            .map(|state| handle.inode.stat(&state))
    }

    /// The inode as it is now.
    pub fn stat(&self, handle: &Handle<P>) -> Stat {
        handle.inode.stat(&handle.inode.read())
    }

    /// What `pick` takes from that. The rest is not copied.
    #[inline(always)]
    pub fn with_stat<T>(&self, handle: &Handle<P>, pick: impl FnOnce(&Stat) -> T) -> T {
        pick(&handle.inode.stat(&handle.inode.read()))
    }

    /// Changes an inode's attributes.
    pub fn set_attrs(&self, handle: &Handle<P>, change: impl Fn(&mut Attrs)) -> Result {
        self.begin_change()?;
        self.give_coffer(handle, &change)?;
        retry(self, || {
            let mut locked = Locked::new(&handle.inode);
            let _grant = self.latest.grant_transfer(&locked, None, &change)?;
            self.latest.edit(&mut locked, |edit| {
                let old = edit.inode.attrs;
                change(edit.attrs());
                edit.set_only_times(edit.inode.attrs.differs_only_in_times(&old));
            })
        })
    }

    /// Copies a symlink's target to the start of `into`, and returns its length.
    pub fn read_link(&self, handle: &Handle<P>, into: &mut [u8]) -> Result<usize> {
        self.begin_read()?;
        if handle.kind() != Kind::Symlink {
            return Err(Error::Invalid);
        }
        let (state, device) = (handle.inode.read(), self.latest.reader());
        let damaged = Damage::Blob.at(handle.ino().offset());
        let target = blob::at(device, state.inode.target())?;
        if u64::from(target.len) != state.inode.size {
            return Err(damaged);
        }
        let into = into.get_mut(..target.len as usize).ok_or(Error::Range)?;
        blob::load(device, target, into)?;
        if into.contains(&0) {
            return Err(damaged);
        }
        Ok(into.len())
    }
}
