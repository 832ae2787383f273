// SPDX-License-Identifier: GPL-2.0

//! Reads a mounted volume into a [`Model`], and checks that its ways of answering agree.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Ino, Kind, PageIndex, Peek, QuotaKind, Stat, MAX_FILE_SIZE, MAX_TARGET};

use crate::driver::{Driver, Held};
use crate::model::{Data, Id, Model, Node, Page, ZEROS};
use crate::script::{bytes_of, name_of};
use crate::sim::MARKER;
use crate::tag::Tag;

/// Keeps the ids that are made from inode numbers apart from those that are made from tags.
const SURVEYED: Id = 1 << 63;

struct Survey<'a> {
    driver: &'a Driver,
    model: Model,
    /// For each inode but the directories, `st_nlink` less the names that have been seen.
    names_due: BTreeMap<Id, i64>,
}

/// Everything that `driver` can reach.
pub fn survey(driver: &Driver) -> Result<Model> {
    let mut survey = Survey {
        driver,
        model: Model::default(),
        names_due: BTreeMap::new(),
    };
    let root = driver.resolve(".")?;
    survey.model.root = survey.inode(&root, Some(root.ino()))?;
    for (name, file) in &driver.open {
        let id = survey.inode(file, None).with_context(|| name.clone())?;
        survey.model.open.insert(name.clone(), id);
    }
    for (id, due) in survey.names_due {
        let ino = id - SURVEYED;
        ensure!(due == 0, "the link count of inode {ino} is out by {due}");
    }
    survey.model.label = driver.core.superblock().label().to_vec();
    survey.model.pages = Some(driver.core.superblock().pages.get());
    if driver.core.has_quotas() {
        let [_, inodes] = driver.core.quota(QuotaKind::User, Tag::LIMITED_USER)?;
        survey.model.limit = Some(inodes.hard);
    }
    survey.model.errors = driver.core.errors()?.count.get();
    Ok(survey.model)
}

impl Survey<'_> {
    /// Reads `inode`, which has a name in `parent` or else is open.
    fn inode(&mut self, inode: &Held, parent: Option<Ino>) -> Result<Id> {
        let core = &self.driver.core;
        let stat = core.stat(inode);
        let id = stat.ino.0 + SURVEYED;
        let known = self.model.nodes.contains_key(&id);
        if stat.kind != Kind::Directory {
            let due = self.names_due.entry(id).or_insert(stat.nlink.into());
            *due -= i64::from(parent.is_some());
        } else if let Some(parent) = parent {
            ensure!(!known, "the directory has two names");
            ensure!(stat.parent == parent, "the directory's parent is wrong");
        }
        if known {
            return Ok(id);
        }
        let mut node = Node {
            kind: stat.kind,
            attrs: stat.attrs,
            born: stat.btime,
            rdev: stat.rdev,
            xattrs: core.with_xattrs(inode, |xattrs| {
                let owned = xattrs.map(|(name, value)| (name.to_vec(), value.to_vec()));
                owned.collect()
            })?,
            ..Node::default()
        };
        ensure!(stat.has_xattrs != node.xattrs.is_empty(), "{stat:?}");
        let mut stored = 0;
        for (name, value) in &node.xattrs {
            let agrees = core.with_xattr(inode, name, |found| found == Some(value))?;
            ensure!(agrees, "an attribute differs from its listing");
            stored += 4 + name.len() + value.len();
        }
        ensure!(stat.xattr_bytes as usize == stored, "{stat:?}");
        // Holds the place, so that a cycle is an error and not endless.
        self.model.nodes.insert(id, Arc::default());
        match stat.kind {
            Kind::Directory if parent.is_some() => self.directory(inode, &stat, &mut node)?,
            Kind::File => node.data = self.contents(inode, &stat)?,
            Kind::Symlink => {
                let mut target = [0; MAX_TARGET];
                let len = core.read_link(inode, &mut target)?;
                ensure!(stat.size == len as u64, "the size is not the target's");
                node.target = target[..len].to_vec();
            }
            _ => ensure!(stat.size == 0, "its size is {}", stat.size),
        }
        // Pages past the end may be those of a shrink that has yet to finish.
        let end = node.data.size.div_ceil(PAGE);
        node.vague =
            node.data.pages.range(end..).next().is_some() || node.attrs.extent_hint().is_some();
        self.model.nodes.insert(id, Arc::new(node));
        Ok(id)
    }

    /// Lists `dir` a few names at a time, as a program with a small buffer would.
    fn list(&self, dir: &Held) -> Result<Vec<(String, Ino, Kind)>> {
        const AT_ONCE: usize = 7;
        let (mut listing, mut from, mut rising) = (Vec::new(), 0, true);
        loop {
            let full = listing.len() + AT_ONCE;
            self.driver.core.read_dir(dir, from, |entry| {
                rising &= entry.cookie >= from;
                from = entry.cookie + 1;
                let name = name_of(entry.name);
                listing.push((name, entry.ino, entry.kind));
                listing.len() < full
            })?;
            ensure!(rising, "the positions in the listing do not rise");
            if listing.len() < full {
                return Ok(listing);
            }
        }
    }

    fn directory(&mut self, dir: &Held, stat: &Stat, node: &mut Node) -> Result<()> {
        let driver = self.driver;
        let listing = self.list(dir)?;
        let subdirs = listing.iter().filter(|(.., kind)| *kind == Kind::Directory);
        let counted = (listing.len() as u64, 2 + subdirs.count() as u32);
        let stated = (stat.size, stat.nlink);
        ensure!(
            stated == counted,
            "size and nlink {stated:?}, not {counted:?}"
        );
        let absent = driver.core.peek(dir, b"never a name");
        ensure!(matches!(absent, Peek::Absent), "peek finds no absent name");
        for (name, ino, kind) in listing {
            let id = self.entry(dir, &bytes_of(&name), ino, kind);
            let id = id.with_context(|| name.clone())?;
            ensure!(
                node.names.insert(name, (id, 0)).is_none(),
                "a repeated name"
            );
        }
        Ok(())
    }

    fn entry(&mut self, dir: &Held, name: &[u8], ino: Ino, kind: Kind) -> Result<Id> {
        let (driver, core) = (self.driver, &self.driver.core);
        // Before the lookup, while the inode may be on the device alone.
        let (peeked, exists) = (core.peek(dir, name), core.peek_exists(dir, name));
        let child = driver.hold(core.lookup(dir, name))?;
        let stat = core.stat(&child);
        ensure!(
            (stat.ino, stat.kind) == (ino, kind),
            "lookup and listing differ"
        );
        let agrees = matches!(peeked, Peek::Found(peeked) | Peek::InUse(peeked) if peeked == stat);
        ensure!(agrees && exists == Some(true), "peek and lookup differ");
        let by_handle = driver.hold(core.open(ino, Some(stat.generation)));
        ensure!(by_handle?.ino() == ino, "its file handle opens another");
        self.inode(&child, Some(dir.ino()))
    }

    fn contents(&self, file: &Held, stat: &Stat) -> Result<Data> {
        let end = MAX_FILE_SIZE.div_ceil(PAGE);
        let mut data = Data {
            size: stat.size,
            ..Data::default()
        };
        let mut index = 0;
        while index < end {
            let extent = self
                .driver
                .core
                .extent(file, PageIndex(index), end - index)?;
            if extent.at.is_none() {
                ensure!(self.page(file, stat, index)? == *ZEROS, "a hole has data");
            } else {
                for index in index..index + extent.pages {
                    let (since, bytes) = (Tag::default(), self.page(file, stat, index)?);
                    data.pages.insert(index, Page { since, bytes });
                }
            }
            index += extent.pages;
        }
        let owned = data.pages.len() as u64 - u64::from(stat.cell_bytes != 0);
        ensure!(stat.pages >= owned, "{owned} pages count as {}", stat.pages);
        Ok(data)
    }

    fn page(&self, file: &Held, stat: &Stat, index: u64) -> Result<Arc<[u8]>> {
        let mut bytes = [MARKER; PAGE as usize];
        let (core, pos) = (&self.driver.core, index * PAGE);
        let len = core.read(file, pos, bytes.len(), &mut bytes.as_mut_slice())?;
        let due = stat.size.saturating_sub(pos).min(PAGE);
        ensure!(len as u64 == due, "read {len} bytes at {pos}, not {due}");
        bytes[len..].fill(0);
        Ok(if bytes == **ZEROS {
            ZEROS.clone()
        } else {
            bytes.into()
        })
    }
}
