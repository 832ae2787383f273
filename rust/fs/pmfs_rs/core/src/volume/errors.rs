// SPDX-License-Identifier: GPL-2.0

//! What a mount does about an error that a call has met.

use core::sync::atomic::Ordering;

use super::mount::Volume;
use super::options::OnError;
use crate::base::{Error, Media, Mutex, Platform, Result, Time};
use crate::latest::{Condition, Flag};

/// What follows from an error.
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

    /// Records damage that no call has met, for fsck. Nothing else follows from it.
    pub fn record(&self, error: Error, now: Time) -> Result {
        self.error_count.fetch_add(1, Ordering::Relaxed);
        self.check_readable()?;
        let mut header = self.header.lock();
        header.is_in_use.then_some(()).ok_or(Error::ReadOnly)?;
        header.record(self.media(), error, now)
    }

    /// A front end passes each call's error here. Damage and failures of the device are given to
    /// `log`, recorded unless the mount is read-only, and answered as [`on_error`](Self::on_error) says.
    #[cold]
    pub fn report(&self, error: Error, now: Time, log: impl FnOnce(Error)) -> Response {
        let state = &self.latest.state;
        let cause = match (error, self.condition()) {
            (_, Condition::Stopped) => return Response::None,
            (Error::Corrupt { .. } | Error::Io { .. }, _) => error,
            (Error::NotDurable, _) => state.fail(error),
            // A batch has failed on another thread, which may not have said so.
            (Error::ShutDown, Condition::Failed) => state.failure().unwrap_or(error),
            _ => return Response::None,
        };
        self.error_count.fetch_add(1, Ordering::Relaxed);
        log(cause);
        // If even this fails, the log has said all that can be said.
        let _ = self.header.lock().record(self.media(), cause, now);
        match self.on_error() {
            OnError::Panic => Response::Halt,
            OnError::Continue if !state.has_ended() => Response::None,
            OnError::Continue | OnError::RemountReadOnly => match state.raise(Flag::Damaged) {
                true => Response::ReadOnly,
                false => Response::None,
            },
        }
    }
}
