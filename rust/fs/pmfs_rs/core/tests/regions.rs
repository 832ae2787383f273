// SPDX-License-Identifier: GPL-2.0

//! Each CPU keeps to a region of the device, and yet no space is out of any CPU's reach.

use std::sync::atomic::Ordering;
use std::thread;

use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use pmfs_core::host::{Host, Memory};
use pmfs_core::{
    mkfs, Config, Error, Handle, MkfsOptions, NewInode, PageIndex, Platform, Result, Time, Volume,
};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const CPUS: usize = 4;
const MIB: u64 = 1 << 20;

struct Fs(Volume<Memory, Host>, Handle<Host>);

impl Fs {
    fn new(size: u64, reserved_pages: u64) -> Self {
        let media = Memory::new(size, 0);
        let options = MkfsOptions {
            pages: size / PAGE,
            reserved_pages,
            ..Default::default()
        };
        mkfs::<_, Host>(&media, &options).unwrap();
        Self::mount(media)
    }

    fn mount(media: Memory) -> Self {
        let host = Host {
            cpus: CPUS,
            ..Host::default()
        };
        let volume = Volume::mount(media, host, Config::default()).unwrap();
        let root = volume.root().unwrap();
        Self(volume, root)
    }

    fn remount(self) -> Self {
        self.0.set_read_only(true).unwrap();
        Self::mount(self.0.media().clone())
    }

    /// The host gives its threads a CPU each, in turn.
    fn on<T: Send>(&self, cpu: usize, work: impl Fn() -> T + Sync) -> T {
        let attempt = || (self.0.platform().cpu() % CPUS == cpu).then(&work);
        let mut attempts = (0..).map(|_| thread::scope(|scope| scope.spawn(attempt).join()));
        attempts.find_map(|done| done.unwrap()).unwrap()
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&Handle<Host>) -> T) -> T {
        let file = self.0.lookup(&self.1, name.as_bytes()).unwrap();
        let result = work(&file);
        self.0.release(&file);
        result
    }

    fn make(&self, name: &str, pages: u64) -> Result {
        let file = self
            .0
            .create(&self.1, name.as_bytes(), &NewInode::default())?;
        self.0.release(&file);
        self.append(name, pages)
    }

    fn append(&self, name: &str, pages: u64) -> Result {
        static ZEROS: [u8; 2 * MIB as usize] = [0; 2 * MIB as usize];
        self.with(name, |file| {
            let mut pos = self.0.stat(file).size;
            let end = pos + pages * PAGE;
            while pos < end {
                let len = ZEROS.len().min((end - pos) as usize);
                pos += self.0.write(file, pos, len, &mut &ZEROS[..], None)? as u64;
            }
            Ok(())
        })
    }

    fn remove(&self, name: &str) {
        let unlink = |file: &_| {
            self.0
                .unlink(&self.1, name.as_bytes(), file, Time::default())
        };
        self.with(name, unlink).unwrap();
    }

    fn free_pages(&self) -> u64 {
        self.0.sync().unwrap();
        self.0.reap().unwrap();
        self.0.usage().free_pages
    }

    /// Makes a file of `parts` times 2 MiB, and counts those that can be mapped as one page.
    fn whole_chunks_of_a_new_file(&self, parts: u64) -> u64 {
        self.make("large", parts * CHUNK_PAGES).unwrap();
        self.with("large", |file| {
            let extent = |part| {
                self.0
                    .extent(file, PageIndex(part * CHUNK_PAGES), CHUNK_PAGES)
            };
            let extents = (0..parts).map(extent).map(Result::unwrap);
            let whole =
                extents.filter(|it| it.pages == CHUNK_PAGES && it.at.unwrap().0 % (2 * MIB) == 0);
            whole.count() as u64
        })
    }

    /// Makes files of up to 64 KiB until a fifth of the device is left.
    fn fill(&self, family: char) -> Vec<String> {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut names = vec![];
        while self.0.usage().free_pages > self.0.usage().pages / 5 {
            let name = format!("{family}{}", names.len());
            self.make(&name, random.random_range(1..=16)).unwrap();
            names.push(name);
        }
        names
    }
}

#[test]
fn each_cpu_puts_its_inodes_and_pages_in_its_own_part_of_the_device() {
    let fs = Fs::new(256 * MIB, 0);
    for round in 0..3 {
        for cpu in 0..CPUS {
            for pages in [1, 10, 300, CHUNK_PAGES] {
                let name = format!("{round} {cpu} {pages}");
                fs.on(cpu, || fs.make(&name, pages)).unwrap();
                let places = fs.with(&name, |file| {
                    let page = fs.0.extent(file, PageIndex(0), 1).unwrap().at.unwrap();
                    [file.ino().offset(), page]
                });
                assert_eq!(
                    places.map(|at| at.0 / (64 * MIB)),
                    [cpu as u64; 2],
                    "{name}"
                );
            }
        }
        fs.0.sync().unwrap();
    }
}

#[test]
fn any_cpu_can_use_up_the_device_and_all_of_it_comes_back() {
    let mut fs = Fs::new(67 * MIB, 0);
    let empty = fs.free_pages();
    for cpu in 0..CPUS {
        assert_eq!(fs.on(cpu, || fs.make("all", empty)), Err(Error::NoSpace));
        assert!(fs.free_pages() < 3);
        // The pages then return to stocks that have yet to read them.
        fs = fs.remount();
        fs.remove("all");
        assert_eq!(fs.free_pages(), empty);
    }
}

#[test]
fn the_last_cells_are_found_in_another_region() {
    let mut fs = Fs::new(64 * MIB, 0);
    fs.on(3, || fs.make("first", 0)).unwrap();
    assert_eq!(fs.on(3, || fs.make("all", 1 << 20)), Err(Error::NoSpace));
    assert_eq!(fs.on(3, || fs.append("first", 3)), Err(Error::NoSpace));
    assert_eq!(fs.free_pages(), 0);
    fs = fs.remount();
    assert_eq!(fs.on(1, || fs.make("more", 0)), Ok(()));
}

#[test]
fn the_reserve_is_kept_whichever_cpus_take_the_rest() {
    const RESERVED: u64 = 3000;
    let fs = Fs::new(128 * MIB, RESERVED);
    for stride in [0, 1, 3] {
        fs.0.platform().privileged.store(false, Ordering::Relaxed);
        let made = |n: usize| fs.on(n * stride % CPUS, || fs.make(&n.to_string(), 200));
        let last = (0..).find(|&n| made(n).is_err()).unwrap();
        let left = fs.free_pages();
        assert!((RESERVED..RESERVED + 3).contains(&left), "{left}");
        fs.0.platform().privileged.store(true, Ordering::Relaxed);
        fs.make("root's", RESERVED - 20).unwrap();
        fs.remove("root's");
        (0..=last).for_each(|n| fs.remove(&n.to_string()));
        fs.free_pages();
    }
}

#[test]
fn an_aged_device_keeps_whole_chunks_when_the_work_moves_to_another_cpu() {
    for (cpu, remounts) in [(0, false), (3, false), (3, true), (1, true)] {
        let mut fs = Fs::new(256 * MIB, 0);
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let names = fs.on(0, || fs.fill('a'));
        let doomed = names.iter().filter(|_| random.random());
        doomed.for_each(|name| fs.remove(name));
        fs.free_pages();
        if remounts {
            fs = fs.remount();
        }
        fs.on(cpu, || fs.fill('b'));

        let parts = fs.free_pages() / 2 / CHUNK_PAGES;
        let whole = fs.on(2, || fs.whole_chunks_of_a_new_file(parts));
        assert!(whole * 5 >= parts * 4, "CPU {cpu}: {whole} of {parts}");
    }
}

/// Replaces small files at random, on each CPU of `route` in turn, and deletes most of them. Returns
/// how many whole chunks a large file then gets.
fn chunks_left_by_small_files(route: &[usize]) -> u64 {
    const PLACES: usize = 1000;
    const STEPS: usize = 8000;
    const STEPS_PER_BATCH: usize = 200;
    let fs = Fs::new(128 * MIB, 0);
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let place = |step| match step {
        ..PLACES => step,
        _ => random.random_range(0..PLACES),
    };
    let steps: Vec<_> = (0..STEPS).map(place).enumerate().collect();
    for (&cpu, steps) in route.iter().zip(steps.chunks(STEPS.div_ceil(route.len()))) {
        fs.on(cpu, || {
            for &(step, place) in steps {
                if step >= PLACES {
                    fs.remove(&place.to_string());
                }
                fs.make(&place.to_string(), 1 + step as u64 % 16).unwrap();
                if step % STEPS_PER_BATCH == 0 {
                    fs.0.sync().unwrap();
                }
            }
        });
    }
    let doomed = (0..PLACES).filter(|place| place % 4 != 0);
    doomed.for_each(|place| fs.remove(&place.to_string()));
    let parts = fs.free_pages() / CHUNK_PAGES - 1;
    fs.on(0, || fs.whole_chunks_of_a_new_file(parts))
}

#[test]
fn small_files_cost_few_more_chunks_if_their_writer_moves_between_cpus() {
    let staying = chunks_left_by_small_files(&[0]);
    assert!(staying >= 38, "{staying}");
    for route in [
        &[0, 1][..],
        &[3, 0, 3],
        &[0, 1, 2, 3],
        &[3, 2, 1, 0].repeat(2),
    ] {
        let moving = chunks_left_by_small_files(route);
        // Each CPU's cache keeps the holes of one chunk.
        assert!(
            moving + CPUS as u64 >= staying,
            "{route:?}: {moving}, not {staying}"
        );
    }
}

#[test]
fn a_user_gets_a_page_whose_cells_are_free_but_partly_in_a_cache() {
    for reserved in [0, 100] {
        let fs = Fs::new(16 * MIB, reserved);
        fs.0.platform().privileged.store(false, Ordering::Relaxed);
        let names = ["a", "b", "c", "d"];
        names.iter().for_each(|name| fs.make(name, 0).unwrap());
        fs.make("spacer", 10).unwrap();
        assert_eq!(fs.make("all", 1 << 20), Err(Error::NoSpace));
        fs.remove("spacer");
        fs.free_pages();

        // Only this name needs cells of its size, and nothing gathers the caches after it.
        let long = "n".repeat(200);
        fs.make(&long, 0).unwrap();
        assert_eq!(fs.append("a", 20), Err(Error::NoSpace));
        let mut others = names[1..].iter();
        let refused = others.find(|name| fs.append(name, 1).is_err()).unwrap();
        fs.remove(&long);
        assert_eq!(fs.append(refused, 1), Ok(()));
    }
}

#[test]
fn a_cpu_that_has_used_up_its_region_reuses_the_cells_that_it_frees() {
    let fs = Fs::new(256 * MIB, 0);
    let free = fs.on(0, || {
        fs.make("large", 80 * MIB / PAGE).unwrap();
        (0..8000).for_each(|n| fs.make(&format!("a{n}"), 0).unwrap());
        let before = fs.free_pages();
        (0..4000).for_each(|n| fs.remove(&format!("a{}", 2 * n)));
        fs.0.sync().unwrap();
        (0..4000).for_each(|n| fs.make(&format!("b{n}"), 0).unwrap());
        [before, fs.free_pages()]
    });
    assert!(free[0].abs_diff(free[1]) < 10, "{free:?}");
}
