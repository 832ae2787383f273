// SPDX-License-Identifier: GPL-2.0

//! Finishes or undoes the batch that a power cut interrupted. The work is bounded by that batch.

use zerocopy::IntoBytes;

use crate::collections::Map;
use crate::device::{read, Device};
use crate::format::intent::{self, Change, LogHeader, RawIntent, Step};
use crate::format::layout::{self, state, CHUNK_PAGES, PAGE, REPLICA, SUPERBLOCK};
use crate::format::superblock::Superblock;
use crate::persist::apply::{apply, Direct, Words};
use crate::persist::steps::Committed;
use crate::{Damage, Media, Platform, Result};

/// Makes sure that no later mount carries out the last batch again. A tool must call this before
/// it changes a device by other means than a [`Volume`](crate::Volume).
pub fn retire_log(media: &impl Media) -> Result {
    let header = LogHeader::default();
    media.write(intent::HEADER, header.as_bytes())?;
    media.flush(intent::HEADER, size_of::<LogHeader>() as u64)?;
    media.fence()
}

/// The intents of the last batch, all of them sound.
struct Log<P: Platform> {
    intents: P::Slice<RawIntent>,
    committed: bool,
}

impl<P: Platform> Log<P> {
    fn read<M: Media>(device: &Device<M, P>) -> Result<Option<Self>> {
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
        let possible = |raw: &RawIntent| raw.change().is_some_and(|c| is_possible(device, c));
        let slots = intents.iter().map(|raw| match raw.change() {
            Some(Change::Slots { count, .. }) => count.into(),
            _ => 0,
        });
        if !intents.iter().all(possible) || slots.sum::<usize>() > intent::MAX_SLOTS {
            return Err(Damage::Intents.at(intent::INTENTS));
        }
        let committed = media.load(intent::COMMIT)? == header.sequence.get();
        Ok(Some(Self { intents, committed }))
    }

    fn changes(&self, step: Step) -> impl Iterator<Item = Change> + '_ {
        self.intents
            .iter()
            .filter(move |raw| raw.is_in(step))
            .filter_map(RawIntent::change)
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
            Change::Slots { .. } => None,
        })
    }
}

/// Whether `change` stays within what batches may change.
fn is_possible<M: Media, P: Platform>(device: &Device<M, P>, change: Change) -> bool {
    let pooled = |page: u64, count: u16| {
        let last = page.saturating_add(count.into()).saturating_sub(1);
        (1..=CHUNK_PAGES).contains(&count.into())
            && layout::in_pool(page, device.pages())
            && layout::in_pool(last, device.pages())
            && page / layout::GROUP_PAGES == last / layout::GROUP_PAGES
    };
    match change {
        Change::Word { at, .. } => {
            let in_copy = |start| (start..start + size_of::<Superblock>() as u64).contains(&at);
            let counter = (state::START..=state::ORPHANS).contains(&at);
            at % 8 == 0
                && (device.in_pool(at) || counter || in_copy(SUPERBLOCK) || in_copy(REPLICA))
        }
        Change::Marks { page, count, .. } => pooled(page, count),
        Change::Slots { at, count, page } => {
            let in_node = at % 8 == 0 && at % PAGE + 8 * u64::from(count) <= PAGE;
            in_node && device.in_pool(at) && (page == 0 || pooled(page, count))
        }
    }
}

/// Changes that are kept in memory.
struct Overlay<'a, M, P: Platform> {
    media: &'a M,
    words: Map<P, u64>,
}

impl<M: Media, P: Platform> Words for Overlay<'_, M, P> {
    fn load(&self, at: u64) -> Result<u64> {
        self.words
            .get(at)
            .map_or_else(|| self.media.load(at), |&word| Ok(word))
    }

    fn store(&mut self, at: u64, word: u64) -> Result {
        // Most of a batch has usually happened, and needs no memory.
        if self.load(at) != Ok(word) {
            self.words.reserve()?;
            *self.words.entry(at)? = word;
        }
        Ok(())
    }
}

/// The words that [`perform`] would change, or `None` if it would have nothing to do.
pub(crate) fn rehearse<M: Media, P: Platform>(
    device: &Device<M, P>,
    slots_too: bool,
) -> Result<Option<Map<P, u64>>> {
    let Some(log) = Log::read(device)? else {
        return Ok(None);
    };
    let mut overlay = Overlay {
        media: device.media(),
        words: Map::new(0)?,
    };
    let rehearse = |change| match change {
        Change::Slots { .. } if !slots_too => Ok(()),
        _ => apply(&mut overlay, device.salt(), change).map(drop),
    };
    if log.committed {
        Step::ALL
            .into_iter()
            .flat_map(|step| log.changes(step))
            .try_for_each(rehearse)?;
    } else {
        log.undoing().try_for_each(rehearse)?;
    }
    Ok(Some(overlay.words))
}

/// Recovers the device. It keeps the order of the steps, so it can itself be cut and run again.
pub fn perform<M: Media, P: Platform>(device: &Device<M, P>) -> Result {
    let Some(log) = Log::read(device)? else {
        return Ok(());
    };
    if log.committed {
        return Committed::replay(device, &log.intents)?.finish();
    }
    for change in log.undoing() {
        let touched = apply(&mut Direct(device.media()), device.salt(), change)?;
        device.media().flush(touched.at, touched.len)?;
    }
    device.media().fence()
}
