// SPDX-License-Identifier: GPL-2.0

//! Coffers: volumes within a volume, which the kernel can lend to a process.
//!
//! In the outer volume a coffer is a marked directory with one entry, its *vault*: a sparse file that
//! holds the nested volume, and whose size is the coffer's limit. A front end shows the nested root in
//! the place of the directory, and takes all that it finds there through the [`Boundary`].

mod boundary;
pub mod loan;
mod vault;

pub use crate::calls::VAULT_NAME;
pub use crate::commit::take_back;
pub use boundary::{is_kept_xattr, is_label, Boundary, Owner};
pub use vault::{config, mount, with_header, NewCoffer, Vault, CHUNK, LARGEST, SMALLEST};
