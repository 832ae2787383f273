// SPDX-License-Identifier: GPL-2.0

//! What fsck finds, what it keeps, and what it tells.

mod access;
mod coffers;
mod notes;
mod sharing;
mod small;
mod sweep;

use std::collections::BTreeSet;

use fastrand::Rng;
use pmfs_check::{Finding, Mode, Problem, Report, SECTOR};
use pmfs_core::device::{read, Decode as _, Device};
use pmfs_core::format::entry::{Entry, BODY};
use pmfs_core::format::inode::{header, twin_offset, Inode};
use pmfs_core::format::layout::{self, state, FIRST_POOL_PAGE, INODE_SIZE, PAGE, SUPERBLOCK};
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::Host;
use pmfs_core::{Error, Features, Ino, Kind, Media as _, Offset, Page, Refusal};
use pmfs_fuzz::case::{Case, Outcome};
use pmfs_fuzz::census::Census;
use pmfs_fuzz::image::Image;
use pmfs_fuzz::sample::{self, Sample};
use pmfs_fuzz::session::{Session, Tree, ROOT};
use pmfs_fuzz::verdict::Verdict;
use zerocopy::IntoBytes as _;

fn tree_of(image: &Image) -> Tree {
    let mut fs = Session::mount(image, true).unwrap();
    let tree = fs.tree();
    assert_eq!(fs.damage, None);
    tree
}

fn paths(tree: &Tree) -> BTreeSet<String> {
    tree.keys()
        .map(|path| path.escape_ascii().to_string())
        .collect()
}

fn ino_of(image: &Image, path: &str) -> Ino {
    let mut fs = Session::mount(image, true).unwrap();
    let fd = fs.open(path).unwrap();
    fs.handle(fd).ino()
}

fn entry_of(sample: &Sample, name: &str) -> Offset {
    let named =
        |at: &Offset| read::<Entry>(&sample.image, *at + BODY).unwrap().name() == name.as_bytes();
    sample.parts.entries.iter().copied().find(named).unwrap()
}

fn seal(sample: &Sample, image: &Image, at: Offset, value: u64) {
    image
        .store(at, sample.parts.superblock.salt().seal(at, value))
        .unwrap();
}

fn problems(report: &Report) -> BTreeSet<Problem> {
    report.findings.iter().map(|it| it.problem).collect()
}

/// Repairs `image`, sees that nothing is left to find, and returns the report and the files.
fn repaired(image: &Image) -> (Report, Tree) {
    let report = image.repair().unwrap();
    let second = image.check(Mode::Recovered);
    assert!(second.is_clean(), "{report}\nthen\n{second}");
    (report, tree_of(image))
}

fn live_inode(sample: &Sample, path: &str) -> Inode {
    let device = Device::<_, Host>::as_is(&sample.image, sample.parts.superblock);
    let stored = device.inode(ino_of(&sample.image, path));
    stored.unwrap().unwrap().inode
}

fn listed(report: &Report) -> Vec<String> {
    let paths = report.touched().into_iter().flat_map(|it| &it.path);
    paths.map(|path| path.escape_ascii().to_string()).collect()
}

/// Repairs `image` after `first_run`, and holds the result to what the fuzzer asks of every repair.
fn judged_after(sample: &Sample, image: &Image, first_run: impl FnOnce()) -> (Report, Census) {
    let (damaged, first) = (Census::of(image), image.clone().examine().unwrap());
    let spoilt = sample.census_with_data_of(image);
    first_run();
    let (report, after) = (repaired(image).0, Census::of(image));
    let verdict = Verdict {
        damaged: &damaged,
        repaired: &after,
        reports: &[first, report.clone()],
    };
    verdict.assert_none_is_more_open(&sample.census);
    verdict.assert_every_change_is_listed(spoilt.as_ref().unwrap_or(&sample.census));
    verdict.assert_shared_pages_go_to_neither(image);
    (report, after)
}

fn judged(sample: &Sample, image: &Image) -> (Report, Census) {
    judged_after(sample, image, || {})
}

/// Copies of `damaged`, each repaired with a power cut at another write, repaired again and judged.
fn at_every_cut(sample: &Sample, damaged: &Image) -> Vec<Image> {
    let (whole, mut rng) = (damaged.clone(), Rng::with_seed(1));
    whole.repair().unwrap();
    let cuts = (0..=whole.writes()).flat_map(|cut| [(cut, 0), (cut, 50)]);
    let run = |(cut, percent_lost)| {
        let image = damaged.clone();
        judged_after(sample, &image, || {
            image.cut_power_after(cut);
            _ = image.repair();
            image.restore_power(|| rng.u8(..100) < percent_lost);
        });
        image
    };
    cuts.map(run).collect()
}

/// Every file must come through unchanged, unless the report owns up to it.
fn assert_losses_are_told(before: &Tree, image: &Image, what: &str) {
    let (report, after) = repaired(image);
    for (path, contents) in before
        .iter()
        .filter(|(path, it)| after.get(*path) != Some(it))
    {
        let tells = |finding: &Finding| {
            let told = finding.path.as_deref().unwrap_or(b"?");
            let is_same_inode = told == path || before.get(told) == Some(contents);
            match finding.problem {
                Problem::MissingNames | Problem::DirectoryInode if !after.contains_key(path) => {
                    path.starts_with(told)
                }
                _ => is_same_inode,
            }
        };
        assert!(
            report.losses().any(tells),
            "{what}: {} changed:\n{report}",
            path.escape_ascii()
        );
    }
    let invented = after
        .keys()
        .find(|it| !before.contains_key(*it) && !it.starts_with(b"/lost+found"));
    assert_eq!(
        invented.map(|it| it.escape_ascii().to_string()),
        None,
        "{what}:\n{report}"
    );
}

#[test]
fn a_power_cut_leaves_only_benign_leftovers_and_recovery_none() {
    let mut leftovers = 0;
    for sample in sample::all() {
        let before = sample.image.check(Mode::BeforeRecovery);
        assert_eq!(before.damage().count(), 0, "{}: {before}", sample.name);
        leftovers += before.findings.len();
        let (report, tree) = repaired(&sample.image.clone());
        assert!(report.is_clean(), "{}: {report}", sample.name);
        assert_eq!(tree, tree_of(&sample.image));
        assert_eq!(report.totals.names, tree.len() as u64);
    }
    assert!(leftovers > 0);
}

#[test]
fn what_no_power_cut_leaves_is_damage_even_before_recovery() {
    let sample = sample::named("tree");
    let [deep, a, b] = ["/a/b/deep", "/a", "/a/b"].map(|path| ino_of(&sample.image, path));
    let damaged = |damage: &dyn Fn(&Image)| {
        let image = sample.image.clone();
        damage(&image);
        let report = image.check(Mode::BeforeRecovery);
        report.damage().map(|it| it.problem).collect::<Vec<_>>()
    };
    let links = |count| damaged(&|image| seal(sample, image, deep.offset() + header::LINKS, count));
    assert_eq!((links(1), links(3)), (vec![Problem::LinksTooLow], vec![]));
    let clear = |at, len| damaged(&|image| image.clear(at, len).unwrap());
    assert_eq!(clear(FIRST_POOL_PAGE.start(), 8), [Problem::Unmarked]);
    assert_eq!(clear(deep.offset(), INODE_SIZE), [Problem::Inode; 2]);
    assert_eq!(clear(entry_of(sample, "data") + BODY, 8), [Problem::Chain]);
    assert_eq!(clear(sample.parts.slots[0], 4), [Problem::FileMap]);
    let cycle = damaged(&|image| {
        let at = entry_of(sample, "deep");
        let key = read::<Entry>(image, at + BODY).unwrap().header.key.get();
        let (salt, target) = (sample.parts.superblock.salt(), Some((a, Kind::Directory)));
        image
            .write(
                at + BODY,
                Entry::new::<Host>(salt, at, b, key, b"deep", target).stored(),
            )
            .unwrap();
    });
    assert_eq!(cycle, [Problem::Cycle]);
}

#[test]
fn whichever_word_is_damaged_every_loss_is_told() {
    for sample in ["tree", "indexed"].map(sample::named) {
        let (before, mut rng) = (tree_of(&sample.image), Rng::with_seed(1));
        for at in sample
            .parts
            .ranges
            .iter()
            .flat_map(|range| range.start.up_to(range.end).step_by(8))
        {
            let image = sample.image.clone();
            image
                .store(at, image.load(at).unwrap() ^ rng.u64(1..))
                .unwrap();
            assert_losses_are_told(&before, &image, &format!("{} at {at:#x}", sample.name));
        }
    }
}

#[test]
fn whichever_sector_is_unreadable_the_repair_steps_over_it() {
    for sample in ["tree", "indexed"].map(sample::named) {
        let before = tree_of(&sample.image);
        let sectors: BTreeSet<Offset> = sample
            .parts
            .ranges
            .iter()
            .map(|it| Offset(it.start.0 / SECTOR * SECTOR))
            .collect();
        for at in sectors {
            let image = sample.image.clone();
            image.poison(at);
            let found = problems(&image.clone().repair().unwrap());
            assert!(found.contains(&Problem::Unreadable) || found.contains(&Problem::Intents));
            assert_losses_are_told(&before, &image, &format!("{} at {at:#x}", sample.name));
        }
    }
}

#[test]
fn a_bad_sector_that_holds_nothing_still_counts_against_its_page() {
    let sample = sample::named("tree");
    let inodes = ino_of(&sample.image, "/a/data").offset().page().start();
    let pages = [
        SUPERBLOCK,
        layout::REPLICA,
        layout::LOG.start,
        layout::mark_offset(Page(0)),
        inodes,
    ];
    for page in pages {
        let image = sample.image.clone();
        image.poison(page + (PAGE - SECTOR));
        let (report, tree) = repaired(&image);
        assert!(
            problems(&report).contains(&Problem::Unreadable),
            "{page:#x}"
        );
        assert_eq!(listed(&report).contains(&"/a/data".into()), page == inodes);
        assert_eq!(tree, tree_of(&sample.image));
    }
}

#[test]
fn what_can_be_worked_out_again_costs_nothing() {
    let sample = sample::named("mapped-index");
    let is_sentinel = |at: &Offset| {
        read::<Entry>(&sample.image, *at + BODY)
            .unwrap()
            .name()
            .is_empty()
    };
    let table = sample
        .parts
        .entries
        .iter()
        .copied()
        .find(is_sentinel)
        .unwrap()
        .page()
        .start();
    let big = ino_of(&sample.image, "/big").offset();
    for (at, len, problem) in [
        (SUPERBLOCK, PAGE, Problem::Superblock),
        (layout::REPLICA, PAGE, Problem::Replica),
        (layout::mark_offset(Page(0)), PAGE, Problem::Unmarked),
        (table, PAGE, Problem::Chain),
        (
            sample.parts.slots[0].page().start(),
            PAGE,
            Problem::IndexLag,
        ),
        (big, 8, Problem::Chain),
        (big + header::LINKS, 8, Problem::Header),
        (state::MOUNTS, 8, Problem::State),
    ] {
        let image = sample.image.clone();
        image.clear(at, len).unwrap();
        let (report, tree) = repaired(&image);
        assert!(problems(&report).contains(&problem), "{report}");
        assert_eq!(report.losses().count(), 0, "{report}");
        assert_eq!(tree, tree_of(&sample.image), "{report}");
    }
}

#[test]
fn a_damaged_entry_costs_its_own_name_only() {
    let sample = sample::named("mapped-index");
    let (image, ino) = (sample.image.clone(), ino_of(&sample.image, "/big/p100"));
    image.clear(entry_of(sample, "p100"), 64).unwrap();
    let mut expected = paths(&tree_of(&sample.image));
    expected.remove("/big/p100");
    expected.extend(["/lost+found".into(), format!("/lost+found/#{}", ino.0)]);
    assert_eq!(paths(&repaired(&image).1), expected);
}

#[test]
fn a_directory_that_loses_its_name_keeps_its_tree() {
    let sample = sample::named("tree");
    let (image, ino) = (sample.image.clone(), ino_of(&sample.image, "/a"));
    image.clear(entry_of(sample, "a") + BODY, 8).unwrap();
    let (report, mut after) = repaired(&image);
    let home = format!("/lost+found/#{}", ino.0).into_bytes();
    assert_eq!(
        Vec::from_iter(report.losses().map(|it| it.path.clone())),
        [Some(b"/".into()), Some(home.clone())]
    );
    assert_eq!(
        after.remove(&b"/lost+found"[..]).unwrap().attrs.permissions,
        0o700
    );
    let moved = |(path, contents): (Vec<u8>, _)| match path.strip_prefix(b"/a") {
        Some(rest) => ([&home, rest].concat(), contents),
        None => (path, contents),
    };
    assert_eq!(
        after,
        tree_of(&sample.image).into_iter().map(moved).collect()
    );
}

#[test]
fn a_directory_that_loses_its_inode_keeps_its_names() {
    let sample = sample::named("tree");
    for path in ["/", "/a"] {
        let image = sample.image.clone();
        image
            .clear(ino_of(&image, path).offset(), INODE_SIZE)
            .unwrap();
        let (report, after) = repaired(&image);
        assert_eq!(paths(&after), paths(&tree_of(&sample.image)));
        assert_eq!(listed(&report), [path]);
    }
}

#[test]
fn a_file_in_the_way_of_lost_and_found_is_kept() {
    let image = sample::unmounted(32, |fs| {
        sample::make(fs, "/lost+found", Kind::File);
        sample::make(fs, "/file", Kind::File);
    });
    let sample = Sample::new("", &image);
    let (image, before) = (sample.image.clone(), tree_of(&sample.image));
    image.clear(entry_of(&sample, "file") + BODY, 8).unwrap();
    let (after, home) = (
        repaired(&image).1,
        format!("/lost+found.1/#{}", ino_of(&sample.image, "/file").0),
    );
    assert_eq!(after[&b"/lost+found"[..]], before[&b"/lost+found"[..]]);
    assert_eq!(after[home.as_bytes()], before[&b"/file"[..]]);
}

#[test]
fn wrong_marks_bring_no_deleted_file_back() {
    let sample = sample::named("tree");
    let image = sample.image.clone();
    for page in [sample.parts.inodes[0], entry_of(sample, "data")].map(|at| at.page().start()) {
        image.store(page, u64::MAX).unwrap();
    }
    assert_eq!(repaired(&image).1, tree_of(&sample.image));
}

#[test]
fn a_repair_cut_at_any_write_ends_as_one_that_was_not() {
    let (tree, big) = (sample::named("tree"), sample::named("indexed"));
    let live_twin = |path| {
        let ino = ino_of(&tree.image, path);
        twin_offset(
            ino,
            tree.image.load(ino.offset() + header::LIVE).unwrap() & 1,
        )
    };
    let damage = [
        (
            tree,
            vec![
                (entry_of(tree, "a"), 64),
                (live_twin("/a/data"), 64),
                (tree.parts.slots[0], 4),
            ],
        ),
        (
            tree,
            vec![
                (SUPERBLOCK, PAGE),
                (ino_of(&tree.image, "/a/b").offset(), INODE_SIZE),
            ],
        ),
        (
            tree,
            vec![
                (layout::mark_offset(Page(0)), PAGE),
                (entry_of(tree, "data") + 8, 8),
            ],
        ),
        (
            big,
            vec![
                (entry_of(big, "p7"), 64),
                (entry_of(big, "p8"), 64),
                (entry_of(big, "sub"), 64),
            ],
        ),
    ];
    let files = |tree: Tree| Vec::from_iter(tree.into_iter().map(|(path, it)| (path, it.digest)));
    for (sample, ranges) in damage {
        let damaged = sample.image.clone();
        ranges
            .into_iter()
            .for_each(|(at, len)| damaged.clear(at, len).unwrap());
        let whole = damaged.clone();
        let (expected, mut rng) = (files(repaired(&whole).1), Rng::with_seed(1));
        for (cut, percent_lost) in
            (0..whole.writes()).flat_map(|cut| [(cut, 0), (cut, 50), (cut, 50)])
        {
            let image = damaged.clone();
            image.cut_power_after(cut);
            assert!(image.repair().is_err());
            image.restore_power(|| rng.u8(..100) < percent_lost);
            let is_flagged = image.load(state::ERRORS) != Ok(0);
            let pool = |image: &Image| image.bytes().split_off(FIRST_POOL_PAGE.start().0 as usize);
            assert!(
                is_flagged
                    || image.check(Mode::Recovered).is_clean()
                    || pool(&image) == pool(&damaged)
            );
            assert_eq!(
                files(repaired(&image).1),
                expected,
                "cut after {cut} writes"
            );
        }
    }
}

#[test]
fn a_newer_format_is_refused_and_not_replaced_by_its_replica() {
    let sample = sample::named("tree");
    let refusal = |change: fn(&mut Superblock)| {
        let (image, mut superblock) = (sample.image.clone(), sample.parts.superblock);
        change(&mut superblock);
        superblock.checksum = superblock.sum::<Host>().into();
        image.write(SUPERBLOCK, superblock.as_bytes()).unwrap();
        let Err(Error::Refused(why)) = image.repair() else {
            panic!("not refused")
        };
        assert_eq!(image.writes(), 1);
        why
    };
    assert_eq!(refusal(|it| it.version = 3.into()), Refusal::Version(3));
    assert_eq!(
        refusal(|it| it.incompatible = Features::from_bits(4)),
        Refusal::Incompatible(Features::from_bits(4))
    );
    assert_eq!(
        refusal(|it| it.read_only = Features::from_bits(8)),
        Refusal::ReadOnlyFeatures(Features::from_bits(8))
    );
}

#[test]
fn depth_needs_no_stack() {
    const DEPTH: u64 = 20_000;
    let mut deepest = Ino(0);
    let image = sample::unmounted(2000, |fs| {
        let dir = (0..DEPTH).fold(ROOT, |dir, _| {
            fs.create(dir, b"d", Kind::Directory, b"").unwrap()
        });
        deepest = fs.handle(dir).ino();
    })
    .clone();
    image.clear(deepest.offset() + header::LINKS, 8).unwrap();
    let small_stack = std::thread::Builder::new().stack_size(128 << 10);
    let report = small_stack
        .spawn(move || image.repair())
        .unwrap()
        .join()
        .unwrap()
        .unwrap();
    assert_eq!(report.totals.directories, DEPTH + 1);
    assert!(report.findings[0]
        .path
        .as_ref()
        .unwrap()
        .starts_with(b".../d/d"));
}

#[test]
fn fuzzed_images_break_no_promise() {
    let run = |seed| {
        let outcome = std::panic::catch_unwind(|| Case::new(seed).run());
        outcome.unwrap_or_else(|_| panic!("replay: make fuzz FUZZ_SEED={seed} FUZZ_CASES=1"))
    };
    // These reach what the first seeds do not.
    let rare = [
        11_841, 23_151, 48_544, 82_611, 90_369, 125_673, 142_590, 193_807, 229_665, 963_181,
    ];
    let repaired = (0..10_000)
        .chain(rare)
        .map(run)
        .filter(|&it| it == Outcome::Repaired)
        .count();
    assert!(repaired > 5000, "only {repaired} images were damaged");
}
