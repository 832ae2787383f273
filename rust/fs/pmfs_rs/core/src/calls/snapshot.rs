// SPDX-License-Identifier: GPL-2.0

//! Copies a tree with clones.

use super::clone::Transfer;
use super::context::Calls;
use super::trim::pause;
use super::xattr::XattrMode;
use crate::base::collections::Map;
use crate::base::ioctl::command;
use crate::base::{
    Attrs, Error, Ino, Kind, Media, NewInode, PageIndex, Platform, Result, Stat, Time, MAX_TARGET,
};
use crate::device::Age;
use crate::latest::Handle;

/// The ioctl that [copies a tree](Calls::snapshot) into the empty directory on which it is made, while all writers
/// wait. It takes three `u64`. The first is a descriptor of the tree. The others are answers: the names that were
/// made, and for how many nanoseconds the writers were held.
pub const SNAPSHOT: u32 = command(true, 0xc3, size_of::<[u64; 3]>());
/// The name that the copy gets there.
pub const SNAPSHOT_NAME: &str = "copy";

/// What a snapshot asks of its caller once a file has been cloned: to unmap it.
type Unmap<'a, P> = &'a mut dyn FnMut(&Handle<P>) -> Result;

struct Walk<'a, M: Media, P: Platform> {
    calls: &'a Calls<M, P>,
    /// The directory that gets the copy. It is left out.
    home: Stat,
    now: Time,
    unmap: Unmap<'a, P>,
    /// The directories that have yet to be read, and the files with several names, each with its copy.
    unread: Map<P, u64, u64>,
    linked: Map<P, u64, u64>,
    target: P::Slice<u8>,
    names: u64,
}

/// A handle that is released when this is dropped.
struct Held<'a, M: Media, P: Platform>(&'a Calls<M, P>, Handle<P>);

impl<M: Media, P: Platform> Drop for Held<'_, M, P> {
    fn drop(&mut self) {
        self.0.let_go(&self.1);
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Copies the tree under `dir` to [`SNAPSHOT_NAME`] in `home`, and counts the names. The caller keeps all other
    /// changes off. A coffer gives [`Error::CrossesCoffer`]. What was made before an error stays.
    #[inline(never)]
    pub fn snapshot(
        &self,
        dir: &Handle<P>,
        home: &Handle<P>,
        now: Time,
        unmap: Unmap<'_, P>,
    ) -> Result<u64> {
        self.begin_change()?;
        dir.directory()?;
        if self.latest.reader().age() != Age::Current {
            return Err(Error::Unsupported);
        } else if dir.ino() == home.ino() {
            return Err(Error::Invalid);
        }
        let mut walk = Walk {
            calls: self,
            home: self.stat(home),
            now,
            unmap,
            unread: Map::new(0)?,
            linked: Map::new(0)?,
            target: P::slice(MAX_TARGET, || Ok(0))?,
            names: 0,
        };
        // A peek takes no lock, and leaves alone only what has a handle.
        let _top = walk.copy(dir, home, SNAPSHOT_NAME.as_bytes())?;
        while let Some((from, to)) = walk.unread.pop() {
            walk.fill(&walk.open(from)?.1, &walk.open(to)?.1)?;
        }
        Ok(walk.names)
    }
}

impl<'a, M: Media, P: Platform> Walk<'a, M, P> {
    fn open(&self, ino: u64) -> Result<Held<'a, M, P>> {
        Ok(Held(self.calls, self.calls.open(Ino(ino), None)?))
    }

    /// Copies the names of the directory `from`.
    #[inline(never)]
    fn fill(&mut self, from: &Handle<P>, to: &Handle<P>) -> Result {
        let (calls, mut outcome) = (self.calls, Ok(()));
        calls.read_dir(from, 0, |entry| {
            if entry.ino != self.home.ino {
                outcome = self.copy_name(from, to, entry.name);
            }
            outcome.is_ok()
        })?;
        outcome?;
        let mtime = calls.stat(from).attrs.mtime;
        calls.set_attrs(to, |attrs| attrs.mtime = mtime)
    }

    #[inline(never)]
    fn copy_name(&mut self, from: &Handle<P>, to: &Handle<P>, name: &[u8]) -> Result {
        let inode = Held(self.calls, self.calls.lookup(from, name)?);
        self.copy(&inode.1, to, name)?;
        pause::<P>()
    }

    /// The attributes of a copy in `dir`, of an inode that has `stat`.
    fn attrs(&self, stat: &Stat, dir: &Handle<P>) -> Attrs {
        let (mut attrs, home) = (
            Attrs {
                ctime: self.now,
                ..stat.attrs
            },
            &self.home.attrs,
        );
        if home.flags & Attrs::PROJINHERIT != 0 {
            attrs.project = home.project;
            attrs.flags |= if stat.kind == Kind::Directory {
                Attrs::PROJINHERIT
            } else {
                0
            };
        }
        // The top must yet be moved to its place.
        if dir.ino() == self.home.ino {
            attrs.flags &= !(Attrs::IMMUTABLE | Attrs::APPEND);
        }
        attrs
    }

    #[inline(never)]
    fn copy(&mut self, inode: &Handle<P>, dir: &Handle<P>, name: &[u8]) -> Result<Held<'a, M, P>> {
        let (calls, stat) = (self.calls, self.calls.stat(inode));
        self.names = self.names.saturating_add(1);
        if stat.is_coffer {
            return Err(Error::CrossesCoffer);
        } else if let Some(&copy) = self.linked.get(stat.ino.0) {
            let copy = self.open(copy)?;
            return calls.link(dir, name, &copy.1, self.now).map(|()| copy);
        }
        let len = if stat.kind == Kind::Symlink {
            calls.read_link(inode, &mut self.target)?
        } else {
            0
        };
        let new = NewInode {
            kind: stat.kind,
            attrs: self.attrs(&stat, dir),
            rdev: stat.rdev,
            target: self.target.get(..len).unwrap_or_default(),
            xattrs: &[],
        };
        let copy = Held(calls, calls.create(dir, name, &new)?);
        if stat.has_xattrs {
            calls.with_xattrs(inode, |mut all| {
                all.try_for_each(|(name, value)| {
                    calls.set_xattr(&copy.1, name, Some(value), XattrMode::Any, |_| ())
                })
            })??;
        }
        if stat.kind == Kind::File && stat.size != 0 {
            self.clone_all(inode, &copy.1, stat.size)?;
        }
        let kept = match stat.kind {
            Kind::Directory => &mut self.unread,
            _ if stat.nlink > 1 => &mut self.linked,
            _ => return Ok(copy),
        };
        kept.reserve()?;
        *kept.entry(stat.ino.0)? = copy.1.ino().0;
        Ok(copy)
    }

    #[inline(never)]
    fn clone_all(&mut self, from: &Handle<P>, to: &Handle<P>, end: u64) -> Result {
        let (calls, index) = (self.calls, PageIndex(0));
        let mut transfer = Transfer {
            from,
            pages: index..PageIndex::not_before(end),
            to,
            index,
            end,
            now: None,
            was_alone: false,
        };
        if calls.copy_small(&transfer)? {
            return Ok(());
        }
        transfer.was_alone = calls.prepare_to_lend(from)?;
        // What a mapping stores until it is gone shows in both.
        let outcome = calls.transfer(&mut transfer, false);
        if let Err(error) = (self.unmap)(from) {
            calls.set_size(to, 0, |_| ())?;
            return Err(error);
        }
        outcome
    }
}
