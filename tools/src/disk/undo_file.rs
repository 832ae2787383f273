// SPDX-License-Identifier: GPL-2.0

//! An undo file: a [`Header`], then a [`Record`] for each page that a repair overwrote.
//!
//! A record is durable before its page is written, so the file serves even if the repair is cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::mem::offset_of;

use pmfs_core::host::Host;
use pmfs_core::Platform as _;
use zerocopy::byteorder::little_endian::{U32, U64};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::page::{Page, PAGE_BYTES};
use super::raw::Raw;

pub const MAGIC: [u8; 8] = *b"PMFSUND1";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    /// Tells the file system from any other, and from an earlier one on its device.
    pub salt: U64,
    /// The epoch's word before the repair and after it. Any writable mount changes that word.
    pub epochs: [U64; 2],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    pub page: U64,
    /// The sectors that could not be read, and so cannot be put back.
    pub bad: U32,
    pub bytes: [u8; PAGE_BYTES],
    pub checksum: U32,
}

impl Record {
    pub fn sum(&self) -> u32 {
        Host::crc32c(u32::MAX, &self.as_bytes()[..offset_of!(Self, checksum)])
    }
}

/// Saves each page before its first write.
pub struct Recorder {
    pub file: File,
    pub saved: BTreeSet<u64>,
}

impl Recorder {
    pub(super) fn save(&mut self, raw: &Raw, pages: &BTreeSet<u64>) -> io::Result<()> {
        let named = |error: io::Error| io::Error::other(format!("the undo file: {error}"));
        let mut out = BufWriter::new(&self.file);
        for &number in pages.iter().filter(|&&number| self.saved.insert(number)) {
            let page = Page::read(raw, number)?;
            let mut record = Record {
                page: number.into(),
                bad: u32::from(page.bad).into(),
                bytes: page.bytes,
                checksum: U32::ZERO,
            };
            record.checksum = record.sum().into();
            out.write_all(record.as_bytes()).map_err(named)?;
        }
        out.flush()
            .and_then(|()| self.file.sync_data())
            .map_err(named)
    }
}
