// SPDX-License-Identifier: GPL-2.0

//! The names of a package mirror: 20 to 100 bytes, spread alike however many there are.

/// How many calls of each kind are priced, at every size.
pub const PROBES: usize = 10_000;

/// Returns name `number` of a family. No two are the same.
pub fn name(family: char, number: usize) -> String {
    let len = 20 + number % 81;
    format!("{:x<len$}", format!("{family}{number}-"))
}

/// Returns a name that stays in the mirror.
pub fn resident(number: usize) -> String {
    name('r', number)
}

/// Returns the names of a family that comes and goes.
pub fn probes(family: char) -> Vec<String> {
    (0..PROBES).map(|number| name(family, number)).collect()
}
