// SPDX-License-Identifier: GPL-2.0

//! What one call in a coffer knows of the world outside.

use std::sync::atomic::AtomicBool;

use pmfs_core::coffer::Boundary;
use pmfs_core::{Ino, Stat};

pub(crate) struct Within {
    pub(crate) boundary: Boundary,
    /// The coffer's directory.
    pub(crate) dir: Stat,
    /// The nested root, which stands in its place.
    pub(crate) root: Ino,
    /// The call has synced something, so the path to the coffer must be durable too.
    pub(crate) has_synced: AtomicBool,
}

impl Within {
    pub(crate) fn shown_ino(&self, ino: Ino) -> Ino {
        match ino == self.root {
            true => self.dir.ino,
            false => Boundary::shown_ino(self.boundary.number, ino),
        }
    }

    pub(crate) fn show(&self, stat: Stat) -> Stat {
        match stat.ino == self.root {
            true => Boundary::show_root(self.dir, &stat),
            false => Stat {
                parent: self.shown_ino(stat.parent),
                ..self.boundary.show(stat)
            },
        }
    }
}
