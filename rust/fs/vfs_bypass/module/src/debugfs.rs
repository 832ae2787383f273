// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/vfs_bypass/`.

use crate::policy::{Policy, Switch};
use core::fmt::{Display, Formatter};
use kernel::debugfs::{Reader, Scope, Writer};
use kernel::{fmt, prelude::*, sync::Arc, uaccess::UserSliceReader};
use kernel_ext::lookup_hook::COUNTERS;

/// Creates the directory, which lasts as long as the result.
pub(crate) fn create(policy: Arc<Policy>) -> Result<Pin<KBox<Scope<Arc<Policy>>>>> {
    let directory = Scope::dir(policy, c"vfs_bypass", |policy, dir| {
        dir.read_callback_file(c"counters", policy, &|_, out| show_counters(out));
        dir.read_callback_file(c"pivots", policy, &|policy, out| show_pivots(policy, out));
        dir.read_write_file(c"staged", &policy.staged);
        dir.read_write_file(c"bypass", &policy.bypass);
    });
    KBox::pin_init(directory, GFP_KERNEL)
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

impl Writer for Switch {
    fn write(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", u8::from(self.is_on()))
    }
}

impl Reader for Switch {
    fn read_from_slice(&self, input: &mut UserSliceReader) -> Result {
        let mut buffer = [0; 8];
        let text = buffer.get_mut(..input.len()).ok_or(EINVAL)?;
        input.read_slice(text)?;
        self.set(kernel::str::kstrtobool_bytes(text)?);
        Ok(())
    }
}
