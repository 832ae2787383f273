// SPDX-License-Identifier: GPL-2.0

//! Damages small file systems, and puts each through mount, walk, use and fsck.
//!
//! A seed picks one of the [`sample`]s and the ways to [`mutate`] it, so a seed is all that it
//! takes to replay a [`case`]. The same images, and a tampered [`ring`], are also what a borrower
//! leaves in a [`coffer`].

#![forbid(unsafe_code)]

pub mod case;
pub mod census;
pub mod coffer;
mod forge;
mod forge_notes;
pub mod image;
pub mod mutate;
pub mod parts;
pub mod rights;
pub mod ring;
pub mod sample;
pub mod scrub;
pub mod session;
pub mod sweep;
pub mod verdict;
