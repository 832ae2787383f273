// SPDX-License-Identifier: GPL-2.0

//! What callers and the core exchange about quotas.

/// The unit of space in a quota, in bytes: that of `st_blocks`.
pub const QUOTA_UNIT: u64 = 512;

/// What the ids of a quota stand for. The numbers are those of `quotactl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaKind {
    /// Owners.
    User = 0,
    /// Groups.
    Group = 1,
    /// Projects.
    Project = 2,
}

impl QuotaKind {
    /// Each, by its number.
    pub const ALL: [Self; 3] = [Self::User, Self::Group, Self::Project];
}

/// The use and the limits of one resource. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    /// What is in use.
    pub used: u64,
    /// The limit that may be passed until the deadline.
    pub soft: u64,
    /// The limit that may never be passed.
    pub hard: u64,
    /// In seconds since 1970, or 0 while the use is within the soft limit.
    pub deadline: u64,
}

impl Allowance {
    /// Whether the use is past the soft limit.
    pub fn is_over(&self) -> bool {
        self.soft != 0 && self.used > self.soft
    }

    /// The lower of its limits, if it has any.
    pub fn lowest_limit(&self) -> Option<u64> {
        [self.soft, self.hard]
            .into_iter()
            .filter(|&it| it != 0)
            .min()
    }

    /// How much more may be used, at the time that `clock` tells.
    pub(crate) fn room(&self, clock: impl FnOnce() -> u64) -> u64 {
        let limit = match self.deadline != 0 && clock() >= self.deadline {
            true => self.lowest_limit(),
            false => Some(self.hard).filter(|&it| it != 0),
        };
        limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.used))
    }
}

/// Those of one id: space, in [units](QUOTA_UNIT), and then inodes.
pub type Quota = [Allowance; 2];

/// A change to an [`Allowance`]. What is `None` stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewLimits {
    /// The soft limit.
    pub soft: Option<u64>,
    /// The hard limit.
    pub hard: Option<u64>,
    /// The deadline. Without one, a new limit starts the grace time again.
    pub deadline: Option<u64>,
}
