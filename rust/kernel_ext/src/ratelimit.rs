// SPDX-License-Identifier: GPL-2.0

//! The kernel's limit on messages: ten in five seconds.

use kernel::prelude::*;
use kernel::types::Opaque;

use crate::bindings;

/// A `struct ratelimit_state`.
#[pin_data]
pub struct RateLimit {
    #[pin]
    raw: Opaque<bindings::ratelimit_state>,
}

// SAFETY: The state belongs to no task.
unsafe impl Send for RateLimit {}
// SAFETY: The state has its own lock.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Makes a limit that has let nothing pass yet.
    pub fn new() -> Result<Pin<KBox<Self>>> {
        // SAFETY: `raw` is writable and pinned.
        let raw = Opaque::ffi_init(|raw| unsafe { bindings::kext_ratelimit_default_init(raw) });
        KBox::pin_init(pin_init!(Self { raw <- raw }), GFP_KERNEL)
    }

    /// Whether one more message may pass. The kernel logs how many did not, under `name`.
    pub fn allows(&self, name: &CStr) -> bool {
        // SAFETY: `new` initialised the state, and the name is used only during the call.
        unsafe { bindings::___ratelimit(self.raw.get(), name.as_char_ptr()) != 0 }
    }
}
