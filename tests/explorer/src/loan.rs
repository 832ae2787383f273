// SPDX-License-Identifier: GPL-2.0

//! Hands a volume from the kernel to a borrower and back, as the module and the library do.

use std::collections::BTreeMap;
use std::sync::Arc;

use pmfs_core::format::call_log::Left;
use pmfs_core::{coffer, Kind, Result};

use crate::driver::Driver;
use crate::script::{Action, Control, Edit, Move};
use crate::sim::cpu::elsewhere;
use crate::sim::platform::Machine;
use crate::sim::shared::{OpenFile, Shared, Sharing};
use crate::sim::Device;
use crate::tag::Tag;

/// Commits what a borrower has left.
pub fn take_back(device: &Device, shared: &Shared) -> Result {
    let (notes, finished) = (&shared.notes(), shared.finished);
    coffer::take_back::<Machine>(device, Left { notes, finished })
}

impl Driver {
    /// Mounts `device` read-only, with the files that were `held` at the end of the last mount.
    pub fn take_over(device: &Device, continues: bool, held: &[OpenFile]) -> Result<Self> {
        let config = coffer::config(0, continues);
        let core = Arc::new(coffer::mount(device.clone(), Machine::new(2), config)?);
        let mut driver = Self {
            open: BTreeMap::new(),
            lends: false,
            core,
        };
        for (name, ino, generation) in held {
            let file = driver.hold(driver.core.reopen(*ino, *generation))?;
            driver.open.insert(name.clone(), file);
        }
        Ok(driver)
    }

    fn held(&self) -> Vec<OpenFile> {
        let files = self.open.iter();
        files
            .map(|(name, file)| (name.clone(), file.ino(), file.generation()))
            .collect()
    }

    /// Drops the mount with no further store, and goes on in the same epoch with one of `device`.
    fn hand_to(&mut self, device: &Device) -> Result {
        self.core.shut_down();
        let next = Self::take_over(device, true, &self.held())?;
        (self.open, self.core) = (next.open, next.core);
        elsewhere(|| self.core.set_read_only(false))
    }

    /// Begins a loan, unless there is one.
    pub fn lend(&mut self) -> Result {
        let device = self.core.media().clone();
        if device.is_borrowers() {
            return Ok(());
        }
        self.core.keep_orphans();
        self.core.set_read_only(true)?;
        device.share(Sharing::Held(self.held()));
        device.share(Sharing::Lent);
        self.hand_to(&device.borrowed_if(true))
    }

    /// Ends the loan, if there is one.
    pub fn recall(&mut self) -> Result {
        if !self.core.media().is_borrowers() {
            return Ok(());
        }
        let device = self.core.media().clone().borrowed_if(false);
        let shared = device.shared();
        device.share(Sharing::Recalled);
        elsewhere(|| take_back(&device, &shared))?;
        self.hand_to(&device)
    }

    /// Whether a borrower makes this call itself.
    pub fn serves(&self, action: &Action) -> bool {
        match action {
            Action::Make { path, kind, len } => match kind {
                Kind::File | Kind::Directory => *len == 0 && !path.starts_with('#'),
                kind => *kind == Kind::Symlink,
            },
            Action::Rename(how, from, _) => {
                let is_dir = self
                    .resolve(from)
                    .is_ok_and(|it| it.kind() == Kind::Directory);
                *how == Move::Plain && !is_dir
            }
            Action::Edit(edit, ..) => matches!(edit, Edit::Write | Edit::Allocate { .. }),
            Action::Shift(..)
            | Action::Clone(..)
            | Action::Snapshot(..)
            | Action::Xattr(..)
            | Action::Hint(..) => false,
            Action::Control(control) => {
                matches!(control, Control::Sync | Control::Seal | Control::Persist)
            }
            Action::Link(..) | Action::Remove(_) | Action::Open(..) | Action::Close(_) => true,
            Action::Truncate(..) | Action::Chmod(_) | Action::Fsync(..) => true,
        }
    }

    /// Makes a call as the borrower, and then does the work that the core has asked for.
    pub(crate) fn serve(&mut self, action: &Action, tag: Tag) -> Result<Option<u64>> {
        self.lend()?;
        let device = self.core.media().clone();
        device.share(Sharing::Entered);
        if let Action::Close(name) = action {
            let others = self.held().into_iter().filter(|file| file.0 != *name);
            device.share(Sharing::Held(others.collect()));
        }
        let mut outcome = self.dispatch(action, tag);
        // A script says when its sealed batches are to run.
        if self.core.platform().take_wakeup() && *action != Action::Control(Control::Seal) {
            self.core.work(false, |error| outcome = Err(error));
        }
        device.share(Sharing::Returned);
        if matches!(action, Action::Open(..)) {
            device.share(Sharing::Held(self.held()));
        }
        outcome
    }
}
