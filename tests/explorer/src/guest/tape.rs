// SPDX-License-Identifier: GPL-2.0

//! The trace as the kernel keeps it. `rust/kernel_ext/src/dax/recording.rs` has the format.

use std::fs::File;
use std::io::{BufReader, Read as _};
use std::path::Path;

use anyhow::{bail, Context as _, Result};

use crate::sim::{Access, Event};

const WORD: usize = 8;

/// Reads the kernel's file, which gives only whole words.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = BufReader::with_capacity(1 << 16, File::open(path)?).bytes();
    Ok(bytes.collect::<Result<_, _>>()?)
}

/// The events, and the offset in `tape` of each.
pub(super) fn parse(tape: &[u8]) -> Result<(Vec<Event>, Vec<usize>)> {
    let (mut events, mut offsets, mut rest) = (Vec::new(), Vec::new(), tape);
    while !rest.is_empty() {
        offsets.push(tape.len() - rest.len());
        let mut word = || -> Result<u64> {
            let word;
            (word, rest) = rest.split_first_chunk().context("a torn event")?;
            Ok(u64::from_ne_bytes(*word))
        };
        let (kind, task, at, len) = (word()?, word()?, word()?, word()?);
        let mut data = || -> Result<Vec<u8>> {
            let (skip, words);
            skip = at as usize % WORD;
            let size = (skip + len as usize).next_multiple_of(WORD);
            (words, rest) = rest.split_at_checked(size).context("a torn store")?;
            Ok(words[skip..][..len as usize].to_vec())
        };
        let access = match kind {
            0 => Access::Store(at, data()?),
            1 => Access::Stream(at, data()?),
            2 => Access::Flush(at, len),
            3 => Access::Fence,
            _ => bail!("an event of the unknown kind {kind}"),
        };
        events.push(Event {
            cpu: task as u32,
            name: None,
            access,
        });
    }
    Ok((events, offsets))
}
