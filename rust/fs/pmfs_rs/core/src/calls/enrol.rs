// SPDX-License-Identifier: GPL-2.0

//! Reads the table of quotas into memory, and gives it new records.
//!
//! An id has its record before any transaction charges it. So a batch finds every record that it changes, and
//! never needs space.

use core::sync::atomic::Ordering;

use zerocopy::IntoBytes as _;

use super::context::Calls;
use crate::base::{
    Damage, Error, Media, Offset, PageIndex, Platform, Quota, QuotaKind, Result, PAGE,
};
use crate::device::Decode as _;
use crate::format::quota::{self, Key, Place, WORDS};
use crate::latest::{Account, Accounts, FileData, InodeRef};
use crate::structures::quota::QuotaTable;

impl<M: Media, P: Platform> Calls<M, P> {
    /// The accounts, which are read from the device the first time.
    pub(crate) fn accounts(&self) -> Result<&Accounts<P>> {
        let accounts = self.latest.accounts.as_deref().ok_or(Error::Invalid)?;
        if !accounts.is_loaded.load(Ordering::Acquire) {
            self.load_accounts(accounts)?;
        }
        Ok(accounts)
    }

    #[cold]
    fn load_accounts(&self, accounts: &Accounts<P>) -> Result {
        let _alone = accounts.enrolling();
        if accounts.is_loaded.load(Ordering::Acquire) {
            return Ok(());
        }
        let table = QuotaTable::open(self.latest.reader())?;
        table.page(PageIndex(0))?.ok_or(table.damaged())?;
        table.each_page(|index, start| {
            P::may_continue();
            Place::of_records(index, start).try_for_each(|place| {
                let (key, mut quota) = table.record(place)?;
                if key == Key::FREE {
                    return Ok(());
                } else if !key.is_possible() || table.find(key)? != place {
                    return Err(Damage::Quota.at(place.at));
                }
                // A power cut can keep a deadline and lose the call that began it.
                for allowance in quota
                    .iter_mut()
                    .filter(|it| key.id().is_some() && !it.is_over())
                {
                    allowance.deadline = 0;
                }
                accounts.insert(key, Account::new(quota, place))
            })
        })?;
        accounts.is_loaded.store(true, Ordering::Release);
        Ok(())
    }

    /// Gives a record to each of a user, a group and a project that has none.
    #[cold]
    pub(super) fn enrol_ids(&self, [uid, gid, project]: [u32; 3]) -> Result {
        let keys = [
            (QuotaKind::User, uid),
            (QuotaKind::Group, gid),
            (QuotaKind::Project, project),
        ];
        let (keys, accounts) = (keys.map(|(kind, id)| Key::new(kind, id)), self.accounts()?);
        let _alone = accounts.enrolling();
        keys.iter()
            .try_for_each(|&key| self.enrol(accounts, key, &keys))
    }

    /// Gives `key` a record if it has none: a free one, that of an idle id but those to `keep`, or one in a new
    /// page. The caller is [enrolling](Accounts::enrolling).
    #[inline(never)]
    pub(super) fn enrol(&self, accounts: &Accounts<P>, key: Key, keep: &[Key]) -> Result {
        let device = self.latest.reader();
        while accounts.book().get(key).is_none() {
            let table = QuotaTable::open(device)?;
            let lacking = match table.search(key, |found| found == Key::FREE)? {
                Ok(place) => return self.take_record(accounts, &table, key, place),
                Err(lacking) => lacking,
            };
            let evicts = |found: Key| {
                let mut book = accounts.book();
                let is_idle =
                    !keep.contains(&found) && book.get(found).is_none_or(Account::is_idle);
                is_idle.then(|| book.remove(found)).is_some()
            };
            if let Ok(place) = table.search(key, evicts)? {
                // A batch that waits may still charge the other id, and a later one take that back.
                self.committer.commit_all(&self.latest)?;
                return self.take_record(accounts, &table, key, place);
            }
            self.add_quota_page(lacking)?;
            QuotaTable::open(device)?
                .page(lacking)?
                .ok_or(table.damaged())?;
        }
        Ok(())
    }

    fn take_record(
        &self,
        accounts: &Accounts<P>,
        table: &QuotaTable<'_, M, P>,
        key: Key,
        place: Place,
    ) -> Result {
        if table.record(place)?.1.iter().any(|it| it.used != 0) {
            return Err(Damage::Quota.at(place.at));
        }
        // With the memory in hand, nothing can fail once the device has the key.
        let (account, mut book) = (Account::new(Quota::default(), place), accounts.book());
        book.reserve()?;
        account.store(
            key,
            &FileData::of(&self.latest),
            self.latest.reader().salt(),
        )?;
        book.insert(key, account)
    }

    /// Adds a page of free records, durably.
    pub(crate) fn add_quota_page(&self, index: PageIndex) -> Result {
        let (latest, device) = (&self.latest, self.latest.reader());
        let ino = device.superblock().quota_table().ok_or(Error::Invalid)?;
        let file = latest
            .inodes
            .pin(device, ino, || device.inode(ino)?.ok_or(Error::Stale))?;
        let written = self.write_quota_page(&file, index, &[]);
        let committed = written.and_then(|()| self.committer.commit_inode(latest, &file, true));
        latest.inodes.unpin(&file);
        committed
    }

    /// Writes page `index` of the table `file`, which starts with `records`.
    pub(crate) fn write_quota_page(
        &self,
        file: &InodeRef<P>,
        index: PageIndex,
        records: &[(Key, Quota)],
    ) -> Result {
        let (mut words, salt) = (
            P::slice(PAGE as usize / 8, || Ok(0u64))?,
            self.latest.reader().salt(),
        );
        let places = Place::of_records(index, Offset::NONE).enumerate();
        for ((number, place), room) in places.zip(words.chunks_exact_mut(WORDS)) {
            let (key, quota) = records.get(number).copied().unwrap_or_default();
            for ((word, value), room) in (0..).zip(quota::encode(key, &quota)).zip(room) {
                *room = place.word(word).seal(salt, value).to_le();
            }
        }
        let range = (index.position(), PAGE as usize);
        self.write_alone(file, range, &mut words.as_bytes(), None)
            .map(drop)
    }
}
