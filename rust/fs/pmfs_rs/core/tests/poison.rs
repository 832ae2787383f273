// SPDX-License-Identifier: GPL-2.0

//! A page of data that a machine check has taken away. The guest cannot raise one.

mod common;

use common::*;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Condition, Kind, PageIndex};

#[test]
fn zeroing_part_of_a_lost_page_fails_that_call_alone() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    let file = create(&fs, &root, "file", Kind::File);
    write(&fs, &file, 0, &[1; 5000]);
    fs.sync().unwrap();
    let last = fs.extent(&file, PageIndex(1), 1).unwrap();
    media.lose(last.at.unwrap().page());
    for outcome in [
        fs.set_size(&file, 3 * PAGE, |_| ()),
        fs.punch(&file, PAGE + 1, 9, NOW),
        fs.zero_range(&file, PAGE + 1, 9, true, NOW),
        fs.write(&file, 3 * PAGE, 1, &mut &b"x"[..], None).map(drop),
    ] {
        _ = fs.report(outcome.unwrap_err(), NOW, |_| ());
        assert_eq!(fs.condition(), Condition::Writable);
    }
}

#[test]
fn syncing_an_append_to_a_lost_page_leaves_the_volume_writable() {
    let media = device(4 * MIB);
    let (fs, root) = mount(&media, false);
    let file = create(&fs, &root, "file", Kind::File);
    write(&fs, &file, 0, &[1; 5000]);
    fs.sync().unwrap();
    write(&fs, &file, 5000, &[2; 300]);
    let last = fs.extent(&file, PageIndex(1), 1).unwrap();
    media.lose(last.at.unwrap().page());
    fs.fsync(&file, false).unwrap();
    assert_eq!(fs.condition(), Condition::Writable);
}
