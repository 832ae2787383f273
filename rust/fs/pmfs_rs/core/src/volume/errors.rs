// SPDX-License-Identifier: GPL-2.0

//! What a mount does about an error that a call has met.

use super::mount::Volume;
use super::options::OnError;
use crate::base::{Error, Media, Mutex, Platform, Time};
use crate::latest::{Condition, Flag};

/// Damage or a failure of the device, which the front end should log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    /// What is wrong. It may be the cause of the error that was reported.
    pub cause: Error,
    /// What follows from it.
    pub response: Response,
}

/// What follows from an [`Incident`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Nothing more.
    None,
    /// Changes are refused from now on.
    ReadOnly,
    /// The front end must stop at once, as [`OnError::Panic`] asks.
    Halt,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// The error that ended its batches, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.latest.state.failure()
    }

    /// A front end passes each call's error here. Damage and failures of the device are recorded,
    /// unless the mount is read-only, and answered as [`on_error`](Self::on_error) says.
    #[cold]
    pub fn report(&self, error: Error, now: Time) -> Option<Incident> {
        let state = &self.latest.state;
        let cause = match (error, self.condition()) {
            (_, Condition::Stopped) => return None,
            (Error::Corrupt { .. } | Error::Io { .. }, _) => error,
            (Error::NotDurable, _) => state.fail(error),
            // A batch has failed on another thread, which may not have said so.
            (Error::ShutDown, Condition::Failed) => state.failure().unwrap_or(error),
            _ => return None,
        };
        let mut header = self.header.lock();
        header.errors = header.errors.saturating_add(1);
        // If even this fails, the log will say all that can be said.
        let _ = header.record(self.media(), cause, now);
        let response = match header.on_error {
            OnError::Panic => Response::Halt,
            OnError::Continue if !state.has_ended() => Response::None,
            OnError::Continue | OnError::RemountReadOnly => match state.raise(Flag::Damaged) {
                true => Response::ReadOnly,
                false => Response::None,
            },
        };
        Some(Incident { cause, response })
    }
}
