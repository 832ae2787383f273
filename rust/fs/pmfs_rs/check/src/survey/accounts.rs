// SPDX-License-Identifier: GPL-2.0

//! The superblock, its state, and the allocation marks.

use pmfs_core::device::Age;
use pmfs_core::format::layout::{self, state, FIRST_POOL_PAGE, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::{cells_check, Mark};
use pmfs_core::format::superblock::{Superblock, SIGNATURE};
use pmfs_core::format::word::{epoch_of, MAX_MOUNTS};
use pmfs_core::{Media, Offset};

use super::{mismatch, Subject, Survey};
use crate::Problem;

/// What is wrong with a page that is marked `stored`, where the walk found `right`. They come
/// with the page's first word and with its used cells.
fn judge(stored: (Option<Mark>, u64), right: (Mark, u64)) -> Option<Problem> {
    match (stored.0, right.0) {
        (Some(mark), Mark::Free | Mark::Whole | Mark::Shared(_)) if mark == right.0 => None,
        (Some(mark @ Mark::Shared(_)), Mark::Whole | Mark::Shared(_))
            if mark.owners() > right.0.owners() =>
        {
            Some(Problem::Leak)
        }
        (None, Mark::Free) => Some(Problem::Mark),
        (Some(_), Mark::Free) => Some(Problem::Leak),
        (Some(mark @ Mark::Cells { class, .. }), Mark::Cells { class: wanted, .. })
            if class == wanted && right.1 & !stored.1 == 0 =>
        {
            match class.used(stored.1) {
                Some(used) if used == right.1 => (mark != right.0).then_some(Problem::FullBit),
                Some(_) => Some(Problem::Leak),
                None => Some(Problem::Unmarked),
            }
        }
        _ => Some(Problem::Unmarked),
    }
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn check_superblock(&mut self) {
        for (at, problem) in [
            (SUPERBLOCK, Problem::Superblock),
            (REPLICA, Problem::Replica),
        ] {
            if self.reader.get::<Superblock>(at) != self.reader.superblock {
                self.note(problem, at, Subject::Device);
            }
        }
        // A count that has reached its end starts again, like a damaged one.
        let (mounts, age) = (
            self.reader
                .sealed(state::MOUNTS)
                .filter(|&n| n < MAX_MOUNTS),
            self.reader.age,
        );
        self.epoch = mounts.map(|n| if age == Age::Version1 { n } else { epoch_of(n) });
        if age != Age::Version1 && self.reader.word(layout::SIGNATURE) != SIGNATURE {
            self.note(Problem::Signature, layout::SIGNATURE, Subject::Device);
            self.words.push((layout::SIGNATURE, SIGNATURE));
        }
        if age == Age::Upgrading {
            let reached = self.reader.sealed(state::UPGRADE);
            if reached.is_none() {
                self.note(Problem::State, state::UPGRADE, Subject::Device);
            }
            // Zeros pass for holes everywhere until it ends, also where it has been.
            if reached != Some(FIRST_POOL_PAGE.chunk()) {
                self.reseal(state::UPGRADE, FIRST_POOL_PAGE.chunk());
            }
        }
        if self.reader.sealed(state::IN_USE).is_none_or(|n| n > 1) {
            self.note(Problem::State, state::IN_USE, Subject::Device);
            self.reseal(state::IN_USE, 0);
        }
    }

    /// Whether the word at `at`, which is tagged with `epoch`, can stay. If not, it must be
    /// `instead`, or a later mount would take it for its own.
    pub(super) fn check_epoch(&mut self, at: Offset, epoch: u64, instead: u64, subject: Subject) {
        self.latest_epoch_seen = self.latest_epoch_seen.max(epoch);
        match self.epoch {
            Some(last) if epoch <= last => return,
            Some(_) => self.note_run(Problem::Epoch, at, 8, subject),
            None => {}
        }
        self.words.push((at, instead));
    }

    pub(super) fn check_accounts(&mut self) {
        let mut wrong = Vec::new();
        self.reader.each_mark(|page, byte| {
            let right = self.space.mark(page);
            let word = match right.0 {
                Mark::Cells { .. } => self.reader.word(page.start()),
                _ => 0,
            };
            let fails_its_check = || {
                right.1 != 0
                    && self.reader.age == Age::Current
                    && self.reader.word(page.start() + 8)
                        != cells_check(self.reader.salt, page, word)
            };
            let problem = judge((Mark::decode(byte), word), right);
            let problem = problem.or_else(|| fails_its_check().then_some(Problem::MarkCheck));
            wrong.extend(problem.map(|problem| (page, problem)));
        });
        for (page, problem) in wrong {
            self.note_run(problem, page.start(), PAGE, Subject::Device);
        }

        for (at, _) in Vec::from_iter(self.reader.wrong_sums()) {
            self.note_run(Problem::MarkCheck, at, 8, Subject::Device);
        }
        for (at, field, right) in [
            (
                self.reader.superblock.used_pages_at(),
                "used pages",
                self.space.used_pages(),
            ),
            (state::INODES, "inodes", self.nodes.len() as u64),
        ] {
            match self.reader.sealed(at) {
                Some(stored) => {
                    let numbers = mismatch(field, stored, right);
                    self.compare(Problem::Total, at, Subject::Device, numbers);
                }
                None => _ = self.note(Problem::State, at, Subject::Device),
            }
        }
        if self.epoch.is_none() {
            let stored = self.reader.sealed(state::MOUNTS);
            let problem = stored.map_or(Problem::State, |_| Problem::EpochsSpent);
            self.note(problem, state::MOUNTS, Subject::Device);
            self.reseal(state::MOUNTS, self.latest_epoch_seen % (MAX_MOUNTS / 2) + 1);
        }
    }
}
