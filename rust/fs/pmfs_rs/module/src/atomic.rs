// SPDX-License-Identifier: GPL-2.0

//! Writes with `RWF_ATOMIC`.

use kernel::prelude::*;
use kernel_ext::dax::Source;
use kernel_ext::fs::ATOMIC_LENGTHS;
use kernel_ext::task;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Offset, Time};

use crate::device::Device;
use crate::health::Checked;
use crate::node::{reach, Access};
use crate::Inode;

const _: () = assert!(
    *ATOMIC_LENGTHS.start() as u64 == pmfs_core::ATOMIC_LENGTHS[0]
        && *ATOMIC_LENGTHS.end() as u64 == pmfs_core::ATOMIC_LENGTHS[1]
);

/// The buffers of a write that cannot end short. The core holds no lock while it copies, so they can be faulted in.
struct Whole<'a, 'b> {
    inode: &'a Inode,
    position: u64,
    buffers: &'a mut Source<'b>,
    /// Why it has stopped all the same.
    error: Option<Error>,
}

impl Whole<'_, '_> {
    fn copy_all(&mut self, device: &Device, mut at: u64, mut left: usize) -> Result {
        let (inode, position) = (self.inode, self.position);
        let copy = |at, len, from: &mut Source<'_>| {
            device
                .copy_in(at, len, from)
                .map_err(|fault| inode.fs().fail_data(inode, position, fault))
        };
        while left != 0 {
            let mut copied = copy(at, left, self.buffers)?;
            if copied == 0 {
                task::may_continue().then_some(()).ok_or(EINTR)?;
                self.buffers.fault_in(left);
                // Even so they may not stay in memory.
                let len = left.min(PAGE.wrapping_sub(at % PAGE) as usize);
                copied = self.buffers.staged(len, |stage| copy(at, len, stage))?;
            }
            (copied != 0).then_some(()).ok_or(EIO)?;
            (at, left) = (at.wrapping_add(copied as u64), left.saturating_sub(copied));
        }
        Ok(())
    }
}

impl pmfs_core::Source<Device> for Whole<'_, '_> {
    fn copy_to(
        &mut self,
        device: &Device,
        Offset(at): Offset,
        len: usize,
    ) -> pmfs_core::Result<usize> {
        self.error = self.copy_all(device, at, len).err();
        Ok(if self.error.is_none() { len } else { 0 })
    }
}

#[inline(never)]
pub(crate) fn write(
    inode: &Inode,
    position: u64,
    buffers: &mut Source<'_>,
    now: Option<Time>,
) -> Result {
    let (len, mut visit) = (buffers.remaining() as u64, None);
    let (volume, file) = reach(inode, Access::Change, &mut visit)?;
    let mut source = Whole {
        inode,
        position,
        buffers,
        error: None,
    };
    let staged = volume.stage(file, position, len, &mut source);
    let staged = source.error.map_or_else(|| staged.checked(inode), Err)?;
    // Only now, since the buffers may be a mapping of this very file.
    let _unmapped = inode.unmap(position..position.saturating_add(len))?;
    volume.write_atomically(staged, now).checked(inode)
}
