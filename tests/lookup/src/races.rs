// SPDX-License-Identifier: GPL-2.0

//! One thread changes the tree while others look at it.
//!
//! Each look must give what was true at some moment during the call, and no reader may see time
//! run backwards: once `rename` has returned the old path fails, and a name that has been seen
//! stays until it is removed.

use crate::arena::{Arena, Setting, Walk, PATIENCE, SIZES};
use crate::fixture::{self, exchange, leaf, own, BOTTOM, LEVELS, TWIN};
use crate::identity::AS_ALICE;
use anyhow::{anyhow, ensure, Context, Result};
use lookup_check::{Caches, Counters, Hook};
use rustix::fs;
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};
use rustix::system::{delete_module, init_module, uname};
use std::fs::{rename, File};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const READERS: usize = 2;
const LEAST_CYCLES: usize = 3;
/// How often the path under test must have been taken.
const LEAST_FAST: u64 = 20;

/// What `stat` says of the watched path: its size, or an error.
type Sight = rustix::io::Result<usize>;
/// A change in a numbered cycle, and what is to be seen once it is made.
type Step<'a> = (&'a dyn Fn(usize) -> Result<()>, Sight);

const ORIGINAL: Sight = Ok(SIZES[0]);
const OTHER: Sight = Ok(SIZES[1]);
const ABSENT: Sight = Err(Errno::NOENT);

/// What the readers share with the thread that makes the changes.
struct Timeline<'a> {
    walk: Walk,
    /// Names the path that is watched in a cycle.
    path: &'a (dyn Fn(usize) -> String + Sync),
    /// What each step leaves to be seen. The last is also what is seen before the first.
    sights: Vec<Sight>,
    /// Twice the number of steps made, plus one during a step.
    clock: AtomicUsize,
    over: AtomicBool,
}

impl Timeline<'_> {
    /// Returns what the path of `cycle` shows after `steps` steps.
    fn sight(&self, cycle: usize, steps: usize) -> Sight {
        let len = self.sights.len();
        match steps.checked_sub(1) {
            Some(last) if (self.path)(last / len) == (self.path)(cycle) => self.sights[last % len],
            _ => self.sights[len - 1],
        }
    }

    fn watch(&self) -> Result<()> {
        let mut steps_seen = 0;
        while !self.over.load(SeqCst) {
            let earliest = steps_seen.max(self.clock.load(SeqCst) / 2);
            let cycle = earliest / self.sights.len();
            let path = self.walk.spell(&(self.path)(cycle));
            let sight = fs::stat(&path).map(|stat| stat.st_size as usize);
            let latest = self.clock.load(SeqCst).div_ceil(2);
            steps_seen = (earliest..=latest)
                .find(|&steps| self.sight(cycle, steps) == sight)
                .with_context(|| {
                    format!("MISMATCH: {path} gave {sight:?} after {earliest} to {latest} steps")
                })?;
        }
        Ok(())
    }

    fn play(&self, steps: &[Step], mut enough: impl FnMut() -> Result<bool>) -> Result<()> {
        for cycle in 0.. {
            for (change, _) in steps {
                self.clock.fetch_add(1, SeqCst);
                change(cycle)?;
                self.clock.fetch_add(1, SeqCst);
            }
            if self.over.load(SeqCst) || (cycle + 1 >= LEAST_CYCLES && enough()?) {
                break;
            }
        }
        Ok(())
    }
}

struct Race<'a> {
    setting: Setting<'a>,
    path: &'a (dyn Fn(usize) -> String + Sync),
    /// Counts the fast path that must have run.
    fast: fn(Walk, &Counters) -> u64,
}

impl Race<'_> {
    fn run(&self, name: &str, steps: &[Step]) -> Result<()> {
        let Setting { arguments, walk } = self.setting;
        let timeline = Timeline {
            walk,
            path: self.path,
            sights: steps.iter().map(|step| step.1).collect(),
            clock: AtomicUsize::new(0),
            over: AtomicBool::new(false),
        };
        // The module may be another by the next reading, but the counters are the kernel's.
        let fast = || anyhow::Ok((self.fast)(walk, &Hook::open()?.counters()?));
        let (start, before) = (Instant::now(), fast()?);
        let least = Duration::from_millis(arguments.race_ms);
        let enough = || {
            let enough = start.elapsed() > least && fast()? >= before + LEAST_FAST;
            ensure!(
                enough || start.elapsed() < least + PATIENCE,
                "the fast path did not run"
            );
            Ok(enough)
        };
        let watch = || {
            let result = AS_ALICE.acts(|| timeline.watch());
            timeline.over.store(true, SeqCst);
            result?
        };
        std::thread::scope(|scope| {
            let readers = [(); READERS].map(|()| scope.spawn(watch));
            let played = timeline.play(steps, enough);
            timeline.over.store(true, SeqCst);
            for reader in readers {
                reader.join().map_err(|_| anyhow!("a panic"))??;
            }
            played
        })
        .with_context(|| format!("in the race: {name}"))
    }
}

/// Gives the readers time to get a pivot, or to take some looks.
fn pause(millis: u64) -> impl Fn(usize) -> Result<()> {
    move |_| {
        std::thread::sleep(Duration::from_millis(millis));
        Ok(())
    }
}

fn for_the_file(setting: Setting<'_>) -> Race<'_> {
    Race {
        setting,
        path: &|_| leaf("file"),
        fast: Walk::jumps,
    }
}

pub fn jumps(setting: Setting) -> Result<()> {
    setting.arena(|arena| {
        arena.pin = None;
        let race = for_the_file(setting);
        let (level, twin) = (LEVELS[1], format!("{TWIN}/{}", LEVELS[1]));
        let rest: Step = (&pause(25), ORIGINAL);

        let away = |_| Ok(rename(level, "moved")?);
        let back = |_| Ok(rename("moved", level)?);
        race.run("rename", &[rest, (&away, ABSENT), (&back, ORIGINAL)])?;

        let swap = |_| Ok(exchange(level, &twin)?);
        race.run("exchange", &[rest, (&swap, OTHER), (&swap, ORIGINAL)])?;

        let chmod = |mode| move |_| own(level, 0, 0, mode);
        let denied = Err(Errno::ACCESS);
        race.run(
            "chmod",
            &[rest, (&chmod(0o700), denied), (&chmod(0o755), ORIGINAL)],
        )?;

        let cover = |_| Ok(mount::mount_bind(&twin, level)?);
        let uncover = |_| Ok(mount::unmount(level, UnmountFlags::DETACH)?);
        race.run("mount", &[rest, (&cover, OTHER), (&uncover, ORIGINAL)])?;

        let remove = |_| {
            std::fs::remove_dir_all("moved")?;
            fixture::build("spare", SIZES[0])
        };
        let renew = |_| Ok(rename(format!("spare/{level}"), level)?);
        let empty = |_| Ok(fs::unlink(leaf("file"))?);
        race.run(
            "rmdir",
            &[
                rest,
                (&empty, ABSENT),
                (&away, ABSENT),
                (&remove, ABSENT),
                (&renew, ORIGINAL),
            ],
        )?;

        race.run("drop_caches", &[rest, (&|_| arena.evict(), ORIGINAL)])
    })
}

/// Replaces a symlink that the readers are following, so that its body is freed under them.
pub fn symlinks(setting: Setting) -> Result<()> {
    setting.arena(|_| {
        let top = std::env::current_dir()?;
        let point = |target: std::path::PathBuf| {
            move |_| {
                fs::symlink(&target, "new")?;
                Ok(rename("new", leaf("hop"))?)
            }
        };
        // A short body lies in the inode, and a long one holds a run of directories to jump over.
        let near = point("file".into());
        let far = point(top.join(TWIN).join(leaf("file")));
        near(0)?;
        let race = Race {
            path: &|_| leaf("hop"),
            ..for_the_file(setting)
        };
        race.run("symlink", &[(&far, OTHER), (&near, ORIGINAL)])
    })
}

/// Each cycle has a new name, because an old one may keep a negative dentry.
fn peek_races(arena: &mut Arena) -> Result<()> {
    let round = AtomicUsize::new(0);
    let name = |cycle| leaf(&format!("name-{}-{cycle}", round.load(SeqCst)));
    let run = |title, steps: &[Step]| {
        round.fetch_add(1, SeqCst);
        let race = Race {
            setting: arena.setting,
            path: &name,
            fast: Walk::answers,
        };
        race.run(title, steps)
    };
    let write = |path: &str, size| std::fs::write(path, vec![b'x'; size]);
    let evict = |_| arena.evict();
    let create = |cycle| Ok(File::create(name(cycle)).map(drop)?);
    let unlink = |cycle| Ok(fs::unlink(name(cycle))?);
    let looks = pause(2);

    // The next file may get the same inode, and must never show under the old name.
    let reuse = |_| {
        write("reused", SIZES[1])?;
        Ok(fs::unlink("reused")?)
    };
    // The name has a dentry from just before it goes.
    let open_and_unlink = |cycle| {
        File::open(name(cycle))
            .map_err(Into::into)
            .and_then(|_open| unlink(cycle))
    };
    let removals: [(_, Step); 2] = [
        ("create and unlink", (&unlink, ABSENT)),
        ("create, open and unlink", (&open_and_unlink, ABSENT)),
    ];
    for (title, removal) in removals {
        run(
            title,
            &[
                (&looks, ABSENT),
                (&create, Ok(0)),
                (&evict, Ok(0)),
                (&looks, Ok(0)),
                removal,
                (&evict, ABSENT),
                (&reuse, ABSENT),
            ],
        )?;
    }

    let put = |size| {
        move |cycle| {
            write("new", size)?;
            Ok(rename("new", name(cycle))?)
        }
    };
    let away = |cycle| Ok(rename(name(cycle), "gone")?);
    run(
        "rename onto, over and away",
        &[
            (&looks, ABSENT),
            (&put(SIZES[0]), ORIGINAL),
            (&evict, ORIGINAL),
            (&put(SIZES[1]), OTHER),
            (&evict, OTHER),
            (&looks, OTHER),
            (&away, ABSENT),
        ],
    )
}

pub fn peeks(setting: Setting) -> Result<()> {
    setting.arena(peek_races)
}

pub fn reload(setting: Setting) -> Result<()> {
    let release = uname().release().to_string_lossy().into_owned();
    let module = std::fs::read(format!("/usr/lib/modules/{release}/extra/vfs_bypass.ko"))?;
    setting.fixture(|| {
        let caches = Caches::open()?;
        let unload = |_| Ok(delete_module(c"vfs_bypass", 0)?);
        let load = |_| Ok(init_module(&module, c"period_ms=400")?);
        // Without this the file would keep the dentry that it gets while the module is away.
        let evict = |_| caches.drop_unused();
        let steps: [&dyn Fn(usize) -> Result<()>; 4] = [&unload, &load, &evict, &pause(50)];
        for_the_file(setting).run("reload", &steps.map(|step| (step, ORIGINAL)))
    })
}

/// Ends a file system under readers that hold no reference to it: the last one is the working
/// directory that they share, and dropping that waits for no grace period.
pub fn unmount(setting: Setting) -> Result<()> {
    ensure!(
        setting.walk == Walk::Rcu,
        "a ref-walk holds the mount: use --walks rcu"
    );
    let device = setting
        .arguments
        .device
        .as_ref()
        .context("name a --device")?;
    setting.arena(|_| {
        let home = File::open(".")?;
        let attach = || mount::mount(device, TWIN, "pmfs_rs", MountFlags::NOATIME, c"");
        attach()?;
        std::fs::create_dir_all(format!("{TWIN}/{BOTTOM}"))?;
        std::fs::write(format!("{TWIN}/{}", leaf("file")), vec![b'x'; SIZES[1]])?;
        mount::unmount(TWIN, UnmountFlags::empty())?;

        let enter = |_| {
            attach()?;
            let root = File::open(TWIN)?;
            mount::unmount(TWIN, UnmountFlags::DETACH)?;
            Ok(rustix::process::fchdir(root)?)
        };
        let leave = |_| Ok(rustix::process::fchdir(&home)?);
        // A peek that outlasts the mount is what this is after, though it gives no answer.
        let race = Race {
            fast: |walk, counts| {
                walk.answers(counts) + counts["no_bypass_raced"] + counts["no_bypass_fs_declined"]
            },
            ..for_the_file(setting)
        };
        race.run(
            "lazy unmount",
            &[(&enter, OTHER), (&pause(10), OTHER), (&leave, ORIGINAL)],
        )
    })
}
