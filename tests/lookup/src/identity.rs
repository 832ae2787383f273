// SPDX-License-Identifier: GPL-2.0

//! The users who ask. Only the calling thread changes its identity.

use anyhow::Result;
use rustix::thread::{self, CapabilitySet, Gid, Uid};
use std::os::fd::{AsFd, AsRawFd};

pub const ALICE: u32 = 1000;
pub const BOB: u32 = 1001;
/// A group that Bob is in and Alice is not.
pub const STAFF: u32 = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub name: &'static str,
    real: u32,
    effective: u32,
    groups: &'static [u32],
    capabilities: CapabilitySet,
}

const fn user(name: &'static str, id: u32) -> Identity {
    Identity {
        name,
        real: id,
        effective: id,
        groups: &[],
        capabilities: CapabilitySet::empty(),
    }
}

pub const AS_ALICE: Identity = user("alice", ALICE);
pub const AS_ROOT: Identity = Identity {
    capabilities: CapabilitySet::all(),
    ..user("root", 0)
};
pub const EVERYONE: [Identity; 6] = [
    AS_ALICE,
    Identity {
        groups: &[STAFF],
        ..user("bob, of the staff", BOB)
    },
    Identity {
        effective: ALICE,
        ..user("bob, effectively alice", BOB)
    },
    Identity {
        capabilities: CapabilitySet::DAC_READ_SEARCH,
        ..user("bob, with CAP_DAC_READ_SEARCH", BOB)
    },
    user("root, without capabilities", 0),
    AS_ROOT,
];

fn use_capabilities(wanted: CapabilitySet) -> Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.effective = sets.permitted & wanted;
    Ok(thread::set_capabilities(None, sets)?)
}

impl Identity {
    /// The saved user stays root, which keeps the permitted capabilities for the way back.
    fn adopt(&self) -> Result<()> {
        use_capabilities(CapabilitySet::all())?;
        let groups: Vec<_> = self.groups.iter().map(|&id| Gid::from_raw(id)).collect();
        thread::set_thread_groups(&groups)?;
        let ids = [self.real, self.effective];
        let ([real, effective], [uid, euid]) = (ids.map(Gid::from_raw), ids.map(Uid::from_raw));
        thread::set_thread_res_gid(real, effective, Gid::ROOT)?;
        thread::set_thread_res_uid(uid, euid, Uid::ROOT)?;
        use_capabilities(self.capabilities)
    }

    /// Runs `action` as this user, and goes back to being root.
    pub fn acts<T>(&self, action: impl FnOnce() -> T) -> Result<T> {
        self.adopt()?;
        let result = action();
        AS_ROOT.adopt()?;
        Ok(result)
    }
}

/// Landlock's right to read files.
pub const READING: u64 = 1 << 2;
/// Those to remove directories and files, and to make directories.
pub const CHANGING_NAMES: u64 = (1 << 4) | (1 << 5) | (1 << 7);

/// Has Landlock take `rights` from this thread, except below `allowed`.
pub fn confine(rights: u64, allowed: impl AsFd) -> Result<()> {
    const RULE_PATH_BENEATH: libc::c_int = 1;
    #[repr(C, packed)]
    struct PathBeneath(u64, libc::c_int);

    let rule = PathBeneath(rights, allowed.as_fd().as_raw_fd());
    // SAFETY: The kernel only reads these structures, which have the sizes that it expects, and
    // the descriptor that is closed is the one that was opened here.
    let status = unsafe {
        let rules = libc::syscall(libc::SYS_landlock_create_ruleset, &rights, 8usize, 0);
        let status = libc::syscall(
            libc::SYS_landlock_add_rule,
            rules,
            RULE_PATH_BENEATH,
            &rule,
            0,
        ) | libc::syscall(libc::SYS_landlock_restrict_self, rules, 0);
        libc::close(rules as libc::c_int);
        status
    };
    anyhow::ensure!(status == 0, "Landlock is not active");
    Ok(())
}
