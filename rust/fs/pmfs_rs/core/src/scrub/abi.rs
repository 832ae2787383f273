// SPDX-License-Identifier: GPL-2.0

//! What the kernel and `pmfs scrub` tell each other. The caller keeps all the state, so a pass that is
//! abandoned leaves nothing behind. Any bytes are safe to act on.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::base::ioctl::command;
use crate::base::{Damage, Error, Ino, Offset, PageIndex, MAX_NAME};

/// On any file, goes on with a pass: see [`Request`].
pub const SCRUB: u32 = command(true, 0xc1, size_of::<Request>());
/// On any file, gives some names of a directory: see [`Listing`].
pub const LIST: u32 = command(true, 0xc2, size_of::<Listing>());

/// How far a pass has come.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Progress {
    /// The used pages that it has been through, but for those of vaults.
    pub pages: u64,
    /// Those of them whose data it has read.
    pub data_pages: u64,
    /// The inodes that it has checked.
    pub inodes: u64,
    /// Those of them that changed too often for their counts of pages and names to be compared.
    pub busy_inodes: u64,
    /// How often it has met damaged metadata.
    pub damaged: u64,
    /// 1 if no batch ran from its start to its end, so that the totals could be compared too.
    pub has_balanced: u64,
}

/// How far the check of one inode has come, and what it has counted.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Walk {
    pub(super) part: u64,
    pub(super) generation: u64,
    /// The first page of the map that is still to come, or the last key of the list that has been.
    pub(super) place: u64,
    pub(super) pages: u64,
    pub(super) names: u64,
    pub(super) subdirs: u64,
    pub(super) sentinels: u64,
}

/// Sums over a whole volume. They mean something only if no batch has run meanwhile.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Balance {
    /// The salted commit mark at the start, and 1 if no batch was under way then.
    pub(super) mark: u64,
    pub(super) began_still: u64,
    /// A hash of each page and cell that an inode has, less that of each one that is marked.
    pub(super) space: u64,
    /// A hash of each name's inode, less as many as the inodes count.
    pub(super) names: u64,
    pub(super) marked_pages: u64,
    pub(super) marked_inodes: u64,
}

/// Where a pass goes on. The default is its start.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cursor {
    /// See [`Progress`].
    pub progress: Progress,
    pub(super) stage: u64,
    pub(super) chunk: u64,
    /// The next page of that chunk.
    pub(super) page: u64,
    /// A bit for each inode of the page before it that is not finished.
    pub(super) inodes: u64,
    /// That of the first of those.
    pub(super) walk: Walk,
    pub(super) balance: Balance,
}

/// The values of a cursor's `stage`, in order. The three in the middle come for each chunk.
pub(super) mod stage {
    pub(in crate::scrub) const HEADER: u64 = 0;
    pub(in crate::scrub) const LOG: u64 = 1;
    pub(in crate::scrub) const MARKS: u64 = 2;
    pub(in crate::scrub) const CELLS: u64 = 3;
    pub(in crate::scrub) const INODES: u64 = 4;
    pub(in crate::scrub) const TOTALS: u64 = 5;
    pub(in crate::scrub) const END: u64 = 6;
}

impl Cursor {
    /// Whether the pass is over.
    pub fn has_ended(&self) -> bool {
        self.stage >= stage::END
    }
}

/// What a pass tells its caller of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// Metadata that is damaged or cannot be read.
    Damage {
        /// The inode that it belongs to, if any.
        ino: Option<Ino>,
        /// An [`Error::Corrupt`] or an [`Error::Io`].
        error: Error,
    },
    /// A page of data that cannot be read.
    Poison {
        /// The file.
        ino: Ino,
        /// Which of its pages.
        index: PageIndex,
        /// Where that lies.
        at: Offset,
    },
    /// A coffer, whose volume needs a pass of its own.
    Coffer {
        /// Its directory.
        dir: Ino,
        /// Its vault.
        vault: Ino,
    },
}

/// A [`Sighting`] as it is handed over.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Observation([u64; 4]);

impl From<Sighting> for Observation {
    fn from(sighting: Sighting) -> Self {
        Self(match sighting {
            Sighting::Damage { ino, error } => {
                let (code, at) = error.as_recorded().unwrap_or_default();
                [0, ino.unwrap_or_default().0, code, at.0]
            }
            Sighting::Poison { ino, index, at } => [1, ino.0, index.0, at.0],
            Sighting::Coffer { dir, vault } => [2, dir.0, vault.0, 0],
        })
    }
}

impl From<Observation> for Sighting {
    fn from(Observation([kind, ino, detail, at]): Observation) -> Self {
        let (ino, at) = (Ino(ino), Offset(at));
        match kind {
            0 => Self::Damage {
                ino: (ino.0 != 0).then_some(ino),
                error: Damage::from_code(detail).map_or(Error::Io { at }, |what| what.at(at)),
            },
            1 => Self::Poison {
                ino,
                index: PageIndex(detail),
                at,
            },
            _ => Self::Coffer {
                dir: ino,
                vault: Ino(detail),
            },
        }
    }
}

/// The argument of [`SCRUB`]. A pass starts from the default, and is repeated until its cursor has ended.
#[derive(Clone, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Request {
    /// The inode number of the coffer that is to be checked, or 0 for the mounted volume.
    pub coffer: u64,
    /// Set to the pages that the volume uses, or that the coffer has.
    pub pages: u64,
    /// Set to 1 if some damage that this call tells of could not be recorded for fsck.
    pub is_unrecorded: u64,
    /// See [`Cursor`].
    pub cursor: Cursor,
    pub(super) count: u64,
    pub(super) observations: [Observation; 32],
}

impl Request {
    /// What the last call has met.
    pub fn sightings(&self) -> impl Iterator<Item = Sighting> + '_ {
        let observations = self.observations.iter().take(self.count as usize);
        observations.map(|&it| it.into())
    }
}

/// A name in a [`Listing`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Named {
    /// The inode that it names.
    pub ino: u64,
    /// 1 if that is a directory.
    pub is_directory: u32,
    pub(super) len: u32,
    pub(super) text: [u8; MAX_NAME + 1],
}

impl Named {
    /// The name.
    pub fn name(&self) -> &[u8] {
        self.text.get(..self.len as usize).unwrap_or_default()
    }
}

/// The argument of [`LIST`]. It starts from zeros but for the first two fields, and is repeated until it
/// gives no name. Unlike `readdir`, it has no consequence if it meets damage.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Listing {
    /// As in a [`Request`].
    pub coffer: u64,
    /// The directory's inode number in that volume. 0 is replaced by that of the root.
    pub dir: u64,
    /// Set to 1 if the list breaks off, through damage or because it has just changed.
    pub is_broken: u64,
    /// The last member that has been passed, and its key.
    pub(super) at: u64,
    pub(super) key: u64,
    pub(super) count: u64,
    pub(super) names: [Named; 32],
}

impl Listing {
    /// What the last call has found.
    pub fn names(&self) -> &[Named] {
        self.names.get(..self.count as usize).unwrap_or_default()
    }
}

// An ioctl's number has 14 bits for the size.
const _: () = assert!(size_of::<Request>() < 1 << 14 && size_of::<Listing>() < 1 << 14);
