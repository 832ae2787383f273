// SPDX-License-Identifier: GPL-2.0

//! That the workloads for coffers and loans get to where they are meant to.

use anyhow::Result;
use pmfs_core::format::call_log::{FULL, ROOM};
use pmfs_explorer::families;
use pmfs_explorer::session::Session;
use pmfs_explorer::sim::shared::{Shared, Sharing};
use pmfs_explorer::sim::Access;

#[test]
fn a_long_loan_fills_its_ring_and_wraps_it() -> Result<()> {
    let workload = &families::long_loans()[0];
    let (mut shared, mut longest, mut last_end) = (Shared::default(), 0, 0);
    for event in workload.record(&workload.start()?)?.trace {
        let Access::Share(sharing) = event.access else {
            continue;
        };
        shared.apply(&sharing);
        if let Sharing::End(end) = sharing {
            (longest, last_end) = (longest.max(shared.notes().len()), end);
        }
    }
    assert!(
        longest as u64 >= FULL && last_end > ROOM as u64,
        "{longest}, {last_end}"
    );
    Ok(())
}

#[test]
fn coffers_gain_and_shed_chunks_and_one_passes_its_first_gib() -> Result<()> {
    let (mut gains, mut sheds, mut highest) = (0, 0, 0);
    for workload in families::coffers() {
        let mut session = Session::in_fresh_coffer(workload.pool, 1)?;
        session.run(&workload.setup.parse()?)?;
        session.run(&"remount 1".parse()?)?;
        let device = session.device.clone();
        let chunks = || device.coffer().expect("a coffer").chunks();
        let mut has_shed = false;
        for op in workload.script.split(';') {
            let before = chunks()?.len();
            session.run(&op.parse()?)?;
            let after = chunks()?;
            gains += usize::from(after.len() > before);
            has_shed |= after.len() < before;
            highest = after.iter().fold(highest, |highest, it| highest.max(it.0));
        }
        assert_eq!(
            has_shed,
            workload.script.contains("shed"),
            "{}",
            workload.script
        );
        sheds += usize::from(has_shed);
    }
    assert!(
        gains > 0 && sheds > 0 && highest >= 512,
        "{gains}, {sheds}, {highest}"
    );
    Ok(())
}
