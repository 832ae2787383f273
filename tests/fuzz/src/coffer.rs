// SPDX-License-Identifier: GPL-2.0

//! What a hostile borrower can leave in a coffer: a damaged image, a tampered call log, or both. None of
//! it may reach the outer volume or the coffer next door.

use std::ops::Range;
use std::sync::OnceLock;

use fastrand::Rng;
use pmfs_check::Mode;
use pmfs_core::coffer::{self, Boundary, NewCoffer, Owner, Vault, CHUNK};
use pmfs_core::device::{read, Decode as _, Device};
use pmfs_core::format::call_log::Left;
use pmfs_core::format::intent::COMMIT;
use pmfs_core::format::layout::{mark_offset, sum_offset, CHUNK_PAGES, PAGE, SUPERBLOCK};
use pmfs_core::format::slot::Pointer;
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::Host;
use pmfs_core::{Attrs, Error, Ino, Kind, Media as _, Offset, Page, Volume};
use zerocopy::IntoBytes as _;

use crate::case::{aside, Case};
use crate::image::Image;
use crate::ring::tamper;
use crate::sample::{self, make, MARKER};
use crate::scrub;
use crate::session::{Name, Session, Tree, NOW, ROOT};

/// The chunks of the largest sample, which the hostile coffer starts with.
const CHUNKS: u64 = 4;
/// Its limit, which the outer volume has room beyond.
const LIMIT: u64 = (CHUNKS + 1) * CHUNK;
const OUTER_POOL: u64 = (CHUNKS + 5) * CHUNK_PAGES;

const BOUNDARY: Boundary = Boundary {
    number: 2,
    owner: Owner {
        uid: 4242,
        gid: 4243,
        project: 4244,
    },
};

type OpenVault<'a, 'b> = Vault<&'b Volume<&'a Image, Host>, &'a Image, Host>;

/// How a case ended, if no promise was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// No call met the damage to the image.
    Unnoticed,
    /// One did.
    Noticed,
    /// The call log was left alone, and every call has happened.
    LogKept,
    /// It was tampered with, and has run.
    LogRun,
    /// It was found damaged.
    LogRefused,
}

/// The outer volume that each case starts from.
struct Outer {
    image: Image,
    /// Where the chunks of the hostile coffer lie, and those of its neighbour.
    chunks: [Vec<Range<Offset>>; 2],
    /// The nodes of the hostile vault's map.
    nodes: Vec<Page>,
    neighbours_tree: Tree,
}

fn vault<'a, 'b>(outer: &'b Session<'a>, name: &str) -> OpenVault<'a, 'b> {
    let dir = outer.fs.lookup(outer.handle(ROOT), name.as_bytes());
    let dir = dir.expect("the coffer's directory");
    let vault = Vault::open(&outer.fs, &dir).expect("its vault");
    outer.fs.release(&dir);
    vault
}

fn mount<'a, 'b, 'c>(
    vault: &'c OpenVault<'a, 'b>,
    continues: bool,
) -> Result<Session<'c, OpenVault<'a, 'b>>, Error> {
    let platform = Host {
        cpus: 1,
        ..Host::default()
    };
    Session::of(coffer::mount(
        vault,
        platform,
        coffer::config(0, continues),
    )?)
}

fn chunks_of(outer: &Session, vault: &OpenVault) -> Vec<Range<Offset>> {
    let mut chunks = Vec::new();
    let listed = outer.fs.each_chunk(vault.file(), |_, at| {
        chunks.push(at..at + CHUNK);
        Ok(())
    });
    listed.map(|()| chunks).expect("whole chunks")
}

fn outer() -> &'static Outer {
    static OUTER: OnceLock<Outer> = OnceLock::new();
    OUTER.get_or_init(|| {
        let (mut chunks, mut neighbours_tree, mut ino) = Default::default();
        let image = sample::unmounted(OUTER_POOL, |fs| {
            for name in ["/hostile", "/neighbour"] {
                let (dir, random) = (make(fs, name, Kind::Directory), [1, 2, 3]);
                let new = NewCoffer {
                    limit: LIMIT,
                    random,
                    now: NOW,
                };
                fs.fs.make_coffer(fs.handle(dir), &new).expect("a coffer");
            }
            let [hostile, neighbour] = ["hostile", "neighbour"].map(|name| vault(fs, name));
            let backed = (0..CHUNKS).try_for_each(|chunk| hostile.back(Offset(chunk * CHUNK)));
            backed
                .and_then(|()| hostile.clear(Offset(0), 2 * CHUNK))
                .expect("an empty vault");
            let mut inside = mount(&neighbour, false).expect("a new coffer");
            inside.fs.set_read_only(false).expect("a writable mount");
            let file = inside.create(ROOT, b"secret", Kind::File, b"");
            inside.write(file.expect("a file"), 0, &[b's'; 9000]);
            neighbours_tree = inside.tree();
            inside.unmount().expect("unmount");
            chunks = [&hostile, &neighbour].map(|vault| chunks_of(fs, vault));
            ino = hostile.file().ino();
        });
        let device =
            Device::<_, Host>::as_is(&image, read(&image, SUPERBLOCK).expect("a superblock"));
        let stored = device.inode(ino).ok().flatten().expect("the vault");
        let root = stored.inode.root.page;
        let lowest = root
            .start()
            .words(CHUNKS)
            .map(|slot| image.load(slot).expect("a slot"));
        let nodes = lowest.map(|word| Pointer::fields(word).0).chain([root]);
        Outer {
            image: Image::new(image.bytes()),
            chunks,
            nodes: nodes.collect(),
            neighbours_tree,
        }
    })
}

/// Makes `contents` those of the hostile coffer in `image`.
fn plant(contents: &Image, image: &Image) {
    let place = |at: u64| outer().chunks[0][(at / CHUNK) as usize].start + at % CHUNK;
    let bytes = contents.bytes();
    for (at, page) in (0..)
        .step_by(PAGE as usize)
        .zip(bytes.chunks(PAGE as usize))
    {
        // What a vault has not been given is zeros.
        if page != [MARKER; PAGE as usize] {
            image.write(place(at), page).expect("a page of the vault");
        }
    }
    contents
        .poisoned()
        .into_iter()
        .for_each(|at| image.poison(place(at.0)));
}

/// Has a superblock that is whole say that it lies in a coffer, and has `size` bytes.
fn nest(contents: &Image, size: u64) -> Result<(), Error> {
    let mut superblock: Superblock = read(contents, SUPERBLOCK)?;
    if superblock.checksum.get() != superblock.sum::<Host>() {
        return Ok(());
    }
    for chunk in contents.size().div_ceil(CHUNK)..size / CHUNK {
        contents.clear(mark_offset(Page::of_chunk(chunk)), CHUNK_PAGES)?;
        contents.store(sum_offset(chunk), 0)?;
    }
    (superblock.coffer, superblock.pages) = (1.into(), (size / PAGE).into());
    superblock.checksum = superblock.sum::<Host>().into();
    contents.write(SUPERBLOCK, superblock.as_bytes())
}

fn assert_no_privilege(fs: &Session<OpenVault>, names: &[Name]) {
    for name in names {
        let found = fs.fs.stat(fs.handle(name.inode));
        let is_device = matches!(found.kind, Kind::CharDevice | Kind::BlockDevice);
        assert_eq!(
            Boundary::check_found(found.ino, found.kind).is_err(),
            is_device
        );
        let shown = BOUNDARY.show(found);
        assert_eq!(Owner::of(&shown.attrs), BOUNDARY.owner);
        assert_eq!(shown.attrs.permissions & !0o777, 0);
        assert_eq!(shown.attrs.flags & (Attrs::IMMUTABLE | Attrs::APPEND), 0);
        assert_eq!(
            Boundary::split_ino(shown.ino),
            Some((BOUNDARY.number, found.ino))
        );
    }
}

/// Reads and changes whatever it can. Returns the first sign of damage.
fn use_it(outer: &Session, vault: &OpenVault, continues: bool, rng: &mut Rng) -> Result<(), Error> {
    let mut fs = mount(vault, continues)?;
    if let step @ 1..=16 = aside(rng).u64(..64) {
        scrub::pass(&fs.fs, step).expect("a pass gets past any damage");
    }
    let mut names = fs.walk();
    fs.skim(&names);
    assert_no_privilege(&fs, &names);
    // The kernel asks for whatever a borrower has said that it opened.
    let told = Ino(rng.u64(..LIMIT / 256 + 9));
    fs.fs.reopen(told, 1).inspect(|it| fs.fs.release(it)).ok();
    fs.fs.set_read_only(false)?;
    fs.exercise(&mut names, rng);
    if rng.u8(..8) == 0 {
        let file = fs.create(ROOT, b"greedy", Kind::File, b"");
        for pos in (0..2 * LIMIT).step_by(CHUNK as usize) {
            file.map(|file| fs.fs.allocate(fs.handle(file), pos, CHUNK, false, NOW));
        }
    }
    fs.remove(&names[names.len().saturating_sub(2)..]);
    if rng.u8(..4) == 0 {
        let give_up = |chunk| outer.fs.return_chunk(vault.file(), chunk);
        fs.fs.shed_chunks(0..LIMIT / CHUNK, give_up)?;
    }
    fs.unmount()
}

/// Makes calls as a borrower of `contents`, and dies. Returns its tree, unless that was in a call.
fn borrow(contents: &Image, rng: &mut Rng) -> Option<Tree> {
    let mut fs = Session::mount(contents, false).ok()?;
    let (mut names, is_interrupted) = (fs.walk(), rng.u8(..3) == 0);
    if is_interrupted {
        contents.cut_power_after(rng.u64(..200));
    }
    for _ in 0..rng.u8(1..4) {
        fs.fs.close_batch();
        fs.exercise(&mut names, rng);
    }
    fs.remove(&names[names.len().saturating_sub(rng.usize(..4))..]);
    let tree = (!is_interrupted).then(|| fs.tree());
    drop(fs);
    contents.restore_power(|| false);
    tree
}

/// Runs the case that `seed` stands for, and panics if a promise is broken.
pub fn run(seed: u64) -> Outcome {
    let (case, mut rng) = (Case::new(seed), Rng::with_seed(!seed));
    let has_log = rng.bool();
    // No honest borrower leaves a volume of version 1, or shared pages.
    let is_damaged = !has_log
        || rng.u8(..8) == 0
        || ["version-1", "clones", "common-node"].contains(&case.sample.name);
    let sound = case.sample.image.clone().with_ring();
    let tree = has_log.then(|| borrow(&sound, &mut rng)).flatten();
    let (mut notes, mut finished) = sound.ring().left();
    let mark = sound.load(COMMIT).expect("a sound image");
    let is_tampered = has_log && rng.u8(..8) != 0;
    if is_tampered {
        notes = tamper(&notes, (mark, sound.size() / PAGE), &mut rng);
        finished = [finished, finished, mark, 0][rng.usize(..4)];
    }
    let contents = if is_damaged { case.image } else { sound };
    if rng.u8(..4) != 0 {
        let is_boastful = is_damaged && rng.u8(..16) == 0;
        // It fails if the superblock is poisoned.
        _ = nest(&contents, LIMIT << u8::from(is_boastful));
    }

    let (base, image) = (outer(), outer().image.clone());
    plant(&contents, &image);
    // Only an outer volume that is read-only makes no access of its own.
    let is_still = rng.bool();
    let fs = Session::mount(&image, is_still).expect("the outer volume");
    let hostile = vault(&fs, "hostile");
    let has_hole = !is_still && rng.u8(..8) == 0;
    if has_hole {
        let returned = fs.fs.return_chunk(hostile.file(), rng.u64(1..CHUNKS));
        returned.expect("a chunk to give back");
    }
    let ([own, neighbours], nodes) = (base.chunks.clone(), &base.nodes);
    image.guard(move |range, writes| {
        let in_node = |node: &Page| node.start() <= range.start && range.end <= node.start() + PAGE;
        let overlaps = |it: &Range<Offset>| it.start < range.end && range.start < it.end;
        let in_own = |at: Offset| own.iter().any(|chunk| chunk.contains(&at));
        let mut pages = range.start.up_to(range.end).step_by(PAGE as usize);
        let is_own = pages.all(in_own) && (range.is_empty() || in_own(range.end.minus(1)));
        match is_still {
            true => is_own || !writes && nodes.iter().any(in_node),
            false => !neighbours.iter().any(overlaps),
        }
    });

    let notes = &notes[..];
    let taken = has_log.then(|| coffer::take_back::<Host>(&hostile, Left { notes, finished }));
    assert_ne!(
        taken,
        Some(Err(Error::NoMemory)),
        "an allocation is out of all proportion"
    );
    let is_honest = has_log && !(is_tampered || is_damaged || has_hole);
    if is_honest {
        assert_eq!(taken, Some(Ok(())));
        let found = mount(&hostile, false)
            .expect("a mount after the recall")
            .tree();
        assert!(
            tree.as_ref().is_none_or(|tree| *tree == found),
            "a call is lost"
        );
    }
    let continues = rng.bool() && (tree.is_some() || !is_honest);
    let used = use_it(&fs, &hostile, continues, &mut rng);
    if is_honest && !is_still {
        assert_eq!(used, Ok(()), "in use after the recall");
    }
    image.guard(|_, _| true);
    // Each chunk has a node, below one more.
    let most_pages = LIMIT / PAGE + LIMIT / CHUNK + 1;
    assert!(hostile.file().pages() <= most_pages, "it is past its limit");
    drop(hostile);
    assert_outside_is_sound(fs, &image);
    match taken {
        None if used.is_ok() => Outcome::Unnoticed,
        None => Outcome::Noticed,
        Some(_) if is_honest => Outcome::LogKept,
        Some(Ok(())) => Outcome::LogRun,
        Some(Err(_)) => Outcome::LogRefused,
    }
}

/// The outer volume and the neighbour take changes, and the hostile coffer can be discarded.
fn assert_outside_is_sound(mut fs: Session, image: &Image) {
    fs.fs.set_read_only(false).expect("a writable outer volume");
    make(&mut fs, "/later", Kind::File);
    let dir = fs.open("hostile").expect("the coffer's directory");
    let [hostile, neighbour] = ["hostile", "neighbour"].map(|name| vault(&fs, name));
    let mut inside = mount(&neighbour, false).expect("the neighbour");
    assert_eq!(inside.tree(), outer().neighbours_tree);
    inside
        .fs
        .set_read_only(false)
        .expect("a writable neighbour");
    inside
        .create(ROOT, b"later", Kind::File, b"")
        .expect("a new file next door");
    inside.unmount().expect("a sound neighbour");
    let discarded = fs.fs.unmake_coffer(fs.handle(dir), hostile.file(), NOW);
    discarded.expect("a coffer can always be discarded");
    drop((hostile, neighbour));
    fs.unmount().expect("a sound outer volume");
    let report = image.check(Mode::Recovered);
    assert!(report.is_clean(), "in the outer volume:\n{report}");
}
