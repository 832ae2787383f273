// SPDX-License-Identifier: GPL-2.0

//! How far a store must get to survive a power cut, and so what the module does for a sync.

use super::machine::{Machine, Verdict};

const FLUSHES: &str = "it has flush hints, so each sync also flushes the device";

impl Machine {
    /// Says what `region` guarantees. Its platform declares that, and nothing can test it.
    pub(super) fn check_persistence(&mut self, region: &str) {
        let domain = self.attribute(region, "persistence_domain");
        let has_hints = self.attribute(region, "deep_flush") == "1";
        let (verdict, what) = match (&self.attribute(region, "../provider")[..], &domain[..]) {
            _ if self.attribute(region, "devtype") == "nd_volatile" => (
                Verdict::Warning,
                "none, as the memory is volatile: a power cut loses everything",
            ),
            ("virtio-pmem", _) => (
                Verdict::Ok,
                "the host's file: each sync asks the host to flush it, and MAP_SYNC is refused",
            ),
            ("e820", _) => (
                Verdict::Warning,
                "not declared: if this is DRAM set aside with memmap=, a power cut loses everything",
            ),
            (_, "cpu_cache") => (
                Verdict::Ok,
                "cpu_cache: the platform saves the CPU's caches in a power cut",
            ),
            (_, "memory_controller") => (
                Verdict::Ok,
                "memory_controller: a store is durable once it is written back and fenced",
            ),
            _ if has_hints => (
                Verdict::Warning,
                "not declared: what no sync has flushed, MAP_SYNC stores too, is safe only with ADR",
            ),
            _ => (
                Verdict::Warning,
                "not declared, and there are no flush hints: syncs are durable only with ADR",
            ),
        };
        let message = match has_hints {
            true => format!("persistence domain: {what}; {FLUSHES}"),
            false => format!("persistence domain: {what}"),
        };
        self.say(verdict, region, &message, None);
    }

    /// The kernel writes no cache line back if it has been told that there is no cache.
    pub(super) fn check_write_cache(&mut self, namespace: &str, block: &str) {
        let switch = format!("/sys/block/{block}/dax/write_cache");
        let is_needed = self.attribute(namespace, "../persistence_domain") != "cpu_cache"
            && self.attribute(namespace, "../devtype") != "nd_volatile";
        if is_needed && self.read(&switch).as_deref() == Some("0") {
            let message = "write_cache is off though the CPU's caches are not saved: \
                           a power cut can lose what was synced, and damage the file system";
            let fix = format!("echo 1 >{switch}");
            self.say(Verdict::Problem, namespace, message, Some(&fix));
        }
    }
}
