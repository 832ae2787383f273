// SPDX-License-Identifier: GPL-2.0

//! `/dev/pmfs_rs`, through which mkfs and fsck reach a `/dev/daxN.M`. The driver that lets such a
//! device be mounted offers neither read, nor write, nor mmap.
//!
//! One ioctl attaches an open file to a device. `pread` and `pwrite` then work as on a block
//! device, and a write is durable when it returns.

use kernel::fs::file::flags::{O_ACCMODE, O_RDONLY, O_RDWR};
use kernel::fs::{File, Kiocb, LocalFile};
use kernel::ioctl::_IOWR;
use kernel::iov::{IovIterDest, IovIterSource};
use kernel::miscdevice::{MiscDevice, MiscDeviceRegistration};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::sync::SetOnce;
use kernel::uaccess::UserSlice;
use kernel_ext::dax::Character;
use kernel_ext::task;

/// Takes the descriptor of the device, and gives back its size. The device may be mounted, and
/// cannot be written.
const ATTACH: u32 = _IOWR::<u64>(b'p' as u32, 0xa0);
/// The same, but keeps mounts and other such files off. It can be written if the descriptor can.
const ATTACH_ALONE: u32 = _IOWR::<u64>(b'p' as u32, 0xa1);

struct Attachment {
    dax: Character,
    is_writable: bool,
}

/// An open `/dev/pmfs_rs`.
pub(crate) struct Control(SetOnce<Attachment>);

impl Control {
    fn attachment(&self) -> Result<&Attachment> {
        self.0.as_ref().ok_or(ENXIO)
    }
}

/// Has `step` move up to `len` bytes from `position` on, through a buffer and a page at a time.
fn transfer(
    dax: &Character,
    position: i64,
    len: usize,
    mut step: impl FnMut(u64, &mut [u8]) -> Result,
) -> Result<usize> {
    let start = u64::try_from(position).map_err(|_| EINVAL)?;
    let len = len.min(dax.size().saturating_sub(start) as usize);
    let (mut buffer, mut done) = (KVec::from_elem(0u8, PAGE_SIZE, GFP_KERNEL)?, 0);
    while done < len {
        let at = start.wrapping_add(done as u64);
        let in_page = PAGE_SIZE.wrapping_sub(at as usize % PAGE_SIZE);
        let count = len.wrapping_sub(done).min(in_page);
        let outcome = match task::may_continue() {
            true => step(at, buffer.get_mut(..count).ok_or(EINVAL)?),
            false => Err(EINTR),
        };
        match outcome {
            Ok(()) => done = done.wrapping_add(count),
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

fn whole(copied: usize, len: usize) -> Result {
    (copied == len).then_some(()).ok_or(EFAULT)
}

#[vtable]
impl MiscDevice for Control {
    type Ptr = KBox<Self>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<KBox<Self>> {
        Ok(KBox::new(Self(SetOnce::new()), GFP_KERNEL)?)
    }

    fn ioctl(control: &Self, _file: &File, command: u32, argument: usize) -> Result<isize> {
        if command != ATTACH && command != ATTACH_ALONE {
            return Err(ENOTTY);
        }
        let argument = UserSlice::new(UserPtr::from_addr(argument), size_of::<u64>());
        let (mut from, mut to) = argument.reader_writer();
        let device = LocalFile::fget(from.read::<u64>()?.try_into().map_err(|_| EBADF)?)?;
        let is_writable = match device.flags() & O_ACCMODE {
            O_RDONLY => false,
            O_RDWR => command == ATTACH_ALONE,
            _ => return Err(EBADF),
        };
        let dax = Character::open(&device, command == ATTACH_ALONE)?;
        to.write(&dax.size())?;
        let is_first = control.0.populate(Attachment { dax, is_writable });
        is_first.then_some(0).ok_or(EEXIST)
    }

    fn read_iter(mut call: Kiocb<'_, KBox<Self>>, to: &mut IovIterDest<'_>) -> Result<usize> {
        let dax = &call.file().attachment()?.dax;
        let done = transfer(dax, call.ki_pos(), to.len(), |at, buffer| {
            dax.read(at, buffer)?;
            whole(to.copy_to_iter(buffer), buffer.len())
        })?;
        *call.ki_pos_mut() = call.ki_pos().saturating_add(done as i64);
        Ok(done)
    }

    fn write_iter(mut call: Kiocb<'_, KBox<Self>>, from: &mut IovIterSource<'_>) -> Result<usize> {
        let Attachment { dax, is_writable } = call.file().attachment()?;
        is_writable.then_some(()).ok_or(EBADF)?;
        let len = from.len();
        let done = transfer(dax, call.ki_pos(), len, |at, buffer| {
            whole(from.copy_from_iter(buffer), buffer.len())?;
            dax.write(at, buffer)
        })?;
        *call.ki_pos_mut() = call.ki_pos().saturating_add(done as i64);
        (done != 0 || len == 0).then_some(done).ok_or(ENOSPC)
    }
}
