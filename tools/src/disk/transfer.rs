// SPDX-License-Identifier: GPL-2.0

//! The buffers of a server's reads and writes. A failure of the disk under one concerns a file's
//! data alone, so it is noted here and the core sees a short copy, not damage.

use std::sync::atomic::Ordering::SeqCst;

use pmfs_core::{Error, Offset, Result, Sink, Source};

use super::served::Served;

pub struct Outgoing {
    pub bytes: Vec<u8>,
    pub has_failed: bool,
}

impl Sink<Served> for Outgoing {
    fn copy_from(&mut self, media: &Served, at: Offset, len: usize) -> Result<usize> {
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        let Err(error) = media.read_data(at, &mut self.bytes[start..]) else {
            return Ok(len);
        };
        self.bytes.truncate(start);
        self.has_failed = matches!(error, Error::Io { .. });
        self.has_failed.then_some(0).ok_or(error)
    }

    fn zeros(&mut self, len: usize) -> Result<usize> {
        self.bytes.resize(self.bytes.len() + len, 0);
        Ok(len)
    }
}

pub struct Incoming<'a> {
    bytes: &'a [u8],
    pub has_failed: bool,
    /// The device's count at the first copy.
    failed_zeroings: Option<u64>,
}

impl<'a> Incoming<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            has_failed: false,
            failed_zeroings: None,
        }
    }
}

impl Source<Served> for Incoming<'_> {
    fn copy_to(&mut self, media: &Served, at: Offset, len: usize) -> Result<usize> {
        // If the host had no room for the zeros around a copy, the core asks for those bytes again,
        // and would get the next ones.
        let failed_zeroings = media.failed_zeroings.load(SeqCst);
        if *self.failed_zeroings.get_or_insert(failed_zeroings) != failed_zeroings {
            return Err(Error::NoSpace);
        }
        self.bytes.copy_to(media, at, len).or_else(|error| {
            self.has_failed = matches!(error, Error::Io { .. });
            self.has_failed.then_some(0).ok_or(error)
        })
    }
}
