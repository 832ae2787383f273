// SPDX-License-Identifier: GPL-2.0

//! What a repair owes to the files: it opens none, hides no change, and mixes no bytes.

use std::collections::BTreeMap;

use pmfs_check::Report;
use pmfs_core::device::{read, Decode as _};
use pmfs_core::format::layout::PAGE;
use pmfs_core::host::Host;
use pmfs_core::{recovery, Ino, Offset};

use crate::census::{Census, File};
use crate::image::Image;
use crate::rights::{rights, Right};

/// The files before and after a repair, and what it said.
pub struct Verdict<'a> {
    /// What a mount showed of the damaged image.
    pub damaged: &'a Census,
    /// What it shows now.
    pub repaired: &'a Census,
    /// The report of each run of fsck.
    pub reports: &'a [Report],
}

impl Verdict<'_> {
    fn describe(&self, census: &Census, ino: Ino) -> String {
        let reports: Vec<_> = self.reports.iter().map(Report::to_string).collect();
        let path = census.paths[&ino][0].escape_ascii();
        format!("{path} (inode {})\n{}", ino.0, reports.join("\nthen\n"))
    }

    fn is_listed(&self, census: &Census, ino: Ino) -> bool {
        let mut listed = self.reports.iter().flat_map(Report::touched);
        // A directory that has lost its name is listed by its new one.
        let moved = census.files[&ino].names.iter().filter_map(|(dir, name)| {
            Some([self.repaired.paths.get(dir)?.first()?, &b"/"[..], name].concat())
        });
        let paths = Vec::from_iter(moved.chain(census.paths[&ino].iter().cloned()));
        let is_its = |path: &Vec<u8>| paths.contains(path);
        listed.any(|it| it.ino == Some(ino) || it.path.as_ref().is_some_and(is_its))
    }

    /// No file allows what it did not in `sound`. Damage that passes every check is beyond fsck,
    /// so what the damaged image allowed is excused.
    pub fn assert_none_is_more_open(&self, sound: &Census) {
        for &ino in self.repaired.files.keys() {
            let mut gained = rights(self.repaired, ino);
            let kind = |census: &Census| census.files.get(&ino).map(|it| it.contents.kind);
            if kind(sound) != kind(self.repaired) {
                // It is new, back from the dead or forged into another type: it had no flags.
                gained.retain(|right| !matches!(right, Right::Append | Right::Replace));
            }
            let had = &rights(sound, ino) | &rights(self.damaged, ino);
            let gained = &gained - &had;
            assert!(
                gained.is_empty(),
                "a repair grants {gained:?} on {}",
                self.describe(self.repaired, ino)
            );
        }
    }

    /// Each file of `sound` is as it was, or as the damage left it, or is on the list.
    pub fn assert_every_change_is_listed(&self, sound: &Census) {
        for (&ino, file) in &sound.files {
            // A repair may make lost+found in the cell of an inode that is gone.
            let is_lost_found = |census: &Census| {
                census
                    .paths
                    .get(&ino)
                    .is_some_and(|it| it == &[b"/lost+found"])
            };
            let is_new = is_lost_found(self.repaired)
                && !is_lost_found(sound)
                && !is_lost_found(self.damaged);
            let now = self.repaired.files.get(&ino).filter(|_| !is_new);
            let is_untouched =
                now == Some(file) || now.is_some() && now == self.damaged.files.get(&ino);
            // If neither a name nor the inode is left, or a name was forged into another, only a
            // directory can be listed for it.
            let is_all_else_kept = |now: &File| {
                let dirs = |file: &File| Vec::from_iter(file.names.iter().map(|name| name.0));
                (&now.contents, dirs(now)) == (&file.contents, dirs(file))
            };
            let is_covered =
                || now.is_none_or(is_all_else_kept) && self.is_below_a_listed(sound, ino);
            assert!(
                is_untouched || self.is_listed(sound, ino) || is_covered(),
                "the list lacks {}",
                self.describe(sound, ino)
            );
        }
    }

    fn is_below_a_listed(&self, sound: &Census, ino: Ino) -> bool {
        sound.files[&ino].names.iter().any(|&(dir, _)| {
            let is_gone = !self.repaired.files.contains_key(&dir);
            self.is_listed(sound, dir) || is_gone && self.is_below_a_listed(sound, dir)
        })
    }

    /// Of two files that showed one page, each is listed, and has a hole or zeros there, unless both are clones.
    pub fn assert_shared_pages_go_to_neither(&self, image: &Image) {
        // A page, or the smallest cell.
        let is_zeros = |at: Offset| {
            (0..if at.in_page() == 0 { PAGE } else { 128 })
                .step_by(8)
                .all(|skip| read(image, at + skip) == Ok(0u64))
        };
        let mut users = BTreeMap::<Offset, Vec<(Ino, u64)>>::new();
        for (&ino, file) in &self.damaged.files {
            // A file that is gone, name and all, holds nothing that a repair could weigh.
            if self.repaired.files.contains_key(&ino) {
                for (&index, &page) in &file.pages {
                    users.entry(page).or_default().push((ino, index));
                }
            }
        }
        users.retain(|_, users| users.iter().any(|user| user.0 != users[0].0));
        let device = recovery::open::<_, Host>(image, true).expect("a repaired image");
        let shares = |ino| {
            device
                .inode(ino)
                .is_ok_and(|it| it.is_some_and(|it| it.inode.features.shares()))
        };
        users.retain(|_, users| !users.iter().all(|user| shares(user.0)));
        for &(ino, index) in users.values().flatten() {
            let kept = self.repaired.files[&ino].pages.get(&index);
            assert!(
                self.is_listed(self.damaged, ino) && kept.is_none_or(|&page| is_zeros(page)),
                "page {index} was shared, and is kept by or not listed for {}\nusers: {users:?}",
                self.describe(self.damaged, ino)
            );
        }
    }
}
