// SPDX-License-Identifier: GPL-2.0

//! fsck after damage at random, from fixed seeds.

use pmfs_check::{Checkup, Report, Scope};
use pmfs_core::format::inode::Root;
use pmfs_core::format::layout::{mark_offset, FIRST_POOL_PAGE, LOG};
use pmfs_core::Page;

use super::*;

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        self.0 >> 24
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.next() as usize % from.len()]
    }
}

/// The words of `pages` that hold something, but for the holes of nodes.
fn words_in_use(media: &dyn Media, pages: impl Iterator<Item = Page>) -> Vec<Offset> {
    let pages = pages.filter(|page| !LOG.contains(&page.start()));
    let is_used = |&at: &Offset| {
        let word = media.load(at).unwrap();
        word != 0 && word != media.load(at + 8).unwrap()
    };
    let words = pages.flat_map(|page| page.start().words(PAGE / 8).filter(is_used).take(120));
    words.collect()
}

/// Repairs `memory`, which must leave it sound, and returns what was found.
fn repair(memory: &Memory, seed: u64) -> Report {
    let media: &dyn Media = memory;
    let checkup = Checkup::new(&media, &mut |_, _| {}).unwrap();
    let found = checkup.report.clone();
    checkup.repair(Scope::All).unwrap();
    let left = Checkup::new(&media, &mut |_, _| {}).unwrap().report;
    assert!(left.is_clean(), "seed {seed}: {found}\nleft: {left}");
    found
}

/// Reads all below `dir`, and adds a file to each directory that takes one.
fn exercise(dir: &Node) {
    let mut names = Vec::new();
    let listed = dir.list(0, |entry| {
        names.push(entry.name.to_vec());
        true
    });
    listed.unwrap();
    for child in names.iter().map(|name| dir.child(name).unwrap()) {
        match child.kind() {
            Kind::Directory => exercise(&child),
            Kind::File => _ = child.read(0, 9000, &mut &mut [0; 9000][..]).unwrap(),
            _ => {}
        }
    }
    let new = NewFile {
        mode: libc::S_IFREG as u16,
        ..NewFile::default()
    };
    match dir.make(b"added", &new) {
        Ok(file) => append(&file, &[1; 9000]).unwrap(),
        Err(error) => assert_eq!(error, pmfs_posix::Error::Forbidden),
    }
}

fn assert_usable(memory: &Memory) {
    let tree = serve(memory);
    exercise(&at(&tree, "/"));
    end(tree);
    assert_sound(memory);
}

#[test]
fn no_damage_to_a_vault_reaches_anything_outside() {
    let sample = sample();
    let used = in_the_vault(&sample, |vault| {
        words_in_use(vault, Page(0).up_to(FIRST_POOL_PAGE + 8))
    });
    for seed in 0..100 {
        let (memory, mut random) = (sample.snapshot(), Random(seed));
        in_the_vault(&memory, |vault| {
            for _ in 0..1 + random.next() % 8 {
                vault.store(random.pick(&used), random.next()).unwrap();
            }
        });
        let found = repair(&memory, seed);
        let is_inside = |it: &pmfs_check::Finding| it.coffer.as_deref() == Some(b"/box");
        assert!(found.findings.iter().all(is_inside), "seed {seed}: {found}");
        assert_usable(&memory);
    }
}

#[test]
fn damage_around_a_vault_is_repaired_in_one_run() {
    let sample = sample();
    let pool = FIRST_POOL_PAGE.up_to(Page(sample.size() / PAGE));
    let is_used = |page: &Page| {
        let (at, mut mark) = (mark_offset(*page), [0]);
        sample.read(at, &mut mark).unwrap();
        mark != [0]
    };
    // Only the vaults fill their chunks.
    let is_outer = |page: &Page| !is_used(&(Page::of_chunk(page.chunk()) + 256));
    let pages = pool.filter(is_used).filter(is_outer);
    let used = words_in_use(&sample, pages.chain([Page(1)]));
    let inos = outside(&sample, |_, inos| inos);
    let mut problems = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let (memory, mut random) = (sample.snapshot(), Random(seed));
        if seed % 10 == 0 {
            erase_entry(&memory, b"vault", inos[1]);
        }
        forge(&memory, random.pick(&inos), |inode| {
            let (page, number) = (FIRST_POOL_PAGE + random.next() % 6000, random.next());
            match random.next() % 8 {
                0 => inode.features.0 = 0,
                1 => inode.size = number % 9 * MIB,
                2 => inode.root = Root::new(page, (number % 3) as u8),
                3 => inode.root.height = (number % 5) as u8,
                _ => {}
            }
        });
        for _ in 0..random.next() % 4 {
            memory.store(random.pick(&used), random.next()).unwrap();
        }
        let found = repair(&memory, seed).findings;
        problems.extend(found.iter().map(|it| it.problem.code()));
        assert_usable(&memory);
    }
    let aimed_at = [
        "vault-chunks",
        "vault-size",
        "vault-name",
        "coffer-mark",
        "coffer-unusable",
    ];
    assert!(
        aimed_at.iter().all(|it| problems.contains(it)),
        "{problems:?}"
    );
}

#[test]
fn the_fuzzers_damaged_images_are_repaired_as_coffers() {
    let empty = blank(12 * MIB);
    let tree = serve(&empty);
    new_coffer(&tree, "/box", 8 * MIB);
    end(tree);
    let mut repaired = 0;
    for seed in 0..1000 {
        let (image, memory) = (
            pmfs_fuzz::case::Case::new(seed).image.bytes(),
            empty.snapshot(),
        );
        if image.len() as u64 > 8 * MIB {
            continue;
        }
        in_the_vault(&memory, |vault| {
            for (chunk, bytes) in (0..).zip(image.chunks(2 * MIB as usize)) {
                vault.back(Page::of_chunk(chunk).start()).unwrap();
                vault.stream(Page::of_chunk(chunk).start(), bytes).unwrap();
            }
        });
        let media: &dyn Media = &memory;
        let check = || Checkup::new(&media, &mut |_, _| {}).unwrap();
        let checkup = check();
        assert_eq!(checkup.within(Scope::Outer).count(), 0, "seed {seed}");
        // Some of the images are full.
        if checkup.repair(Scope::All) != Err(pmfs_core::Error::NoSpace) {
            let left = check().report;
            assert!(left.is_clean(), "seed {seed}: {left}");
            repaired += 1;
        }
    }
    assert!(repaired > 800, "{repaired}");
}
