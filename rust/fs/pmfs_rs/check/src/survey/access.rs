// SPDX-License-Identifier: GPL-2.0

//! Closes the inodes of which the walk cannot tell who may use them.
//!
//! The change that is lost may have been a chmod, a chown, an entry of an ACL that denied
//! somebody, or a security label. Only a file that nobody can use is sure to be no more open than
//! it was.

use pmfs_core::format::xattrs::Xattrs;
use pmfs_core::{Attrs, Kind, Media, Offset};

use super::{Health, NodeId, Subject, Survey, ROOT};
use crate::Problem;

/// Whether an attribute of this name has no say in who may do what.
fn is_inert(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name.starts_with(b"trusted.")
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn close_doubtful(&mut self) {
        for id in std::mem::take(&mut self.doubtful) {
            // A symlink's mode and owner grant nothing, and an orphan is about to be freed.
            let node = self.nodes[id];
            if !self.is_recovered() || node.kind == Kind::Symlink || node.names == 0 {
                continue;
            }
            // Nor do those of a vault or a nested root, for which the coffer's directory stands.
            match self.is_in_a_coffer() {
                true if id != ROOT => self.close_in_a_coffer(id),
                false if !self.coffers.vaults.contains_key(&id) => self.close(id),
                _ => continue,
            }
            let shows_no_doubt =
                node.health == Health::Sound || self.reader.twins_agree(&self.raw_inode(id));
            self.closed.extend(shows_no_doubt.then_some(id));
        }
    }

    /// There the mode alone has a say.
    fn close_in_a_coffer(&mut self, id: NodeId) {
        let mut inode = self.contents(id, &self.raw_inode(id));
        self.note(
            Problem::CofferAccess,
            self.nodes[id].ino.offset(),
            Subject::Inode(id),
        );
        inode.attrs.permissions = 0;
        self.twins.insert(id, inode);
    }

    fn close(&mut self, id: NodeId) {
        let (node, subject) = (self.nodes[id], Subject::Inode(id));
        let mut inode = self.contents(id, &self.raw_inode(id));
        self.note(Problem::Access, node.ino.offset(), subject).was =
            (node.health != Health::Rebuilt).then_some(inode.attrs);
        inode.attrs = Attrs {
            permissions: 0,
            uid: 0,
            gid: 0,
            ..inode.attrs
        };
        // chattr cannot reach any other type, to set a flag or to clear it.
        if node.health != Health::Sound && matches!(node.kind, Kind::File | Kind::Directory) {
            self.note(Problem::Flags, node.ino.offset(), subject);
            // It forbids all that the append-only flag does too.
            inode.attrs.flags |= Attrs::IMMUTABLE;
        }
        let blob = self.reader.xattrs(inode.xattrs);
        if let Some(blob) = blob.filter(|it| !Xattrs(&it.bytes).all(|(name, _)| is_inert(name))) {
            self.note(Problem::DoubtfulAttributes, inode.xattrs, subject);
            for (class, at) in blob.cells {
                self.space.release_cell(class, at);
            }
            inode.xattrs = Offset::NONE;
        }
        self.twins.insert(id, inode);
    }
}
