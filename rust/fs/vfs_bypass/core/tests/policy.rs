// SPDX-License-Identifier: GPL-2.0

//! The pool against a brute-force longest match, and the rules of heat, admission and back-off.

#![forbid(unsafe_code)]

use proptest::prelude::*;
use std::{cell::Cell, num::NonZeroU8, rc::Rc, sync::atomic::AtomicU32};
use vfs_bypass_core::backoff::{Spared, LONGEST_REST, SPARED_SLOTS, WINDOW};
use vfs_bypass_core::candidates::{heat_to_beat, Candidate, Candidates, Outcome, ADMISSION_HEAT};
use vfs_bypass_core::heat::{HeatTable, Key, Slot, Version};
use vfs_bypass_core::peeks::{Peeks, Shortcut};
use vfs_bypass_core::pool::{arrange, search, Entry, Probe};
use vfs_bypass_core::repeats::{Repeats, PATIENCE, SLOTS};
use vfs_bypass_core::{Anchor, Pivot};

const NOW: Version = Version(1);
const NEXT: Version = Version(2);

/// A pivot or a path. Clones share `broken`.
#[derive(Clone, Debug)]
struct Path {
    anchor: Anchor,
    text: Vec<u8>,
    broken: Rc<Cell<bool>>,
}

impl Path {
    fn new(anchor: usize, text: impl Into<Vec<u8>>) -> Self {
        Self {
            anchor: Anchor(anchor),
            text: text.into(),
            broken: Rc::default(),
        }
    }

    fn key(&self) -> Key {
        Key::new(self.anchor, &self.text)
    }

    fn shared_with(&self, other: &Path) -> u32 {
        let pairs = self.text.iter().zip(&other.text);
        pairs.take_while(|(a, b)| a == b).count() as u32
    }
}

impl Pivot for Path {
    fn anchor(&self) -> Anchor {
        self.anchor
    }

    fn text(&self) -> &[u8] {
        &self.text
    }

    fn usable(&self) -> bool {
        !self.broken.get()
    }
}

/// Stands in for the kernel, and fails on any offer that the kernel would have to reject.
struct Walk<'a> {
    path: &'a Path,
    matched: u32,
}

impl Probe<Path> for Walk<'_> {
    fn anchor(&self) -> Anchor {
        self.path.anchor
    }

    fn next_byte(&self) -> u8 {
        *self.path.text.get(self.matched as usize).unwrap_or(&0)
    }

    fn offer(&mut self, pivot: &Path, from: u32) -> u32 {
        let shared = self.path.shared_with(pivot);
        assert_eq!(pivot.anchor, self.path.anchor);
        assert_eq!(from, self.matched, "a byte would be read twice");
        assert!(shared >= from, "the overlap is wrong");
        assert!(shared > from || self.next_byte() == 0, "a useless offer");
        self.matched = shared;
        shared
    }
}

/// Few anchors and few letters, so that paths share much. `!` sorts before the slash.
fn paths() -> impl Strategy<Value = Path> {
    (0..3usize, "([!abé]{1,2}/){1,5}").prop_map(|(anchor, text)| Path::new(anchor, text))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_search_finds_the_longest_match_and_reads_the_path_once(
        pivots in prop::collection::vec(paths(), 0..40),
        strangers in prop::collection::vec(paths(), 10),
        cut in 0..12usize,
    ) {
        let mut entries: Vec<_> = pivots.iter().cloned().map(Entry::new).collect();
        let groups: Vec<_> = arrange(&mut entries).collect();

        let shortened = pivots.iter().map(|pivot| {
            Path::new(pivot.anchor.0, &pivot.text[..cut.min(pivot.text.len())])
        });
        for path in strangers.into_iter().chain(pivots.clone()).chain(shortened) {
            let mut walk = Walk { path: &path, matched: 0 };
            search(&groups, &entries, &mut walk);
            let rivals = pivots.iter().filter(|pivot| pivot.anchor == path.anchor);
            let longest = rivals.map(|pivot| path.shared_with(pivot)).max();
            prop_assert_eq!(walk.matched, longest.unwrap_or(0));
        }
    }
}

fn table(slots: usize) -> HeatTable<Vec<Slot>> {
    HeatTable::new(vec![Slot::default(); slots])
}

fn numbered(number: usize) -> Path {
    Path::new(0, format!("usr/share/{number}/"))
}

#[test]
fn heat_restarts_in_each_period() {
    let (mut table, key) = (table(8), numbered(0).key());
    assert_eq!([NOW; 3].map(|now| table.visit(key, now)), [1, 2, 3]);
    assert_eq!(table.visit(key, NEXT), 1);
}

#[test]
fn cold_paths_do_not_dislodge_a_hot_one() {
    let (mut table, hot) = (table(1), numbered(0).key());
    for cold in 1..=100 {
        table.visit(hot, NOW);
        table.visit(hot, NOW);
        assert_eq!(table.visit(numbered(cold).key(), NOW), 0);
    }
    assert_eq!(table.visit(hot, NOW), 101);
}

#[test]
fn similar_paths_spread_over_the_table() {
    let mut table = table(256);
    let keys: Vec<_> = (0..32)
        .flat_map(|n| [numbered(n).key(), Path::new((n + 1) * 192, "a/b/").key()])
        .collect();
    for &key in &keys {
        table.visit(key, NOW);
    }
    let kept = keys.iter().filter(|&&key| table.visit(key, NOW) == 2);
    assert!(kept.count() >= 60);
}

#[test]
fn hot_paths_with_one_index_all_warm_up() {
    let mut table = table(4);
    for number in 0..4 {
        let heats = [NOW; 3].map(|now| table.visit(numbered(number).key(), now));
        assert_eq!(heats, [1, 2, 3]);
    }
}

#[test]
fn a_barren_path_is_ignored_until_the_next_period() {
    let (mut table, key) = (table(8), numbered(0).key());
    table.visit(key, NOW);
    table.mark_barren(key, NOW);
    assert_eq!(table.visit(key, NOW), 0);
    assert_eq!(table.visit(key, NEXT), 1);
}

struct Set(Candidates<Vec<Option<Candidate<Path>>>>);

impl Set {
    fn new(places: usize) -> Self {
        Self(Candidates::new((0..places).map(|_| None).collect()))
    }

    fn sample(&mut self, path: &Path, heat: u32, now: Version) -> Outcome {
        self.0.sample(path.key(), heat, now, || Some(path.clone()))
    }

    fn holds(&self, path: &Path) -> bool {
        self.0.members().any(|it| it.pivot.text == path.text)
    }
}

#[test]
fn an_outsider_replaces_the_coldest_member_only_by_a_margin() {
    let mut set = Set::new(2);
    let [hot, cold, outsider] = [0, 1, 2].map(numbered);
    assert_eq!(set.sample(&hot, ADMISSION_HEAT - 1, NOW), Outcome::Settled);
    assert_eq!(set.sample(&hot, 100, NOW), Outcome::NewPivot);
    assert_eq!(set.sample(&cold, ADMISSION_HEAT, NOW), Outcome::NewPivot);

    let bar = heat_to_beat(ADMISSION_HEAT);
    assert!(bar > ADMISSION_HEAT);
    assert_eq!(set.sample(&outsider, bar, NOW), Outcome::Settled);
    assert_eq!(set.sample(&outsider, bar + 1, NOW), Outcome::NewPivot);
    assert!(set.holds(&hot) && set.holds(&outsider) && !set.holds(&cold));
}

#[test]
fn past_heat_does_not_protect_a_member() {
    let mut set = Set::new(1);
    set.sample(&numbered(0), 1000, NOW);
    assert_eq!(set.sample(&numbered(1), 10, NOW), Outcome::Settled);
    assert_eq!(set.sample(&numbered(1), 10, NEXT), Outcome::NewPivot);
}

#[test]
fn a_pivot_is_rebuilt_once_a_period_or_when_it_breaks() {
    let (mut set, path) = (Set::new(1), numbered(0));
    set.sample(&path, 9, NOW);
    assert!(set.0.settle());
    let not_yet = set.0.sample(path.key(), 9, NOW, || unreachable!());
    assert_eq!((not_yet, set.0.settle()), (Outcome::Settled, false));

    let renewed = set.sample(&path, 9, NEXT);
    assert_eq!((renewed, set.0.settle()), (Outcome::Settled, true));

    path.broken.set(true);
    assert_eq!(set.0.sample(path.key(), 9, NEXT, || None), Outcome::Barren);
    assert_eq!(set.sample(&numbered(0), 9, NEXT), Outcome::NewPivot);
}

#[test]
fn a_broken_pivot_gives_up_its_place() {
    let (mut set, path) = (Set::new(1), numbered(0));
    set.sample(&path, 1000, NOW);
    set.0.settle();
    path.broken.set(true);
    assert!(set.0.settle() && !set.holds(&path));
}

#[test]
fn a_failed_build_evicts_nobody() {
    let (mut set, member) = (Set::new(1), numbered(0));
    set.sample(&member, ADMISSION_HEAT, NOW);
    let outcome = set.0.sample(numbered(1).key(), 1000, NOW, || None);
    assert_eq!(outcome, Outcome::Barren);
    assert!(set.holds(&member));
}

/// Returns how many of `misses` are peeked at.
fn peeks(cache_after: Option<NonZeroU8>) -> Peeks<Vec<AtomicU32>> {
    let spared = Spared::new((0..SPARED_SLOTS).map(|_| AtomicU32::new(0)).collect());
    Peeks::new([repeats(), repeats()], spared, cache_after)
}

/// How many of 100,000 names are searched for, if each that is `present` needs a dentry.
fn searches(peeks: &Peeks<Vec<AtomicU32>>, present: impl Fn(usize) -> bool) -> usize {
    let tried = hashes(100_000)
        .enumerate()
        .filter(|&(_, hash)| peeks.wants(hash, Shortcut::Absence));
    tried
        .inspect(|&(n, hash)| {
            if present(n) {
                peeks.wasted(hash, Shortcut::Absence)
            }
        })
        .count()
}

#[test]
fn searching_stops_while_names_are_present_and_resumes_when_they_are_not() {
    let peeks = peeks(None);
    assert!(searches(&peeks, |_| true) < 1000);
    assert!(searches(&peeks, |_| false) >= 100_000 - usize::from(LONGEST_REST));
    assert_eq!(searches(&peeks, |n| n % 3 == 0), 100_000);
    searches(&peeks, |_| true);
    peeks.resume();
    assert_eq!(searches(&peeks, |_| false), 100_000);
}

/// How many of 100,000 names get `shortcut`, if one in `every` of each `batch` is opened afterwards.
fn spared(peeks: &Peeks<Vec<AtomicU32>>, shortcut: Shortcut, batch: usize, every: usize) -> usize {
    let each = |names: &[u32]| {
        let spared = Vec::from_iter(names.iter().filter(|&&hash| peeks.wants(hash, shortcut)));
        for &hash in spared.iter().step_by(every) {
            peeks.wants(*hash, Shortcut::Absence);
        }
        spared.len()
    };
    Vec::from_iter(hashes(100_000))
        .chunks(batch)
        .map(each)
        .sum()
}

#[test]
fn a_shortcut_stops_if_nearly_all_its_names_are_opened_soon_after() {
    for shortcut in [Shortcut::Attributes, Shortcut::Mkdir] {
        for batch in [1, 10, 100] {
            assert!(
                spared(&peeks(Some(ANSWERS)), shortcut, batch, 1) < 4000,
                "{shortcut:?} {batch}"
            );
            assert_eq!(spared(&peeks(None), shortcut, batch, 1), 100_000);
        }
        assert_eq!(spared(&peeks(Some(ANSWERS)), shortcut, 10, 2), 100_000);
    }
}

#[test]
fn one_kind_of_waste_leaves_the_other_shortcuts_alone() {
    let peeks = peeks(Some(ANSWERS));
    spared(&peeks, Shortcut::Mkdir, 1, 1);
    for hash in hashes(WINDOW.into()) {
        peeks.wasted(!hash, Shortcut::Removal);
    }
    assert!(!peeks.wants(1, Shortcut::Removal));
    assert!(hashes(1000).all(|hash| peeks.wants(hash, Shortcut::Attributes)));
}

#[test]
fn a_large_scan_leaves_no_dentry_until_it_has_been_repeated_often() {
    for names in [10_000, 100_000, 1_000_000] {
        let (peeks, mut uncached) = (peeks(Some(ANSWERS)), Vec::from_iter(hashes(names)));
        let mut scan = |times| {
            (0..times)
                .for_each(|_| uncached.retain(|&hash| peeks.wants(hash, Shortcut::Attributes)));
            uncached.len()
        };
        assert_eq!(scan(ANSWERS.get()), names as usize);
        let left = scan(4 * ANSWERS.get());
        assert!(left < names as usize / 4, "{left} of {names}");
    }
}

const ANSWERS: NonZeroU8 = NonZeroU8::new(8).unwrap();

fn repeats() -> Repeats<Vec<AtomicU32>> {
    Repeats::new((0..SLOTS).map(|_| AtomicU32::new(0)).collect())
}

/// Hashes that differ, spread over the slots.
fn hashes(count: u32) -> impl Iterator<Item = u32> {
    (1..=count).map(|name| name.wrapping_mul(0x9e37_79b9).rotate_left(15))
}

#[test]
fn a_name_is_due_after_its_answers_and_again_if_it_has_no_dentry() {
    let repeats = repeats();
    let due: Vec<_> = (0..30)
        .filter(|_| repeats.is_due(77_777, ANSWERS))
        .collect();
    assert_eq!(due, [8, 17, 26]);
}

#[test]
fn a_scan_makes_no_name_due_and_does_not_shut_out_a_busy_one() {
    let repeats = repeats();
    assert!(!hashes(1_000_000).any(|hash| repeats.is_due(hash, ANSWERS)));
    assert!((0..PATIENCE + 9).any(|_| repeats.is_due(77_777, ANSWERS)));
}

#[test]
fn more_busy_names_than_slots_nearly_all_become_due() {
    let repeats = repeats();
    let mut names: Vec<_> = hashes(3 * SLOTS as u32).collect();
    for _pass in 0..100 {
        names.retain(|&hash| !repeats.is_due(hash, ANSWERS));
    }
    assert!(names.len() < SLOTS / 20, "{} are left", names.len());
}
