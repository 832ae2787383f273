// SPDX-License-Identifier: GPL-2.0

//! Moves, replaces and exchanges names.

use core::cmp::Ordering;

use super::locked::Locked;
use crate::change::Attempt;
use crate::dir::{Name, Search};
use crate::node::NodeRef;
use crate::platform::MAX_LOCK_DEPTH;
use crate::queue::Record;
use crate::space::Need;
use crate::{Error, Handle, Kind, Media, Platform, Result, Time, Volume};

/// What becomes of the old name.
pub enum RenameMode<'a, P: Platform> {
    /// It goes.
    Plain,
    /// It names what the new name did.
    Exchange,
    /// It names this inode, which comes from [`Volume::create_unnamed`].
    Whiteout(&'a Handle<P>),
}

/// The arguments of [`Volume::rename`].
pub struct Rename<'a, P: Platform> {
    /// The directory of the old name.
    pub from_dir: &'a Handle<P>,
    /// The old name.
    pub from_name: &'a [u8],
    /// What the old name names.
    pub inode: &'a Handle<P>,
    /// The directory of the new name.
    pub to_dir: &'a Handle<P>,
    /// The new name.
    pub to_name: &'a [u8],
    /// What the new name names, if it exists.
    pub replaced: Option<&'a Handle<P>>,
    /// What becomes of the old name.
    pub mode: RenameMode<'a, P>,
    /// The new times of the directories, and the new `ctime` of the rest.
    pub now: Time,
}

/// One of a rename's two names: what it names before, and what after.
struct Side<'a, P: Platform> {
    dir: &'a NodeRef<P>,
    name: Name<'a>,
    before: Option<&'a NodeRef<P>>,
    after: Option<&'a NodeRef<P>>,
}

type Inodes<'a, P> = Locked<'a, P, MAX_LOCK_DEPTH>;

fn is_directory<P: Platform>(node: Option<&NodeRef<P>>) -> bool {
    node.is_some_and(|node| node.kind == Kind::Directory)
}

impl<P: Platform> Side<'_, P> {
    /// How the entry for this name compares with the one that the rename frees in return.
    #[inline]
    fn need_after(&self, from: &Self) -> Need {
        match self.name.class().size().cmp(&from.name.class().size()) {
            _ if self.before.is_some() => Need::Swap,
            _ if from.after.is_some() => Need::Growth,
            Ordering::Less => Need::Smaller,
            Ordering::Equal => Need::Swap,
            Ordering::Greater => Need::Larger,
        }
    }

    /// Checks that the directory can hold what the name will name.
    fn check_room(&self, locked: &mut Inodes<'_, P>) -> Result {
        let grows = self.before.is_none()
            || (is_directory::<P>(self.after) && !is_directory::<P>(self.before));
        match self.after {
            Some(after) if grows => locked.state(self.dir)?.check_room(after.kind),
            _ => Ok(()),
        }
    }

    #[inline]
    fn count(&self, locked: &mut Inodes<'_, P>, now: Time) -> Result {
        if let Some(node) = self.after {
            let state = locked.state(node)?;
            state.gain_name(self.dir.ino);
            state.inode.attrs.ctime = now;
        }
        if let Some(node) = self.before {
            let state = locked.state(node)?;
            state.lose_name();
            state.inode.attrs.ctime = now;
        }
        let dir = locked.state(self.dir)?;
        self.before
            .into_iter()
            .for_each(|node| dir.lose_entry(node.kind));
        self.after
            .into_iter()
            .for_each(|node| dir.gain_entry(node.kind));
        dir.inode.attrs.modified(now);
        Ok(())
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Renames. The caller rules out moving a directory below itself, as the VFS does.
    pub fn rename(&self, args: &Rename<'_, P>) -> Result {
        let (node, replaced) = (
            &args.inode.node,
            args.replaced.map(|replaced| &replaced.node),
        );
        let left_behind = match args.mode {
            RenameMode::Plain => None,
            RenameMode::Exchange => Some(replaced.ok_or(Error::NotFound)?),
            RenameMode::Whiteout(whiteout) => Some(&whiteout.node),
        };
        let from = Side::<P> {
            dir: args.from_dir.directory()?,
            name: self.name(args.from_name)?,
            before: Some(node),
            after: left_behind,
        };
        let to = Side::<P> {
            dir: args.to_dir.directory()?,
            name: self.new_name(args.to_name)?,
            before: replaced,
            after: Some(node),
        };
        let discarded = replaced.filter(|_| !matches!(args.mode, RenameMode::Exchange));
        match replaced {
            Some(replaced) if replaced.ino == node.ino => return self.check_writable(),
            _ if node.ino == to.dir.ino
                || left_behind.is_some_and(|left| left.ino == from.dir.ino) =>
            {
                return Err(Error::Invalid)
            }
            _ => {}
        }
        match discarded.map(|old| (node.kind == Kind::Directory, old.kind == Kind::Directory)) {
            Some((true, false)) => Err(Error::NotDirectory),
            Some((false, true)) => Err(Error::IsDirectory),
            _ => self.allocating(|| self.try_rename(node, &from, &to, discarded, args.now)),
        }
    }

    fn try_rename(
        &self,
        node: &NodeRef<P>,
        from: &Side<'_, P>,
        to: &Side<'_, P>,
        discarded: Option<&NodeRef<P>>,
        now: Time,
    ) -> Attempt {
        let mut locked = Inodes::<P>::new([
            from.dir,
            to.dir,
            node,
            to.before.unwrap_or(node),
            from.after.unwrap_or(node),
        ]);
        let crosses = from.dir.ino != to.dir.ino;
        if locked.state(to.dir)?.links == 0 {
            return Err(Error::NotFound.into());
        }
        if crosses && to.before.is_none() {
            self.keep_table_up(to.dir, locked.state(to.dir)?)?;
        }
        let from_list = self.list(from.dir.ino, &locked.state(from.dir)?.inode);
        let to_list = self.list(to.dir.ino, &locked.state(to.dir)?.inode);
        let source = from_list.expect(from.name, node.ino)?;
        let target = match (to_list.search(to.name)?, to.before) {
            (Search::Found(_), None) => return Err(Error::Exists.into()),
            (Search::Found(found), Some(old)) if found.ino == old.ino => Search::Found(found),
            (absent @ Search::Absent { .. }, None) => absent,
            (_, Some(_)) => return Err(Error::NotFound.into()),
        };
        locked.state(node)?.check_named(node.ino)?;
        if let Some(old) = discarded {
            locked.state(old)?.check_removable(old.ino)?;
        }
        if crosses || (from.after.is_some() && to.before.is_none()) {
            from.check_room(&mut locked)?;
            to.check_room(&mut locked)?;
        }
        let removal = from_list.removal(from.name, source)?;
        let need = to.need_after(from);
        let arriving = self.new_entry(&to_list, to.name, target, (node.ino, node.kind), need)?;
        let staying = from.after.map(|left| {
            self.new_entry(
                &from_list,
                from.name,
                Search::Found(source),
                (left.ino, left.kind),
                Need::Swap,
            )
        });
        let staying = staying.transpose()?;

        let renames_directory = is_directory::<P>(from.before) || is_directory::<P>(from.after);
        let mut entry = self.enter(renames_directory && crosses)?;
        let [from_owner, to_owner] = locked.join(&mut entry, [from.dir, to.dir]);
        let first = arriving.keep();
        let second = staying
            .map_or(removal, |staying| staying.keep())
            .after(&first);
        entry.push(Record::Splice(to_owner, first));
        entry.push(Record::Splice(from_owner, second));
        if renames_directory {
            entry.note_directory_rename();
        }
        drop(entry);

        let _changing = (to.dir.changing(), crosses.then(|| from.dir.changing()));
        self.splice(&first);
        self.splice(&second);
        to.count(&mut locked, now)?;
        from.count(&mut locked, now)?;
        self.grow_table(to.dir, locked.state(to.dir)?);
        self.shrink_table(from.dir, locked.state(from.dir)?);
        Ok(())
    }
}
