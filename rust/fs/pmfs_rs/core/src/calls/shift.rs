// SPDX-License-Identifier: GPL-2.0

//! Moves the pages of a file from some place on, with no copy of the data.

use core::ops::Range;

use super::context::Calls;
use super::ration::allocating;
use super::retry::retry;
use super::trim::{finish_trim, pause};
use crate::base::{
    Damage, Error, ExtentKind, Media, NewInode, PageIndex, Platform, Result, Run, Time,
};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE, PAGE};
use crate::device::Age;
use crate::format::slot::Form;
use crate::latest::{
    end_renewal, fill, make_scaffold, move_to_page, renew_at, trade_maps, Handle, Hole, Locked,
};
use crate::structures::file_map::{self, END};

/// What happens to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    /// It goes, and what follows closes the gap. So do any pages past the end of the file.
    Collapse,
    /// It becomes a hole, and what was there follows it.
    Insert,
}

/// Some pages of a file, and where the first of them goes.
type Move = (Range<PageIndex>, PageIndex);

impl Shift {
    /// The new size of a file of `size` bytes, and where all its pages go.
    fn plan(self, pos: u64, len: u64, size: u64) -> Result<(u64, [Move; 4])> {
        if len == 0 || (pos | len) % PAGE != 0 {
            return Err(Error::Invalid);
        }
        let (first, count, end) = (
            PageIndex::holding(pos),
            len / PAGE,
            PageIndex::not_before(size),
        );
        let (stay, after) = (
            |pages: Range<PageIndex>| (pages.clone(), pages.start),
            first + count,
        );
        let before = stay(PageIndex(0)..first);
        match self {
            // What goes lands past the new end, and is then freed as after any shrink.
            Self::Collapse if pos.saturating_add(len) < size => {
                let moves = [
                    before,
                    (after..end, first),
                    (first..after, end.minus(count)),
                    stay(end..END),
                ];
                Ok((size.saturating_sub(len), moves))
            }
            Self::Insert if pos < size => {
                let size = size.checked_add(len).filter(|&size| size <= MAX_FILE_SIZE);
                let moves = [
                    before,
                    (first..END.minus(count), after),
                    stay(END..END),
                    stay(END..END),
                ];
                Ok((size.ok_or(Error::FileTooLarge)?, moves))
            }
            _ => Err(Error::Invalid),
        }
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Removes or inserts whole pages, before the end of the file. It is atomic, and durable on return.
    /// It builds the whole map anew, and needs the space for that.
    pub fn shift(
        &self,
        file: &Handle<P>,
        how: Shift,
        pos: u64,
        len: u64,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (latest, inode, now) = (&self.latest, file.file()?, now.into());
        let _one_writer = self.begin_writing(inode, true)?;
        let (size, moves) = how.plan(pos, len, inode.read().inode.size)?;
        finish_trim(self, inode)?;
        allocating(self, || move_to_page(latest, &mut Locked::new(inode), 0))?;
        // Each new node takes the place of an old one as an owner of the pages.
        self.own_nodes(inode)?;
        // The old nodes go to the scaffold, whose place an upgrade may have passed.
        if latest.reader().age() != Age::Current {
            let mut unrenewed = Some(PageIndex(0));
            while let Some(index) = unrenewed {
                unrenewed = renew_at(latest, &Locked::new(inode), index)?;
                pause::<P>()?;
            }
            end_renewal(latest)?;
        }
        let scaffold = match self.has_quotas() {
            true => self.create_uncharged(),
            false => self.create_unnamed(&NewInode::default()),
        }?;
        let traded = self.lend(file, &scaffold, moves).and_then(|data| {
            // A map must be whole before a twin that has a name points to it.
            self.committer.commit_inode(latest, &scaffold.inode, true)?;
            retry(self, || {
                let (mut file, mut scaffold) =
                    Locked::pair(inode, &scaffold.inode).ok_or(Error::Invalid)?;
                trade_maps(latest, (&mut file, &mut scaffold), data, |edit| {
                    edit.set_size(size);
                    edit.set_trimming(how == Shift::Collapse);
                    edit.attrs().modified_if(now);
                })
            })?;
            // Until then an overwrite would show at another place of the file.
            self.committer.commit_inode(latest, inode, true)
        });
        self.let_go(&scaffold);
        traded?;
        finish_trim(self, inode)
    }

    /// Maps the pages of `file` in `scaffold`, and counts them.
    fn lend(&self, file: &Handle<P>, scaffold: &Handle<P>, moves: [Move; 4]) -> Result<u64> {
        let (latest, mut data) = (&self.latest, 0u64);
        retry(self, || {
            make_scaffold(latest, &mut Locked::new(&scaffold.inode))
        })?;
        for (mut pages, mut to) in moves {
            while !pages.is_empty() {
                let extent =
                    self.longest_extent(file, pages.start, pages.end.since(pages.start))?;
                let form = if extent.kind == ExtentKind::Zeros {
                    Form::UNWRITTEN
                } else {
                    Form::PLAIN
                };
                let mut run = extent
                    .at
                    .map_or(Run::default(), |at| Run::new(at.page(), extent.pages));
                data = data.saturating_add(run.count);
                if data > file.pages() {
                    return Err(Damage::FileMap.at(file.ino().offset()));
                }
                (pages.start, to) = (pages.start + extent.pages, to + extent.pages);
                while run.count != 0 {
                    let (index, rest) = (to.minus(run.count), run);
                    let lent = allocating(self, || {
                        let mut locked = Locked::new(&scaffold.inode);
                        let most = rest.count.min(CHUNK_PAGES);
                        let spot = file_map::find(latest.reader(), locked.inode.root, index, most)?;
                        let hole = Hole::new(index, spot, form)?;
                        let take = || Ok(rest.split_at(hole.count).0);
                        fill(latest, &mut locked, hole, take, |run, _| Ok(run.count))
                    })?;
                    run = run.split_at(lent.count).1;
                    pause::<P>()?;
                }
            }
        }
        Ok(data)
    }
}
