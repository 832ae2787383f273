// SPDX-License-Identifier: GPL-2.0

//! The outer volume, and those of its coffers that are in use.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pmfs_core::coffer::Boundary;
use pmfs_core::{Error::Stale, Handle, Ino, Media, Platform};

use super::mounted::{Coffer, Use};
use super::node::Node;
use crate::error::{Error, Result};
use crate::files::Files;

/// Past so many, the mount of a coffer ends that of the one that has been idle longest.
const MOST_MOUNTED: usize = 64;

struct Table<M: Media, P: Platform> {
    /// By their directories.
    mounted: HashMap<Ino, Arc<Coffer<M, P>>>,
    /// The directory of each coffer that has been met, by its number.
    dirs: HashMap<u64, Ino>,
    uses: u64,
}

impl<M: Media, P: Platform> Table<M, P> {
    fn get(&mut self, dir: Ino) -> Option<Arc<Coffer<M, P>>> {
        self.uses += 1;
        let coffer = self.mounted.get(&dir)?;
        coffer.last_use.store(self.uses, Relaxed);
        Some(coffer.clone())
    }

    fn make_room(&mut self) -> Result {
        let is_spare = |it: &&Arc<Coffer<M, P>>| {
            Arc::strong_count(it) == 1 && it.is_sound() && !it.is_unmade()
        };
        let spare = self.mounted.values().filter(is_spare);
        let Some(oldest) = spare.min_by_key(|it| it.last_use.load(Relaxed)) else {
            return Ok(());
        };
        // One that turns out damaged has that on its record, and stays to be read-only.
        match oldest.unmount(&|_| ()) {
            Ok(()) if oldest.is_sound() => _ = self.mounted.remove(&oldest.dir.ino()),
            Ok(()) | Err(Error::Contained { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// A mounted volume with all that lies in its coffers.
///
/// The calls that take `failed` give it the errors that are no caller's.
pub struct Tree<M: Media, P: Platform> {
    pub(super) outer: Arc<Files<M, P>>,
    table: Mutex<Table<M, P>>,
    platform: Box<dyn Fn() -> P + Send + Sync>,
    secret: u64,
    pub(super) root: Ino,
}

impl<M: Media, P: Platform> Tree<M, P> {
    /// Each nested volume gets a `platform`, and the [`secret`](pmfs_core::Config::secret).
    pub fn new(
        outer: Files<M, P>,
        platform: impl Fn() -> P + Send + Sync + 'static,
        secret: u64,
    ) -> Self {
        Self {
            root: outer.volume.superblock().root(),
            outer: Arc::new(outer),
            table: Mutex::new(Table {
                mounted: HashMap::new(),
                dirs: HashMap::new(),
                uses: 0,
            }),
            platform: Box::new(platform),
            secret,
        }
    }

    /// The outer volume, in which a coffer shows its vault.
    pub fn outer(&self) -> &Files<M, P> {
        &self.outer
    }

    /// The root directory.
    pub fn root(&self) -> Result<Node<'_, M, P>> {
        let root = self.outer.adopt(self.outer.volume.root()?);
        Ok(Node::outer(self, root))
    }

    /// Opens an inode by a number that this tree has shown.
    #[inline]
    pub fn open(&self, ino: Ino) -> Result<Node<'_, M, P>> {
        match Boundary::split_ino(ino) {
            None => Ok(Node::outer(self, self.outer.open(ino)?)),
            Some((number, ino)) => self.open_nested(number, ino),
        }
    }

    #[inline(never)]
    fn open_nested(&self, number: u64, ino: Ino) -> Result<Node<'_, M, P>> {
        let mut table = self.table();
        let dir = *table.dirs.get(&number).ok_or(Stale)?;
        let mounted = table.get(dir);
        drop(table);
        let coffer = mounted.map_or_else(|| self.coffer(&*self.outer.open(dir)?), Ok)?;
        if ino == coffer.root {
            return Err(Stale.into());
        }
        let inner = coffer.with(ino, Use::Look, |file| coffer.hold(file))?;
        Ok(Node::inner(self, inner))
    }

    fn table(&self) -> MutexGuard<'_, Table<M, P>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The coffer whose directory is `dir`.
    #[inline(never)]
    pub(super) fn coffer(&self, dir: &Handle<P>) -> Result<Arc<Coffer<M, P>>> {
        let mut table = self.table();
        if let Some(coffer) = table.get(dir.ino()) {
            return Ok(coffer);
        }
        // It has been removed since the caller looked, which is no damage.
        if !dir.is_coffer() {
            return Err(pmfs_core::Error::NotFound.into());
        }
        if table.mounted.len() >= MOST_MOUNTED {
            table.make_room()?;
        }
        // A nested volume's keys are known to its owner, so it must not give away another's secret.
        let secret = P::siphash([self.secret, table.uses], b"coffer");
        let coffer = Arc::new(Coffer::mount(&self.outer, dir, (self.platform)(), secret)?);
        coffer.last_use.store(table.uses, Relaxed);
        table.dirs.insert(coffer.number, dir.ino());
        table.mounted.insert(dir.ino(), coffer.clone());
        Ok(coffer)
    }

    /// Lets go of the coffers that have been removed and that nothing is open in, and lists the others.
    pub(super) fn sweep(&self) -> Vec<Arc<Coffer<M, P>>> {
        let Table { mounted, dirs, .. } = &mut *self.table();
        mounted.retain(|_, coffer| {
            let is_gone = coffer.is_unmade() && Arc::strong_count(coffer) == 1;
            if is_gone {
                dirs.remove(&coffer.number);
            }
            !is_gone
        });
        mounted.values().cloned().collect()
    }

    /// [`Volume::work`](pmfs_core::Volume::work) for every volume.
    pub fn work(&self, is_due: bool, failed: impl Fn(Error)) {
        let outer = &self.outer.volume;
        outer.work(is_due, |error| failed(error.into()));
        for coffer in self.sweep() {
            coffer.work(is_due, &failed);
        }
    }

    /// Makes everything durable, and gives back the space of deleted files.
    pub fn sync(&self, failed: impl Fn(Error)) -> Result {
        let each = self.sweep().into_iter().map(|coffer| coffer.sync(&failed));
        let nested = each.fold(Ok(()), Result::and);
        let outer = &self.outer.volume;
        outer.sync_and_reap(|error| failed(error.into()))?;
        nested
    }

    /// Makes everything durable and marks each volume clean. Nothing is open.
    pub fn unmount(&self, failed: impl Fn(Error)) -> Result {
        let coffers = std::mem::take(&mut self.table().mounted);
        let each = coffers.into_values().map(|coffer| coffer.unmount(&failed));
        let nested = each.fold(Ok(()), Result::and);
        self.outer.volume.set_read_only(true)?;
        nested
    }
}
