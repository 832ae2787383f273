// SPDX-License-Identifier: GPL-2.0

//! The `/dev/daxN.M` devices: CXL memory, memory that firmware set aside, and devdax namespaces.

use super::machine::{Machine, Verdict};
use crate::disk::character::{binding_command, link_name, DRIVER};
use crate::output;

const BUS: &str = "/sys/bus/dax/devices";

impl Machine {
    fn character_size(&self, name: &str) -> u64 {
        let size = self.read(&format!("{BUS}/{name}/size"));
        size.and_then(|size| size.parse().ok()).unwrap_or(0)
    }

    /// Their names, less the empty one that each region keeps as the seed of the next.
    pub(super) fn characters(&self) -> Vec<String> {
        let mut names = self.list(BUS);
        names.retain(|name| self.character_size(name) > 0);
        names
    }

    fn driver(&self, name: &str) -> Option<String> {
        link_name(&self.path(&format!("{BUS}/{name}/driver")))
    }

    pub(super) fn can_be_mounted(&self, name: &str) -> bool {
        self.driver(name).as_deref() == Some(DRIVER)
    }

    pub(super) fn check_character(&mut self, name: &str, unusable: Verdict) {
        let size = output::size(self.character_size(name));
        let driver = self.driver(name);
        if self.can_be_mounted(name) {
            self.ok(name, &format!("{size}, bound to {DRIVER}, as /dev/{name}"));
            self.check_contents(&format!("/dev/{name}"));
        } else {
            let state = match driver.as_deref() {
                None => "disabled",
                Some("kmem") => "in use as system RAM",
                Some(_) => "in devdax mode",
            };
            let message = format!("{size}, {state}, and pmfs_rs needs the {DRIVER} driver");
            let fix = binding_command(name, driver.as_deref());
            self.say(unusable, name, &message, Some(&fix));
        }
        // Persistent memory, that of CXL too, always comes by way of an NVDIMM region.
        let region = |name_in_it| self.read(&format!("{BUS}/{name}/../../{name_in_it}"));
        if region("devtype").as_deref() != Some("nd_pmem") {
            let message = "the memory is volatile: a power cut loses everything";
            self.say(Verdict::Warning, name, message, None);
        } else if region("deep_flush").as_deref() == Some("1") {
            let message = "its region has flush hints, which only fsdax mode uses: \
                           syncs are durable only with ADR";
            self.say(Verdict::Warning, name, message, None);
        }
    }
}
