// SPDX-License-Identifier: GPL-2.0

//! Changes which parts of a file exist: truncation and holes.

use core::ops::Range;

use super::context::Calls;
use super::ration::allocating;
use super::retry::retry;
use super::trim::{finish_trim, pause, prepare_growth, trim_some, zero_edges};
use crate::base::{Attrs, Error, Media, PageIndex, Platform, Result, Time, MAX_FILE_SIZE};
use crate::latest::{drop_map, move_map_to_orphan, unmap_some};
use crate::latest::{Attempt, Edit, Handle, InodeRef, Locked, Stall};

/// The bytes from `pos`, which must end within the largest file.
pub(super) fn byte_range(pos: u64, len: u64) -> Result<Range<u64>> {
    match pos.checked_add(len) {
        _ if len == 0 => Err(Error::Invalid),
        Some(end) if end <= MAX_FILE_SIZE => Ok(pos..end),
        _ => Err(Error::FileTooLarge),
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Sets a file's size, and in the same instant lets `change` change its attributes. Shrinking to
    /// anything but zero is durable on return. It needs space only to grow over the rest of a shared page.
    pub fn set_size(&self, file: &Handle<P>, size: u64, change: impl Fn(&mut Attrs)) -> Result {
        let (latest, file) = (&self.latest, file.file()?);
        let _one_writer = self.begin_writing(file, true)?;
        if size > MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        let transfer = || latest.grant_transfer(&Locked::new(file), None, &change);
        let _grant = self
            .has_quotas()
            .then(|| retry(self, transfer))
            .transpose()?;
        let old = file.read().inode.size;
        if size > old {
            prepare_growth(self, file, size)?;
            return set_size_alone(self, file, size, change);
        }
        if size == 0 && retry(self, || empty(self, file, &change))? {
            return Ok(());
        }

        retry(self, || {
            let mut locked = Locked::new(file);
            latest.edit(&mut locked, |edit| {
                edit.set_size(size);
                edit.set_trimming(true);
                change(edit.attrs());
            })?;
            // Most shrinks end here, and so never put the file on the orphan list.
            match trim_some(latest, &mut locked) {
                Err(Stall::Failed(error)) => Err(error.into()),
                _ => Ok(()),
            }
        })?;
        finish_trim(self, file)?;
        // The bytes that were cut off are the file's until this is durable. An append, or the
        // zeroing of the last page, must not reach them before.
        self.committer.commit_inode(latest, file, true)
    }

    /// Makes a range read as zeros and frees its whole pages. It is durable on return.
    pub fn punch(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (latest, file, now) = (&self.latest, file.file()?, now.into());
        let _one_writer = self.begin_writing(file, true)?;
        let bytes = match byte_range(pos, len) {
            Err(Error::FileTooLarge) => pos.min(MAX_FILE_SIZE)..MAX_FILE_SIZE,
            other => other?,
        };

        let mut whole = PageIndex::not_before(bytes.start)..PageIndex::holding(bytes.end);
        self.expose(file, true)?;
        zero_edges(self, file, &bytes)?;
        loop {
            // It may need a node, for which one page is kept.
            allocating(self, || {
                let mut locked = Locked::new(file);
                unmap_some(latest, &mut locked, &mut whole, &|edit, _| {
                    edit.attrs().modified_if(now)
                })?;
                if whole.is_empty() {
                    latest.edit(&mut locked, |edit| edit.attrs().modified_if(now))?;
                }
                Ok(())
            })?;
            if whole.is_empty() {
                return self.committer.commit_inode(latest, file, true);
            }
            pause::<P>()?;
        }
    }
}

pub(super) fn set_size_alone<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    size: u64,
    change: impl Fn(&mut Attrs),
) -> Result {
    retry(calls, || {
        calls.latest.edit(&mut Locked::new(file), |edit| {
            edit.set_size(size);
            change(edit.attrs());
        })
    })
}

/// Truncates to zero by swapping the root. A large map goes to a new orphan, which the reaper
/// frees. Tells whether that could be done.
fn empty<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    change: impl Fn(&mut Attrs),
) -> Attempt<bool> {
    let (latest, mut locked) = (&calls.latest, Locked::new(file));
    let finish = |edit: &mut Edit<'_, P>| {
        edit.set_size(0);
        edit.set_trimming(false);
        change(edit.attrs());
    };
    match latest.has_small_map(&locked) {
        true => drop_map(latest, &mut locked, finish).map(|()| true),
        false => move_map_to_orphan(latest, &mut locked, finish),
    }
}
