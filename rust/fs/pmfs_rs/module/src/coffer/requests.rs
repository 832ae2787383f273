// SPDX-License-Identifier: GPL-2.0

//! What a borrower asks of the kernel during its loan.

use core::mem::offset_of;
use core::sync::atomic::Ordering;

use kernel::uaccess::{UserSlice, UserSliceReader};
use kernel_ext::fs::{self, mount_flags, Place};
use kernel_ext::prelude::*;
use pmfs_core::coffer::loan::{self as abi, Adoption, Context, Reason, Step, Walk};
use pmfs_core::coffer::{with_header, Boundary, CHUNK};
use pmfs_core::{Ino, Kind, Offset};
use zerocopy::{FromBytes, IntoBytes};

use super::inodes::vouched_inode;
use super::loan::{store, Loan};
use super::member::Identity;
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
    /// What the borrower is told of `place`, and the number and the generation of what lies there. Fails with
    /// `EXDEV` unless that is in the coffer.
    #[inline]
    fn describe(&self, place: &Place<Pmfs>) -> Result<(Context, [u64; 2])> {
        let (inode, flags) = (place.inode(), place.mount_flags());
        let member = member(inode)
            .filter(|it| kernel::sync::Arc::ptr_eq(&it.coffer, &self.coffer))
            .ok_or(EXDEV)?;
        let pairs = [
            (mount_flags::READ_ONLY, Context::READ_ONLY),
            (mount_flags::NO_ATIME, Context::NO_ATIME),
            (mount_flags::NO_DIR_ATIME, Context::NO_DIR_ATIME),
            (mount_flags::RELATIME, Context::RELATIME),
            (mount_flags::NO_EXEC, Context::NO_EXEC),
        ];
        let mut flags = pairs.iter().fold(
            0,
            |all, &(theirs, ours)| if flags & theirs != 0 { all | ours } else { all },
        );
        if inode.fs().volume.check_changeable().is_err() {
            flags |= Context::READ_ONLY;
        }
        let now = inode.now();
        let context = Context {
            now: [now.secs, now.nanos.into()],
            umask: self.borrower.umask(),
            flags,
        };
        Ok((
            context,
            member
                .identity
                .map_or([0; 2], |it| [it.ino.0, it.generation.into()]),
        ))
    }

    fn begin_slot(&self, slot: usize, offset: u64) {
        let [at, closes] = abi::slot_words(slot);
        store(&self.window, at, offset);
        store(&self.window, closes, 0);
    }

    #[inline]
    fn step(&self, place: &mut Place<Pmfs>, from: &mut UserSliceReader) -> Result {
        let step: Step = read(from)?;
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

    fn walk(&self, argument: usize) -> Result<usize> {
        let mut walk: Walk = read(&mut user(argument, size_of::<Walk>()).reader())?;
        let prefix = (walk.prefix != 0).then(|| UserPtr::from_addr(walk.prefix as usize));
        let mut place = self.borrower.find(walk.from, prefix, walk.is_whole == 0)?;
        self.check_live()?;
        let expected = walk.start;
        (walk.context, walk.start) = self.describe(&place)?;
        let answer = walk
            .as_bytes()
            .get(..offset_of!(Walk, prefix))
            .ok_or(EINVAL)?;
        user(argument, answer.len()).writer().write_slice(answer)?;
        if walk.start != expected {
            return Err(EAGAIN);
        }
        if walk.slot == abi::NO_SLOT {
            return Ok(0);
        }
        let mut steps = user(
            walk.steps as usize,
            abi::MOST_STEP_BYTES.min(walk.step_bytes.into()),
        )
        .reader();
        if walk.slot == abi::REMOVAL {
            let ino = Boundary::shown_ino(self.coffer.number, Ino(read::<Step>(&mut steps)?.ino));
            if place.inode().sb().cached_inode(ino.0).is_none() {
                return Ok(0);
            }
        }
        while !steps.is_empty() {
            self.step(&mut place, &mut steps)?;
        }
        if walk.slot == abi::REMOVAL {
            return place.check_unused().map(|()| 0);
        }
        let slot = walk.slot as usize;
        let descriptor = self.descriptors.open(&place, walk.flags, slot, |offset| {
            self.begin_slot(slot, offset)
        })?;
        Ok(descriptor as usize)
    }

    fn adopt(&self, argument: usize) -> Result<usize> {
        let (mut from, mut to) = user(argument, size_of::<Adoption>()).reader_writer();
        let Adoption {
            descriptor, slot, ..
        } = read(&mut from)?;
        let (slot, flags, (context, inode)) = self.descriptors.adopt(
            &self.borrower,
            (descriptor, slot as usize),
            |place| self.describe(place),
            |offset| self.begin_slot(slot as usize, offset),
        )?;
        let answer = Adoption {
            context,
            inode,
            descriptor,
            slot: slot as u32,
            flags: flags.into(),
        };
        to.write_slice(answer.as_bytes()).map(|()| 0)
    }

    /// A freeze or a remount recalls the loan first, and so waits for this.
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
        if !matches!(command, abi::WALK | abi::ADOPT | abi::BACK | abi::RETURN) {
            return Err(ENOTTY);
        }
        if command == abi::RETURN && self.borrower.is_current() {
            self.give_back(Reason::of_borrower(argument as u64));
            return Ok(0);
        }
        self.borrower.check_unchanged()?;
        match command {
            abi::WALK => self.walk(argument),
            abi::ADOPT => self.adopt(argument),
            _ => self.back(Offset(argument as u64)),
        }
    }

    fn closed(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.coffer.lending.bells.persister.ring();
    }
}
