// SPDX-License-Identifier: GPL-2.0

//! Reads a directory's list and index, and finds its entries again when the list is broken.

use pmfs_core::format::entry::{self, Entry, KEYS_PER_HASH, LATEST, SENTINELS_PER_PAGE};
use pmfs_core::format::marks::{Class, Mark};
use pmfs_core::{Ino, Kind, Media, Offset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::map::Map;
use super::{NodeId, Subject, Survey};
use crate::Problem;

/// A whole entry whose target has yet to be looked at.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub(super) key: u64,
    pub(super) at: Offset,
    pub(super) ino: Ino,
    pub(super) kind: Kind,
    pub(super) class: Class,
    /// The list did not lead to it.
    pub(super) salvaged: bool,
}

/// What a directory's list holds.
#[derive(Default)]
pub(super) struct List {
    pub(super) names: Vec<Name>,
    pub(super) broken: bool,
    /// The sentinels that are where the table says.
    indexed: u32,
}

/// Where `table` puts sentinel `number`.
fn sentinel_at(table: &Map, number: u32) -> Option<Offset> {
    let (index, skip) = entry::sentinel_place(number);
    let found = table.leaves.binary_search_by_key(&index, |leaf| leaf.0);
    Some(table.leaves[found.ok()?].1.start() + skip)
}

impl<M: Media> Survey<'_, M> {
    fn member(&self, dir: NodeId, at: Offset) -> Option<Entry> {
        let entry = self.reader.entry(at);
        entry.filter(|entry| entry.header.dir.get() == self.nodes[dir].ino.0)
    }

    /// `entry` as a name, if a directory can hold it.
    fn as_name(&self, at: Offset, entry: &Entry, salvaged: bool) -> Option<Name> {
        let (name, key) = (entry.name(), entry.header.key.get());
        let (ino, kind) = entry.target()?;
        let hash = self.hash(name);
        let legal = !matches!(name, b"" | b"." | b"..") && !name.iter().any(|b| b"/\0".contains(b));
        (legal && key % 2 == 1 && key - key % KEYS_PER_HASH == hash).then(|| Name {
            key,
            at,
            ino,
            kind,
            class: entry::class_for(name.len()),
            salvaged,
        })
    }

    /// Follows the list of `dir` as far as it is sound. It ends, because keys must rise, except
    /// that a name being replaced is there twice.
    pub(super) fn follow_list(&mut self, dir: NodeId, table: &Map, sentinels: u32) -> List {
        let (mut list, subject) = (List::default(), Subject::Inode(dir));
        let mut at = self.nodes[dir].ino.offset();
        let (mut last_key, mut may_repeat) = (0, false);
        let damage = loop {
            self.check_latest_link(dir, at, self.reader.word(at + LATEST));
            at = match self.reader.sealed(at) {
                Some(0) => break None,
                Some(line) => Offset::of_line(line),
                None => break Some(Problem::Chain),
            };
            let Some(entry) = self.member(dir, at) else {
                // If a name went with it, its inode turns up without one.
                break Some(Problem::Chain);
            };
            let (key, is_name) = (entry.header.key.get(), !entry.name().is_empty());
            if key < last_key || key == last_key && !(may_repeat && is_name) {
                break Some(Problem::Chain);
            }
            (may_repeat, last_key) = (key != last_key, key);
            if !is_name {
                self.check_sentinel(dir, at, &entry, (table, sentinels), &mut list);
            } else if let Some(name) = self.as_name(at, &entry, false) {
                list.names.push(name);
            } else {
                self.note(Problem::Entry, at, Subject::Name(dir, at));
                list.broken = true;
            }
        };
        let damage = damage.or_else(|| {
            (list.indexed != sentinels).then(|| self.judge_table(dir, table, sentinels))
        });
        if let Some(problem) = damage {
            self.note(problem, at, subject);
            list.broken = true;
        }
        list
    }

    fn check_sentinel(
        &mut self,
        dir: NodeId,
        at: Offset,
        entry: &Entry,
        (table, sentinels): (&Map, u32),
        list: &mut List,
    ) {
        let key = entry.header.key.get();
        let number = ((key >> 31) as u32).reverse_bits();
        let problem = match sentinel_at(table, number) {
            _ if key != entry::sentinel_key(number) || entry.header.kind != 0 => Problem::Index,
            Some(place) if place == at && number <= sentinels => return list.indexed += 1,
            Some(place) if place == at => Problem::IndexLag,
            None if self.reader.mark(at.page()) == Some(Mark::Whole) => Problem::IndexLag,
            _ => Problem::Index,
        };
        // One finding stands for the index, which is rebuilt as a whole.
        if !list.broken || problem == Problem::Index && !self.is_recovered() {
            self.note(problem, at, Subject::Inode(dir));
        }
        list.broken = true;
    }

    /// Judges a table with sentinels that the list lacks: a power cut can leave those, but never
    /// one that is not initialised.
    fn judge_table(&self, dir: NodeId, table: &Map, sentinels: u32) -> Problem {
        let numbers = table.leaves.iter().flat_map(|(index, _)| {
            index.0 * SENTINELS_PER_PAGE..(index.0 + 1) * SENTINELS_PER_PAGE
        });
        let mut numbers = numbers.filter(|number| (1..=sentinels.into()).contains(number));
        let initialised = numbers.all(|number| {
            let entry = sentinel_at(table, number as u32).and_then(|at| self.member(dir, at));
            entry.is_some_and(|e| e.header.key.get() == entry::sentinel_key(number as u32))
        });
        match initialised {
            true => Problem::IndexLag,
            false => Problem::Index,
        }
    }

    fn index_marked_entries(&self) -> FxHashMap<Ino, Vec<Offset>> {
        let mut by_directory = FxHashMap::<Ino, Vec<Offset>>::default();
        self.reader.each_marked_cell(Class::holds_entries, |at| {
            if let Some(entry) = self.reader.entry(at) {
                let dir = Ino(entry.header.dir.get());
                by_directory.entry(dir).or_default().push(at);
            }
        });
        by_directory
    }

    /// Adds the names that say they are in `dir` and are marked used, and all that their links
    /// lead to, in case a mark is damaged too.
    pub(super) fn salvage(&mut self, dir: NodeId, names: &mut Vec<Name>) {
        let mut marked =
            (self.marked_entries.take()).unwrap_or_else(|| self.index_marked_entries());
        let mut starts = marked.remove(&self.nodes[dir].ino).unwrap_or_default();
        self.marked_entries = Some(marked);

        let mut seen: FxHashSet<Offset> = names.iter().map(|name| name.at).collect();
        while let Some(at) = starts.pop() {
            if let Some(entry) = seen.insert(at).then(|| self.member(dir, at)).flatten() {
                names.extend(self.as_name(at, &entry, true));
                starts.extend(self.reader.sealed(at).map(Offset::of_line));
            }
        }
        // Stable, so that of two entries for one name the listed one stays first.
        names.sort_by_key(|name| name.key);
    }
}
