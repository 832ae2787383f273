// SPDX-License-Identifier: GPL-2.0

//! A full device, a full queue, and no memory.

use anyhow::{Context as _, Result};
use pmfs_core::Error;
use pmfs_explorer::driver::Driver;
use pmfs_explorer::families::{self, POOL};
use pmfs_explorer::script::Script;
use pmfs_explorer::session::Session;
use pmfs_explorer::sim::platform::fail_allocation;
use pmfs_explorer::sim::Device;
use pmfs_explorer::workload::Workload;

use crate::session;

#[test]
fn a_full_device_leaves_nothing_half_made_and_can_be_emptied() -> Result<()> {
    let calls = [
        "allocate f 4000 200",
        "allocate f 2097000 200",
        "create n*{200..240}",
        "mkdir d{0..40}",
        "link f l*{100..140}",
        "rename f n*255",
        "setxattr f user.a 9000",
    ];
    for (freed, call) in (0..=2).flat_map(|freed| calls.map(|call| (freed, call))) {
        let setup = "create f; write f 0 9; create s{0..2}; write s{0..2} 0 9; create fill";
        let mut session = session(24, &format!("{setup}; write fill 0 1m"))?;
        assert_eq!(session.driver.core.usage().free_pages, 0);
        session.run(&format!("truncate s{{0..{freed}}} 0; {call}").parse()?)?;
        assert!(freed > 0 || session.out_of_space > 1, "{call} needs space");
        session.verify()?;
        session.run(&"truncate fill 5000; remount 2".parse()?)?;
        session.verify()?;
        session.empty().context(call)?;
    }
    Ok(())
}

#[test]
fn a_caller_that_finds_the_queue_full_drains_it() -> Result<()> {
    let mut session = session(200, "create f{0..600}; rename f{0..600} g{0..600}")?;
    let counters = session.driver.core.counters();
    assert!(counters.stalls > 0 && counters.batches > 0, "{counters:?}");
    session.verify()?;
    session.empty()
}

#[test]
fn a_directory_gives_its_table_back_as_it_empties() -> Result<()> {
    let mut session = session(200, "mkdir d; create f; link f d/{0..2000}")?;
    let table = |session: &Session| -> Result<u64> { Ok(session.driver.resolve("d")?.pages()) };
    assert!(table(&session)? > 1);
    session.verify()?;
    session.run(&"remove d/{0..2000}".parse()?)?;
    assert_eq!(table(&session)?, 0);
    session.empty()
}

/// Runs `workload` with the allocation after `allowed` failing. Returns whether it came to that.
fn starve(workload: &Workload, allowed: usize) -> Result<bool> {
    let start = workload.start()?;
    let mut session = Session::mount(Device::new(start.image.image), 1, start.model, start.tag)?;
    fail_allocation(Some(allowed));
    for op in workload.script.parse::<Script>()?.0 {
        match session.call(&op.action) {
            Err(error) if error.downcast_ref() == Some(&Error::NoMemory) => break,
            result => result?,
        }
    }
    let failed = !fail_allocation(None);
    session.verify()?;
    session.empty().map(|()| failed)
}

#[test]
fn a_call_that_finds_no_memory_changes_nothing() -> Result<()> {
    let mut failures = 0;
    let calls = families::CALLS
        .iter()
        .filter(|call| !call.starts_with("remount"));
    for call in calls.chain(&["grow 2m"]) {
        let workload = Workload::new(POOL, families::TREE, format!("{call}; sync"));
        for allowed in 0.. {
            let context = || format!("{call}, after {allowed} allocations");
            if !starve(&workload, allowed).with_context(context)? {
                break;
            }
            failures += 1;
        }
    }
    assert!(failures > families::CALLS.len());
    Ok(())
}

#[test]
fn a_mount_that_finds_no_memory_can_be_tried_again() -> Result<()> {
    let first = session(POOL, &format!("{}; create #t; sync", families::TREE))?;
    for allowed in 0.. {
        let cut = Device::new(first.device.image());
        fail_allocation(Some(allowed));
        let error = Driver::mount(&cut, 1, false).err();
        if fail_allocation(None) {
            assert_eq!((error, allowed > 0), (None, true));
            break;
        }
        assert!(matches!(error, None | Some(Error::NoMemory)), "{error:?}");
        let mut next = Session::mount(cut, 1, first.model.clone(), first.tag)?;
        next.model.open.clear();
        next.verify()?;
        next.empty()?;
    }
    Ok(())
}
