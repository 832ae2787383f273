// SPDX-License-Identifier: GPL-2.0

//! Messages between the driver and its processes.

use std::io::{BufRead, Write};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::Serialize;

pub fn send(to: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let body = postcard::to_stdvec(message)?;
    Ok(to.write_all(&[&body.len().to_le_bytes()[..], &body].concat())?)
}

/// Gives `None` if the other end has gone.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<Option<T>> {
    if from.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut len = [0; size_of::<usize>()];
    from.read_exact(&mut len)?;
    let mut body = vec![0; usize::from_le_bytes(len)];
    from.read_exact(&mut body)?;
    Ok(Some(postcard::from_bytes(&body)?))
}
