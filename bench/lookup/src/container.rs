// SPDX-License-Identifier: GPL-2.0

//! The start of an interpreter in a container, whose root is overlayfs over this file system.

use crate::workloads::run;
use crate::Bench;
use anyhow::Result;
use rustix::mount::{mount, MountFlags};
use std::ffi::CString;

/// As many directories of modules as an application with its own packages has. A package's own
/// are spread over the layers.
const PACKAGES: usize = 40;
const LAYERS: usize = 3;
const STARTS: usize = 10;
const MODULES: [&str; 6] = [
    "POSIX",
    "File::Temp",
    "File::Find",
    "Getopt::Long",
    "JSON::PP",
    "Data::Dumper",
];

fn package(number: usize) -> String {
    format!("/opt/app/packages/package-{number}/lib/perl5")
}

impl Bench {
    /// Prints the rows for Perl, which tries each directory of its path for each module.
    pub fn container(&self) -> Result<()> {
        run(
            r#"mkdir base upper work root && mkdir base/dev && touch base/dev/null &&
            cp -rL --parents /usr/bin/perl $(ldd /usr/bin/perl | grep -o '/[^ ]*') \
                $(perl -MConfig -e 'print "$Config{privlib} $Config{archlib}"') base"#,
        )?;
        for number in 0..PACKAGES {
            std::fs::create_dir_all(format!("layer-{}{}", number % LAYERS, package(number)))?;
        }
        let layers = String::from_iter((0..LAYERS).map(|number| format!("layer-{number}:")));
        let options = CString::new(format!("lowerdir={layers}base,upperdir=upper,workdir=work"))?;
        mount("overlay", "root", "overlay", MountFlags::empty(), &*options)?;
        rustix::process::chroot("root")?;
        std::env::set_current_dir("/")?;

        let start = || {
            let mut perl = std::process::Command::new("/usr/bin/perl");
            // A random seed would move the count by more than all its lookups save.
            perl.env_clear()
                .env("PERL_HASH_SEED", "0")
                .args((0..PACKAGES).map(|number| format!("-I{}", package(number))));
            let status = perl
                .args(MODULES.map(|name| format!("-M{name}")))
                .arg("-e1")
                .status()?;
            anyhow::ensure!(status.success(), "perl ended with {status}");
            Ok(())
        };
        self.cool()?;
        self.row("Perl's start in a container, cold", 1, start)?;
        self.row("Perl's start in a container, repeated", STARTS, || {
            (0..STARTS).try_for_each(|_| start())
        })?;
        self.stacked_calls("in a container")
    }
}
