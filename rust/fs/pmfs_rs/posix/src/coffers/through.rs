// SPDX-License-Identifier: GPL-2.0

//! Lets a front end's buffers, which know only the device, reach the data in a vault.

use pmfs_core::{
    Damage, ExtentKind, Media, Offset, PageIndex, Platform, Result, Sink, Source, Volume,
};

use super::mounted::Vault;

pub(super) struct Through<'a, M: Media, P: Platform, B> {
    pub(super) outer: &'a Volume<M, P>,
    pub(super) buffer: &'a mut B,
}

impl<M: Media, P: Platform, B> Through<'_, M, P, B> {
    /// Gives `copy` the place on the device, unless it is a hole, and the length of each contiguous piece
    /// of a range, until it falls short.
    fn each_piece(
        &mut self,
        vault: &Vault<M, P>,
        (at, len): (Offset, usize),
        copy: impl Fn(&mut B, &M, Option<Offset>, usize) -> Result<usize>,
    ) -> Result<usize> {
        let (mut done, end) = (0, PageIndex::not_before((at + len as u64).0));
        while done < len {
            let here = at + done as u64;
            let index = PageIndex::holding(here.0);
            let extent = self.outer.extent(vault.file(), index, end.since(index))?;
            let piece = (len - done).min(((index + extent.pages).position() - here.0) as usize);
            let start = extent.at.filter(|_| extent.kind == ExtentKind::Written);
            let place = start.map(|start| start + here.in_page());
            let count = copy(self.buffer, self.outer.media(), place, piece)?;
            done += count;
            if count < piece {
                break;
            }
        }
        Ok(done)
    }
}

impl<M: Media, P: Platform, B: Sink<M>> Sink<Vault<M, P>> for Through<'_, M, P, B> {
    fn copy_from(&mut self, vault: &Vault<M, P>, at: Offset, len: usize) -> Result<usize> {
        self.each_piece(vault, (at, len), |sink, media, place, len| match place {
            Some(place) => sink.copy_from(media, place, len),
            None => sink.zeros(len),
        })
    }

    fn zeros(&mut self, len: usize) -> Result<usize> {
        self.buffer.zeros(len)
    }
}

impl<M: Media, P: Platform, B: Source<M>> Source<Vault<M, P>> for Through<'_, M, P, B> {
    fn copy_to(&mut self, vault: &Vault<M, P>, at: Offset, len: usize) -> Result<usize> {
        self.each_piece(vault, (at, len), |source, media, place, len| {
            source.copy_to(media, place.ok_or(Damage::Address.at(at))?, len)
        })
    }

    fn may_wait(&self) -> bool {
        self.buffer.may_wait()
    }
}
