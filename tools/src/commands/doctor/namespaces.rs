// SPDX-License-Identifier: GPL-2.0

//! The regions and namespaces of persistent memory, as sysfs shows them, and what they hold.

use pmfs_core::Error;

use super::contents::examine;
use super::machine::{Machine, Verdict};
use crate::disk::{Access, Disk};
use crate::output;

const BUS: &str = "/sys/bus/nd/devices";
const NO_MEMORY: &str =
    "modprobe -a nfit nd_pmem virtio_pmem  # or boot with memmap=4G!12G to try it in DRAM";

impl Machine {
    pub(super) fn attribute(&self, device: &str, name: &str) -> String {
        self.read(&format!("{BUS}/{device}/{name}"))
            .unwrap_or_default()
    }

    fn number(&self, device: &str, name: &str) -> u64 {
        self.attribute(device, name).parse().unwrap_or(0)
    }

    /// The block device of a namespace, which hangs from its holder if it has one.
    fn block_device(&self, namespace: &str) -> Option<String> {
        let holder = self.attribute(namespace, "holder");
        let owner = if holder.is_empty() {
            namespace
        } else {
            &holder
        };
        self.list(&format!("{BUS}/{owner}/block")).pop()
    }

    fn has_dax(&self, block: &str) -> bool {
        self.read(&format!("/sys/block/{block}/queue/dax"))
            .as_deref()
            == Some("1")
    }

    pub(super) fn check_namespaces(&mut self) {
        let mut names = self.list(BUS);
        // Each region keeps an empty namespace as the seed of the next.
        names.retain(|name| !name.starts_with("namespace") || self.number(name, "size") > 0);
        let of_kind = |kind| names.iter().filter(move |name| name.starts_with(kind));
        let mut blocks = of_kind("namespace").filter_map(|name| self.block_device(name));
        // What is not in use matters only if there is nothing else.
        let characters = self.characters();
        let has_some = blocks.any(|block| self.has_dax(&block))
            || characters.iter().any(|name| self.can_be_mounted(name));
        let unusable = match has_some {
            true => Verdict::Warning,
            false => Verdict::Problem,
        };

        let before = self.found.len();
        for region in of_kind("region") {
            let free = self.number(region, "available_size");
            if free > 0 {
                let message = format!("{} is in no namespace", output::size(free));
                let fix = format!("ndctl create-namespace --region={region} --mode=fsdax");
                self.say(unusable, region, &message, Some(&fix));
            }
        }
        for namespace in of_kind("namespace") {
            self.check_namespace(namespace, unusable);
        }
        for name in &characters {
            self.check_character(name, unusable);
        }
        match of_kind("region").next() {
            _ if self.found.len() > before => {}
            Some(region) => self.say(
                unusable,
                region,
                "disabled",
                Some("ndctl enable-region all"),
            ),
            None => self.say(
                unusable,
                "memory",
                "no persistent memory was found",
                Some(NO_MEMORY),
            ),
        }
        for region in of_kind("region") {
            self.check_persistence(region);
        }
    }

    fn check_namespace(&mut self, namespace: &str, unusable: Verdict) {
        let mode = match self.attribute(namespace, "mode").as_str() {
            "memory" => "fsdax",
            "safe" => "sector",
            "dax" => "devdax",
            _ => "raw",
        };
        match self.block_device(namespace) {
            Some(block) if self.has_dax(&block) => self.check_device(namespace, &block),
            // It is among the character devices.
            None if mode == "devdax" && !self.characters().is_empty() => {}
            None if mode == "fsdax" => {
                let fix = format!("ndctl enable-namespace {namespace}");
                self.say(unusable, namespace, "disabled", Some(&fix));
            }
            _ if mode == "fsdax" => {
                let message = "in fsdax mode, but its block device has no DAX: the kernel lacks it";
                self.say(unusable, namespace, message, None);
            }
            _ => {
                let message = format!("in {mode} mode, and pmfs_rs needs fsdax");
                let fix = format!(
                    "ndctl create-namespace --force --reconfig={namespace} --mode=fsdax  # erases it"
                );
                self.say(unusable, namespace, &message, Some(&fix));
            }
        }
    }

    fn check_device(&mut self, namespace: &str, block: &str) {
        let size = output::size(self.number(namespace, "size"));
        self.ok(namespace, &format!("{size} in fsdax mode, as /dev/{block}"));
        self.check_write_cache(namespace, block);
        let bad = self
            .read(&format!("/sys/block/{block}/badblocks"))
            .unwrap_or_default();
        if !bad.is_empty() {
            let message = format!("ranges of bad sectors: {}", bad.lines().count());
            let fix = format!("ndctl list --media-errors --namespace={namespace}");
            self.say(Verdict::Warning, namespace, &message, Some(&fix));
        }

        let mut parts = self.list(&format!("/sys/block/{block}"));
        parts.retain(|name| name.starts_with(block));
        if parts.is_empty() {
            parts.push(block.into());
        }
        for part in parts {
            self.check_contents(&format!("/dev/{part}"));
        }
    }

    pub(super) fn check_contents(&mut self, device: &str) {
        match Disk::with(&self.path(device), Access::Peek, |disk| {
            examine(disk, device)
        }) {
            Ok((verdict, message, fix)) => self.say(verdict, device, &message, fix.as_deref()),
            Err(error) if error.is::<Error>() => {
                let fix = format!("fsck.pmfs_rs -n {device}");
                self.say(
                    Verdict::Problem,
                    device,
                    &error.root_cause().to_string(),
                    Some(&fix),
                );
            }
            Err(error) => {
                let message = format!("not examined: {}", error.root_cause());
                self.say(Verdict::Warning, device, &message, Some("sudo pmfs doctor"));
            }
        }
    }
}
