// SPDX-License-Identifier: GPL-2.0

//! One coffer's nested volume, from its mount to its unmount. It is read-only until something changes it.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use pmfs_core::coffer::{self, Boundary, Owner};
use pmfs_core::Error::{Corrupt, Io, NotDurable, Overrun, ShutDown};
use pmfs_core::{Condition, Handle, Ino, Media, Platform, Stat, Volume};

use super::Within;
use crate::error::{Error, Result};
use crate::files::{now, Files, Open};

/// A coffer that is never idle gives back its empty chunks after so many rounds of the persister.
const MOST_ROUNDS_UNSHED: u32 = 16;

pub(super) struct Outer<M: Media, P: Platform>(Arc<Files<M, P>>);

impl<M: Media, P: Platform> Deref for Outer<M, P> {
    type Target = Volume<M, P>;

    fn deref(&self) -> &Volume<M, P> {
        &self.0.volume
    }
}

pub(super) type Vault<M, P> = coffer::Vault<Outer<M, P>, M, P>;

/// What a call does to the inode that it is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Look,
    /// It may move the access time.
    Read,
    Change,
}

pub(super) struct Coffer<M: Media, P: Platform> {
    files: Files<Vault<M, P>, P>,
    outer: Outer<M, P>,
    pub(super) dir: Handle<P>,
    pub(super) number: u64,
    pub(super) root: Ino,
    /// Shared by all that reaches the vault, and held alone to take chunks away. Nobody waits for the
    /// latter, so a thread can share it twice.
    gate: RwLock<()>,
    /// It has changed since the persister's last round.
    is_busy: AtomicBool,
    /// The rounds since it first changed and was not shed.
    unshed: AtomicU32,
    /// A sync of everything has failed because of it.
    has_failed_a_sync: AtomicBool,
    /// When it was last asked for, by the tree's count.
    pub(super) last_use: AtomicU64,
}

impl<M: Media, P: Platform> Drop for Coffer<M, P> {
    fn drop(&mut self) {
        self.outer.release(&self.dir);
    }
}

/// Tells damage and failures in the coffer `dir` from those of the outer volume.
fn contain(dir: Ino, error: pmfs_core::Error) -> Error {
    match error {
        Corrupt { .. } | Io { .. } | ShutDown | Overrun => Error::Contained { dir, error },
        error => Error::Core(error),
    }
}

impl<M: Media, P: Platform> Coffer<M, P> {
    pub(super) fn mount(
        outer: &Arc<Files<M, P>>,
        dir: &Handle<P>,
        platform: P,
        secret: u64,
    ) -> Result<Self> {
        let vault = Vault::open(Outer(outer.clone()), dir)?;
        let number = outer.volume.coffer_number(vault.file())?;
        let volume = coffer::mount(vault, platform, coffer::config(secret, false))
            .map_err(|error| contain(dir.ino(), error))?;
        let coffer = Self {
            root: volume.superblock().root(),
            dir: outer.volume.open(dir.ino(), None)?,
            files: Files {
                volume,
                policy: outer.policy,
            },
            outer: Outer(outer.clone()),
            number,
            gate: RwLock::default(),
            is_busy: AtomicBool::new(false),
            unshed: AtomicU32::new(0),
            has_failed_a_sync: AtomicBool::new(false),
            last_use: AtomicU64::new(0),
        };
        // Their space must not wait for the next change. If this fails, so will that.
        if coffer.files.volume.has_orphans() == Ok(true) {
            _ = coffer.begin_change();
        }
        Ok(coffer)
    }

    pub(super) fn outer(&self) -> &Files<M, P> {
        &self.outer.0
    }

    fn enter(&self) -> RwLockReadGuard<'_, ()> {
        self.gate.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn within(&self) -> Within {
        let dir = self.outer.stat(&self.dir);
        Within {
            boundary: Boundary {
                number: self.number,
                owner: Owner::of(&dir.attrs),
            },
            dir,
            root: self.root,
            has_synced: AtomicBool::new(false),
        }
    }

    fn begin_change(&self) -> pmfs_core::Result {
        self.outer.check_changeable()?;
        self.is_busy.store(true, Relaxed);
        match self.files.volume.condition() {
            Condition::ReadOnly => self.files.volume.set_read_only(false),
            _ => Ok(()),
        }
    }

    /// Answers an error of the nested volume. Damage goes on its record, and makes it read-only.
    #[cold]
    fn report(&self, error: pmfs_core::Error) -> Error {
        // Only a writable mount records anything.
        if matches!(error, Corrupt { .. } | Io { .. }) {
            _ = self.begin_change();
        }
        self.files.volume.report(error, now(), |_| ());
        contain(self.dir.ino(), error)
    }

    /// Runs a call about the nested inode `ino`.
    pub(super) fn with<T>(
        &self,
        ino: Ino,
        how: Use,
        work: impl FnOnce(&Open<'_, Vault<M, P>, P>) -> Result<T>,
    ) -> Result<T> {
        let (_entered, within) = (self.enter(), self.within());
        let done = self.files.open_within(ino, &within).and_then(|file| {
            match how {
                Use::Change => self.begin_change()?,
                Use::Read if file.is_access_due(now()) => _ = self.begin_change(),
                Use::Read | Use::Look => {}
            }
            work(&file)
        });
        let done = done.map_err(|error| match error {
            Error::Core(error) => self.report(error),
            error => error,
        })?;
        if within.has_synced.into_inner() {
            self.outer.fsync(&self.dir, false)?;
        }
        Ok(done)
    }

    /// Another hold on an inode that is open.
    pub(super) fn hold(self: &Arc<Self>, file: &Handle<P>) -> Result<Inner<M, P>> {
        Ok(Inner {
            handle: self.files.volume.open(file.ino(), None)?,
            coffer: self.clone(),
        })
    }

    /// Makes the directory an ordinary one, if the coffer is empty. Files that are open in it live on.
    pub(super) fn unmake(&self) -> Result {
        if self.with(self.root, Use::Look, |root| Ok(root.stat().size))? != 0 {
            return Err(pmfs_core::Error::NotEmpty.into());
        }
        let vault = self.files.volume.media().file();
        Ok(self.outer.unmake_coffer(&self.dir, vault, now())?)
    }

    pub(super) fn is_unmade(&self) -> bool {
        !self.dir.is_coffer()
    }

    /// Whether a new mount of it would do all that this one does.
    pub(super) fn is_sound(&self) -> bool {
        let condition = self.files.volume.condition();
        matches!(condition, Condition::Writable | Condition::ReadOnly)
    }

    /// Gives the empty chunks back, unless a call is under way.
    fn shed(&self) -> Result {
        let (volume, vault) = (&self.files.volume, self.files.volume.media().file());
        let may_change = volume.check_changeable().and(self.outer.check_changeable());
        let Some(_alone) = may_change.ok().and_then(|()| self.gate.try_write().ok()) else {
            return Ok(());
        };
        self.unshed.store(0, Relaxed);
        let mut chunks = Vec::new();
        self.outer.each_chunk(vault, |chunk, _| {
            chunks.push(chunk);
            Ok(())
        })?;
        let mut returned = Ok(());
        let shed = volume.shed_chunks(chunks.into_iter(), |chunk| {
            returned = returned.and_then(|()| self.outer.return_chunk(vault, chunk));
            Ok(())
        });
        shed.map_err(|error| self.report(error))?;
        Ok(returned?)
    }

    /// See [`Volume::work`].
    pub(super) fn work(&self, is_due: bool, failed: &dyn Fn(Error)) {
        let entered = self.enter();
        let volume = &self.files.volume;
        volume.work(is_due, |error| failed(self.report(error)));
        drop(entered);
        if !is_due {
            return;
        }
        let was_busy = self.is_busy.swap(false, Relaxed);
        if was_busy || self.unshed.load(Relaxed) > 0 {
            let rounds = self.unshed.fetch_add(1, Relaxed);
            if !was_busy || rounds >= MOST_ROUNDS_UNSHED {
                self.shed().unwrap_or_else(failed);
            }
        }
    }

    /// See [`Volume::sync_and_reap`]. Damage fails only the first, since those who sync everything may have
    /// nothing to do with this coffer.
    pub(super) fn sync(&self, failed: &dyn Fn(Error)) -> Result {
        let entered = self.enter();
        let volume = &self.files.volume;
        let synced = volume.sync_and_reap(|error| failed(self.report(error)));
        drop(entered);
        match synced {
            Ok(()) => self.shed().unwrap_or_else(failed),
            Err(error) if error == NotDurable || !self.has_failed_a_sync.swap(true, Relaxed) => {
                return Err(self.report(error))
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Commits everything and marks the volume clean. No call is under way.
    pub(super) fn unmount(&self, failed: &dyn Fn(Error)) -> Result {
        if self.is_unmade() {
            return Ok(());
        }
        let synced = self.sync(failed);
        let stopped = self.files.volume.set_read_only(true);
        synced.and(stopped.map_err(|error| self.report(error)))
    }
}

/// A hold on a nested inode.
pub(super) struct Inner<M: Media, P: Platform> {
    pub(super) coffer: Arc<Coffer<M, P>>,
    pub(super) handle: Handle<P>,
}

impl<M: Media, P: Platform> Inner<M, P> {
    pub(super) fn stat(&self) -> Stat {
        let stored = self.coffer.files.volume.stat(&self.handle);
        self.coffer.within().show(stored)
    }
}

impl<M: Media, P: Platform> Drop for Inner<M, P> {
    fn drop(&mut self) {
        let (coffer, _entered) = (&self.coffer, self.coffer.enter());
        if coffer.files.volume.stat(&self.handle).nlink == 0 {
            coffer.is_busy.store(true, Relaxed);
        }
        coffer.files.volume.release(&self.handle);
    }
}
