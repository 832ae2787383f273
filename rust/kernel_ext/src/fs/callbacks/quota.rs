// SPDX-License-Identifier: GPL-2.0

//! `quotactl`, for a file system that keeps its quotas itself. The VFS has checked the permissions, and holds
//! `s_umount`.

use crate::fs::objects::file_system::SuperBlock;
use crate::fs::operations::QuotaOps;
use crate::fs::values::abi::status;
use crate::fs::values::quota::{Allowance, NewLimits, QuotaKind};
use crate::{bindings, prelude::*};

pub(crate) fn operations<T: QuotaOps>() -> &'static bindings::quotactl_ops {
    &const {
        bindings::quotactl_ops {
            quota_enable: Some(enforce::<T, true>),
            quota_disable: Some(enforce::<T, false>),
            quota_sync: Some(sync::<T>),
            get_state: Some(get_state::<T>),
            set_info: Some(set_grace::<T>),
            get_dqblk: Some(get::<T>),
            get_nextdqblk: Some(get_next::<T>),
            set_dqblk: Some(set::<T>),
            ..pin_init::zeroed()
        }
    }
}

fn kind_of(number: impl TryInto<usize>) -> Result<QuotaKind> {
    let kind = number.try_into().ok().and_then(|it| QuotaKind::ALL.get(it));
    kind.copied().ok_or(EINVAL)
}

fn id_of(id: &bindings::kqid) -> Result<(QuotaKind, u32)> {
    // SAFETY: The members of the union are the same integer.
    Ok((kind_of(id.type_)?, unsafe { id.__bindgen_anon_1.uid.val }))
}

fn encode([space, inodes]: [Allowance; 2]) -> bindings::qc_dqblk {
    bindings::qc_dqblk {
        d_space: space.used,
        d_spc_softlimit: space.soft,
        d_spc_hardlimit: space.hard,
        d_spc_timer: space.deadline,
        d_ino_count: inodes.used,
        d_ino_softlimit: inodes.soft,
        d_ino_hardlimit: inodes.hard,
        d_ino_timer: inodes.deadline,
        ..Default::default()
    }
}

/// # Safety
///
/// Called as `quota_enable` or `quota_disable`.
unsafe extern "C" fn enforce<T: QuotaOps, const ON: bool>(
    sb: *mut bindings::super_block,
    flags: c_uint,
) -> c_int {
    const ENFORCED: [u32; 3] = [
        bindings::FS_QUOTA_UDQ_ENFD,
        bindings::FS_QUOTA_GDQ_ENFD,
        bindings::FS_QUOTA_PDQ_ENFD,
    ];
    const COUNTED: u32 =
        bindings::FS_QUOTA_UDQ_ACCT | bindings::FS_QUOTA_GDQ_ACCT | bindings::FS_QUOTA_PDQ_ACCT;
    // SAFETY: By the contract.
    let fs = unsafe { SuperBlock::<T>::from_raw(sb) }.fs();
    status(|| {
        if !ON && flags & COUNTED != 0 {
            return Err(EOPNOTSUPP);
        }
        // As in the kernel's own quota code, a request that changes nothing says so.
        let mut outcome = Err(EEXIST);
        for (kind, flag) in QuotaKind::ALL.into_iter().zip(ENFORCED) {
            if flags & flag != 0 && fs.enforces(kind) != ON {
                fs.enforce(kind, ON);
                outcome = Ok(());
            }
        }
        outcome
    })
}

/// # Safety
///
/// Called as `quota_sync`.
unsafe extern "C" fn sync<T: QuotaOps>(sb: *mut bindings::super_block, _kind: c_int) -> c_int {
    // SAFETY: By the contract.
    status(|| unsafe { SuperBlock::<T>::from_raw(sb) }.fs().sync())
}

/// # Safety
///
/// Called as `get_state`.
unsafe extern "C" fn get_state<T: QuotaOps>(
    sb: *mut bindings::super_block,
    answer: *mut bindings::qc_state,
) -> c_int {
    // SAFETY: By the contract.
    let fs = unsafe { SuperBlock::<T>::from_raw(sb) }.fs();
    status(|| {
        let mut all = bindings::qc_state::default();
        for (state, kind) in all.s_state.iter_mut().zip(QuotaKind::ALL) {
            let enforced = if fs.enforces(kind) {
                bindings::QCI_LIMITS_ENFORCED
            } else {
                0
            };
            state.flags = bindings::QCI_SYSFILE | bindings::QCI_ACCT_ENABLED | enforced;
            [state.spc_timelimit, state.ino_timelimit] = fs.grace(kind)?;
        }
        // SAFETY: The caller passes room for the answer, which may not be initialized.
        unsafe { answer.write(all) };
        Ok(())
    })
}

/// # Safety
///
/// Called as `set_info`.
unsafe extern "C" fn set_grace<T: QuotaOps>(
    sb: *mut bindings::super_block,
    kind: c_int,
    request: *mut bindings::qc_info,
) -> c_int {
    // SAFETY: By the contract. The request is initialized, and ours for the call.
    let (fs, request) = unsafe { (SuperBlock::<T>::from_raw(sb).fs(), &*request) };
    let has = |fields| request.i_fieldmask as u32 & fields != 0;
    status(|| {
        // Tools name the timer of XFS's realtime device with the other two.
        if has(bindings::QC_WARNS_MASK) || has(bindings::QC_FLAGS) && request.i_flags != 0 {
            return Err(EINVAL);
        }
        let space = has(bindings::QC_SPC_TIMER).then_some(request.i_spc_timelimit);
        let inodes = has(bindings::QC_INO_TIMER).then_some(request.i_ino_timelimit);
        fs.set_grace(kind_of(kind)?, [space, inodes])
    })
}

/// # Safety
///
/// Called as `get_dqblk`.
unsafe extern "C" fn get<T: QuotaOps>(
    sb: *mut bindings::super_block,
    id: bindings::kqid,
    answer: *mut bindings::qc_dqblk,
) -> c_int {
    // SAFETY: By the contract. The caller passes room for the answer.
    status(|| unsafe {
        let (kind, id) = id_of(&id)?;
        answer.write(encode(SuperBlock::<T>::from_raw(sb).fs().quota(kind, id)?));
        Ok(())
    })
}

/// # Safety
///
/// Called as `get_nextdqblk`.
unsafe extern "C" fn get_next<T: QuotaOps>(
    sb: *mut bindings::super_block,
    id: *mut bindings::kqid,
    answer: *mut bindings::qc_dqblk,
) -> c_int {
    // SAFETY: By the contract. The id is ours for the call, and the caller passes room for the answer.
    status(|| unsafe {
        let (kind, from) = id_of(&*id)?;
        let (next, quota) = SuperBlock::<T>::from_raw(sb).fs().next_quota(kind, from)?;
        (*id).__bindgen_anon_1.uid.val = next;
        answer.write(encode(quota));
        Ok(())
    })
}

/// The use is the file system's to count, so a request to set that is passed over.
///
/// # Safety
///
/// Called as `set_dqblk`.
unsafe extern "C" fn set<T: QuotaOps>(
    sb: *mut bindings::super_block,
    id: bindings::kqid,
    request: *mut bindings::qc_dqblk,
) -> c_int {
    const UNKNOWN: u32 = bindings::QC_WARNS_MASK
        | bindings::QC_RT_SPC_SOFT
        | bindings::QC_RT_SPC_HARD
        | bindings::QC_RT_SPACE;
    // SAFETY: By the contract. The mask is initialized, and so is each field that it names. Only those are read.
    status(|| unsafe {
        let has = |fields| (*request).d_fieldmask as u32 & fields != 0;
        if has(UNKNOWN) {
            return Err(EINVAL);
        }
        let space = NewLimits {
            soft: has(bindings::QC_SPC_SOFT).then(|| (*request).d_spc_softlimit),
            hard: has(bindings::QC_SPC_HARD).then(|| (*request).d_spc_hardlimit),
            deadline: has(bindings::QC_SPC_TIMER).then(|| (*request).d_spc_timer),
        };
        let inodes = NewLimits {
            soft: has(bindings::QC_INO_SOFT).then(|| (*request).d_ino_softlimit),
            hard: has(bindings::QC_INO_HARD).then(|| (*request).d_ino_hardlimit),
            deadline: has(bindings::QC_INO_TIMER).then(|| (*request).d_ino_timer),
        };
        let (kind, id) = id_of(&id)?;
        SuperBlock::<T>::from_raw(sb)
            .fs()
            .set_limits(kind, id, [space, inodes])
    })
}
