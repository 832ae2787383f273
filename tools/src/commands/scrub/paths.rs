// SPDX-License-Identifier: GPL-2.0

//! Finds paths for inode numbers.
//!
//! It does not walk the mount with `readdir`: a call that meets damage can make the mount read-only, or
//! stop the machine.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::File;

use pmfs_core::scrub::{Listing, Named};
use pmfs_core::Ino;
use zerocopy::FromZeros as _;

use crate::sys;

/// How often a list that breaks off is read again, in case it was only changing.
const TRIES: u32 = 4;

/// Gives `visit` the names that can be reached in `dir`, some perhaps again. Returns the directory's
/// number, for which 0 asks for the root.
fn list(mount: &File, (coffer, dir): (u64, u64), mut visit: impl FnMut(u64, &Named)) -> u64 {
    let mut listing = Listing::new_zeroed();
    for _ in 0..TRIES {
        listing.zero();
        (listing.coffer, listing.dir) = (coffer, dir);
        while sys::list_for_scrub(mount, &mut listing).is_ok() && !listing.names().is_empty() {
            listing
                .names()
                .iter()
                .for_each(|named| visit(listing.dir, named));
        }
        if listing.is_broken == 0 {
            break;
        }
    }
    listing.dir
}

/// A path for each of `wanted` that has one, from the root of the mounted volume or of `coffer`.
pub fn find(
    mount: &File,
    coffer: Option<Ino>,
    mut wanted: BTreeSet<Ino>,
) -> BTreeMap<Ino, Vec<u8>> {
    let (coffer, all) = (coffer.unwrap_or_default().0, wanted.clone());
    // The first name of each directory and of each wanted inode, and the directory that has it.
    let mut names = HashMap::<u64, (u64, Vec<u8>)>::new();
    let (mut queue, mut root) = (VecDeque::from([0]), None);
    while let Some(dir) = queue.pop_front().filter(|_| !wanted.is_empty()) {
        let listed = list(mount, (coffer, dir), |dir, named| {
            let is_directory = named.is_directory != 0;
            let is_new = named.ino != *root.get_or_insert(dir)
                && named.ino != 0
                && !names.contains_key(&named.ino);
            if is_new && (wanted.remove(&Ino(named.ino)) || is_directory) {
                names.insert(named.ino, (dir, named.name().to_vec()));
                queue.extend(is_directory.then_some(named.ino));
            }
        });
        wanted.remove(&Ino(*root.get_or_insert(listed)));
    }
    let path = |ino: Ino| {
        let (mut parts, mut at) = (Vec::new(), ino.0);
        while Some(at) != root {
            let (dir, name) = names.get(&at)?;
            parts.push([b"/", &name[..]].concat());
            at = *dir;
        }
        parts.reverse();
        Some((
            ino,
            if parts.is_empty() {
                b"/".to_vec()
            } else {
                parts.concat()
            },
        ))
    };
    all.into_iter().filter_map(path).collect()
}
