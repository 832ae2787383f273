// SPDX-License-Identifier: GPL-2.0

//! A borrower's call log, and what a hostile one could make of it.

use std::sync::Mutex;

use fastrand::Rng;
use pmfs_core::format::call_log::{pieces, MOST_BATCHES, ROOM};
use pmfs_core::format::intent::STRIDE;
use pmfs_core::format::layout::{FIRST_POOL_PAGE, LINE, PAGE};
use pmfs_core::format::note::{kind, InodeNote, RecordNote};
use pmfs_core::CallLog;

/// The words of one note. The first is its head.
type Note = Vec<u64>;

const RECORD_WORDS: usize = size_of::<RecordNote>() / 8;
const INODE_WORDS: usize = size_of::<InodeNote>() / 8;

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    start: u64,
    end: u64,
    finished: u64,
}

/// The memory that a borrower logs to.
#[derive(Default)]
pub struct Ring(Mutex<State>);

impl Ring {
    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut self.0.lock().expect("no holder panics"))
    }

    /// Its notes, and the mark of the last batch that has run to its end.
    pub fn left(&self) -> (Vec<u8>, u64) {
        self.with(|ring| {
            ring.bytes.resize(ROOM, 0);
            let parts = pieces(ring.start, ring.end).expect("a borrower keeps within the ring");
            (parts.map(|part| &ring.bytes[part]).concat(), ring.finished)
        })
    }
}

impl CallLog for Ring {
    fn put(&self, at: usize, bytes: &[u8]) {
        self.with(|ring| {
            ring.bytes.resize(ROOM, 0);
            ring.bytes[at..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    fn publish(&self, end: u64, _inodes: usize, _frees: bool) {
        self.with(|ring| ring.end = end);
    }

    fn retire(&self, mark: u64, start: u64) {
        self.with(|ring| (ring.finished, ring.start) = (mark, start));
    }
}

fn split(bytes: &[u8]) -> Vec<Note> {
    let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().expect("8 bytes"));
    let (mut words, mut notes) = (bytes.chunks_exact(8).map(word).peekable(), Vec::new());
    while let Some(&head) = words.peek() {
        let len = if head as u8 == kind::INODE {
            INODE_WORDS
        } else {
            RECORD_WORDS
        };
        notes.push(words.by_ref().take(len).collect());
    }
    notes
}

fn batch_note(mark: u64) -> Note {
    vec![kind::BATCH.into(), mark, 0, 0, 0]
}

struct Tamperer<'a> {
    notes: Vec<Note>,
    /// The commit mark on the device.
    mark: u64,
    /// The pages of the volume.
    pages: u64,
    rng: &'a mut Rng,
}

impl Tamperer<'_> {
    /// A word that has a chance of passing for an offset, a page, a count or a mark.
    fn word(&mut self) -> u64 {
        let rng = &mut *self.rng;
        let page = FIRST_POOL_PAGE.0 + rng.u64(..self.pages + 2 - FIRST_POOL_PAGE.0);
        let real = rng.choice(&self.notes).and_then(|note| rng.choice(note));
        match rng.u8(..10) {
            0 => 0,
            1 => rng.u64(1..5),
            2 => [511, 512, 513, PAGE, 65535, 1 << 34, u64::MAX][rng.usize(..7)],
            3 => page,
            4 => page * PAGE + rng.u64(..PAGE / 8) * 8,
            5 => page * PAGE + rng.u64(..PAGE / LINE) * LINE + rng.u64(..8),
            6 => self.mark.wrapping_add(rng.u64(..3) * STRIDE),
            7 => rng.u64(..) >> rng.u32(..64),
            _ => real.copied().unwrap_or(page * PAGE),
        }
    }

    fn forged(&mut self) -> Note {
        let [kind, flags, owner] = [2..12, 0..2, 0..3].map(|range| self.rng.u64(range));
        let head = kind | (flags << 8) | (owner << 16);
        vec![head, self.word(), self.word(), self.word(), self.word()]
    }

    fn tamper(&mut self) {
        let [one, other] = [(); 2].map(|()| self.rng.usize(..self.notes.len()));
        let (place, word) = (self.rng.usize(..self.notes[one].len()), self.word());
        match self.rng.u8(..16) {
            0..3 => self.notes[one][place] ^= 1 << self.rng.u32(..64),
            // Its flags, its owner or its count of names.
            3 | 4 => self.notes[one][0] ^= 1 << [8, 9, 10, 16, 17, 31, 48, 63][self.rng.usize(..8)],
            5..8 => self.notes[one][place] = word,
            8 => self.notes.swap(one, other),
            9 if self.notes.len() > 1 => drop(self.notes.remove(one)),
            10 => self.notes.insert(other, self.notes[one].clone()),
            11 => self.notes[one].truncate(place.max(1)),
            // One note fills the ring.
            12 => {
                let copies = vec![self.notes[one].clone(); ROOM / 8 / self.notes[one].len()];
                self.notes.splice(one..one, copies);
            }
            // The same notes run again and again.
            13 => {
                let is_kept = |note: &&Note| note[0] as u8 != kind::BATCH;
                let body = Vec::from_iter(self.notes.iter().filter(is_kept).take(one + 1).cloned());
                let marks = (0..=MOST_BATCHES as u64).map(|it| self.mark.wrapping_add(it * STRIDE));
                let batches = marks.flat_map(|mark| [vec![batch_note(mark)], body.clone()]);
                self.notes = batches.flatten().take(ROOM / 8).collect();
            }
            _ => {
                let forged = self.forged();
                self.notes.insert(one + 1, forged);
            }
        }
    }
}

/// Changes real `notes` in a few places, or forges a batch beside their inodes. The volume has so many
/// `pages` and the commit `mark`.
pub fn tamper(notes: &[u8], (mark, pages): (u64, u64), rng: &mut Rng) -> Vec<u8> {
    let notes = split(notes);
    let mut tamperer = Tamperer {
        notes,
        mark,
        pages,
        rng,
    };
    if tamperer.notes.is_empty() || tamperer.rng.u8(..4) == 0 {
        let forged = Vec::from_iter((0..tamperer.rng.u8(1..4)).map(|_| tamperer.forged()));
        tamperer.notes.retain(|note| note[0] as u8 == kind::INODE);
        tamperer.notes.insert(0, batch_note(mark));
        tamperer.notes.extend(forged);
    } else {
        (0..[1, 1, 2, 4][tamperer.rng.usize(..4)]).for_each(|_| tamperer.tamper());
    }
    let words = tamperer.notes.into_iter().flatten().take(ROOM / 8);
    words.flat_map(u64::to_le_bytes).collect()
}
