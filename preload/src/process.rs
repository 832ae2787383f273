// SPDX-License-Identifier: GPL-2.0

//! Changes to the process that a served call could not notice. Each ends the loans first.

use std::ffi::{c_int, c_uint, c_void};

use libc::uid_t;

use crate::arena::tell;

/// Leaves the call to the C library.
fn give_back_if(is_needed: bool) -> Option<c_int> {
    if is_needed {
        tell(|library| library.give_all_back());
    }
    None
}

fn before_limit(resource: c_uint, limit: *const c_void) -> Option<c_int> {
    give_back_if(resource == libc::RLIMIT_FSIZE && !limit.is_null())
}

export! {
    fn setrlimit | setrlimit64(resource: c_uint, limit: *const c_void) -> c_int { before_limit(resource, limit) }
    fn prlimit | prlimit64(process: libc::pid_t, resource: c_uint, limit: *const c_void, old: *mut c_void) -> c_int {
        before_limit(resource, limit)
    }
    fn setuid | seteuid | setfsuid(user: uid_t) -> c_int { give_back_if(true) }
    fn setreuid(real: uid_t, effective: uid_t) -> c_int { give_back_if(true) }
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t) -> c_int { give_back_if(true) }
}
