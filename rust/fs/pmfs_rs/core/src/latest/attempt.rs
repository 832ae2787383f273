// SPDX-License-Identifier: GPL-2.0

//! A change is attempted, waits with no lock held for whatever stalled it, and is attempted again.

use crate::base::{Error, Offset, Result};

/// Why one attempt at a change stopped.
pub(crate) enum Stall {
    Failed(Error),
    QueueFull,
    /// This slot holds a pointer that only a batch can settle.
    Unsettled(Offset),
    /// This user, group or project has no record in the table of quotas.
    NoAccount([u32; 3]),
}

impl From<Error> for Stall {
    #[inline]
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Attempt<T = ()> = Result<T, Stall>;
