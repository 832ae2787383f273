// SPDX-License-Identifier: GPL-2.0

//! Tests that need the kernel but no device. The mount tests cover the rest.

#![allow(clippy::arithmetic_side_effects)]

use kernel_ext::prelude::*;

#[kunit_tests(pmfs_rs)]
mod suite {
    use kernel_ext::fs::flags;
    use pmfs_core::{Damage, Error as CoreError, Offset, OnError, Options, Platform};

    use super::*;
    use crate::health::errno;
    use crate::platform::Kernel;
    use crate::{attr, device, file, persister};

    #[test]
    fn options_are_taken_in_and_the_last_wins() {
        let mut options = Options::default();
        let given: [(&[u8], Option<&[u8]>); 6] = [
            (b"dax", None),
            (b"dax", Some(b"always")),
            (b"persist_ms", Some(b"1")),
            (b"persist_ms", Some(b"86400000")),
            (b"errors", Some(b"continue")),
            (b"transient_dentries", None),
        ];
        assert!(given
            .iter()
            .all(|&(key, value)| options.parse(key, value).is_ok()));
        let expected = Options {
            quotas: [None; 3],
            persist_ms: Some(86_400_000),
            errors: Some(OnError::Continue),
            transient_dentries: true,
            coffers: false,
            norecovery: false,
        };
        assert_eq!(options, expected);
    }

    #[test]
    fn bad_options_are_refused_and_change_nothing() {
        let mut options = Options::default();
        let given: [(&[u8], Option<&[u8]>); 10] = [
            (b"dax", Some(b"never")),
            (b"persist_ms", None),
            (b"persist_ms", Some(b"0")),
            (b"persist_ms", Some(b"-1")),
            (b"persist_ms", Some(b"86400001")),
            (b"persist_ms", Some(b"4294967297")),
            (b"persist_ms", Some(b"\xff")),
            (b"errors", Some(b"ignore")),
            (b"transient_dentries", Some(b"no")),
            (b"discard", None),
        ];
        assert!(given
            .iter()
            .all(|&(key, value)| options.parse(key, value).is_err()));
        assert_eq!(options, Options::default());
    }

    #[test]
    fn each_flag_survives_packing_and_no_other_does() {
        const KEPT: u32 = flags::ALL | flags::EXTENT_HINT;
        for flag in (0..u32::BITS).map(|bit| 1 << bit) {
            assert_eq!(attr::unpack_flags(attr::pack_flags(flag)), flag & KEPT);
        }
        assert_eq!(attr::unpack_flags(u16::MAX), KEPT);
    }

    #[test]
    fn the_cores_errnos_are_this_kernels() {
        let pairs = [
            (Damage::Entry.at(Offset(64)), EUCLEAN),
            (CoreError::Io { at: Offset(64) }, EIO),
            (CoreError::NotFound, ENOENT),
            (CoreError::Exists, EEXIST),
            (CoreError::NotDirectory, ENOTDIR),
            (CoreError::IsDirectory, EISDIR),
            (CoreError::NotEmpty, ENOTEMPTY),
            (CoreError::NameTooLong, ENAMETOOLONG),
            (CoreError::TooManyLinks, EMLINK),
            (CoreError::FileTooLarge, EFBIG),
            (CoreError::NoSpace, ENOSPC),
            (CoreError::CrossesProject, EXDEV),
            (CoreError::NoMemory, ENOMEM),
            (CoreError::Invalid, EINVAL),
            (CoreError::NoAttribute, ENODATA),
            (CoreError::Range, ERANGE),
            (CoreError::Stale, ESTALE),
            (CoreError::ReadOnly, EROFS),
            (CoreError::Interrupted, EINTR),
            (CoreError::WouldBlock, EAGAIN),
            (CoreError::ShutDown, EIO),
            (CoreError::NotDurable, EIO),
        ];
        for (error, expected) in pairs {
            assert_eq!(errno(error), expected);
        }
    }

    #[test]
    fn a_flush_counts_each_line_that_it_touches() {
        let ranges = [(7, 0), (0, 64), (63, 1), (63, 2), (8, 4096)];
        assert_eq!(
            ranges.map(|(at, len)| device::lines(at, len)),
            [0, 1, 1, 2, 65]
        );
    }

    #[test]
    fn a_step_never_splits_a_huge_page() {
        for position in [0, 1, (2 << 20) - 1, (8 << 20) - 1, i64::MAX as u64] {
            let len = file::step(position, usize::MAX) as u64;
            assert!(len > 0 && (position + len) % kernel_ext::dax::HUGE_PAGE == 0);
        }
        assert_eq!(file::step(1, 5), 5);
    }

    #[test]
    fn a_late_timer_still_keeps_the_interval() {
        for interval in [1, 7, 8, 1000, 86_400_000] {
            let period = persister::period(interval);
            assert!(period > 0 && period + period / 8 <= interval);
        }
    }

    #[test]
    fn arrays_are_aligned_and_stop_at_the_first_failure() -> Result {
        #[repr(align(128))]
        struct Aligned(usize);
        for len in [1, 3, 50_000] {
            let mut numbers = (0..).map(Aligned);
            let next = || numbers.next().ok_or(pmfs_core::Error::Range);
            let slice = Kernel::slice(len, next).map_err(errno)?;
            assert!(slice.as_ptr().is_aligned());
            assert!(slice.iter().map(|number| number.0).eq(0..len));
        }
        let failed = Kernel::slice::<u8>(3, || Err(pmfs_core::Error::Range));
        assert_eq!(failed.err(), Some(pmfs_core::Error::Range));
        Ok(())
    }
}
