// SPDX-License-Identifier: GPL-2.0

//! Which descriptors are served.
//!
//! Each is real. The kernel gives its file a *slot* in the shared memory, with the offset and a count of the
//! closes. So a descriptor stands for the same file for as long as that count stays, whoever closes it and how.

use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use pmfs_core::coffer::loan::{self as abi, Adoption, Reason};
use pmfs_core::{Handle, Ino};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix_futex_sync::{Mutex, RwLock};

use crate::library::Library;
use crate::loan::{Ending, Loan, Stripe};
use crate::system::{Answer, Lent as _, Served, Stop, System};
use crate::vault::Caller;

/// Higher descriptors are left to the kernel.
const MOST_DESCRIPTORS: usize = 1 << 16;

/// An open regular file.
pub(crate) struct File<S: System> {
    pub(crate) loan: Arc<Loan<S>>,
    pub(crate) handle: Handle<Caller<S>>,
    pub(crate) stripe: Stripe,
    slot: usize,
    flags: AtomicU32,
    /// See [`Context::flags`](abi::Context::flags).
    pub(crate) mount_flags: u16,
    /// How things stood at the last read that left its access time alone.
    pub(crate) last_access: AtomicU64,
    /// Held by a call that uses the offset.
    pub(crate) turn: Mutex<()>,
}

impl<S: System> File<S> {
    #[inline(always)]
    pub(crate) fn flags(&self) -> OFlags {
        OFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn offset(&self) -> &AtomicU64 {
        self.loan.word(abi::slot_words(self.slot)[0])
    }

    /// Tells the kernel of an append from `start`, which a recall then takes back.
    #[inline]
    pub(crate) fn begin_append(&self, start: u64) {
        let [ino, generation] = abi::file_words(self.slot).map(|at| self.loan.word(at));
        ino.store(self.handle.ino().0, Relaxed);
        generation.store(self.handle.generation().into(), Relaxed);
        self.offset().store(start | abi::APPENDING, Release);
    }

    /// The offset that the kernel has taken from a loan that has been cut, or that it will take.
    #[cold]
    pub(crate) fn last_offset(&self) -> u64 {
        let is_taken = self.loan.word(abi::STATE).load(SeqCst) == abi::TAKEN_BACK;
        self.loan
            .word(abi::slot_words(self.slot)[usize::from(is_taken)])
            .load(SeqCst)
    }

    #[inline(always)]
    fn closes(&self) -> u64 {
        self.loan.word(abi::slot_words(self.slot)[1]).load(SeqCst)
    }
}

impl<S: System> Drop for File<S> {
    fn drop(&mut self) {
        // If the loan has ended, the kernel knows whether the file is still open.
        self.loan.call(|| {
            self.loan.volume.release(&self.handle);
            Ok(())
        });
        self.loan.slots.0.lock().free.push(self.slot);
    }
}

struct SlotList<S: System> {
    files: Vec<Option<Arc<File<S>>>>,
    free: Vec<usize>,
    /// How many it has let go of since the kernel released them.
    swept: u64,
    has_ended: bool,
}

/// The files of a loan, and the last that was adopted. An adoption holds that lock, and takes it first.
pub(crate) struct Slots<S: System>(Mutex<SlotList<S>>, Mutex<Weak<File<S>>>);

impl<S: System> Default for Slots<S> {
    fn default() -> Self {
        Self(
            Mutex::new(SlotList {
                files: Vec::new(),
                free: Vec::new(),
                swept: 0,
                has_ended: false,
            }),
            Mutex::default(),
        )
    }
}

impl<S: System> Slots<S> {
    pub(crate) fn clear(&self) {
        let mut list = self.0.lock();
        list.has_ended = true;
        let files = std::mem::take(&mut list.files);
        drop(list);
        drop(files);
    }
}

/// A slot that no file has yet.
pub(crate) struct Vacancy<'a, S: System>(&'a Arc<Loan<S>>, pub(crate) usize);

impl<S: System> Drop for Vacancy<'_, S> {
    fn drop(&mut self) {
        self.0.slots.0.lock().free.push(self.1);
    }
}

impl<S: System> Vacancy<'_, S> {
    /// The kernel has given the slot to a file that is open on `handle`.
    #[inline]
    pub(crate) fn fill(
        self,
        handle: Handle<Caller<S>>,
        flags: u32,
        mount_flags: u16,
    ) -> Arc<File<S>> {
        let (loan, slot) = (self.0, self.1);
        std::mem::forget(self);
        let file = Arc::new(File {
            loan: loan.clone(),
            stripe: Stripe::of(handle.ino()),
            handle,
            slot,
            flags: flags.into(),
            mount_flags,
            last_access: AtomicU64::new(0),
            turn: Mutex::new(()),
        });
        let mut list = loan.slots.0.lock();
        if !list.has_ended {
            list.files[slot] = Some(file.clone());
        }
        file
    }
}

impl<S: System> Loan<S> {
    #[inline]
    pub(crate) fn vacancy(self: &Arc<Self>) -> Served<Vacancy<'_, S>> {
        let mut list = self.slots.0.lock();
        let slot = list.free.pop().unwrap_or(list.files.len());
        if slot >= abi::SLOTS || list.has_ended {
            return Err(Stop::Left(Reason::Error));
        }
        if slot == list.files.len() {
            list.files.push(None);
        }
        Ok(Vacancy(self, slot))
    }

    /// Lets go of the files that have been closed for good, of which that in the slot `likely` may be the only
    /// one. This comes between calls.
    #[inline]
    pub(crate) fn sweep(&self, likely: Option<usize>) {
        let (mut list, releases) = (self.slots.0.lock(), self.word(abi::RELEASES).load(SeqCst));
        let take_gone =
            |file: &mut Option<Arc<File<S>>>| file.take_if(|file| file.closes() == abi::RELEASED);
        let one = likely.and_then(|slot| take_gone(list.files.get_mut(slot)?));
        list.swept += u64::from(one.is_some());
        let others: Vec<_> = match std::mem::replace(&mut list.swept, releases) != releases {
            true => list.files.iter_mut().filter_map(take_gone).collect(),
            false => Vec::new(),
        };
        drop(list);
        drop((one, others));
    }

    /// What `descriptor` stands for just now, and for a file the closes that it had before, if those are known.
    fn adopt(self: &Arc<Self>, descriptor: i32) -> Served<(Target<S>, Option<u64>)> {
        let mut last = self.slots.1.lock();
        match self.ask_about(descriptor, &mut last)? {
            (Target::File(_), None) => self.ask_about(descriptor, &mut last),
            answer => Ok(answer),
        }
    }

    /// The same. The closes are known if there were none, or if the file is the `last` that was asked about.
    fn ask_about(
        self: &Arc<Self>,
        descriptor: i32,
        last: &mut Weak<File<S>>,
    ) -> Served<(Target<S>, Option<u64>)> {
        let before = last.upgrade().map(|file| (file.closes(), file));
        let vacancy = self.vacancy()?;
        let mut adoption = Adoption {
            descriptor: descriptor as u32,
            slot: vacancy.1 as u32,
            ..Adoption::default()
        };
        match self.lent().adopt(&mut adoption) {
            Ok(()) => self.raise_floor(adoption.bearings.floor),
            Err(Errno::ISDIR) => return Ok((Target::Directory, None)),
            Err(error) => return Err(Stop::of_request(error)),
        }
        let (slot, flags, bearings) = (
            adoption.slot as usize,
            adoption.flags as u32,
            adoption.bearings,
        );
        let file = if slot == vacancy.1 {
            // The kernel has the slot in use from here on, so only the end of the loan can free it.
            let handle = self
                .volume
                .open(Ino(bearings.ino), Some(bearings.generation))
                .map_err(|_| Stop::Damage)?;
            vacancy.fill(handle, flags, bearings.context.flags)
        } else {
            let file = self.slots.0.lock().files.get(slot).cloned().flatten();
            file.ok_or(Stop::Left(Reason::Error))?
        };
        file.flags.store(flags, Relaxed);
        *last = Arc::downgrade(&file);
        let closes = match before {
            Some((closes, earlier)) if Arc::ptr_eq(&earlier, &file) => Some(closes),
            _ => (file.closes() == 0).then_some(0),
        };
        Ok((Target::File(file), closes))
    }
}

/// What is known of a descriptor. Only a file's entry must be right: the rest merely saves asking.
#[derive(Default)]
pub(crate) enum Entry<S: System> {
    #[default]
    Unknown,
    /// It lies in none of the coffers of so many loans.
    Unlent(u64),
    /// It lies in no coffer.
    Foreign,
    /// It is a directory in a coffer.
    Directory,
    /// With the closes that it had by then.
    File(Weak<File<S>>, u64),
    /// It has stood for this file.
    Closing(Weak<File<S>>),
}

pub(crate) struct Table<S: System>(RwLock<Vec<Entry<S>>>);

impl<S: System> Default for Table<S> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<S: System> Table<S> {
    /// Returns the entry that it had.
    #[inline]
    pub(crate) fn set(&self, descriptor: i32, entry: Entry<S>) -> Entry<S> {
        let (mut entries, index) = (self.0.write(), descriptor as usize);
        if (entries.len()..MOST_DESCRIPTORS).contains(&index) && !matches!(entry, Entry::Unknown) {
            entries.resize_with(index + 1, || Entry::Unknown);
        }
        entries
            .get_mut(index)
            .map_or(Entry::Unknown, |old| std::mem::replace(old, entry))
    }
}

/// What a descriptor is served as.
pub(crate) enum Target<S: System> {
    File(Arc<File<S>>),
    Directory,
}

impl<S: System> Library<S> {
    /// What the table has for `descriptor`, or else whether a loan may know more.
    #[inline(always)]
    fn recall(&self, descriptor: i32) -> Result<Option<Target<S>>, bool> {
        let file = match self.table.0.read().get(descriptor as usize) {
            Some(Entry::File(file, closes)) => file.upgrade().map(|file| (file, *closes)),
            Some(Entry::Directory) => return Ok(Some(Target::Directory)),
            Some(Entry::Foreign) => return Ok(None),
            Some(Entry::Unlent(serial)) => return Err(*serial != self.serial.load(Relaxed)),
            Some(Entry::Unknown | Entry::Closing(_)) | None => None,
        };
        let file = file.filter(|(file, closes)| file.closes() == *closes && file.loan.is_live());
        file.map(|(file, _)| Some(Target::File(file))).ok_or(true)
    }

    #[inline(always)]
    pub(crate) fn target(&self, descriptor: BorrowedFd<'_>) -> Option<Target<S>> {
        self.recall(descriptor.as_raw_fd())
            .unwrap_or_else(|may_be_lent| self.investigate(descriptor, may_be_lent))
    }

    #[inline(never)]
    fn investigate(&self, descriptor: BorrowedFd<'_>, may_be_lent: bool) -> Option<Target<S>> {
        let number = descriptor.as_raw_fd();
        if number as usize >= MOST_DESCRIPTORS {
            return None;
        }
        let attempt =
            || match self.in_turn(descriptor, |stray| self.borrow(descriptor, stray).map(drop)) {
                Err(Errno::NOTDIR | Errno::NOTTY) => {
                    self.table.set(number, Entry::Foreign);
                    false
                }
                outcome => outcome.is_ok(),
            };
        match may_be_lent.then(|| self.adopt(number)).flatten() {
            Some(target) => target,
            None => self.try_for_loan(attempt).then(|| self.adopt(number))??,
        }
    }

    /// Asks each loan about `descriptor`. If one has it, tells what it is served as.
    fn adopt(&self, descriptor: i32) -> Option<Option<Target<S>>> {
        let serial = self.serial.load(Relaxed);
        for loan in &self.known().loans {
            loan.sweep(None);
            match loan.call(|| loan.adopt(descriptor)) {
                Ending::Whole(Ok((target, closes))) => {
                    let entry = match (&target, closes) {
                        (Target::Directory, _) => Entry::Directory,
                        (Target::File(file), Some(closes)) => {
                            Entry::File(Arc::downgrade(file), closes)
                        }
                        (Target::File(_), None) => Entry::Unknown,
                    };
                    self.table.set(descriptor, entry);
                    return Some(Some(target));
                }
                Ending::Whole(Err(Stop::Elsewhere)) => {}
                Ending::Whole(Err(_)) => return Some(None),
                Ending::Cut(_) | Ending::Late => self.retire(loan),
            }
        }
        self.table.set(descriptor, Entry::Unlent(serial));
        None
    }

    #[inline(always)]
    pub(crate) fn file(&self, descriptor: BorrowedFd<'_>) -> Option<Arc<File<S>>> {
        match self.target(descriptor)? {
            Target::File(file) => Some(file),
            Target::Directory => None,
        }
    }

    /// Has `serve` make a call on `file`. If the loan ends meanwhile, `finish` is told how many bytes are written.
    #[inline(always)]
    pub(crate) fn with_file<T>(
        &self,
        file: &File<S>,
        serve: impl FnOnce() -> Served<T>,
        finish: impl FnOnce(usize) -> Answer<T>,
    ) -> Answer<T> {
        let result = match file.loan.call(serve) {
            Ending::Whole(Ok(result)) => Ok(result),
            Ending::Whole(Err(Stop::Fails(error))) => Err(error),
            Ending::Whole(Err(_)) | Ending::Late => return None,
            Ending::Cut(progress) => {
                self.retire(&file.loan);
                return finish(progress.kept.get());
            }
        };
        file.loan.count_served();
        Some(result)
    }

    /// Comes before `descriptor` is closed. The kernel may give its number to another thread before it counts the close.
    /// Tells whether it was served.
    #[inline]
    pub fn distrust(&self, descriptor: i32) -> bool {
        let mut entries = self.table.0.write();
        let Some(entry) = entries.get_mut(descriptor as usize) else {
            return false;
        };
        let Entry::File(file, _) = entry else {
            return false;
        };
        *entry = Entry::Closing(std::mem::take(file));
        true
    }

    /// Comes after the flags of `descriptor` have changed. The kernel counts that before it does it, so another thread
    /// may just have learnt the old ones.
    pub fn renew(&self, descriptor: BorrowedFd<'_>) {
        // It may be a duplicate of a served one, and not yet known itself.
        self.distrust(descriptor.as_raw_fd());
        self.target(descriptor);
    }

    /// Comes after `descriptor` has been closed, or has been given to another file.
    #[inline]
    pub fn forget(&self, descriptor: i32) {
        if let Entry::File(file, _) | Entry::Closing(file) =
            self.table.set(descriptor, Entry::Unknown)
        {
            if let Some(file) = file.upgrade() {
                file.loan.sweep(Some(file.slot));
            }
        }
    }
}
