// SPDX-License-Identifier: GPL-2.0

//! What a borrower asks of the kernel during its loan.

use core::sync::atomic::Ordering;

use kernel::uaccess::{UserSlice, UserSliceReader};
use kernel_ext::fs::{self, mount_flags, read_request, Borrower, Place};
use kernel_ext::prelude::*;
use pmfs_core::coffer::loan::{
    self as abi, Adoption, Bearings, Context, Entrance, Reason, Step, Walk,
};
use pmfs_core::coffer::{with_header, Boundary, CHUNK};
use pmfs_core::{Ino, Kind, Offset};
use zerocopy::{transmute, FromBytes, IntoBytes};

use super::inodes::vouched_inode;
use super::loan::{store, Loan};
use super::member::Identity;
use crate::attr;
use crate::health::errno;
use crate::mount::Pmfs;
use crate::node::member;

#[inline(always)]
fn read<T: FromBytes + IntoBytes>(from: &mut UserSliceReader) -> Result<T> {
    let mut value = T::new_zeroed();
    from.read_slice(value.as_mut_bytes()).map(|()| value)
}

fn user(address: usize, len: usize) -> UserSlice {
    UserSlice::new(UserPtr::from_addr(address), len)
}

impl Loan {
    /// What the borrower is told of `place`, if it has `expected` this. Fails with `EXDEV` unless that is in the
    /// coffer.
    #[inline(always)]
    fn describe(&self, place: &Place<Pmfs>, expected: &Bearings) -> Result<Bearings> {
        let member = member(place.inode())
            .filter(|it| kernel::sync::Arc::ptr_eq(&it.coffer, &self.coffer))
            .ok_or(EXDEV)?;
        let mut found = *expected;
        (found.ino, found.generation) = member
            .identity
            .map_or((0, 0), |it| (it.ino.0, it.generation));
        if expected.floor != Bearings::NO_TIME {
            found.context = self.context(place);
            found.floor = expected
                .floor
                .max(attr::time(place.inode().now()).as_nanos());
        }
        Ok(found)
    }

    #[inline(always)]
    fn context(&self, place: &Place<Pmfs>) -> Context {
        let pairs = [
            (mount_flags::READ_ONLY, Context::READ_ONLY),
            (mount_flags::NO_ATIME, Context::NO_ATIME),
            (mount_flags::NO_DIR_ATIME, Context::NO_DIR_ATIME),
            (mount_flags::RELATIME, Context::RELATIME),
            (mount_flags::NO_EXEC, Context::NO_EXEC),
        ];
        let set = place.mount_flags();
        let mut flags = pairs.iter().fold(
            0,
            |all, &(theirs, ours)| if set & theirs != 0 { all | ours } else { all },
        );
        if place.inode().fs().volume.check_changeable().is_err() {
            flags |= Context::READ_ONLY;
        }
        let umask = self.borrower.umask() as u16;
        Context { umask, flags }
    }

    fn begin_slot(&self, slot: usize, offset: u64) {
        let [at, closes] = abi::slot_words(slot);
        store(&self.window, at, offset);
        store(&self.window, closes, 0);
    }

    #[inline]
    fn step(&self, place: &mut Place<Pmfs>, step: &Step, from: &mut UserSliceReader) -> Result {
        let kind = u8::try_from(step.kind)
            .ok()
            .and_then(Kind::from_code)
            .filter(|kind| matches!(kind, Kind::File | Kind::Directory));
        let identity = Identity {
            ino: Ino(step.ino),
            generation: step.generation,
            kind: kind.ok_or(EINVAL)?,
        };
        place.step(
            ((from, step.name_len.into()), self.term),
            |inode| member(inode).is_some_and(|it| it.identity == Some(identity)),
            |sb| vouched_inode(sb, self, identity),
        )
    }

    /// Follows the `entrance` that lies at `argument`, and corrects it. Tells whether it starts as expected.
    #[inline(always)]
    fn enter(&self, entrance: &Entrance, argument: usize) -> Result<(Place<Pmfs>, bool)> {
        let prefix = (entrance.prefix != 0).then(|| UserPtr::from_addr(entrance.prefix as usize));
        let (follows, is_cached) = (entrance.is_whole == 0, entrance.is_cached != 0);
        let place = self
            .borrower
            .find(entrance.from, prefix, follows, is_cached);
        let place = place.map_err(|_| EXDEV)?;
        let found = self.describe(&place, &entrance.bearings)?;
        self.correct(&entrance.bearings, &found, argument)?;
        Ok((place, found.start() == entrance.bearings.start()))
    }

    /// Tells the borrower at `argument` what has been `found`, unless it has `expected` that.
    #[inline(always)]
    fn correct(&self, expected: &Bearings, found: &Bearings, argument: usize) -> Result {
        self.check_live().map_err(|_| EXDEV)?;
        if found != expected {
            let mut to = user(argument, size_of::<Bearings>()).writer();
            to.write_slice(found.as_bytes())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn confirm(&self, argument: usize) -> Result<usize> {
        let words = read_request::<{ size_of::<Entrance>() / 8 }>(argument)?;
        let entrance: Entrance = transmute!(words);
        if (entrance.prefix, entrance.from) != (0, Borrower::<Pmfs>::WORKING_DIRECTORY) {
            return self.confirm_by_walking(&entrance, argument);
        }
        let expected = &entrance.bearings;
        let found = self.borrower.with_working_directory(
            #[inline(always)]
            |place| self.describe(place, expected),
        )?;
        self.correct(expected, &found, argument).map(|()| 0)
    }

    #[inline(never)]
    fn confirm_by_walking(&self, entrance: &Entrance, argument: usize) -> Result<usize> {
        self.enter(entrance, argument).map(|_| 0)
    }

    #[inline(never)]
    fn walk(&self, argument: usize) -> Result<usize> {
        let words = read_request::<{ size_of::<Walk>() / 8 }>(argument)?;
        let walk: Walk = transmute!(words);
        let (mut place, true) = self.enter(&walk.entrance, argument)? else {
            return Err(EAGAIN);
        };
        if walk.slot == abi::REMOVAL {
            let ino = Boundary::shown_ino(self.coffer.number, Ino(walk.last.ino));
            if place.inode().sb().cached_inode(ino.0).is_none() {
                return Ok(0);
            }
        }
        let step_bytes = abi::MOST_STEP_BYTES.min(walk.step_bytes.into());
        let mut steps = user(walk.steps as usize, step_bytes).reader();
        while !steps.is_empty() {
            self.step(&mut place, &read(&mut steps)?, &mut steps)?;
        }
        if walk.last.name_len != 0 {
            let mut name = user(walk.name as usize, walk.last.name_len.into()).reader();
            self.step(&mut place, &walk.last, &mut name)?;
        }
        if walk.slot == abi::REMOVAL {
            return place.check_unused().map(|()| 0);
        }
        let slot = usize::from(walk.slot);
        let descriptor = self.descriptors.open(&place, walk.flags, slot, |offset| {
            self.begin_slot(slot, offset)
        })?;
        Ok(descriptor as usize)
    }

    #[inline(never)]
    fn adopt(&self, argument: usize) -> Result<usize> {
        let (mut from, mut to) = user(argument, size_of::<Adoption>()).reader_writer();
        let Adoption {
            descriptor, slot, ..
        } = read(&mut from)?;
        let (slot, flags, bearings) = self.descriptors.adopt(
            &self.borrower,
            (descriptor, slot as usize),
            |place| self.describe(place, &Bearings::default()),
            |offset| self.begin_slot(slot as usize, offset),
        )?;
        let answer = Adoption {
            bearings,
            descriptor,
            slot: slot as u32,
            flags: flags.into(),
        };
        to.write_slice(answer.as_bytes()).map(|()| 0)
    }

    /// A freeze or a remount recalls the loan first, and so waits for this.
    #[inline(never)]
    fn back(&self, at: Offset) -> Result<usize> {
        let custody = self.coffer.custody.lock();
        self.check_live()?;
        let vault = custody.vault.as_ref().ok_or(ESTALE)?;
        let holes = with_header(at).map(|chunk| {
            Some(chunk.saturating_mul(CHUNK)).filter(|&at| vault.view.place_of(at).is_none())
        });
        let outcome = vault.back(at);
        holes
            .into_iter()
            .flatten()
            .filter(|&at| at < self.coffer.size)
            .for_each(|at| self.window.refresh(at));
        outcome.map(|()| 0).map_err(errno)
    }
}

impl fs::Loan for Loan {
    fn ioctl(&self, command: u32, argument: usize) -> Result<usize> {
        let is_itself = || self.borrower.check_unchanged();
        match command {
            abi::ENTER => is_itself().and_then(|()| self.confirm(argument)),
            abi::WALK => is_itself().and_then(|()| self.walk(argument)),
            abi::ADOPT => is_itself().and_then(|()| self.adopt(argument)),
            abi::BACK => is_itself().and_then(|()| self.back(Offset(argument as u64))),
            abi::RETURN if self.borrower.is_current() => {
                self.give_back(Reason::of_borrower(argument as u64));
                Ok(0)
            }
            abi::RETURN => is_itself().and(Err(EPERM)),
            _ => Err(ENOTTY),
        }
    }

    fn closed(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.coffer.lending.bells.persister.ring();
    }
}
