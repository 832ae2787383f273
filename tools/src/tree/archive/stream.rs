// SPDX-License-Identifier: GPL-2.0

//! The blocks of a tar stream.
//!
//! The `tar` crate decodes each header. Its iterator will not do: it takes a stream that stops
//! between two members for a whole one, and it splits extended records at newlines, which every
//! ACL holds.

use std::io::{self, BufRead, Read};

use anyhow::{ensure, Result};
use tar::Header;

pub const BLOCK: u64 = 512;
/// The most bytes of a long name, or of one member's extended records.
const MOST_METADATA: u64 = 64 << 20;

/// Bytes whose end is an error.
pub struct Stream<R> {
    bytes: R,
    pos: u64,
}

impl<R: BufRead> Read for Stream<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into)?;
        if len == 0 && !into.is_empty() {
            let message = format!("the tar stream is cut short, at byte {}", self.pos);
            return Err(io::Error::other(message));
        }
        self.pos += len as u64;
        Ok(len)
    }
}

impl<R: BufRead> Stream<R> {
    pub fn new(bytes: R) -> Self {
        Self { bytes, pos: 0 }
    }

    pub fn pos(&self) -> u64 {
        self.pos
    }

    pub fn skip(&mut self, len: u64) -> io::Result<()> {
        io::copy(&mut self.take(len), &mut io::sink()).map(drop)
    }

    pub fn skip_padding(&mut self) -> io::Result<()> {
        self.skip(self.pos.next_multiple_of(BLOCK) - self.pos)
    }

    /// The next header, or `None` for a block of zeros.
    pub fn header(&mut self) -> Result<Option<Header>> {
        self.skip_padding()?;
        let (mut header, at) = (Header::new_old(), self.pos);
        self.read_exact(header.as_mut_bytes())?;
        if header.as_bytes().iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let mut right = header.clone();
        right.set_cksum();
        let is_whole = header.cksum().ok() == right.cksum().ok();
        ensure!(is_whole, "there is no tar header at byte {at}");
        Ok(Some(header))
    }

    /// The data of a member that describes the next.
    pub fn metadata(&mut self, len: u64) -> Result<Vec<u8>> {
        ensure!(len <= MOST_METADATA, "an extended header has {len} bytes");
        let mut bytes = Vec::new();
        self.take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// After a block of zeros there must be another, and then only padding. Anything else would be
    /// files that are silently left out.
    pub fn finish(mut self) -> Result<()> {
        let (end, mut block) = (self.pos - BLOCK, [0; BLOCK as usize]);
        self.read_exact(&mut block)?;
        for byte in block.chain(self.bytes).bytes() {
            ensure!(
                byte? == 0,
                "more follows the end of the archive at byte {end}"
            );
        }
        Ok(())
    }
}
