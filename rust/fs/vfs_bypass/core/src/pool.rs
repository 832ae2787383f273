// SPDX-License-Identifier: GPL-2.0

//! The sorted pool of pivots, and the search for the one that shares most with a path.
//!
//! Pivots are ordered by anchor, then text, and each records its *overlap*: the number of bytes
//! that it shares with its predecessor. With that, a search reads the path only once. The winner
//! need not match to its end; the kernel rolls back to the last directory that the two share.

use crate::{Anchor, Pivot};

/// A path that is being looked up.
pub trait Probe<P> {
    /// Returns where the path starts.
    fn anchor(&self) -> Anchor;

    /// Returns the first byte of the path that no offer has matched, or 0 at its end.
    fn next_byte(&self) -> u8;

    /// Compares `pivot` with the path from byte `from` on, and keeps it if it is the best so far.
    /// Returns how many bytes the best has in common with the path.
    fn offer(&mut self, pivot: &P, from: u32) -> u32;
}

/// A pivot and its place in the pool.
pub struct Entry<P> {
    pivot: P,
    overlap: u32,
    /// The first byte after the overlap, or 0 for a copy of the predecessor.
    branch: u8,
    /// The index in its group of the next entry with a smaller overlap.
    skip: usize,
}

impl<P> Entry<P> {
    /// Wraps `pivot`, for [`arrange`] to place.
    pub fn new(pivot: P) -> Self {
        Self {
            pivot,
            overlap: 0,
            branch: 0,
            skip: 0,
        }
    }

    /// Returns the pivot.
    pub fn pivot(&self) -> &P {
        &self.pivot
    }

    fn order(&self) -> (Anchor, &[u8])
    where
        P: Pivot,
    {
        (self.pivot.anchor(), self.pivot.text())
    }
}

/// The entries that have one anchor.
pub struct Group {
    anchor: Anchor,
    start: usize,
    end: usize,
}

/// Sorts by insertion: a pool is small, and the library's sort keeps a buffer on the stack.
fn sort<P: Pivot>(entries: &mut [Entry<P>]) {
    for unsorted in 1..entries.len() {
        for at in (0..unsorted).rev() {
            match entries.get_mut(at..at.wrapping_add(2)) {
                Some([a, b]) if a.order() > b.order() => core::mem::swap(a, b),
                _ => break,
            }
        }
    }
}

/// Fills in the entries of one group, which are sorted.
fn link<P: Pivot>(group: &mut [Entry<P>]) {
    let mut previous: &[u8] = &[];
    for entry in group.iter_mut() {
        let text = entry.pivot.text();
        let overlap = text.iter().zip(previous).take_while(|(a, b)| a == b);
        let overlap = overlap.count();
        entry.overlap = overlap as u32;
        entry.branch = text.get(overlap).copied().unwrap_or(0);
        previous = text;
    }

    let end = group.len();
    let mut rest = group;
    while let Some((entry, later)) = rest.split_first_mut() {
        let passed = later
            .iter()
            .take_while(|next| next.overlap >= entry.overlap);
        entry.skip = end.wrapping_sub(later.len()).wrapping_add(passed.count());
        rest = later;
    }
}

/// Sorts and links `entries`, and yields their groups in order. [`search`] needs all of them.
pub fn arrange<P: Pivot>(entries: &mut [Entry<P>]) -> impl Iterator<Item = Group> + '_ {
    sort(entries);
    let mut end = 0;
    entries
        .chunk_by_mut(|a, b| a.pivot.anchor() == b.pivot.anchor())
        .filter_map(move |group| {
            link(group);
            let start = end;
            end = group.len().wrapping_add(end);
            Some(Group {
                anchor: group.first()?.pivot.anchor(),
                start,
                end,
            })
        })
}

/// Offers `probe` a series of pivots, each better than the last, that ends with the best.
#[inline]
pub fn search<P>(groups: &[Group], entries: &[Entry<P>], probe: &mut impl Probe<P>) {
    let anchor = probe.anchor();
    let mut byte = probe.next_byte();
    let Some(group) = groups
        .binary_search_by_key(&anchor, |group| group.anchor)
        .ok()
        .and_then(|found| groups.get(found))
        .and_then(|group| entries.get(group.start..group.end))
    else {
        return;
    };

    // `matched` is also what the path shares with the predecessor of `group[index]`.
    let (mut index, mut matched) = (0, 0);
    while let Some(entry) = group.get(index) {
        if entry.overlap > matched {
            // It parts from the path where its predecessor did, as do all up to `skip`.
            index = entry.skip;
            continue;
        }
        if entry.overlap < matched || entry.branch > byte {
            // It sorts after the path, so no later pivot can do better.
            return;
        }
        if entry.branch == byte {
            matched = probe.offer(&entry.pivot, matched);
            byte = probe.next_byte();
        }
        index = index.wrapping_add(1);
    }
}
