// SPDX-License-Identifier: GPL-2.0

//! Turns the text of an ACL into the attribute that the kernel takes.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{bail, ensure, Context as _, Result};

use crate::output::Escaped;

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NO_ID: u32 = u32::MAX;

/// The bits of `rwx` by tag and id, which is the order that the kernel wants.
pub struct Acl(BTreeMap<(u16, u32), u16>);

/// This machine's numbers for the names that have been looked up.
#[derive(Default)]
pub struct Accounts(BTreeMap<(&'static str, String), u32>);

impl Accounts {
    /// GNU tar gives only the name if there is one, and looks it up when it extracts.
    fn id(&mut self, database: &'static str, name: &str) -> Result<u32> {
        let key = (database, name.to_owned());
        if let Some(id) = name.parse().ok().or(self.0.get(&key).copied()) {
            return Ok(id);
        }
        let found = Command::new("getent").args(["--", database, name]).output();
        let line = found.context("cannot run getent")?.stdout;
        let id = String::from_utf8_lossy(&line)
            .split(':')
            .nth(2)
            .map(str::parse);
        let Some(Ok(id)) = id else {
            bail!(
                "this machine has no number for '{}'; make the archive with --xattrs",
                Escaped(name.as_bytes())
            );
        };
        self.0.insert(key, id);
        Ok(id)
    }
}

impl Acl {
    /// Entries are `TAG:NAME:rwx`, to which bsdtar and star add `:ID`.
    pub fn parse(text: &[u8], accounts: &mut Accounts) -> Result<Self> {
        let lines = std::str::from_utf8(text)?.lines();
        let entries = lines.flat_map(|line| line.split('#').next().unwrap_or(line).split(','));
        let mut acl = Vec::new();
        for entry in entries.map(str::trim).filter(|entry| !entry.is_empty()) {
            let malformed = || format!("'{}' is no entry", Escaped(entry.as_bytes()));
            let (tag, name, letters) = match entry.split(':').collect::<Vec<_>>()[..] {
                [tag, name, letters] | [tag, _, letters, name] => (tag, name, letters),
                [tag, letters] => (tag, "", letters),
                _ => bail!(malformed()),
            };
            let who = match (tag, name) {
                ("user" | "u", "") => (OWNER, NO_ID),
                ("user" | "u", _) => (USER, accounts.id("passwd", name)?),
                ("group" | "g", "") => (OWNING_GROUP, NO_ID),
                ("group" | "g", _) => (GROUP, accounts.id("group", name)?),
                ("mask" | "m", "") => (MASK, NO_ID),
                ("other" | "o", "") => (OTHER, NO_ID),
                _ => bail!(malformed()),
            };
            let bit = |letter| "-xw r".find(letter).filter(|_| letter != ' ');
            let bits = letters
                .chars()
                .try_fold(0, |bits, it| Some(bits | bit(it)? as u16));
            acl.push((who, bits.with_context(malformed)?));
        }
        Self::checked(acl)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let entries = bytes.strip_prefix(&VERSION.to_le_bytes());
        let entries = entries.filter(|it| it.len() % 8 == 0);
        let entries = entries.context("it is malformed")?.chunks(8).map(|it| {
            let [tag, bits] = [0, 2].map(|at| u16::from_le_bytes([it[at], it[at + 1]]));
            let id = u32::from_le_bytes([it[4], it[5], it[6], it[7]]);
            let is_named = matches!(tag, USER | GROUP);
            ((tag, if is_named { id } else { NO_ID }), bits)
        });
        Self::checked(entries.collect())
    }

    fn checked(entries: Vec<((u16, u32), u16)>) -> Result<Self> {
        let (count, acl) = (entries.len(), Self(entries.into_iter().collect()));
        let is_valid = |(&(tag, id), &bits): (&(u16, u32), &u16)| match tag {
            USER | GROUP => id != NO_ID && bits <= 7 && acl.bits(MASK).is_some(),
            _ => matches!(tag, OWNER | OWNING_GROUP | MASK | OTHER) && bits <= 7,
        };
        let has_all = [OWNER, OWNING_GROUP, OTHER].map(|tag| acl.bits(tag).is_some()) == [true; 3];
        ensure!(
            has_all && count == acl.0.len() && acl.0.iter().all(is_valid),
            "an entry is missing, repeated or invalid"
        );
        Ok(acl)
    }

    fn bits(&self, tag: u16) -> Option<u16> {
        self.0.get(&(tag, NO_ID)).copied()
    }

    /// The low nine bits of the mode that goes with it.
    pub fn mode(&self) -> u16 {
        let group = self.bits(MASK).or(self.bits(OWNING_GROUP));
        let classes = [self.bits(OWNER), group, self.bits(OTHER)];
        classes
            .iter()
            .fold(0, |mode, bits| (mode << 3) | bits.unwrap_or(0))
    }

    /// Whether it says more than its mode.
    pub fn is_extended(&self) -> bool {
        self.bits(MASK).is_some()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = VERSION.to_le_bytes().to_vec();
        for (&(tag, id), &bits) in &self.0 {
            bytes.extend([tag, bits].map(u16::to_le_bytes).concat());
            bytes.extend(id.to_le_bytes());
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<u8>> {
        Acl::parse(text.as_bytes(), &mut Accounts::default()).map(|acl| acl.encode())
    }

    #[test]
    fn each_tar_writes_the_same_acl_its_own_way() {
        let gnu =
            parse("user::rw-\nuser:root:rwx\t#effective:r--\ngroup::---\nmask::r--\nother::--x\n");
        let bsd = parse("user::rw-,group::---,other::--x,user:unknown here:rwx:0,mask::r--");
        let bytes = gnu.unwrap();
        assert_eq!(bytes, bsd.unwrap());
        assert_eq!(bytes[12..20], [2, 0, 7, 0, 0, 0, 0, 0]);
        assert_eq!(Acl::decode(&bytes).unwrap().mode(), 0o641);
    }

    #[test]
    fn an_acl_that_the_kernel_would_refuse_is_refused() {
        for wrong in ["u:1:r", "u::r", "m:1:r", "m::q", "m::r,u:no such user:r"] {
            assert!(
                parse(&format!("u::r,g::r,o::r,{wrong}")).is_err(),
                "{wrong}"
            );
        }
        assert!(parse("u::r,g::r").is_err());
    }
}
