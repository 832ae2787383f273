// SPDX-License-Identifier: GPL-2.0

//! The use and the limits of each user, group and project, in the latest view.

use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use crate::base::collections::{sort, Map};
use crate::base::platform::Guard;
use crate::base::{Lock, LockClass, Mutex, Platform, Quota, QuotaKind, Result};
use crate::format::quota::{Key, Place, DEFAULT_GRACE, MAX_VALUE};

/// One record of the table, in memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Account {
    pub(crate) quota: Quota,
    /// What calls that are under way have been granted.
    pub(super) granted: [u64; 2],
    pub(crate) place: Place,
}

impl Account {
    pub(crate) fn new(quota: Quota, place: Place) -> Self {
        Self {
            quota,
            granted: [0; 2],
            place,
        }
    }

    /// Whether it says no more than having none would.
    pub(crate) fn is_idle(&self) -> bool {
        self.quota == Quota::default() && self.granted == [0; 2]
    }
}

/// Every record, by its key.
pub(crate) struct Book<P: Platform> {
    accounts: Map<P, u64, Account>,
    /// The keys in order, from a listing until one is added. Some may have gone.
    sorted: Option<P::Slice<u64>>,
}

impl<P: Platform> Book<P> {
    /// Makes room, so that one [`insert`](Self::insert) cannot fail.
    pub(crate) fn reserve(&mut self) -> Result {
        self.accounts.reserve()
    }

    /// Adds `account`, or replaces that of `key`.
    pub(crate) fn insert(&mut self, key: Key, account: Account) -> Result {
        self.sorted = None;
        self.accounts.entry(key.0).map(|room| *room = account)
    }

    pub(crate) fn remove(&mut self, key: Key) {
        self.accounts.remove(key.0);
    }

    /// The lowest of `keys` whose account is not idle, with that.
    pub(crate) fn first_in(&mut self, keys: RangeInclusive<u64>) -> Result<Option<(Key, Account)>> {
        let sorted = match &mut self.sorted {
            Some(sorted) => sorted,
            none => {
                let mut all = self.accounts.entries().iter().map(|(key, _)| *key);
                let mut sorted = P::slice(all.len(), || Ok(all.next().unwrap_or_default()))?;
                sort(&mut sorted);
                none.insert(sorted)
            }
        };
        let later = sorted
            .iter()
            .skip(sorted.partition_point(|key| key < keys.start()));
        Ok(later.take_while(|key| keys.contains(key)).find_map(|&key| {
            let account = self.accounts.get(key).filter(|it| !it.is_idle())?;
            Some((Key(key), *account))
        }))
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&Account> {
        self.accounts.get(key.0)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut Account> {
        self.accounts.get_mut(key.0)
    }

    /// The grace times of `kind`, for space and for inodes.
    pub(crate) fn grace(&self, kind: QuotaKind) -> [u32; 2] {
        let stored = self
            .get(Key::of_grace(kind))
            .map(|it| it.quota)
            .unwrap_or_default();
        stored.map(|it| {
            it.deadline
                .checked_sub(1)
                .map_or(DEFAULT_GRACE, |it| it as u32)
        })
    }

    /// The deadlines for whoever passes a soft limit of `kind` at the time `now`.
    pub(crate) fn deadlines(&self, kind: QuotaKind, now: u64) -> [u64; 2] {
        self.grace(kind)
            .map(|grace| now.saturating_add(grace.into()).clamp(1, MAX_VALUE))
    }
}

/// What a volume that has quotas keeps of them.
pub(crate) struct Accounts<P: Platform> {
    book: Lock<P, Book<P>>,
    /// Admits one thread to making records and setting limits.
    enrolment: Lock<P, ()>,
    /// Whether the book has been read from the device. It has been before anything can change.
    pub(crate) is_loaded: AtomicBool,
    /// A bit for each kind whose limits hold.
    enforced: AtomicU8,
}

impl<P: Platform> Accounts<P> {
    #[inline(never)]
    pub(super) fn new() -> Result<P::Pinned<Self>> {
        P::pinned(Self {
            book: P::mutex(
                LockClass::Accounts,
                Book {
                    accounts: Map::new(0)?,
                    sorted: None,
                },
            )?,
            enrolment: P::mutex(LockClass::Enrolment, ())?,
            is_loaded: AtomicBool::new(false),
            enforced: AtomicU8::new(u8::MAX),
        })
    }

    #[inline]
    pub(crate) fn book(&self) -> Guard<'_, P, Book<P>> {
        self.book.lock()
    }

    pub(crate) fn enrolling(&self) -> Guard<'_, P, ()> {
        self.enrolment.lock()
    }

    /// Adds `account`, or replaces that of `key`.
    pub(crate) fn insert(&self, key: Key, account: Account) -> Result {
        let mut book = self.book();
        book.reserve()?;
        book.insert(key, account)
    }

    #[inline]
    pub(crate) fn enforces(&self, kind: QuotaKind) -> bool {
        self.enforced.load(Ordering::Relaxed) & (1 << kind as u8) != 0
    }

    pub(crate) fn enforce(&self, kind: QuotaKind, on: bool) {
        match on {
            true => self.enforced.fetch_or(1 << kind as u8, Ordering::Relaxed),
            false => self
                .enforced
                .fetch_and(!(1 << kind as u8), Ordering::Relaxed),
        };
    }
}
