// SPDX-License-Identifier: GPL-2.0

//! unlink, rmdir, rename and mkdir of names that have no dentry.

use crate::arena::{isolated, Arena, Setting, PATIENCE};
use crate::fixture::{own, set_acl, ACL};
use crate::identity::{confine, ALICE, BOB, CHANGING_NAMES, EVERYONE, STAFF};
use crate::Answer;
use anyhow::{ensure, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{self, FileType, IFlags, OFlags, RenameFlags, Stat, XattrFlags, CWD};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};
use std::fs::{create_dir, create_dir_all, hard_link, write, File};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

type Maker = fn(&str) -> Result<()>;
type Call = fn(&str) -> rustix::io::Result<()>;

fn flag(path: &str, flags: IFlags) -> Result<()> {
    Ok(fs::ioctl_setflags(File::open(path)?, flags)?)
}

fn with_default_acl(path: &str) -> Result<()> {
    own(path, 0, 0, 0o777)?;
    set_acl(path, ALICE, 7)?;
    let mut value = [0; 100];
    let len = fs::getxattr(path, ACL, &mut value)?;
    Ok(fs::setxattr(
        path,
        "system.posix_acl_default",
        &value[..len],
        XattrFlags::empty(),
    )?)
}

/// What is done to a directory once it has its names.
const PARENTS: [(&str, Maker); 9] = [
    ("root's", |_| Ok(())),
    ("sticky", |path| own(path, 0, 0, 0o1777)),
    ("alice's, sticky", |path| own(path, ALICE, 0, 0o1777)),
    ("setgid", |path| own(path, 0, STAFF, 0o2775)),
    ("closed to alice", |path| {
        own(path, 0, 0, 0o777).and_then(|()| Ok(set_acl(path, ALICE, 5)?))
    }),
    ("with a default ACL", with_default_acl),
    ("append-only", |path| flag(path, IFlags::APPEND)),
    ("immutable", |path| flag(path, IFlags::IMMUTABLE)),
    ("with flags to inherit", |path| flag(path, IFlags::NODUMP)),
];

const VICTIMS: [(&str, Maker); 9] = [
    ("missing", |_| Ok(())),
    ("file", |path| Ok(write(path, "x")?)),
    ("bob's", |path| {
        write(path, "x")
            .map_err(Into::into)
            .and_then(|()| own(path, BOB, 0, 0o600))
    }),
    ("immutable", |path| {
        write(path, "")
            .map_err(Into::into)
            .and_then(|()| flag(path, IFlags::IMMUTABLE))
    }),
    ("append-only", |path| {
        write(path, "")
            .map_err(Into::into)
            .and_then(|()| flag(path, IFlags::APPEND))
    }),
    ("linked", |path| {
        Ok(write(path, "").and_then(|()| hard_link(path, format!("{path}+")))?)
    }),
    ("symlink", |path| Ok(fs::symlink(".", path)?)),
    ("directory", |path| Ok(create_dir(path)?)),
    ("full", |path| Ok(create_dir_all(format!("{path}/inside"))?)),
];

/// The same name in the directory beside that of `path`.
fn elsewhere(path: &str) -> String {
    path.replacen("/here/", "/there/", 1)
}

const CALLS: [(&str, Call); 9] = [
    ("unlink", |path| fs::unlink(path)),
    ("unlink with a slash", |path| fs::unlink(format!("{path}/"))),
    ("rmdir", |path| fs::rmdir(format!("{path}/"))),
    ("mkdir", |path| fs::mkdir(path, 0o7777.into())),
    ("rename", |path| fs::rename(path, format!("{path}+"))),
    ("rename with a slash", |path| {
        fs::rename(path, format!("{path}+/"))
    }),
    ("rename, not over", |path| {
        fs::renameat_with(CWD, path, CWD, format!("{path}+"), RenameFlags::NOREPLACE)
    }),
    ("rename away", |path| fs::rename(path, elsewhere(path))),
    ("rename into", |path| fs::rename(elsewhere(path), path)),
];

fn ctime(stat: &Stat) -> (i64, u64) {
    (stat.st_ctime, stat.st_ctime_nsec)
}

/// What two trees with the same history must agree on.
fn describe(path: &str) -> String {
    let stat = fs::statx(
        CWD,
        path,
        fs::AtFlags::SYMLINK_NOFOLLOW,
        fs::StatxFlags::BASIC_STATS,
    );
    let xattrs = fs::llistxattr(path, &mut [0u8; 0]);
    format!(
        "{:?}",
        stat.map(|it| (
            it.stx_mode,
            it.stx_uid,
            it.stx_gid,
            it.stx_nlink,
            it.stx_size,
            it.stx_attributes,
            xattrs
        ))
    )
}

/// Has each user make each call on each kind of name in a new directory, and tells what came of it.
fn play(arena: &Arena, top: &str, parent: Maker) -> Result<Vec<String>> {
    let (here, there) = (format!("{top}/here"), format!("{top}/there"));
    create_dir_all(&here)?;
    create_dir(&there)?;
    own(&there, 0, 0, 0o777)?;
    let users = [EVERYONE[0], EVERYONE[1], EVERYONE[5]];
    let cases = |user: &'static str| {
        let here = &here;
        CALLS.iter().flat_map(move |call| {
            VICTIMS.map(|victim| {
                (
                    format!("{here}/{user}, {}, {}", call.0, victim.0),
                    call,
                    victim.1,
                )
            })
        })
    };
    for (path, call, make) in users.iter().flat_map(|user| cases(user.name)) {
        make(&if call.0 == "rename into" {
            elsewhere(&path)
        } else {
            path
        })?;
    }
    parent(&here)?;
    // So that no inode's ctime is of this tick.
    std::thread::sleep(Duration::from_millis(20));
    arena.evict()?;

    let (mut story, mut names) = (vec![], vec![here.clone(), there.clone()]);
    for user in users {
        user.acts(|| {
            for (path, (_, call), _) in cases(user.name) {
                let watched = [here.clone(), there.clone(), format!("{path}+")];
                let times = || {
                    watched
                        .each_ref()
                        .map(|path| fs::lstat(path).map(|it| ctime(&it)))
                };
                let (before, outcome, after) = (times(), call(&path), times());
                let moved = Vec::from_iter(before.iter().zip(after).map(|(old, new)| *old != new));
                story.push(format!(
                    "{}: {outcome:?}, times {moved:?}, {}",
                    &path[top.len()..],
                    describe(&here)
                ));
                names.extend([format!("{path}+"), elsewhere(&path), path]);
            }
        })?;
    }
    arena.evict()?;
    story.extend(
        names
            .iter()
            .map(|path| format!("{}: {}", &path[top.len()..], describe(path))),
    );
    Ok(story)
}

fn ran(arena: &Arena, changes: u64) -> Result<()> {
    let is_expected = arena.setting.arguments.answers.contains(&Answer::Change);
    ensure!(
        (changes > 0) == is_expected,
        "{changes} changes were made with no dentry"
    );
    Ok(())
}

pub fn table(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let mut changes = 0;
        for (number, (name, parent)) in PARENTS.into_iter().enumerate() {
            let (on, counts) = arena
                .hook
                .count(|| play(arena, &format!("on-{number}"), parent))?;
            let off = arena
                .hook
                .without(|| play(arena, &format!("off-{number}"), parent))?;
            for (on, off) in on.iter().zip(off) {
                ensure!(
                    *on == off,
                    "MISMATCH: in a directory that is {name}, with the hook {on}, without it {off}"
                );
            }
            changes += counts["bypass_change"];
        }
        ran(arena, changes)
    })
}

/// A directory with a name for each of four calls. None of them is cached.
struct Stage(String);

impl Stage {
    fn new(arena: &Arena, name: &str, prepare: impl FnOnce(&Self) -> Result<()>) -> Result<Self> {
        let stage = Self(name.into());
        create_dir_all(stage.path("directory"))?;
        write(stage.path("file"), "x")?;
        write(stage.path("old"), "x")?;
        prepare(&stage)?;
        std::thread::sleep(Duration::from_millis(20));
        arena.evict()?;
        Ok(stage)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    fn call(&self, number: usize) -> rustix::io::Result<()> {
        match number {
            0 => fs::unlink(self.path("file")),
            1 => fs::rmdir(self.path("directory")),
            2 => fs::rename(self.path("old"), self.path("new")),
            _ => fs::mkdir(self.path("made"), 0o755.into()),
        }
    }

    fn expect(&self, expected: [rustix::io::Result<()>; 4]) -> Result<()> {
        let outcomes = [0, 1, 2, 3].map(|number| self.call(number));
        ensure!(outcomes == expected, "MISMATCH: {outcomes:?} in {}", self.0);
        Ok(())
    }
}

fn watch(watcher: &OwnedFd, path: &str) -> Result<()> {
    let events =
        WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::DELETE_SELF;
    Ok(inotify::add_watch(watcher, path, events).map(drop)?)
}

/// The names in the events that are waiting.
fn events(watcher: &OwnedFd) -> Vec<String> {
    let mut room = [std::mem::MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(watcher, &mut room);
    let name = |event: inotify::Event| {
        event
            .file_name()
            .map_or("self".into(), |it| it.to_string_lossy().into())
    };
    std::iter::from_fn(|| reader.next().ok().map(name)).collect()
}

/// Whatever needs a dentry or an inode gets its due.
pub fn holders(setting: Setting) -> Result<()> {
    const DONE: [rustix::io::Result<()>; 4] = [Ok(()); 4];
    setting.arena(|arena| {
        let stage = Stage::new(arena, "plain", |_| Ok(()))?;
        ran(
            arena,
            arena.hook.count(|| stage.expect(DONE))?.1["bypass_change"],
        )?;

        let watcher = inotify::init(CreateFlags::NONBLOCK)?;
        Stage::new(arena, "watched", |it| watch(&watcher, &it.0))?.expect(DONE)?;
        let seen = events(&watcher);
        ensure!(
            seen == ["file", "directory", "old", "new", "made"],
            "MISMATCH: the events are {seen:?}"
        );
        Stage::new(arena, "watched file", |it| {
            watch(&watcher, &it.path("file"))
        })?
        .expect(DONE)?;
        ensure!(
            events(&watcher).contains(&"self".into()),
            "MISMATCH: no event for the file"
        );

        // Open by other names, so that the inodes are in memory and these names are not.
        let mut held = vec![];
        let hold = |stage: &Stage| {
            ["file", "old"].into_iter().try_for_each(|name| {
                hard_link(stage.path(name), name)?;
                held.push(File::open(name)?);
                Ok(fs::unlink(name)?)
            })
        };
        Stage::new(arena, "open", hold)?.expect(DONE)?;
        let link = |file| fs::linkat(file, "", CWD, "again", fs::AtFlags::EMPTY_PATH);
        ensure!(
            link(&held[0]) == Err(Errno::NOENT) && std::io::read_to_string(&held[0])? == "x",
            "MISMATCH: the open file"
        );

        let stage = Stage::new(arena, "mounted", |it| {
            Ok(["file", "directory", "old"]
                .into_iter()
                .try_for_each(|name| mount::mount_bind(it.path(name), it.path(name)))?)
        })?;
        stage.expect([Err(Errno::BUSY), Err(Errno::BUSY), Err(Errno::BUSY), Ok(())])?;

        let stage = Stage::new(arena, "read-only", |it| {
            mount::mount_bind(&it.0, &it.0)?;
            Ok(mount::mount_remount(
                &it.0,
                MountFlags::BIND | MountFlags::RDONLY,
                "",
            )?)
        })?;
        stage.expect([Err(Errno::ROFS); 4])?;
        mount::unmount(&stage.0, UnmountFlags::empty())?;

        // A name that is cached as missing must come to exist.
        let stage = Stage::new(arena, "negative", |_| Ok(()))?;
        let names = ["new", "made"].map(|name| stage.path(name));
        ensure!(arena
            .hook
            .without(|| Ok(names.iter().all(|path| fs::stat(path).is_err())))?);
        stage.expect(DONE)?;
        ensure!(
            names.iter().all(|path| fs::stat(path).is_ok()),
            "MISMATCH: a new name is missing"
        );

        let stage = Stage::new(arena, "confined", |_| Ok(()))?;
        isolated(|| {
            confine(CHANGING_NAMES, fs::open("plain", OFlags::PATH, 0.into())?)?;
            stage.expect([Err(Errno::ACCESS); 4])
        })?;
        times_move_within_a_tick(arena)
    })
}

/// A ctime that has been seen must change with the next call, however soon that comes.
fn times_move_within_a_tick(arena: &Arena) -> Result<()> {
    let name = |n: usize| format!("ticks/{}/{n}", n % 50);
    (0..50).try_for_each(|n| create_dir_all(format!("ticks/{n}")))?;
    fs::mknodat(CWD, name(0), FileType::RegularFile, 0o644.into(), 0)?;
    for n in 0..50 {
        if n % 2 == 0 {
            std::thread::sleep(Duration::from_millis(10));
            arena.evict()?;
        }
        let before = fs::stat(name(n))?;
        fs::rename(name(n), name(n + 1))?;
        ensure!(
            ctime(&fs::stat(name(n + 1))?) > ctime(&before),
            "MISMATCH: a rename has left the ctime"
        );
    }
    Ok(())
}

/// A watcher that has seen the state before a change must hear of the change.
pub fn watch_race(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let (start, least) = (
            Instant::now(),
            Duration::from_millis(setting.arguments.race_ms),
        );
        let mut changes = 0;
        for round in 0.. {
            let (stage, number) = (
                Stage::new(arena, &format!("race-{round}"), |_| Ok(()))?,
                round % 4,
            );
            let (name, was_there) = [
                ("file", true),
                ("directory", true),
                ("old", true),
                ("made", false),
            ][number];
            let watcher = inotify::init(CreateFlags::NONBLOCK)?;
            let (came_first, counts) = arena.hook.count(|| {
                std::thread::scope(|scope| {
                    scope.spawn(|| stage.call(number));
                    std::thread::sleep(Duration::from_micros(round as u64 / 4 % 8 * 500));
                    watch(&watcher, &stage.0)?;
                    Ok(fs::lstat(stage.path(name)).is_ok() == was_there)
                })
            })?;
            ensure!(
                !came_first || events(&watcher).contains(&name.into()),
                "MISMATCH: no event for {name}"
            );
            changes += counts["bypass_change"];
            if round >= 32 && start.elapsed() > least && (changes > 0 || start.elapsed() > PATIENCE)
            {
                break;
            }
        }
        ran(arena, changes)
    })
}
