// SPDX-License-Identifier: GPL-2.0

//! A fresh tree in a mount namespace of its own, and the comparison of hook on with hook off.

use crate::fixture::{self, leaf, BOTTOM, LEVELS, TWIN};
use crate::identity::EVERYONE;
use crate::query::{difference, Outcome, Query, USUAL};
use crate::{Answer, Arguments};
use anyhow::{anyhow, ensure, Context, Result};
use clap::ValueEnum;
use lookup_check::{Caches, Counters, Hook};
use rustix::fs::{self, Access};
use rustix::mount::{self, MountPropagationFlags};
use rustix::thread::{unshare_unsafe, UnshareFlags};
use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

/// How long a fast path may take to come into use.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The size of the fixture's `file`, and of its twin.
pub const SIZES: [usize; 2] = [3, 5];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Walk {
    Rcu,
    Ref,
}

impl Walk {
    /// Prepares the working directory for [`Walk::spell`].
    pub fn prepare() -> Result<()> {
        std::fs::create_dir("via")?;
        Ok(mount::mount_bind_recursive("/sys", "via")?)
    }

    /// Spells `path` so that it is walked this way: a name in sysfs ends RCU-walk for good.
    pub fn spell(self, path: &str) -> String {
        match (self, path.strip_prefix('/')) {
            (Self::Rcu, _) => path.into(),
            (Self::Ref, None) => format!("via/kernel/../../{path}"),
            (Self::Ref, Some(rest)) => format!("/via/kernel/../../{rest}"),
        }
    }

    /// Returns how many of `total` events happened in this kind of walk.
    fn share(self, total: u64, in_ref_walk: u64) -> u64 {
        match self {
            Self::Rcu => total.saturating_sub(in_ref_walk),
            Self::Ref => in_ref_walk,
        }
    }

    pub fn jumps(self, counts: &Counters) -> u64 {
        self.share(counts["jumps"], counts["jumps_in_ref_walk"])
    }

    pub fn answers(self, counts: &Counters) -> u64 {
        self.share(counts.answers(), counts["bypass_in_ref_walk"])
    }
}

/// Runs `action` in a thread that has its own root, working directory and mounts.
pub fn isolated(action: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let thread = || {
        // SAFETY: The table of file descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
        mount::mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        action()
    };
    std::thread::scope(|scope| scope.spawn(thread).join()).map_err(|_| anyhow!("a panic"))?
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub arguments: &'a Arguments,
    pub walk: Walk,
}

impl Setting<'_> {
    /// Runs `script` with a new fixture in the working directory.
    pub fn fixture(self, script: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        isolated(|| {
            let name = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_string();
            let directory = self.arguments.directory.join(name);
            std::fs::create_dir(&directory)?;
            std::env::set_current_dir(directory)?;
            Walk::prepare()?;
            fixture::build(".", SIZES[0])?;
            fixture::build(TWIN, SIZES[1])?;
            script()
        })
    }

    /// Does the same for a script that needs the module, which cannot be unloaded meanwhile.
    pub fn arena(self, script: impl FnOnce(&mut Arena) -> Result<()> + Send) -> Result<()> {
        self.fixture(|| {
            script(&mut Arena {
                setting: self,
                hook: Hook::open()?,
                caches: Caches::open()?,
                home: File::open(".")?,
                pin: Some(File::open(BOTTOM)?),
                paths: fixture::usual_paths(),
                queries: USUAL.into(),
            })
        })
    }
}

/// What is dropped before each user asks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Eviction {
    Nothing,
    /// Inodes with changes stay in memory, where they override the device.
    Clean,
    Everything,
}

pub struct Arena<'a> {
    pub setting: Setting<'a>,
    pub hook: Hook,
    pub caches: Caches,
    home: File,
    /// Keeps the hot directories cached, and their chain alive, while the files are evicted.
    pub pin: Option<File>,
    /// What [`Arena::compare`] asks about, and how.
    pub paths: Vec<String>,
    pub queries: Vec<Query>,
}

impl Arena<'_> {
    pub fn evict(&self) -> Result<()> {
        fs::syncfs(&self.home)?;
        self.caches.drop_unused()
    }

    /// Repeats `lookup` until its effect on the counters satisfies `reached`.
    pub fn until(&self, lookup: impl Fn(), reached: impl Fn(&Counters) -> bool) -> Result<()> {
        let start = Instant::now();
        loop {
            let ((), counts) = self.hook.count(|| {
                lookup();
                Ok(())
            })?;
            if reached(&counts) {
                return Ok(());
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the fast path did not run: {counts:?}"
            );
            (0..100).for_each(|_| lookup());
        }
    }

    /// Walks through `directory` until a jump skips `levels` levels.
    pub fn heat(&self, directory: &str, levels: usize) -> Result<()> {
        let Setting { arguments, walk } = self.setting;
        let path = walk.spell(&format!("{directory}/."));
        let levels = arguments.levels.min(levels as u64);
        let jumped =
            |counts: &Counters| walk.jumps(counts) > 0 && counts["levels_skipped"] >= levels;
        self.until(|| _ = fs::stat(&path), jumped)
            .with_context(|| format!("heating {path}"))
    }

    /// Shows that jumps reach the fixture's files, and that the bypass answers for them.
    pub fn warm(&self) -> Result<()> {
        let Setting { arguments, walk } = self.setting;
        self.caches.drop_unused()?;
        self.heat(BOTTOM, LEVELS.len())?;
        let [present, absent] = ["directory", "absent"].map(|name| walk.spell(&leaf(name)));
        // A name that is looked up in the ordinary way stays cached, so each try needs a new one.
        let tries = std::cell::Cell::new(0);
        let novel = || format!("{absent}{}", tries.replace(tries.get() + 1));
        for answer in &arguments.answers {
            let (counter, lookup): (_, &dyn Fn()) = match answer {
                Answer::Stat => ("bypass_stat", &|| _ = fs::stat(&present)),
                Answer::Access => ("bypass_access", &|| {
                    _ = fs::access(&present, Access::EXISTS)
                }),
                Answer::Xattr => ("bypass_xattr", &|| {
                    _ = fs::listxattr(&present, &mut [0u8; 0])
                }),
                // Their groups show that they are in use.
                Answer::Cached | Answer::Change => continue,
                Answer::Absent => ("bypass_absent", &|| _ = fs::stat(novel())),
            };
            self.until(lookup, |counts| {
                counts[counter] > 0 && walk.answers(counts) > 0
            })
            .context(counter)?;
        }
        Ok(())
    }

    fn ask_all(&self, paths: &[String], eviction: Eviction) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        if eviction == Eviction::Everything {
            self.evict()?;
        }
        for identity in EVERYONE {
            if eviction != Eviction::Nothing {
                self.caches.drop_unused()?;
            }
            identity.acts(|| {
                for query in &self.queries {
                    outcomes.extend(paths.iter().map(|path| query.ask(path)));
                }
            })?;
        }
        Ok(outcomes)
    }

    /// Has everyone put every query about every path, and fails if the hook makes a difference.
    pub fn compare(&self) -> Result<()> {
        self.compare_after(match self.setting.arguments.answers[..] {
            [] => &[Eviction::Nothing],
            _ => &[Eviction::Clean, Eviction::Everything],
        })
    }

    /// Does the same at once, with the names that are cached.
    pub fn compare_cached(&self) -> Result<()> {
        self.compare_after(&[Eviction::Nothing])
    }

    fn compare_after(&self, evictions: &[Eviction]) -> Result<()> {
        let paths: Vec<_> = self
            .paths
            .iter()
            .map(|path| self.setting.walk.spell(path))
            .collect();
        let ask = |&eviction| Ok((eviction, self.ask_all(&paths, eviction)?));
        let passes = evictions.iter().map(ask).collect::<Result<Vec<_>>>()?;
        let truth = self
            .hook
            .without(|| self.ask_all(&paths, Eviction::Nothing))?;

        for (eviction, outcomes) in passes {
            for (at, (on, off)) in outcomes.iter().zip(&truth).enumerate() {
                let (round, path) = (at / paths.len(), &paths[at % paths.len()]);
                let who = EVERYONE[round / self.queries.len()].name;
                let query = self.queries[round % self.queries.len()];
                ensure!(
                    on == off,
                    "MISMATCH: {query:?} of {path} by {who}, evicting {eviction:?}: {}",
                    difference(on, off)
                );
            }
        }
        Ok(())
    }

    /// Makes `change` while the fast paths are in use, and compares.
    pub fn step<E>(&self, name: &str, change: impl FnOnce() -> Result<(), E>) -> Result<()>
    where
        anyhow::Error: From<E>,
    {
        let run = || -> Result<()> {
            self.warm()?;
            change()?;
            self.compare()
        };
        run().with_context(|| format!("at the step: {name}"))
    }
}
