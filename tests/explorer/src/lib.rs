// SPDX-License-Identifier: GPL-2.0

//! Runs the real core beside a model of it, and looks for a power cut that breaks a promise.
//!
//! A [`workload`] is a [`script`], from one of the [`families`] or [`random`]. A [`session`] makes
//! each call on the [`model`] and, through the [`driver`], on the core, which runs on the hardware
//! of [`sim`]. That leaves a trace and a [`history`]. [`explore`] builds the images that a cut can
//! leave of the trace, recovers each, reads it with [`survey`] and asks the history about it. A
//! workload may run in a [`coffer`], and give the volume to a borrower on [`loan`], whom it then kills.

#![forbid(unsafe_code)]

pub mod campaign;
pub mod coffer;
pub mod driver;
pub mod explore;
pub mod families;
pub mod guest;
pub mod history;
pub mod loan;
pub mod model;
pub mod random;
pub mod released;
pub mod sabotage;
pub mod script;
pub mod session;
pub mod sim;
pub mod survey;
pub mod tag;
pub mod threads;
mod untouched;
pub mod workload;
