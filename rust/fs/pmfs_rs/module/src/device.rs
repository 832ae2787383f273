// SPDX-License-Identifier: GPL-2.0

//! The DAX device as the core's [`Media`], with the counting of what is done to it.

use core::sync::atomic::{fence, AtomicBool, Ordering};

use kernel::sync::Arc;
use kernel_ext::dax::{self, Dax, Fault};
use pmfs_core::format::layout::{LINE, PAGE};
use pmfs_core::{Damage, Drain, Error, Fence, Flush, Media, Offset, Result};

use crate::coffer::Vault;
use crate::counters::{Cost, Counters};

pub(crate) struct Device {
    pub(crate) dax: Arc<Dax>,
    pub(crate) counters: Counters,
    /// Whether data has been written that only a flush of the device will make durable.
    unflushed: AtomicBool,
    /// Set if it is a view, for the volume in a coffer.
    vault: Option<Arc<Vault>>,
}

// A call would write to its caller's `Result`, and so keep that out of registers.
#[inline(always)]
pub(crate) fn to_error(fault: Fault) -> Error {
    match fault {
        Fault::Range(at) => Damage::Address.at(Offset(at)),
        Fault::Poison(at) | Fault::Gone(at) => Error::Io { at: Offset(at) },
    }
}

/// How many cache lines a range touches.
#[inline]
pub(crate) fn lines(at: u64, len: u64) -> u64 {
    match len {
        0 => 0,
        _ => ((at % LINE).wrapping_add(len.wrapping_sub(1)) / LINE).wrapping_add(1),
    }
}

impl Device {
    /// What it is a view of, if it is a coffer's.
    pub(crate) fn vault(&self) -> Option<&Vault> {
        self.vault.as_deref()
    }

    pub(crate) fn new(dax: Arc<Dax>, counters: Counters, vault: Option<Arc<Vault>>) -> Self {
        Self {
            dax,
            counters,
            unflushed: AtomicBool::new(false),
            vault,
        }
    }

    #[inline(always)]
    fn put(&self, len: u64, put: impl FnOnce(&Dax) -> Result<(), Fault>) -> Result {
        put(&self.dax).map_err(to_error)?;
        self.counters.charge(Cost::BytesWritten, len);
        Ok(())
    }

    /// Copies in up to `len` bytes of a write, and returns how many. A bad page that the write
    /// covers whole is healed.
    #[inline]
    pub(crate) fn copy_in(
        &self,
        at: u64,
        len: usize,
        from: &mut dax::Source<'_>,
    ) -> Result<usize, Fault> {
        let copied = match self.dax.copy_in(at, len, from) {
            Err(Fault::Poison(_)) if at % PAGE == 0 && len as u64 >= PAGE => {
                self.heal_and_copy_in(at, len, from)
            }
            outcome => outcome,
        }?;
        self.counters.charge(Cost::BytesWritten, copied as u64);
        Ok(copied)
    }

    #[cold]
    #[inline(never)]
    fn heal_and_copy_in(
        &self,
        at: u64,
        len: usize,
        from: &mut dax::Source<'_>,
    ) -> Result<usize, Fault> {
        self.dax.clear_poison(at, PAGE)?;
        self.dax.copy_in(at, len, from)
    }

    /// Whether each ordering point needs a flush of the device. On a stacked one that keeps a copy
    /// that is made during a suspension from catching one step of a batch without the one before.
    #[inline]
    fn flushes_at_each_fence(&self) -> bool {
        self.dax.holds_stores_back() || self.dax.is_stacked()
    }

    /// Stores only on a change, so that writers on different CPUs can share the flag's cache line.
    #[inline(never)]
    fn note_unflushed(&self) {
        // The data must be visible to a flush that clears the flag just after it is seen set.
        fence(Ordering::SeqCst);
        if !self.unflushed.load(Ordering::Relaxed) {
            self.unflushed.store(true, Ordering::Release);
        }
    }
}

struct Window<'a>(dax::Window<'a>);

impl pmfs_core::Window for Window<'_> {
    #[inline(always)]
    fn is_current(&self) -> bool {
        self.0.is_current()
    }

    #[inline(always)]
    fn word(&self, Offset(at): Offset) -> Option<u64> {
        self.0.load(at)
    }

    #[inline(always)]
    fn block<const BYTES: usize>(&self, Offset(at): Offset, into: &mut [u8; BYTES]) -> Option<()> {
        self.0.read(at, into)
    }
}

impl Media for Device {
    #[inline(always)]
    fn window(&self) -> Option<impl pmfs_core::Window> {
        self.dax.window().map(Window)
    }

    #[inline]
    fn size(&self) -> u64 {
        self.dax.size()
    }

    #[inline(always)]
    fn load(&self, Offset(at): Offset) -> Result<u64> {
        self.dax.load(at).map_err(to_error)
    }

    #[inline(always)]
    fn store(&self, Offset(at): Offset, value: u64) -> Result {
        self.put(size_of::<u64>() as u64, |dax| dax.store(at, value))
    }

    #[inline(always)]
    fn read(&self, Offset(at): Offset, into: &mut [u8]) -> Result {
        self.dax.read(at, into).map_err(to_error)
    }

    #[inline(always)]
    fn write(&self, Offset(at): Offset, from: &[u8]) -> Result {
        self.put(
            from.len() as u64,
            #[inline(always)]
            |dax| dax.write(at, from),
        )
    }

    fn fill(&self, Offset(at): Offset, len: u64, word: u64) -> Result {
        self.put(len, |dax| dax.fill(at, len as usize, word))
    }

    fn stream(&self, Offset(at): Offset, from: &[u8]) -> Result {
        self.put(from.len() as u64, |dax| dax.stream(at, from))
    }

    fn stream_zeros(&self, Offset(at): Offset, len: u64) -> Result {
        self.put(len, |dax| dax.stream_zeros(at, len as usize))
    }

    #[inline(always)]
    fn flush(&self, _: Flush, Offset(at): Offset, len: u64) -> Result {
        self.counters.charge(Cost::Flushes, lines(at, len));
        self.dax.flush(at, len as usize).map_err(to_error)
    }

    #[inline]
    fn drain(&self, _: Drain) {
        self.counters.charge(Cost::Fences, 1);
        self.dax.fence();
        if self.dax.holds_stores_back() {
            self.note_unflushed();
        }
    }

    #[inline]
    fn fence(&self, _: Fence) -> Result {
        self.counters.charge(Cost::Fences, 1);
        self.dax.fence();
        match self.flushes_at_each_fence() {
            true => self.settle(),
            false => Ok(()),
        }
    }

    #[inline]
    fn settle(&self) -> Result {
        self.counters.charge(Cost::DeviceFlushes, 1);
        self.dax.flush_device().map_err(|_| Error::NotDurable)
    }

    fn settle_if_written(&self) -> Result {
        match self.unflushed.swap(false, Ordering::AcqRel) {
            true => self.settle(),
            false => Ok(()),
        }
    }

    #[inline]
    fn fence_settles(&self) -> bool {
        self.flushes_at_each_fence()
    }

    #[inline]
    fn is_quick(&self) -> bool {
        !self.flushes_at_each_fence()
    }

    #[inline(always)]
    fn refresh(&self) {
        self.dax.refresh();
    }

    #[inline(always)]
    fn heal(&self, Offset(at): Offset, len: u64) -> Result {
        if let Some(vault) = &self.vault {
            vault.check_backed(Offset(at))?;
        }
        self.dax.clear_poison(at, len).map_err(to_error)
    }

    fn back(&self, at: Offset) -> Result {
        self.vault.as_ref().ok_or(Error::NoSpace)?.back(at)
    }
}
