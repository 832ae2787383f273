// SPDX-License-Identifier: GPL-2.0

//! Mount options.

use core::ops::RangeInclusive;

/// From a millisecond to a day.
const PERSIST_MS: RangeInclusive<u32> = 1..=86_400_000;

/// What follows the finding of damage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// Nothing, for as long as batches work.
    Continue,
    /// Changes are refused.
    #[default]
    RemountReadOnly,
    /// The front end stops the machine, or itself.
    Panic,
}

impl OnError {
    /// Its name as the value of `errors=`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Continue => "continue",
            Self::RemountReadOnly => "remount-ro",
            Self::Panic => "panic",
        }
    }

    const ALL: [Self; 3] = [Self::Continue, Self::RemountReadOnly, Self::Panic];

    fn parse(name: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|action| action.name().as_bytes() == name)
    }

    pub(super) fn from_code(code: u8) -> Self {
        Self::ALL
            .into_iter()
            .find(|&action| action as u8 == code)
            .unwrap_or_default()
    }
}

/// The options of one request. A remount keeps what it does not name.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The persist interval.
    pub persist_ms: Option<u32>,
    /// See [`OnError`].
    pub errors: Option<OnError>,
    /// Whether the kernel drops a file's dentry at its last use.
    pub transient_dentries: bool,
    /// Whether coffers can be made and lent.
    pub coffers: bool,
    /// Whether the mount must be read-only, so that recovery writes nothing.
    pub norecovery: bool,
    /// Whether the limits of users, of groups and of projects hold.
    pub quotas: [Option<bool>; 3],
}

impl Options {
    /// The persist interval, in milliseconds, unless `persist_ms` sets another.
    pub const DEFAULT_PERSIST_MS: u32 = 1000;

    /// Takes in one option, or says what to use instead.
    pub fn parse(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), &'static str> {
        match (key, value) {
            (b"dax", None | Some(b"always")) => {}
            (b"dax", _) => return Err("DAX is always on; use dax=always or leave it out"),
            (b"persist_ms", _) => {
                let millis = value.and_then(|text| core::str::from_utf8(text).ok()?.parse().ok());
                let millis = millis.filter(|millis| PERSIST_MS.contains(millis));
                self.persist_ms = Some(millis.ok_or("give milliseconds, from 1 to 86400000")?);
            }
            (b"errors", _) => {
                let action = value.and_then(OnError::parse);
                self.errors = Some(action.ok_or("give continue, remount-ro or panic")?);
            }
            (b"transient_dentries", None) => self.transient_dentries = true,
            (b"coffers", None) => self.coffers = true,
            (b"norecovery" | b"noload", None) => self.norecovery = true,
            // `/proc/mounts` has these for quota-tools, and a remount hands them back.
            (b"quota" | b"grpquota", Some(_)) => {}
            (b"quota", None) => self.quotas = [Some(true); 3],
            (b"usrquota", None) => self.quotas[0] = Some(true),
            (b"grpquota", None) => self.quotas[1] = Some(true),
            (b"prjquota", None) => self.quotas[2] = Some(true),
            (b"noquota", None) => self.quotas = [Some(false); 3],
            // These are always on, and scripts that were written for ext4 ask for them.
            (b"acl" | b"user_xattr", None) => {}
            // `/proc/mounts` shows these states, and `mount` hands them back on a remount.
            (b"emergency_ro" | b"shutdown", None) => {}
            (b"transient_dentries" | b"coffers" | b"norecovery" | b"acl" | b"user_xattr", _) => {
                return Err("it takes no value")
            }
            _ => {
                return Err(
                    "unknown option; the options are dax, persist_ms=, errors=, \
                    norecovery, quota, usrquota, grpquota, prjquota, noquota, coffers and transient_dentries",
                )
            }
        }
        Ok(())
    }

    /// Says why these do not suit a mount that is `read_only` or not.
    pub fn check(&self, read_only: bool) -> Result<(), &'static str> {
        match self.norecovery && !read_only {
            true => Err("norecovery needs ro, as a writable mount always recovers"),
            false => Ok(()),
        }
    }
}
