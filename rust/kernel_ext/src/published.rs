// SPDX-License-Identifier: GPL-2.0

//! A value that is read under RCU while another task replaces it.

use core::marker::PhantomData;
// The kernel crate's atomics are calls into C, which every lookup would pay for.
use core::sync::atomic::{AtomicPtr, Ordering};
use kernel::{prelude::*, sync::rcu};

/// Proof of being in an RCU read section.
///
/// # Invariants
///
/// This thread holds `rcu_read_lock` for all of `'a`.
#[derive(Clone, Copy)]
pub struct ReadSection<'a>(PhantomData<&'a rcu::Guard>);

impl ReadSection<'_> {
    /// # Safety
    ///
    /// This thread must hold `rcu_read_lock` for the lifetime of the result.
    #[cfg(feature = "lookup_hook")]
    #[inline]
    pub(crate) unsafe fn assume() -> Self {
        // INVARIANT: The caller promises it.
        Self(PhantomData)
    }
}

impl<'a> From<&'a rcu::Guard> for ReadSection<'a> {
    fn from(_guard: &'a rcu::Guard) -> Self {
        // INVARIANT: The guard holds the lock.
        Self(PhantomData)
    }
}

/// A box whose readers take no lock.
///
/// # Invariants
///
/// The pointer comes from [`KBox::into_raw`] and is owned by this value. One that has been swapped
/// out is freed only after a grace period.
pub struct Published<T: Send + Sync>(AtomicPtr<T>, PhantomData<KBox<T>>);

impl<T: Send + Sync> Published<T> {
    /// Publishes the first value.
    pub fn new(value: KBox<T>) -> Self {
        // INVARIANT: The box is given up.
        Self(AtomicPtr::new(KBox::into_raw(value)), PhantomData)
    }

    /// Returns the current value.
    #[inline]
    pub fn read<'a>(&'a self, _section: ReadSection<'a>) -> &'a T {
        // SAFETY: By the invariant the value outlives the read section, unless `self` is dropped,
        // which the borrow prevents.
        unsafe { &*self.0.load(Ordering::Acquire) }
    }

    /// Publishes `value`, sleeps until nobody reads the old one, and drops that.
    ///
    /// Like all that sleeps, this must not be called in a read section.
    pub fn replace(&self, value: KBox<T>) {
        let old = self.0.swap(KBox::into_raw(value), Ordering::AcqRel);
        crate::versions::synchronize_rcu();
        // SAFETY: By the invariant `old` is a box. The swap gave it to us alone, and all who read
        // it have left their read sections. As the kernel crate does, we rely on the rule
        // against sleeping in one.
        drop(unsafe { KBox::from_raw(old) });
    }
}

impl<T: Send + Sync> Drop for Published<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own the box, and no reader borrows `self`.
        drop(unsafe { KBox::from_raw(*self.0.get_mut()) });
    }
}
