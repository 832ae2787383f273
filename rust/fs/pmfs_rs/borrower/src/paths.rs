// SPDX-License-Identifier: GPL-2.0

//! From a path to a directory of a coffer and a name in it.
//!
//! What a path means can change without touching the coffer, so the kernel confirms for each call where
//! it enters. The rest is walked here, but for `..` and symlinks.

use std::ffi::CStr;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use pmfs_core::coffer::loan::{self as abi, Context, Reason, Step, Walk};
use pmfs_core::{Attrs, Error, Handle, Ino, Kind, Stat, MAX_NAME};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use zerocopy::IntoBytes as _;

use crate::library::{Known, Library};
use crate::loan::{lock, Ending, Loan, Open};
use crate::system::{require, Answer, Lent as _, Served, Stop, System};
use crate::vault::Caller;

const PATH_MAX: usize = 4096;
/// So many directories are kept open.
const MOST_DIRECTORIES: usize = 512;

pub(crate) const READ: u16 = 0o400;
pub(crate) const WRITE: u16 = 0o200;
pub(crate) const SEARCH: u16 = 0o100;

/// A path as `openat` takes it.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// Where it starts, unless it is absolute.
    pub from: BorrowedFd<'a>,
    /// It has no NUL.
    pub bytes: &'a [u8],
}

/// See [`Walk::start`].
pub(crate) type Start = [u64; 2];

/// A directory that its owner may search.
pub(crate) struct Directory<S: System> {
    pub(crate) handle: Handle<Caller<S>>,
    start: Start,
    dirs: Box<[u8]>,
    /// The way to it from its start, as the kernel takes it.
    pub(crate) steps: Vec<u8>,
    pub(crate) is_root: bool,
    pub(crate) permissions: u16,
    pub(crate) flags: u16,
}

type ByPath<S> = FxHashMap<Box<[u8]>, Arc<Directory<S>>>;

/// The directories that paths have led to. None is renamed during a loan.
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

pub(crate) struct Directories<S: System> {
    cache: Mutex<Cache<S>>,
    /// Where the last path without a prefix has started. It is only a guess, so it may be torn.
    last_start: [AtomicU64; 2],
}

impl<S: System> Default for Directories<S> {
    fn default() -> Self {
        let cache = Cache {
            by_start: FxHashMap::default(),
            passed: FxHashSet::default(),
            last: None,
            leaving: Vec::new(),
            len: 0,
        };
        Self {
            cache: Mutex::new(cache),
            last_start: Default::default(),
        }
    }
}

/// A path that may lead into a coffer.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    from: BorrowedFd<'a>,
    prefix: Option<&'a CStr>,
    /// Nothing follows that.
    is_whole: bool,
    /// The way from there to the directory, the name unless that is the end, and whether a slash follows.
    dirs: &'a [u8],
    pub(crate) name: Option<&'a [u8]>,
    pub(crate) has_slash: bool,
}

impl<'a> Route<'a> {
    #[inline]
    fn new(from: BorrowedFd<'a>, prefix: Option<&'a CStr>, rest: &'a [u8]) -> Self {
        let trimmed = &rest[..rest
            .iter()
            .rposition(|&byte| byte != b'/')
            .map_or(0, |last| last + 1)];
        let (dirs, name) = trimmed.split_at(
            trimmed
                .iter()
                .rposition(|&byte| byte == b'/')
                .map_or(0, |slash| slash + 1),
        );
        let (dirs, name) = match name {
            b"" | b"." | b".." => (trimmed, None),
            name => (dirs, Some(name)),
        };
        Self {
            from,
            prefix,
            is_whole: rest.is_empty(),
            dirs,
            name,
            has_slash: trimmed.len() != rest.len(),
        }
    }

    /// The ways in which `path` may lead into the coffer of `loan`, the likeliest first.
    #[inline]
    pub(crate) fn all<S: System>(
        known: &'a Known<S>,
        loan: &'a Loan<S>,
        path: Path<'a>,
    ) -> impl Iterator<Item = Self> + 'a {
        let anchored = known
            .anchors
            .iter()
            .filter(|anchor| anchor.leads_to(loan))
            .filter_map(move |anchor| {
                let rest = path.bytes.strip_prefix(anchor.prefix.to_bytes())?;
                (matches!(rest, [] | [b'/', ..]) || anchor.prefix.to_bytes() == b"/")
                    .then(|| Self::new(path.from, Some(&anchor.prefix), rest))
            });
        let is_relative = !path.bytes.starts_with(b"/");
        anchored.chain(
            is_relative
                .then_some(path)
                .into_iter()
                .map(|path| Self::new(path.from, None, path.bytes)),
        )
    }
}

pub(crate) fn add_step(
    steps: &mut Vec<u8>,
    name: &[u8],
    (ino, generation, kind): (Ino, u32, Kind),
) {
    steps.extend_from_slice(
        Step {
            ino: ino.0,
            generation,
            kind: kind as u16,
            name_len: name.len() as u16,
        }
        .as_bytes(),
    );
    steps.extend_from_slice(name);
}

/// Where a path has led, as the kernel has confirmed it.
pub(crate) struct Spot<'a, S: System> {
    pub(crate) dir: Arc<Directory<S>>,
    pub(crate) route: Route<'a>,
    pub(crate) start: Start,
    pub(crate) context: Context,
}

impl<'a, S: System> Spot<'a, S> {
    /// The name, in a directory whose names the caller may change without more ado.
    #[inline]
    pub(crate) fn name_to_change(&self) -> Served<&'a [u8]> {
        self.dir.check_changeable()?;
        require(self.context.flags & Context::READ_ONLY == 0, Reason::Error)?;
        self.route.name.ok_or(Stop::Left(Reason::Path))
    }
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

impl<S: System> Loan<S> {
    /// Has the kernel follow `route` to its start, which it corrects, and then do what `slot` says.
    #[inline]
    pub(crate) fn walk(
        &self,
        route: &Route<'_>,
        start: &mut Start,
        steps: &[u8],
        (slot, flags): (u32, u32),
    ) -> Served<(Context, Option<i32>)> {
        require(steps.len() <= abi::MOST_STEP_BYTES, Reason::Path)?;
        let mut walk = Walk {
            start: *start,
            from: route.from.as_raw_fd(),
            flags,
            slot,
            is_whole: route.is_whole.into(),
            ..Walk::default()
        };
        let result = match self.lent().walk(&mut walk, route.prefix, steps) {
            Ok(result) => Some(result),
            Err(Errno::AGAIN) if walk.start != *start => None,
            Err(Errno::PERM | Errno::NOTTY) => return Err(Stop::Damage),
            // The kernel has not got as far as the coffer.
            Err(_) if walk.context.now == [0; 2] => return Err(Stop::Elsewhere),
            Err(_) => return Err(Stop::Left(Reason::Error)),
        };
        if route.prefix.is_none() {
            self.directories
                .last_start
                .iter()
                .zip(walk.start)
                .for_each(|(word, value)| word.store(value, Relaxed));
        }
        *start = walk.start;
        self.learn(&walk.context);
        Ok((walk.context, result))
    }

    /// Where in the coffer `prefix` leads, if anywhere. The `rest` of the path decides whether a symlink is followed.
    pub(crate) fn enters_at(
        &self,
        from: BorrowedFd<'_>,
        prefix: Option<&CStr>,
        rest: &[u8],
    ) -> Option<Start> {
        let mut start = [0; 2];
        self.walk(
            &Route::new(from, prefix, rest),
            &mut start,
            &[],
            (abi::NO_SLOT, 0),
        )
        .ok()
        .map(|_| start)
    }

    /// Where `route` is likely to start.
    #[inline]
    pub(crate) fn guess(&self, route: &Route<'_>) -> Start {
        route.prefix.map_or_else(
            || {
                self.directories
                    .last_start
                    .each_ref()
                    .map(|word| word.load(Relaxed))
            },
            |_| [0; 2],
        )
    }

    /// Follows `route` to its directory.
    #[inline]
    pub(crate) fn find<'a>(&self, route: Route<'a>) -> Served<Spot<'a, S>> {
        let mut start = [0; 2];
        let (context, _) = self.walk(&route, &mut start, &[], (abi::NO_SLOT, 0))?;
        Ok(Spot {
            dir: self.directory(start, &route)?,
            route,
            start,
            context,
        })
    }

    /// The same for a second path of the call that has found `first`.
    #[inline]
    pub(crate) fn find_beside<'a>(
        &self,
        first: &Spot<'_, S>,
        route: Route<'a>,
    ) -> Served<Spot<'a, S>> {
        let entrance = |route: &Route<'_>| (route.from.as_raw_fd(), route.is_whole);
        if entrance(&route) != entrance(&first.route) || route.prefix != first.route.prefix {
            return self.find(route);
        }
        Ok(Spot {
            dir: self.directory(first.start, &route)?,
            route,
            start: first.start,
            context: first.context,
        })
    }

    #[inline]
    pub(crate) fn directory(&self, start: Start, route: &Route<'_>) -> Served<Arc<Directory<S>>> {
        require(
            route.name.is_none_or(|name| name.len() <= MAX_NAME),
            Reason::Error,
        )?;
        let mut cache = lock(&self.directories.cache);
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
            [0, 0] => self.volume.root(),
            [ino, generation] => self.volume.open(Ino(ino), Some(generation as u32)),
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
            add_step(&mut steps, name, (dir.ino(), dir.generation(), dir.kind()));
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
        let mut cache = lock(&self.directories.cache);
        if cache.passed.contains(&ino) {
            self.forget_all(&mut cache);
        }
        cache
    }

    /// What `name` in `dir` names, if anything.
    #[inline]
    pub(crate) fn child(
        &self,
        dir: &Handle<Caller<S>>,
        name: &[u8],
    ) -> Served<Option<Open<'_, S>>> {
        match self.volume.lookup(dir, name) {
            Err(Error::NotFound) => Ok(None),
            found => {
                let found = self.opened(found?);
                pmfs_core::coffer::Boundary::check_found(found.ino(), found.kind())?;
                Ok(Some(found))
            }
        }
    }

    /// What the path of `spot` names. A symlink there is for the kernel, unless it is not to be followed.
    #[inline]
    pub(crate) fn target(&self, spot: &Spot<'_, S>, follows: bool) -> Served<Open<'_, S>> {
        let (dir, route) = (&spot.dir.handle, &spot.route);
        let found = match route.name {
            Some(name) => self.child(dir, name)?.ok_or(Stop::Fails(Errno::NOENT))?,
            None => self.opened(self.volume.open(dir.ino(), None)?),
        };
        route.check_end(found.kind(), follows).map(|()| found)
    }

    /// What the program sees of an inode.
    #[inline]
    pub(crate) fn show(&self, stat: Stat) -> Stat {
        match stat.ino == self.root.ino() {
            true => self.show_root(&stat),
            false => self.boundary.show(stat),
        }
    }
}

impl Route<'_> {
    /// Leaves the call to the kernel unless the path simply ends at something of `kind`.
    #[inline]
    pub(crate) fn check_end(&self, kind: Kind, follows: bool) -> Served {
        require(
            kind == Kind::Directory || !(self.has_slash || follows && kind == Kind::Symlink),
            Reason::Path,
        )
    }
}

impl<S: System> Library<S> {
    /// Has `serve` make a call with `path` in the coffer that it leads to. If the loan ends meanwhile and a name
    /// has changed all the same, the call has succeeded with what `named` gives. Otherwise that is told to undo.
    #[inline(always)]
    pub(crate) fn with_route<T>(
        &self,
        path: Path<'_>,
        mut serve: impl FnMut(&Known<S>, &Arc<Loan<S>>, Route<'_>) -> Served<T>,
        named: impl FnOnce(bool) -> Option<T>,
    ) -> Answer<T> {
        if !(1..PATH_MAX).contains(&path.bytes.len()) {
            return None;
        }
        for may_borrow in [true, false] {
            let known = self.known();
            'loans: for loan in &known.loans {
                for route in Route::all(&known, loan, path) {
                    let result = match loan.call(|| serve(&known, loan, route)) {
                        Ending::Whole(Ok(result)) => Ok(result),
                        Ending::Whole(Err(Stop::Fails(error))) => Err(error),
                        Ending::Whole(Err(Stop::Elsewhere)) => continue,
                        Ending::Whole(Err(_)) => return None,
                        Ending::Cut(progress) => {
                            self.retire(loan);
                            return named(progress.has_named).map(Ok);
                        }
                        Ending::Late => {
                            self.retire(loan);
                            continue 'loans;
                        }
                    };
                    loan.count_served();
                    return Some(result);
                }
            }
            if may_borrow && self.try_for_loan(|stray| self.borrow_for(path, stray)) {
                continue;
            }
            if let Some(loan) = known.loans.first() {
                loan.word(abi::REASON).store(Reason::Path as u64, Relaxed);
                self.note_stray(path.bytes);
            }
            break;
        }
        None
    }

    /// [`with_route`](Self::with_route), for a call that can be repeated.
    #[inline(always)]
    pub(crate) fn with_spot<T>(
        &self,
        path: Path<'_>,
        mut serve: impl FnMut(&Loan<S>, &Spot<'_, S>) -> Served<T>,
    ) -> Answer<T> {
        self.with_route(
            path,
            |_, loan, route| serve(loan, &loan.find(route)?),
            |_| None,
        )
    }
}
