// SPDX-License-Identifier: GPL-2.0

//! Whole commands, a recorded compile, and the memory that a million lookups leave.

use crate::Bench;
use anyhow::{ensure, Context, Result};
use rustix::fs::{self, Access, Mode, OFlags};
use std::fs::{create_dir_all, read_to_string, File};
use std::path::Path;
use std::process::{Command, Stdio};

/// The part of the source that the slower commands get.
const PART: &str = "linux/include";

pub fn run(command: &str) -> Result<()> {
    let mut shell = Command::new("sh");
    let status = shell.args(["-c", command]).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "`{command}` ended with {status}");
    Ok(())
}

fn create(path: &Path) -> std::io::Result<()> {
    File::create(path).map(drop).or_else(|_| {
        create_dir_all(path.parent().unwrap_or(path))?;
        File::create(path).map(drop)
    })
}

fn slab_kib() -> Result<i64> {
    let text = read_to_string("/proc/meminfo")?;
    let line = text.lines().find_map(|line| line.strip_prefix("Slab:"));
    let value = line.and_then(|line| line.split_whitespace().next());
    Ok(value.context("no Slab in /proc/meminfo")?.parse()?)
}

/// One line of `strace -e trace=%file`.
struct Lookup<'a> {
    call: &'a str,
    path: &'a str,
    found: bool,
}

impl<'a> Lookup<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (head, arguments) = line.split_once('(')?;
        let path = arguments.split('"').nth(1)?;
        Some(Self {
            call: head.rsplit(' ').next()?,
            path: Some(path).filter(|path| !path.is_empty())?,
            found: !line.contains("ENOENT"),
        })
    }

    /// Only the lookup matters, so whatever it finds is as good as what the compile found.
    fn replay(&self) {
        let _ = match self.call {
            "open" | "openat" => fs::open(self.path, OFlags::RDONLY, Mode::empty()).map(drop),
            "access" | "faccessat2" => fs::access(self.path, Access::EXISTS),
            _ => fs::stat(self.path).map(drop),
        };
    }
}

impl Bench {
    /// Runs commands over a tree of empty files, whose names are the lines of `listing`.
    pub fn commands(&self, listing: &Path) -> Result<()> {
        let listing = read_to_string(listing)?;
        let paths: Vec<_> = listing
            .lines()
            .map(|name| Path::new("linux").join(name))
            .collect();
        let (all, part) = (
            paths.len(),
            paths.iter().filter(|it| it.starts_with(PART)).count(),
        );
        let git = format!("git --git-dir=git --work-tree={PART} -c core.preloadIndex=false");
        if !Path::new("linux").exists() {
            paths.iter().try_for_each(|path| create(path))?;
            run(&format!("{git} init -q && sleep 1 && {git} add -A"))?;
        }

        for (name, files, command) in [
            ("du", all, "du -s linux".into()),
            ("find -size", all, "find linux -size +1".into()),
            ("ls -lR", part, format!("ls -lR {PART}")),
            ("git status", part, format!("{git} status --short")),
            ("cp -r", part, format!("cp -r {PART} copy")),
            ("rm -r", part, "rm -r copy".into()),
        ] {
            self.cool()?;
            // Reading the programs from the host must not count.
            let program = command.split(' ').next().unwrap_or_default();
            run(&format!("{program} --version"))?;
            self.row(&format!("cold {name}, for each file"), files, || {
                run(&command)
            })?;
        }
        Ok(())
    }

    /// Repeats the lookups in `trace`, in a tree that has the names which were found.
    pub fn replay(&self, trace: &Path) -> Result<()> {
        let trace = read_to_string(trace)?;
        let lookups: Vec<_> = trace.lines().filter_map(Lookup::parse).collect();
        ensure!(!lookups.is_empty(), "the trace has no lookups");
        create_dir_all("compile/build")?;
        rustix::process::chroot("compile")?;
        std::env::set_current_dir("/build")?;

        // Longest first, so that a directory is made as a parent before it can be made as a file.
        let mut found: Vec<_> = lookups.iter().filter(|lookup| lookup.found).collect();
        found.sort_by_key(|lookup| std::cmp::Reverse(lookup.path.len()));
        for path in found.iter().map(|lookup| Path::new(lookup.path)) {
            if !path.exists() {
                create(path).or_else(|_| create_dir_all(path))?;
            }
        }

        let replay = |rounds| {
            (0..rounds).for_each(|_| lookups.iter().for_each(Lookup::replay));
            Ok(())
        };
        self.cool()?;
        self.row("a compile's lookups, cold", lookups.len(), || replay(1))?;
        self.row("a compile's lookups, repeated", 20 * lookups.len(), || {
            replay(20)
        })
    }

    /// Prints what a `stat` of each of `files` files adds to the caches.
    pub fn memory(&self, files: usize) -> Result<()> {
        let mut paths = (0..files).map(|n| format!("many/{:04}/file-{n:07}", n / 10_000));
        if !Path::new("many").exists() {
            paths.clone().try_for_each(|path| create(path.as_ref()))?;
        }
        self.cool()?;
        let ([dentries, inodes], slab) = (self.caches.sizes()?, slab_kib()?);
        paths.try_for_each(|path| fs::stat(path).map(drop))?;
        let after = self.caches.sizes()?;
        println!(
            "dentries left by a stat of {files} files\t{}",
            after[0] - dentries
        );
        println!("inodes left\t{}", after[1] - inodes);
        println!("KiB of slab left\t{}", slab_kib()? - slab);
        Ok(())
    }
}
