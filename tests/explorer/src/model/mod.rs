// SPDX-License-Identifier: GPL-2.0

//! What the file system should do, in maps and vectors. It shares only value types with the core.

mod apply;
mod compare;
mod data;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::Arc;

use pmfs_core::{Attrs, Error, Kind, Time, MAX_NAME};

pub use compare::{Detail, Sources, Versions};
pub use data::{touched, Data, Page, ZEROS};

use crate::script::is_descriptor;
use crate::tag::Tag;

/// Tells the inodes of one model apart.
pub type Id = u64;

/// Counts the calls that a model has taken.
pub type Moment = usize;

/// An inode.
#[derive(Clone, Default)]
pub struct Node {
    /// Its type.
    pub kind: Kind,
    /// What callers set.
    pub attrs: Attrs,
    /// When it was made.
    pub born: Time,
    /// A device node's number.
    pub rdev: u32,
    /// A symlink's target.
    pub target: Vec<u8>,
    /// Its extended attributes.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// A directory's names, each with the moment at which it was given.
    pub names: BTreeMap<String, (Id, Moment)>,
    /// A file's contents.
    pub data: Data,
    /// It has never had a name, so it may be given one.
    pub unnamed: bool,
    /// It is not known which of the file's pages of zeros are holes.
    pub vague: bool,
    /// The last change that `fsync` must keep.
    pub changed: Moment,
    /// The last change that `fdatasync` must keep: to its names, its size or its set of pages.
    pub reshaped: Moment,
}

/// A whole file system.
#[derive(Clone, Default)]
pub struct Model {
    /// The inodes, of which some may be unreachable.
    pub nodes: BTreeMap<Id, Arc<Node>>,
    /// The root directory.
    pub root: Id,
    /// The open files.
    pub open: BTreeMap<String, Id>,
    /// The superblock's label.
    pub label: Vec<u8>,
    /// The superblock's size, if the model knows what device it is on.
    pub pages: Option<u64>,
    /// If it has quotas, the limit of [`Tag::LIMITED_USER`]. fsck's walk is the judge of the use.
    pub limit: Option<u64>,
    /// The superblock's count of errors.
    pub errors: u64,
    /// The last call.
    pub now: Moment,
}

/// Why a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The VFS would not pass it on.
    ByVfs,
    /// The core must give this error.
    ByCore(Error),
}

/// What must survive a power cut once a call has returned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Promise {
    /// Every call up to this one.
    pub up_to: Moment,
    /// And the bytes that this file holds now, even where later calls wrote them.
    pub bytes_of: Option<Id>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::ByCore(error)
    }
}

impl Model {
    /// What mkfs makes with `tag`.
    pub fn empty(tag: Tag) -> Self {
        let mut model = Self::default();
        model.root = model.add(Kind::Directory, tag);
        model
    }

    /// What a coffer holds that is made with `tag`.
    pub fn empty_coffer(tag: Tag) -> Self {
        let mut model = Self::empty(tag);
        model.node_mut(model.root).attrs = Attrs::new(0o700, tag.now());
        model
    }

    /// The inode `id`.
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[&id]
    }

    /// The inode at `path`.
    pub fn resolve(&self, path: &str) -> Result<Id, Refusal> {
        path.split('/').try_fold(self.root, |dir, name| match name {
            "." => Ok(dir),
            _ if is_descriptor(name) => self.open.get(name).copied().ok_or(Refusal::ByVfs),
            _ => self.child(dir, name)?.ok_or(Error::NotFound.into()),
        })
    }

    /// Every path with its inode. A directory comes before what it holds.
    pub fn paths(&self) -> Vec<(String, Id)> {
        let mut paths = vec![(".".to_owned(), self.root)];
        let mut next = 0;
        while let Some((dir, id)) = paths.get(next).cloned() {
            let prefix = if next == 0 { String::new() } else { dir + "/" };
            let names = self.node(id).names.iter();
            paths.extend(names.map(|(name, &(child, _))| (format!("{prefix}{name}"), child)));
            next += 1;
        }
        paths
    }

    fn child(&self, dir: Id, name: &str) -> Result<Option<Id>, Refusal> {
        if self.node(dir).kind != Kind::Directory || name == "." || is_descriptor(name) {
            Err(Refusal::ByVfs)
        } else if name.len() > MAX_NAME {
            Err(Error::NameTooLong.into())
        } else {
            Ok(self.node(dir).names.get(name).map(|&(id, _)| id))
        }
    }

    /// The moment since which every path from `dir` down to `id` has stood, if there is any.
    fn reachable_since(&self, dir: Id, id: Id) -> Option<Moment> {
        if dir == id {
            return Some(0);
        }
        let children = self.node(dir).names.values();
        children
            .filter_map(|&(child, since)| Some(self.reachable_since(child, id)?.max(since)))
            .max()
    }

    fn add(&mut self, kind: Kind, tag: Tag) -> Id {
        let node = Node {
            kind,
            attrs: tag.attrs(),
            born: tag.now(),
            rdev: tag.rdev(kind),
            changed: self.now,
            reshaped: self.now,
            ..Node::default()
        };
        self.nodes.insert(tag.0.into(), Arc::new(node));
        tag.0.into()
    }

    /// The inode `id`, which no other model then shares.
    pub fn node_mut(&mut self, id: Id) -> &mut Node {
        Arc::make_mut(self.nodes.get_mut(&id).expect("inodes are never dropped"))
    }

    /// The inode `id`, with its `ctime` set for a change that the call `tag` makes.
    fn change(&mut self, id: Id, tag: Tag) -> &mut Node {
        let now = self.now;
        let node = self.node_mut(id);
        node.attrs.ctime = tag.now();
        node.changed = now;
        node
    }
}
