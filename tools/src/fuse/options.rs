// SPDX-License-Identifier: GPL-2.0

//! Mount options, as users and mount(8) give them.

use anyhow::{anyhow, bail, Result};
use fuser::MountOption;
use pmfs_posix::{Atime, Policy};

use crate::output::Escaped;

/// These speak to mount(8) or systemd, or ask for what is always so.
const IGNORED: [&str; 14] = [
    "",
    "defaults",
    "auto",
    "noauto",
    "nofail",
    "user",
    "users",
    "nouser",
    "owner",
    "_netdev",
    "comment",
    "default_permissions",
    "user_id",
    "group_id",
];

const OF_THE_CORE: [&str; 6] = [
    "persist_ms",
    "errors",
    "norecovery",
    "noload",
    "acl",
    "user_xattr",
];

#[derive(Default)]
pub struct Options {
    pub read_only: bool,
    pub is_remount: bool,
    pub core: pmfs_core::Options,
    pub policy: Policy,
    pub allow_other: bool,
    dev: bool,
    suid: bool,
    noexec: bool,
}

impl Options {
    /// Of two that disagree, the last counts.
    pub fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut options = Self::default();
        for word in words.map(str::trim) {
            let taken = options.take(word);
            taken.map_err(|advice| anyhow!("option '{}': {advice}", Escaped(word.as_bytes())))?;
        }
        options
            .core
            .check(options.read_only)
            .map_err(anyhow::Error::msg)?;
        Ok(options)
    }

    fn take(&mut self, word: &str) -> Result<()> {
        let (key, value) = word
            .split_once('=')
            .map_or((word, None), |(key, value)| (key, Some(value)));
        match word {
            "ro" | "rw" => self.read_only = word == "ro",
            "dev" | "nodev" => self.dev = word == "dev",
            "suid" | "nosuid" => self.suid = word == "suid",
            "exec" | "noexec" => self.noexec = word == "noexec",
            "sync" | "async" => self.policy.sync = word == "sync",
            "dirsync" => self.policy.dirsync = true,
            "noatime" => self.policy.atime = Atime::Never,
            "atime" | "relatime" => self.policy.atime = Atime::Relative,
            "allow_other" => self.allow_other = true,
            // The kernel would admit everybody to what it has cached.
            "allow_root" => bail!("it cannot be enforced; use allow_other and permissions"),
            "remount" => self.is_remount = true,
            _ if IGNORED.contains(&key) || key.to_lowercase().starts_with("x-") => {}
            _ if OF_THE_CORE.contains(&key) => {
                self.core
                    .parse(key.as_bytes(), value.map(str::as_bytes))
                    .map_err(anyhow::Error::msg)?;
            }
            _ if key == "dax" || key == "transient_dentries" => {
                bail!("only the kernel module has it")
            }
            _ => bail!("unknown option; 'pmfs mount --help' lists them"),
        }
        Ok(())
    }

    /// Those that the kernel acts on, each with its name.
    pub fn flags(&self) -> impl Iterator<Item = (MountOption, &'static str)> {
        [
            (self.read_only, MountOption::RO, "ro"),
            (!self.read_only, MountOption::RW, "rw"),
            (self.dev, MountOption::Dev, "dev"),
            (!self.dev, MountOption::NoDev, "nodev"),
            (self.suid, MountOption::Suid, "suid"),
            (!self.suid, MountOption::NoSuid, "nosuid"),
            (self.noexec, MountOption::NoExec, "noexec"),
            (
                self.policy.atime == Atime::Never,
                MountOption::NoAtime,
                "noatime",
            ),
            (self.policy.sync, MountOption::Sync, "sync"),
            (self.policy.dirsync, MountOption::DirSync, "dirsync"),
        ]
        .into_iter()
        .filter_map(|(is_on, flag, name)| is_on.then_some((flag, name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(text: &str) -> Result<String> {
        let options = Options::parse(text.split(','))?;
        Ok(Vec::from_iter(options.flags().map(|(_, name)| name)).join(","))
    }

    #[test]
    fn an_fstab_line_is_understood_and_the_last_word_counts() {
        assert_eq!(flags("").unwrap(), "rw,nodev,nosuid");
        let line = "defaults, ro,nofail,x-systemd.automount,,dev,suid,noatime,rw,persist_ms=5";
        assert_eq!(flags(line).unwrap(), "rw,dev,suid,noatime");
    }

    #[test]
    fn norecovery_needs_ro() {
        assert_eq!(flags("norecovery,ro").unwrap(), "ro,nodev,nosuid");
        assert!(flags("ro,norecovery,rw").is_err());
    }

    #[test]
    fn a_bad_option_is_named() {
        for bad in [
            "persist_ms=0",
            "errors",
            "dax",
            "ro=1",
            "discard",
            "allow_root",
        ] {
            assert!(flags(bad)
                .unwrap_err()
                .to_string()
                .contains(&format!("'{bad}'")));
        }
    }
}
