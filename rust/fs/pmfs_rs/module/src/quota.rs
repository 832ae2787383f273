// SPDX-License-Identifier: GPL-2.0

//! `quotactl`, and what projects do to new names and to `statfs`.

use kernel::seq_file::{seq_print, SeqFile};
use kernel_ext::fs::{flags, Allowance, AttrOps, NewLimits, QuotaKind, QuotaOps};
use kernel_ext::prelude::*;
use pmfs_core::{Quota, QUOTA_UNIT};

use crate::health::Checked;
use crate::mount::{Mount, Pmfs};
use crate::node::member;
use crate::Inode;

fn kind_of(kind: QuotaKind) -> pmfs_core::QuotaKind {
    match kind {
        QuotaKind::User => pmfs_core::QuotaKind::User,
        QuotaKind::Group => pmfs_core::QuotaKind::Group,
        QuotaKind::Project => pmfs_core::QuotaKind::Project,
    }
}

fn shown([space, inodes]: Quota) -> [Allowance; 2] {
    [(space, QUOTA_UNIT), (inodes, 1)].map(|(it, unit)| Allowance {
        used: it.used.saturating_mul(unit),
        soft: it.soft.saturating_mul(unit),
        hard: it.hard.saturating_mul(unit),
        deadline: it.deadline as i64,
    })
}

/// The project that `dir` hands down, if it does.
#[inline(always)]
pub(crate) fn inherited_project(dir: &Inode) -> Option<u32> {
    (dir.flags() & flags::PROJINHERIT != 0).then(|| project_of(dir))
}

#[inline(never)]
fn project_of(inode: &Inode) -> u32 {
    Pmfs::project(inode)
}

/// Refuses `inode` a name in a directory that hands down another project.
#[inline(always)]
pub(crate) fn check_project(dir: &Inode, inode: &Inode) -> Result {
    match inherited_project(dir) {
        Some(project) if project != project_of(inode) => Err(EXDEV),
        _ => Ok(()),
    }
}

/// The project whose limits `statfs` shows for `inode`. All in a coffer goes by its directory.
pub(crate) fn shown_project(inode: &Inode) -> Option<u32> {
    match member(inode) {
        Some(member) => inode
            .fs()
            .volume
            .stat(&member.coffer.dir)
            .attrs
            .inherited_project(),
        None => inherited_project(inode),
    }
}

impl Mount {
    /// Follows the options that were given for each kind.
    pub(crate) fn enforce_all(&self, options: [Option<bool>; 3]) {
        for (kind, on) in pmfs_core::QuotaKind::ALL.into_iter().zip(options) {
            if let Some(on) = on {
                self.volume.enforce(kind, on);
            }
        }
    }

    /// quota-tools has a list of the file systems that keep their quotas hidden. Of any other, `repquota` first
    /// opens the file that these options name, and checks its size. It then asks the kernel, and reads nothing.
    pub(crate) fn show_quota_options(&self, to: &SeqFile) {
        if !self.volume.has_quotas() {
            return;
        }
        let device = &*self.name;
        seq_print!(to, ",quota=/sys/fs/pmfs_rs/{device}/quota_file");
        seq_print!(to, ",grpquota=/sys/fs/pmfs_rs/{device}/quota_file");
        if self.volume.enforces(pmfs_core::QuotaKind::Project) {
            seq_print!(to, ",prjquota");
        }
        if !pmfs_core::QuotaKind::ALL
            .into_iter()
            .any(|kind| self.volume.enforces(kind))
        {
            seq_print!(to, ",noquota");
        }
    }
}

impl QuotaOps for Pmfs {
    fn enforces(&self, kind: QuotaKind) -> bool {
        self.volume.enforces(kind_of(kind))
    }

    fn enforce(&self, kind: QuotaKind, on: bool) {
        self.volume.enforce(kind_of(kind), on);
    }

    fn grace(&self, kind: QuotaKind) -> Result<[u32; 2]> {
        self.volume.grace(kind_of(kind)).checked_for(self)
    }

    fn set_grace(&self, kind: QuotaKind, seconds: [Option<u32>; 2]) -> Result {
        self.volume
            .set_grace(kind_of(kind), seconds)
            .checked_for(self)
    }

    fn quota(&self, kind: QuotaKind, id: u32) -> Result<[Allowance; 2]> {
        self.volume
            .quota(kind_of(kind), id)
            .map(shown)
            .checked_for(self)
    }

    fn next_quota(&self, kind: QuotaKind, from: u32) -> Result<(u32, [Allowance; 2])> {
        let next = self
            .volume
            .next_quota(kind_of(kind), from)
            .checked_for(self)?;
        next.map(|(id, quota)| (id, shown(quota))).ok_or(ENOENT)
    }

    fn set_limits(&self, kind: QuotaKind, id: u32, [space, inodes]: [NewLimits; 2]) -> Result {
        let limits = [(space, QUOTA_UNIT), (inodes, 1)].map(|(it, unit)| pmfs_core::NewLimits {
            soft: it.soft.map(|it| it.div_ceil(unit)),
            hard: it.hard.map(|it| it.div_ceil(unit)),
            // One before 1970 has passed too.
            deadline: it.deadline.map(|it| u64::try_from(it).unwrap_or(1)),
        });
        self.volume
            .set_limits(kind_of(kind), id, limits)
            .checked_for(self)
    }
}
