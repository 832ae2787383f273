// SPDX-License-Identifier: GPL-2.0

//! A cheaper way to read, for lookups and listings.

use core::sync::atomic::Ordering;

use super::decode::Decode;
use super::reader::Reader;
use crate::base::{Error, Media, Offset, Platform, Result, Window};

impl<M: Media, P: Platform> Reader<M, P> {
    /// A cheaper way to read for the length of one call, if there is one.
    #[inline(always)]
    pub(crate) fn glimpse(&self) -> Option<Glimpse<'_, M, P, impl Window + '_>> {
        let window = self.media.window()?;
        (!self.overlaid.load(Ordering::Acquire)).then_some(Glimpse {
            reader: self,
            pages: self.pages(),
            tag: self.tag,
            window,
        })
    }
}

/// Reads through a [`Window`], with the reader's checks. It gives up at each rare case, so no error of its own means anything.
pub(crate) struct Glimpse<'a, M: Media, P: Platform, W: Window> {
    reader: &'a Reader<M, P>,
    pages: u64,
    tag: u64,
    /// No recovery is pending.
    window: W,
}

impl<M: Media, P: Platform, W: Window> Decode for Glimpse<'_, M, P, W> {
    type Media = M;
    type Platform = P;

    #[inline(always)]
    fn reader(&self) -> &Reader<M, P> {
        self.reader
    }

    #[inline(always)]
    fn known_pages(&self) -> u64 {
        self.pages
    }

    #[inline(always)]
    fn tag(&self) -> u64 {
        self.tag
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        self.window.is_current()
    }

    #[inline(always)]
    fn rarely<T>(&self, _: impl FnOnce(&Reader<M, P>) -> Result<T>) -> Result<T> {
        Err(Error::WouldBlock)
    }

    #[inline(always)]
    fn word(&self, at: Offset) -> Result<u64> {
        self.window.word(at).ok_or(Error::WouldBlock)
    }

    #[inline(always)]
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result {
        self.window.block(at, into).ok_or(Error::WouldBlock)
    }

    #[inline(always)]
    fn recovered_word(&self, at: Offset) -> Result<u64> {
        self.word(at)
    }

    #[inline(always)]
    fn recovered_block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result {
        self.block(at, into)
    }
}
