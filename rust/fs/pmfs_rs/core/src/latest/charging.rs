// SPDX-License-Identifier: GPL-2.0

//! Holds calls to their quotas.
//!
//! Each transaction moves the use by what it has done to its inodes, so no call can forget to. One that may
//! raise it first gets a [`Grant`], which keeps others from taking the same room.

use core::sync::atomic::Ordering;

use super::accounts::{Account, Accounts, Book};
use super::attempt::{Attempt, Stall};
use super::data::FileData;
use super::inode::{CachedInode, InodeState};
use super::locked::Locked;
use super::view::Latest;
use crate::base::{Attrs, Drain, Error, Media, Platform, QuotaKind, Result, PAGE, QUOTA_UNIT};
use crate::format::inode::Inode;
use crate::format::quota::{self, Charge, Key, USED};
use crate::format::word::Salt;

/// The units of space in a page.
pub(crate) const PAGE_UNITS: u64 = PAGE / QUOTA_UNIT;

impl Account {
    /// Writes all of its record but the use, which is for batches. A later batch or sync makes that durable.
    #[cold]
    pub(crate) fn store<M: Media>(&self, key: Key, data: &FileData<'_, M>, salt: Salt) -> Result {
        let mut words = (0..)
            .zip(quota::encode(key, &self.quota))
            .filter(|(word, _)| !USED.contains(word));
        let stored = words.try_for_each(|(word, value)| {
            let place = self.place.word(word);
            data.put_word(place.at, place.seal(salt, value))
        });
        data.drain(Drain::Account);
        stored
    }
}

/// Room in some accounts. It is dropped after the transaction that uses it. A call that has one must show it when
/// it asks those accounts for another, or it would wait for itself.
pub(crate) struct Grant<'a, P: Platform> {
    accounts: &'a Accounts<P>,
    keys: [Key; 3],
    amounts: [u64; 2],
}

impl<P: Platform> Grant<'_, P> {
    /// The whole pages that it is for.
    pub(super) fn pages(&self) -> u64 {
        self.amounts[0] / PAGE_UNITS
    }

    fn count(&self, book: &mut Book<P>, apply: fn(u64, u64) -> u64) {
        for key in self.keys {
            let granted = book.get_mut(key).into_iter().flat_map(|it| &mut it.granted);
            granted
                .zip(self.amounts)
                .for_each(|(sum, amount)| *sum = apply(*sum, amount));
        }
    }
}

impl<P: Platform> Drop for Grant<'_, P> {
    #[inline(never)]
    fn drop(&mut self) {
        self.count(&mut self.accounts.book(), u64::saturating_sub);
    }
}

/// None is needed on a volume with no quotas, or for nothing.
pub(crate) type Granted<'a, P> = Attempt<Option<Grant<'a, P>>>;

#[inline(never)]
pub(super) fn charge_of(cached: &CachedInode, state: &InodeState) -> Option<Charge> {
    Charge::of(&state.inode, cached.xattr_bytes.load(Ordering::Relaxed))
}

impl<M: Media, P: Platform> Latest<M, P> {
    /// What all of `keys` have room for beside the caller's `own` grant, and what is left beside all grants.
    fn room(
        &self,
        accounts: &Accounts<P>,
        book: &Book<P>,
        keys: [Key; 3],
        own: Option<&Grant<'_, P>>,
    ) -> [[u64; 2]; 2] {
        let (mut room, mut spare) = ([u64::MAX; 2], [u64::MAX; 2]);
        let enforced = QuotaKind::ALL
            .into_iter()
            .zip(keys)
            .filter(|&(kind, _)| accounts.enforces(kind));
        for (key, account) in enforced.filter_map(|(_, key)| Some((key, book.get(key)?))) {
            let own = own.filter(|it| it.keys.contains(&key));
            let taken = own.map_or([0; 2], |it| it.amounts).into_iter();
            let each = account.quota.iter().zip(taken.zip(account.granted));
            for ((allowance, (own, all)), (room, spare)) in
                each.zip(room.iter_mut().zip(&mut spare))
            {
                let left = allowance.room(|| self.platform.clock());
                *room = left.saturating_sub(own).min(*room);
                *spare = left.saturating_sub(all).min(*spare);
            }
        }
        [room, spare]
    }

    /// Grants the `least` to each of `keys` that is not free, and if there is room up to the `most` space.
    #[inline(never)]
    fn grant<'a>(
        &self,
        accounts: &'a Accounts<P>,
        keys: [Key; 3],
        least: [u64; 2],
        most: u64,
        own: Option<&Grant<'_, P>>,
    ) -> Granted<'a, P> {
        let mut book = accounts.book();
        if keys
            .iter()
            .any(|&key| key != Key::FREE && book.get(key).is_none())
        {
            return Err(Stall::NoAccount(keys.map(|key| key.0 as u32)));
        }
        let [room, spare] = self.room(accounts, &book, keys, own);
        let fits =
            |left: [u64; 2], [space, inodes]: [u64; 2]| space <= left[0] && inodes <= left[1];
        let mut amounts = [most, least[1]];
        if !fits(spare, amounts) && !self.platform.may_pass_quotas() {
            if !fits(room, least) {
                return Err(Error::OverQuota.into());
            } else if !fits(spare, least) {
                // The calls that are in the way may fail, or be counted twice just now.
                return Err(Stall::QueueFull);
            }
            amounts[0] = spare[0];
        }
        let grant = Grant {
            accounts,
            keys,
            amounts,
        };
        grant.count(&mut book, u64::saturating_add);
        Ok(Some(grant))
    }

    /// For one more name in `dir`.
    #[inline(always)]
    pub(crate) fn grant_name(&self, dir: &Locked<'_, P>) -> Granted<'_, P> {
        self.grant_space(dir, || {
            let names = dir.inode.size;
            let [old, new] = [names, names.saturating_add(1)].map(Charge::for_names);
            [new.saturating_sub(old); 2]
        })
    }

    /// For the inode `new`, which is about to be born, and for any name that it gets in `dir`. The caller has the
    /// places for them, which keeps its frame small.
    #[inline(never)]
    pub(crate) fn grant_birth<'a>(
        &'a self,
        new: &Locked<'_, P>,
        dir: Option<&Locked<'_, P>>,
        [name, inode]: &mut [Option<Grant<'a, P>>; 2],
    ) -> Attempt {
        *name = dir.map_or(Ok(None), |dir| self.grant_name(dir))?;
        if let (Some(accounts), Some(charge)) = (&self.accounts, charge_of(new.cached, new)) {
            let Charge { keys, amounts } = charge;
            *inode = self.grant(accounts, keys, amounts, amounts[0], name.as_ref())?;
        }
        Ok(())
    }

    /// For more space in `inode`: the least and the most units, which `wanted` works out.
    #[inline(always)]
    pub(super) fn grant_space(
        &self,
        inode: &Locked<'_, P>,
        wanted: impl FnOnce() -> [u64; 2],
    ) -> Granted<'_, P> {
        let Some(accounts) = &self.accounts else {
            return Ok(None);
        };
        match wanted() {
            [least, most] if most != 0 && !inode.inode.features.is_uncharged() => self.grant(
                accounts,
                Key::all_of(&inode.inode.attrs),
                [least, 0],
                most,
                None,
            ),
            _ => Ok(None),
        }
    }

    /// For `inode`, once it has so many more `pages`, and its attributes and its cell take `bytes`, as
    /// worked out from what each takes now.
    #[inline(always)]
    pub(super) fn grant_bytes(
        &self,
        inode: &Locked<'_, P>,
        pages: u64,
        bytes: impl FnOnce(u64, u64) -> u64,
    ) -> Granted<'_, P> {
        self.grant_space(inode, || {
            let xattrs = u64::from(inode.cached.xattr_bytes.load(Ordering::Relaxed));
            let cell = u64::from(inode.inode.cell_bytes());
            let [old, new] = [xattrs.saturating_add(cell), bytes(xattrs, cell)]
                .map(|it| it.div_ceil(QUOTA_UNIT));
            [Charge::for_more_pages(inode.inode.pages, pages)
                .saturating_mul(PAGE_UNITS)
                .saturating_add(new)
                .saturating_sub(old); 2]
        })
    }

    /// For whoever `change` gives `inode` to, and with it any `other` of theirs.
    #[inline(always)]
    pub(crate) fn grant_transfer<'l>(
        &self,
        inode: &Locked<'l, P>,
        other: Option<&Locked<'l, P>>,
        change: impl FnOnce(&mut Attrs),
    ) -> Granted<'_, P> {
        let Some(accounts) = &self.accounts else {
            return Ok(None);
        };
        let mut attrs = inode.inode.attrs;
        change(&mut attrs);
        self.grant_to(accounts, Key::all_of(&attrs), [Some(inode), other])
    }

    #[inline(never)]
    fn grant_to<'a>(
        &self,
        accounts: &'a Accounts<P>,
        new: [Key; 3],
        inodes: [Option<&Locked<'_, P>>; 2],
    ) -> Granted<'a, P> {
        let (mut keys, mut sums) = ([Key::FREE; 3], [0u64; 2]);
        for charge in inodes
            .into_iter()
            .flatten()
            .filter_map(|it| charge_of(it.cached, it))
        {
            for ((key, old), new) in keys.iter_mut().zip(charge.keys).zip(new) {
                *key = if old == new { *key } else { new };
            }
            sums.iter_mut()
                .zip(charge.amounts)
                .for_each(|(sum, it)| *sum = sum.saturating_add(it));
        }
        if keys == [Key::FREE; 3] {
            return Ok(None);
        }
        self.grant(accounts, keys, sums, sums[0], None)
            .map_err(|stall| match stall {
                Stall::NoAccount(_) => Stall::NoAccount(new.map(|key| key.0 as u32)),
                stall => stall,
            })
    }

    /// Comes before `inode` gets a copy of a shared page. That takes space and raises no use, so as on XFS nobody may
    /// do it for an owner who is past a hard limit.
    #[inline(never)]
    pub(crate) fn check_copying(&self, inode: &Locked<'_, P>) -> Result {
        let Some(accounts) = &self.accounts else {
            return Ok(());
        };
        let book = accounts.book();
        let is_past = |(kind, key)| {
            let space = book.get(key).and_then(|it| it.quota.first());
            accounts.enforces(kind) && space.is_some_and(|it| it.hard != 0 && it.used > it.hard)
        };
        let mut owners = QuotaKind::ALL
            .into_iter()
            .zip(Key::all_of(&inode.inode.attrs));
        match owners.any(is_past) {
            true => Err(Error::OverQuota),
            false => Ok(()),
        }
    }

    /// The pages that the caller may add to an `inode`, if a quota limits that.
    pub(crate) fn pages_allowed(&self, inode: impl FnOnce() -> Inode) -> Option<u64> {
        let (accounts, inode) = (self.accounts.as_ref()?, inode());
        let keys = Key::all_of(&inode.attrs);
        let [[room, _], _] = self.room(accounts, &accounts.book(), keys, None);
        (room != u64::MAX && !self.platform.may_pass_quotas())
            .then(|| Charge::pages_for(inode.pages, room / PAGE_UNITS))
    }

    /// Moves the use, after a transaction has taken an inode from one charge to another.
    #[inline(never)]
    pub(super) fn recharge(
        &self,
        accounts: &Accounts<P>,
        old: Option<Charge>,
        new: Option<Charge>,
    ) {
        if old == new {
            return;
        }
        let mut book = accounts.book();
        for (index, kind) in QuotaKind::ALL.into_iter().enumerate() {
            let part = |charge: Option<Charge>| {
                charge
                    .and_then(|it| Some((*it.keys.get(index)?, it.amounts)))
                    .unwrap_or_default()
            };
            let ((from, lost), (to, gained)) = (part(old), part(new));
            if from == to {
                self.move_use(&mut book, (kind, to), lost, gained);
            } else {
                self.move_use(&mut book, (kind, from), lost, [0; 2]);
                self.move_use(&mut book, (kind, to), [0; 2], gained);
            }
        }
    }

    fn move_use(
        &self,
        book: &mut Book<P>,
        (kind, key): (QuotaKind, Key),
        lost: [u64; 2],
        gained: [u64; 2],
    ) {
        let Some(account) = book.get_mut(key) else {
            return;
        };
        let mut has_crossed = false;
        for (allowance, (lost, gained)) in
            account.quota.iter_mut().zip(lost.into_iter().zip(gained))
        {
            allowance.used = allowance.used.saturating_add(gained).saturating_sub(lost);
            has_crossed |= allowance.is_over() != (allowance.deadline != 0);
        }
        if has_crossed {
            self.follow_soft_limits(book, kind, key);
        }
    }

    /// Starts or ends the grace times of `key`.
    #[cold]
    fn follow_soft_limits(&self, book: &mut Book<P>, kind: QuotaKind, key: Key) {
        let deadlines = book.deadlines(kind, self.platform.clock());
        let Some(account) = book.get_mut(key) else {
            return;
        };
        for (allowance, fresh) in account.quota.iter_mut().zip(deadlines) {
            allowance.deadline = match allowance.deadline {
                _ if !allowance.is_over() => 0,
                0 => fresh,
                running => running,
            };
        }
        let stored = account.store(key, &FileData::of(self), self.device.salt());
        stored.unwrap_or_else(|error| _ = self.state.fail(error));
    }
}
