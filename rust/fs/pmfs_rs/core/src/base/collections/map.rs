// SPDX-License-Identifier: GPL-2.0

//! A hash map from numbers, whose entries lie densely so that visiting them all costs only their
//! count.

use super::stack::{Item, Stack};
use crate::base::error::{Error, Result};
use crate::base::numbers::{Ino, Offset, Page};
use crate::base::platform::Platform;

/// A number that a map is keyed by.
pub(crate) trait Key: Item + Copy + Eq {
    fn bits(self) -> u64;
}

impl Key for u64 {
    #[inline(always)]
    fn bits(self) -> u64 {
        self
    }
}

macro_rules! keys {
    ($($number:ty),*) => {$(
        impl Key for $number {
            #[inline(always)]
            fn bits(self) -> u64 {
                self.0
            }
        }
    )*};
}

keys!(Ino, Offset, Page);

/// The position of no entry.
const ABSENT: usize = usize::MAX;

pub(crate) struct Map<P: Platform, K: Key, V: Item> {
    entries: Stack<P, (K, V)>,
    /// Open addressing: an entry's position plus one, or 0. At most half full.
    index: P::Slice<u32>,
}

impl<P: Platform, K: Key, V: Item> Map<P, K, V> {
    const SMALLEST: usize = 8;

    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let slots = match capacity {
            0 => 0,
            1..0x4000_0000 => capacity.saturating_mul(2).next_power_of_two(),
            _ => return Err(Error::NoMemory),
        };
        Ok(Self {
            entries: Stack::new(capacity)?,
            index: P::slice(slots, || Ok(0))?,
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    pub(crate) fn entries(&self) -> &[(K, V)] {
        &self.entries
    }

    /// The values, to be changed in place.
    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.entries.iter_mut().map(|(key, value)| (*key, value))
    }

    #[inline]
    fn wrap(&self, slot: usize) -> usize {
        slot & self.index.len().wrapping_sub(1)
    }

    #[inline]
    fn home(&self, key: K) -> usize {
        self.wrap((key.bits().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize)
    }

    /// The entry that `slot` points to, and its position.
    #[inline]
    fn behind(&self, slot: usize) -> Option<(usize, &(K, V))> {
        let position = (*self.index.get(slot)? as usize).wrapping_sub(1);
        Some((position, self.entries.place(position)?))
    }

    /// The slot that holds `key` and the entry's position, or else the slot that would and [`ABSENT`].
    #[inline(always)]
    fn probe(&self, key: K) -> (usize, usize) {
        let mut slot = self.home(key);
        while let Some((position, entry)) = self.behind(slot) {
            if entry.0 == key {
                return (slot, position);
            }
            slot = self.wrap(slot.wrapping_add(1));
        }
        (slot, ABSENT)
    }

    #[inline]
    fn point(&mut self, slot: usize, position: usize) {
        if let Some(slot) = self.index.get_mut(slot) {
            *slot = (position as u32).wrapping_add(1);
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.entries
            .place(self.probe(key).1)
            .map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let position = self.probe(key).1;
        self.entries.place_mut(position).map(|(_, value)| value)
    }

    /// The value for `key`, which starts as the default. Fails if that needs more capacity.
    #[inline]
    pub(crate) fn entry(&mut self, key: K) -> Result<&mut V> {
        let (slot, mut position) = self.probe(key);
        if position == ABSENT {
            position = self.entries.len();
            self.entries.push((key, V::default()))?;
            self.point(slot, position);
        }
        self.entries
            .place_mut(position)
            .map(|(_, value)| value)
            .ok_or(Error::NoMemory)
    }

    /// Makes room for one more entry, and gives memory back if most of it is unused.
    #[inline]
    pub(crate) fn reserve(&mut self) -> Result {
        let (len, capacity) = (self.entries.len(), self.entries.capacity());
        if len == capacity {
            self.resize(capacity.saturating_mul(2).max(Self::SMALLEST))?;
        } else if len < capacity / 8 && capacity / 8 > Self::SMALLEST {
            // There is room whether or not this works.
            let _ = self.resize(capacity / 4);
        }
        Ok(())
    }

    #[cold]
    fn resize(&mut self, capacity: usize) -> Result {
        let mut resized = Self::new(capacity)?;
        while let Some((key, value)) = self.entries.pop() {
            *resized.entry(key)? = value;
        }
        *self = resized;
        Ok(())
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let (mut hole, position) = self.probe(key);
        if position == ABSENT {
            return None;
        }

        // Close the hole, so that no later entry is cut off from its home.
        let mut slot = self.wrap(hole.wrapping_add(1));
        while let Some((moved, entry)) = self.behind(slot) {
            let from_home = self.wrap(slot.wrapping_sub(self.home(entry.0)));
            if from_home >= self.wrap(slot.wrapping_sub(hole)) {
                self.point(hole, moved);
                hole = slot;
            }
            slot = self.wrap(slot.wrapping_add(1));
        }
        self.point(hole, ABSENT);

        if position.wrapping_add(1) == self.entries.len() {
            return self.entries.pop().map(|(_, value)| value);
        }
        let (last_slot, _) = self.probe(self.entries.last()?.0);
        self.point(last_slot, position);
        let last = self.entries.pop()?;
        Some(core::mem::replace(self.entries.place_mut(position)?, last).1)
    }

    /// Removes the newest entry.
    pub(crate) fn pop(&mut self) -> Option<(K, V)> {
        let key = self.entries.last()?.0;
        Some((key, self.remove(key)?))
    }

    /// Empties a map from which nothing has been removed.
    pub(crate) fn clear(&mut self) {
        // Newest first, so that each entry's path from its home is still whole.
        while let Some(&(key, _)) = self.entries.last() {
            self.point(self.probe(key).0, ABSENT);
            self.entries.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;

    use super::*;
    use crate::host::Host;

    proptest::proptest! {
        #[test]
        fn it_agrees_with_an_ordered_map(steps in vec((0..200u64, 0..3), 0..900)) {
            let mut map = Map::<Host, u64, usize>::new(0).unwrap();
            let mut model = BTreeMap::new();
            for (value, (key, action)) in steps.into_iter().enumerate() {
                if action == 0 {
                    assert_eq!(map.remove(key), model.remove(&key));
                } else {
                    map.reserve().unwrap();
                    *map.entry(key).unwrap() = value;
                    model.insert(key, value);
                }
            }
            assert!((0..200).all(|key| map.get(key) == model.get(&key)));
            assert_eq!(core::iter::from_fn(|| map.pop()).collect::<BTreeMap<_, _>>(), model);
        }
    }

    #[test]
    fn a_cleared_map_has_its_whole_capacity_again() {
        let mut map = Map::<Host, u64, u8>::new(64).unwrap();
        for round in 0..50 {
            (0..64).for_each(|key| *map.entry(key * 4096 + round).unwrap() = 1);
            assert_eq!(map.entry(u64::MAX), Err(Error::NoMemory));
            map.clear();
            assert!(map.index.iter().all(|&slot| slot == 0));
        }
    }
}
