// SPDX-License-Identifier: GPL-2.0

//! The kernel refuses a whole page for one bad sector, even one that holds nothing. So every
//! sector of every page of metadata must be readable, not only those that the walk has needed.

use std::collections::BTreeSet;

use pmfs_core::format::layout::{self, LOG, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::Cell;
use pmfs_core::{Media, Page};

use super::{Place, Subject, Survey};
use crate::{Problem, SECTOR};

impl<M: Media> Survey<'_, M> {
    /// Reads the pages that the walk has read only parts of.
    pub(super) fn probe_metadata(&self) {
        let mut buffer = [0; PAGE as usize];
        let mut probe = |page: Page| _ = self.reader.read(page.start(), &mut buffer);
        let fixed = [SUPERBLOCK, REPLICA].into_iter();
        for at in fixed.chain(
            LOG.start
                .page()
                .up_to(LOG.end.page())
                .map(|page| page.start()),
        ) {
            probe(at.page());
        }
        for group in self.reader.groups() {
            let pool = layout::group_pool(group, self.reader.pages);
            if !pool.is_empty() {
                probe(layout::sum_offset(pool.start.chunk()).page());
                probe(layout::mark_offset(pool.start).page());
                probe(layout::mark_offset(pool.end.minus(1)).page());
            }
        }
        let tables = self.table_pages.iter().copied();
        self.space.pages_of_cells().chain(tables).for_each(probe);
    }

    /// Notes each bad sector, and each file that the kernel cannot reach because of one.
    pub(super) fn note_bad_sectors(&mut self) {
        let sectors = self.reader.unreadable.borrow().clone();
        for &at in &sectors {
            self.note_run(Problem::Unreadable, at, SECTOR, Subject::Device);
        }
        let pages: BTreeSet<Page> = sectors.iter().map(|at| at.page()).collect();
        for id in (0..self.nodes.len()).take_while(|_| !pages.is_empty()) {
            let (node, inode) = (self.nodes[id], self.contents(id, &self.raw_inode(id)));
            let mut parts = vec![node.ino.offset()];
            if let Place::Named { entry, .. } = node.place {
                parts.push(entry);
            }
            if let Some(Cell { class, at }) = inode.cell() {
                let data = at.minus(at.0 % SECTOR)..at + inode.size.min(class.size());
                if let Some(&bad) = sectors.range(data).next() {
                    self.note(Problem::Data, bad, Subject::Inode(id));
                }
                parts.push(at);
            }
            let blobs = [
                self.reader.blob(inode.target()),
                self.reader.xattrs(inode.xattrs),
            ];
            for blob in blobs.into_iter().flatten() {
                parts.extend(blob.cells.iter().map(|&(_, at)| at));
            }
            if let Some(at) = parts.into_iter().find(|at| pages.contains(&at.page())) {
                self.note(Problem::BadPage, at, Subject::Inode(id));
            }
        }
    }
}
