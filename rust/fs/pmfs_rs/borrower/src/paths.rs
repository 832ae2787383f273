// SPDX-License-Identifier: GPL-2.0

//! From a path to a directory of a coffer and a name in it.
//!
//! What a path means can change without touching the coffer, so the kernel confirms for each call where
//! it enters. The rest is walked here, but for `..` and symlinks.

use std::ffi::CStr;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use pmfs_core::coffer::loan::{self as abi, Bearings, Context, Entrance, Reason, Step, Walk};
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

/// See [`Bearings::start`].
pub(crate) type Start = (u64, u32);
pub(crate) const ROOT: Start = (0, 0);

/// Whether a call may set a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aim {
    Look,
    Change,
}

/// A directory that its owner may search.
pub(crate) struct Directory<S: System> {
    pub(crate) handle: Handle<Caller<S>>,
    start: Start,
    dirs: Box<[u8]>,
    /// The way to it from its start, as the kernel takes it.
    steps: Vec<u8>,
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
    /// Where the last path without a prefix has started, and the last context. They are only guesses, so
    /// they may be torn.
    last_start: (AtomicU64, AtomicU32),
    last_context: AtomicU32,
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
            last_context: Default::default(),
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
    #[inline(always)]
    fn new<S: System>(from: BorrowedFd<'a>, prefix: Option<&'a CStr>, rest: &'a [u8]) -> Self {
        let mut trimmed = rest;
        while let [shorter @ .., b'/'] = trimmed {
            trimmed = shorter;
        }
        let (dirs, name) = trimmed.split_at(S::last_slash(trimmed).map_or(0, |slash| slash + 1));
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

    /// The next of the ways in which `path` may lead into the coffer of `loan`, the likeliest first. So many
    /// have been `tried`.
    #[inline(always)]
    pub(crate) fn next<S: System>(
        (known, loan): (&'a Known<S>, &Loan<S>),
        path: Path<'a>,
        tried: &mut usize,
    ) -> Option<Self> {
        let (prefix, rest) = loop {
            let number = std::mem::replace(tried, tried.wrapping_add(1));
            let Some(anchor) = known.anchors.get(number) else {
                let is_relative =
                    number == known.anchors.len() && path.bytes.first() != Some(&b'/');
                break is_relative.then_some((None, path.bytes))?;
            };
            let prefix = anchor.prefix.to_bytes();
            if prefix.first() != path.bytes.first() || !anchor.leads_to(loan) {
                continue;
            }
            match path.bytes.strip_prefix(prefix) {
                Some(rest) if matches!(rest, [] | [b'/', ..]) || prefix == b"/" => {
                    break (Some(&*anchor.prefix), rest)
                }
                _ => {}
            }
        };
        Some(Self::new::<S>(path.from, prefix, rest))
    }
}

/// The step to an inode, by a name that is still to be filled in.
#[inline(always)]
pub(crate) fn step_to(ino: Ino, generation: u32, kind: Kind) -> Step {
    Step {
        ino: ino.0,
        generation,
        kind: kind as u16,
        name_len: 0,
    }
}

/// Where a path has led, as the kernel has confirmed it.
pub(crate) struct Spot<'a, S: System> {
    pub(crate) dir: Arc<Directory<S>>,
    pub(crate) route: Route<'a>,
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
    /// Where `route` is likely to start.
    #[inline(always)]
    pub(crate) fn guess(&self, route: &Route<'_>) -> Start {
        let (ino, generation) = &self.directories.last_start;
        match route.prefix {
            Some(_) => ROOT,
            None => (ino.load(Relaxed), generation.load(Relaxed)),
        }
    }

    /// What is expected of `route`, if that starts at `start`.
    #[inline(always)]
    fn entrance(&self, route: &Route<'_>, (ino, generation): Start, aim: Aim) -> Entrance {
        let bearings = Bearings {
            ino,
            generation,
            context: zerocopy::transmute!(self.directories.last_context.load(Relaxed)),
            floor: match aim {
                Aim::Look => Bearings::NO_TIME,
                Aim::Change => self.floor(),
            },
        };
        Entrance {
            bearings,
            prefix: 0,
            from: route.from.as_raw_fd(),
            is_whole: route.is_whole.into(),
        }
    }

    /// Keeps what the kernel has `found` for `route`, which differs from what was expected.
    #[cold]
    fn correct(&self, route: &Route<'_>, found: &Bearings) {
        let Directories {
            last_start,
            last_context,
            ..
        } = &self.directories;
        if route.prefix.is_none() {
            last_start.0.store(found.ino, Relaxed);
            last_start.1.store(found.generation, Relaxed);
        }
        last_context.store(zerocopy::transmute!(found.context), Relaxed);
        if found.floor != Bearings::NO_TIME {
            self.raise_floor(found.floor);
        }
    }

    /// Has the kernel follow `route` to its start.
    #[inline(always)]
    pub(crate) fn enter(&self, route: &Route<'_>, aim: Aim) -> Served<Bearings> {
        let mut entrance = self.entrance(route, self.guess(route), aim);
        let expected = entrance.bearings;
        let outcome = self.lent().enter(&mut entrance, route.prefix);
        outcome.map_err(Stop::of_request)?;
        if entrance.bearings != expected {
            self.correct(route, &entrance.bearings);
        }
        Ok(entrance.bearings)
    }

    /// Has the kernel go along `route` through `dir` and by the `last` step, and then do what `slot` says.
    /// Nothing is done unless `route` starts where `dir` does.
    #[inline(always)]
    pub(crate) fn walk(
        &self,
        route: &Route<'_>,
        (dir, last): (&Directory<S>, Step),
        (slot, flags): (u16, u32),
    ) -> Served<(Bearings, Option<i32>)> {
        require(dir.steps.len() <= abi::MOST_STEP_BYTES, Reason::Path)?;
        let mut walk = Walk {
            entrance: self.entrance(route, dir.start, Aim::Change),
            last,
            flags,
            slot,
            ..Walk::default()
        };
        let (expected, name) = (walk.entrance.bearings, route.name.unwrap_or_default());
        let outcome = self
            .lent()
            .walk(&mut walk, route.prefix, [&dir.steps, name]);
        let found = walk.entrance.bearings;
        if found != expected {
            self.correct(route, &found);
        }
        match outcome {
            Ok(result) => Ok((found, Some(result))),
            Err(Errno::AGAIN) if found.start() != dir.start => Ok((found, None)),
            Err(error) => Err(Stop::of_request(error)),
        }
    }

    /// Where in the coffer `prefix` leads, if anywhere. The `rest` of the path decides whether a symlink is followed.
    pub(crate) fn enters_at(
        &self,
        from: BorrowedFd<'_>,
        prefix: Option<&CStr>,
        rest: &[u8],
    ) -> Option<Start> {
        let found = self.enter(&Route::new::<S>(from, prefix, rest), Aim::Look);
        found.ok().as_ref().map(Bearings::start)
    }

    /// Follows `route` to its directory.
    #[inline(always)]
    pub(crate) fn find<'a>(&self, route: Route<'a>, aim: Aim) -> Served<Spot<'a, S>> {
        let found = self.enter(&route, aim)?;
        Ok(Spot {
            dir: self.directory(found.start(), &route)?,
            route,
            context: found.context,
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
            return self.find(route, Aim::Change);
        }
        Ok(Spot {
            dir: self.directory(first.dir.start, &route)?,
            route,
            context: first.context,
        })
    }

    #[inline(always)]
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
    #[inline(always)]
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
                let mut tried = 0;
                while let Some(route) = Route::next((&known, loan), path, &mut tried) {
                    let result = match loan.call(
                        #[inline(always)]
                        || serve(&known, loan, route),
                    ) {
                        Ending::Whole(Ok(result)) => Ok(result),
                        Ending::Whole(Err(Stop::Fails(error))) => Err(error),
                        Ending::Whole(Err(Stop::Elsewhere)) => continue,
                        Ending::Whole(Err(_)) => return None,
                        Ending::Cut(progress) => {
                            self.retire(loan);
                            return named(progress.has_named.get()).map(Ok);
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
        (path, aim): (Path<'_>, Aim),
        mut serve: impl FnMut(&Loan<S>, &Spot<'_, S>) -> Served<T>,
    ) -> Answer<T> {
        self.with_route(
            path,
            #[inline(always)]
            |_, loan, route| serve(loan, &loan.find(route, aim)?),
            |_| None,
        )
    }
}
