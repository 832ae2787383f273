// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/vfs_bypass/`.

use crate::policy::{Policy, Switch};
use core::fmt::{Display, Formatter};
use kernel::{fmt, prelude::*, sync::Arc};
use kernel_ext::lookup_hook::{Controls, COUNTERS};

/// Creates the directory, which lasts as long as the result.
pub(crate) fn create(policy: Arc<Policy>) -> Result<Controls<Policy>> {
    let mut files = Controls::new(c"vfs_bypass", policy);
    files.add(c"counters", |_, out| show_counters(out), None)?;
    files.add(c"pivots", show_pivots, None)?;
    files.add(
        c"staged",
        |policy, out| show_switch(&policy.staged, out),
        Some(|policy, on| policy.staged.set(on)),
    )?;
    files.add(
        c"bypass",
        |policy, out| show_switch(&policy.bypass, out),
        Some(|policy, on| policy.bypass.set(on)),
    )?;
    Ok(files)
}

fn show_switch(switch: &Switch, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "{}", u8::from(switch.is_on()))
}

fn show_counters(out: &mut Formatter<'_>) -> fmt::Result {
    COUNTERS
        .iter()
        .try_for_each(|counter| writeln!(out, "{} {}", counter.name, counter.read()))
}

fn show_pivots(policy: &Policy, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "heat\tlevels\tstate\tanchor\tdirectories")?;
    let candidates = policy.ranking.candidates.lock();
    for member in candidates.members() {
        let chain = &member.pivot.0;
        // An anchor is only an address, so number it by the first row that has it.
        let anchors = candidates.members().map(|it| it.pivot.0.anchor());
        let anchor = anchors.take_while(|&it| it != chain.anchor()).count();
        writeln!(
            out,
            "{}\t{}\t{}\t{anchor}\t{}",
            member.heat.at(policy.version()),
            chain.levels(),
            if chain.usable() { "usable" } else { "stale" },
            Escaped(chain.text()),
        )?;
    }
    Ok(())
}

/// Shows a user's bytes as printable ASCII.
pub(crate) struct Escaped<'a>(pub(crate) &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}
