// SPDX-License-Identifier: GPL-2.0

//! Checks a file's map or a directory's table, and reads the pages.

use super::abi::Sighting;
use super::step::{count, has_begun, require, Halt, Outcome, Step, LOOK};
use crate::base::{
    Damage, Error, Ino, Kind, Media, Offset, Page, PageIndex, Platform, Result, Run,
};
use crate::device::{Decode as _, Reader};
use crate::format::inode::{Inode, Root};
use crate::format::layout;
use crate::format::marks::Mark;
use crate::format::slot::{Form, Pointer, FANOUT};
use crate::structures::file_map::{node_number, slot_in};
use crate::structures::quota::QuotaTable;

/// An epoch that no word has.
const CONSISTENT: u64 = u64::MAX;

/// What the slot at `at` points to in the consistent view.
fn target<M: Media, P: Platform>(
    device: &Reader<M, P>,
    at: Offset,
) -> Result<Option<(Page, Form)>> {
    match device.pointer(at)? {
        Pointer::Pending { epoch, .. } if epoch == 0 || !has_begun(device, epoch) => {
            Err(Damage::FileMap.at(at))
        }
        pointer => Ok(pointer.target(CONSISTENT)),
    }
}

/// Page `index` of the table that has `root`, unless it is a hole.
pub(super) fn table_page<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
) -> Result<Option<Page>> {
    let top = (!root.page.is_none() && root.spans(index)).then_some(root.page);
    (0..root.height)
        .rev()
        .try_fold(top, |node, level| match node {
            Some(node) => Ok(target(device, slot_in(node, index, level))?.map(|(page, _)| page)),
            None => Ok(None),
        })
}

impl<M: Media, P: Platform> Step<'_, M, P> {
    /// Goes on through the map of `ino`.
    pub(super) fn map(&mut self, ino: Ino, inode: &Inode) -> Outcome {
        match inode.root.page.is_none() {
            true => Ok(()),
            false => self.subtree((ino, inode), inode.root, PageIndex(0)),
        }
    }

    fn shares(&self, inode: &Inode) -> bool {
        inode.features.shares() && !self.device.superblock().is_nested()
    }

    /// Notes that all before `index` is done, at this `cost` unless it was already.
    fn reach(&mut self, index: PageIndex, cost: u64) -> Outcome {
        if index.0 <= self.cursor.walk.place {
            return Ok(());
        }
        self.cursor.walk.place = index.0;
        self.spend(cost)
    }

    /// Goes on through what lies under `top`, from page `first` of the file on. The format's greatest
    /// height ends the recursion.
    fn subtree(&mut self, file: (Ino, &Inode), top: Root, first: PageIndex) -> Outcome {
        let (device, inode, from) = (self.device, file.1, PageIndex(self.cursor.walk.place));
        let Some(level) = top.height.checked_sub(1) else {
            return self.leaves(file, (top.run(), top.form, 1), first);
        };
        // A step never ends between this and the node's first slot, so each node counts once.
        if first >= from {
            let is_shareable = top.form.is(Form::FOLDED) && !inode.borrows && self.shares(inode);
            self.claim_page(top.page, is_shareable, 1)?;
            count(&mut self.cursor.progress.pages);
        }
        if self.cursor.walk.pages > inode.most_pages(device.pages()) {
            return Err(Halt::Miscounted(Damage::FileMap.at(top.page.start())));
        } else if inode.borrows && level == 0 {
            return self.reach(first + FANOUT, LOOK);
        } else if top.form.is(Form::FOLDED) {
            let (start, damaged) = (top.page.start(), Damage::FileMap.at(top.page.start()));
            let run = Run::new(target(device, start)?.ok_or(damaged)?.0, FANOUT);
            require(layout::run_in_pool(run, device.pages()), damaged)?;
            let owners = device.mark(top.page)?.owners().unwrap_or(0);
            let miscounted = Damage::Allocation.at(layout::mark_offset(top.page));
            require((1..=Mark::MOST_NODE_OWNERS).contains(&owners), miscounted)?;
            return self.leaves(file, (run, top.form, owners), first);
        }
        for number in node_number(PageIndex(from.since(first)), level)..FANOUT {
            let (at, span) = (top.page.start().plus_words(number), Root::span(level));
            let first = first + number.saturating_mul(span);
            let Some((page, form)) = target(device, at)? else {
                self.reach(first + span, 1)?;
                continue;
            };
            let is_possible =
                form.suits(level) && (form == Form::PLAIN || inode.kind == Kind::File);
            require(is_possible, Damage::FileMap.at(at))?;
            self.subtree(
                file,
                Root {
                    form,
                    ..Root::new(page, level)
                },
                first,
            )?;
        }
        Ok(())
    }

    /// Goes on through `run`, which has the pages of the file from `first` on, in a node of so many `owners`.
    #[inline(never)]
    fn leaves(
        &mut self,
        (ino, inode): (Ino, &Inode),
        (run, form, owners): (Run, Form, u8),
        first: PageIndex,
    ) -> Outcome {
        // The pass through a coffer reads what is in use there.
        let is_vault = inode.kind == Kind::File
            && inode.features.is_coffer()
            && !self.device.superblock().is_nested();
        let is_read = self.reads_data && !is_vault && !form.is(Form::UNWRITTEN);
        for skip in PageIndex(self.cursor.walk.place).since(first)..run.count {
            let (page, index) = (run.page + skip, first + skip);
            self.claim_page(page, self.shares(inode), owners)?;
            self.cursor.walk.place = (index + 1).0;
            if !is_vault {
                count(&mut self.cursor.progress.pages);
            }
            if inode.kind == Kind::Directory {
                self.read_page(page)?;
            } else if self.device.superblock().quota_table() == Some(ino) {
                self.read_page(page)?;
                let table = QuotaTable::of(self.device, ino, inode);
                require(!form.is(Form::UNWRITTEN), table.damaged())?;
                table.check_page(index, page.start())?;
            } else if is_read && index.position() < inode.size {
                count(&mut self.cursor.progress.data_pages);
                self.read_page(page).map_err(|error| match error {
                    Error::Io { at } => Halt::Seen(Sighting::Poison { ino, index, at }),
                    error => Halt::Failed(error),
                })?;
            }
            self.spend(LOOK)?;
        }
        Ok(())
    }
}
