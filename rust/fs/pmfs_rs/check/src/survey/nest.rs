// SPDX-License-Identifier: GPL-2.0

//! What more is asked of the volume in a coffer than of any other.

use std::collections::BTreeSet;

use pmfs_core::coffer::Boundary;
use pmfs_core::format::inode::Inode;
use pmfs_core::format::layout::SUPERBLOCK;
use pmfs_core::host::Host;
use pmfs_core::{Attrs, Ino, Kind, Media, Page};

use super::{mismatch, NodeId, Subject, Survey, ROOT};
use crate::Problem;

/// The chunks that a vault has, or will once the outer volume is repaired.
pub(crate) struct Nest(BTreeSet<u64>);

impl Nest {
    pub(crate) fn new(chunks: BTreeSet<u64>) -> Self {
        Self(chunks)
    }

    pub(crate) fn has(&self, page: Page) -> bool {
        self.0.contains(&page.chunk())
    }

    pub(crate) fn chunks(&self) -> impl DoubleEndedIterator<Item = u64> + '_ {
        self.0.iter().copied()
    }
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn is_in_a_coffer(&self) -> bool {
        self.reader.nest.is_some()
    }

    /// Whether a mount would take the inode for damage, however whole it is.
    pub(super) fn is_refused(&self, ino: Ino, kind: Kind) -> bool {
        self.is_in_a_coffer() && Boundary::check_found(ino, kind).is_err()
    }

    /// Takes from `inode` the mode bits and the flags that no call can have given it. Its owner may be an
    /// earlier one of the coffer's.
    pub(super) fn drop_privileges(&mut self, id: NodeId, inode: &mut Inode) {
        if !self.is_in_a_coffer() || id == ROOT {
            return;
        }
        let boundary = Boundary {
            number: 0,
            owner: Default::default(),
        };
        let may = |change: &dyn Fn(&mut Attrs)| boundary.check_change(change).is_ok();
        let kept = |word: u16, put: fn(&mut Attrs, u16)| -> u16 {
            let bits = (0..u16::BITS).map(|bit| word & (1 << bit));
            bits.filter(|&bit| may(&|it| put(it, bit))).sum()
        };
        let (attrs, at) = (&mut inode.attrs, self.nodes[id].ino.offset());
        if !may(&|it| (it.permissions, it.flags) = (attrs.permissions, attrs.flags)) {
            attrs.permissions = kept(attrs.permissions, |it, bit| it.permissions = bit);
            attrs.flags = kept(attrs.flags, |it, bit| it.flags = bit);
            self.note(Problem::Privilege, at, Subject::Inode(id));
        }
    }

    /// Checks that the superblock names `dir`. A repair writes both of its copies.
    pub(crate) fn check_owner(&mut self, dir: Ino) {
        let superblock = &mut self.reader.superblock;
        let numbers = mismatch("it", superblock.coffer.get(), dir.0);
        superblock.coffer = dir.0.into();
        superblock.checksum = superblock.sum::<Host>().into();
        self.compare(Problem::CofferName, SUPERBLOCK, Subject::Device, numbers);
    }
}
