// SPDX-License-Identifier: GPL-2.0

//! The traits that a file system implements, one for each concern of the VFS.

use super::objects::file_system::{FileSystem, Inode, InodeRef, SuperBlock};
use super::objects::place::Place;
use super::values::attributes::{AccessAcl, Attributes, Status, Timestamp};
use super::values::listing::Listing;
use super::values::new_file::{Created, NewFile};
use super::values::quota::{Allowance, NewLimits, QuotaKind};
use crate::dax::{Destination, Source};
use crate::prelude::*;
use core::ops::Range;

/// Everything that the VFS asks of a file system.
pub trait Operations:
    FileSystem
    + AttrOps
    + BypassOps
    + DirOps
    + ExportOps
    + FileOps
    + IoctlOps
    + LendOps
    + MappingOps
    + QuotaOps
    + ShareOps
    + XattrOps
{
    /// Points an inode at the callbacks for its type, which make inodes in their turn.
    ///
    /// # Safety
    ///
    /// The inode is new, `status` describes it, and no other task uses it.
    #[doc(hidden)]
    unsafe fn install_tables(inode: &Inode<Self>, status: &Status);
}

/// A permitted request to change an inode. What is `None` stays.
pub struct Change {
    /// A regular file's size.
    pub size: Option<u64>,
    /// The low twelve bits of the mode.
    pub permissions: Option<u16>,
    /// The access ACL that goes with the new permissions.
    pub acl: Option<AccessAcl>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The last access.
    pub atime: Option<Timestamp>,
    /// The last change of the contents.
    pub mtime: Option<Timestamp>,
    /// The last change of the inode.
    pub ctime: Option<Timestamp>,
}

/// Which times the VFS wants brought up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeUpdate {
    /// The atime.
    Accessed,
    /// The mtime and the ctime.
    Modified,
}

/// The attributes of inodes.
pub trait AttrOps: FileSystem {
    /// Describes an inode.
    fn status(inode: &Inode<Self>) -> Status;

    /// Makes a change, under `i_rwsem`. A new size is set through [`Inode::unmap`].
    fn change(inode: &Inode<Self>, change: &Change) -> Result;

    /// Stores a time. A page fault can call this.
    fn update_time(inode: &Inode<Self>, update: TimeUpdate, now: Timestamp) -> Result;

    /// The inode's project.
    fn project(inode: &Inode<Self>) -> u32;

    /// Replaces the [`flags`] and the project, and sets the ctime, under `i_rwsem`.
    fn set_flags(inode: &Inode<Self>, flags: u32, project: u32, now: Timestamp) -> Result;

    /// Copies a symlink's target, and returns its length.
    fn read_link(inode: &Inode<Self>, into: &mut [u8]) -> Result<usize>;
}

/// What [`BypassOps::peek`] has found.
pub enum Peeked<R> {
    /// The name exists.
    Present(R),
    /// It does not.
    Absent,
    /// Only a lookup can tell.
    Unknown,
}

/// What a rename does besides giving the inode its new name.
pub enum RenameKind<'a> {
    /// The old name goes, and so does the name of what is replaced.
    Plain,
    /// What is replaced gets the old name.
    Exchange,
    /// This new inode gets the old name.
    Whiteout(&'a NewFile<'a>),
}

/// A rename that the VFS has checked. Only a directory's emptiness is left to check.
pub struct Rename<'a, T> {
    /// The directory of the old name.
    pub from_dir: &'a Inode<T>,
    /// The old name.
    pub from_name: &'a [u8],
    /// What it names.
    pub inode: &'a Inode<T>,
    /// The directory of the new name.
    pub to_dir: &'a Inode<T>,
    /// The new name.
    pub to_name: &'a [u8],
    /// What that names now.
    pub replaced: Option<&'a Inode<T>>,
    /// What becomes of the old name.
    pub kind: RenameKind<'a>,
    /// The new times of the directories, and ctime of the inodes.
    pub now: Timestamp,
}

/// What can be done with no dentry. A change is as in [`DirOps`], but only for an inode that the VFS does not
/// have in memory and that `allows` accepts. It gives `ENOENT` for a missing name. After any other error nothing
/// has changed, and the call is repeated with dentries.
pub trait BypassOps: FileSystem {
    /// Finds a name from inside an RCU walk, so without sleeping. `dir` may have been released.
    fn peek_name(&self, dir: &Self::Node, name: &[u8]) -> Peeked<()>;

    /// The same, with what the last call of `report` made of its inode. That is unknown for one that
    /// the VFS has in memory, whose size and times the VFS keeps track of.
    fn peek<R>(&self, dir: &Self::Node, name: &[u8], report: impl FnMut(&Status) -> R)
        -> Peeked<R>;

    /// [`AttrOps::status`] without sleeping, if that can be had. `node` may have been released.
    fn peek_inode(&self, node: &Self::Node) -> Option<Status>;

    /// Removes the name of a file, or of a directory if that is empty.
    fn unlink_unused(
        dir: &Inode<Self>,
        name: &[u8],
        now: Timestamp,
        allows: impl FnMut(&Status) -> bool,
    ) -> Result;

    /// Moves a name to a place that is free.
    fn rename_unused(
        from: (&Inode<Self>, &[u8]),
        to: (&Inode<Self>, &[u8]),
        now: Timestamp,
        allows: impl Fn(&Status) -> bool,
    ) -> Result;

    /// Makes a directory that has no extended attributes.
    fn make_directory(dir: &Inode<Self>, name: &[u8], attributes: &Attributes) -> Result;
}

/// The names in directories. Changes run under the `i_rwsem` of each directory, and set its mtime
/// and ctime, and the ctime of each inode that gains or loses a name, to `now`.
pub trait DirOps: FileSystem {
    /// Finds a name.
    fn lookup<'a>(dir: &'a Inode<Self>, name: &[u8]) -> Result<Option<InodeRef<'a, Self>>>;

    /// Gives `listing` the names from its position on, in the order of their positions.
    fn list(dir: &Inode<Self>, listing: &mut Listing<'_>) -> Result;

    /// The device offset that stands for a directory, whose names lie scattered among others.
    fn place(dir: &Inode<Self>) -> u64;

    /// Makes an inode, with no name for `O_TMPFILE`.
    fn create(
        dir: &Inode<Self>,
        name: Option<&[u8]>,
        new: &NewFile<'_>,
    ) -> Result<Created<Self::Node>>;

    /// Gives an inode a further name.
    fn link(dir: &Inode<Self>, name: &[u8], inode: &Inode<Self>, now: Timestamp) -> Result;

    /// Removes the name of a file, or of a directory if that is empty.
    fn unlink(dir: &Inode<Self>, name: &[u8], inode: &Inode<Self>, now: Timestamp) -> Result;

    /// Moves a name.
    fn rename(rename: &Rename<'_, Self>) -> Result;
}

/// Finding inodes without a path.
pub trait ExportOps: FileSystem {
    /// Gets an inode, or fails with `ESTALE`. Both numbers come from outside.
    fn find(sb: &SuperBlock<Self>, ino: u64, generation: u32) -> Result<InodeRef<'_, Self>>;

    /// Gets a directory's parent.
    fn parent(dir: &Inode<Self>) -> Result<InodeRef<'_, Self>>;
}

/// What `fallocate` is to do with a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocation {
    /// Fill its holes with pages that read as zeros.
    Fill {
        /// Whether the size stays, even if the range goes past it.
        keep_size: bool,
    },
    /// The same, and zero the rest of it too.
    Zero {
        /// Whether the size stays, even if the range goes past it.
        keep_size: bool,
    },
    /// Make it a hole.
    Punch,
    /// Write zeros to it, and let the file grow over it.
    WriteZeros,
    /// Remove it, and move up what follows.
    Collapse,
    /// Make it a hole, and move what was there to after it.
    Insert,
}

/// How a write is to be made.
#[derive(Clone, Copy)]
pub struct Write {
    /// The new mtime and ctime, if those are to change.
    pub now: Option<Timestamp>,
    /// If not, it fails with `EAGAIN` or stops short where it would have to.
    pub may_wait: bool,
}

/// What a caller wants of a clone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cloning {
    /// `FICLONERANGE`: all of it or none.
    Whole,
    /// `copy_file_range`, which is a write.
    InOrder,
    /// `FIDEDUPERANGE`. It fails with `EBADE` unless the ranges hold the same bytes.
    Equal,
}

/// Files that have pages in common.
pub trait ShareOps: FileSystem {
    /// Whether a regular file may have such pages. This must be cheap. It becomes so only under `i_rwsem` or while
    /// [writers are held](Place::holding_writers).
    fn shares(inode: &Inode<Self>) -> bool;

    /// The first whole pages of such a file that are shared and hold any of `bytes`.
    fn next_shared(
        inode: &Inode<Self>,
        bytes: Range<u64>,
        may_wait: bool,
    ) -> Result<Option<Range<u64>>>;

    /// Gives it copies of those, which have been unmapped. No other operation moves a shared page that may be mapped.
    fn unshare(inode: &Inode<Self>, bytes: Range<u64>) -> Result;

    /// Makes `len` bytes at a position of `to` share the pages at one of `from`, under the `i_rwsem` of both, and sets
    /// the times of `to` to `now` if that is given. The VFS has checked the ranges. They have been unmapped, and
    /// for a whole clone all of `to` has. Neither is lendable. It counts the bytes, which only one in order may leave short.
    fn clone_range(
        from: (&Inode<Self>, u64),
        to: (&Inode<Self>, u64),
        len: u64,
        how: Cloning,
        now: Option<Timestamp>,
    ) -> Result<u64>;
}

/// The contents of regular files.
pub trait FileOps: ShareOps {
    /// Fails if no file can be opened.
    fn may_open(&self) -> Result;

    /// Reads from `position` up to the end of the buffers or [`Inode::size`], and returns how
    /// many bytes. It holds `i_rwsem` shared, unless a page fault calls it.
    fn read(inode: &Inode<Self>, position: u64, to: &mut Destination<'_>) -> Result<usize>;

    /// Writes, under `i_rwsem`, and returns how many bytes.
    fn write(
        inode: &Inode<Self>,
        position: u64,
        from: &mut Source<'_>,
        how: Write,
    ) -> Result<usize>;

    /// Writes all of the buffers or nothing, under `i_rwsem`, so that a power cut keeps all or nothing too. Their
    /// length is among the [`ATOMIC_LENGTHS`](super::ATOMIC_LENGTHS), and divides `position`.
    fn write_atomically(
        inode: &Inode<Self>,
        position: u64,
        from: &mut Source<'_>,
        now: Option<Timestamp>,
    ) -> Result;

    /// Makes an inode of any type durable, with the path to it. A page fault can call this.
    fn commit(inode: &Inode<Self>, data_only: bool) -> Result;

    /// Does `fallocate`, under `i_rwsem`, and sets the mtime and the ctime to `now` if that is
    /// given. What it is to remove or move has been unmapped.
    fn allocate(
        inode: &Inode<Self>,
        what: Allocation,
        range: Range<u64>,
        now: Option<Timestamp>,
    ) -> Result;
}

/// The file system's label, and its own commands.
pub trait IoctlOps: FileSystem {
    /// Copies the label over the front of some zeros.
    fn label(&self, into: &mut [u8]);

    /// Changes the label, durably.
    fn set_label(&self, label: &[u8]) -> Result;

    /// Answers any other `command` on a file at `place`.
    fn ioctl(place: Place<Self>, command: u32, argument: UserPtr) -> Result<usize>;
}

/// The quotas of a mount that [has any](super::objects::file_system::Description::has_quotas). Each pair is
/// for space, in bytes, and then for inodes. Ids are those of the initial user namespace.
pub trait QuotaOps: FileSystem {
    /// Whether the limits of `kind` hold.
    fn enforces(&self, kind: QuotaKind) -> bool;

    /// Sets that.
    fn enforce(&self, kind: QuotaKind, on: bool);

    /// The grace times, in seconds.
    fn grace(&self, kind: QuotaKind) -> Result<[u32; 2]>;

    /// Sets those that are given.
    fn set_grace(&self, kind: QuotaKind, seconds: [Option<u32>; 2]) -> Result;

    /// The use and the limits of `id`.
    fn quota(&self, kind: QuotaKind, id: u32) -> Result<[Allowance; 2]>;

    /// Those of the lowest id, `from` this one on, that has any. After the last it fails with `ENOENT`.
    fn next_quota(&self, kind: QuotaKind, from: u32) -> Result<(u32, [Allowance; 2])>;

    /// Changes the limits of `id`.
    fn set_limits(&self, kind: QuotaKind, id: u32, limits: [NewLimits; 2]) -> Result;
}

/// Parts of the file system that a process can borrow, and then change unknown to the VFS. Each operation on
/// a [lendable](FileSystem::is_lendable) inode comes within a visit, or makes its own.
pub trait LendOps: FileSystem {
    /// Keeps a part from being lent.
    type Visit;

    /// Ends any loan of the inode's part, and has it [reloaded](Inode::reload) if there has been one.
    fn visit(inode: &Inode<Self>) -> Result<Self::Visit>;

    /// Whether a visit would have nothing to do. This does not sleep, and the node may have been released.
    fn is_current(inode: &Inode<Self>) -> bool;

    /// A number that changes with the start and the end of each loan. As above.
    fn term(inode: &Inode<Self>) -> usize;

    /// Whether its part has lost its own name, so that no path leads there again. As above.
    fn is_cut_off(inode: &Inode<Self>) -> bool;

    /// Whether `name` in `dir` still names `inode`, or still nothing.
    fn still_names(dir: &Inode<Self>, name: &[u8], inode: Option<&Inode<Self>>) -> Result<bool>;
}

/// Why a file's pages are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Only to tell a user where they are.
    Report,
    /// To map them for reading. What lies past the end of the file must be zeros.
    Read,
    /// To map them for writing. A hole must be given zeroed pages.
    Write,
}

/// A run of a file's pages that is a hole, or is contiguous on the device.
pub struct Extent {
    /// The device offset of its first page, or `None` for a hole.
    pub at: Option<u64>,
    /// Its length in pages.
    pub pages: u64,
    /// What lies there, unless it is a hole. A fault gets nothing but data.
    pub contents: Contents,
    /// Whether it has just been allocated.
    pub is_new: bool,
    /// Whether a power cut could still take it from the file.
    pub needs_commit: bool,
}

/// What an [`Extent`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// The file's bytes.
    Data,
    /// The same, in pages that other places may name too. A fault gets one, and only to read it.
    Shared,
    /// Anything. It reads as zeros.
    Unwritten,
    /// The file's bytes, in a part of a page.
    Inline,
}

/// The map from a file's pages to the device's.
pub trait MappingOps: FileSystem {
    /// The extent that starts at the file's page `page`. Up to `pages` are of interest.
    ///
    /// `None`, for [`Purpose::Read`], says that the page cannot be shown as it is. A copy from
    /// [`read`](FileOps::read) is then mapped in its place, until the file changes. For [`Purpose::Write`] it says that
    /// the page is shared.
    fn extent(
        inode: &Inode<Self>,
        page: u64,
        pages: u64,
        purpose: Purpose,
    ) -> Result<Option<Extent>>;

    /// Learns that it gave out the device's page at `at` while another place has it mapped.
    /// Returns the error for the fault.
    fn page_is_shared(inode: &Inode<Self>, at: u64) -> Error;
}

/// What must be true of an attribute for a change to go ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum XattrRule {
    /// Nothing.
    Any,
    /// It does not exist, or the change fails with `EEXIST`.
    Absent,
    /// It exists, or the change fails with `ENODATA`.
    Present,
}

/// A permitted request to set or remove an attribute. It takes effect as a whole.
pub struct XattrChange<'a> {
    /// The name, with its prefix.
    pub name: &'a [u8],
    /// The value, or `None` to remove it.
    pub value: Option<&'a [u8]>,
    /// What must be true beforehand.
    pub rule: XattrRule,
    /// New low twelve bits for the mode.
    pub permissions: Option<u16>,
    /// The new ctime.
    pub now: Timestamp,
}

/// The extended attributes of inodes. Names include their prefix.
pub trait XattrOps: FileSystem {
    /// Passes an attribute's value to `take`, or fails with `ENODATA`.
    fn get_xattr<R>(
        inode: &Inode<Self>,
        name: &[u8],
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R>;

    /// Passes each attribute's name to `take`.
    fn list_xattrs(inode: &Inode<Self>, take: impl FnMut(&[u8]) -> Result) -> Result;

    /// Where on the device they start, and how many bytes they take.
    fn xattr_extent(inode: &Inode<Self>) -> Result<(u64, u64)>;

    /// Makes a change, and tells whether that has made any difference.
    fn set_xattr(inode: &Inode<Self>, change: &XattrChange<'_>) -> Result<bool>;
}
