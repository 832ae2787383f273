// SPDX-License-Identifier: GPL-2.0

//! Seeded random operations by several users, on one tree with the hook and one without.

use crate::arena::{Arena, Setting, Walk};
use crate::fixture::{exchange, set_acl, ACL};
use crate::identity::{Identity, ALICE, AS_ROOT, BOB, EVERYONE, STAFF};
use crate::query::{difference, Outcome, Query, USUAL};
use anyhow::{ensure, Context, Result};
use fastrand::Rng;
use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::mount::{self, UnmountFlags};
use rustix::process::{chroot, fchdir};
use std::fs::File;

/// Most paths run along one of these, so that they become pivots.
const SPINES: [[&str; 4]; 3] = [
    ["a", "b", "a", "ab"],
    ["a", "b", "ab", "a-longer-name"],
    ["ab", "a", "a-longer-name", "b"],
];
const NAMES: [&str; 6] = ["f", "g", "f", "a", "b", "ab"];
const ODDITIES: [&str; 4] = [".", "..", "", "f"];
const MODES: [u32; 8] = [0o755, 0o755, 0o777, 0o1777, 0o711, 0o750, 0o700, 0o055];
const QUERIES_PER_STEP: usize = 12;
/// Enough for a few samples.
const HEATING_WALKS: usize = 150;

fn choose<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_path(rng: &mut Rng) -> String {
    let mut parts = choose(rng, &SPINES).to_vec();
    parts.truncate(rng.usize(1..8));
    if rng.u8(..4) > 0 {
        parts.push(choose(rng, &NAMES));
    }
    if rng.u8(..8) == 0 {
        parts.insert(rng.usize(..=parts.len()), choose(rng, &ODDITIES));
    }
    parts.join("/")
}

#[derive(Clone, Copy, Debug)]
enum Change {
    /// Makes a spine whole again, or the tree would wither.
    Regrow(usize),
    Mkdir(u32),
    Rmdir,
    Append,
    Truncate,
    Unlink,
    Rename,
    Exchange,
    Link,
    Symlink,
    Chmod(u32),
    Chown(u32, u32),
    SetAcl(u32, u16),
    RemoveAcl,
    Bind,
    Unmount,
}

impl Change {
    fn random(rng: &mut Rng) -> Self {
        let (mode, user) = (choose(rng, &MODES), choose(rng, &[0, ALICE, BOB]));
        let regrow = Self::Regrow(rng.usize(..SPINES.len()));
        let others = [
            Self::Mkdir(mode),
            Self::Rmdir,
            Self::Append,
            Self::Append,
            Self::Truncate,
            Self::Unlink,
            Self::Rename,
            Self::Exchange,
            Self::Link,
            Self::Symlink,
            Self::Chmod(mode),
            Self::Chmod(mode),
            Self::Chown(user, choose(rng, &[0, STAFF])),
            Self::SetAcl(user, rng.u16(..8)),
            Self::RemoveAcl,
            Self::Bind,
            Self::Unmount,
        ];
        if rng.u8(..6) == 0 {
            regrow
        } else {
            choose(rng, &others)
        }
    }

    fn make(self, [path, other]: &[String; 2], walk: Walk, step: u32) -> rustix::io::Result<()> {
        let (target, path, other) = (other, &walk.spell(path), &walk.spell(other));
        let write = |flags| fs::open(path, OFlags::WRONLY | flags, Mode::from(0o644));
        match self {
            Self::Regrow(spine) => (1..=SPINES[spine].len()).try_for_each(|depth| {
                let level = walk.spell(&SPINES[spine][..depth].join("/"));
                let _ = mount::unmount(&level, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
                let _ = fs::unlink(&level);
                fs::mkdir(&level, 0o755.into()).or_else(|_| fs::chmod(&level, 0o755.into()))
            }),
            Self::Mkdir(mode) => fs::mkdir(path, mode.into()),
            Self::Rmdir => fs::rmdir(path),
            Self::Append => {
                rustix::io::write(write(OFlags::CREATE | OFlags::APPEND)?, b"x").map(drop)
            }
            Self::Truncate => write(OFlags::TRUNC).map(drop),
            Self::Unlink => fs::unlink(path),
            Self::Rename => fs::rename(path, other),
            Self::Exchange => exchange(path, other),
            Self::Link => fs::link(path, other),
            Self::Symlink => fs::symlink(
                format!("{}{target}", ["/", "../", ""][step as usize % 3]),
                path,
            ),
            Self::Chmod(mode) => fs::chmod(path, mode.into()),
            Self::Chown(user, group) => {
                fs::chown(path, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
            }
            Self::SetAcl(user, bits) => set_acl(path, user, bits),
            Self::RemoveAcl => fs::removexattr(path, ACL),
            Self::Bind => mount::mount_bind(path, other),
            Self::Unmount => mount::unmount(path, UnmountFlags::DETACH),
        }
    }
}

/// A tree that is entered with `chroot`, so that no path or symlink leads out of it.
struct Tree(File);

impl Tree {
    fn new(name: &str) -> Result<Self> {
        std::fs::create_dir(name)?;
        std::env::set_current_dir(name)?;
        Walk::prepare()?;
        let tree = Self(File::open(".")?);
        std::env::set_current_dir("..")?;
        Ok(tree)
    }

    fn enter(&self) -> Result<()> {
        fchdir(&self.0)?;
        Ok(chroot(".")?)
    }
}

type Question = (Identity, Query, String);

fn ask(questions: &[Question]) -> Result<Vec<Outcome>> {
    let one = |(who, query, path): &Question| who.acts(|| query.ask(path));
    questions.iter().map(one).collect()
}

/// Keeps what two trees with the same history must agree on.
fn portable(outcome: &Outcome) -> Outcome {
    let kept = ["stx_mode", "stx_uid", "stx_gid", "stx_nlink"];
    let mut fields = outcome.clone()?;
    fields.retain(|(name, _)| kept.contains(name));
    Ok(fields)
}

struct Tester<'a> {
    arena: &'a Arena<'a>,
    rng: Rng,
    hooked: Tree,
    plain: Tree,
    /// How often the fast paths served a question that was compared.
    jumps: u64,
    answers: u64,
}

impl Tester<'_> {
    fn step(&mut self, step: u32) -> Result<()> {
        let (rng, hook, walk) = (&mut self.rng, &self.arena.hook, self.arena.setting.walk);
        let (change, paths) = (Change::random(rng), [random_path(rng), random_path(rng)]);
        let who = match change {
            Change::Regrow(_) => AS_ROOT,
            _ if rng.bool() => AS_ROOT,
            _ => choose(rng, &EVERYONE),
        };
        let mut question = || {
            (
                choose(rng, &EVERYONE),
                choose(rng, &USUAL),
                walk.spell(&random_path(rng)),
            )
        };
        let questions = [(); QUERIES_PER_STEP].map(|()| question());
        let hot = walk.spell(&(choose(rng, &SPINES).join("/") + "/."));

        self.hooked.enter()?;
        if rng.u8(..8) == 0 {
            self.arena.evict()?;
        }
        (0..HEATING_WALKS).for_each(|_| _ = fs::stat(&hot));
        let changed = who.acts(|| change.make(&paths, walk, step))?;
        match rng.u8(..16) {
            0 => self.arena.evict()?,
            1 => self.arena.caches.drop_unused()?,
            _ => {}
        }
        let (on, counts) = hook.count(|| ask(&questions))?;
        self.jumps += walk.jumps(&counts);
        self.answers += walk.answers(&counts);

        hook.without(|| {
            let off = ask(&questions)?;
            self.plain.enter()?;
            let expected = who.acts(|| change.make(&paths, walk, step))?;
            ensure!(
                changed == expected,
                "MISMATCH: {change:?} of {paths:?} by {}: {changed:?}, not {expected:?}",
                who.name
            );
            let twin = ask(&questions)?;
            for (at, (who, query, path)) in questions.iter().enumerate() {
                for (on, off) in [
                    (&on[at], &off[at]),
                    (&portable(&on[at]), &portable(&twin[at])),
                ] {
                    ensure!(
                        on == off,
                        "MISMATCH: {query:?} of {path} by {}: {}",
                        who.name,
                        difference(on, off)
                    );
                }
            }
            Ok(())
        })
    }
}

pub fn run(setting: Setting) -> Result<()> {
    let arguments = setting.arguments;
    setting.arena(|arena| {
        let mut tester = Tester {
            arena,
            rng: Rng::with_seed(arguments.seed),
            hooked: Tree::new("hooked")?,
            plain: Tree::new("plain")?,
            jumps: 0,
            answers: 0,
        };
        let has_run =
            |it: &Tester| it.jumps > 0 && (it.answers > 0 || arguments.answers.is_empty());
        // A worker makes the pivots, and a short run can be over before it has had the CPU.
        for step in 0..arguments.steps.saturating_mul(10) {
            if step >= arguments.steps && has_run(&tester) {
                break;
            }
            let context = || format!("at step {step} of seed {}", arguments.seed);
            tester.step(step).with_context(context)?;
        }
        let Tester { jumps, answers, .. } = tester;
        println!(
            "seed {}: compared {jumps} jumps and {answers} answers",
            arguments.seed
        );
        ensure!(has_run(&tester), "the fast path did not run");
        Ok(())
    })
}
