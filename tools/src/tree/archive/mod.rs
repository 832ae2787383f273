// SPDX-License-Identifier: GPL-2.0

//! Unpacks a tar stream into a new file system. No name in it is ever used on this machine.

mod acl;
mod member;
mod records;
mod stream;
mod unpack;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal as _, Read as _, Seek as _, SeekFrom};
use std::path::Path;

use anyhow::{bail, ensure, Context as _, Result};

use super::fill::Filler;
use crate::offline::{Inode, BUFFER};
use stream::{Stream, BLOCK};

/// How a compressed file starts, and the command that unpacks it.
const COMPRESSORS: [(&[u8], &str); 4] = [
    (b"\x1f\x8b", "zcat"),
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"\xfd7zXZ\0", "xzcat"),
    (b"BZh", "bzcat"),
];

pub struct Archive {
    /// The first block, which has been read to see that it is a header.
    head: Vec<u8>,
    file: File,
    /// Where the rest starts, unless the file is a pipe.
    rest: Option<u64>,
}

impl Archive {
    pub fn open(mut file: File) -> Result<Self> {
        ensure!(!file.is_terminal(), "it is a terminal, not a tar stream");
        let mut head = Vec::new();
        (&file).take(BLOCK).read_to_end(&mut head)?;
        if let Err(error) = Stream::new(&head[..]).header() {
            if let Some((_, command)) = COMPRESSORS.iter().find(|it| head.starts_with(it.0)) {
                bail!("it is compressed; use '{command} FILE | pmfs mkfs -d - ...'");
            }
            return Err(error).context("it is neither a directory nor a tar stream");
        }
        let rest = file.stream_position().ok();
        Ok(Self { head, file, rest })
    }

    /// Moves what a pipe has to give into a nameless file in `dir`.
    pub fn spool(&mut self, dir: &Path) -> Result<()> {
        if self.rest.is_none() {
            let mut copy = tempfile::tempfile_in(dir)?;
            io::copy(&mut self.file, &mut copy)?;
            (self.file, self.rest) = (copy, Some(0));
        }
        Ok(())
    }

    pub fn unpack<'a>(&self, root: Inode<'a>, filler: Filler<'a>) -> Result<()> {
        if let Some(rest) = self.rest {
            (&self.file).seek(SeekFrom::Start(rest))?;
        }
        let bytes = BufReader::with_capacity(BUFFER, self.head.chain(&self.file));
        unpack::unpack(Stream::new(bytes), root, filler)
    }
}
