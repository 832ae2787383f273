// SPDX-License-Identifier: GPL-2.0

//! Adds and removes names of inodes that exist.

use super::locked::Locked;
use crate::queue::Record;
use crate::space::Need;
use crate::{Error, Handle, Kind, Media, Platform, Result, Time, Volume, MAX_LINKS};

impl<M: Media, P: Platform> Volume<M, P> {
    /// Names `inode`, which is not a directory, `name` in `dir`.
    pub fn link(&self, dir: &Handle<P>, name: &[u8], inode: &Handle<P>, now: Time) -> Result {
        let (dir, name, node) = (dir.directory()?, self.new_name(name)?, &inode.node);
        if node.kind == Kind::Directory {
            return Err(Error::IsDirectory);
        }
        self.allocating(|| {
            let mut locked = Locked::<P, 2>::new([dir, node]);
            let dir_state = locked.state(dir)?;
            self.keep_table_up(dir, dir_state)?;
            let list = self.list(dir.ino, &dir_state.inode);
            let search = self.vacancy(dir_state, &list, name, node.kind)?;
            if locked.state(node)?.links >= MAX_LINKS {
                return Err(Error::TooManyLinks.into());
            }
            let target = (node.ino, node.kind);
            let new_entry = self.new_entry(&list, name, search, target, Need::Growth)?;

            let mut entry = self.enter(false)?;
            let [owner, _] = locked.join(&mut entry, [dir, node]);
            let splice = new_entry.keep();
            entry.push(Record::Splice(owner, splice));
            drop(entry);

            let state = locked.state(node)?;
            state.gain_name(dir.ino);
            state.inode.attrs.ctime = now;
            let _changing = dir.changing();
            self.splice(&splice);
            let dir_state = locked.state(dir)?;
            dir_state.gain_entry(node.kind);
            dir_state.inode.attrs.modified(now);
            self.grow_table(dir, dir_state);
            Ok(())
        })
    }

    /// Removes `name`, which names `inode`, from `dir`. A directory must be empty. The inode
    /// lives on until its last handle is released. This needs no space and no memory.
    pub fn unlink(&self, dir: &Handle<P>, name: &[u8], inode: &Handle<P>, now: Time) -> Result {
        let (dir, name, node) = (dir.directory()?, self.name(name)?, &inode.node);
        self.change(|| {
            let mut locked = Locked::<P, 2>::new([dir, node]);
            let list = self.list(dir.ino, &locked.state(dir)?.inode);
            let splice = list.removal(name, list.expect(name, node.ino)?)?;
            locked.state(node)?.check_removable(node.ino)?;

            let mut entry = self.enter(false)?;
            let [owner, _] = locked.join(&mut entry, [dir, node]);
            entry.push(Record::Splice(owner, splice));
            drop(entry);

            let state = locked.state(node)?;
            state.lose_name();
            state.inode.attrs.ctime = now;
            let _changing = dir.changing();
            self.splice(&splice);
            let dir_state = locked.state(dir)?;
            dir_state.lose_entry(node.kind);
            dir_state.inode.attrs.modified(now);
            self.shrink_table(dir, dir_state);
            Ok(())
        })
    }
}
