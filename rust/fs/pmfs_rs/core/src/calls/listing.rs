// SPDX-License-Identifier: GPL-2.0

//! Lists a directory. After the first step it holds no lock, and goes by the version, as a [peek](super::peek) does.

use super::context::{apart, Calls};
use crate::base::{DirEntry, Ino, Kind, Media, Platform, Result};
use crate::device::Decode;
use crate::format::entry::Entry;
use crate::latest::{CachedInode, Handle};
use crate::structures::directory::{Gap, List};

/// A cookie past that of any name.
const NO_MORE: u64 = i64::MAX as u64;

/// Lists from the member with `key`, which `entry` holds, while `dir` keeps its `version`. Returns where to go on.
#[inline(always)]
fn list_on(
    list: List<'_, impl Decode>,
    (dir, version): (&CachedInode, u64),
    (mut key, (mut target, mut gap)): (u64, (Option<(Ino, Kind)>, Gap)),
    entry: &mut Entry,
    emit: &mut impl FnMut(DirEntry<'_>) -> bool,
) -> u64 {
    loop {
        if let Some((ino, kind)) = target {
            let (name, cookie) = (entry.name(), key);
            if !emit(DirEntry {
                name,
                ino,
                kind,
                cookie,
            }) {
                return NO_MORE;
            } else if !list.device.is_current() {
                return key.wrapping_add(1);
            }
        }
        if gap.is_end() {
            return NO_MORE;
        }
        // If an error is real, the first step of the next round meets it again.
        match list.step(&gap, entry) {
            Ok(step) if dir.unchanged(version) => (key, (target, gap)) = (gap.next_key, step),
            _ => return key.wrapping_add(1),
        }
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Gives `emit` the names whose cookies are at least `from`, in order, while it returns true.
    /// No lock is held during `emit`. A name that is not touched meanwhile comes exactly once.
    #[inline]
    pub fn read_dir(
        &self,
        dir: &Handle<P>,
        mut from: u64,
        mut emit: impl FnMut(DirEntry<'_>) -> bool,
    ) -> Result {
        self.begin_read()?;
        let (dir, reader) = (dir.directory()?, self.latest.reader());
        let mut entry = Entry::blank();
        while from < NO_MORE {
            let state = dir.read();
            let (list, version) = (state.list(reader, dir.ino), dir.version());
            let gap = list.resume(from)?;
            if gap.is_end() {
                return Ok(());
            }
            // The first step keeps the lock, so that changes cannot hold a listing still.
            let step = list.step(&gap, &mut entry)?;
            drop(state);
            let (first, dir) = ((gap.next_key, step), (&**dir, version));
            from = match &reader.glimpse() {
                Some(glimpse) => list_on(list.through(glimpse), dir, first, &mut entry, &mut emit),
                None => apart(|| list_on(list, dir, first, &mut entry, &mut emit)),
            };
        }
        Ok(())
    }
}
