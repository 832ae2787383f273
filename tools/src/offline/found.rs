// SPDX-License-Identifier: GPL-2.0

//! An inode as users see it, for reading. A coffer is a directory like any other.

use pmfs_core::host::Host;
use pmfs_core::{Error, Extent, Ino, Kind, PageIndex, Stat};
use pmfs_posix::{Node, Tree};

use super::Resolve;
use crate::disk::Disk;

/// An extended attribute's name and value.
type Xattr = (Vec<u8>, Vec<u8>);

/// To a reader it is all one whether damage lies in a coffer.
fn cause(error: pmfs_posix::Error) -> Error {
    match error {
        pmfs_posix::Error::Core(error) | pmfs_posix::Error::Contained { error, .. } => error,
        _ => Error::Invalid,
    }
}

pub struct Found<'a>(Node<'a, &'a Disk, Host>);

impl<'a> Found<'a> {
    pub(super) fn root(tree: &'a Tree<&'a Disk, Host>) -> Result<Self, Error> {
        tree.root().map(Self).map_err(cause)
    }

    pub fn ino(&self) -> Ino {
        self.0.ino()
    }

    pub fn kind(&self) -> Kind {
        self.0.kind()
    }

    pub fn stat(&self) -> Stat {
        self.0.stat()
    }

    /// The size of the file system, which only a file that shares can exceed.
    pub fn device_pages(&self) -> u64 {
        self.0.tree().outer().volume.superblock().pages.get()
    }

    pub fn child(&self, name: &[u8]) -> Result<Self, Error> {
        self.0.child(name).map(Self).map_err(cause)
    }

    /// A directory's names, sorted, and the error that cut the listing short, if one did.
    pub fn names(&self) -> (Vec<Vec<u8>>, Result<(), Error>) {
        let mut names = Vec::new();
        let result = self.0.list(0, |entry| {
            names.push(entry.name.to_vec());
            true
        });
        names.sort_unstable();
        (names, result.map_err(cause))
    }

    pub fn target(&self) -> Result<Vec<u8>, Error> {
        self.0.target().map_err(cause)
    }

    pub fn xattrs(&self) -> Result<Vec<Xattr>, Error> {
        self.0.xattrs().map_err(cause)
    }

    pub fn extent(&self, index: PageIndex, most: u64) -> Result<Extent, Error> {
        self.0.extent(index, most).map_err(cause)
    }

    /// Reads from `pos` into `buffer`, and returns what was read.
    pub fn read<'b>(&self, pos: u64, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let len = self.0.read(pos, buffer.len(), &mut &mut *buffer);
        Ok(&buffer[..len.map_err(cause)?])
    }
}

impl Resolve for Found<'_> {
    fn top(&self) -> Result<Self, Error> {
        Self::root(self.0.tree())
    }

    fn step(&self, name: &[u8]) -> Result<Self, Error> {
        self.child(name)
    }

    fn is(&self, kind: Kind) -> bool {
        self.kind() == kind
    }

    fn leads_to(&self) -> Result<Vec<u8>, Error> {
        self.target()
    }
}
