// SPDX-License-Identifier: GPL-2.0

//! What `quotactl` shows and sets. Each pair is for space, in bytes, and then for inodes.

/// What the ids of a quota stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QuotaKind {
    /// Owners.
    User,
    /// Groups.
    Group,
    /// Projects.
    Project,
}

impl QuotaKind {
    /// Each, at the kernel's number for it.
    pub(crate) const ALL: [Self; 3] = [Self::User, Self::Group, Self::Project];
}

/// The use and the limits of one resource. A limit of 0 is none.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// What is in use.
    pub used: u64,
    /// The limit that may be passed until the deadline.
    pub soft: u64,
    /// The limit that may never be passed.
    pub hard: u64,
    /// In seconds since 1970, or 0 if none is running.
    pub deadline: i64,
}

/// A change to an [`Allowance`]. What is `None` stays.
#[derive(Clone, Copy)]
pub struct NewLimits {
    /// The soft limit.
    pub soft: Option<u64>,
    /// The hard limit.
    pub hard: Option<u64>,
    /// The deadline.
    pub deadline: Option<i64>,
}
