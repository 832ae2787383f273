// SPDX-License-Identifier: GPL-2.0

//! What the kernel and the borrower of a coffer tell each other: the ioctls, and the memory that they share.
//!
//! [`BORROW`] gives a file, which the borrower maps whole. It starts with the shared memory, and has the
//! vault from [`VAULT_AT`] on. A recall unmaps both. The shared memory then comes back, with [`STATE`] at
//! [`TAKEN_BACK`], and each page of the vault becomes one of scratch memory.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::vault::CHUNK;
use crate::base::ioctl::command;
use crate::format::call_log;

/// On an empty directory, makes it a coffer. It takes the limit in bytes, or 0 for the file system's size.
pub const MAKE: u32 = command(false, 0xb0, size_of::<u64>());
/// On a coffer's directory, gives a [`Description`].
pub const DESCRIBE: u32 = command(true, 0xb1, size_of::<Description>());
/// On a coffer's directory, makes it an empty directory, whatever it holds.
pub const DISCARD: u32 = command(false, 0xb2, 0);
/// On anything in a coffer, fills in the [`Terms`] and returns the descriptor of a loan.
pub const BORROW: u32 = command(true, 0xb3, size_of::<Terms>());
/// On a loan: see [`Walk`].
pub const WALK: u32 = command(true, 0xb4, size_of::<Walk>());
/// On a loan: see [`Entrance`].
pub const ENTER: u32 = command(true, 0xb8, size_of::<Entrance>());
/// On a loan: see [`Adoption`].
pub const ADOPT: u32 = command(true, 0xb5, size_of::<Adoption>());
/// On a loan, backs the chunk at the offset that is its argument.
pub const BACK: u32 = command(false, 0xb6, 0);
/// On a loan, ends it. Its argument is a [`Reason`].
pub const RETURN: u32 = command(false, 0xb7, 0);

/// The byte of the shared memory at which the word with the loan's state lies. The kernel stores it.
pub const STATE: usize = 0;
/// The state while calls may begin.
pub const LENT: u64 = 0;
/// That while the kernel waits for those that are under way.
pub const WANTED: u64 = 1;
/// That after the loan.
pub const TAKEN_BACK: u64 = 2;
/// The end of the call log, as the kernel has taken it.
pub const TAKEN_END: usize = 8;
/// Not 0 if the kernel will recall unless the borrower commits soon.
pub const COMMIT_WANTED: usize = 16;
/// How many files with a slot have been [released](RELEASED).
pub const RELEASES: usize = 24;

/// How many calls are under way. The borrower stores this word and those that follow.
pub const BUSY: usize = 64;
/// Not 0 if the borrower has stored something that it could not log.
pub const SPOILT: usize = 72;
/// How many calls it has served.
pub const SERVED: usize = 80;
/// The [`Reason`] for which it last left a call to the kernel.
pub const REASON: usize = 88;
/// Not 0 if the vault may have chunks to spare. Otherwise a sync leaves a loan with an empty log alone.
pub const HAS_FREED: usize = 96;
/// The last time that it has given out, in nanoseconds. The kernel hands that on to the next loan.
pub const FLOOR: usize = 104;
/// The start of the call log.
pub const LOG_START: usize = 128;
/// Its end.
pub const LOG_END: usize = 136;
/// See [`Left::finished`](call_log::Left::finished).
pub const LOG_FINISHED: usize = 144;

/// How many open files a borrower can serve.
pub const SLOTS: usize = 2048;
/// The slots, of two words each: the file's offset, and how often one of its descriptors was closed or
/// had its flags set. After the loan the second has the offset that the kernel has taken.
pub const SLOTS_AT: usize = 4096;
/// With this bit, the offset is the start of an append that is under way. A recall takes that back, so that no
/// other append can come between its parts.
pub const APPENDING: u64 = 1 << 63;
/// The count once the file has gone.
pub const RELEASED: u64 = u64::MAX;

/// Where the two words of `slot` lie.
#[inline(always)]
pub const fn slot_words(slot: usize) -> [usize; 2] {
    let at = SLOTS_AT.wrapping_add((slot % SLOTS) << 4);
    [at, at.wrapping_add(8)]
}

/// The ring of the call log. At the start it has the number and the generation, a word each, of every
/// inode that the kernel holds.
pub const LOG_AT: usize = SLOTS_AT + 16 * SLOTS;
/// The most of those.
pub const MOST_HELD: usize = 4096;
/// For each slot, the nested number and the generation of its file, a word each. The borrower stores them: a
/// process that dies in an append closes the file before the recall.
const FILES_AT: usize = LOG_AT + call_log::ROOM;
/// The most appends that can be under way.
pub const MOST_APPENDS: usize = 61;

/// Where those two words of `slot` lie.
#[inline(always)]
pub const fn file_words(slot: usize) -> [usize; 2] {
    let at = FILES_AT.wrapping_add((slot % SLOTS) << 4);
    [at, at.wrapping_add(8)]
}

/// The bytes of the shared memory.
pub const SHARED_BYTES: usize = FILES_AT + 16 * SLOTS;
/// Where the vault starts.
pub const VAULT_AT: u64 = CHUNK;

const _: () = assert!(16 * MOST_HELD <= call_log::ROOM && SHARED_BYTES as u64 <= VAULT_AT);

/// A coffer as its administrator sees it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Description {
    /// The most bytes that it may take.
    pub limit: u64,
    /// Those that it takes.
    pub bytes: u64,

    /// Not 0 if the kernel has found it damaged.
    pub is_damaged: u64,
}

/// What a borrower must know. Whatever would change any of it recalls the loan.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Terms {
    /// The bytes of the vault.
    pub size: u64,
    /// See [`Boundary::number`](super::Boundary::number).
    pub number: u64,
    /// How many inodes the kernel holds. See [`LOG_AT`].
    pub held: u64,
    /// The number of the coffer's directory.
    pub dir: u64,
    /// That of its parent.
    pub parent: u64,
    /// Its birth time and its change time, each as seconds and nanoseconds.
    pub times: [[i64; 2]; 2],
    /// The major and minor numbers of the device.
    pub device: [u32; 2],
    /// Its owner, group and project.
    pub owner: [u32; 3],
    /// The bytes of its extended attributes.
    pub xattr_bytes: u32,
    /// Its permissions.
    pub permissions: u32,
    /// Its flags.
    pub flags: u16,
    /// Not 0 if it is the root of the mount through which it is lent.
    pub is_mount_root: u16,
}

/// What the kernel says of the caller and of the mount, with each path and each descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Context {
    /// The caller's umask.
    pub umask: u16,
    /// Any of [`READ_ONLY`](Self::READ_ONLY) and those that follow.
    pub flags: u16,
}

impl Context {
    /// Nothing may change through the mount.
    pub const READ_ONLY: u16 = 1;
    /// It leaves access times alone.
    pub const NO_ATIME: u16 = 2;
    /// It leaves those of directories alone.
    pub const NO_DIR_ATIME: u16 = 4;
    /// It moves them only after a change, and once a day.
    pub const RELATIME: u16 = 8;
    /// Nothing on it can be executed.
    pub const NO_EXEC: u16 = 16;
}

/// What a call rests on. The borrower passes what it expects, and the kernel writes only to correct that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Bearings {
    /// The nested number of what the call starts from; 0 for the root.
    pub ino: u64,
    /// Its generation; 0 for the root.
    pub generation: u32,
    /// See [`Context`].
    pub context: Context,
    /// No change elsewhere has a later time than this, in nanoseconds. Or [`NO_TIME`](Self::NO_TIME).
    pub floor: i64,
}

impl Bearings {
    /// The floor of a call that only looks. It sets no time, and its context is not corrected.
    pub const NO_TIME: i64 = i64::MAX;

    /// The number and the generation.
    #[inline(always)]
    pub const fn start(&self) -> (u64, u32) {
        (self.ino, self.generation)
    }
}

/// Finds where a path enters the coffer. It gives `EXDEV` if that does not, or leads nowhere.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entrance {
    /// Those of the directory that `prefix` leads to.
    pub bearings: Bearings,
    /// The address of the part of the path that leads into the coffer, with a NUL; or 0 if it starts there.
    pub prefix: u64,
    /// The directory that `prefix` starts from, as for `openat`.
    pub from: i32,
    /// Not 0 if `prefix` is the whole path, so that a symlink at its end is not followed.
    pub is_whole: u16,
    /// Not 0 if it must not wait for any file system, and so goes only by names that are cached.
    pub is_cached: u16,
}

/// Goes on from an entrance and opens a file, without reading the coffer. It returns the descriptor, or gives
/// `EAGAIN` if the path has entered elsewhere than was expected.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Walk {
    /// See [`Entrance`].
    pub entrance: Entrance,
    /// The address of the [`Step`]s to the file's directory, each with its name.
    pub steps: u64,
    /// The step from there, unless its name is empty.
    pub last: Step,
    /// The address of that name.
    pub name: u64,
    /// The flags of `open`.
    pub flags: u32,
    /// The bytes of `steps`, at most [`MOST_STEP_BYTES`].
    pub step_bytes: u16,
    /// The slot for the file, or [`REMOVAL`].
    pub slot: u16,
}

/// Asks instead whether the steps lead to a directory that nothing holds, and gives `EBUSY` if not.
pub const REMOVAL: u16 = u16::MAX;
/// See [`Walk::step_bytes`].
pub const MOST_STEP_BYTES: usize = 8192;

/// One name of a path, as the borrower has found it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    /// The nested inode's number.
    pub ino: u64,
    /// Its generation.
    pub generation: u32,
    /// Its type, as in `d_type`.
    pub kind: u16,
    /// The bytes of the name.
    pub name_len: u16,
}

/// Gives a slot to a file that is open already.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Adoption {
    /// The answer: those of the file.
    pub bearings: Bearings,
    /// The descriptor.
    pub descriptor: u32,
    /// A free slot. The answer is another if the file has one.
    pub slot: u32,
    /// The answer: the file's flags, as `F_GETFL` gives them.
    pub flags: u64,
}

macro_rules! reasons {
    ($($(#[$about:meta])* $name:ident = $text:literal,)*) => {
        /// Why a loan has ended. The kernel counts them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($(#[$about])* $name,)* }

        impl Reason {
            /// Each, with its name among a mount's counters.
            pub const ALL: &'static [(Self, &'static str)] = &[$((Self::$name, $text)),*];
        }
    };
}

reasons! {
    /// The borrower made a call that the library does not serve, or a raw one.
    OtherCall = "other_call",
    /// It used a path with `..` or a symlink, or that reached the coffer in a new way.
    Path = "path",
    /// Its call needed more than the owner's permissions, or other credentials.
    Permission = "permission",
    /// Its call met a full coffer, or another error that the kernel reports.
    Error = "error",
    /// Another process used the coffer.
    OtherProcess = "other_process",
    /// The file system was synced, frozen, remounted or unmounted.
    Sync = "sync",
    /// The borrower left a call uncommitted for most of the persist interval.
    Idle = "idle",
    /// It has exited, or has run another program.
    Exit = "exit",
}

impl Reason {
    /// The one that a borrower means by `code`.
    pub fn of_borrower(code: u64) -> Self {
        let own = [Self::Path, Self::Permission, Self::Error];
        own.into_iter()
            .find(|&reason| reason as u64 == code)
            .unwrap_or(Self::OtherCall)
    }
}
