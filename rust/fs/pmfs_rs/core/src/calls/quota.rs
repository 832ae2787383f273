// SPDX-License-Identifier: GPL-2.0

//! Shows and sets quotas. On a volume that has none, each call that can fail is [invalid](Error::Invalid).

use super::context::Calls;
use crate::base::{Error, Media, NewLimits, Platform, Quota, QuotaKind, Result};
use crate::format::quota::{Key, MAX_VALUE};
use crate::latest::FileData;

impl<M: Media, P: Platform> Calls<M, P> {
    /// Whether it counts the use of each user, group and project.
    #[inline]
    pub fn has_quotas(&self) -> bool {
        self.latest.accounts.is_some()
    }

    /// Whether the limits of `kind` hold. They do from the mount on.
    pub fn enforces(&self, kind: QuotaKind) -> bool {
        self.latest
            .accounts
            .as_ref()
            .is_some_and(|it| it.enforces(kind))
    }

    /// Sets that, for this mount. The use is counted either way.
    pub fn enforce(&self, kind: QuotaKind, on: bool) {
        self.latest
            .accounts
            .as_ref()
            .inspect(|it| it.enforce(kind, on));
    }

    /// The use and the limits of `id`.
    pub fn quota(&self, kind: QuotaKind, id: u32) -> Result<Quota> {
        self.begin_read()?;
        let book = self.accounts()?.book();
        Ok(book
            .get(Key::new(kind, id))
            .map(|it| it.quota)
            .unwrap_or_default())
    }

    /// The lowest id, `from` this one on, that has any use or limit.
    pub fn next_quota(&self, kind: QuotaKind, from: u32) -> Result<Option<(u32, Quota)>> {
        self.begin_read()?;
        let keys = Key::new(kind, from).0..=Key::new(kind, u32::MAX).0;
        let first = self.accounts()?.book().first_in(keys)?;
        Ok(first.map(|(key, account)| (key.0 as u32, account.quota)))
    }

    /// The grace times of `kind` in seconds, for space and for inodes.
    pub fn grace(&self, kind: QuotaKind) -> Result<[u32; 2]> {
        self.begin_read()?;
        Ok(self.accounts()?.book().grace(kind))
    }

    /// Sets those, durably. Deadlines that are running stay.
    pub fn set_grace(&self, kind: QuotaKind, seconds: [Option<u32>; 2]) -> Result {
        self.change_record(kind, Key::of_grace(kind), |quota, _| {
            for (allowance, seconds) in quota.iter_mut().zip(seconds) {
                allowance.deadline =
                    seconds.map_or(allowance.deadline, |it| u64::from(it).wrapping_add(1));
            }
        })
    }

    /// Changes the limits of `id` on space and on inodes, durably. One that the format cannot hold gives
    /// [`Error::Range`].
    pub fn set_limits(&self, kind: QuotaKind, id: u32, limits: [NewLimits; 2]) -> Result {
        if limits
            .iter()
            .any(|it| it.soft.max(it.hard).max(it.deadline) > Some(MAX_VALUE))
        {
            return Err(Error::Range);
        }
        self.change_record(kind, Key::new(kind, id), |quota, deadlines| {
            for ((allowance, new), fresh) in quota.iter_mut().zip(limits).zip(deadlines) {
                allowance.soft = new.soft.unwrap_or(allowance.soft);
                allowance.hard = new.hard.unwrap_or(allowance.hard);
                allowance.deadline = match new.deadline {
                    _ if !allowance.is_over() => 0,
                    _ if new == NewLimits::default() => allowance.deadline,
                    Some(given @ 1..) => given,
                    _ => fresh,
                };
            }
        })
    }

    /// `change` also gets the deadlines that a grace time would have if it began now.
    fn change_record(
        &self,
        kind: QuotaKind,
        key: Key,
        change: impl FnOnce(&mut Quota, [u64; 2]),
    ) -> Result {
        self.begin_change()?;
        let (latest, accounts) = (&self.latest, self.accounts()?);
        {
            let _alone = accounts.enrolling();
            self.enrol(accounts, key, &[])?;
            let mut book = accounts.book();
            let deadlines = book.deadlines(kind, latest.platform.clock());
            let account = book.get_mut(key).ok_or(Error::Invalid)?;
            change(&mut account.quota, deadlines);
            account.store(key, &FileData::of(latest), latest.reader().salt())?;
        }
        self.sync()
    }
}
