// SPDX-License-Identifier: GPL-2.0

//! Makes a batch of the notes that a power cut has left, and runs it.

use zerocopy::FromBytes as _;

use super::notes::{sum_of_data, to_inode, to_record};
use super::shadow::Shadow;
use super::share::{Share, Shares};
use super::steps::carry_out;
use super::workspace::Workspace;
use crate::base::collections::lanes::{bit, members};
use crate::base::{Damage, Error, Flush, Media, Offset, Platform, Result, Run, CHUNK_PAGES};
use crate::device::{read, Decode as _, Device};
use crate::format::intent;
use crate::format::layout::{state, NOTES};
use crate::format::note::{self, kind, Excerpt, InodeNote, Receipt, RecordNote};
use crate::format::superblock::Superblock;
use crate::latest::{weight, Owned, Record, Snapshot};

const DAMAGED: Error = Damage::Intents.at(NOTES.start);
/// No batch has heavier notes. A freed map weighs up to twice as much once its runs are listed.
const HEAVIEST: usize = 2 * intent::ROOM;

/// A note that counts.
enum Note {
    /// With the number that its notebook gives it.
    Inode(u16, Snapshot),
    Record(Owned),
    /// File data, its length, and the checksum that it must have.
    Vouch(Offset, u32, u32),
    /// So many new bytes that a borrower has not flushed.
    Flush(Offset, u64),
}

/// What the last receipt covers.
pub struct Notes<P: Platform> {
    superblock: Superblock,
    serial: u16,
    notebooks: P::Slice<P::Slice<u8>>,
}

/// The device as it lies. One type stands for all, so that a batch's code is compiled only once more.
type Bare<'a, P> = Device<&'a dyn Media, P>;

impl<P: Platform> Notes<P> {
    /// Those of `media`, which has this `superblock`, if it has any.
    #[inline(never)]
    pub fn read(media: &dyn Media, superblock: &Superblock) -> Result<Option<Self>> {
        let device = &Device::as_is(media, *superblock);
        if superblock.is_version_1() || device.sealed(state::IN_USE, Damage::State) == Ok(0) {
            return Ok(None);
        }
        let era = note::era_of(media.load(intent::ERA)?).ok_or(Damage::Intents.at(intent::ERA))?;
        if era == 0 {
            return Ok(None);
        }
        let mut serials = [None; note::RECEIPTS];
        for (place, serial) in serials.iter_mut().enumerate() {
            *serial = Self::serial_at(device, note::receipt_offset(place), era)?;
        }
        // The last receipt of each lane may have got ahead of its notes or its data, but not the other.
        let mut doubted = 0u32;
        loop {
            let last = serials
                .iter_mut()
                .enumerate()
                .max_by_key(|(_, serial)| **serial);
            let Some((place, _)) = last.and_then(|(place, serial)| Some((place, serial.take()?)))
            else {
                return Ok(None);
            };
            let (receipt, lane) = (
                read(&media, note::receipt_offset(place))?,
                bit(place as u8 / 2),
            );
            match Self::covered_by(device, &receipt)? {
                Some(notes) if doubted & lane != 0 || notes.has_its_data(device)? => {
                    return Ok(Some(notes))
                }
                None if doubted & lane != 0 => return Err(DAMAGED),
                _ => doubted |= lane,
            }
        }
    }

    /// Those of one batch of a call log.
    pub(super) fn logged(superblock: &Superblock, notes: &[u8]) -> Result<Self> {
        let notebooks = P::slice(1, || {
            let mut copy = P::slice(notes.len(), || Ok(0u8))?;
            copy.copy_from_slice(notes);
            Ok(copy)
        })?;
        Ok(Self {
            superblock: *superblock,
            serial: u16::MAX,
            notebooks,
        })
    }

    /// That of the receipt at `at`, if there is one of the open batch.
    fn serial_at(device: &Bare<'_, P>, at: Offset, era: u64) -> Result<Option<u16>> {
        let receipt: Receipt = read(device.media(), at)?;
        if device.load(at)? == 0 {
            return Err(Damage::Intents.at(at));
        }
        if receipt.sum::<P>(Receipt::seed(device.salt(), era)) != Some(receipt.checksum.get()) {
            return Ok(None);
        }
        match device
            .load(intent::COMMIT)?
            .wrapping_sub(receipt.mark.get())
        {
            0 => Ok(Some(receipt.serial.get())),
            since if since as i64 > 0 && since % intent::STRIDE == 0 => Ok(None),
            _ => Err(Damage::Intents.at(intent::COMMIT)),
        }
    }

    /// Its notes, if they are whole.
    fn covered_by(device: &Bare<'_, P>, receipt: &Receipt) -> Result<Option<Self>> {
        let (lanes, mut is_whole) = (receipt.lanes.get() as u8, true);
        let mut excerpts = (0..lanes).zip(receipt.excerpts);
        let notebooks = P::slice(lanes.into(), || {
            let (lane, excerpt) = excerpts.next().ok_or(DAMAGED)?;
            let (room, len) = (note::notebook(lane, lanes), excerpt.len.get());
            if room.start + len.into() > room.end || len % 8 != 0 {
                return Err(DAMAGED);
            }
            let mut bytes = P::slice(len as usize, || Ok(0u8))?;
            device.read(room.start, &mut bytes)?;
            is_whole &= len == 0 || P::crc32c(Excerpt::SEED, &bytes) == excerpt.checksum.get();
            Ok(bytes)
        })?;
        Ok(is_whole.then_some(Self {
            superblock: *device.superblock(),
            serial: receipt.serial.get(),
            notebooks,
        }))
    }

    /// Whether the data that they vouch for has reached the device.
    fn has_its_data(&self, device: &Bare<'_, P>) -> Result<bool> {
        let (mut vouched, mut is_there) = (0u32, true);
        for lane in 0..self.notebooks.len() as u8 {
            self.each(device, lane, |note| {
                if let Note::Vouch(at, len, sum) = note {
                    vouched = vouched.saturating_add(len);
                    if vouched > note::MOST_VOUCHED || !device.in_pool(at) {
                        return Err(DAMAGED);
                    }
                    // Data that cannot be read is its file's loss alone.
                    is_there &= !sum_of_data(device, at, len).is_ok_and(|found| found != sum);
                }
                Ok(())
            })?;
        }
        Ok(is_there)
    }

    fn each(
        &self,
        device: &Bare<'_, P>,
        lane: u8,
        mut visit: impl FnMut(Note) -> Result,
    ) -> Result {
        let mut left: &[u8] = self.notebooks.get(usize::from(lane)).ok_or(DAMAGED)?;
        while let Some(&kind) = left.first() {
            let (head, note);
            if kind == kind::INODE {
                let raw;
                (raw, left) = InodeNote::read_from_prefix(left).map_err(|_| DAMAGED)?;
                head = raw.head;
                note =
                    to_inode(device, &raw).map(|snapshot| Note::Inode(head.owner.get(), snapshot));
            } else {
                let raw;
                (raw, left) = RecordNote::read_from_prefix(left).map_err(|_| DAMAGED)?;
                let [at, len, sum, _] = raw.words.map(|word| word.get());
                head = raw.head;
                note = match kind {
                    // A later receipt comes after a flush of that data.
                    kind::VOUCH if head.serial.get() != self.serial => continue,
                    kind::VOUCH => Some(Note::Vouch(Offset(at), len as u32, sum as u32)),
                    kind::FLUSH => (len <= Offset(at).left_in_page() && device.in_pool(Offset(at)))
                        .then_some(Note::Flush(Offset(at), len)),
                    _ => to_record(device, &raw).map(|record| {
                        let (owner, serial) = (head.owner.get(), head.serial.get());
                        Note::Record(Owned {
                            owner,
                            serial,
                            record,
                        })
                    }),
                };
            }
            if head.serial.get() <= self.serial {
                visit(note.ok_or(DAMAGED)?)?;
            }
        }
        Ok(())
    }

    /// Gives `visit` each run of pages that they put anything in, which the marks do not show yet.
    pub fn each_use(&self, media: &dyn Media, mut visit: impl FnMut(Run)) -> Result {
        let device = Device::as_is(media, self.superblock);
        (0..self.notebooks.len() as u8).try_for_each(|lane| {
            self.each(&device, lane, |note| {
                let page_of = |at: Offset| Run::one(at.page());
                let used = match note {
                    Note::Inode(_, snapshot) => Some(page_of(snapshot.ino.offset())),
                    Note::Record(Owned { record, .. }) => match record {
                        Record::Splice(splice) => splice.new.map(|new| page_of(new.at)),
                        Record::Gain(gain) => Some(gain.slots.run),
                        Record::AddCell(cell) => Some(page_of(cell.at)),
                        _ => None,
                    },
                    Note::Vouch(..) | Note::Flush(..) => None,
                };
                used.into_iter().for_each(&mut visit);
                Ok(())
            })
        })
    }

    /// Fails as [`replay`](Self::replay) would, and writes nothing.
    pub fn rehearse(&self, media: &dyn Media) -> Result {
        self.replay(&Shadow::<P>::new(media)?)
    }

    /// Runs their batch, on a device that has no other under way.
    #[inline(never)]
    pub fn replay(&self, media: &dyn Media) -> Result {
        let device = &Device::as_is(media, self.superblock);
        let (count, chunks) = (self.notebooks.len(), device.pages().div_ceil(CHUNK_PAGES));
        let (shares, mut lanes, mut total) = (Shares::<P>::new(count)?, 0, weight::OVERSHOOT);
        for lane in 0..count as u8 {
            let most = self.weight_of(device, lane)?;
            total = Some(total.saturating_add(most))
                .filter(|&it| it <= HEAVIEST)
                .ok_or(DAMAGED)?;
            shares.with(lane, |share| self.fill(device, lane, share, (most, chunks)))?;
            lanes |= bit(lane);
        }
        let hands = |job, lanes| {
            members(lanes).try_for_each(|lane| shares.with(lane, |share| share.work(device, job)))
        };
        // Notes do not show the weight that a change of owner has added.
        let has_quotas = self.superblock.quota_table().is_some();
        let total = total.saturating_add(if has_quotas { total / 2 } else { 0 });
        let mut workspace = Workspace::new(count, total, chunks, has_quotas)?;
        let ran = workspace
            .plan(device, (&shares, lanes), &hands)
            .and_then(|planned| carry_out(device, &planned));
        ran.map_err(|error| match error {
            // No mount writes notes that do this.
            Error::Invalid | Error::Overrun => DAMAGED,
            error => error,
        })
    }

    fn weight_of(&self, device: &Bare<'_, P>, lane: u8) -> Result<usize> {
        let (mut inodes, mut records) = (0usize, 0usize);
        self.each(device, lane, |note| {
            match note {
                Note::Inode(owner, _) => inodes = inodes.max(usize::from(owner).wrapping_add(1)),
                Note::Record(owned) => records = records.saturating_add(owned.record.weight()),
                Note::Vouch(..) | Note::Flush(..) => {}
            }
            Ok(())
        })?;
        Ok(inodes.saturating_mul(weight::INODE).saturating_add(records))
    }

    #[inline(never)]
    fn fill(
        &self,
        device: &Bare<'_, P>,
        lane: u8,
        share: &mut Share<P>,
        (most, chunks): (usize, u64),
    ) -> Result {
        *share = Share::new(most, chunks)?;
        self.each(device, lane, |note| match note {
            Note::Inode(owner, snapshot) => {
                if usize::from(owner) == share.inodes.len() {
                    share.inodes.grow()?;
                }
                let queued = share.inodes.get_mut(usize::from(owner));
                queued
                    .map(|queued| queued.snapshot = snapshot)
                    .ok_or(DAMAGED)
            }
            Note::Record(owned) => share.records.push(owned),
            Note::Vouch(..) => Ok(()),
            Note::Flush(at, len) => device.media().flush(Flush::Logged, at, len),
        })
    }
}
