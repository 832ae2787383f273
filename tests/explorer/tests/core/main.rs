// SPDX-License-Identifier: GPL-2.0

//! The core against the model, with and without power cuts. One program, so that it links once.

mod coffers;
mod common_nodes;
mod costs;
mod exploration;
mod instruments;
mod mounts;
mod properties;
mod resources;
mod scenarios;

use anyhow::Result;
use pmfs_explorer::session::Session;

/// Mounts a new file system with `pool` pages, and runs `script` on it.
fn session(pool: u64, script: &str) -> Result<Session> {
    let mut session = Session::fresh(pool, 1)?;
    session.run(&script.parse()?)?;
    Ok(session)
}
