// SPDX-License-Identifier: GPL-2.0

//! Promise 8. Each sector of metadata is damaged in turn, and the file system is then used with no
//! repair. Each call must give what it would on the sound image, or an error that speaks of damage.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use pmfs_check::{Mode, SECTOR};
use pmfs_core::device::{Decode as _, Device};
use pmfs_core::format::layout::{self, FIRST_POOL_PAGE, LOG, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::Mark;
use pmfs_core::host::Host;
use pmfs_core::{
    Error, Kind, Media as _, Offset, Page, PageIndex, Result, Stat, MAX_FILE_SIZE, MAX_TARGET,
};

use crate::image::Image;
use crate::sample::{self, LARGE_POOL_PAGES};
use crate::session::{Fd, Session, ROOT};

/// What happens to a sector.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// Each byte becomes this one.
    Fill(u8),
    /// It becomes a copy of the one before it.
    Previous,
    /// Of the one after it.
    Next,
    /// This one of its bits flips.
    Flip(u64),
}

impl Harm {
    /// Those that take the whole sector.
    pub const WHOLE: [Self; 4] = [Self::Fill(0), Self::Fill(0xff), Self::Previous, Self::Next];

    fn apply(self, image: &Image, at: Offset) -> Result {
        let mut bytes = [0; SECTOR as usize];
        match self {
            Self::Fill(byte) => bytes.fill(byte),
            Self::Previous => image.read(at.minus(SECTOR), &mut bytes)?,
            Self::Next => image.read(at + SECTOR, &mut bytes)?,
            Self::Flip(bit) => {
                image.read(at, &mut bytes)?;
                bytes[bit as usize / 8] ^= 1 << (bit % 8);
            }
        }
        image.write(at, &bytes)
    }
}

/// A file as the sound image has it.
struct Known {
    stat: Stat,
    /// A directory's names, a symlink's target, or the bytes of a file.
    contents: Vec<u8>,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// An image, and all that is in it.
pub struct Sweep {
    image: Image,
    files: BTreeMap<String, Known>,
    /// The sectors that hold metadata.
    pub sectors: Vec<Offset>,
}

fn contents(fs: &Session, fd: Fd) -> Result<Vec<u8>> {
    let (fs, handle, mut bytes) = (&fs.fs, fs.handle(fd), Vec::new());
    match handle.kind() {
        // A name at a time, as a listing that is taken up again.
        Kind::Directory => {
            let mut next = Some(0);
            while let Some(from) = next.take() {
                fs.read_dir(handle, from, |entry| {
                    bytes.extend([entry.name, &entry.ino.0.to_le_bytes()].concat());
                    next = Some(entry.cookie + 1);
                    false
                })?;
            }
        }
        Kind::Symlink => {
            bytes.resize(MAX_TARGET, 0);
            let len = fs.read_link(handle, &mut bytes)?;
            bytes.truncate(len);
        }
        Kind::File => {
            bytes.resize(fs.stat(handle).size as usize, 0xee);
            let mut done = 0;
            while done < bytes.len() {
                let into = &mut &mut bytes[done..];
                done += fs.read(handle, done as u64, into.len(), into)?;
            }
        }
        _ => {}
    }
    Ok(bytes)
}

fn xattrs(fs: &Session, fd: Fd) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    fs.fs.with_xattrs(fs.handle(fd), |all| {
        all.map(|(k, v)| (k.to_vec(), v.to_vec())).collect()
    })
}

/// The pages that hold the data of the file `fd`.
fn data_pages(fs: &Session, fd: Fd) -> Vec<Page> {
    let (handle, end) = (fs.handle(fd), MAX_FILE_SIZE / PAGE);
    let (mut pages, mut index) = (Vec::new(), 0);
    while index < end && handle.kind() == Kind::File {
        let extent = fs
            .fs
            .extent(handle, PageIndex(index), end - index)
            .expect("a sound map");
        pages.extend(
            extent
                .at
                .into_iter()
                .flat_map(|at| at.page().up_to(at.page() + extent.pages)),
        );
        index += extent.pages;
    }
    pages
}

fn is_about_damage(error: Error) -> bool {
    matches!(
        error,
        Error::Corrupt { .. } | Error::Refused(_) | Error::ShutDown
    )
}

/// Whether `answer` is an error. It panics on any that is neither `right` nor about damage.
fn failed<T: PartialEq>(what: impl Debug, answer: Result<T>, right: &T) -> bool {
    match &answer {
        Ok(answer) => assert!(answer == right, "a wrong answer: {what:?}"),
        Err(error) => assert!(is_about_damage(*error), "{what:?}: {error}"),
    }
    answer.is_err()
}

impl Sweep {
    /// One that has every structure of the format.
    pub fn every_structure() -> Self {
        Self::new(sample::unmounted(LARGE_POOL_PAGES + 128, |fs| {
            for fill in [
                sample::folded,
                sample::tree,
                sample::guarded,
                sample::forms,
                sample::clones,
            ] {
                fill(fs);
            }
            sample::indexed(fs, 230);
        }))
    }

    /// One of version 1 that a power cut left, after a mount that has upgraded it.
    pub fn upgraded() -> Self {
        let image = sample::version_1();
        let mut fs = Session::mount(&image, false).expect("mount");
        fs.upgrade();
        fs.unmount().expect("unmount");
        Self::new(image)
    }

    /// Takes stock of a sound `image` that has been unmounted.
    pub fn new(image: Image) -> Self {
        let image = Image::new(image.bytes());
        let mut fs = Session::mount(&image, true).expect("mount");
        let mut paths = BTreeMap::from([(ROOT, String::new())]);
        for name in fs.walk() {
            let path = format!("{}/{}", paths[&name.dir], name.name.escape_ascii());
            paths.insert(name.inode, path);
        }
        let data: BTreeSet<Page> = paths.keys().flat_map(|&fd| data_pages(&fs, fd)).collect();
        let known = |fd| Known {
            stat: fs.fs.stat(fs.handle(fd)),
            contents: contents(&fs, fd).expect("its contents"),
            xattrs: xattrs(&fs, fd).expect("its attributes"),
        };
        let files = paths
            .into_iter()
            .map(|(fd, path)| (path, known(fd)))
            .collect();
        let device = Device::<_, Host>::as_is(&image, fs.fs.superblock());
        let mut sectors = BTreeSet::from([LOG.start, REPLICA]);
        let all_of = |page: Page| {
            page.start()
                .up_to(page.start() + PAGE)
                .step_by(SECTOR as usize)
        };
        sectors.extend(all_of(SUPERBLOCK.page()));
        for page in FIRST_POOL_PAGE.up_to(Page(device.pages())) {
            let own = [layout::mark_offset(page), layout::sum_offset(page.chunk())];
            sectors.extend(own.map(|at| at.minus(at.0 % SECTOR)));
            match device.mark(page).expect("a mark") {
                Mark::Cells { class, .. } if class.holds_data() => _ = sectors.insert(page.start()),
                Mark::Free => {}
                _ if data.contains(&page) => {}
                _ => sectors.extend(all_of(page)),
            }
        }
        drop(fs);
        Self {
            sectors: sectors.into_iter().collect(),
            files,
            image,
        }
    }

    /// The bits of `sector` whose words hold anything.
    pub fn bits_in_use(&self, sector: Offset) -> impl Iterator<Item = u64> + '_ {
        let unused = u64::from_le_bytes([sample::MARKER; 8]);
        (0..SECTOR * 8).filter(move |bit| self.image.load(sector + bit / 64 * 8) != Ok(unused))
    }

    /// Asks for all there is to know of each of `files`, and tells whether any call failed.
    fn compare<'a>(fs: &mut Session, files: impl Iterator<Item = (&'a String, &'a Known)>) -> bool {
        let mut has_failed = false;
        for (path, known) in files {
            let fd = match fs.try_open(path) {
                Ok(fd) => fd,
                Err(error) => {
                    has_failed |= failed(path, Err(error), &());
                    continue;
                }
            };
            // The blocks of damaged attributes are not counted.
            let stat = Stat {
                xattr_bytes: known.stat.xattr_bytes,
                ..fs.fs.stat(fs.handle(fd))
            };
            assert_eq!(stat, known.stat, "{path}");
            has_failed |= failed(("contents", path), contents(fs, fd), &known.contents);
            has_failed |= failed(("attributes", path), xattrs(fs, fd), &known.xattrs);
            for (name, value) in &known.xattrs {
                let is_same = fs
                    .fs
                    .with_xattr(fs.handle(fd), name, |found| found == Some(value));
                has_failed |= failed(("an attribute", path), is_same, &true);
            }
        }
        has_failed
    }

    /// Takes whatever the allocator believes to be free, in every kind of page and cell.
    fn fill(fs: &mut Session, dir: Fd) -> Vec<(Fd, Vec<u8>)> {
        let mut written = Vec::new();
        let lens = [100, 200, 400, 700, 1000, 1700].repeat(12).into_iter();
        for (number, len) in lens.chain([1 << 18; 40]).enumerate() {
            let name = format!("{number:0width$}", width = 2 + number % 5 * 60);
            let bytes = vec![number as u8 | 0x80; len];
            let Some(file) = fs.create(dir, name.as_bytes(), Kind::File, b"") else {
                continue;
            };
            fs.set_xattr(file, b"user.new", Some(&bytes[..len.min(2000)]));
            let done = fs.write(file, 0, &bytes).unwrap_or(0);
            written.push((file, bytes[..done].to_vec()));
        }
        _ = fs.fs.sync();
        written
    }

    /// Does `harm` to `sector`, and panics on a wrong answer. Tells whether any call failed.
    pub fn run(&self, sector: Offset, harm: Harm) -> bool {
        let image = self.image.clone();
        harm.apply(&image, sector).expect("a sector of the image");
        let mut fs = match Session::mount(&image, false) {
            Ok(fs) => fs,
            Err(error) => return failed("mount", Err(error), &()),
        };
        let mut has_failed = Self::compare(&mut fs, self.files.iter());
        // The root changes, and the space of these two goes to the new files.
        let is_kept =
            |(path, _): &(&String, &Known)| !matches!(&path[..], "" | "/sparse" | "/late");
        for name in ["sparse", "late"] {
            if let Ok(file) = fs.try_open(name) {
                _ = fs.fs.set_size(fs.handle(file), 0, |_| {});
            }
        }
        for (file, bytes) in Self::fill(&mut fs, ROOT) {
            has_failed |= failed("a new file", contents(&fs, file), &bytes);
        }
        has_failed |= Self::compare(&mut fs, self.files.iter().filter(is_kept));
        has_failed |= fs.unmount().is_err();
        // The inodes in memory hid what the new files did to those on the device.
        has_failed |= match Session::mount(&image, true) {
            Ok(mut fs) => Self::compare(&mut fs, self.files.iter().filter(is_kept)),
            Err(error) => failed("the second mount", Err(error), &()),
        };
        assert!(
            !has_failed || !image.check(Mode::Recovered).is_clean(),
            "fsck finds nothing"
        );
        has_failed
    }
}
