// SPDX-License-Identifier: GPL-2.0

//! Chains of directories, the walks that build them and the walks that use them.

use crate::{bindings, published::ReadSection};
use core::{marker::PhantomData, ptr::NonNull, slice};

/// The directories below an anchor that spell some text. It holds no reference to them.
///
/// # Invariants
///
/// The pointer comes from `vfs_chain_build` and is owned by this value. The VFS never changes the
/// chain's `anchor`, `text`, `len` or `levels`, and `text` has `len` bytes.
pub struct Chain(NonNull<bindings::vfs_chain>);

// SAFETY: Any thread may free a chain.
unsafe impl Send for Chain {}
// SAFETY: The methods read only constant fields, or call functions that allow concurrent use.
unsafe impl Sync for Chain {}

impl Chain {
    /// Returns a number that identifies the anchor. It is a kernel address: never print it.
    #[inline]
    pub fn anchor(&self) -> usize {
        // SAFETY: By the invariant the chain is live and the field is constant.
        unsafe { (*self.0.as_ptr()).anchor as usize }
    }

    /// Returns the directories' names, as in `a/b/c/`.
    #[inline]
    pub fn text(&self) -> &[u8] {
        let chain = self.0.as_ptr();
        // SAFETY: By the invariant these bytes are constant, and live as long as `self`.
        unsafe { slice::from_raw_parts((*chain).text, (*chain).len as usize) }
    }

    /// Returns the number of directories.
    #[inline]
    pub fn levels(&self) -> u8 {
        // SAFETY: By the invariant the chain is live and the field is constant.
        unsafe { (*self.0.as_ptr()).levels }
    }

    /// Returns `false` once a jump is known not to reach the end.
    #[inline]
    pub fn usable(&self) -> bool {
        // SAFETY: By the invariant the chain is live.
        unsafe { bindings::vfs_chain_usable(self.0.as_ptr()) }
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own the chain, and with `self` gone it cannot be offered.
        unsafe { bindings::vfs_chain_free(self.0.as_ptr()) };
    }
}

/// A walk that would take a chain.
///
/// # Invariants
///
/// The pointer is the argument of a `pick` callback that runs on this thread for all of `'a`. Its
/// `name` ends in a NUL, and its `matched` is at most the length of `name`.
pub struct Probe<'a>(*mut bindings::vfs_probe, ReadSection<'a>);

impl<'a> Probe<'a> {
    /// # Safety
    ///
    /// `probe` must be the argument of a `pick` callback that runs for all of `'a`.
    #[inline]
    pub(super) unsafe fn new(probe: *mut bindings::vfs_probe) -> Self {
        // INVARIANT: The caller promises the first part, and the VFS keeps the second.
        // SAFETY: The callback runs under `rcu_read_lock`.
        Self(probe, unsafe { ReadSection::assume() })
    }

    /// Returns the RCU read section that the walk is in.
    #[inline]
    pub fn section(&self) -> ReadSection<'a> {
        self.1
    }

    /// Returns the directory that the walk is at, as [`Chain::anchor`] does.
    #[inline]
    pub fn anchor(&self) -> usize {
        // SAFETY: By the invariant the probe is live.
        unsafe { (*self.0).anchor as usize }
    }

    /// Returns the first byte of the path that no offer has matched, or 0 at its end.
    #[inline]
    pub fn next_byte(&self) -> u8 {
        // SAFETY: By the invariant the probe is live, and this byte is in `name` or is its NUL.
        unsafe { *(*self.0).name.add((*self.0).matched as usize) }
    }

    /// Offers `chain`, said to share `from` bytes with the path. Returns how many the best offer
    /// so far shares. Wrong arguments cost only time.
    #[inline]
    pub fn offer(&mut self, chain: &Chain, from: u32) -> u32 {
        // SAFETY: Both are live. The walk uses the chain until its read section ends, and even if
        // the `Chain` is dropped before then, `vfs_chain_free` waits for a grace period.
        unsafe { bindings::vfs_probe_match(self.0, chain.0.as_ptr(), from) }
    }
}

/// A walk that was drawn as a sample.
///
/// # Invariants
///
/// `probe` is the argument of a `sample` callback that runs on this thread for all of `'a`.
pub struct Sample<'a> {
    probe: &'a bindings::vfs_probe,
    directories: &'a [u8],
    _this_thread: PhantomData<ReadSection<'a>>,
}

impl<'a> Sample<'a> {
    /// # Safety
    ///
    /// These must be the arguments of a `sample` callback that runs for all of `'a`.
    #[inline]
    pub(super) unsafe fn new(probe: *const bindings::vfs_probe, dir_len: u32) -> Self {
        // SAFETY: The probe is live and constant during the callback.
        let probe = unsafe { &*probe };
        // INVARIANT: The caller promises it.
        Self {
            probe,
            // SAFETY: So is its name, as the VFS samples no unpinned symlink, and it has at least
            // `dir_len` bytes.
            directories: unsafe { slice::from_raw_parts(probe.name, dir_len as usize) },
            _this_thread: PhantomData,
        }
    }

    /// Returns the directory that the walk is at, as [`Chain::anchor`] does.
    #[inline]
    pub fn anchor(&self) -> usize {
        self.probe.anchor as usize
    }

    /// Returns the rest of the path, less its last component.
    #[inline]
    pub fn directories(&self) -> &'a [u8] {
        self.directories
    }

    /// Makes a chain of as many of those directories as can be jumped over. Does not sleep.
    pub fn build(&self) -> Option<Chain> {
        // SAFETY: By the invariant we are within the callback.
        let chain = unsafe { bindings::vfs_chain_build(self.probe) };
        // INVARIANT: The chain is new.
        NonNull::new(chain).map(Chain)
    }
}
