// SPDX-License-Identifier: GPL-2.0

//! Checks that `vfs_bypass` changes no system call's result. It runs as root in the guest.
//!
//! [`scripts`], [`certificates`], [`changes`] and [`random`] put the same questions with the hook on and off. [`races`] checks
//! answers against a clock. All of them first show, by counter, that the fast paths are in use.

mod arena;
mod certificates;
mod changes;
mod fixture;
mod identity;
mod query;
mod races;
mod random;
mod scripts;

use anyhow::{Context, Result};
use arena::{Setting, Walk};
use clap::{Parser, ValueEnum};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Group {
    Modes,
    Acls,
    Renames,
    Mounts,
    Syntax,
    Openat2,
    Landlock,
    Smack,
    Lifetime,
    Attributes,
    Xattrs,
    Certificates,
    ChmodRace,
    Cached,
    Changes,
    Holders,
    WatchRace,
    Random,
    JumpRaces,
    SymlinkRace,
    PeekRaces,
    ReloadRace,
    UnmountRace,
}

/// What the bypass can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Answer {
    Stat,
    Access,
    Xattr,
    Absent,
    /// A stat of a name that has a dentry
    Cached,
    /// unlink, rmdir, rename and mkdir
    Change,
}

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// A directory on a file system that is mounted with noatime
    directory: PathBuf,
    /// What to check
    #[arg(required = true)]
    groups: Vec<Group>,
    /// The kinds of path walk to check it in
    #[arg(long, value_delimiter = ',', default_value = "rcu,ref")]
    walks: Vec<Walk>,
    /// What the bypass must be seen to answer here
    #[arg(long, value_delimiter = ',')]
    answers: Vec<Answer>,
    /// The most levels that a jump can be expected to skip
    #[arg(long, default_value_t = 32)]
    levels: u64,
    /// A jump over a private directory checks each level here, as on an idmapped mount
    #[arg(long)]
    no_private_certificates: bool,
    /// For the random tester
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// For the random tester
    #[arg(long, default_value_t = 300)]
    steps: u32,
    /// The least time that each race lasts
    #[arg(long, default_value_t = 200)]
    race_ms: u64,
    /// A pmfs_rs volume for unmount-race, not mounted anywhere
    #[arg(long)]
    device: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    for &group in &arguments.groups {
        let run = match group {
            Group::Modes => scripts::modes,
            Group::Acls => scripts::acls,
            Group::Renames => scripts::renames,
            Group::Mounts => scripts::mounts,
            Group::Syntax => scripts::syntax,
            Group::Openat2 => scripts::openat2,
            Group::Landlock => scripts::landlock,
            Group::Smack => scripts::smack,
            Group::Lifetime => scripts::lifetime,
            Group::Attributes => scripts::attributes,
            Group::Certificates => certificates::run,
            Group::ChmodRace => certificates::chmod_race,
            Group::Xattrs => scripts::xattrs,
            Group::Cached => scripts::cached,
            Group::Changes => changes::table,
            Group::Holders => changes::holders,
            Group::WatchRace => changes::watch_race,
            Group::Random => random::run,
            Group::JumpRaces => races::jumps,
            Group::SymlinkRace => races::symlinks,
            Group::PeekRaces => races::peeks,
            Group::ReloadRace => races::reload,
            Group::UnmountRace => races::unmount,
        };
        for &walk in &arguments.walks {
            let setting = Setting {
                arguments: &arguments,
                walk,
            };
            run(setting).with_context(|| format!("{group:?} in {walk:?}-walk"))?;
        }
    }
    Ok(())
}
