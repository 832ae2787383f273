// SPDX-License-Identifier: GPL-2.0

//! The persistent memory of a block or character device, addressed by offset.
//!
//! No reference to the memory is ever formed: users may have it mapped. Three things can go
//! wrong with an access, and each is a [`Fault`].
//!
//! **Removal.** The device's pages are pinned, so its driver cannot unmap them before
//! [`Dax::revoke`] has closed the door and waited for an RCU grace period. Stores and copies run
//! in RCU read sections. Loads of words need none: one that loses the race traps and fails.
//!
//! **Poison.** [`addresses`] knows where the sound parts of the device are, and answers in a few
//! instructions. About any other page the driver is asked.
//!
//! What is known can go stale, when a bad block is reported or a stacked device moves. [`upkeep`]
//! deals with that.
//!
//! From the bottom: `arch`, `layout`, `addresses`, `block`, `device`, `upkeep`, `access`, `view`, the rest.

mod access;
mod addresses;
mod arch;
mod block;
mod character;
mod device;
mod iter;
mod layout;
mod open;
#[cfg(recording)]
mod recording;
mod upkeep;
mod view;
mod window;

pub(crate) use self::character::name_of_character;
pub use self::character::Character;
pub use self::device::{Dax, Fault};
pub use self::iter::{Destination, Source};
pub use self::layout::HUGE_PAGE;
pub(crate) use self::layout::{Notify, Pins, PAGE};
pub use self::window::Window;
