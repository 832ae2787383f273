// SPDX-License-Identifier: GPL-2.0

//! The running kernel and the two modules.

use std::process::Command;

use super::machine::{Machine, Verdict};

/// Lines of an option and the reason for it. The build checks a kernel against the same list.
const REQUIRED: &str = include_str!("../../../../packaging/required-options");
const HOOK: &str = "CONFIG_VFS_LOOKUP_HOOK";
/// The versions whose internal interfaces the modules are written for, one a line.
const VERSIONS: &str = include_str!("../../../../packaging/linux-versions");
const BACKPORTS: &str = "apt install -t trixie-backports linux-source \
    linux-{image,headers}-$(dpkg --print-architecture)  # on Debian 13; then boot it";

fn is_set(config: &str, option: &str) -> bool {
    let mut values = config.lines().filter_map(|line| line.strip_prefix(option));
    values.any(|value| matches!(value, "=y" | "=m"))
}

impl Machine {
    /// The path and the text of the running kernel's configuration.
    fn config(&self, release: &str) -> Option<(String, String)> {
        let plain = [
            format!("/boot/config-{release}"),
            format!("/lib/modules/{release}/config"),
            format!("/lib/modules/{release}/build/.config"),
        ];
        let found = plain
            .into_iter()
            .find_map(|path| Some((path.clone(), self.read(&path)?)));
        found.or_else(|| {
            let path = "/proc/config.gz";
            let mut gzip = Command::new("gzip");
            let output = gzip
                .args(["-dc", "--"])
                .arg(self.path(path))
                .output()
                .ok()?;
            let text = String::from_utf8(output.stdout).ok()?;
            output.status.success().then_some((path.into(), text))
        })
    }

    fn is_loaded(&self, module: &str) -> bool {
        self.path(&format!("/sys/module/{module}")).exists()
    }

    pub(super) fn check_kernel(&mut self) {
        let release = self.read("/proc/sys/kernel/osrelease").unwrap_or_default();
        let (path, config) = self.config(&release).unzip();
        let rebuild = match path.as_deref() {
            Some("/proc/config.gz") => {
                "zcat /proc/config.gz >config && make kernel-package CONFIG=config".into()
            }
            path => format!(
                "make kernel-package CONFIG={}",
                path.unwrap_or("/path/to/config")
            ),
        };
        let rebuild = format!("{rebuild}  # in the pmfs_rs source; install and boot the result");

        let mut faults = Vec::new();
        let series: Vec<_> = release.split(['.', '-', '+']).take(2).collect();
        let supported: Vec<_> = VERSIONS.lines().filter(|it| !it.starts_with('#')).collect();
        if !supported.contains(&series.join(".").as_str()) {
            let supported = supported.join(" or ");
            let fault = format!("this is Linux {release}, and the modules need {supported}");
            faults.push((fault, BACKPORTS));
        }
        let required = REQUIRED.lines().filter_map(|line| line.split_once(' '));
        for (option, reason) in required.filter(|(option, _)| option.starts_with("CONFIG_")) {
            if config
                .as_ref()
                .is_some_and(|config| !is_set(config, option))
            {
                faults.push((format!("it lacks {option}: {reason}"), &rebuild));
            }
        }
        // A module that has been loaded says more than any file about the kernel.
        let is_fit = faults.is_empty() || self.is_loaded("pmfs_rs");
        if !is_fit {
            for (fault, fix) in faults {
                self.say(Verdict::Problem, "kernel", &fault, Some(fix));
            }
        } else if config.is_some() || self.is_loaded("pmfs_rs") {
            self.ok("kernel", &format!("Linux {release} has what pmfs_rs needs"));
        } else {
            let message = "its configuration is in neither /boot nor /proc, so it was not checked";
            self.say(
                Verdict::Warning,
                "kernel",
                message,
                Some("modprobe configs"),
            );
        }

        self.check_module("pmfs_rs", Verdict::Problem, &release);
        if !self.is_loaded("vfs_bypass") && config.is_some_and(|config| !is_set(&config, HOOK)) {
            let message =
                format!("the kernel lacks the patch that adds {HOOK}; pmfs_rs works without");
            self.say(Verdict::Warning, "vfs_bypass", &message, Some(&rebuild));
        } else {
            self.check_module("vfs_bypass", Verdict::Warning, &release);
        }
    }

    fn check_module(&mut self, module: &str, if_missing: Verdict, release: &str) {
        if self.is_loaded(module) {
            return self.ok(module, "loaded");
        }
        let installed = self.read(&format!("/lib/modules/{release}/modules.dep"));
        if !installed.is_some_and(|list| list.contains(&format!("/{module}.ko"))) {
            let fix =
                format!("dkms autoinstall -k {release}  # with the pmfs-rs-dkms package installed");
            return self.say(
                if_missing,
                module,
                "not installed for this kernel",
                Some(&fix),
            );
        }
        let enforced = self.read("/sys/module/module/parameters/sig_enforce");
        let (message, fix) = match enforced.as_deref() {
            Some("Y") => (
                "not loaded, and this kernel loads only signed modules",
                format!("modprobe {module} || mokutil --import /var/lib/dkms/mok.pub"),
            ),
            _ => ("installed but not loaded", format!("modprobe {module}")),
        };
        self.say(Verdict::Warning, module, message, Some(&fix));
    }
}
