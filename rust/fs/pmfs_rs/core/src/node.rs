// SPDX-License-Identifier: GPL-2.0

//! An inode in memory: the latest view of it, and what the next batch must know about it.

use core::mem::take;
#[cfg(not(feature = "loom"))]
use core::sync::atomic;

use atomic::{fence, AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
#[cfg(feature = "loom")]
use loom::sync::atomic;

use crate::device::Stored;
use crate::file_map::recent::Recent;
use crate::format::inode::{Identity, Inode, Root};
use crate::platform::RwLock;
use crate::queue::{Mapped, Place};
use crate::space::{Placement, Stream};
use crate::{Damage, Error, Ino, Kind, Platform, Result, Stat, MAX_ENTRIES, MAX_LINKS};

/// What happened to an inode within one batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pending {
    pub(crate) born: bool,
    /// It has no name and no user, and its space has been queued for freeing.
    pub(crate) died: bool,
    /// It handed its file map to another inode, so its records matter even if it dies.
    pub(crate) bequeathed: bool,
    pub(crate) names_added: u32,
    /// The newest pages of its map. They stay here while appends can extend them, so that those
    /// need no place in the queue.
    pub(crate) mapped: Mapped,
}

/// What a batch takes from an inode.
#[derive(Clone, Copy, Default)]
pub(crate) struct Snapshot {
    pub(crate) inode: Inode,
    pub(crate) links: u32,
    pub(crate) pending: Pending,
}

impl Snapshot {
    /// Whether it came and went within the batch, and so never reaches the consistent view.
    pub(crate) fn cancelled(&self) -> bool {
        self.pending.born && self.pending.died && !self.pending.bequeathed
    }
}

/// What an inode's lock guards. It changes only after the inode has joined the open batch.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) inode: Inode,
    /// Its names.
    pub(crate) links: u32,
    pub(crate) pending: Pending,
    /// Its place in the queue, until a batch takes its snapshot.
    pub(crate) place: Option<Place>,
    /// The last batch that changed it.
    pub(crate) batch: u64,
    /// The last batch that changed more than its times.
    pub(crate) data_batch: u64,
    /// During a shrink, no page from the end of the file up to this one is left.
    pub(crate) trimmed_to: u64,
    pub(crate) recent: Recent,
}

impl State {
    /// Hands the inode's share of its batch to `into`.
    #[inline]
    pub(crate) fn take_snapshot(&mut self, into: &mut Snapshot) {
        self.place = None;
        into.inode = self.inode;
        into.links = self.links;
        into.pending = take(&mut self.pending);
    }

    /// Takes the whole map away, and returns its root and its count of pages.
    #[inline]
    pub(crate) fn take_map(&mut self) -> (Root, u64) {
        self.recent.forget();
        (take(&mut self.inode.root), take(&mut self.inode.pages))
    }

    /// Checks that this directory can take one more name, of something of `kind`.
    #[inline]
    pub(crate) fn check_room(&self, kind: Kind) -> Result {
        if self.inode.size >= MAX_ENTRIES {
            Err(Error::NoSpace)
        } else if kind == Kind::Directory && self.inode.subdirs >= MAX_LINKS - 2 {
            Err(Error::TooManyLinks)
        } else {
            Ok(())
        }
    }

    /// Counts a new name, of something of `kind`, in this directory.
    #[inline]
    pub(crate) fn gain_entry(&mut self, kind: Kind) {
        self.inode.size = (self.inode.size + 1).min(MAX_ENTRIES);
        self.inode.subdirs =
            (self.inode.subdirs + u32::from(kind == Kind::Directory)).min(MAX_LINKS - 2);
    }

    #[inline]
    pub(crate) fn lose_entry(&mut self, kind: Kind) {
        self.inode.size = self.inode.size.saturating_sub(1);
        self.inode.subdirs = self
            .inode
            .subdirs
            .saturating_sub((kind == Kind::Directory).into());
    }

    /// Counts a new name of this inode, in `dir`.
    #[inline]
    pub(crate) fn gain_name(&mut self, dir: Ino) {
        self.links = self.links.saturating_add(1);
        self.pending.names_added = self.pending.names_added.saturating_add(1);
        if self.inode.kind == Kind::Directory {
            self.inode.parent = dir;
        }
    }

    #[inline]
    pub(crate) fn lose_name(&mut self) {
        self.links = self.links.saturating_sub(1);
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

pub(crate) type NodeRef<P> = <P as Platform>::Arc<Node<P>>;
pub(crate) type WriteGuard<'a, P> = <<P as Platform>::RwLock<State> as RwLock<State>>::Write<'a>;

/// An inode in memory. There is at most one in the table for each number.
pub(crate) struct Node<P: Platform> {
    pub(crate) ino: Ino,
    pub(crate) kind: Kind,
    pub(crate) identity: Identity,
    pub(crate) state: P::RwLock<State>,
    /// Handles and places in the queue. At zero the device has all of it, and it leaves the table.
    pub(crate) pins: AtomicUsize,
    /// Handles. It falls only under the lock.
    pub(crate) users: AtomicUsize,
    /// Set under the lock, for good.
    pub(crate) dead: AtomicBool,
    /// Its pages are being freed. Set under the lock, for good.
    pub(crate) reaping: AtomicBool,
    stream: Stream,

    // Copies of the state for readers that take no lock.
    pages: AtomicU64,
    pub(crate) xattr_bytes: AtomicU32,
    root: AtomicU64,
    sentinels: AtomicU32,
    /// Odd while a directory changes. Nothing is unlinked from it, let alone reused, without a rise.
    version: AtomicU64,
}

impl<P: Platform> Node<P> {
    /// A node with one pin and no user.
    #[inline(always)]
    pub(crate) fn new(ino: Ino, stored: &Stored, xattr_bytes: u32) -> Result<NodeRef<P>> {
        let inode = &stored.inode;
        P::arc_with(|| Self {
            ino,
            kind: inode.kind,
            identity: stored.identity,
            state: P::rw_lock(State {
                inode: *inode,
                links: stored.links,
                ..State::default()
            }),
            pins: AtomicUsize::new(1),
            users: AtomicUsize::new(0),
            dead: AtomicBool::new(false),
            reaping: AtomicBool::new(false),
            stream: Stream::default(),
            pages: AtomicU64::new(inode.pages),
            xattr_bytes: AtomicU32::new(xattr_bytes),
            root: AtomicU64::new(inode.root.encode()),
            sentinels: AtomicU32::new(inode.sentinels),
            version: AtomicU64::new(0),
        })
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
    pub(crate) fn placement(&self, index: u64, growing: bool) -> Placement<'_> {
        Placement {
            ino: self.ino,
            stream: &self.stream,
            index,
            growing,
        }
    }

    /// Updates the copies, after a change to the map or the table.
    #[inline]
    pub(crate) fn mirror(&self, inode: &Inode) {
        self.pages.store(inode.pages, Ordering::Relaxed);
        self.root.store(inode.root.encode(), Ordering::Relaxed);
        self.sentinels.store(inode.sentinels, Ordering::Relaxed);
    }

    /// A directory's table. It can be trusted once the version proves [`unchanged`](Self::unchanged).
    #[inline]
    pub(crate) fn table(&self) -> (Root, u32) {
        (
            Root::decode(self.root.load(Ordering::Relaxed)),
            self.sentinels.load(Ordering::Relaxed),
        )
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
        version % 2 == 0 && self.version.load(Ordering::Relaxed) == version
    }

    #[inline(always)]
    pub(crate) fn stat(&self, state: &State) -> Stat {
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
        has_xattrs: inode.xattrs != 0,
        xattr_bytes,
    }
}

/// Keeps an inode in memory, and alive even when it has no name.
///
/// It must be given to [`Volume::release`](crate::Volume::release), which may sleep. Dropping it
/// only frees memory.
#[must_use]
pub struct Handle<P: Platform> {
    pub(crate) node: NodeRef<P>,
    pub(crate) released: AtomicBool,
}

impl<P: Platform> Handle<P> {
    /// Takes over one of the node's pins, and counts a user.
    #[inline(always)]
    pub(crate) fn new(node: NodeRef<P>) -> Self {
        node.users.fetch_add(1, Ordering::Relaxed);
        Self {
            node,
            released: AtomicBool::new(false),
        }
    }

    /// The inode's number.
    #[inline]
    pub fn ino(&self) -> Ino {
        self.node.ino
    }

    /// The inode's type.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.node.kind
    }

    /// See [`Stat::generation`].
    #[inline]
    pub fn generation(&self) -> u32 {
        self.node.identity.generation.get()
    }

    /// See [`Stat::pages`].
    #[inline]
    pub fn pages(&self) -> u64 {
        self.node.pages.load(Ordering::Relaxed)
    }

    /// See [`Stat::xattr_bytes`].
    #[inline]
    pub fn xattr_bytes(&self) -> u32 {
        self.node.xattr_bytes.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn directory(&self) -> Result<&NodeRef<P>> {
        match self.kind() {
            Kind::Directory => Ok(&self.node),
            _ => Err(Error::NotDirectory),
        }
    }

    #[inline]
    pub(crate) fn file(&self) -> Result<&NodeRef<P>> {
        match self.kind() {
            Kind::File => Ok(&self.node),
            Kind::Directory => Err(Error::IsDirectory),
            _ => Err(Error::Invalid),
        }
    }
}
