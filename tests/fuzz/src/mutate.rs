// SPDX-License-Identifier: GPL-2.0

//! Damage as hardware and stray writes make it: no checksum is put right.

use fastrand::Rng;
use pmfs_check::SECTOR;
use pmfs_core::format::layout::{LINE, PAGE};
use pmfs_core::{Media as _, Offset, Result};

use crate::forge::Forger;
use crate::image::Image;
use crate::parts::Parts;

/// A word of the metadata.
fn any_word(parts: &Parts, rng: &mut Rng) -> Offset {
    let range = parts.ranges[rng.usize(..parts.ranges.len())].clone();
    Offset(rng.u64(range.start.0..range.end.0)).word()
}

/// Does one piece of blind damage to `image`, and says what.
fn scramble(image: &Image, parts: &Parts, rng: &mut Rng) -> Result<String> {
    let at = any_word(parts, rng);
    let len = [8, 8, 8, LINE, LINE, SECTOR, PAGE][rng.usize(..7)];
    let start = at.minus(at.0 % len);
    let mut bytes = vec![0; len as usize];
    let how = match rng.u8(..8) {
        0..=2 => {
            let bit = rng.u32(..64);
            image.store(at, image.load(at)? ^ (1 << bit))?;
            return Ok(format!("flipped bit {bit} at {at:#x}"));
        }
        3 => {
            image.poison(at);
            return Ok(format!("poisoned the sector of {at:#x}"));
        }
        4 => "zeros",
        5 => {
            bytes.fill(0xff);
            "ones"
        }
        6 => {
            rng.fill(&mut bytes);
            "noise"
        }
        _ => {
            let from = any_word(parts, rng);
            image.read(from.minus(from.0 % len), &mut bytes)?;
            "other metadata"
        }
    };
    image.write(start, &bytes)?;
    Ok(format!("wrote {len} bytes of {how} at {start:#x}"))
}

/// One piece of damage.
pub struct Mutation {
    /// What was done.
    pub what: String,
    /// It passes the checksums.
    pub is_forged: bool,
    /// The places that it changes: one, but for a log and for notes.
    pub changes: u32,
}

/// Damages `image` in one to eight places, of which half get the right checksums, and says how.
pub fn mutate(image: &Image, parts: &Parts, rng: &mut Rng) -> Vec<Mutation> {
    let count = [1, 1, 1, 2, 2, 3, 4, 8][rng.usize(..8)];
    let mut done = Vec::new();
    while done.len() < count {
        // An attempt fails if it finds nothing to work on, or what an earlier one has ruined.
        let is_forged = !rng.bool();
        let mut forger = Forger {
            image,
            parts,
            rng,
            changes: 1,
        };
        let what = match is_forged {
            true => forger.forge(),
            false => scramble(image, parts, forger.rng).ok(),
        };
        done.extend(what.map(|what| Mutation {
            what,
            is_forged,
            changes: forger.changes,
        }));
    }
    done
}
