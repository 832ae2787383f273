// SPDX-License-Identifier: GPL-2.0

//! The instructions that touch persistent memory.
//!
//! An access to a page that poison has unmapped, or to memory that has been removed, takes a page
//! fault. The loads and stores here have entries in the exception table, so they only fail.

#[cfg_attr(target_arch = "aarch64", path = "arch/arm64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod instructions;

pub(super) use instructions::{
    fence, load, load_block, load_or, load_words, store, store_words, stream_zeros,
};

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
compile_error!("pmfs_rs runs on x86-64 and arm64 only");

#[cfg(not(CONFIG_PAGE_SIZE_4KB))]
compile_error!("pmfs_rs needs a kernel with pages of 4 KiB");

/// The bytes that are loaded and stored as one.
pub(super) const WORD: usize = size_of::<u64>();

/// The most bytes that [`load_block`] takes.
pub(super) const LARGEST_BLOCK: usize = 96;

/// What a quick load gives for a trap. A word that does hold it is only loaded again, slowly. It is
/// rare on a device, and fits in an instruction.
pub(super) const PERHAPS_A_TRAP: u64 = 0x6b5d_3c27;

#[kernel::macros::kunit_tests(kernel_ext_arch)]
mod tests {
    use kernel::page::PAGE_SIZE;
    use kernel::prelude::*;

    use super::*;

    #[test]
    fn an_access_to_an_unmapped_page_fails_and_others_work() -> Result {
        // The page after memory from `vmalloc` is never mapped.
        let mut page = VVec::from_elem(u64::MAX, PAGE_SIZE / WORD, GFP_KERNEL)?;
        let start = page.as_mut_ptr().cast::<u8>();
        let end = start.wrapping_add(PAGE_SIZE);
        // SAFETY: Each word is aligned, and is in `page` or is not mapped.
        let (stored, loaded, zeroed) = unsafe {
            (
                [store(start, 7), store(end, 7)],
                [load(start), load(end)],
                [
                    stream_zeros(start.add(2 * WORD), 9 * WORD),
                    stream_zeros(start.add(WORD), 0),
                    stream_zeros(end.sub(128), 256),
                    stream_zeros(end, WORD),
                ],
            )
        };
        fence();
        assert_eq!((stored, loaded), ([true, false], [Some(7), None]));
        assert_eq!(zeroed, [9 * WORD, 0, 128, 0]);
        assert_eq!(page.iter().position(|&word| word == 0), Some(2));
        assert_eq!(page.iter().filter(|&&word| word == 0).count(), 9 + 16);
        Ok(())
    }

    #[test]
    fn long_runs_of_zeros_keep_their_bounds_and_stop_at_an_unmapped_page() -> Result {
        const LEN: usize = 64 * PAGE_SIZE;
        let cases = [
            (0, LEN),
            (PAGE_SIZE, LEN / 2 + 3 * WORD),
            (WORD, LEN / 2),
            (LEN / 2 + PAGE_SIZE, LEN / 2),
        ];
        for (skip, len) in cases {
            let mut pages = VVec::from_elem(u64::MAX, LEN / WORD, GFP_KERNEL)?;
            let wanted = skip..skip.saturating_add(len).min(LEN);
            // SAFETY: Each word is aligned, and is in `pages` or in the page after, which is not mapped.
            let zeroed = unsafe { stream_zeros(pages.as_mut_ptr().cast::<u8>().add(skip), len) };
            fence();
            assert_eq!(zeroed, wanted.len());
            let mut words = pages.iter().zip((0..LEN).step_by(WORD));
            assert!(words.all(|(&word, at)| (word == 0) == wanted.contains(&at)));
        }
        Ok(())
    }

    #[test]
    fn a_quick_load_from_an_unmapped_page_gives_its_fallback() -> Result {
        let page = VVec::from_elem(7u64, PAGE_SIZE / WORD, GFP_KERNEL)?;
        // SAFETY: Each word is aligned, and is in `page` or is not mapped.
        let load = |skip| unsafe { load_or(page.as_ptr().cast(), skip, 9) };
        assert_eq!([PAGE_SIZE - WORD, PAGE_SIZE].map(load), [7, 9]);
        Ok(())
    }

    #[test]
    fn a_store_of_words_copies_or_repeats_and_stops_at_an_unmapped_page() -> Result {
        let mut page = VVec::from_elem(0u64, PAGE_SIZE / WORD, GFP_KERNEL)?;
        let (start, words) = (page.as_mut_ptr().cast::<u8>(), [1u64, 2, 3]);
        let from = words.as_ptr().cast();
        // SAFETY: Each word is aligned, and is in `page` or is not mapped. At most three are read.
        let stored = unsafe {
            [
                store_words(start, from, 0, 4 * WORD),
                store_words(start.add(PAGE_SIZE - 2 * WORD), from, WORD, 3 * WORD),
            ]
        };
        assert_eq!(stored, [4 * WORD, 2 * WORD]);
        assert!(page.starts_with(&[1, 1, 1, 1, 0]) && page.ends_with(&[0, 1, 2]));
        Ok(())
    }

    #[test]
    fn a_block_is_copied_whole_or_fails_at_an_unmapped_page() -> Result {
        const WORDS: usize = LARGEST_BLOCK / WORD;
        let mut page = VVec::from_elem(0u64, PAGE_SIZE / WORD, GFP_KERNEL)?;
        page.iter_mut().zip(1..).for_each(|(word, n)| *word = n);
        let last = page
            .as_ptr()
            .cast::<u8>()
            .wrapping_add(PAGE_SIZE - LARGEST_BLOCK);
        let (mut whole, mut short) = ([0u64; WORDS + 1], [0u64; 3]);
        // SAFETY: Each word is aligned, and is in `page` or is not mapped. The copies have room.
        let outcomes = unsafe {
            [
                load_block::<LARGEST_BLOCK>(last.add(WORD), whole.as_mut_ptr().cast()),
                load_block::<LARGEST_BLOCK>(last, whole.as_mut_ptr().cast()),
                load_block::<{ 2 * WORD }>(page.as_ptr().cast(), short.as_mut_ptr().cast()),
            ]
        };
        assert_eq!((outcomes, short), ([false, true, true], [1, 2, 0]));
        assert!(whole.ends_with(&[0]) && page.ends_with(whole.split_at(WORDS).0));
        Ok(())
    }

    #[test]
    fn a_copy_by_words_stops_at_an_unmapped_page() -> Result {
        let page = VVec::from_elem(7u64, PAGE_SIZE / WORD, GFP_KERNEL)?;
        let last_two = page
            .as_ptr()
            .cast::<u8>()
            .wrapping_add(PAGE_SIZE - 2 * WORD);
        for (words, wanted) in [(1, [7, 0, 0]), (2, [7, 7, 0]), (3, [7, 7, 0])] {
            let mut copy = [0u64; 3];
            // SAFETY: Each word is aligned, and is in `page` or is not mapped. `copy` has room.
            let len =
                unsafe { load_words(last_two, copy.as_mut_ptr().cast(), WORD.wrapping_mul(words)) };
            assert_eq!((len, copy), (WORD.wrapping_mul(words.min(2)), wanted));
        }
        Ok(())
    }
}
