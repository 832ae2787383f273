// SPDX-License-Identifier: GPL-2.0

//! The steps that check one inode: its header and its blobs, then its map, then its list.

use zerocopy::FromBytes as _;

use super::abi::{stage, Cursor, Walk};
use super::step::{count, require, Halt, Outcome, Step};
use crate::base::{Damage, Ino, Kind, Media, Offset, Page, Platform, Result};
use crate::coffer::Boundary;
use crate::device::{Decode as _, Stored};
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_NEXT, ORPHAN_PREV};
use crate::format::inode::Inode;
use crate::format::layout::state;
use crate::format::marks::Class;
use crate::format::xattrs::{listed_len, Index, Xattrs, BUCKETS};
use crate::structures::blob::{self, Blob};
use crate::structures::xattrs;

/// The values of a walk's `part`.
const HEADER: u64 = 0;
const MAP: u64 = 1;
const LIST: u64 = 2;

impl Cursor {
    /// The inode that it is at, in that stage.
    pub(super) fn ino(&self) -> Ino {
        let index = self.inodes.trailing_zeros().into();
        Ino::from_offset(Class::INODE.cell(Page(self.page).minus(1), index))
    }

    fn leave_inode(&mut self) {
        (self.inodes, self.walk) = (self.inodes & self.inodes.wrapping_sub(1), Walk::default());
        if self.inodes == 0 {
            self.stage = stage::CELLS;
        }
    }
}

impl<M: Media, P: Platform> Step<'_, M, P> {
    /// Goes on with the present inode. The first damage to it ends its check.
    pub(super) fn inode(&mut self) -> Outcome {
        let ino = self.cursor.ino();
        let outcome = self.go_on_with(ino);
        if !matches!(outcome, Err(Halt::Spent | Halt::Seen(_))) {
            self.cursor.leave_inode();
        }
        outcome.map_err(|halt| halt.blaming(Some(ino)))
    }

    #[inline(never)]
    fn go_on_with(&mut self, ino: Ino) -> Outcome {
        let Some(stored) = self.device.inode(ino)? else {
            return Ok(());
        };
        let (inode, generation) = (&stored.inode, stored.identity.generation.get().into());
        if self.cursor.walk.part == HEADER {
            count(&mut self.cursor.progress.inodes);
            self.check_links(ino, &stored)?;
            self.check_cells(ino, inode)?;
            self.cursor.walk = Walk {
                part: MAP,
                generation,
                ..Walk::default()
            };
        } else if self.cursor.walk.generation != generation {
            // It has been deleted since the last step.
            return Ok(());
        }
        if self.cursor.walk.part == MAP {
            self.map(ino, inode)?;
            (self.cursor.walk.part, self.cursor.walk.place) = (LIST, 0);
        }
        let is_directory = inode.kind == Kind::Directory;
        if is_directory {
            self.list(ino, inode)?;
        }
        let walk = self.cursor.walk;
        let miscounted = if walk.pages != inode.pages {
            Damage::FileMap
        } else if walk.sentinels != u64::from(inode.sentinels) {
            Damage::Table
        } else if is_directory && (walk.names, walk.subdirs) != (inode.size, inode.subdirs.into()) {
            Damage::Entry
        } else {
            return Ok(());
        };
        Err(Halt::Miscounted(miscounted.at(ino.offset())))
    }

    /// Checks what the count of its names implies.
    #[inline(never)]
    fn check_links(&mut self, ino: Ino, Stored { links, inode, .. }: &Stored) -> Result {
        let (superblock, damaged) = (self.device.superblock(), Damage::Inode.at(ino.offset()));
        let is_root = ino == superblock.root();
        if superblock.is_nested() {
            Boundary::check_found(ino, inode.kind)?;
        }
        if inode.kind == Kind::Directory {
            let is_possible = *links == 1 || *links == 0 && inode.size == 0 && !is_root;
            require(is_possible, Damage::LinkCount.at(ino.offset()))?;
            let is_coffer = inode.features.is_coffer() && !superblock.is_nested();
            require(!is_coffer || inode.size == 1, damaged)?;
        }
        require(
            !is_root || inode.kind == Kind::Directory && inode.parent == ino,
            damaged,
        )?;
        require(*links == 0 || !inode.features.is_uncharged(), damaged)?;
        let named = self
            .weight_of(ino.0)
            .wrapping_mul(links.wrapping_sub(is_root.into()).into());
        self.cursor.balance.names = self.cursor.balance.names.wrapping_sub(named);
        self.check_orphan(ino, *links == 0 || inode.trimming)
    }

    /// Checks that `ino` is on the list of orphans if it `belongs` there, and otherwise is not.
    fn check_orphan(&self, ino: Ino, belongs: bool) -> Result {
        let link = |at| self.device.sealed(at, Damage::Orphans);
        let is_linked_back = |other, field| {
            let at = Ino(other).offset();
            Ok(self.device.holds(Class::INODE, at)? && link(at + field) == Ok(ino.0))
        };
        let (prev, next) = (
            link(ino.offset() + ORPHAN_PREV)?,
            link(ino.offset() + ORPHAN_NEXT)?,
        );
        let has_prev: Result<bool> = match prev {
            0 => Ok(false),
            FIRST_ORPHAN => Ok(link(state::ORPHANS) == Ok(ino.0)),
            _ => is_linked_back(prev, ORPHAN_NEXT),
        };
        let is_sound = match belongs {
            true => has_prev? && (next == 0 || is_linked_back(next, ORPHAN_PREV)?),
            false => prev == 0 && next == 0,
        };
        require(is_sound, Damage::Orphans.at(ino.offset() + ORPHAN_PREV))
    }

    /// Checks its small file's data, its target and its attributes.
    #[inline(never)]
    fn check_cells(&mut self, ino: Ino, inode: &Inode) -> Result {
        if let Some(cell) = inode.cell() {
            self.claim_cell(cell)?;
            let room = self.buffer.get_mut(..cell.class.size() as usize);
            self.device.read(cell.at, room.unwrap_or_default())?;
        }
        if inode.kind == Kind::Symlink {
            let target = self.blob(blob::at(self.device, inode.target())?)?;
            let is_sound = target.len() as u64 == inode.size && !target.contains(&0);
            require(is_sound, Damage::Blob.at(ino.offset()))?;
        }
        match inode.xattrs.is_none() {
            true => Ok(()),
            false => self.check_xattrs(inode.xattrs),
        }
    }

    /// Claims the cells of `blob` itself, and gives its bytes.
    fn blob(&mut self, blob: Blob) -> Result<&[u8]> {
        let (device, blob) = (self.device, Blob::new(blob.at, blob.len));
        let (len, damaged) = (blob.len as usize, Damage::Blob.at(blob.at));
        blob::load(device, blob, self.buffer.get_mut(..len).ok_or(damaged)?)?;
        let mut next = Offset::NONE;
        blob::each_cell(device, blob, |cell| {
            next = Offset(device.load(cell.at)?);
            self.claim_cell(cell)
        })?;
        require(next.is_none(), damaged)?;
        self.buffer.get(..len).ok_or(damaged)
    }

    #[inline(never)]
    fn check_xattrs(&mut self, at: Offset) -> Result {
        let (device, damaged) = (self.device, Damage::Blob.at(at));
        let top = xattrs::whole(device, at)?;
        let bytes = self.blob(top)?;
        if !top.with_buckets {
            return require(Xattrs(bytes).is_well_formed(), damaged);
        }
        let index = Index::read_from_bytes(bytes).map_err(|_| damaged)?;
        let (mut stored, mut listed) = (0usize, 0usize);
        for number in 0..BUCKETS {
            let bucket = Xattrs(self.blob(Blob::of_bucket(&index, number))?);
            let belongs = |(name, _)| Index::bucket_of::<P>(device.superblock(), name) == number;
            require(
                bucket.clone().is_well_formed() && bucket.clone().all(belongs),
                damaged,
            )?;
            stored = stored.saturating_add(bucket.0.len());
            listed = listed.saturating_add(listed_len(bucket));
        }
        require(
            [stored, listed] == [index.stored, index.listed].map(|it| it.get() as usize),
            damaged,
        )
    }
}
