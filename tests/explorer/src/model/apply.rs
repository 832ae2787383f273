// SPDX-License-Identifier: GPL-2.0

//! What each call does to the model.

use pmfs_core::format::layout::PAGE;
use pmfs_core::{Attrs, Cloning, Error, Kind, Shift};
use pmfs_core::{MAX_FILE_SIZE, MAX_NAME, MAX_TARGET, MAX_XATTR_TOTAL, MAX_XATTR_VALUE};

use super::{touched, Id, Model, Page, Promise, Refusal, ZEROS};
use crate::script::{hint_flags, is_descriptor, split, Action, Control, Edit, Move, STAGING};
use crate::tag::Tag;

type Result<T = ()> = std::result::Result<T, Refusal>;

/// A name in a directory, and what it names.
struct Slot<'a> {
    dir: Id,
    name: &'a str,
    inode: Option<Id>,
}

fn require(condition: bool, refusal: impl Into<Refusal>) -> Result {
    condition.then_some(()).ok_or(refusal.into())
}

impl Model {
    /// Makes one call. One that is refused changes nothing but [`now`](Self::now).
    pub fn apply(&mut self, action: &Action, tag: Tag) -> Result<Promise> {
        self.now += 1;
        match action {
            Action::Make { path, kind, len } => self.make(path, *kind, *len, tag)?,
            Action::Link(from, to) => self.link(from, to, tag)?,
            Action::Remove(path) => {
                let slot = self.slot(path)?;
                self.require_empty(slot.inode.ok_or(Error::NotFound)?)?;
                self.set(&slot, None, tag);
            }
            Action::Rename(how, from, to) => self.rename(*how, from, to, tag)?,
            Action::Open(path, name) => {
                require(self.is_free_descriptor(name), Refusal::ByVfs)?;
                let id = self.resolve(path)?;
                self.open.insert(name.clone(), id);
            }
            Action::Close(name) => drop(self.open.remove(name).ok_or(Refusal::ByVfs)?),
            Action::Chmod(path) => self.change(self.resolve(path)?, tag).attrs = tag.attrs(),
            Action::Hint(path, bytes) => self.hint(path, *bytes, tag)?,
            Action::Xattr(path, name, len) => self.set_xattr(path, name, *len, tag)?,
            Action::Edit(edit, path, pos, len) => return self.edit(*edit, path, *pos, *len, tag),
            Action::Shift(how, path, pos, len) => return self.shift(*how, path, *pos, *len, tag),
            Action::Clone(how, from, to, len) => {
                self.require_whole_tail(from, *len)?;
                self.clone_range(*how, from, to, *len, tag)?;
            }
            Action::Snapshot(dir, copy) => self.snapshot(dir, copy, tag)?,
            Action::Truncate(path, size) => return self.truncate(path, *size, tag),
            Action::Fsync(path, data_only) => {
                return Ok(self.fsync(self.resolve(path)?, *data_only))
            }
            Action::Control(Control::Limit) if self.limit.is_none() => {
                return Err(Error::Invalid.into())
            }
            Action::Control(control) => return Ok(self.control(*control, tag)),
        }
        Ok(Promise::default())
    }

    /// Makes one step of a call. The earlier steps of a copy within a file may have moved the end of its source.
    pub fn apply_step(&mut self, action: &Action, tag: Tag) -> Result<Promise> {
        let Action::Clone(Cloning::InOrder, from, to, len) = action else {
            return self.apply(action, tag);
        };
        self.now += 1;
        self.clone_range(Cloning::InOrder, from, to, *len, tag)?;
        Ok(Promise::default())
    }

    fn is_free_descriptor(&self, name: &str) -> bool {
        is_descriptor(name) && !self.open.contains_key(name)
    }

    fn is_dir(&self, id: Id) -> bool {
        self.node(id).kind == Kind::Directory
    }

    fn is_named(&self, id: Id) -> bool {
        self.reachable_since(self.root, id).is_some()
    }

    fn require_empty(&self, id: Id) -> Result {
        require(self.node(id).names.is_empty(), Error::NotEmpty)
    }

    fn slot<'a>(&self, path: &'a str) -> Result<Slot<'a>> {
        let (dir, name) = split(path);
        let dir = self.resolve(dir)?;
        require(!path.starts_with('#') || self.is_named(dir), Refusal::ByVfs)?;
        let inode = self.child(dir, name)?;
        Ok(Slot { dir, name, inode })
    }

    fn free_slot<'a>(&self, path: &'a str) -> Result<Slot<'a>> {
        let slot = self.slot(path)?;
        require(slot.inode.is_none(), Error::Exists)?;
        Ok(slot)
    }

    /// Makes `slot` name `inode`, and stamps all that this touches.
    fn set(&mut self, slot: &Slot, inode: Option<Id>, tag: Tag) {
        for id in [slot.inode, inode].into_iter().flatten() {
            self.change(id, tag);
        }
        let now = self.now;
        let dir = self.change(slot.dir, tag);
        dir.attrs.mtime = tag.now();
        dir.reshaped = now;
        match inode {
            Some(id) => dir.names.insert(slot.name.to_owned(), (id, now)),
            None => dir.names.remove(slot.name),
        };
    }

    fn make(&mut self, path: &str, kind: Kind, len: usize, tag: Tag) -> Result {
        let unnamed = kind == Kind::File && self.is_free_descriptor(path);
        let slot = (!unnamed).then(|| self.free_slot(path)).transpose()?;
        let lengths = match kind {
            Kind::Symlink => 1..=MAX_TARGET,
            _ => 0..=MAX_XATTR_VALUE,
        };
        require(lengths.contains(&len), Refusal::ByVfs)?;
        let id = self.add(kind, tag);
        let node = self.node_mut(id);
        node.unnamed = unnamed;
        if kind == Kind::Symlink {
            node.target = tag.bytes(0, len);
        } else if len > 0 {
            let name = Tag::BIRTH_XATTR.into();
            node.xattrs.insert(name, tag.bytes(0, len));
        }
        match slot {
            Some(slot) => self.set(&slot, Some(id), tag),
            None => drop(self.open.insert(path.to_owned(), id)),
        }
        Ok(())
    }

    fn link(&mut self, from: &str, to: &str, tag: Tag) -> Result {
        let id = self.resolve(from)?;
        let linkable = self.node(id).unnamed || self.is_named(id);
        require(linkable && !self.is_dir(id), Refusal::ByVfs)?;
        self.set(&self.free_slot(to)?, Some(id), tag);
        self.node_mut(id).unnamed = false;
        Ok(())
    }

    fn rename(&mut self, how: Move, from: &str, to: &str, tag: Tag) -> Result {
        let from = self.slot(from)?;
        let to = self.slot(to)?;
        let moved = from.inode.ok_or(Error::NotFound)?;
        let holds = |outer, inner| self.reachable_since(outer, inner).is_some();
        let possible = match to.inode {
            Some(other) if other == moved || holds(other, from.dir) => false,
            Some(other) => how == Move::Exchange || self.is_dir(other) == self.is_dir(moved),
            None => how != Move::Exchange,
        };
        require(possible && !holds(moved, to.dir), Refusal::ByVfs)?;
        if let Some(replaced) = to.inode.filter(|_| how != Move::Exchange) {
            self.require_empty(replaced)?;
        }
        let left = match how {
            Move::Plain => None,
            Move::Exchange => to.inode,
            Move::Whiteout => Some(self.add(Kind::CharDevice, tag)),
        };
        self.set(&to, Some(moved), tag);
        self.set(&from, left, tag);
        Ok(())
    }

    fn snapshot(&mut self, dir: &str, copy: &str, tag: Tag) -> Result {
        let (dir, slot) = (self.resolve(dir)?, self.free_slot(copy)?);
        require(
            self.is_dir(dir) && self.resolve(STAGING).is_ok(),
            Refusal::ByVfs,
        )?;
        let copy = self.copy_tree(dir, tag, &mut Default::default());
        self.set(&slot, Some(copy), tag);
        Ok(())
    }

    fn set_xattr(&mut self, path: &str, name: &str, len: Option<usize>, tag: Tag) -> Result {
        let id = self.resolve(path)?;
        let fits = name.len() <= MAX_NAME && len.unwrap_or(0) <= MAX_XATTR_VALUE;
        require(fits, Error::Range)?;
        let mut xattrs = self.node(id).xattrs.clone();
        match len {
            Some(len) => drop(xattrs.insert(name.into(), tag.bytes(0, len))),
            None => drop(xattrs.remove(name.as_bytes()).ok_or(Error::NoAttribute)?),
        }
        let sizes = xattrs
            .iter()
            .map(|(name, value)| 4 + name.len() + value.len());
        require(sizes.sum::<usize>() <= MAX_XATTR_TOTAL, Error::NoSpace)?;
        self.change(id, tag).xattrs = xattrs;
        Ok(())
    }

    /// The regular file at `path`, for a call that reaches up to `end`.
    fn file(&self, path: &str, end: u64) -> Result<Id> {
        let id = self.resolve(path)?;
        let possible = self.node(id).kind == Kind::File && end <= MAX_FILE_SIZE;
        require(possible, Refusal::ByVfs)?;
        Ok(id)
    }

    /// Which of the file's holes have space is then left open, since that depends on the room.
    fn hint(&mut self, path: &str, bytes: u64, tag: Tag) -> Result {
        let id = self.file(path, 0)?;
        let node = self.node(id);
        let is_bare = node.data.pages.is_empty() && !node.vague;
        let is_unit = bytes.is_power_of_two() && (PAGE..1 << 32).contains(&bytes);
        require(is_bare && is_unit, Refusal::ByVfs)?;
        let node = self.change(id, tag);
        (node.attrs.flags, node.vague) = (hint_flags(bytes), true);
        Ok(())
    }

    fn edit(&mut self, edit: Edit, path: &str, pos: u64, len: u64, tag: Tag) -> Result<Promise> {
        let range = pos..pos.saturating_add(len);
        let (id, now) = (self.file(path, range.end)?, self.now);
        let size = self.node(id).data.size;
        let mapped = matches!(edit, Edit::Store | Edit::Fault);
        require(len > 0 && (!mapped || range.end <= size), Refusal::ByVfs)?;
        let is_whole =
            len.is_power_of_two() && (PAGE..=512 * PAGE).contains(&len) && pos % len == 0;
        require(edit != Edit::Atomic || is_whole, Error::Invalid)?;
        if !mapped {
            self.change(id, tag).attrs.mtime = tag.now();
        }
        let node = self.node_mut(id);
        let data = &mut node.data;
        let remapped = match edit {
            Edit::Punch => data.punch(&range),
            Edit::Atomic => data.punch(&range) | data.allocate(&range, tag),
            _ => data.allocate(&range, tag),
        };
        match edit {
            Edit::Write | Edit::Atomic | Edit::Store => data.fill(&range, tag),
            Edit::Zero { .. } | Edit::WriteZeros => data.zero(&range),
            _ => {}
        }
        if let Edit::Write
        | Edit::Atomic
        | Edit::WriteZeros
        | Edit::Allocate { keep_size: false }
        | Edit::Zero { keep_size: false } = edit
        {
            data.size = size.max(range.end);
        }
        if remapped || data.size != size {
            (node.changed, node.reshaped) = (now, now);
        }
        Ok(match edit {
            Edit::Store | Edit::Punch => self.fsync(id, true),
            _ => Promise::default(),
        })
    }

    fn shift(&mut self, how: Shift, path: &str, pos: u64, len: u64, tag: Tag) -> Result<Promise> {
        let (id, now) = (self.file(path, pos.saturating_add(len))?, self.now);
        let size = self.node(id).data.size;
        require(len > 0, Refusal::ByVfs)?;
        let is_within = if how == Shift::Collapse {
            pos + len
        } else {
            pos
        } < size;
        require(
            is_within && pos % PAGE == 0 && len % PAGE == 0,
            Error::Invalid,
        )?;
        require(
            how == Shift::Collapse || size + len <= MAX_FILE_SIZE,
            Error::FileTooLarge,
        )?;
        let node = self.change(id, tag);
        (node.attrs.mtime, node.reshaped) = (tag.now(), now);
        node.data.shift(how, &(pos..pos + len), tag);
        Ok(self.fsync(id, true))
    }

    /// A clone takes a part of a page only at the end of its source.
    fn require_whole_tail(&self, (from, start): &(String, u64), len: u64) -> Result {
        let end = start.saturating_add(len);
        let size = self.node(self.file(from, end)?).data.size;
        require(len % PAGE == 0 || end == size, Refusal::ByVfs)
    }

    fn clone_range(
        &mut self,
        how: Cloning,
        (from, start): &(String, u64),
        (to, pos): &(String, u64),
        len: u64,
        tag: Tag,
    ) -> Result {
        let (from, to) = (
            self.file(from, start.saturating_add(len))?,
            self.file(to, pos.saturating_add(len))?,
        );
        let (source, range, now) = (self.node(from).clone(), *pos..pos + len, self.now);
        let size = self.node(to).data.size;
        let is_sound = len > 0
            && start % PAGE == 0
            && pos % PAGE == 0
            && start + len <= source.data.size
            && (len % PAGE == 0 || range.end >= size)
            && (how != Cloning::Equal || range.end <= size)
            && (from != to || start.abs_diff(*pos) >= len);
        require(is_sound, Refusal::ByVfs)?;
        let (pages, place) = (touched(&(*start..start + len)), |index| {
            index - start / PAGE + pos / PAGE
        });
        if how == Cloning::Equal {
            let ours = &self.node(to).data;
            let owned = ours
                .pages
                .range(touched(&range))
                .map(|(index, _)| index - pos / PAGE + start / PAGE);
            let mut either = source
                .data
                .pages
                .range(pages)
                .map(|(&index, _)| index)
                .chain(owned);
            require(
                either.all(|index| source.data.page(index) == ours.page(place(index))),
                Error::Differs,
            )?;
        } else {
            let node = self.change(to, tag);
            (node.attrs.mtime, node.reshaped) = (tag.now(), now);
            node.data
                .punch(&(range.start..range.end.next_multiple_of(PAGE)));
            for (&index, page) in source.data.pages.range(pages) {
                // What is unwritten becomes a hole.
                node.vague |= page.bytes == *ZEROS;
                node.data.pages.insert(
                    place(index),
                    Page {
                        since: tag,
                        ..page.clone()
                    },
                );
            }
            node.vague |= source.vague;
            node.data.size = size.max(range.end);
        }
        Ok(())
    }

    fn truncate(&mut self, path: &str, size: u64, tag: Tag) -> Result<Promise> {
        let (id, now) = (self.file(path, size)?, self.now);
        let node = self.change(id, tag);
        let before = node.data.size;
        node.attrs.mtime = tag.now();
        node.data.resize(size);
        if size != before {
            node.reshaped = now;
        }
        let at_once = (1..before).contains(&size) && self.is_named(id);
        Ok(Promise {
            up_to: if at_once { now } else { 0 },
            bytes_of: None,
        })
    }

    fn fsync(&self, id: Id, data_only: bool) -> Promise {
        let node = self.node(id);
        let own = if data_only {
            node.reshaped
        } else {
            node.changed
        };
        let path = self.reachable_since(self.root, id);
        Promise {
            up_to: path.map_or(0, |path| path.max(own)),
            bytes_of: Some(id),
        }
    }

    fn control(&mut self, control: Control, tag: Tag) -> Promise {
        match control {
            Control::Seal | Control::Persist | Control::Upgrade => return Promise::default(),
            Control::Shed | Control::Lend | Control::Recall | Control::Scrub => {
                return Promise::default()
            }
            Control::Sync | Control::Freeze => {}
            Control::Remount(_) => self.open.clear(),
            Control::Grow(more) => self.pages = self.pages.map(|pages| pages + more),
            Control::Renew => {
                self.control(Control::Format, tag);
                self.node_mut(self.root).attrs = Attrs::new(0o700, tag.now());
            }
            Control::Format => {
                (self.open, self.label, self.errors, self.limit) = Default::default();
                self.root = self.add(Kind::Directory, tag);
            }
            Control::Quotas => {
                self.open.clear();
                self.limit.get_or_insert(0);
            }
            Control::Limit => self.limit = Some(tag.limit()),
            Control::Relabel => self.label = tag.label(),
            Control::Complain => self.errors += 1,
        }
        Promise {
            up_to: self.now,
            bytes_of: None,
        }
    }
}
