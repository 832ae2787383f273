// SPDX-License-Identifier: GPL-2.0

//! An inode in memory: the latest view of it, and what the next batch must know about it.

use core::ops::Deref;
#[cfg(not(feature = "loom"))]
use core::sync::atomic;

use atomic::{fence, AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicU8, AtomicUsize, Ordering};
#[cfg(feature = "loom")]
use loom::sync::atomic;

use super::stamp::Stamp;
use crate::base::{
    Attrs, Damage, Error, Ino, Kind, Offset, PageIndex, Platform, Result, RwLock, Stat,
};
use crate::base::{MAX_ENTRIES, MAX_SUBDIRS};
use crate::device::{Decode, Stored};
use crate::format::inode::{Identity, Inode, Root};
use crate::space::{Placement, PreallocationId};
use crate::structures::directory::List;
use crate::structures::recent::Recent;

/// Bytes in a row that a file has gained at its end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Appended {
    pub(crate) at: Offset,
    /// The largest number if they are too many, or lie apart.
    pub(crate) len: u32,
}

impl Appended {
    #[inline(always)]
    pub(super) fn add(&mut self, later: Self) {
        match (self.len, later.len) {
            (_, 0) => {}
            (0, _) => *self = later,
            (len, more) if self.at + len.into() == later.at => self.len = len.saturating_add(more),
            _ => self.len = u32::MAX,
        }
    }
}

/// What happened to an inode within one transaction, or one batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pending {
    pub(crate) born: bool,
    /// It has no name and no user, and its space has been queued for freeing.
    pub(crate) died: bool,
    /// It gave its file map to a new orphan, or came to share pages, so its records matter even if it dies.
    pub(crate) gave_map_away: bool,
    pub(crate) names_added: u32,
    /// What it has gained under one stamp, where a drain does not make that durable.
    pub(crate) appended: Appended,
}

impl Pending {
    #[inline(always)]
    pub(super) fn add(&mut self, later: Self) {
        self.born |= later.born;
        self.died |= later.died;
        self.gave_map_away |= later.gave_map_away;
        self.names_added = self.names_added.saturating_add(later.names_added);
        self.appended.add(later.appended);
    }
}

/// Field by field, since a whole one would go through the kernel's `memmove`, at three times the cost.
#[inline(always)]
fn copy_of(inode: &Inode) -> Inode {
    Inode {
        attrs: Attrs { ..inode.attrs },
        ..*inode
    }
}

/// What a batch takes from an inode.
#[derive(Clone, Copy, Default)]
pub(crate) struct Snapshot {
    pub(crate) ino: Ino,
    pub(crate) identity: Identity,
    pub(crate) inode: Inode,
    pub(crate) links: u32,
    pub(crate) pending: Pending,
}

impl Snapshot {
    #[inline(always)]
    pub(super) fn set(&mut self, inode: &Inode, links: u32) {
        (self.inode, self.links) = (copy_of(inode), links);
    }

    /// Like an assignment. See [`copy_of`].
    #[inline(always)]
    pub(super) fn copy_from(&mut self, other: &Self) {
        (self.ino, self.identity) = (other.ino, other.identity);
        self.set(&other.inode, other.links);
        self.pending = other.pending;
    }

    /// Whether it came and went within the batch, and so never reaches the consistent view.
    pub(crate) fn cancelled(&self) -> bool {
        self.pending.born && self.pending.died && !self.pending.gave_map_away
    }
}

/// Where an inode last joined the queue. It means something only while that batch is open.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) stamp: Stamp,
    /// The position in the lane of its last copy, and that of its last record with that stamp.
    pub(super) position: u64,
    pub(super) last_record: Option<u64>,
    /// Its position among the inodes that the lane has in that batch.
    pub(super) owner: u16,
    pub(super) lane: u8,
}

/// What an inode's lock guards. Only this layer can get it mutably.
#[derive(Default)]
pub(crate) struct InodeState {
    pub(crate) inode: Inode,
    /// Its names.
    pub(crate) links: u32,
    /// All that it has, its own cell included, came from this mount's allocator.
    pub(super) is_all_new: bool,
    pub(super) place: Place,
    /// During a shrink, no page from the end of the file up to this one is left.
    pub(crate) trimmed_to: PageIndex,
    pub(super) recent: Recent,
}

impl InodeState {
    /// What a search of its map starts from.
    #[inline(always)]
    pub(crate) fn map(&self) -> (Root, &Recent) {
        (self.inode.root, &self.recent)
    }

    /// The list of this directory, whose number is `dir`.
    #[inline]
    pub(crate) fn list<'a, D: Decode>(&self, device: &'a D, dir: Ino) -> List<'a, D> {
        List {
            device,
            dir,
            table: self.inode.root,
            sentinels: self.inode.sentinels,
        }
    }

    /// Checks that this directory can take one more name, of something of `kind`.
    #[inline]
    pub(crate) fn check_room(&self, kind: Kind) -> Result {
        if self.inode.size >= MAX_ENTRIES {
            Err(Error::NoSpace)
        } else if kind == Kind::Directory && self.inode.subdirs >= MAX_SUBDIRS {
            Err(Error::TooManyLinks)
        } else {
            Ok(())
        }
    }

    /// Checks that this inode, `ino`, which a directory names, can lose that name for good.
    #[inline]
    pub(crate) fn check_removable(&self, ino: Ino) -> Result {
        if self.inode.kind == Kind::Directory && self.inode.size != 0 {
            return Err(Error::NotEmpty);
        }
        self.check_named(ino)
    }

    #[inline]
    pub(crate) fn check_named(&self, ino: Ino) -> Result {
        match self.links {
            0 => Err(Damage::LinkCount.at(ino.offset())),
            _ => Ok(()),
        }
    }
}

/// What can be read of an inode with no lock. The cache has at most one for each number.
pub(crate) struct CachedInode {
    pub(crate) ino: Ino,
    pub(crate) kind: Kind,
    pub(crate) identity: Identity,
    /// Handles and places in the queue. At zero the device has all of it, and it leaves the cache.
    pub(super) pins: AtomicUsize,
    /// Handles. It falls only under the lock.
    pub(super) users: AtomicUsize,
    /// Set under the lock, for good.
    pub(super) dead: AtomicBool,
    /// It has been left to the reaper. Set under the lock, for good.
    pub(super) reaping: AtomicBool,
    /// See [`Stat::is_coffer`].
    pub(super) is_coffer: AtomicBool,
    /// See [`Latest::shares`](super::Latest::shares).
    pub(super) shares: AtomicBool,
    /// The inode that was left to the reaper after it, if any.
    pub(super) next_abandoned: AtomicU64,
    /// The stamp of its last change, and of the last to more than its times.
    pub(super) stamp: AtomicU64,
    pub(super) data_stamp: AtomicU64,
    /// [`VOUCHED`] and [`EXPOSED`].
    vouching: AtomicU8,
    preallocation: PreallocationId,

    // Copies of the state.
    pub(super) pages: AtomicU64,
    pub(super) xattr_bytes: AtomicU32,
    pub(super) cell_bytes: AtomicU16,
    /// A directory's parent. It changes under that one's lock too.
    pub(super) parent: AtomicU64,
    root: AtomicU64,
    sentinels: AtomicU32,
    /// Odd while a directory changes. Nothing is unlinked from it, let alone reused, without a rise.
    version: AtomicU64,
}

/// A receipt may rest on the checksum of some of its data.
const VOUCHED: u8 = 1;
/// Its data may change in place, so no receipt does so again.
const EXPOSED: u8 = 2;

pub(super) type Shared<P> = <P as Platform>::Shared<CachedInode, InodeState>;

/// A counted pointer to an inode in memory.
pub(crate) struct InodeRef<P: Platform>(pub(super) Shared<P>);

impl<P: Platform> Clone for InodeRef<P> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Platform> Deref for InodeRef<P> {
    type Target = CachedInode;

    #[inline(always)]
    fn deref(&self) -> &CachedInode {
        &self.0
    }
}

impl<P: Platform> InodeRef<P> {
    /// An inode with one pin and no user.
    #[inline(always)]
    pub(super) fn new(ino: Ino, stored: &Stored, xattr_bytes: u32) -> Result<Self> {
        let inode = &stored.inode;
        let header = || CachedInode {
            ino,
            kind: inode.kind,
            identity: stored.identity,
            pins: AtomicUsize::new(1),
            users: AtomicUsize::new(0),
            dead: AtomicBool::new(false),
            reaping: AtomicBool::new(false),
            is_coffer: AtomicBool::new(inode.features.is_coffer()),
            shares: AtomicBool::new(inode.features.shares()),
            next_abandoned: AtomicU64::new(0),
            stamp: AtomicU64::new(0),
            data_stamp: AtomicU64::new(0),
            vouching: AtomicU8::new(0),
            preallocation: PreallocationId::default(),
            pages: AtomicU64::new(inode.pages),
            xattr_bytes: AtomicU32::new(xattr_bytes),
            cell_bytes: AtomicU16::new(inode.cell_bytes()),
            parent: AtomicU64::new(inode.parent.0),
            root: AtomicU64::new(inode.root.encode()),
            sentinels: AtomicU32::new(inode.sentinels),
            version: AtomicU64::new(0),
        };
        let state = || InodeState {
            inode: copy_of(inode),
            links: stored.links,
            recent: Recent::of(inode.root),
            ..InodeState::default()
        };
        P::shared(header, state).map(Self)
    }

    #[inline(always)]
    pub(crate) fn read(&self) -> impl Deref<Target = InodeState> + '_ {
        self.0.read()
    }

    #[inline(always)]
    pub(crate) fn try_read(&self) -> Option<impl Deref<Target = InodeState> + '_> {
        self.0.try_read()
    }
}

impl CachedInode {
    #[inline]
    pub(crate) fn users(&self) -> usize {
        self.users.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn parent(&self) -> Ino {
        Ino(self.parent.load(Ordering::Relaxed))
    }

    /// The stamp of its last change; with `data_only`, of the last to more than its times.
    #[inline]
    pub(super) fn last_change(&self, data_only: bool) -> Stamp {
        Stamp(match data_only {
            true => self.data_stamp.load(Ordering::Acquire),
            false => self.stamp.load(Ordering::Acquire),
        })
    }

    /// Tells whether a receipt may rest on the checksum of its data.
    pub(crate) fn vouch(&self) -> bool {
        let vouched = |state| (state & EXPOSED == 0).then_some(VOUCHED);
        let (set, fetch) = (Ordering::AcqRel, Ordering::Acquire);
        self.vouching.fetch_update(set, fetch, vouched).is_ok()
    }

    /// Comes before its data changes in place. If a receipt may rest on that, `commit` must end it.
    pub(crate) fn expose(&self, commit: impl FnOnce() -> Result) -> Result {
        if self.vouching.fetch_or(EXPOSED, Ordering::AcqRel) & VOUCHED != 0 {
            commit()?;
            self.vouching.store(EXPOSED, Ordering::Release);
        }
        Ok(())
    }

    /// Adds a pin to an inode that has one.
    #[inline]
    pub(crate) fn pin_again(&self) {
        self.pins.fetch_add(1, Ordering::Relaxed);
    }

    /// Takes a pin away, unless it is the last. Tells whether it did.
    #[inline]
    pub(crate) fn unpin_if_spare(&self) -> bool {
        let fewer = |pins: usize| pins.checked_sub(1).filter(|&left| left != 0);
        let outcome = self
            .pins
            .fetch_update(Ordering::AcqRel, Ordering::Relaxed, fewer);
        outcome.is_ok()
    }

    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn is_being_reaped(&self) -> bool {
        self.reaping.load(Ordering::Acquire)
    }

    /// Whether it is past being opened again.
    #[inline]
    pub(crate) fn is_going(&self) -> bool {
        self.is_dead() || self.is_being_reaped()
    }

    /// Describes new pages from `index` of this file to the allocator.
    #[inline]
    pub(crate) fn placement(&self, index: PageIndex, growing: bool) -> Placement<'_> {
        Placement {
            ino: self.ino,
            preallocation: &self.preallocation,
            index,
            growing,
        }
    }

    /// Updates the copies, after a change to the map, the table or the cell.
    #[inline]
    pub(super) fn mirror(&self, inode: &Inode) {
        self.pages.store(inode.pages, Ordering::Relaxed);
        if self.kind == Kind::Directory {
            self.root.store(inode.root.encode(), Ordering::Relaxed);
            self.sentinels.store(inode.sentinels, Ordering::Relaxed);
        } else {
            self.cell_bytes.store(inode.cell_bytes(), Ordering::Relaxed);
        }
    }

    /// A directory's list, which can be trusted once the version proves [`unchanged`](Self::unchanged).
    #[inline]
    pub(crate) fn unlocked_list<'a, D: Decode>(&self, device: &'a D) -> List<'a, D> {
        List {
            device,
            dir: self.ino,
            table: Root::decode(self.root.load(Ordering::Relaxed)),
            sentinels: self.sentinels.load(Ordering::Relaxed),
        }
    }

    /// Opens a change to a directory, whose lock the caller holds, until the result is dropped.
    #[inline]
    pub(crate) fn changing(&self) -> Changing<'_> {
        let version = self.version.load(Ordering::Relaxed).wrapping_add(1);
        self.version.store(version, Ordering::Relaxed);
        fence(Ordering::Release);
        Changing(&self.version, version.wrapping_add(1))
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Whether all that was read of a directory since `version` was taken holds together.
    #[inline]
    pub(crate) fn unchanged(&self, version: u64) -> bool {
        fence(Ordering::Acquire);
        // It never falls, so an odd one fails.
        self.version.load(Ordering::Relaxed) == version & !1
    }

    #[inline(always)]
    pub(crate) fn stat(&self, state: &InodeState) -> Stat {
        let xattr_bytes = self.xattr_bytes.load(Ordering::Relaxed);
        stat(
            self.ino,
            &self.identity,
            state.links,
            &state.inode,
            xattr_bytes,
        )
    }
}

/// Keeps readers that take no lock from trusting a directory.
pub(crate) struct Changing<'a>(&'a AtomicU64, u64);

impl Drop for Changing<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(self.1, Ordering::Release);
    }
}

#[inline(always)]
pub(crate) fn stat(
    ino: Ino,
    identity: &Identity,
    links: u32,
    inode: &Inode,
    xattr_bytes: u32,
) -> Stat {
    let is_device = matches!(inode.kind, Kind::CharDevice | Kind::BlockDevice);
    Stat {
        ino,
        generation: identity.generation.get(),
        kind: inode.kind,
        attrs: inode.attrs,
        btime: identity.born(),
        nlink: match inode.kind {
            Kind::Directory if links > 0 => inode.subdirs.saturating_add(2),
            _ => links,
        },
        size: inode.size,
        pages: inode.pages,
        rdev: if is_device { inode.special as u32 } else { 0 },
        parent: inode.parent,
        has_xattrs: !inode.xattrs.is_none(),
        xattr_bytes,
        cell_bytes: inode.cell_bytes(),
        is_coffer: inode.features.is_coffer(),
    }
}
