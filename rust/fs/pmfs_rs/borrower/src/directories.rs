// SPDX-License-Identifier: GPL-2.0

//! The directories that paths have led to. They are found here, but for `..` and symlinks, and kept open.

use std::sync::Arc;

use pmfs_core::coffer::loan::{Reason, Step};
use pmfs_core::{Attrs, Handle, Ino, Kind, MAX_NAME};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix_futex_sync::{Mutex, MutexGuard};
use zerocopy::IntoBytes as _;

use crate::entrance::{step_to, Start, ROOT};
use crate::loan::Loan;
use crate::paths::{Route, SEARCH, WRITE};
use crate::system::{require, Served, Stop, System};
use crate::vault::Caller;

/// So many directories are kept open.
const MOST_DIRECTORIES: usize = 512;

/// A directory that its owner may search.
pub(crate) struct Directory<S: System> {
    pub(crate) handle: Handle<Caller<S>>,
    pub(crate) start: Start,
    dirs: Box<[u8]>,
    /// The way to it from its start, as the kernel takes it.
    pub(crate) steps: Vec<u8>,
    pub(crate) is_root: bool,
    pub(crate) permissions: u16,
    pub(crate) flags: u16,
}

impl<S: System> Directory<S> {
    #[inline]
    pub(crate) fn check_changeable(&self) -> Served {
        require(self.permissions & WRITE != 0, Reason::Permission)?;
        require(
            self.flags & (Attrs::SYNC | Attrs::DIRSYNC) == 0,
            Reason::OtherCall,
        )
    }
}

type ByPath<S> = FxHashMap<Box<[u8]>, Arc<Directory<S>>>;

/// None is renamed during a loan.
pub(crate) struct Cache<S: System> {
    by_start: FxHashMap<Start, ByPath<S>>,
    /// Those and all on the way to them.
    passed: FxHashSet<Ino>,
    /// The one that was found last.
    last: Option<Arc<Directory<S>>>,
    /// Those that calls were still using when they were dropped from there.
    leaving: Vec<Arc<Directory<S>>>,
    len: usize,
}

pub(crate) struct Directories<S: System>(Mutex<Cache<S>>);

impl<S: System> Default for Directories<S> {
    fn default() -> Self {
        let cache = Cache {
            by_start: FxHashMap::default(),
            passed: FxHashSet::default(),
            last: None,
            leaving: Vec::new(),
            len: 0,
        };
        Self(Mutex::new(cache))
    }
}

impl<S: System> Loan<S> {
    #[inline(always)]
    pub(crate) fn directory(&self, start: Start, route: &Route<'_>) -> Served<Arc<Directory<S>>> {
        require(
            route.name.is_none_or(|name| name.len() <= MAX_NAME),
            Reason::Error,
        )?;
        let mut cache = self.directories.0.lock();
        let is_it = |dir: &&Arc<Directory<S>>| {
            dir.start == start
                && dir.dirs.len() == route.dirs.len()
                && (route.dirs.is_empty() || *dir.dirs == *route.dirs)
        };
        match cache.last.as_ref().filter(is_it) {
            Some(dir) => Ok(dir.clone()),
            None => self.other_directory(&mut cache, start, route.dirs),
        }
    }

    #[inline(never)]
    fn other_directory(
        &self,
        cache: &mut Cache<S>,
        start: Start,
        dirs: &[u8],
    ) -> Served<Arc<Directory<S>>> {
        let dir = match cache.by_start.get(&start).and_then(|paths| paths.get(dirs)) {
            Some(dir) => dir.clone(),
            None => self.open_directory(cache, start, dirs)?,
        };
        Ok(cache.last.insert(dir).clone())
    }

    #[inline(never)]
    fn open_directory(
        &self,
        cache: &mut Cache<S>,
        start: Start,
        dirs: &[u8],
    ) -> Served<Arc<Directory<S>>> {
        if cache.len.max(cache.passed.len() / 4) >= MOST_DIRECTORIES {
            self.forget_all(cache);
        }
        let mut dir = self.opened(match start {
            ROOT => self.volume.root(),
            (ino, generation) => self.volume.open(Ino(ino), Some(generation)),
        }?);
        let (mut steps, mut names) = (
            Vec::new(),
            dirs.split(|&byte| byte == b'/')
                .filter(|name| !matches!(*name, b"" | b".")),
        );
        let attrs = loop {
            let stat = self.show(self.volume.stat(&dir));
            require(stat.kind != Kind::Symlink, Reason::Path)?;
            if stat.kind != Kind::Directory {
                return Err(Stop::Fails(Errno::NOTDIR));
            }
            require(stat.attrs.permissions & SEARCH != 0, Reason::Permission)?;
            cache.passed.insert(dir.ino());
            let Some(name) = names.next() else {
                break stat.attrs;
            };
            require(name != b".." && name.len() <= MAX_NAME, Reason::Path)?;
            dir = self.child(&dir, name)?.ok_or(Stop::Fails(Errno::NOENT))?;
            let step = Step {
                name_len: name.len() as u16,
                ..step_to(dir.ino(), dir.generation(), dir.kind())
            };
            steps.extend_from_slice(step.as_bytes());
            steps.extend_from_slice(name);
        };

        let (is_root, permissions, flags) =
            (dir.ino() == self.root.ino(), attrs.permissions, attrs.flags);
        let dir = Arc::new(Directory {
            handle: dir.keep(),
            start,
            dirs: dirs.into(),
            steps,
            is_root,
            permissions,
            flags,
        });
        cache
            .by_start
            .entry(start)
            .or_default()
            .insert(dirs.into(), dir.clone());
        cache.len += 1;
        Ok(dir)
    }

    fn forget_all(&self, cache: &mut Cache<S>) {
        let Cache {
            by_start,
            passed,
            last,
            leaving,
            len,
        } = cache;
        passed.clear();
        *last = None;
        leaving.extend(by_start.drain().flat_map(|(_, paths)| paths.into_values()));
        leaving.retain(|dir| {
            let is_used = Arc::strong_count(dir) > 1;
            if !is_used {
                self.volume.release(&dir.handle);
            }
            is_used
        });
        *len = 0;
    }

    /// Comes before a directory is removed or has its mode changed. No path is walked until the result is dropped.
    pub(crate) fn forget_directory(&self, ino: Ino) -> MutexGuard<'_, Cache<S>> {
        let mut cache = self.directories.0.lock();
        if cache.passed.contains(&ino) {
            self.forget_all(&mut cache);
        }
        cache
    }
}
