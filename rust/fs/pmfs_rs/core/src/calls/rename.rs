// SPDX-License-Identifier: GPL-2.0

//! Moves, replaces and exchanges names.

use core::cmp::Ordering;

use super::context::Calls;
use super::handles::pin;
use super::lookup::{sight, Sighting};
use super::ration::allocating;
use crate::base::platform::MAX_LOCK_DEPTH;
use crate::base::{Damage, Error, Ino, Kind, Media, Mutex, Platform, Result, Stat, Time};
use crate::latest::{table, Attempt, EditSet, Handle, InodeRef, Latest, LockSet, PlannedSplice};
use crate::space::Need;
use crate::structures::directory::Search;
use crate::structures::name::Name;

/// What becomes of the old name.
pub enum RenameMode<'a, P: Platform> {
    /// It goes.
    Plain,
    /// It names what the new name did.
    Exchange,
    /// It names this inode, which comes from [`Calls::create_unnamed`].
    Whiteout(&'a Handle<P>),
}

/// The arguments of [`Calls::rename`].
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
    dir: &'a InodeRef<P>,
    name: Name<'a>,
    before: Option<&'a InodeRef<P>>,
    after: Option<&'a InodeRef<P>>,
}

/// Where the name of an inode that is to have no handle was seen, and what else must hold for that inode.
type Unused<'a> = (&'a Sighting, &'a dyn Fn(&Stat) -> bool);

type Inodes<'a, P> = LockSet<'a, P, MAX_LOCK_DEPTH>;

fn is_directory<P: Platform>(inode: Option<&InodeRef<P>>) -> bool {
    inode.is_some_and(|inode| inode.kind == Kind::Directory)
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
            Some(after) if grows => locked.get(self.dir)?.check_room(after.kind),
            _ => Ok(()),
        }
    }

    #[inline]
    fn count(&self, edits: &mut EditSet<'_, P>, now: Time) -> Result {
        if let Some(inode) = self.after {
            edits.get(inode)?.gain_name(self.dir.ino, now);
        }
        if let Some(inode) = self.before {
            edits.get(inode)?.lose_name(now);
        }
        let dir = edits.get(self.dir)?;
        if let Some(inode) = self.before {
            dir.lose_entry(inode.kind, now);
        }
        if let Some(inode) = self.after {
            dir.gain_entry(inode.kind, now);
        }
        Ok(())
    }

    /// Refuses to put a directory below itself. No other directory may be moving.
    #[cold]
    fn check_no_cycle<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        let Some(moved) = self.after.filter(|inode| inode.kind == Kind::Directory) else {
            return Ok(());
        };
        let root = latest.reader().superblock().root();
        // Damage may have made a cycle already. Then the walk comes back to one of these marks.
        let (mut here, mut mark) = (self.dir.ino, Ino::default());
        for step in 1u64.. {
            match here {
                _ if here == moved.ino => return Err(Error::Invalid),
                _ if here == root => break,
                _ if here == mark => return Err(Damage::Inode.at(here.offset())),
                _ if step.is_power_of_two() => mark = here,
                _ => {}
            }
            // Only a directory that has been removed can have lost its parent.
            let dir = match pin(latest, here) {
                Err(Error::Stale) => return Err(Error::NotFound),
                dir => dir?,
            };
            latest.inodes.unpin(&dir);
            here = Some(dir.parent())
                .filter(|_| dir.kind == Kind::Directory)
                .ok_or(Error::NotFound)?;
        }
        Ok(())
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Renames. If a name no longer names what `args` says, that is [`Error::NotFound`], or
    /// [`Error::Exists`] for one that should be free.
    pub fn rename(&self, args: &Rename<'_, P>) -> Result {
        self.begin_change()?;
        let (latest, moved) = (&self.latest, &args.inode.inode);
        let replaced = args.replaced.map(|replaced| &replaced.inode);
        let left_behind = match args.mode {
            RenameMode::Plain => None,
            RenameMode::Exchange => Some(replaced.ok_or(Error::NotFound)?),
            RenameMode::Whiteout(whiteout) => Some(&whiteout.inode),
        };
        let superblock = latest.reader().superblock();
        let from = Side {
            dir: args.from_dir.directory()?,
            name: Name::sought::<P>(superblock, args.from_name)?,
            before: Some(moved),
            after: left_behind,
        };
        let to = Side {
            dir: args.to_dir.directory()?,
            name: Name::new::<P>(superblock, args.to_name)?,
            before: replaced,
            after: Some(moved),
        };
        if replaced.is_some_and(|replaced| replaced.ino == moved.ino) {
            for side in [from, to].iter().filter(|_| !P::CALLER_LOCKS) {
                let state = side.dir.read();
                state
                    .list(latest.reader(), side.dir.ino)
                    .expect(side.name, moved.ino)?;
            }
            return Ok(());
        }
        if moved.ino == to.dir.ino || left_behind.is_some_and(|left| left.ino == from.dir.ino) {
            return Err(Error::Invalid);
        }
        let moves_directory =
            from.dir.ino != to.dir.ino && (is_directory(from.before) || is_directory(from.after));
        let one_at_a_time = (moves_directory && !P::CALLER_LOCKS).then(|| self.renames.lock());
        if one_at_a_time.is_some() {
            to.check_no_cycle(latest)?;
            from.check_no_cycle(latest)?;
        }
        let discarded = replaced.filter(|_| !matches!(args.mode, RenameMode::Exchange));
        match discarded.map(|old| (moved.kind == Kind::Directory, old.kind == Kind::Directory)) {
            Some((true, false)) => Err(Error::NotDirectory),
            Some((false, true)) => Err(Error::IsDirectory),
            _ => allocating(self, || {
                attempt(latest, moved, (&from, None), &to, discarded, args.now)
            }),
        }
    }

    /// Moves the name of what is no directory to a place that is free. It gives [`Error::WouldBlock`] if the
    /// inode has a handle, or unless `allows` does.
    #[inline(always)]
    pub fn rename_unused(
        &self,
        (from_dir, from_name): (&Handle<P>, &[u8]),
        (to_dir, to_name): (&Handle<P>, &[u8]),
        now: Time,
        allows: &dyn Fn(&Stat) -> bool,
    ) -> Result {
        self.begin_change()?;
        let (latest, dirs) = (&self.latest, [from_dir.directory()?, to_dir.directory()?]);
        let name = Name::sought::<P>(latest.reader().superblock(), from_name)?;
        let new_name = Name::new::<P>(latest.reader().superblock(), to_name)?;
        let (moved, sighting) = sight(latest, dirs[0], name)?;
        let from = Side {
            dir: dirs[0],
            name,
            before: Some(&moved),
            after: None,
        };
        let to = Side {
            dir: dirs[1],
            name: new_name,
            before: None,
            after: Some(&moved),
        };
        let outcome = allocating(self, || {
            attempt(
                latest,
                &moved,
                (&from, Some((&sighting, allows))),
                &to,
                None,
                now,
            )
        });
        latest.inodes.unpin(&moved);
        outcome
    }
}

fn attempt<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    moved: &InodeRef<P>,
    (from, unused): (&Side<'_, P>, Option<Unused<'_>>),
    to: &Side<'_, P>,
    discarded: Option<&InodeRef<P>>,
    now: Time,
) -> Attempt {
    let mut locked = Inodes::new([
        from.dir,
        to.dir,
        moved,
        to.before.unwrap_or(moved),
        from.after.unwrap_or(moved),
    ]);
    let crosses = from.dir.ino != to.dir.ino;
    if locked.get(to.dir)?.links == 0 {
        return Err(Error::NotFound.into());
    }
    if crosses && to.before.is_none() {
        table::keep_up(latest, locked.get(to.dir)?)?;
    }
    let from_list = locked.get(from.dir)?.list(latest.reader());
    let to_list = locked.get(to.dir)?.list(latest.reader());
    let source = match unused {
        Some((sighting, allows)) => {
            let found = sighting.confirm(from.dir, &from_list, from.name, moved)?;
            if moved.kind == Kind::Directory || !allows(&moved.stat(locked.get(moved)?)) {
                return Err(Error::WouldBlock.into());
            }
            found
        }
        None => from_list.expect(from.name, moved.ino)?,
    };
    let target = match (to_list.search_to_insert(to.name)?, to.before) {
        (Search::Found(_), None) => return Err(Error::Exists.into()),
        (Search::Found(found), Some(old)) if found.ino == old.ino => Search::Found(found),
        (absent @ Search::Absent { .. }, None) => absent,
        (_, Some(_)) => return Err(Error::NotFound.into()),
    };
    locked.get(moved)?.check_named(moved.ino)?;
    if let Some(old) = discarded {
        locked.get(old)?.check_removable(old.ino)?;
    }
    let mut grant = None;
    if crosses || (from.after.is_some() && to.before.is_none()) {
        from.check_room(&mut locked)?;
        to.check_room(&mut locked)?;
        if to.before.is_none() {
            grant = latest.grant_name(locked.get(to.dir)?)?;
        }
    }
    let need = to.need_after(from);
    let arriving = PlannedSplice::entry(
        latest,
        &to_list,
        (to.name, target),
        (moved.ino, moved.kind),
        need,
    )?;
    let mut leaving = match from.after {
        None => PlannedSplice::removal(&from_list, from.name, source)?,
        Some(left) => {
            let place = (from.name, Search::Found(source));
            PlannedSplice::entry(latest, &from_list, place, (left.ino, left.kind), Need::Swap)?
        }
    };
    leaving.follow(&arriving);

    let renames_directory = is_directory(from.before) || is_directory(from.after);
    let (to_changing, other) = (to.dir.changing(), crosses.then(|| from.dir.changing()));
    let from_changing = other.as_ref().unwrap_or(&to_changing);
    latest.change_all::<2, _>(&mut locked, |transaction, edits| {
        if renames_directory {
            transaction.note_directory_rename(crosses);
        }
        arriving.make(latest, transaction, edits.get(to.dir)?, &to_changing);
        leaving.make(latest, transaction, edits.get(from.dir)?, from_changing);
        to.count(edits, now)?;
        from.count(edits, now)
    })??;
    drop(grant);
    table::grow(latest, locked.get(to.dir)?, &to_changing);
    table::shrink(latest, locked.get(from.dir)?, from_changing);
    Ok(())
}
