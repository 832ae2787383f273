// SPDX-License-Identifier: GPL-2.0

//! The memory that the kernel shares with a coffer's borrower. It outlives that, but not a power cut.

use pmfs_core::format::call_log::{pieces, ROOM};
use pmfs_core::Ino;

/// An open file: its name in the script, its number and its generation.
pub type OpenFile = (String, Ino, u32);

/// A store to it.
#[derive(Clone, Debug)]
pub enum Sharing {
    /// A loan begins.
    Lent,
    /// It ends.
    Recalled,
    /// Bytes go to this place in the ring.
    Put(usize, Vec<u8>),
    /// The ring's start moves.
    Start(u64),
    /// Its end does.
    End(u64),
    /// The batch with this commit mark has run to its end.
    Finished(u64),
    /// A call begins.
    Entered,
    /// It returns.
    Returned,
    /// The kernel holds these files from now on.
    Held(Vec<OpenFile>),
}

/// What it holds.
#[derive(Clone, Default)]
pub struct Shared {
    /// Empty between loans.
    ring: Vec<u8>,
    start: u64,
    end: u64,
    /// See [`Sharing::Finished`].
    pub finished: u64,
    /// How many calls are under way.
    pub calls: usize,
    /// See [`Sharing::Held`].
    pub held: Vec<OpenFile>,
}

impl Shared {
    /// Takes in a store.
    pub fn apply(&mut self, sharing: &Sharing) {
        match sharing {
            Sharing::Lent => self.ring = vec![super::MARKER; ROOM],
            Sharing::Recalled => *self = Self::default(),
            Sharing::Put(at, bytes) => self.ring[*at..][..bytes.len()].copy_from_slice(bytes),
            Sharing::Start(start) => self.start = *start,
            Sharing::End(end) => self.end = *end,
            Sharing::Finished(mark) => self.finished = *mark,
            Sharing::Entered => self.calls += 1,
            Sharing::Returned => self.calls -= 1,
            Sharing::Held(files) => self.held.clone_from(files),
        }
    }

    /// Whether there is a borrower.
    pub fn is_lent(&self) -> bool {
        !self.ring.is_empty()
    }

    /// The ring from its start to its end.
    pub fn notes(&self) -> Vec<u8> {
        let parts =
            pieces(self.start, self.end).expect("the ring holds what lies between its ends");
        parts.map(|part| &self.ring[part]).concat()
    }
}
