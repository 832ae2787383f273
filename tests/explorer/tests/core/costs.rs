// SPDX-License-Identifier: GPL-2.0

//! What files cost: in accesses to the device, which stand for time, and in space.

use anyhow::Result;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{ExtentKind, PageIndex};
use pmfs_explorer::script::Script;
use pmfs_explorer::session::Session;
use pmfs_explorer::tag::Tag;

use crate::session;

const CHUNKS: u64 = 16;
const POOL: u64 = (CHUNKS + 3) * 512;

/// The accesses that `script` and a sync make. The model is left behind.
fn accesses(session: &mut Session, script: &str) -> Result<u64> {
    let before = session.device.accesses();
    for op in format!("{script}; sync; persist").parse::<Script>()?.0 {
        session.driver.perform(&op.action, Tag(9))?;
    }
    Ok(session.device.accesses() - before)
}

fn first_extent(session: &Session) -> Result<(ExtentKind, u64)> {
    let file = session.driver.resolve("f")?;
    let extent = session
        .driver
        .core
        .longest_extent(&file, PageIndex(512), (CHUNKS - 1) * 512)?;
    Ok((extent.kind, extent.pages))
}

/// One access for each page would be 512 for each chunk. A chunk that is cut may take eight for each.
fn assert_by_chunk(what: &str, accesses: u64) {
    assert!(accesses < 8 * 512 + 200 * CHUNKS, "{what}: {accesses}");
}

#[test]
fn a_large_file_costs_by_the_chunk_however_it_was_written() -> Result<()> {
    let small_writes = |step: u64| {
        let starts = (0..CHUNKS << 21).step_by(step as usize);
        let writes: Vec<_> = starts
            .map(|pos| format!("write f {pos} {step}; "))
            .collect();
        writes.concat()
    };
    let ways = [
        "write f 0 32m".to_owned(),
        small_writes(64 << 10),
        format!("allocate f 0 32m; {}", small_writes(24 << 10)),
    ];
    for (way, written) in ways.iter().enumerate() {
        for call in [
            "zero f 0 32m",
            "punch f 0 32m",
            "truncate f 5",
            "truncate f 0",
            "remove f",
        ] {
            let mut session = session(POOL, "create f")?;
            accesses(&mut session, &format!("{written}; remount 1"))?;
            let before = session.device.accesses();
            assert_eq!(first_extent(&session)?.0, ExtentKind::Written);
            assert!(
                session.device.accesses() - before < 8 * CHUNKS,
                "a seek, after way {way}"
            );
            assert_by_chunk(
                &format!("{call}, after way {way}"),
                accesses(&mut session, call)?,
            );
        }
    }
    Ok(())
}

#[test]
fn fallocate_writes_no_data_and_a_write_needs_no_more_space() -> Result<()> {
    let mut session = session(POOL, "create f; create fill")?;
    assert_by_chunk(
        "fallocate",
        accesses(&mut session, "allocate-keep f 0 32m")?,
    );
    assert!(session.device.image().written_pages().count() < 40);
    assert_eq!(
        first_extent(&session)?,
        (ExtentKind::Zeros, (CHUNKS - 1) * 512)
    );
    accesses(&mut session, "write fill 0 32m")?;
    assert_eq!(session.driver.core.usage().free_pages, 0);
    assert_by_chunk(
        "a write at the far end",
        accesses(&mut session, "write f 32767k 9")?,
    );
    accesses(&mut session, "write f 2m 9; store f 5m 9")?;
    assert_eq!(first_extent(&session)?, (ExtentKind::Written, 1));
    Ok(())
}

#[test]
fn a_small_file_takes_little_more_than_its_bytes() -> Result<()> {
    const FILES: u64 = 600;
    for (size, most) in [(100, 640), (1000, 2048), (8192, 8700), (20_000, 21_000)] {
        let mut session = session(POOL, "")?;
        let before = session.driver.core.usage().free_pages;
        let make = |number| format!("create file-{number}; write file-{number} 0 {size}; ");
        accesses(&mut session, &(0..FILES).map(make).collect::<String>())?;
        let each = (before - session.driver.core.usage().free_pages) * PAGE / FILES;
        assert!(
            (size..=most).contains(&each),
            "{each} bytes for a file of {size}"
        );
    }
    Ok(())
}

#[test]
fn a_change_to_one_of_many_attributes_leaves_most_of_them_alone() -> Result<()> {
    let mut session = session(POOL, "create f; setxattr f user.{0..1000} 100; sync")?;
    let before = session.device.image();
    session.run(&"setxattr f user.7 101; sync".parse()?)?;
    let (after, old) = (
        session.device.image(),
        Vec::from_iter(before.written_pages()),
    );
    assert!(
        after
            .written_pages()
            .filter(|page| !old.contains(page))
            .count()
            < 12
    );
    session.verify()?;
    session.empty()
}
