// SPDX-License-Identifier: GPL-2.0

//! `pmfs generate`, for packaging.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap_complete::Shell;

use crate::output::shown;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/pmfs"),
    (Shell::Zsh, "zsh/vendor-completions/_pmfs"),
    (Shell::Fish, "fish/vendor_completions.d/pmfs.fish"),
];

/// Write the manual pages and shell completions
#[derive(clap::Args)]
pub struct Generate {
    /// Where to write them, such as /usr/share
    directory: PathBuf,
}

impl Generate {
    /// Describes `pmfs`, and the commands that have names of their own.
    pub fn run(self, pmfs: clap::Command, aliases: &[clap::Command]) -> Result<()> {
        for (shell, path) in COMPLETIONS {
            let mut text = Vec::new();
            clap_complete::generate(shell, &mut pmfs.clone(), "pmfs", &mut text);
            self.write(path, &text)?;
        }
        let mut pmfs = pmfs.disable_help_subcommand(true);
        pmfs.build();
        let subcommands = pmfs.get_subcommands().filter(|c| !c.is_hide_set()).cloned();
        for command in subcommands
            .chain(aliases.iter().cloned())
            .chain([pmfs.clone()])
        {
            self.write_manual(command)?;
        }
        Ok(())
    }

    fn write_manual(&self, command: clap::Command) -> Result<()> {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let path = format!("man/man8/{name}.8");
        let mut text = Vec::new();
        let source = concat!("pmfs_rs ", env!("CARGO_PKG_VERSION"));
        let manual = clap_mangen::Man::new(command).section("8").source(source);
        manual.render(&mut text)?;
        // The examples are laid out by hand, so they must not be filled.
        let text = String::from_utf8(text)?
            .replace(".SH EXTRA\n", ".SH NOTES\n.nf\n")
            .replace("\nExamples:\n", "\n.SH EXAMPLES\n.nf\n")
            .replace(".SH NOTES\n.nf\n.SH", ".SH")
            .replace("(1)", "(8)");
        self.write(&path, text.as_bytes())
    }

    fn write(&self, path: &str, text: &[u8]) -> Result<()> {
        let path = self.directory.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.directory))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| shown(&path))
    }
}
