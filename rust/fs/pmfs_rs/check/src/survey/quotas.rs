// SPDX-License-Identifier: GPL-2.0

//! The table of quotas, against the use that the inodes add up to.

use std::collections::BTreeMap;

use pmfs_core::format::inode::Root;
use pmfs_core::format::quota::{self, Charge, Key, Place, MAX_VALUE, RECORDS, USED, WORDS};
use pmfs_core::format::slot::{Form, FANOUT};
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::Host;
use pmfs_core::{Media, Offset, PageIndex, Quota, QuotaKind};

use super::{mismatch, NodeId, Subject, Survey};
use crate::{Mismatch, Problem};

/// The records of each page of a table.
pub(crate) type Pages = BTreeMap<PageIndex, Vec<(Key, Quota)>>;

/// A table as it should be.
#[derive(Default)]
pub(crate) struct Table {
    pub(crate) pages: Pages,
    /// Where each page that the device has starts.
    pub(crate) starts: BTreeMap<PageIndex, Offset>,
    /// The device has a file for it, whose pages can be written in place.
    pub(crate) can_be_kept: bool,
    /// The page and the number of each key's record.
    places: BTreeMap<Key, (PageIndex, usize)>,
    faults: Vec<(Problem, Offset, Option<Mismatch>)>,
}

const USE_NAMES: [[&str; 2]; 3] = [
    ["a user's space", "a user's count of inodes"],
    ["a group's space", "a group's count of inodes"],
    ["a project's space", "a project's count of inodes"],
];

impl Table {
    /// Whether it has all the pages that it needs.
    pub(crate) fn fits_in_place(&self) -> bool {
        self.can_be_kept && self.pages.keys().eq(self.starts.keys())
    }

    fn page(&mut self, index: PageIndex) -> &mut Vec<(Key, Quota)> {
        self.pages
            .entry(index)
            .or_insert_with(|| vec![Default::default(); RECORDS as usize])
    }

    /// The record of `key`, which is made in the first free place on its path if it has none.
    fn record(&mut self, superblock: &Superblock, key: Key) -> Option<&mut Quota> {
        let known = self.places.get(&key).copied();
        let (index, number) = known.or_else(|| {
            key.path::<Host>(superblock).find_map(|index| {
                let free = self
                    .page(index)
                    .iter()
                    .position(|(key, _)| *key == Key::FREE);
                free.map(|number| (index, number))
            })
        })?;
        self.places.insert(key, (index, number));
        let record = &mut self.page(index)[number];
        record.0 = key;
        Some(&mut record.1)
    }
}

impl<M: Media> Survey<'_, M> {
    /// The node of the table, if that is one.
    pub(super) fn quota_node(&self) -> Option<NodeId> {
        let id = self.node_of(self.reader.superblock.quota_table()?)?;
        (self.nodes[id].names == 0 && self.contents(id, &self.raw_inode(id)).can_hold_quotas())
            .then_some(id)
    }

    fn count_use(&self) -> BTreeMap<Key, [u64; 2]> {
        let mut uses = BTreeMap::<Key, [u64; 2]>::new();
        for id in self.in_order(|_| true) {
            let inode = self.contents(id, &self.raw_inode(id));
            let xattrs = (!inode.xattrs.is_none()).then(|| self.reader.xattrs(inode.xattrs));
            let bytes = xattrs.flatten().map_or(0, |it| it.bytes.len() as u32);
            if let Some(Charge { keys, amounts }) = Charge::of(&inode, bytes) {
                for key in keys {
                    let sums = uses.entry(key).or_default();
                    *sums = [0, 1].map(|it| (sums[it] + amounts[it]).min(MAX_VALUE));
                }
            }
        }
        uses
    }

    /// Notes the pages below `top` in the consistent view, from page `first` of the table on. It fails at damage,
    /// or once it has met more than are `left`.
    fn find_pages(
        &self,
        top: Root,
        first: PageIndex,
        left: &mut u64,
        table: &mut Table,
    ) -> Option<()> {
        let target = |at| {
            Some(
                self.reader
                    .decode(at, self.reader.word(at))?
                    .target(u64::MAX),
            )
        };
        let mut run = top.run();
        *left = left.checked_sub(run.count)?;
        if top.form.is(Form::UNWRITTEN) || !self.reader.in_pool(top.page.start()) {
            return None;
        } else if top.form.is(Form::FOLDED) {
            (run.page, run.count) = (target(top.page.start())??.0, FANOUT);
            *left = left.checked_sub(FANOUT)?;
        } else if let Some(level) = top.height.checked_sub(1) {
            for (number, at) in (0..).zip(top.page.start().words(FANOUT)) {
                if let Some((page, form)) = target(at)? {
                    let below = Root {
                        form,
                        ..Root::new(page, level)
                    };
                    self.find_pages(below, first + number * Root::span(level), left, table)?;
                }
            }
            return Some(());
        }
        for skip in 0..run.count {
            let start = Some((run.page + skip).start()).filter(|&at| self.reader.in_pool(at))?;
            table.starts.insert(first + skip, start);
        }
        Some(())
    }

    /// What can be believed of the table on the device.
    fn read_quotas(&self, table: &mut Table) {
        let superblock = self.reader.superblock;
        let Some(ino) = superblock.quota_table() else {
            return;
        };
        let walked = self.quota_node().and_then(|id| {
            let inode = self.contents(id, &self.raw_inode(id));
            self.find_pages(inode.root, PageIndex(0), &mut { inode.pages }, table)
        });
        let is_attached = |&index: &PageIndex| {
            quota::parent(index).is_none_or(|it| table.starts.contains_key(&it))
        };
        table.can_be_kept = walked.is_some();
        if walked.is_none() || table.starts.is_empty() || !table.starts.keys().all(is_attached) {
            table
                .faults
                .push((Problem::QuotaLimits, ino.offset(), None));
        }
        for (index, start) in table.starts.clone() {
            if table.can_be_kept {
                for index in std::iter::successors(Some(index), |&it| quota::parent(it)) {
                    table.page(index);
                }
            }
            for (number, place) in Place::of_records(index, start).enumerate() {
                let (key, quota) = self.read_record(table, (index, place));
                if key == Key::FREE {
                    continue;
                } else if table.can_be_kept {
                    table.places.insert(key, (index, number));
                }
                table
                    .record(&superblock, key)
                    .into_iter()
                    .for_each(|it| *it = quota);
            }
        }
    }

    /// A damaged word is taken for 0.
    fn read_record(&self, table: &mut Table, (index, place): (PageIndex, Place)) -> (Key, Quota) {
        let mut problem = None;
        let (key, quota) = quota::decode(std::array::from_fn::<_, WORDS, _>(|word| {
            let place = place.word(word as u64);
            let value = place.unseal(self.reader.salt, self.reader.word(place.at));
            if value.is_none() {
                let is_use = USED.contains(&(word as u64));
                problem = problem.max(Some(if is_use {
                    Problem::QuotaUse
                } else {
                    Problem::QuotaLimits
                }));
            }
            value.unwrap_or(0)
        }));
        let is_sound = match key {
            Key::FREE => quota.iter().all(|it| it.used == 0),
            _ => {
                key.is_possible()
                    && !table.places.contains_key(&key)
                    && key
                        .path::<Host>(&self.reader.superblock)
                        .any(|it| it == index)
            }
        };
        let problem = if is_sound {
            problem
        } else {
            Some(Problem::QuotaLimits)
        };
        // A bad sector holds several.
        if let Some(problem) = problem.filter(|&it| {
            table
                .faults
                .last()
                .is_none_or(|last| (last.0, last.1.page()) != (it, place.at.page()))
        }) {
            table.faults.push((problem, place.at, None));
        }
        if is_sound {
            (key, quota)
        } else {
            Default::default()
        }
    }

    /// The table with the limits that it has, if there is one, and the use that the walk has found.
    pub(crate) fn right_quotas(&self) -> Table {
        let (mut table, mut uses, superblock) =
            (Table::default(), self.count_use(), self.reader.superblock);
        self.read_quotas(&mut table);
        for &key in table.places.keys() {
            uses.entry(key).or_default();
        }
        let at = superblock.quota_table().unwrap_or_default().offset();
        for (key, right) in uses {
            let Some(quota) = table.record(&superblock, key) else {
                continue;
            };
            let stored = [0, 1].map(|it| std::mem::replace(&mut quota[it].used, right[it]));
            let names = USE_NAMES[key.id().map_or(QuotaKind::User, |(kind, _)| kind) as usize];
            for it in (0..2).filter(|&it| stored[it] != right[it]) {
                table.faults.push((
                    Problem::QuotaUse,
                    at,
                    Some(mismatch(names[it], stored[it], right[it])),
                ));
            }
        }
        table
    }

    /// Until recovery the use may be that of either side of a batch.
    pub(super) fn check_quotas(&mut self) {
        if !self.is_recovered() || self.reader.superblock.quota_table().is_none() {
            return;
        }
        let is_sound = self.is_clean();
        let faults = self.right_quotas().faults;
        // Other damage upsets the use, and a repair counts that again in any case.
        let counts = is_sound && faults.iter().all(|(_, _, numbers)| numbers.is_some());
        for (problem, at, numbers) in faults.into_iter().filter(|it| counts || it.2.is_none()) {
            self.note(problem, at, Subject::Device).mismatch = numbers;
        }
    }
}
