// SPDX-License-Identifier: GPL-2.0

//! Makes a range of one file name the pages of another's.

use core::{cell::Cell, ops::Range};

use super::context::Calls;
use super::ration::allocating;
use super::retry::retry;
use super::trim::{finish_trim, pause, prepare_growth};
use crate::base::{
    bytes_in, Damage, Error, Extent, ExtentKind, Media, Mutex, PageIndex, Platform, Result, Run,
    Time,
};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE, PAGE};
use crate::device::Age;
use crate::format::layout::mark_offset;
use crate::format::marks::{Class, Mark};
use crate::format::slot::Form;
use crate::latest::{begin_sharing, copy_into, move_to_page, share, swap_maps, unmap_some};
use crate::latest::{Edit, Handle, Locked, SHARED_AT_ONCE};
use crate::structures::file_map::{left_in_node, END};

/// What a power cut or an error may leave of a clone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloning {
    /// All of it or none.
    Whole,
    /// Its first pages, as of a write.
    InOrder,
    /// Any of it. The ranges must hold the same bytes, or it gives [`Error::Differs`].
    Equal,
}

/// So many bytes of one file, and where they go in another, or elsewhere in the same.
pub struct CloneRange<'a, P: Platform> {
    /// The file that has them, and their position.
    pub from: (&'a Handle<P>, u64),
    /// The file that gains them, and theirs there.
    pub to: (&'a Handle<P>, u64),
    /// Whole pages, unless it reaches the end of both files.
    pub len: u64,
}

/// What to do about pages that cannot be shared: those that can have no further owner, and a cell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Crowded {
    Copy,
    PassOver,
    GiveNone,
}

/// Pages on their way from one map to another.
pub(super) struct Transfer<'a, P: Platform> {
    pub(super) from: &'a Handle<P>,
    pub(super) pages: Range<PageIndex>,
    pub(super) to: &'a Handle<P>,
    pub(super) index: PageIndex,
    /// The size that the file grows to as they arrive, and its new times.
    pub(super) end: u64,
    pub(super) now: Option<Time>,
    /// See [`prepare_to_lend`](Calls::prepare_to_lend).
    pub(super) was_alone: bool,
}

/// Whether a call that meets `error` half way is to count what it has done instead.
fn ends_short(error: Error) -> bool {
    matches!(
        error,
        Error::NoSpace | Error::OverQuota | Error::NoMemory | Error::Interrupted
    )
}

impl<P: Platform> Transfer<'_, P> {
    pub(super) fn left(&self) -> u64 {
        self.pages.end.since(self.pages.start)
    }

    /// As many as one step can take. To look further would cost each step the whole of a long run.
    fn step(&self) -> u64 {
        self.left().min(CHUNK_PAGES)
    }

    fn advance(&mut self, count: u64) {
        (self.pages.start, self.index) = (self.pages.start + count, self.index + count);
    }

    /// Gives the file the size and the times that go with so many more pages.
    pub(super) fn arrive(&self, edit: &mut Edit<'_, P>, count: u64) {
        edit.set_size(
            edit.inode
                .size
                .max((self.index + count).position().min(self.end)),
        );
        edit.attrs().modified_if(self.now);
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Makes the clone, and sets the times of the file that gains it to `now` if that is given. No page of either range
    /// may be mapped, nor for a [whole](Cloning::Whole) one any page of that file. It counts the bytes, since one
    /// [in order](Cloning::InOrder) ends short where a write would.
    #[inline(never)]
    pub fn clone_range(
        &self,
        range: &CloneRange<'_, P>,
        how: Cloning,
        now: Option<Time>,
    ) -> Result<u64> {
        let (
            &CloneRange {
                from: (from, start),
                to: (to, pos),
                len,
            },
            latest,
        ) = (range, &self.latest);
        let _two_writers = self.begin_writing_both(from.file()?, to.file()?)?;
        self.check_clone(range, how)?;
        let pages = PageIndex::touched_by(&(start..start.saturating_add(len)));
        let (index, end) = (PageIndex::holding(pos), pos.saturating_add(len));
        let mut transfer = Transfer {
            from,
            pages,
            to,
            index,
            end,
            now,
            was_alone: false,
        };
        if how == Cloning::Equal {
            self.compare(range)?;
        } else if pos > self.stat(to).size {
            prepare_growth(self, &to.inode, pos)?;
        } else if self.copy_small(&transfer)? {
            return Ok(len);
        }
        finish_trim(self, &to.inode)?;
        if how != Cloning::Equal {
            allocating(self, || {
                move_to_page(latest, &mut Locked::new(&to.inode), pos)
            })?;
        }
        transfer.was_alone = self.prepare_to_lend(from)?;
        match how {
            Cloning::Equal => self.share_equal(&mut transfer)?,
            Cloning::InOrder => match self.transfer(&mut transfer, false) {
                Err(error) if ends_short(error) && transfer.index != index => {
                    return Ok(bytes_in(transfer.index.since(index)).min(len))
                }
                outcome => outcome?,
            },
            Cloning::Whole if self.transfer_at_once(&transfer)? => {}
            Cloning::Whole => self.transfer_whole(transfer)?,
        }
        Ok(len)
    }

    fn check_clone(&self, range: &CloneRange<'_, P>, how: Cloning) -> Result {
        let (
            &CloneRange {
                from: (from, start),
                to: (to, pos),
                len,
            },
            device,
        ) = (range, self.latest.reader());
        if device.superblock().is_nested() || from.is_coffer() || to.is_coffer() {
            return Err(Error::Unsupported);
        }
        // It would move nodes to places that the upgrade has passed.
        if device.age() != Age::Current {
            return Err(Error::Unsupported);
        }
        let (size, end) = (self.stat(to).size, pos.saturating_add(len));
        let (source_size, source_end) = (self.stat(from).size, start.saturating_add(len));
        let is_sound = len != 0
            && (start | pos) % PAGE == 0
            && source_end <= source_size
            && (len % PAGE == 0 || source_end == source_size && end >= size)
            && (how != Cloning::Equal || end <= size)
            && (from.ino() != to.ino() || end <= start || source_end <= pos);
        match is_sound {
            true => (end <= MAX_FILE_SIZE)
                .then_some(())
                .ok_or(Error::FileTooLarge),
            false => Err(Error::Invalid),
        }
    }

    /// Reads `into` whole from `file`.
    fn read_exactly(&self, (file, pos): (&Handle<P>, u64), mut into: &mut [u8]) -> Result {
        let len = into.len();
        (self.read(file, pos, len, &mut into)? == len)
            .then_some(())
            .ok_or(Error::Interrupted)
    }

    #[inline(never)]
    fn compare(&self, range: &CloneRange<'_, P>) -> Result {
        let (mut ours, mut theirs) = (
            P::slice(PAGE as usize, || Ok(0u8))?,
            P::slice(PAGE as usize, || Ok(0u8))?,
        );
        let mut done = 0;
        while done < range.len {
            let left = range.len.wrapping_sub(done);
            let at = |(file, pos): (_, u64), done| (file, pos.wrapping_add(done));
            let extent = |(file, pos), most| self.extent(file, PageIndex::holding(pos), most);
            let one = extent(at(range.from, done), left.div_ceil(PAGE).min(CHUNK_PAGES))?;
            let other = extent(at(range.to, done), one.pages)?;
            let end = done.saturating_add(bytes_in(other.pages).min(left));
            if one.kind == other.kind && (one.kind == ExtentKind::Zeros || one.at == other.at) {
                done = end;
            }
            while done < end {
                let len = end.wrapping_sub(done).min(PAGE) as usize;
                let pair = ours.get_mut(..len).zip(theirs.get_mut(..len));
                let (ours, theirs) = pair.ok_or(Error::Invalid)?;
                self.read_exactly(at(range.from, done), ours)?;
                self.read_exactly(at(range.to, done), theirs)?;
                (ours == theirs).then_some(()).ok_or(Error::Differs)?;
                done = done.saturating_add(PAGE);
            }
            pause::<P>()?;
        }
        Ok(())
    }

    /// Copies a file that fits a cell into one that is empty, and tells whether it was such a transfer.
    #[inline(never)]
    pub(super) fn copy_small(&self, transfer: &Transfer<'_, P>) -> Result<bool> {
        let (from, to) = (transfer.from, self.stat(transfer.to));
        let is_small = transfer.end <= Class::LARGEST_DATA
            && self.stat(from).cell_bytes != 0
            && transfer.pages.start.0 == 0;
        if !is_small || to.size != 0 || to.pages != 0 {
            return Ok(false);
        }
        let mut bytes = P::slice(transfer.end as usize, || Ok(0u8))?;
        self.read_exactly((from, 0), &mut bytes)?;
        self.write_apart(&transfer.to.inode, &bytes, transfer.now)
            .map(|()| true)
    }

    /// Comes before other places name the pages of `file`. Those have their marks then. Tells whether it has shared none so far.
    pub(super) fn prepare_to_lend(&self, file: &Handle<P>) -> Result<bool> {
        let was_alone = !self.shares(file);
        if file.pages() == 0 {
            return Ok(was_alone);
        }
        self.committer
            .commit_inode(&self.latest, &file.inode, true)?;
        retry(self, || {
            begin_sharing(&self.latest, &mut Locked::new(&file.inode))
        })?;
        Ok(was_alone)
    }

    /// Does all of `transfer` in one transaction, and tells whether it could.
    fn transfer_at_once(&self, transfer: &Transfer<'_, P>) -> Result<bool> {
        let (left, to) = (transfer.left(), transfer.to);
        let source = self.longest_extent(transfer.from, transfer.pages.start, left)?;
        let fits =
            left <= left_in_node(transfer.index, 1) && (left <= SHARED_AT_ONCE || to.pages() == 0);
        let done = match source.kind {
            _ if source.pages != left => 0,
            ExtentKind::Zeros
                if self.longest_extent(to, transfer.index, left)? == Extent::hole(left) =>
            {
                self.give_hole(transfer, left)?
            }
            ExtentKind::Zeros => 0,
            _ if left == 1 => self.give_pages(transfer, source, Crowded::Copy)?,
            _ if fits => self.give_pages(transfer, source, Crowded::GiveNone)?,
            _ => 0,
        };
        Ok(done != 0)
    }

    /// The most owners of any page at the start of `run`, and how many pages that is: those that can have no other
    /// owner, or those that can.
    fn crowd_of(&self, run: Run) -> Result<(u8, u64)> {
        let (mut most, mut count) = (0, 0u64);
        while count < run.count {
            let rest = run.split_at(count).1;
            let (owners, more) = self.latest.owners(rest)?;
            if owners == 0 {
                return Err(Damage::Allocation.at(mark_offset(rest.page)));
            } else if count != 0 && (owners >= Mark::CROWD) != (most >= Mark::CROWD) {
                break;
            }
            (most, count) = (most.max(owners), count.saturating_add(more));
        }
        Ok((most, count))
    }

    /// Does all of `transfer` in order. What is unwritten becomes a hole, unless it `keeps_space`.
    pub(super) fn transfer(&self, transfer: &mut Transfer<'_, P>, keeps_space: bool) -> Result {
        let (mut outcome, mut gave_nodes) = (Ok(()), false);
        while outcome.is_ok() && !transfer.pages.is_empty() {
            outcome = self.transfer_some(transfer, keeps_space, &mut gave_nodes);
        }
        if gave_nodes {
            self.count_owners(true)?;
        }
        outcome
    }

    fn transfer_some(
        &self,
        transfer: &mut Transfer<'_, P>,
        keeps_space: bool,
        gave_nodes: &mut bool,
    ) -> Result {
        let (from, start) = (transfer.from, transfer.pages.start);
        let mut count = self.give_nodes(transfer)?;
        *gave_nodes |= count != 0;
        if count == 0 {
            let source = self.extent(from, start, transfer.step())?;
            count = match source.kind {
                ExtentKind::Zeros if source.at.is_none() || !keeps_space => {
                    let whole = self.longest_extent(from, start, transfer.left())?;
                    self.give_hole(transfer, whole.pages)?
                }
                _ => self.give_pages(transfer, source, Crowded::Copy)?,
            };
        }
        transfer.advance(count);
        match transfer.pages.is_empty() {
            true => Ok(()),
            false => pause::<P>(),
        }
    }

    /// Makes a hole of `count` pages, and counts them. If it runs out of room on the way, the next step says so.
    fn give_hole(&self, transfer: &Transfer<'_, P>, count: u64) -> Result<u64> {
        let (mut pages, arrived) = (transfer.index..transfer.index + count, Cell::new(0));
        let arrive = |edit: &mut Edit<'_, P>, end: PageIndex| {
            arrived.set(end.since(transfer.index));
            transfer.arrive(edit, arrived.get())
        };
        loop {
            let step = allocating(self, || {
                let mut locked = Locked::new(&transfer.to.inode);
                unmap_some(&self.latest, &mut locked, &mut pages, &arrive)?;
                match pages.is_empty() {
                    true => self
                        .latest
                        .edit(&mut locked, |edit| arrive(edit, pages.end)),
                    false => Ok(()),
                }
            });
            if step.is_ok() && pages.is_empty() {
                return Ok(count);
            }
            match step.and_then(|()| pause::<P>()) {
                Err(error) if ends_short(error) && arrived.get() != 0 => return Ok(arrived.get()),
                outcome => outcome?,
            }
        }
    }

    /// Gives the first pages of `source`, and counts them.
    #[inline(never)]
    fn give_pages(
        &self,
        transfer: &Transfer<'_, P>,
        source: Extent,
        crowded: Crowded,
    ) -> Result<u64> {
        let (latest, to, index) = (&self.latest, &transfer.to.inode, transfer.index);
        let at = source.at.ok_or(Error::Invalid)?;
        let arrive = |edit: &mut Edit<'_, P>, count| transfer.arrive(edit, count);
        let copy = |len: u64| match crowded {
            Crowded::Copy => allocating(self, || {
                copy_into(latest, &mut Locked::new(to), (index, Some(at), len), arrive)
            }),
            Crowded::PassOver => Ok(len.div_ceil(PAGE)),
            Crowded::GiveNone => Ok(0),
        };
        let form = match source.kind {
            ExtentKind::Cell(bytes) => {
                return copy(self.stat(transfer.from).size.min(bytes.into()))
            }
            ExtentKind::Zeros => Form::UNWRITTEN,
            ExtentKind::Written | ExtentKind::Shared => Form::PLAIN,
        };
        let run = Run::new(at.page(), source.pages.min(left_in_node(index, 1)));
        let mut uncounted = self.sharing.lock();
        let (owners, count) =
            self.owners_for(&mut uncounted, Mark::CROWD, || self.crowd_of(run))?;
        if owners >= Mark::CROWD || crowded == Crowded::GiveNone && count < run.count {
            drop(uncounted);
            return if form == Form::PLAIN {
                copy(bytes_in(count))
            } else {
                Ok(count)
            };
        }
        let count = allocating(self, || {
            let mut locked = Locked::new(to);
            let count = share(
                latest,
                &mut locked,
                (index, run.split_at(count).0, form),
                arrive,
            )?;
            self.note_sharing();
            Ok(count)
        })?;
        *uncounted = uncounted.saturating_add(1);
        Ok(count)
    }

    /// The owners that `read` finds in the marks, and for how many pages. Any `uncounted` ones that could take
    /// them to `limit` are counted first.
    #[inline(always)]
    pub(super) fn owners_for(
        &self,
        uncounted: &mut u8,
        limit: u8,
        read: impl Fn() -> Result<(u8, u64)>,
    ) -> Result<(u8, u64)> {
        let found = read()?;
        if *uncounted == 0 || found.0.saturating_add(*uncounted) < limit {
            return Ok(found);
        }
        self.count_owners(true)?;
        *uncounted = 0;
        read()
    }

    /// Shares the pages that are written on both sides.
    fn share_equal(&self, transfer: &mut Transfer<'_, P>) -> Result {
        while !transfer.pages.is_empty() {
            let ours = self.extent(transfer.to, transfer.index, transfer.step())?;
            let source = self.extent(transfer.from, transfer.pages.start, ours.pages)?;
            let count = match [ours.kind, source.kind] == [ExtentKind::Written; 2]
                && ours.at != source.at
            {
                true => self.give_pages(transfer, source, Crowded::PassOver)?,
                false => source.pages,
            };
            transfer.advance(count);
            pause::<P>()?;
        }
        Ok(())
    }

    /// Builds the whole new map in an orphan, which then trades it for the old one.
    #[inline(never)]
    fn transfer_whole(&self, transfer: Transfer<'_, P>) -> Result {
        let (
            latest,
            Transfer {
                from,
                to,
                index,
                end,
                now,
                ..
            },
        ) = (&self.latest, &transfer);
        let kept = [PageIndex(0)..*index, *index + transfer.left()..END];
        for pages in &kept {
            let first = self.longest_extent(to, pages.start, pages.end.since(pages.start))?;
            if !pages.is_empty() && (first.at.is_some() || pages.start + first.pages < pages.end) {
                self.prepare_to_lend(to)?;
            }
        }
        let orphan = self.create_uncharged()?;
        let part = |from: &Handle<P>, pages: Range<PageIndex>, index, keeps_space: bool| {
            self.transfer(
                &mut Transfer {
                    from,
                    pages,
                    to: &orphan,
                    index,
                    end: 0,
                    now: None,
                    was_alone: transfer.was_alone && !keeps_space,
                },
                keeps_space,
            )
        };
        let build = || {
            let [before, after] = kept;
            part(to, before, PageIndex(0), true)?;
            part(from, transfer.pages.clone(), *index, false)?;
            part(to, after.clone(), after.start, true)?;
            // A map must be whole before a twin that has a name points to it.
            self.committer.commit_inode(latest, &orphan.inode, true)?;
            retry(self, || {
                let (mut file, mut orphan) =
                    Locked::pair(&to.inode, &orphan.inode).ok_or(Error::Invalid)?;
                swap_maps(latest, (&mut file, &mut orphan), |edit| {
                    edit.set_size(edit.inode.size.max(*end));
                    edit.attrs().modified_if(*now);
                })
            })
        };
        let outcome = build();
        self.let_go(&orphan);
        outcome
    }
}
