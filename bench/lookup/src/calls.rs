// SPDX-License-Identifier: GPL-2.0

//! Single system calls, on absolute paths with ten-byte names, in a `chroot`.

use crate::Bench;
use anyhow::{ensure, Result};
use rustix::fs::{self, Access, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::{thread::sleep, time::Duration};

const FILES: usize = 10_000;
const PASSES: usize = 100;
const REPEATS: usize = 20_000;
/// The module's default.
const POOL_SIZE: usize = 16;
/// Leaves RCU-walk for good, as sysfs must revalidate its names.
const REF_WALK_DETOUR: &str = "/sys/kernel/../..";

type Call = fn(&CStr) -> rustix::io::Result<()>;

const STAT: Call = |path| fs::stat(path).map(drop);
const ACCESS: Call = |path| fs::access(path, Access::READ_OK);
const OPEN: Call = |path| fs::open(path, OFlags::RDONLY, Mode::empty()).map(drop);
const UNLINK: Call = |path| fs::unlink(path);
const MKDIR: Call = |path| fs::mkdir(path, Mode::from(0o755));
const RMDIR: Call = |path| fs::rmdir(path);
const CREATE: Call = |path| fs::open(path, OFlags::CREATE, Mode::from(0o644)).map(drop);
const LISTXATTR: Call = |path| fs::llistxattr(path, &mut [0u8; 0]).map(drop);
const CHMOD: Call = |path| fs::chmod(path, Mode::from(0o644));
const OVERWRITE: Call =
    |path| fs::open(path, OFlags::CREATE | OFlags::WRONLY, Mode::from(0o644)).map(drop);

const STAT_MISSING: Call = |path| missing(STAT(path));
const OPEN_MISSING: Call = |path| missing(OPEN(path));

fn missing(result: rustix::io::Result<()>) -> rustix::io::Result<()> {
    match result {
        Err(Errno::NOENT) => Ok(()),
        other => other.and(Err(Errno::EXIST)),
    }
}

fn each(paths: &[CString], call: Call) -> Result<()> {
    Ok(paths.iter().try_for_each(|path| call(path))?)
}

fn repeat(path: &CStr, times: usize, call: Call) -> Result<()> {
    Ok((0..times).try_for_each(|_| call(path))?)
}

fn tree(number: usize, depth: usize) -> Result<CString> {
    tree_with(number, "level-0002", depth)
}

/// Makes a file below tree `number`, and returns its path, which has `depth` components.
fn tree_with(number: usize, second: &str, depth: usize) -> Result<CString> {
    let below: Vec<_> = (3..depth).map(|n| format!("/level-{n:04}")).collect();
    let directory = format!("/tree-{number:05}/{second}{}", below.concat());
    std::fs::create_dir_all(&directory)?;
    let file = CString::new(directory + "/file-00000")?;
    CREATE(&file)?;
    Ok(file)
}

/// Gives `paths` dentries, and time to become pivots.
fn warm_up(paths: &[CString]) -> Result<()> {
    each(paths, OPEN)?;
    for _ in 0..2 {
        paths.iter().try_for_each(|path| repeat(path, 1000, STAT))?;
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

impl Bench {
    fn warm(&self, name: &str, path: &CStr, call: Call) -> Result<()> {
        warm_up(&[path.into()])?;
        self.row(name, REPEATS, || repeat(path, REPEATS, call))
    }

    fn by_depth(&self) -> Result<()> {
        for depth in [3, 8, 16] {
            self.warm(
                &format!("warm stat, depth {depth}"),
                &tree(depth, depth)?,
                STAT,
            )?;
        }
        let path = tree(8, 8)?;
        self.warm("warm access, depth 8", &path, ACCESS)?;
        self.warm("warm open, depth 8", &path, OPEN)?;
        let detour = CString::new(format!("{REF_WALK_DETOUR}{}", path.to_str()?))?;
        self.warm("warm stat, depth 8, in ref-walk", &detour, STAT)
    }

    /// Prints two rows that show what each half does on a stacked file system.
    pub fn stacked_calls(&self, place: &str) -> Result<()> {
        self.warm(&format!("warm stat, depth 8, {place}"), &tree(8, 8)?, STAT)?;
        let absent = (0..FILES)
            .map(|n| CString::new(format!("/opt/app/none-{n:05}")))
            .collect::<Result<Vec<_>, _>>()?;
        self.row(&format!("stat of a missing name, {place}"), FILES, || {
            each(&absent, STAT_MISSING)
        })
    }

    /// Measures `action` in turns with traffic that keeps the pool full of `hot`.
    fn beside(
        &self,
        hot: &[CString],
        name: &str,
        action: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        const TURNS: usize = 3;
        const CALLS: usize = 2048;
        let (mut spent, mut jumps) = (0, 0);
        for _ in 0..TURNS {
            hot.iter().try_for_each(|path| repeat(path, 512, STAT))?;
            let cost = self.cost(|| (0..CALLS).try_for_each(action))?;
            spent += cost.instructions;
            jumps += cost.jumps;
        }
        let cost = crate::Cost {
            instructions: spent,
            jumps,
            answers: 0,
        };
        cost.print(name, TURNS * CALLS);
        Ok(())
    }

    fn with_a_full_pool(&self) -> Result<()> {
        // The pivots are spread among the strangers, and share part of a name with each.
        const SPACING: usize = 33;
        let (mut hot, mut strangers) = (vec![], vec![]);
        for n in 0..POOL_SIZE * SPACING {
            let list = if n % SPACING == 0 {
                &mut hot
            } else {
                &mut strangers
            };
            list.push(tree(1000 + n, 8)?);
        }
        warm_up(&hot)?;
        self.beside(&hot, "depth 8, full pool, nothing matches", &|n| {
            Ok(STAT(&strangers[n % strangers.len()])?)
        })?;

        // A pivot's fourth level, and then a file that no jump can bring nearer. Each volume's hash
        // key orders a directory differently, so the file has one neighbour and takes many names.
        let level = "/tree-01000/level-0002/level-0003/level-0004";
        let file = "/tree-01000/file-00000";
        CREATE(&CString::new(file)?)?;
        for (what, path, names) in [
            ("a pivot's directory", level, 2),
            ("a file at depth 2", file, 512),
        ] {
            let others = (1..names).map(|n| format!("{}x{n:03}", &path[..path.len() - 4]));
            let names: Vec<_> = others.chain([path.into()]).collect();
            let name = |n: usize| &names[n % names.len()];
            self.beside(&hot, &format!("rename {what}"), &|n| {
                Ok(fs::rename(name(n + names.len() - 1), name(n))?)
            })?;
            self.beside(&hot, &format!("chmod {what}"), &|n| {
                Ok(fs::chmod(path, Mode::from([0o775, 0o755][n % 2]))?)
            })?;
        }

        // The worst case: the filter lets these through, and they gain a single level.
        let cousin = |n| tree_with(1000 + n % POOL_SIZE * SPACING, &format!("lever-{n:04}"), 8);
        let cousins = (0..strangers.len())
            .map(cousin)
            .collect::<Result<Vec<_>>>()?;
        self.beside(&hot, "depth 8, full pool, one level matches", &|n| {
            Ok(STAT(&cousins[n % cousins.len()])?)
        })
    }

    /// Moves `files` to the `absent` names and back.
    fn renames(&self, files: &[CString], absent: &[CString]) -> Result<()> {
        let rename = |from: &[CString], to: &[CString], first: Call| {
            Ok(from
                .iter()
                .zip(to)
                .try_for_each(|(from, to)| first(from).and_then(|()| fs::rename(&**from, &**to)))?)
        };
        let nothing: Call = |_| Ok(());
        self.cool()?;
        each(files, STAT)?;
        self.row("rename after a stat scan", FILES, || {
            rename(files, absent, nothing)
        })?;
        self.cool()?;
        self.row("stat and rename, cold", FILES, || {
            rename(absent, files, STAT)
        })?;
        self.cool()?;
        self.row("cold rename", FILES, || rename(files, absent, nothing))?;
        each(absent, OPEN)?;
        self.row("warm rename", FILES, || rename(absent, files, nothing))
    }

    /// Prints the rows for many files in the root directory.
    pub fn in_one_directory(&self) -> Result<()> {
        let names = |stem| -> Result<Vec<_>> {
            let path = |n| Ok(CString::new(format!("/{stem}-{n:05}"))?);
            (0..FILES).map(path).collect()
        };
        let (files, absent, directories) = (names("file")?, names("none")?, names("dirs")?);
        let row = |name, paths, call| self.row(name, FILES, || each(paths, call));
        let cold = |name, paths, call| self.cool().and_then(|()| row(name, paths, call));
        // The first hundredth of the names, a hundred times.
        let again = |name, paths: &[CString], call| {
            let passes = || (0..PASSES).try_for_each(|_| each(&paths[..FILES / PASSES], call));
            self.row(name, FILES, passes)
        };

        each(&files, CREATE)?;
        cold("cold stat", &files, STAT)?;
        row("stat, second pass", &files, STAT)?;
        again("repeated stat", &files, STAT)?;
        cold("stat of a missing name", &absent, STAT_MISSING)?;
        again("repeated stat of a missing name", &absent, STAT_MISSING)?;
        cold("open of a missing name", &absent, OPEN_MISSING)?;
        cold("cold access", &files, ACCESS)?;
        again("repeated access", &files, ACCESS)?;
        cold("cold open", &files, OPEN)?;
        row("warm open", &files, OPEN)?;
        cold("stat and open, cold", &files, |path| {
            STAT(path).and_then(|()| OPEN(path))
        })?;
        cold("stat and open with O_CREAT, cold", &files, |path| {
            STAT(path).and_then(|()| OVERWRITE(path))
        })?;
        cold("stat and listxattr, cold", &files, |path| {
            STAT(path).and_then(|()| LISTXATTR(path))
        })?;
        cold("stat and chmod, cold", &files, |path| {
            STAT(path).and_then(|()| CHMOD(path))
        })?;
        self.cool()?;
        self.row("stat of 100 names and then open, cold", FILES, || {
            files
                .chunks(100)
                .try_for_each(|batch| each(batch, STAT).and_then(|()| each(batch, OPEN)))
        })?;
        self.renames(&files, &absent)?;
        each(&files, OPEN)?;
        row("warm unlink", &files, UNLINK)?;
        each(&files, CREATE)?;
        cold("cold unlink", &files, UNLINK)?;
        each(&files, CREATE)?;
        cold("stat and unlink, cold", &files, |path| {
            STAT(path).and_then(|()| UNLINK(path))
        })?;
        cold("cold mkdir", &directories, MKDIR)?;
        each(&directories, OPEN)?;
        row("warm rmdir", &directories, RMDIR)?;
        row("warm mkdir", &directories, MKDIR)?;
        cold("cold rmdir", &directories, RMDIR)?;
        cold("mkdir and open, cold", &directories, |path| {
            MKDIR(path).and_then(|()| OPEN(path))
        })
    }

    /// Prints the rows for cached paths. The working directory must be an empty file system.
    pub fn warm_calls(&self) -> Result<()> {
        std::fs::create_dir("sys")?;
        rustix::mount::mount_bind("/sys", "sys")?;
        rustix::process::chroot(".")?;
        ensure!(fs::stat(REF_WALK_DETOUR).is_ok(), "sysfs is not mounted");
        self.by_depth()?;
        self.with_a_full_pool()
    }
}
