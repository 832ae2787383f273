// SPDX-License-Identifier: GPL-2.0

//! Listings, as `getdents64` gives them. The caller keeps the position, which means the same to the kernel.

use std::os::fd::BorrowedFd;

use pmfs_core::coffer::Boundary;
use pmfs_core::{Ino, Kind};

use crate::descriptors::Target;
use crate::entrance::Aim;
use crate::library::Library;
use crate::paths::Path;
use crate::system::{Answer, System};

/// The bytes of a record that come before its name.
const HEADER: usize = 19;
/// The position after the two dots.
const DOTS: u64 = 2;

/// Writes records to the front of a buffer.
struct Records<'a>(&'a mut [u8], usize);

impl Records<'_> {
    /// Tells whether there was room.
    fn add(&mut self, name: &[u8], (ino, kind): (Ino, Kind), next: u64) -> bool {
        let len = (HEADER + name.len() + 1).next_multiple_of(8);
        let Some(record) = self.0.get_mut(self.1..self.1 + len) else {
            return false;
        };
        record[len - 8..].fill(0);
        record[..8].copy_from_slice(&ino.0.to_ne_bytes());
        record[8..16].copy_from_slice(&next.to_ne_bytes());
        record[16..18].copy_from_slice(&(len as u16).to_ne_bytes());
        record[18] = kind as u8;
        record[HEADER..HEADER + name.len()].copy_from_slice(name);
        self.1 += len;
        true
    }
}

impl<S: System> Library<S> {
    /// Whether `descriptor` is likely to be a directory whose listing can be served.
    pub fn is_directory(&self, descriptor: BorrowedFd<'_>) -> bool {
        matches!(self.target(descriptor), Some(Target::Directory))
    }

    /// Fills `buffer`, which has room for a name, from `position` on. Returns the bytes, of which there are none
    /// at the end.
    pub fn list(&self, from: BorrowedFd<'_>, position: u64, buffer: &mut [u8]) -> Answer<usize> {
        let answer = self.with_spot((Path { from, bytes: b"." }, Aim::Change), |loan, spot| {
            let (dir, mut records) = (&spot.dir, Records(buffer, 0));
            let shown = |ino| match ino == loan.root.ino() {
                true => Ino(loan.terms.dir),
                false => Boundary::shown_ino(loan.boundary.number, ino),
            };
            let stat = loan.volume.stat(&dir.handle);
            let parent = if dir.is_root {
                Ino(loan.terms.parent)
            } else {
                shown(stat.parent)
            };
            // One that has been removed has not even these.
            let dots = [(&b"."[..], shown(stat.ino), 1), (b"..", parent, DOTS)];
            for (name, ino, next) in dots
                .into_iter()
                .filter(|&(_, _, next)| position < next && stat.nlink != 0)
            {
                records.add(name, (ino, Kind::Directory), next);
            }
            let from = if position <= DOTS { 0 } else { position };
            loan.volume.read_dir(&dir.handle, from, |entry| {
                records.add(entry.name, (shown(entry.ino), entry.kind), entry.cookie + 1)
            })?;
            loan.accessed(&dir.handle, spot.context.flags);
            Ok(records.1)
        });
        answer.filter(Result::is_ok)
    }
}
