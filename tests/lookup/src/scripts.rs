// SPDX-License-Identifier: GPL-2.0

//! Changes that a stale chain or a careless peek would miss.

use crate::arena::{isolated, Arena, Setting, Walk, SIZES};
use crate::fixture::{self, exchange, leaf, mount_tmpfs, own, set_acl, ACL, BOTTOM, LEVELS, TWIN};
use crate::identity::{confine, ALICE, AS_ALICE, BOB, READING, STAFF};
use crate::query::Query;
use crate::Answer;
use anyhow::{ensure, Ok, Result};
use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, XattrFlags, CWD,
};
use rustix::io::Errno;
use rustix::mm::{mmap, munmap, MapFlags, ProtFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{chdir, chroot, pivot_root};
use std::cell::Cell;
use std::fs::{create_dir, create_dir_all, hard_link, remove_dir_all, rename, File};
use std::os::unix::fs::{symlink, DirBuilderExt, FileExt};
use std::time::{Duration, SystemTime};

/// Also asks about each path with `prefix` before it.
fn also_below(arena: &mut Arena, prefix: &str) {
    let paths = fixture::usual_paths();
    arena
        .paths
        .extend(paths.iter().map(|path| format!("{prefix}{path}")));
}

/// Shows that a script's restriction bites, so that the comparison is not between two successes.
fn alice_is_denied(path: &str) -> Result<()> {
    let outcome = AS_ALICE.acts(|| Query::Open(OFlags::RDONLY, ResolveFlags::empty()).ask(path))?;
    ensure!(
        outcome == Err(Errno::ACCESS),
        "MISMATCH: alice may read {path}"
    );
    Ok(())
}

pub fn modes(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let owners = [(ALICE, 0, 0o700), (0, STAFF, 0o710), (ALICE, STAFF, 0o011)];
        for level in LEVELS {
            for (user, group, mode) in owners {
                let name = format!("{level} is {user}:{group} {mode:o}");
                arena.step(&name, || own(level, user, group, mode))?;
            }
            alice_is_denied(&leaf("file"))?;
            own(level, 0, 0, 0o755)?;
        }
        for mode in [0o500, 0o055, 0o505] {
            let name = format!("the file is bob's, {mode:o}");
            arena.step(&name, || own(&leaf("file"), BOB, STAFF, mode))?;
        }
        Ok(())
    })
}

pub fn acls(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        for path in [LEVELS[1], BOTTOM, &leaf("file")] {
            arena.step(&format!("{path} denies alice"), || set_acl(path, ALICE, 0))?;
            alice_is_denied(&leaf("file"))?;
            arena.step(&format!("{path} denies bob"), || set_acl(path, BOB, 2))?;
            arena.step(&format!("{path} has no ACL"), || fs::removexattr(path, ACL))?;
        }
        Ok(())
    })
}

pub fn renames(setting: Setting) -> Result<()> {
    for level in [LEVELS[0], LEVELS[2], BOTTOM] {
        setting.arena(|arena| {
            let twin = format!("{TWIN}/{level}");
            also_below(arena, "twin/");
            arena.step(&format!("move {level}"), || rename(level, "moved"))?;
            rename("moved", level)?;
            arena.step(&format!("exchange {level}"), || exchange(level, &twin))?;
            arena.pin = Some(File::open(BOTTOM)?);
            arena.step(&format!("remove and recreate {level}"), || {
                remove_dir_all(level)?;
                fixture::build(".", SIZES[0])
            })?;
            arena.pin = Some(File::open(BOTTOM)?);
            arena.step(&format!("replace {level}"), || {
                for entry in std::fs::read_dir(level)? {
                    let entry = entry?;
                    rename(entry.path(), entry.file_name())?;
                }
                rename(&twin, level)
            })
        })?;
    }
    Ok(())
}

fn mounts_on_levels(arena: &mut Arena) -> Result<()> {
    let unmount = |path| mount::unmount(path, UnmountFlags::empty());
    for level in LEVELS {
        let twin = format!("{TWIN}/{level}");
        arena.step(&format!("bind over {level}"), || {
            mount::mount_bind(&twin, level)
        })?;
        unmount(level)?;
    }
    let file = leaf("file");
    arena.step("bind over the file", || {
        mount::mount_bind(leaf("private"), &file)
    })?;
    unmount(&file)?;

    mount_tmpfs(TWIN)?;
    arena.step("move a mount onto a level", || {
        mount::mount_move(TWIN, LEVELS[1])
    })?;
    unmount(LEVELS[1])?;

    arena.warm()?;
    let arena = &*arena;
    isolated(|| {
        let outside = fs::open(".", OFlags::PATH, 0.into())?;
        // From here on this thread has a mount on a level, and `outside` does not.
        isolated(|| {
            mount_tmpfs(LEVELS[2])?;
            arena.compare()?;
            rustix::process::fchdir(outside)?;
            arena.compare()
        })
    })
}

/// A second mount of the same directories shares their chain.
fn mounts_in_a_view(arena: &mut Arena) -> Result<()> {
    create_dir("view")?;
    create_dir("peer")?;
    also_below(arena, "view/");
    arena.step("a noexec, read-only view", || {
        mount::mount_bind(".", "view")?;
        let flags = MountFlags::BIND | MountFlags::NOEXEC | MountFlags::RDONLY;
        mount::mount_remount("view", flags, "")
    })?;
    mount::mount_change("view", MountPropagationFlags::SHARED)?;
    mount::mount_bind("view", "peer")?;
    arena.step("a mount propagates", || {
        mount_tmpfs(&format!("peer/{}", LEVELS[2]))
    })?;
    ensure!(
        fs::stat(format!("view/{BOTTOM}")).is_err(),
        "MISMATCH: the mount is not seen"
    );
    Ok(())
}

pub fn mounts(setting: Setting) -> Result<()> {
    setting.arena(mounts_on_levels)?;
    setting.arena(mounts_in_a_view)?;
    setting.arena(|arena| {
        also_below(arena, "/../");
        arena.step("chroot", || chroot("."))?;
        // ".." stops at the new root, half way down the chain.
        arena.paths = vec![
            leaf("../../../../a/ab"),
            leaf("../../../c/a-longer-name/file"),
        ];
        arena.step("chroot to a level", || chroot(LEVELS[1]))
    })?;
    setting.arena(|arena| {
        also_below(arena, "/");
        create_dir("old")?;
        arena.step("pivot_root", || {
            let here = std::env::current_dir()?;
            mount::mount_bind_recursive(&here, &here)?;
            chdir(&here)?;
            Ok(pivot_root(".", "old")?)
        })
    })
}

/// Makes symlinks at each kind of place, and returns paths through them.
fn symlinks() -> Result<Vec<String>> {
    let absolute = std::env::current_dir()?.join(BOTTOM);
    symlink(&absolute, "absolute")?;
    symlink(absolute.join(""), "slashed")?;
    symlink(absolute.join("file"), leaf("absolute"))?;
    symlink(BOTTOM, "relative")?;
    symlink("c", "a/ab/middle")?;
    symlink("../../../../a/ab/c/a-longer-name/", leaf("around"))?;
    symlink("loop", leaf("loop"))?;
    let in_leaf = ["absolute", "around", "around/around/file", "loop", "link/"];
    let paths = [
        "absolute/file",
        "slashed",
        "slashed/file",
        "relative/absent",
        "a/ab/middle/a-longer-name/file",
    ];
    Ok(in_leaf
        .map(leaf)
        .into_iter()
        .chain(paths.map(String::from))
        .collect())
}

pub fn syntax(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        arena.paths = symlinks()?;
        arena.step("symlinks", || Ok(()))?;

        let endings = [
            "",
            "/",
            ".",
            "..",
            "./",
            "../",
            "/file",
            "./file",
            "file/",
            "file/.",
            "directory/",
            "absent/",
            "absent/file",
            "../a-longer-name/file",
        ];
        let near_misses = [
            "a/ab",
            "a/ab/",
            "a/ab/c/",
            "a/abc/c",
            "a/a/c",
            "a//ab/c/.",
            "a/ab//c/.",
            "a/ab/c//a-longer-name/file",
            "./a/ab/./c/.",
            "a/ab/c/a-longer-nam/file",
            "a/ab/c/a-longer-name2/file",
        ];
        arena.paths = endings.map(leaf).into();
        arena.paths.extend(near_misses.map(String::from));
        arena
            .paths
            .extend([255, 256, 5000].map(|len| leaf(&"n".repeat(len))));
        arena.step("dots, slashes and near misses", || {
            create_dir_all("a/abc/c")?;
            std::fs::write(leaf(&"n".repeat(255)), "x")
        })?;

        // A chain has at most 32 levels and 512 bytes.
        for (name, depth, levels) in [("d".into(), 40, 32), ("w".repeat(127), 6, 4)] {
            let deep = vec![name; depth].join("/");
            create_dir_all(&deep)?;
            arena.pin = Some(File::open(&deep)?);
            let cuts = [deep.len(), 511, 512, 513, 63, 64, 65].map(|len| len.min(deep.len()));
            arena.paths = cuts.map(|len| deep[..len].to_owned()).into();
            arena.evict()?;
            arena.heat(&deep, levels)?;
            arena.compare()?;
        }
        Ok(())
    })
}

/// Opens the fixture's file with a restriction that [`Query::Open`] cannot hold to a result: it
/// retries without `CACHED`, and its way into ref-walk crosses a mount.
fn open_restricted(arena: &Arena) -> Result<Result<(), Errno>> {
    let (prefix, restriction) = match arena.setting.walk {
        Walk::Rcu => (String::new(), ResolveFlags::CACHED),
        Walk::Ref => {
            // A directory that is not cached ends RCU-walk too.
            arena.evict()?;
            (format!("{TWIN}/../"), ResolveFlags::NO_XDEV)
        }
    };
    let path = prefix + &leaf("file");
    Ok(fs::openat2(CWD, path, OFlags::PATH, Mode::empty(), restriction).map(drop))
}

fn restricted_lookups_jump(arena: &Arena) -> Result<()> {
    let (walk, opened) = (arena.setting.walk, Cell::new(false));
    arena.warm()?;
    let _cached = File::open(leaf("file"))?;
    arena.until(
        || opened.set(open_restricted(arena).is_ok_and(|outcome| outcome.is_ok())),
        |counts| opened.get() && walk.jumps(counts) > 0,
    )?;
    if walk == Walk::Ref {
        mount::mount_bind(LEVELS[2], LEVELS[2])?;
        let outcome = open_restricted(arena)?;
        ensure!(outcome == Err(Errno::XDEV), "MISMATCH: a mount was crossed");
        mount::unmount(LEVELS[2], UnmountFlags::empty())?;
    }
    Ok(())
}

pub fn openat2(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        restricted_lookups_jump(arena)?;
        arena.paths.extend(symlinks()?);
        arena.paths.push(leaf("../../../../../elsewhere"));
        symlink("/proc/self/cwd", leaf("magic"))?;
        arena.paths.push(leaf(&format!("magic/{}", leaf("file"))));
        let restrictions = ResolveFlags::all().iter();
        arena.queries = restrictions
            .map(|it| Query::Open(OFlags::RDONLY, it))
            .collect();
        arena.step("each restriction", || Ok(()))?;
        arena.step("with a mount", || mount::mount_bind(LEVELS[2], LEVELS[2]))?;
        mount::unmount(LEVELS[2], UnmountFlags::empty())?;

        arena.paths = fixture::usual_paths();
        let kinds = [
            OFlags::PATH | OFlags::NOFOLLOW,
            OFlags::DIRECTORY,
            OFlags::CREATE,
            OFlags::CREATE | OFlags::EXCL,
        ];
        arena.queries = kinds
            .map(|it| Query::Open(it, ResolveFlags::BENEATH))
            .into();
        arena.step("each kind of open", || own(BOTTOM, ALICE, 0, 0o755))
    })
}

pub fn landlock(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        also_below(arena, "twin/");
        arena.step("a rule on a level", || {
            confine(READING, File::open(LEVELS[1])?)
        })?;
        arena.step("a rule elsewhere", || confine(READING, File::open(TWIN)?))?;
        alice_is_denied(&leaf("file"))
    })
}

pub fn smack(setting: Setting) -> Result<()> {
    let label = |path, text: &str| {
        fs::setxattr(
            path,
            "security.SMACK64",
            text.as_bytes(),
            XattrFlags::empty(),
        )
    };
    let file = leaf("file");
    setting.arena(|arena| {
        for path in LEVELS.into_iter().chain([file.as_str()]) {
            arena.step(&format!("label {path}"), || label(path, "secret"))?;
            alice_is_denied(&file)?;
            label(path, "_")?;
        }
        Ok(())
    })
}

pub fn lifetime(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        arena.pin = None;
        arena.step("the memory of the levels is reused", || {
            rename(LEVELS[0], "moved")?;
            arena.evict()?;
            // Long enough for RCU to free them.
            std::thread::sleep(Duration::from_millis(200));
            let mut closed = std::fs::DirBuilder::new();
            let decoy = |n| {
                let name = format!("twin/decoy-{n}");
                closed
                    .mode(0o700)
                    .create(&name)
                    .and_then(|()| File::open(name))
            };
            let decoys = (0..900).map(decoy).collect::<std::io::Result<Vec<_>>>()?;
            arena.compare().map(|()| drop(decoys))
        })
    })?;
    setting.arena(|arena| {
        also_below(arena, "twin/");
        mount_tmpfs(TWIN)?;
        fixture::build(TWIN, SIZES[1])?;
        arena.step("unmount a file system that has a chain", || {
            arena.heat(&format!("{TWIN}/{BOTTOM}"), LEVELS.len())?;
            Ok(mount::unmount(TWIN, UnmountFlags::empty())?)
        })
    })
}

fn store_through_a_mapping(file: &File) -> Result<()> {
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
    // SAFETY: The mapping is new, the file has a first byte, and nothing else uses either.
    unsafe {
        let address = mmap(std::ptr::null_mut(), 1, protection, flags, file, 0)?;
        address.cast::<u8>().write_volatile(b'y');
        Ok(munmap(address, 1)?)
    }
}

fn answers_leave_nothing_cached(arena: &Arena) -> Result<()> {
    const FILES: i64 = 200;
    let path = |stem, n| arena.setting.walk.spell(&leaf(&format!("{stem}-{n}")));
    (0..FILES).try_for_each(|n| File::create(path("present", n)).map(drop))?;
    arena.evict()?;
    fs::stat(path("present", 0))?;
    let before = arena.caches.sizes()?;
    for n in 0..FILES {
        fs::stat(path("present", n))?;
        fs::access(path("present", n), fs::Access::READ_OK)?;
        ensure!(fs::stat(path("absent", n)).is_err());
    }
    let after = arena.caches.sizes()?;
    let grown = after
        .iter()
        .zip(before)
        .any(|(after, before)| after - before > FILES / 20);
    ensure!(
        !grown,
        "dentries and inodes went from {before:?} to {after:?}"
    );
    Ok(())
}

pub fn attributes(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let kinds = [
            FileType::Socket,
            FileType::CharacterDevice,
            FileType::BlockDevice,
        ];
        let special = |kind| leaf(&format!("{kind:?}"));
        arena.paths.extend(kinds.map(special));
        // Opening a device would only test the search for its driver.
        arena.queries.retain(|it| !matches!(it, Query::Open(..)));
        let make = |kind| fs::mknodat(CWD, special(kind), kind, 0o644.into(), fs::makedev(0, 1));
        arena.step("each type of file", || kinds.into_iter().try_for_each(make))?;

        // The changes go through another name, so that the inode is in memory and `file` is not.
        arena.paths = vec![leaf("file"), leaf("directory")];
        arena.step("link", || hard_link(leaf("file"), "alias"))?;
        let file = File::options().read(true).write(true).open("alias")?;
        arena.step("write", || file.write_all_at(&[b'x'; 9000], 4000))?;
        arena.step("mmap", || store_through_a_mapping(&file))?;
        arena.step("truncate", || file.set_len(5))?;
        arena.step("set the time", || file.set_modified(SystemTime::UNIX_EPOCH))?;
        arena.step("chown", || own("alias", ALICE, STAFF, 0o4640))?;
        arena.step("unlink the other name", || fs::unlink("alias"))?;
        drop(file);
        arena.step("close", || Ok(()))?;
        arena.step("mkdir inside", || create_dir(leaf("directory/child")))?;
        if setting.arguments.answers.contains(&Answer::Stat) {
            answers_leave_nothing_cached(arena)?;
        }
        Ok(())
    })
}

/// A stat of a name that has a dentry ends in RCU-walk.
pub fn cached(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let device = leaf("device");
        fs::mknodat(
            CWD,
            &device,
            FileType::BlockDevice,
            0o644.into(),
            fs::stat(".")?.st_dev,
        )?;
        create_dir("view")?;
        mount::mount_bind(BOTTOM, "view")?;
        arena.paths.extend(symlinks()?);
        arena
            .paths
            .extend([device, leaf("file/"), leaf("directory/"), leaf("..")]);
        arena
            .paths
            .extend([".", "view", "view/file", "view/.."].map(String::from));
        arena.queries.retain(|it| matches!(it, Query::Stat(..)));
        arena
            .queries
            .push(Query::Stat(AtFlags::empty(), StatxFlags::SIZE));
        let file = File::options().read(true).write(true).open(leaf("file"))?;
        let changes: [&dyn Fn() -> Result<()>; 4] = [
            &|| Ok(file.write_all_at(&[b'x'; 9000], 4000)?),
            &|| store_through_a_mapping(&file),
            &|| own(&leaf("file"), ALICE, STAFF, 0o4640),
            &|| Ok(fs::unlink(leaf("file"))?),
        ];
        arena.hook.without(|| arena.compare_cached())?;
        for change in changes {
            // Each change that follows a stat must show in the times.
            let before = fs::stat(leaf("file"))?;
            change()?;
            let after = fs::fstat(&file)?;
            ensure!(
                (before.st_ctime, before.st_ctime_nsec) != (after.st_ctime, after.st_ctime_nsec),
                "MISMATCH: the ctime has not moved"
            );
            let ((), counts) = arena.hook.count(|| arena.compare_cached())?;
            let is_expected =
                setting.walk == Walk::Rcu && setting.arguments.answers.contains(&Answer::Cached);
            ensure!(
                !is_expected || counts["cached_stat"] > 0,
                "the fast path did not run"
            );
        }
        Ok(())
    })
}

/// Each question comes first in its turn, since one that is not answered leaves a dentry.
pub fn xattrs(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let set = |name, key| fs::lsetxattr(leaf(name), key, b"text", XattrFlags::empty());
        set("file", "user.note")?;
        set("fifo", "security.label")?;
        set_acl(&leaf("private"), BOB, 0)?;
        let names = [
            "security.label",
            "security.capability",
            "security.",
            ACL,
            "system.posix_acl_default",
            "user.note",
            "other.note",
        ];
        let queries = names.map(|name| Query::Xattr(Some(name), false));
        for query in queries
            .into_iter()
            .chain([Query::Xattr(None, false), Query::Xattr(None, true)])
        {
            arena.queries = vec![query];
            arena.step(&format!("{query:?}"), || Ok(()))?;
        }
        Ok(())
    })
}
