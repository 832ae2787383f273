// SPDX-License-Identifier: GPL-2.0

//! The VFS's counts of what the hook did, and why it declined.

use crate::bindings::{self, *};

/// A count of one kind of event.
pub struct Counter {
    /// What is counted.
    pub name: &'static str,
    pub(super) event: vfs_lookup_event,
}

impl Counter {
    /// Returns the count since boot.
    pub fn read(&self) -> usize {
        // SAFETY: The function checks its argument.
        unsafe { bindings::vfs_lookup_read_counter(self.event) }
    }
}

const fn counter(name: &'static str, event: vfs_lookup_event) -> Counter {
    Counter { name, event }
}

/// All the counters.
pub static COUNTERS: [Counter; VFS_LOOKUP_NR_EVENTS as usize] = [
    counter("jumps", VFS_JUMP_DONE),
    counter("levels_skipped", VFS_JUMP_LEVELS),
    counter("jumps_in_ref_walk", VFS_JUMP_REF_WALK),
    counter("jumps_checking_each_level", VFS_JUMP_EACH_LEVEL),
    counter("bypass_stat", VFS_PEEK_DONE_STAT),
    counter("bypass_access", VFS_PEEK_DONE_ACCESS),
    counter("bypass_xattr", VFS_PEEK_DONE_XATTR),
    counter("bypass_absent", VFS_PEEK_DONE_ABSENT),
    counter("bypass_in_ref_walk", VFS_PEEK_REF_WALK),
    counter("bypass_change", VFS_CHANGE_DONE),
    counter("cached_stat", VFS_PEEK_DONE_CACHED),
    counter("no_jump_no_match", VFS_JUMP_NO_MATCH),
    counter("no_jump_bad_offer", VFS_JUMP_BAD_OFFER),
    counter("no_jump_expired", VFS_JUMP_EXPIRED),
    counter("no_jump_raced", VFS_JUMP_RACED),
    counter("cut_short_changed", VFS_JUMP_CHANGED),
    counter("cut_short_mount", VFS_JUMP_MANAGED),
    counter("cut_short_would_block", VFS_JUMP_WOULD_BLOCK),
    counter("cut_short_denied", VFS_JUMP_DENIED),
    counter("no_bypass_unsuitable", VFS_PEEK_UNSUITABLE),
    counter("no_bypass_unwanted", VFS_PEEK_UNWANTED),
    counter("no_bypass_fs_declined", VFS_PEEK_FS_DECLINED),
    counter("no_bypass_raced", VFS_PEEK_RACED),
    counter("no_bypass_needs_dentry", VFS_PEEK_NEEDS_DENTRY),
    counter("no_bypass_file_type", VFS_PEEK_FILE_TYPE),
    counter("no_bypass_undecided", VFS_PEEK_UNDECIDED),
    counter("no_bypass_watched", VFS_CHANGE_WATCHED),
    counter("no_bypass_lsm", VFS_PEEK_LSM),
    counter("no_bypass_audit", VFS_PEEK_AUDIT),
];
