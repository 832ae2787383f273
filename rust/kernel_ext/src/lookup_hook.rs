// SPDX-License-Identifier: GPL-2.0

//! The VFS lookup hook.
//!
//! The VFS checks all that a [`Hook`] proposes, so no implementation can change a lookup's result.
//!
//! C header: `include/linux/vfs_lookup_hook.h`, from `patches/`.

mod chain;
mod controls;
mod counters;

pub use chain::{Chain, Probe, Sample};
pub use controls::{Controls, Show};
pub use counters::{Counter, COUNTERS};

use crate::bindings;
pub use crate::published::{Published, ReadSection};
use kernel::{error::to_result, prelude::*, sync::Arc, time::Jiffies, types::Opaque};

/// What a caller would have from the file system without a dentry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Whether a name exists. If it does, the walk needs its dentry anyway.
    Exists,
    /// What `stat`, `access` or `listxattr` would say.
    Attributes,
    /// That a name be removed or moved.
    Removal,
    /// That a directory be made.
    Mkdir,
    /// What `stat` would say of a name that does have a dentry.
    Cached,
}

/// A policy for shortening lookups. All methods but [`Hook::work`] must not sleep.
pub trait Hook: Send + Sync + 'static {
    /// Offers chains to a walk.
    fn pick(&self, probe: &mut Probe<'_>);

    /// Sees one walk in about 64. May return a new delay for the next call of [`Hook::work`].
    fn sample(&self, sample: &Sample<'_>) -> Option<Jiffies>;

    /// Returns whether to put `question` to the file system. `hash` covers the name and its parent.
    fn want_peek(&self, hash: u32, question: Question) -> bool;

    /// Learns that `question` was put, and that the name needs a dentry all the same.
    fn wasted(&self, hash: u32, question: Question);

    /// Does the work that has to sleep, and returns the delay until the next call.
    fn work(&self) -> Jiffies;
}

/// `enum vfs_peek_kind`. kCFI knows an enumeration by its name, and the bindings make it an integer.
#[allow(non_camel_case_types)]
#[repr(C)]
struct vfs_peek_kind(bindings::vfs_peek_kind);

impl vfs_peek_kind {
    #[inline(always)]
    fn question(self) -> Question {
        match self.0 {
            bindings::VFS_PEEK_EXISTS => Question::Exists,
            bindings::VFS_PEEK_REMOVAL => Question::Removal,
            bindings::VFS_PEEK_MKDIR => Question::Mkdir,
            bindings::VFS_PEEK_CACHED => Question::Cached,
            _ => Question::Attributes,
        }
    }
}

/// What the callbacks find behind their `data` pointer.
struct Registered<H> {
    hook: Arc<H>,
    work: Opaque<bindings::delayed_work>,
}

/// Keeps a [`Hook`] installed and its work running.
///
/// # Invariants
///
/// The pointer comes from [`KBox::into_raw`] and is owned by this value. It is the `data` of the
/// installed hook, and its `work` is initialised to run [`Registration::work`].
pub struct Registration<H: Hook>(*mut Registered<H>);

// SAFETY: `Arc<H>` is `Send`, and the hook and its work may be stopped from any thread.
unsafe impl<H: Hook> Send for Registration<H> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<H: Hook> Sync for Registration<H> {}

impl<H: Hook> Registration<H> {
    const OPS: &'static bindings::vfs_lookup_ops = &bindings::vfs_lookup_ops {
        pick: Some(Self::pick),
        sample: Some(Self::sample),
        // SAFETY: The types differ in a structure of one integer, which is passed as the integer is.
        want_peek: Some(unsafe {
            core::mem::transmute::<
                unsafe extern "C" fn(_, _, vfs_peek_kind) -> _,
                unsafe extern "C" fn(_, _, bindings::vfs_peek_kind) -> _,
            >(Self::want_peek)
        }),
        // SAFETY: As above.
        wasted: Some(unsafe {
            core::mem::transmute::<
                unsafe extern "C" fn(_, _, vfs_peek_kind),
                unsafe extern "C" fn(_, _, bindings::vfs_peek_kind),
            >(Self::wasted)
        }),
    };

    /// Installs `hook`. Fails with `EBUSY` if there is one already.
    pub fn new(hook: Arc<H>) -> Result<Self> {
        let work = Opaque::zeroed();
        let data = KBox::into_raw(KBox::new(Registered { hook, work }, GFP_KERNEL)?);
        // SAFETY: `data` comes from a box.
        let work = unsafe { &*data }.work.get();
        // SAFETY: `work` is valid, and stays in its box until it has been cancelled.
        unsafe { bindings::kext_init_delayed_work(work, Some(Self::work)) };

        // SAFETY: `OPS` is static and has every method. They take `data` for a `Registered<H>`,
        // which on success is freed only by `drop`, after the hook has been removed.
        let status = unsafe { bindings::vfs_lookup_register(Self::OPS, data.cast()) };
        if let Err(error) = to_result(status) {
            // SAFETY: `data` comes from a box, and nothing else has kept it.
            drop(unsafe { KBox::from_raw(data) });
            return Err(error);
        }

        // SAFETY: `work` was initialised above.
        unsafe { bindings::kext_queue_delayed_work(work, 0) };
        // INVARIANT: Established by the calls above.
        Ok(Self(data))
    }

    /// # Safety
    ///
    /// `data` must be the first argument of a callback that runs for all of `'a`.
    unsafe fn registered<'a>(data: *mut c_void) -> &'a Registered<H> {
        // SAFETY: `new` registered this pointer, and `drop` waits for callbacks before freeing it.
        unsafe { &*data.cast() }
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `vfs_lookup_ops::pick`.
    unsafe extern "C" fn pick(data: *mut c_void, probe: *mut bindings::vfs_probe) {
        // SAFETY: This is the callback, so RCU is held and `probe` is ours until it returns.
        let (this, mut probe) = unsafe { (Self::registered(data), Probe::new(probe)) };
        this.hook.pick(&mut probe);
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `vfs_lookup_ops::sample`.
    unsafe extern "C" fn sample(data: *mut c_void, probe: *const bindings::vfs_probe, len: c_uint) {
        // SAFETY: This is the callback, and these are its arguments.
        let (this, sample) = unsafe { (Self::registered(data), Sample::new(probe, len)) };
        if let Some(delay) = this.hook.sample(&sample) {
            // SAFETY: `work` was initialised before the hook was installed.
            unsafe { bindings::kext_mod_delayed_work(this.work.get(), delay) };
        }
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `vfs_lookup_ops::want_peek`.
    unsafe extern "C" fn want_peek(data: *mut c_void, hash: u32, kind: vfs_peek_kind) -> bool {
        // SAFETY: This is the callback.
        let this = unsafe { Self::registered(data) };
        this.hook.want_peek(hash, kind.question())
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `vfs_lookup_ops::wasted`.
    unsafe extern "C" fn wasted(data: *mut c_void, hash: u32, kind: vfs_peek_kind) {
        // SAFETY: This is the callback.
        unsafe { Self::registered(data) }
            .hook
            .wasted(hash, kind.question());
    }

    /// # Safety
    ///
    /// Only a workqueue may call this, for the `work` of a `Registered<H>`.
    unsafe extern "C" fn work(work: *mut bindings::work_struct) {
        // SAFETY: `work` is embedded as the caller promises, and `drop` waits for this function
        // before it frees the container.
        let this = unsafe {
            let delayed = kernel::container_of!(work, bindings::delayed_work, work);
            &*kernel::container_of!(Opaque::cast_from(delayed), Registered<H>, work)
        };
        let delay = this.hook.work();
        // SAFETY: `work` is initialised. Once `drop` has disabled it, this does nothing.
        unsafe { bindings::kext_queue_delayed_work(this.work.get(), delay) };
    }
}

impl<H: Hook> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the installed hook is ours, `work` is initialised and we own
        // the box. The first two calls wait for everything else that uses it.
        unsafe {
            bindings::vfs_lookup_unregister();
            bindings::disable_delayed_work_sync((*self.0).work.get());
            drop(KBox::from_raw(self.0));
        }
    }
}

#[kunit_tests(kernel_ext_lookup_hook)]
mod tests {
    use super::*;
    use kernel::sync::rcu;

    struct Idle;

    impl Hook for Idle {
        fn pick(&self, _: &mut Probe<'_>) {}

        fn sample(&self, _: &Sample<'_>) -> Option<Jiffies> {
            None
        }

        fn want_peek(&self, _: u32, _: Question) -> bool {
            false
        }

        fn wasted(&self, _: u32, _: Question) {}

        fn work(&self) -> Jiffies {
            kernel::time::msecs_to_jiffies(1000)
        }
    }

    #[test]
    fn a_second_hook_is_refused_and_released() -> Result {
        let hook = Arc::new(Idle, GFP_KERNEL)?;
        // This fails too if the module has installed its own.
        let first = Registration::new(hook.clone());
        assert!(matches!(Registration::new(hook.clone()), Err(error) if error == EBUSY));
        drop(first);
        assert!(Arc::into_unique_or_drop(hook).is_some());
        Ok(())
    }

    #[test]
    fn readers_see_the_latest_value_and_the_old_one_is_dropped() -> Result {
        let old = Arc::new(1, GFP_KERNEL)?;
        let published = Published::new(KBox::new(old.clone(), GFP_KERNEL)?);
        assert_eq!(**published.read((&rcu::read_lock()).into()), 1);
        published.replace(KBox::new(Arc::new(2, GFP_KERNEL)?, GFP_KERNEL)?);
        assert_eq!(**published.read((&rcu::read_lock()).into()), 2);
        assert!(Arc::into_unique_or_drop(old).is_some());
        Ok(())
    }

    #[test]
    fn every_event_has_a_counter_of_its_own() {
        for event in 0..bindings::VFS_LOOKUP_NR_EVENTS {
            assert_eq!(COUNTERS.iter().filter(|it| it.event == event).count(), 1);
        }
    }
}
