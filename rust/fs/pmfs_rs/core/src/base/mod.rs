// SPDX-License-Identifier: GPL-2.0

//! What every layer shares: numbers, errors, containers, and the traits for the surroundings.

pub(crate) mod barriers;
pub(crate) mod collections;
pub(crate) mod error;
pub(crate) mod ioctl;
pub(crate) mod media;
pub(crate) mod numbers;
pub mod platform;
pub(crate) mod quota;
pub(crate) mod types;

pub(crate) use barriers::{Drain, Fence, Flush};
pub(crate) use error::{Damage, Error, Refusal, Result};
pub(crate) use media::{CallLog, Media, Sink, Source, Window};
pub(crate) use numbers::{bytes_in, Features, Ino, Offset, Page, PageIndex, Run};
pub(crate) use numbers::{CHUNK_PAGES, LINE, PAGE};
pub(crate) use platform::{BriefLock, Duty, Lock, LockClass, Locks, Mutex, Platform, RwLock};
pub(crate) use quota::*;
pub(crate) use types::*;
