// SPDX-License-Identifier: GPL-2.0

//! A heap sort. The library's own sort recurses, and has paths that abort.

/// Lets the number at `parent` sink to its place in `heap`.
fn sink(heap: &mut [u64], mut parent: usize) {
    loop {
        let left = parent.saturating_mul(2).saturating_add(1);
        let right = left.saturating_add(1);
        // A child that is missing is less than any.
        let child = if heap.get(right) > heap.get(left) {
            right
        } else {
            left
        };
        if heap.get(child) <= heap.get(parent) {
            return;
        }
        heap.swap(parent, child);
        parent = child;
    }
}

/// Puts `numbers` in rising order.
pub(crate) fn sort(mut numbers: &mut [u64]) {
    (0..numbers.len() / 2)
        .rev()
        .for_each(|parent| sink(numbers, parent));
    while let Some((last, heap)) = numbers.split_last_mut() {
        if let Some(greatest) = heap.first_mut() {
            core::mem::swap(greatest, last);
        }
        sink(heap, 0);
        numbers = heap;
    }
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn it_sorts_as_the_library_does(mut numbers in proptest::collection::vec(0..50u64, 0..80)) {
            let mut wanted = numbers.clone();
            wanted.sort_unstable();
            super::sort(&mut numbers);
            assert_eq!(numbers, wanted);
        }
    }
}
