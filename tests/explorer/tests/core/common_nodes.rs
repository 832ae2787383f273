// SPDX-License-Identifier: GPL-2.0

//! Clones that share whole folded nodes.

use anyhow::Result;
use pmfs_core::format::marks::Mark;
use pmfs_core::{ExtentKind, PageIndex};
use pmfs_explorer::session::Session;

use crate::session;

/// Runs `script`, and returns how many more pages are in use after it.
fn pages_for(session: &mut Session, script: &str) -> Result<i64> {
    let before = session.driver.core.usage().free_pages as i64;
    session.run(&format!("{script}; sync; persist").parse()?)?;
    Ok(before - session.driver.core.usage().free_pages as i64)
}

fn check_and_empty(mut session: Session) -> Result<()> {
    session.verify()?;
    session.run(&"sync; scrub; remount 2; scrub".parse()?)?;
    session.verify()?;
    session.empty()
}

const SOURCE: &str = "create f; create g; create h; write f 0 8m; remount 1";

#[test]
fn a_clone_takes_one_page_and_a_write_to_it_two() -> Result<()> {
    let mut session = session(5000, SOURCE)?;
    assert_eq!(pages_for(&mut session, "clone f 0 g 0 8m")?, 1);
    assert_eq!(pages_for(&mut session, "clone g 0 h 0 8m")?, 1);
    assert_eq!(pages_for(&mut session, "write g 3m 9")?, 2);
    assert_eq!(pages_for(&mut session, "write g 3076k 9")?, 1);
    assert_eq!(pages_for(&mut session, "truncate f 0; truncate h 0")?, -5);
    check_and_empty(session)
}

#[test]
fn a_later_clone_shares_just_the_nodes_whose_pages_have_no_other_owner() -> Result<()> {
    let mut session = session(5000, &format!("{SOURCE}; clone f 5m h 0 4k; sync"))?;
    assert_eq!(pages_for(&mut session, "clone f 0 g 0 8m")?, 2);
    check_and_empty(session)
}

#[test]
fn the_pages_of_a_shared_node_are_reported_as_shared_while_they_are() -> Result<()> {
    let mut session = session(
        5000,
        &format!("{SOURCE}; clone f 2m g 0 4m; write g 4k 9; sync"),
    )?;
    let extent = |session: &Session, index| -> Result<_> {
        let file = session.driver.resolve("f")?;
        let found = session
            .driver
            .core
            .reported_extent(&file, PageIndex(index), 1)?;
        Ok(found.kind == ExtentKind::Shared)
    };
    for (index, is_shared) in [
        (511, false),
        (512, true),
        (513, false),
        (1024, true),
        (1535, true),
        (1536, false),
    ] {
        assert_eq!(extent(&session, index)?, is_shared, "page {index}");
    }
    pages_for(&mut session, "remove g")?;
    assert!(!extent(&session, 512)? && !extent(&session, 1024)?);
    check_and_empty(session)
}

/// A folded node and a page. A file of 2 MiB needs no node.
const ONE_NODE: &str = "create f; create h; create i; write f 0 2052k; remount 1";

/// Clones all of `f` to so many files, the first `sharers` of which must get its node.
fn clone_to_many(session: &mut Session, count: u8, sharers: u8) -> Result<()> {
    pages_for(session, &format!("create g{{0..{count}}}"))?;
    let pages = pages_for(session, &format!("clone f 0 g{{0..{count}}} 0 2052k"))?;
    assert_eq!(pages, 3 * i64::from(count) - i64::from(sharers));
    Ok(())
}

#[test]
fn every_owner_of_a_node_can_write_to_it_beside_the_most_clones_of_its_pages() -> Result<()> {
    let (owners, crowd) = (Mark::MOST_NODE_OWNERS + 2, Mark::CROWD + 2);
    let mut session = session(2000, ONE_NODE)?;
    clone_to_many(&mut session, owners, Mark::MOST_NODE_OWNERS - 1)?;
    let script = format!(
        "scrub; clone f 0 h {{0..{crowd}}}00k 4k; write g{{0..{owners}}} 8k 9; clone g1 0 h 0 2m; write h 0 9"
    );
    session.run(&script.parse()?)?;
    check_and_empty(session)
}

#[test]
fn the_last_two_owners_of_a_node_can_copy_it_in_one_batch_beside_the_most_clones() -> Result<()> {
    let (others, crowd) = (Mark::MOST_NODE_OWNERS - 3, Mark::CROWD - 1);
    let mut session = session(2000, ONE_NODE)?;
    let twice = "clone f 0 h 0 2052k; clone f 0 h 4m 2052k";
    assert_eq!(pages_for(&mut session, twice)?, 3);
    clone_to_many(&mut session, others, others)?;
    let script = format!(
        "clone f 0 i {{0..{crowd}}}00k 4k; write g{{0..{others}}} 8k 9; write f 8k 9; sync; insert h 0 4k"
    );
    session.run(&script.parse()?)?;
    check_and_empty(session)
}

#[test]
fn a_node_that_is_shared_and_copied_over_and_over_overflows_no_count() -> Result<()> {
    let mut session = session(3000, ONE_NODE)?;
    clone_to_many(&mut session, 1, 1)?;
    for round in 0..Mark::MOST_OWNERS + 5 {
        // The later ones are copies, so most of each goes again.
        let script = format!("create h{round}; clone f 0 h{round} 0 2052k; truncate h{round} 4k");
        session.run(&script.parse()?)?;
    }
    check_and_empty(session)
}

#[test]
fn on_a_full_device_a_clone_shrinks_and_what_it_lost_does_not_come_back() -> Result<()> {
    let mut session = session(2600, &format!("{SOURCE}; clone f 0 g 0 8m; write h 0 8m"))?;
    session.run(&"create i; write i 0 4k".parse()?)?;
    assert_eq!(session.driver.core.usage().free_pages, 0);
    let before = session.out_of_space;
    session.run(&"write g 9 9; punch g 4k 4k".parse()?)?;
    assert_eq!(session.out_of_space, before + 2);
    session.run(&"truncate g 3m; remount 1".parse()?)?;
    session.run(&"remove h; truncate g 5m; write g 3076k 9".parse()?)?;
    // It may have kept pages past its end.
    let id = session.model.resolve("g").expect("the file");
    session.model.node_mut(id).vague = true;
    check_and_empty(session)
}

#[test]
fn a_clone_that_is_overwritten_in_any_order_ends_up_in_few_pieces() -> Result<()> {
    let mut session = session(8000, &format!("{SOURCE}; clone f 0 g 0 8m"))?;
    let writes = (0..2048).map(|n| format!("write g {}k 4k", n * 773 % 2048 * 4));
    session.run(&Vec::from_iter(writes).join("; ").parse()?)?;
    let (mut index, mut pieces) = (0, 0);
    while index < 2048 {
        let file = session.driver.resolve("g")?;
        index += session
            .driver
            .core
            .longest_extent(&file, PageIndex(index), 2048)?
            .pages;
        pieces += 1;
    }
    assert!(pieces <= 12, "{pieces} pieces");
    check_and_empty(session)
}
