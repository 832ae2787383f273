// SPDX-License-Identifier: GPL-2.0

//! What a script in a coffer may do: one user has all the files, and none of them grants anything.

use rustix::fs::{FileType, IFlags, RenameFlags};
use rustix::io::ReadWriteFlags;

use crate::call::{Call, Octal, User};

pub const OWNER: User = User::Alice;
/// Setuid, setgid and sticky.
const SPECIAL: u32 = 0o7000;

/// The nearest call that a coffer answers as any directory does, if there is one.
pub fn adapt(mut call: Call) -> Option<Call> {
    let is_own = |id: Option<u32>| id.is_none_or(|id| id == OWNER as u32);
    let is_alike = match &mut call {
        Call::Open {
            mode: Octal(mode), ..
        }
        | Call::Mkdir(_, Octal(mode))
        | Call::Chmod(_, Octal(mode)) => {
            *mode &= !SPECIAL;
            true
        }
        Call::Mknod(_, Octal(mode), _) => {
            *mode &= !SPECIAL;
            !matches!(
                FileType::from_raw_mode(*mode),
                FileType::CharacterDevice | FileType::BlockDevice
            )
        }
        // With that flag it stops where it would wait for a chunk.
        Call::Write(transfer) => {
            transfer.flags.remove(ReadWriteFlags::NOWAIT);
            true
        }
        Call::Rename(_, _, flags) => !flags.contains(RenameFlags::WHITEOUT),
        Call::Chown(_, user, group) => is_own(*user) && is_own(*group),
        Call::SetXattr(_, name, ..) | Call::GetXattr(_, name, _) | Call::RemoveXattr(_, name) => {
            name.starts_with("user.")
        }
        Call::Chattr(_, flags) => !flags.contains(IFlags::PROJECT_INHERIT),
        Call::SetFsxattr { .. } => false,
        // Nothing is lent to a process with a limit, and it would keep that for long.
        Call::LimitFileSize(_) => false,
        _ => true,
    };
    is_alike.then_some(call)
}
