// SPDX-License-Identifier: GPL-2.0

//! Writes one lane's notes and receipts.

use core::ops::Range;

use zerocopy::IntoBytes as _;

use super::notes::sum_of_data;
use super::settling::Settling;
use crate::base::{Error, Fence, Flush, Kind, Media, Offset, Platform, Result, LINE};
use crate::device::{Age, Device};
use crate::format::intent;
use crate::format::note::{self, kind, Excerpt, Receipt};
use crate::latest::notes::{describe, of_inode, of_record, Body, NoteTaker};
use crate::latest::{Appended, Key, Latest, Queued, Stamp, Unnoted};

/// How far a lane's notebook is written.
#[derive(Clone, Copy, Default)]
pub(super) struct Notebook {
    pub(super) batch: u64,
    len: u32,
    checksum: u32,
    /// Something of this batch could not be noted, so only running it helps.
    pub(super) is_spoilt: bool,
    /// Which of its two places has the last receipt, and the serial of that if it is of this batch.
    used_second: bool,
    signed: Option<u16>,
}

impl Notebook {
    /// It, for the notes of `batch`, if it can take any.
    #[inline(always)]
    pub(super) fn turned_to(self, batch: u64) -> Option<Self> {
        if self.batch >= batch {
            return (self.batch == batch && !self.is_spoilt).then_some(self);
        }
        Some(Self {
            batch,
            len: 0,
            checksum: Excerpt::SEED,
            is_spoilt: false,
            signed: None,
            ..self
        })
    }

    #[inline(always)]
    pub(super) fn excerpt(&self) -> Excerpt {
        Excerpt {
            len: self.len.into(),
            checksum: self.checksum.into(),
        }
    }
}

#[inline(always)]
pub(super) fn excerpt_of(receipt: &mut Receipt, lane: u8) -> Result<&mut Excerpt> {
    let excerpt = receipt.excerpts.get_mut(usize::from(lane));
    excerpt.ok_or(Error::Invalid)
}

/// One sync.
pub(super) struct Scribe<'a, M: Media, P: Platform> {
    pub(super) latest: &'a Latest<M, P>,
    pub(super) key: Key,
    pub(super) settling: &'a Settling,
    /// It needs the calls up to here. All earlier batches have run.
    pub(super) last: Stamp,
}

impl<M: Media, P: Platform> Scribe<'_, M, P> {
    #[inline(always)]
    pub(super) fn device(&self) -> &Device<M, P> {
        self.latest.device(self.key)
    }

    #[inline(always)]
    fn fence(&self, name: Fence) -> Result {
        let media = self.device().media();
        let fenced = self.settling.count(media, || media.fence(name));
        fenced.map_err(|error| self.latest.state.fail(error))
    }

    /// A receipt with no excerpts yet, and what its checksum starts from, if this mount can have any.
    #[inline(always)]
    pub(super) fn blank_receipt(&self) -> Option<(Receipt, u32)> {
        let (device, media) = (self.device(), self.device().media());
        // A replay would take what is left of version 1 for damage.
        let era = note::era_of(media.load(intent::ERA).ok()?)
            .filter(|&era| era != 0 && device.age() == Age::Current)?;
        let receipt = Receipt {
            serial: self.last.serial().into(),
            lanes: (self.latest.queue.limits.lanes.get() as u16).into(),
            mark: media.load(intent::COMMIT).ok()?.into(),
            ..Receipt::default()
        };
        Some((receipt, Receipt::seed(device.salt(), era)))
    }
}

/// Writes to one notebook.
pub(super) struct Pen<'a, M: Media, P: Platform> {
    device: &'a Device<M, P>,
    lane: u8,
    pub(super) book: Notebook,
    room: Range<Offset>,
    /// Where it began.
    first: Offset,
    /// Whether the receipt must come after a fence.
    needs_fence: bool,
    /// The bytes of data that it has vouched for.
    vouched: u32,
}

impl<'a, M: Media, P: Platform> Pen<'a, M, P> {
    #[inline(always)]
    pub(super) fn new(scribe: &'a Scribe<'_, M, P>, lane: u8, book: Notebook) -> Self {
        let (latest, device) = (scribe.latest, scribe.device());
        let room = note::notebook(lane, latest.queue.limits.lanes.get() as u8);
        Self {
            device,
            lane,
            book,
            first: room.start + book.len.into(),
            room,
            needs_fence: !device.is_quick() && latest.take_loose_data(scribe.key),
            vouched: 0,
        }
    }

    #[inline(always)]
    fn end(&self) -> Offset {
        self.room.start + self.book.len.into()
    }

    #[inline(always)]
    pub(super) fn has_written(&self) -> bool {
        self.end() != self.first
    }

    /// Notes all that the lane has up to the scribe's stamp, and flushes that.
    #[inline(never)]
    pub(super) fn catch_up(&mut self, scribe: &Scribe<'_, M, P>) -> Result<Unnoted> {
        let (queue, last, lane) = (&scribe.latest.queue, scribe.last, self.lane);
        let mut left = Unnoted::More;
        while left == Unnoted::More {
            let (mut inode, mut appended, mut record) = (None, Appended::default(), None);
            let mut new_directory = None;
            let on_inode = |queued: &Queued<P>| {
                let snapshot = &queued.snapshot;
                inode = Some(of_inode(queued));
                if snapshot.pending.born && snapshot.inode.kind == Kind::Directory {
                    new_directory = Some(snapshot.ino);
                }
                if snapshot.pending.appended.len != 0 {
                    appended = self.take_on(queued);
                }
            };
            left = queue.next_unnoted((last, lane), on_inode, |owned| record = Some(*owned));
            if let Some(note) = &inode {
                self.put(note.as_bytes())?;
            }
            if let Some(ino) = new_directory {
                // What its latest link held before could pass for one of a later mount.
                self.refer_to(ino.offset(), LINE)?;
            }
            if appended.len != 0 {
                self.vouch(appended, last.serial())?;
            }
            if let Some(owned) = &record {
                describe(self.device, owned, self)?;
            }
        }
        if !self.has_written() {
            return Ok(left);
        }
        // So that a batch empties it before any sync finds it full.
        let mark = self
            .room
            .end
            .minus(self.room.end.since(self.room.start) / 4);
        if self.first <= mark && self.end() > mark {
            queue.ask_for(last.batch());
            scribe.latest.platform.wake_persister();
        }
        let len = self.end().since(self.first);
        self.device
            .media()
            .flush(Flush::Notes, self.first, len)
            .map(|()| left)
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Result {
        let at = self.end();
        if at + bytes.len() as u64 > self.room.end {
            return Err(Error::NoSpace);
        }
        self.device.media().write(at, bytes)?;
        self.book.checksum = P::crc32c(self.book.checksum, bytes);
        self.book.len = self.book.len.wrapping_add(bytes.len() as u32);
        Ok(())
    }

    /// What it will vouch for, of the data that an inode has gained.
    #[cold]
    fn take_on(&mut self, queued: &Queued<P>) -> Appended {
        let appended = queued.snapshot.pending.appended;
        self.vouched = self.vouched.saturating_add(appended.len);
        let is_worth_it = !self.needs_fence
            && !queued.snapshot.pending.born
            && self.vouched <= note::MOST_VOUCHED;
        if is_worth_it && queued.inode.as_ref().is_some_and(|inode| inode.vouch()) {
            return appended;
        }
        self.needs_fence = true;
        Appended::default()
    }

    #[cold]
    fn vouch(&mut self, Appended { at, len }: Appended, serial: u16) -> Result {
        let sum = sum_of_data(self.device, at, len)?;
        self.put_record(
            (0, serial),
            (kind::VOUCH, 0, [at.0, len.into(), sum.into(), 0]),
        )
    }

    /// Makes `receipt` durable, in the place that the lane's last one does not have. Tells whether it could.
    #[inline(always)]
    pub(super) fn sign(
        &mut self,
        scribe: &Scribe<'_, M, P>,
        receipt: &mut Receipt,
        seed: u32,
    ) -> Result<bool> {
        let (latest, media) = (scribe.latest, self.device.media());
        // A sync that comes late must not take the place of a later receipt. That one covers all its notes.
        if self.book.signed >= Some(scribe.last.serial()) {
            return Ok(true);
        }
        if latest.queue.open_batch() != scribe.last.batch() {
            return Ok(false);
        }
        // A call that failed to make its change said so before it joined.
        if latest.state.has_ended() {
            return Err(Error::ShutDown);
        }
        if self.needs_fence {
            scribe.fence(Fence::BeforeReceipt)?;
        }
        self.book.used_second ^= true;
        self.book.signed = Some(scribe.last.serial());
        let at = note::receipt_offset(
            (usize::from(self.lane) << 1) | usize::from(self.book.used_second),
        );
        *excerpt_of(receipt, self.lane)? = self.book.excerpt();
        receipt.checksum = receipt.sum::<P>(seed).ok_or(Error::Invalid)?.into();
        let bytes = receipt.stored().ok_or(Error::Invalid)?;
        let written = media.write(at, bytes);
        if written
            .and_then(|()| media.flush(Flush::Receipt, at, bytes.len() as u64))
            .is_err()
        {
            return Ok(false);
        }
        scribe.fence(Fence::Receipt).map(|()| true)
    }
}

impl<M: Media, P: Platform> NoteTaker for Pen<'_, M, P> {
    #[inline(never)]
    fn put_record(&mut self, about: (u16, u16), body: Body) -> Result {
        self.put(of_record(about, body).as_bytes())
    }

    fn refer_to(&mut self, at: Offset, len: u64) -> Result {
        self.needs_fence = true;
        self.device.media().flush(Flush::Noted, at, len)
    }
}
