// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed capacity whose items keep their positions.

use super::Item;
use crate::{Platform, Result};

pub(crate) struct Ring<P: Platform, T: Item> {
    items: P::Slice<T>,
    /// The position of the oldest item. Positions only rise.
    head: u64,
    tail: u64,
}

impl<P: Platform, T: Item> Ring<P, T> {
    /// A ring for at least `capacity` items.
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let items = P::slice(capacity.next_power_of_two(), || Ok(T::default()))?;
        Ok(Self {
            items,
            head: 0,
            tail: 0,
        })
    }

    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    pub(crate) fn tail(&self) -> u64 {
        self.tail
    }

    pub(crate) fn len(&self) -> usize {
        (self.tail - self.head) as usize
    }

    pub(crate) fn room(&self) -> usize {
        self.items.len() - self.len()
    }

    /// The place of `position`, which the caller knows to be in the ring.
    #[inline]
    pub(crate) fn at(&mut self, position: u64) -> Option<&mut T> {
        let mask = self.items.len().wrapping_sub(1);
        self.items.get_mut(position as usize & mask)
    }

    /// Takes the next place, as its last user left it. The caller has seen that there is room.
    #[inline]
    pub(crate) fn push(&mut self) -> Option<&mut T> {
        if self.room() == 0 {
            return None;
        }
        self.tail += 1;
        self.at(self.tail - 1)
    }

    /// Gives up the oldest place.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<&mut T> {
        if self.head == self.tail {
            return None;
        }
        self.head += 1;
        self.at(self.head - 1)
    }
}
