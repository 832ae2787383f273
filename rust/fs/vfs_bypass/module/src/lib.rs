// SPDX-License-Identifier: GPL-2.0

//! Shorter path lookup: jumps over hot directories, and answers without dentries.
//!
//! [`policy`] puts the portable core behind the kernel's lookup hook, [`pivots`] gives the core
//! kernel memory, and [`debugfs`] shows both.

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects)]

mod debugfs;
mod pivots;
mod policy;

use kernel::prelude::*;
use kernel_ext::lookup_hook::{Controls, Registration};
use policy::{Policy, Settings};

module! {
    type: VfsBypass,
    name: "vfs_bypass",
    description: "Staged path lookup and a dentry cache bypass",
    license: "GPL",
    params: {
        pool_size: u32 {
            default: 16,
            description: "Most pivots in the pool, 1 to 256 (default 16)",
        },
        period_ms: u32 {
            default: 2000,
            description: "Milliseconds for which heat counts, 10 to 30000 (default 2000)",
        },
        cache_after: u32 {
            default: 8,
            description: "Answers after which a name gets a dentry, up to 255; 0 for never (default 8)",
        },
        staged: bool {
            default: true,
            description: "Jump over hot directories (default on)",
        },
        bypass: bool {
            default: true,
            description: "Answer stat, access and missing names without dentries (default on)",
        },
    },
}

struct VfsBypass {
    _hook: Registration<Policy>,
    _debugfs: Controls<Policy>,
}

impl kernel::Module for VfsBypass {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let policy = Policy::new(Settings {
            pool_size: module_parameters::pool_size.value(),
            period_ms: module_parameters::period_ms.value(),
            cache_after: module_parameters::cache_after.value(),
            staged: module_parameters::staged.value(),
            bypass: module_parameters::bypass.value(),
        })?;
        let hook = Registration::new(policy.clone()).inspect_err(|&error| {
            if error == EBUSY {
                pr_err!("another module has the lookup hook: unload it first\n");
            }
        })?;
        Ok(Self {
            _hook: hook,
            _debugfs: debugfs::create(policy)?,
        })
    }
}

#[kunit_tests(vfs_bypass)]
mod tests {
    use super::*;
    use kernel::str::CString;
    use kernel_ext::lookup_hook::{Hook, Question};

    const SETTINGS: Settings = Settings {
        pool_size: 4,
        period_ms: 10,
        cache_after: 0,
        staged: true,
        bypass: true,
    };

    #[test]
    fn parameters_out_of_range_are_refused() {
        for (pool_size, period_ms, valid) in [
            (1, 10, true),
            (256, 30_000, true),
            (0, 10, false),
            (257, 10, false),
            (1, 9, false),
            (1, 30_001, false),
        ] {
            let policy = Policy::new(Settings {
                pool_size,
                period_ms,
                ..SETTINGS
            });
            assert_eq!(policy.err(), (!valid).then_some(EINVAL));
        }
    }

    #[test]
    fn the_bypass_obeys_its_switch() -> Result {
        let policy = Policy::new(SETTINGS)?;
        for on in [true, false, true] {
            policy.bypass.set(on);
            assert_eq!(policy.want_peek(1, Question::Exists), on);
            assert_eq!(policy.want_peek(1, Question::Attributes), on);
        }
        Ok(())
    }

    #[test]
    fn too_many_answers_before_a_dentry_are_refused() {
        let settings = Settings {
            cache_after: 256,
            ..SETTINGS
        };
        assert_eq!(Policy::new(settings).err(), Some(EINVAL));
    }

    #[test]
    fn the_worker_starts_a_new_period_when_one_is_over() -> Result {
        let policy = Policy::new(SETTINGS)?;
        let first = policy.version();
        kernel::time::delay::fsleep(kernel::time::Delta::from_millis(11));
        assert!(policy.work() <= kernel::time::msecs_to_jiffies(SETTINGS.period_ms));
        assert!(policy.version() != first);
        Ok(())
    }

    #[test]
    fn names_cannot_forge_lines_in_debugfs() -> Result {
        let name = debugfs::Escaped(b"a b\n\x1b\\\xff/");
        let shown = CString::try_from_fmt(core::format_args!("{name}"))?;
        assert!(shown.to_bytes() == br"a b\n\x1b\\\xff/");
        Ok(())
    }
}
