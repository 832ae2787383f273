// SPDX-License-Identifier: GPL-2.0

//! Whether two trees are the same.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::format::layout::PAGE;

use super::{Id, Model, Node};
use crate::script::STAGING;
use crate::sim::MARKER;

/// How much of an inode is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All of it.
    Full,
    /// Not the times, owners and flags, which a real kernel chooses for itself.
    SystemCalls,
}

/// The contents that each byte of a page may be taken from. They can be many, and the first mostly fits.
pub type Versions<'a> = Box<dyn Iterator<Item = Arc<[u8]>> + 'a>;

/// Gives those for a file and the index of a page.
pub type Sources<'a> = &'a dyn Fn(Id, u64) -> Versions<'a>;

struct Comparison<'a> {
    expected: &'a Model,
    found: &'a Model,
    detail: Detail,
    sources: Sources<'a>,
    /// The inodes that have been paired, from each side.
    pairs: [BTreeMap<Id, Id>; 2],
}

fn same<T: PartialEq + Debug>(what: &str, expected: T, found: T) -> Result<()> {
    ensure!(expected == found, "{what}: {found:?}, not {expected:?}");
    Ok(())
}

impl Model {
    /// Checks that `found` is this tree.
    pub fn compare<'a>(
        &'a self,
        found: &'a Self,
        detail: Detail,
        sources: Sources<'a>,
    ) -> Result<()> {
        same("label", &self.label, &found.label)?;
        same("size in pages", self.pages.or(found.pages), found.pages)?;
        same("limit", self.limit, found.limit)?;
        same("count of errors", self.errors, found.errors)?;
        let mut comparison = Comparison {
            expected: self,
            found,
            detail,
            sources,
            pairs: Default::default(),
        };
        comparison.inodes(self.root, found.root)?;
        for (name, &id) in &found.open {
            let expected = *self.open.get(name).context("an extra open file")?;
            comparison.inodes(expected, id).context(name.clone())?;
        }
        Ok(())
    }

    /// Checks that `found` is this tree, to the last byte.
    pub fn equals(&self, found: &Self) -> Result<()> {
        self.compare(found, Detail::Full, &|id, index| {
            Box::new(std::iter::once(self.node(id).data.page(index)))
        })
    }
}

impl Comparison<'_> {
    fn inodes(&mut self, expected_id: Id, found_id: Id) -> Result<()> {
        let earlier = [
            self.pairs[0].insert(expected_id, found_id),
            self.pairs[1].insert(found_id, expected_id),
        ];
        if earlier != [None, None] {
            let linked_alike = earlier == [Some(found_id), Some(expected_id)];
            ensure!(linked_alike, "it shares its inode with the wrong names");
            return Ok(());
        }
        let (expected, found) = (self.expected.node(expected_id), self.found.node(found_id));
        same("type", expected.kind, found.kind)?;
        if !expected.names.keys().eq(found.names.keys()) {
            let lacks = |one: &Node, other: &Node| {
                let mut names = other.names.keys();
                names.find(|name| !one.names.contains_key(*name)).cloned()
            };
            let (missing, extra) = (lacks(found, expected), lacks(expected, found));
            bail!("missing name: {missing:?}, extra name: {extra:?}");
        }
        same("size", expected.data.size, found.data.size)?;
        same("device number", expected.rdev, found.rdev)?;
        if self.detail == Detail::Full {
            same("attributes", expected.attrs, found.attrs)?;
            same("birth time", expected.born, found.born)?;
        } else if expected.target.is_empty() && expected.kind != pmfs_core::Kind::CharDevice {
            same("mode", expected.attrs.permissions, found.attrs.permissions)?;
        }
        ensure!(expected.target == found.target, "the target differs");
        ensure!(
            expected.xattrs == found.xattrs,
            "extended attributes differ"
        );
        for ((name, &(one, _)), &(other, _)) in expected.names.iter().zip(found.names.values()) {
            if name != STAGING {
                self.inodes(one, other).with_context(|| name.clone())?;
            }
        }
        self.contents(expected_id, expected, found)
    }

    fn contents(&self, id: Id, expected: &Node, found: &Node) -> Result<()> {
        let (ours, theirs) = (&expected.data.pages, &found.data.pages);
        let extra = theirs.keys().filter(|index| !ours.contains_key(index));
        for &index in ours.keys().chain(extra) {
            if !expected.vague {
                ensure!(theirs.contains_key(&index), "page {index} is a hole");
                // A call that was cut may leave further pages past the end.
                let allowed = ours.contains_key(&index) || index * PAGE >= expected.data.size;
                ensure!(allowed, "page {index} is allocated, not a hole");
            }
            let found = found.data.page(index);
            if (self.sources)(id, index).any(|source| source == found) {
                continue;
            }
            let mut sources = Vec::from_iter((self.sources)(id, index));
            sources.dedup_by(|one, other| Arc::ptr_eq(one, other));
            let within = expected.data.size.saturating_sub(index * PAGE).min(PAGE) as usize;
            let explained = |at: usize| sources.iter().any(|source| source[at] == found[at]);
            if let Some(at) = (0..within).find(|&at| !explained(at)) {
                let (pos, byte) = (index * PAGE + at as u64, found[at]);
                ensure!(byte != MARKER, "byte {pos} is a stale one from the device");
                bail!("byte {pos} is {byte:#x}, not {:#x}", sources[0][at]);
            }
        }
        Ok(())
    }
}
