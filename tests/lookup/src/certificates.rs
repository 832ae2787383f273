// SPDX-License-Identifier: GPL-2.0

//! Changes that a jump would miss which trusts what was checked when its chain was built.

use crate::arena::{Arena, Setting};
use crate::fixture::{exchange, leaf, own, set_acl, ACL, BOTTOM, LEVELS, TWIN};
use crate::identity::{ALICE, AS_ALICE, BOB, STAFF};
use crate::query::Query;
use anyhow::{ensure, Context, Result};
use rustix::fs::{self, AtFlags, StatxFlags};
use rustix::mount::{self, UnmountFlags};
use std::{fs::rename, time::Duration};

type Change<'a> = &'a dyn Fn() -> Result<()>;

/// Waits until a jump by Alice looks at one level alone, makes `change`, compares before the chain can
/// be built again, and then has it undone.
fn step(arena: &Arena, name: &str, change: Change, undo: Change) -> Result<()> {
    let (walk, path) = (
        arena.setting.walk,
        arena.setting.walk.spell(&format!("{BOTTOM}/.")),
    );
    let run = || {
        AS_ALICE.acts(|| {
            arena.until(
                || _ = fs::stat(&path),
                |counts| {
                    walk.jumps(counts) > 0
                        && counts["levels_skipped"] >= LEVELS.len() as u64
                        && counts["jumps_checking_each_level"] == 0
                },
            )
        })??;
        change()?;
        arena.compare_cached()?;
        undo()
    };
    run().with_context(|| format!("at the step: {name}"))
}

fn check_level(arena: &Arena, level: &str, has_owners: bool) -> Result<()> {
    let twin = format!("{TWIN}/{level}");
    let (open, private) = (|| own(level, 0, 0, 0o755), || own(level, ALICE, 0, 0o700));

    step(
        arena,
        "chmod",
        &|| Ok(fs::chmod(level, 0o750.into())?),
        &open,
    )?;
    step(arena, "ACL", &|| Ok(set_acl(level, ALICE, 0)?), &|| {
        Ok(fs::removexattr(level, ACL)?)
    })?;
    step(
        arena,
        "mount",
        &|| Ok(mount::mount_bind(&twin, level)?),
        &|| Ok(mount::unmount(level, UnmountFlags::empty())?),
    )?;
    step(arena, "move", &|| Ok(rename(level, "moved")?), &|| {
        Ok(rename("moved", level)?)
    })?;
    let swap = || Ok(exchange(&twin, level)?);
    step(arena, "exchange", &swap, &swap)?;

    // No certificate may come of these, however long they are in use.
    let nothing = || Ok(());
    let closed: [Change; 4] = [
        // On the idmapped mount of the tests, the inode then has Alice's number.
        &|| own(level, ALICE + 10_000, 0, 0o700),
        &|| own(level, 0, STAFF, 0o750),
        &|| own(level, ALICE, 0, 0o055),
        &|| Ok(set_acl(level, BOB, 0)?),
    ];
    for close in closed {
        close()?;
        rebuild(arena)?;
        arena.compare_cached()?;
        open()?;
    }
    fs::removexattr(level, ACL)?;

    private()?;
    if has_owners {
        step(arena, "a private directory", &nothing, &nothing)?;
        step(
            arena,
            "chown",
            &|| Ok(std::os::unix::fs::chown(level, Some(BOB), None)?),
            &private,
        )?;
    }
    rebuild(arena)?;
    arena.compare_cached()?;
    open()
}

/// Has the chain built again, from what is true now.
fn rebuild(arena: &Arena) -> Result<()> {
    rename(LEVELS[0], "moved")?;
    rename("moved", LEVELS[0])?;
    arena.heat(BOTTOM, LEVELS.len())
}

pub fn run(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        arena.paths = vec![leaf("file")];
        arena.queries = vec![Query::Stat(AtFlags::empty(), StatxFlags::BASIC_STATS)];
        let has_owners = !setting.arguments.no_private_certificates;
        [LEVELS[0], LEVELS[2]]
            .into_iter()
            .try_for_each(|level| check_level(arena, level, has_owners).context(level))
    })
}

/// A chain that is built while a chmod is under way must not keep the old mode.
pub fn chmod_race(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        let path = setting.walk.spell(&leaf("file"));
        for _ in 0..20 {
            // The walks below find the chain broken, and have it built again.
            rename(LEVELS[0], "moved")?;
            rename("moved", LEVELS[0])?;
            std::thread::scope(|scope| {
                let chmod = scope.spawn(|| fs::chmod(LEVELS[1], 0o700.into()));
                std::thread::sleep(Duration::from_millis(1));
                while !chmod.is_finished() {
                    let _ = fs::stat(&path);
                }
            });
            arena.heat(BOTTOM, LEVELS.len())?;
            let outcome = AS_ALICE.acts(|| fs::stat(&path))?;
            ensure!(
                outcome.is_err(),
                "MISMATCH: alice has passed a closed directory"
            );
            fs::chmod(LEVELS[1], 0o755.into())?;
        }
        Ok(())
    })
}
