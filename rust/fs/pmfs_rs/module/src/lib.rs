// SPDX-License-Identifier: GPL-2.0

//! File system for persistent memory.

#![forbid(unsafe_code)]

use kernel::prelude::*;

module! {
    type: PmfsRs,
    name: "pmfs_rs",
    description: "File system for persistent memory",
    license: "GPL",
}

struct PmfsRs;

impl kernel::Module for PmfsRs {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        pr_debug!("{} possible CPUs\n", kernel_ext::possible_cpus());
        Ok(Self)
    }
}

#[kunit_tests(pmfs_rs)]
mod tests {
    #[test]
    fn there_is_a_cpu() {
        assert!(kernel_ext::possible_cpus() > 0);
    }
}
