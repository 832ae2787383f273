// SPDX-License-Identifier: GPL-2.0

//! Writes of which a power cut keeps all or nothing. The data goes to new pages, which then take the place
//! of the old ones.

use super::context::Calls;
use super::ration::allocating;
use super::trim::{finish_trim, prepare_growth};
use crate::base::{bytes_in, Error, Media, PageIndex, Platform, Result, Source, Time};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE, PAGE};
use crate::latest::{move_to_page, replace, Handle, Locked, Staged};
use crate::space::Need;

/// The bytes of the shortest atomic write, and of the longest.
pub const ATOMIC_LENGTHS: [u64; 2] = [PAGE, CHUNK_PAGES * PAGE];

/// The data of an atomic write, and where it is to go.
pub struct AtomicWrite<'a, M: Media, P: Platform> {
    file: &'a Handle<P>,
    pos: u64,
    staged: Staged<'a, M, P>,
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Copies all of a write of `len` bytes at `pos` to the device, with no lock held and no change to `file`.
    /// `len` is a power of two within [`ATOMIC_LENGTHS`], and divides `pos`. It gives [`Error::Interrupted`]
    /// if `source` stops short.
    #[inline(never)]
    pub fn stage<'a>(
        &'a self,
        file: &'a Handle<P>,
        pos: u64,
        len: u64,
        source: &mut impl Source<M>,
    ) -> Result<AtomicWrite<'a, M, P>> {
        self.begin_change()?;
        let (inode, [least, most]) = (file.file()?, ATOMIC_LENGTHS);
        if !len.is_power_of_two()
            || !(least..=most).contains(&len)
            || pos & len.wrapping_sub(1) != 0
        {
            return Err(Error::Invalid);
        }
        if pos.saturating_add(len) > MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        let (latest, pages) = (&self.latest, len / PAGE);
        let mut staged = Staged::new(latest, pages)?;
        while let left @ 1.. = pages.saturating_sub(staged.pages()) {
            let place = || inode.placement(PageIndex::holding(pos) + staged.pages(), false);
            let run = allocating(self, || {
                Ok(latest.allocator(Need::Growth).file_pages(place(), left)?)
            })?;
            staged.add(run)?;
        }
        staged.fill(source)?;
        Ok(AtomicWrite { file, pos, staged })
    }

    /// Makes that write, and with it sets the times to `now` if that is given. After an error the file holds
    /// what it did.
    #[inline(never)]
    pub fn write_atomically(&self, write: AtomicWrite<'_, M, P>, now: Option<Time>) -> Result {
        let AtomicWrite {
            file,
            pos,
            mut staged,
        } = write;
        let (latest, inode, end) = (
            &self.latest,
            file.file()?,
            pos.wrapping_add(bytes_in(staged.pages())),
        );
        let _one_writer = self.begin_writing(inode, true)?;
        let (size, is_trimming) = {
            let state = inode.read();
            (state.inode.size, state.inode.trimming)
        };
        if pos > size {
            prepare_growth(self, inode, pos)?;
        } else if is_trimming {
            finish_trim(self, inode)?;
        }
        allocating(self, || {
            let mut locked = Locked::new(inode);
            move_to_page(latest, &mut locked, pos)?;
            replace(
                latest,
                &mut locked,
                PageIndex::holding(pos),
                &mut staged,
                |edit| {
                    edit.set_size(edit.inode.size.max(end));
                    edit.attrs().modified_if(now);
                },
            )
        })
    }
}
