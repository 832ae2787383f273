// SPDX-License-Identifier: GPL-2.0

//! Finishes or undoes the batch that a power cut interrupted, and runs the one that notes describe. The
//! work is bounded by those.

use zerocopy::IntoBytes;

use super::apply::apply;
pub use super::replay::Notes;
use super::shadow::Shadow;
use super::steps::repeat;
use crate::base::{bytes_in, CHUNK_PAGES, LINE, PAGE};
use crate::base::{
    Damage, Error, Fence, Flush, Media, Offset, Page, Platform, Refusal, Result, Run,
};
use crate::device::{read, Device, Overlay};
use crate::format::intent::{self, Change, LogHeader, RawIntent, Step};
use crate::format::layout::{self, state, REPLICA, SUPERBLOCK};
use crate::format::note;
use crate::format::superblock::{Superblock, MAGIC};
use crate::format::word::MAX_MOUNTS;

/// Checks the superblock and finishes or undoes the last batch. If `read_only`, the results stay in
/// memory.
pub fn open<M: Media, P: Platform>(media: M, read_only: bool) -> Result<Device<M, P>> {
    let device = open_in_memory(media, read_only, false)?;
    if !read_only {
        allow_writes(&device)?;
    }
    Ok(device)
}

/// Recovers in memory only, so that nothing is written before the recovered device is known to be
/// mountable. Unless it is `to_stay` so, file maps are left out, and [`allow_writes`] must be called
/// before any is read. See [`Config`](crate::Config) for a mount that `continues`.
#[inline(never)]
pub(crate) fn open_in_memory<M: Media, P: Platform>(
    media: M,
    to_stay: bool,
    continues: bool,
) -> Result<Device<M, P>> {
    let superblock = whole_superblock::<P>(&media)?;
    superblock.check_signature(&media)?;
    let mut device = Device::as_is(media, superblock);
    device.recover_in_memory(rehearse(&device, to_stay)?, continues)?;
    Ok(device)
}

pub(super) fn whole_superblock<P: Platform>(media: &impl Media) -> Result<Superblock> {
    let size = media.size();
    if Offset(size) < layout::FIRST_POOL_PAGE.start() {
        let ours = size >= PAGE && media.load(SUPERBLOCK)?.to_le_bytes() == MAGIC;
        let needed = bytes_in(layout::MIN_PAGES);
        return Err(Error::Refused(match ours {
            true => Refusal::DeviceTooSmall { needed },
            false => Refusal::NotPmfs,
        }));
    }
    let primary: Superblock = read(media, SUPERBLOCK)?;
    match primary.check::<P>(SUPERBLOCK, size) {
        // A power cut can tear the superblock only while the replica is whole, and then the
        // intents mend it.
        Err(damage @ Error::Corrupt { .. }) => {
            let replica: Superblock = read(media, REPLICA)?;
            replica.check::<P>(REPLICA, size).map_err(|_| damage)?;
            Ok(replica)
        }
        checked => checked.map(|()| primary),
    }
}

/// Carries out the recovery that has so far been kept in memory.
pub(crate) fn allow_writes<M: Media, P: Platform>(device: &Device<M, P>) -> Result {
    device.superblock().check_writable()?;
    if device.mount() > MAX_MOUNTS {
        return Err(Error::Refused(Refusal::EpochsSpent));
    }
    device.recover_for_good(|| finish(device, |_| Ok(())))
}

/// Makes sure that no later mount carries out the last batch again, or any notes. A tool must call this
/// before it changes a device by other means than a [`Volume`](crate::Volume).
pub fn retire_log(media: &impl Media) -> Result {
    media.write(intent::HEADER, LogHeader::default().as_bytes())?;
    media.store(intent::ERA, note::era_word(0))?;
    media.flush(Flush::RetiredLog, intent::HEADER, LINE)?;
    media.fence(Fence::RetiredLog)
}

/// Does that for a mount whose own receipts will have an era that `random` chooses. It takes effect at
/// the next fence.
pub(crate) fn begin_era(media: &impl Media, random: u64) -> Result {
    // In a device that is in use these are never zeros, so that damage cannot hide a receipt.
    let mut has_stored = false;
    let mut blank = |at, word| {
        has_stored = true;
        media.store(at, word)?;
        media.flush(Flush::Blanks, at, 8)
    };
    if note::era_of(media.load(intent::ERA)?).is_none() {
        blank(intent::ERA, note::era_word(0))?;
    }
    for at in (0..note::RECEIPTS).map(note::receipt_offset) {
        if media.load(at)? == 0 {
            blank(at, note::BLANK)?;
        }
    }
    if has_stored {
        media.fence(Fence::Blanks)?;
    }
    media.store(intent::COUNT, 0)?;
    media.store(intent::ERA, note::era_word(random | 1))?;
    media.flush(Flush::Era, intent::HEADER, LINE)
}

/// The intents of the last batch, all of them sound.
pub(super) struct Log<P: Platform> {
    intents: P::Slice<RawIntent>,
    pub(super) committed: bool,
}

impl<P: Platform> Log<P> {
    pub(super) fn read<M: Media>(device: &Device<M, P>) -> Result<Option<Self>> {
        let media = device.media();
        let header: LogHeader = read(media, intent::HEADER)?;
        let count = header.count.get() as usize;
        if !(1..=intent::CAPACITY).contains(&count) {
            return Ok(None);
        }
        let mut intents = P::slice(count, || Ok(RawIntent::default()))?;
        media.read(intent::INTENTS, intents.as_mut_bytes())?;
        if header.checksum.get() != P::crc32c(header.seed(device.salt()), intents.as_bytes()) {
            return Ok(None);
        }
        let possible = |raw: &RawIntent| is_possible(device, raw.change());
        let slots = intents.iter().map(|raw| match raw.change() {
            Change::Slots { count, .. } => count.into(),
            Change::Marks { count, .. } if u64::from(count) > CHUNK_PAGES => usize::from(count) / 8,
            _ => 0,
        });
        if !intents.iter().all(possible) || slots.sum::<usize>() > intent::MAX_SLOTS {
            return Err(Damage::Intents.at(intent::INTENTS));
        }
        let committed = match header
            .sequence
            .get()
            .wrapping_sub(media.load(intent::COMMIT)?)
        {
            0 => true,
            intent::STRIDE => false,
            1 if device.superblock().is_version_1() => false,
            _ => return Err(Damage::Intents.at(intent::COMMIT)),
        };
        Ok(Some(Self { intents, committed }))
    }

    /// Finishes its batch, or undoes it.
    pub(super) fn settle<M: Media>(&self, device: &Device<M, P>) -> Result {
        if self.committed {
            return repeat(device, &self.intents);
        }
        let media = device.media();
        for change in self.undoing() {
            let touched = apply(media, device, change)?;
            media.flush(Flush::Undo, touched.at, touched.len)?;
        }
        media.fence(Fence::Undo)
    }

    fn changes(&self, step: Step) -> impl Iterator<Item = Change> + '_ {
        self.intents
            .iter()
            .filter(move |raw| raw.is_in(step))
            .map(RawIntent::change)
    }

    /// The changes that undo the claims of a batch that did not commit.
    fn undoing(&self) -> impl Iterator<Item = Change> + '_ {
        self.changes(Step::Claim).filter_map(|change| match change {
            Change::Word { at, old, new } => Some(Change::Word {
                at,
                old: new,
                new: old,
            }),
            Change::Marks {
                page,
                count,
                old,
                new,
            } => Some(Change::Marks {
                page,
                count,
                old: new,
                new: old,
            }),
            Change::Cells { page, old, new } => Some(Change::Cells {
                page,
                old: new,
                new: old,
            }),
            Change::Slots {
                at,
                count,
                form,
                were_holes: true,
                ..
            } => Some(Change::Slots {
                at,
                count,
                page: Page::NONE,
                form,
                were_holes: false,
            }),
            // An unfolded node means what the folded one did.
            Change::Slots { .. } => None,
            // It is never a claim.
            Change::FreeSums { .. } => None,
        })
    }
}

/// Whether `change` stays within what batches may change.
fn is_possible<M: Media, P: Platform>(device: &Device<M, P>, change: Change) -> bool {
    let pooled = |page: Page, count: u16| {
        count != 0 && layout::run_in_pool(Run::new(page, count.into()), device.pages())
    };
    match change {
        Change::Word { at, .. } => {
            let in_copy =
                |start: Offset| (start..start + size_of::<Superblock>() as u64).contains(&at);
            let counter = (state::START..=state::ORPHANS).contains(&at)
                || at == state::USED_PAGES
                || layout::holds_sums(at, device.pages());
            at.in_word() == 0
                && (device.in_pool(at) || counter || in_copy(SUPERBLOCK) || in_copy(REPLICA))
        }
        Change::FreeSums { at, count } => {
            let fits = u64::from(count) <= intent::MAX_CHUNKS.min(at.left_in_page() / 8);
            at.in_word() == 0 && fits && layout::holds_sums(at, device.pages())
        }
        Change::Cells { page, .. } => pooled(page, 1),
        Change::Marks { page, count, .. } => pooled(page, count),
        Change::Slots {
            at, count, page, ..
        } => {
            let in_node = at.in_word() == 0 && u64::from(count) <= at.left_in_page() / 8;
            in_node && device.in_pool(at) && (page.is_none() || pooled(page, count))
        }
    }
}

/// What a power cut has left to do, in this order.
type Left<P> = (Option<Log<P>>, Option<Notes<P>>);

fn left_to_do<M: Media, P: Platform>(device: &Device<M, P>) -> Result<Left<P>> {
    let notes = Notes::read(device.media(), device.superblock())?;
    // Notes come after the last step of the batch before them, and may have reused what that freed.
    let log = Log::read(device)?.filter(|log| !(log.committed && notes.is_some()));
    Ok((log, notes))
}

/// The words that [`perform`] would change, or `None` if it would have nothing to do.
fn rehearse<M: Media, P: Platform>(
    device: &Device<M, P>,
    slots_too: bool,
) -> Result<Option<Overlay<P>>> {
    let (log, notes) = left_to_do(device)?;
    if log.is_none() && notes.is_none() {
        return Ok(None);
    }
    let shadow = Shadow::<P>::new(device.media())?;
    let rehearse = |change| match change {
        Change::Slots { .. } if !slots_too => Ok(()),
        _ => apply(&shadow, device, change).map(drop),
    };
    match log {
        Some(log) if log.committed => {
            let mut changes = Step::ALL.into_iter().flat_map(|step| log.changes(step));
            changes.try_for_each(rehearse)?;
        }
        Some(log) => log.undoing().try_for_each(rehearse)?,
        None => {}
    }
    notes.map_or(Ok(()), |notes| notes.replay(&shadow))?;
    shadow.into_words().map(Some)
}

/// Recovers the device. It keeps the order of the steps, so it can itself be cut and run again.
pub fn perform<M: Media, P: Platform>(device: &Device<M, P>) -> Result {
    // Their step 1 stores to whatever they call new, before anything has shown that to be free.
    finish(device, |notes| notes.rehearse(device.media()))
}

/// [`perform`], where the notes are run if they pass `check`.
fn finish<M: Media, P: Platform>(
    device: &Device<M, P>,
    check: impl FnOnce(&Notes<P>) -> Result,
) -> Result {
    let ((log, notes), media) = (left_to_do(device)?, device.media());
    log.map_or(Ok(()), |log| log.settle(device))?;
    notes.map_or(Ok(()), |notes| {
        check(&notes).and_then(|()| notes.replay(media))
    })
}
