// SPDX-License-Identifier: GPL-2.0

//! The command line, under each of the program's names.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, FromArgMatches as _, Parser};

use crate::commands::{
    cat, check, coffer, defrag, doctor, extract, generate, grow, info, ls, mkfs, mount, run, scrub,
    snapshot, stats, tune, undo,
};

/// The other names of the program, and the command that each stands for.
const ALIASES: [(&str, &str); 2] = [("mkfs.pmfs_rs", "mkfs"), ("fsck.pmfs_rs", "check")];

/// Make, check, inspect and mount pmfs_rs file systems
#[derive(Parser)]
#[command(
    name = "pmfs",
    version,
    propagate_version = true,
    args_override_self = true,
    after_help = "\
Examples:
  pmfs doctor                      See whether this machine is ready
  pmfs mkfs -L fast /dev/pmem0     Make a file system
  pmfs mount site.img site         Mount an image, with no kernel module
  pmfs check -n /dev/pmem0         Check it, and change nothing
  pmfs extract /dev/pmem0 rescued  Copy its files out, with no kernel module"
)]
pub enum Command {
    Mkfs(Box<mkfs::Mkfs>),
    #[command(alias = "fsck")]
    Check(check::Check),
    Scrub(scrub::Scrub),
    Undo(undo::Undo),
    Mount(mount::Mount),
    Info(info::Info),
    Tune(tune::Tune),
    Grow(grow::Grow),
    Snapshot(snapshot::Snapshot),
    Defrag(defrag::Defrag),
    Ls(ls::Ls),
    Cat(cat::Cat),
    Extract(extract::Extract),
    Coffer(coffer::Coffer),
    Run(run::Run),
    Stats(stats::Stats),
    Doctor(doctor::Doctor),
    #[command(hide = true)]
    Generate(generate::Generate),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check(command) => return command.run().map(Into::into),
            Self::Scrub(command) => return command.run().map(Into::into),
            Self::Doctor(command) => return command.run(),
            Self::Defrag(command) => return command.run(),
            Self::Run(command) => return command.run(),
            Self::Coffer(command) => return command.run(),
            Self::Mkfs(command) => command.run(),
            Self::Mount(command) => command.run(),
            Self::Undo(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Tune(command) => command.run(),
            Self::Grow(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Ls(command) => command.run(),
            Self::Cat(command) => command.run(),
            Self::Extract(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Generate(command) => command.run(
                Self::command(),
                &ALIASES.map(|(name, of)| standalone(name, of)),
            ),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// The command line of the program when it is called `name` and stands for `subcommand`.
fn standalone(name: &'static str, subcommand: &str) -> clap::Command {
    let command = Command::command().find_subcommand(subcommand).cloned();
    let command = command.expect("every alias stands for a subcommand");
    let version = env!("CARGO_PKG_VERSION");
    command.name(name).version(version).args_override_self(true)
}

fn alias(arguments: &[OsString]) -> Option<(&'static str, &'static str)> {
    let called = Path::new(arguments.first()?).file_name()?;
    // fsck(8) asks blkid for the type, and today's says sysv.
    let called = if called == "fsck.sysv" {
        OsStr::new("fsck.pmfs_rs")
    } else {
        called
    };
    ALIASES.into_iter().find(|(name, _)| called == *name)
}

/// Whether the exit status must be one of fsck(8)'s.
pub fn is_fsck(arguments: &[OsString]) -> bool {
    let subcommand = alias(arguments).map(|(_, subcommand)| OsStr::new(subcommand));
    let subcommand = subcommand.or(arguments.get(1).map(OsString::as_os_str));
    subcommand.is_some_and(|name| name == "check" || name == "fsck" || name == "scrub")
}

/// For the type `fuse.pmfs`, mount(8) has `pmfs DEVICE DIRECTORY -o OPTIONS` run.
fn is_from_mount_fuse(arguments: &[OsString]) -> bool {
    matches!(arguments, [_, device, _, flag, _] if flag == "-o" && Command::command().find_subcommand(device).is_none())
}

pub fn parse(arguments: &[OsString]) -> clap::error::Result<Command> {
    let Some((name, subcommand)) = alias(arguments) else {
        let mut arguments = arguments.to_vec();
        if is_from_mount_fuse(&arguments) {
            arguments.insert(1, "mount".into());
        }
        return Command::try_parse_from(arguments);
    };
    let matches = standalone(name, subcommand).try_get_matches_from(arguments)?;
    match is_fsck(arguments) {
        true => check::Check::from_arg_matches(&matches).map(Command::Check),
        false => Box::<mkfs::Mkfs>::from_arg_matches(&matches).map(Command::Mkfs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_examples() {
        Command::command().debug_assert();
        for command in Command::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string);
            let has_examples = help.is_some_and(|help| help.contains("Examples:"));
            assert!(has_examples || command.is_hide_set(), "{command}");
        }
    }
}
