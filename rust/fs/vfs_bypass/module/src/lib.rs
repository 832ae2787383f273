// SPDX-License-Identifier: GPL-2.0

//! Shorter path lookup.

#![forbid(unsafe_code)]

use kernel::prelude::*;

module! {
    type: VfsBypass,
    name: "vfs_bypass",
    description: "Shorter path lookup",
    license: "GPL",
}

struct VfsBypass;

impl kernel::Module for VfsBypass {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        pr_debug!("{} possible CPUs\n", kernel_ext::possible_cpus());
        Ok(Self)
    }
}

#[kunit_tests(vfs_bypass)]
mod tests {
    #[test]
    fn there_is_a_cpu() {
        assert!(kernel_ext::possible_cpus() > 0);
    }
}
