// SPDX-License-Identifier: GPL-2.0

//! Sound file systems that between them use every structure of the format.

use std::collections::BTreeSet;
use std::io::Read as _;
use std::sync::OnceLock;

use pmfs_check::SECTOR;
use pmfs_core::device::read;
use pmfs_core::format::layout::{FIRST_POOL_PAGE, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{mkfs, Attrs, Cloning, Kind, Media as _, MkfsOptions, NewLimits, QuotaKind};

use crate::census::Census;
use crate::image::Image;
pub use crate::image::MARKER;
use crate::parts::Parts;
use crate::rights::{acl, ACL, CAPABILITY, COLLEAGUE, LABEL, OWNER, STRANGER};
use crate::session::{Fd, Session, NOW, ROOT};

const POOL_PAGES: u64 = 96;
/// Room for two folded nodes with their pages, beside the rest.
pub const LARGE_POOL_PAGES: u64 = 3 * 512;

/// An image and what is where in it.
pub struct Sample {
    /// What it shows.
    pub name: &'static str,
    /// The image. Damage only copies of it.
    pub image: Image,
    /// Its structures.
    pub parts: Parts,
    /// Its files.
    pub census: Census,
}

impl Sample {
    /// Takes stock of `image`, which is sound.
    pub fn new(name: &'static str, image: &Image) -> Self {
        let image = Image::new(image.bytes());
        Self {
            name,
            parts: Parts::of(&image),
            census: Census::of(&image),
            image,
        }
    }

    /// Its files as they would be with the small files' bytes of `damaged`, if those differ. Damage
    /// to a page of cells takes them along, and no checksum could tell fsck of that.
    pub fn census_with_data_of(&self, damaged: &Image) -> Option<Census> {
        let places = self.census.files.values().flat_map(|it| it.pages.values());
        let cells = places.filter(|at| at.in_page() != 0);
        let image = self.image.clone();
        for page in BTreeSet::from_iter(cells.map(|at| at.page())) {
            // The first sector is metadata.
            let at = page.start() + SECTOR;
            let data = |image| read::<[u8; (PAGE - SECTOR) as usize]>(image, at);
            match data(damaged) {
                Ok(bytes) if data(&self.image) != Ok(bytes) => {
                    image.write(at, &bytes).expect("a page of the image")
                }
                _ => {}
            }
        }
        (image.writes() != 0).then(|| Census::of(&image))
    }
}

/// An empty file system with `pool` pages to use.
pub fn formatted(pool: u64) -> Image {
    let pages = FIRST_POOL_PAGE.0 + pool;
    let image = Image::new(vec![MARKER; (pages * PAGE) as usize]);
    let options = MkfsOptions {
        pages,
        salt: 0x5eed_0f5a_17ed,
        hash_key: [1, 2],
        root: Attrs::new(0o755, NOW),
        ..MkfsOptions::default()
    };
    mkfs::<_, Host>(&image, &options).expect("mkfs");
    image
}

/// Makes `path` in a directory that exists. A file holds its own path.
pub fn make(fs: &mut Session, path: &str, kind: Kind) -> Fd {
    let (dir, name) = path.rsplit_once('/').expect("a path from the root");
    let target = if kind == Kind::Symlink { path } else { "" };
    let dir = fs.open(dir).expect("its directory");
    let made = fs.create(dir, name.as_bytes(), kind, target.as_bytes());
    let made = made.expect("room for it");
    if kind == Kind::File {
        fs.write(made, 0, path.as_bytes())
            .expect("room for its data");
    }
    made
}

/// Unlinks `path`, which stays open.
fn unlink(fs: &mut Session, path: &str) {
    let (dir, name) = path.rsplit_once('/').expect("a path from the root");
    let (dir, inode) = fs.open(dir).zip(fs.open(path)).expect("the path");
    fs.unlink(dir, name.as_bytes(), inode).expect("unlink");
}

/// Every type of inode, both twins, links, holes, a tall map, chained blobs, and deleted things.
pub fn tree(fs: &mut Session) {
    make(fs, "/a", Kind::Directory);
    make(fs, "/a/b", Kind::Directory);
    let deep = make(fs, "/a/b/deep", Kind::File);
    let data = make(fs, "/a/data", Kind::File);
    let sparse = make(fs, "/sparse", Kind::File);
    make(fs, "/a/symlink", Kind::Symlink);
    make(fs, &format!("/a/b/{}", "long".repeat(50)), Kind::Fifo);
    make(fs, "/a/deleted", Kind::File);
    fs.link(ROOT, b"hard", deep).expect("link");
    fs.set_xattr(deep, b"user.small", Some(b"value"))
        .expect("xattr");
    fs.fs.sync().expect("sync");
    fs.write(data, 5000, &[7; 6000]).expect("write");
    fs.write(sparse, 3 << 20, b"far").expect("write");
    fs.set_xattr(data, b"user.large", Some(&[9; 4100]))
        .expect("xattr");
    unlink(fs, "/a/deleted");
}

/// Files whose last change took a right away, each in another way, and a `lost+found` that
/// everybody may read.
pub fn guarded(fs: &mut Session) {
    type Edit = fn(&mut Attrs);
    let edits: [(&str, Kind, Edit); 11] = [
        ("/lost+found", Kind::Directory, |_| {}),
        ("/closed", Kind::Directory, |it| it.permissions = 0o700),
        ("/closed/open", Kind::Directory, |_| {}),
        ("/closed/open/file", Kind::File, |_| {}),
        ("/mode", Kind::File, |it| it.permissions = 0o600),
        ("/owner", Kind::File, |it| it.uid = COLLEAGUE.0),
        ("/group", Kind::File, |it| it.gid = 7),
        ("/set-id", Kind::File, |it| it.permissions = 0o755),
        ("/immutable", Kind::File, |it| it.flags = Attrs::IMMUTABLE),
        ("/append", Kind::Directory, |it| it.flags = Attrs::APPEND),
        ("/pipe", Kind::Fifo, |it| it.permissions = 0o400),
    ];
    // The ACLs give the group less than the mask, and one user less than everybody.
    let xattrs = [
        ("/mask", ACL, Some(acl(0o775, 0, (STRANGER, 7)))),
        ("/denied", ACL, Some(acl(0o775, 7, (STRANGER, 0)))),
        ("/label", LABEL, Some(b"secret_t".into())),
        ("/capability", CAPABILITY, None),
    ];
    let paths = edits.iter().map(|it| (it.0, it.1));
    for (path, kind) in paths.chain(xattrs.iter().map(|it| (it.0, Kind::File))) {
        let made = make(fs, path, kind);
        let permissions = if path == "/set-id" { 0o6755 } else { 0o775 };
        fs.set_attrs(made, |it| {
            (it.permissions, (it.uid, it.gid)) = (permissions, OWNER);
        })
        .expect("chmod");
    }
    let program = fs.open("/capability").expect("the file");
    fs.set_xattr(program, CAPABILITY, Some(b"all"))
        .expect("xattr");
    for path in ["/mode", "/owner"] {
        let file = fs.open(path).expect("the file");
        fs.write(file, PAGE, path.as_bytes()).expect("write");
    }
    fs.fs.sync().expect("sync");
    for (path, _, edit) in edits {
        let inode = fs.open(path).expect("the file");
        fs.set_attrs(inode, edit).expect("chmod");
    }
    for (path, name, value) in xattrs {
        let inode = fs.open(path).expect("the file");
        fs.set_xattr(inode, name, value.as_deref()).expect("xattr");
    }
}

/// A file in each size of cell, a run at a root, unwritten pages, and an index of attributes.
pub fn forms(fs: &mut Session) {
    for len in [100, 200, 400, 700, 1000, 1700, 13000] {
        let file = make(fs, &format!("/bytes{len}"), Kind::File);
        fs.write(file, 0, &vec![len as u8; len]).expect("write");
    }
    for (name, len) in [(&b"one-unwritten"[..], PAGE), (b"unwritten", 4 * PAGE)] {
        let file = fs.create(ROOT, name, Kind::File, b"").expect("room");
        fs.fs
            .allocate(fs.handle(file), 0, len, false, NOW)
            .expect("fallocate");
    }
    let file = fs.open("/unwritten").expect("the file");
    fs.write(file, 5000, b"written").expect("write");
    for number in 0..36 {
        let name = format!("user.{number}");
        fs.set_xattr(file, name.as_bytes(), Some(name.as_bytes()))
            .expect("xattr");
    }
}

/// Pages with two owners and with three, in a root's run and under nodes, and copies in the place of some.
pub fn clones(fs: &mut Session) {
    let [source, twin, part] = ["/source", "/twin", "/part"].map(|path| make(fs, path, Kind::File));
    let bytes = Vec::from_iter((0..5 * PAGE).map(|at| (at % 251) as u8));
    fs.write(source, 0, &bytes).expect("write");
    fs.clone_range((source, 0), (twin, 0), 5 * PAGE, Cloning::Whole)
        .expect("clone");
    fs.clone_range((source, PAGE), (part, 2 * PAGE), 2 * PAGE, Cloning::Whole)
        .expect("clone");
    fs.write(twin, 4 * PAGE, b"its own").expect("write");
}

/// A file with a folded node of written pages, and one of unwritten ones.
pub fn folded(fs: &mut Session) {
    let file = make(fs, "/folded", Kind::File);
    fs.write(
        file,
        2 << 20,
        &Vec::from_iter((0..2 << 20).map(|at| (at % 251) as u8)),
    )
    .expect("write");
    fs.fs
        .allocate(fs.handle(file), 4 << 20, 2 << 20, false, NOW)
        .expect("fallocate");
    make(fs, "/beside", Kind::File);
}

/// Three files with a folded node in common, of which one has taken a copy.
pub fn common_node(fs: &mut Session) {
    let [source, twin, third] =
        ["/source", "/twin", "/third"].map(|path| make(fs, path, Kind::File));
    let bytes = Vec::from_iter((0..2 << 20).map(|at| (at % 251) as u8));
    fs.write(source, 2 << 20, &bytes).expect("write");
    fs.fs.sync().and_then(|()| fs.fs.reap()).expect("a fold");
    let free = fs.fs.usage().free_pages;
    for (file, pos) in [(twin, 2 << 20), (third, 4 << 20)] {
        fs.clone_range((source, 2 << 20), (file, pos), 2 << 20, Cloning::InOrder)
            .expect("clone");
    }
    // Each needs a page for what it held, a node for that and a root.
    assert!(
        fs.fs.usage().free_pages >= free - 6,
        "the node is not shared"
    );
    fs.write(third, 5 << 20, b"its own").expect("write");
}

/// The image of version 1 that was cut in a batch.
pub fn version_1() -> Image {
    let (packed, mut bytes) = (include_bytes!("../../format/v1/cut.img.zst"), Vec::new());
    let mut unpacked = ruzstd::StreamingDecoder::new(&packed[..]).expect("zstd");
    unpacked.read_to_end(&mut bytes).expect("an image");
    Image::new(bytes)
}

/// A directory with `names` pipes, which is enough for an index.
pub fn indexed(fs: &mut Session, names: u32) {
    let dir = make(fs, "/big", Kind::Directory);
    make(fs, "/big/sub", Kind::Directory);
    for number in 0..names {
        fs.create(dir, format!("p{number}").as_bytes(), Kind::Fifo, b"")
            .expect("room");
    }
}

/// Leaves orphans, and changes that only the latest view has.
fn unsettle(fs: &mut Session) {
    tree(fs);
    unlink(fs, "/sparse");
    fs.fs.sync().expect("sync");
    let data = fs.open("/a/data").expect("the file");
    fs.write(data, 9 * PAGE, b"tentative").expect("write");
    fs.fs
        .punch(fs.handle(data), PAGE, PAGE, NOW)
        .expect("punch");
    let (a, b) = fs.open("/a").zip(fs.open("/a/b")).expect("the directories");
    fs.rename((a, b"b"), b, (ROOT, b"moved")).expect("rename");
    make(fs, "/late", Kind::File);
}

/// Cuts the power `tenths` of the way through the batch that settles it.
fn cut_in_a_batch(tenths: u64) -> Image {
    let run = |cut: Option<u64>| {
        let image = formatted(POOL_PAGES);
        let mut fs = Session::mount(&image, false).expect("mount");
        unsettle(&mut fs);
        let before = image.writes();
        cut.into_iter()
            .for_each(|writes| image.cut_power_after(writes));
        _ = fs.fs.sync();
        drop(fs);
        image.restore_power(|| false);
        (image.writes() - before, image)
    };
    run(Some(run(None).0 * tenths / 10)).1
}

/// A file system that `fill` has filled, and that was then unmounted.
pub fn unmounted(pool: u64, fill: impl FnOnce(&mut Session)) -> Image {
    let image = formatted(pool);
    let mut fs = Session::mount(&image, false).expect("mount");
    fill(&mut fs);
    fs.unmount().expect("unmount");
    image
}

/// Several owners, a table of two levels, and limits.
fn with_quotas() -> Image {
    let image = unmounted(POOL_PAGES, tree);
    let survey = pmfs_check::examine(&image, &mut |_, _| {}).expect("a walk");
    survey.write_quotas().expect("room for the table");
    let mut fs = Session::mount(&image, false).expect("mount");
    let file = fs.open("/a/data").expect("the file");
    fs.set_attrs(file, |it| (it.uid, it.project) = (OWNER.0, 7))
        .expect("chown");
    let limits = NewLimits {
        soft: Some(8),
        hard: Some(800),
        deadline: None,
    };
    for id in 0..54 {
        fs.fs
            .set_limits(QuotaKind::Project, id, [limits; 2])
            .expect("room for the record");
    }
    fs.unmount().expect("unmount");
    image
}

fn full(fs: &mut Session) {
    tree(fs);
    let filler = make(fs, "/filler", Kind::File);
    fs.write(filler, 0, &[1; 32 * PAGE as usize]);
}

/// The samples. They are made once.
pub fn all() -> &'static [Sample] {
    static SAMPLES: OnceLock<Vec<Sample>> = OnceLock::new();
    SAMPLES.get_or_init(|| {
        let images = [
            ("tree", unmounted(POOL_PAGES, tree)),
            ("guarded", unmounted(POOL_PAGES, guarded)),
            ("full", unmounted(28, full)),
            ("unsettled", cut_in_a_batch(0)),
            ("claimed", cut_in_a_batch(5)),
            ("committed", cut_in_a_batch(8)),
            ("forms", unmounted(POOL_PAGES, forms)),
            ("clones", unmounted(POOL_PAGES, clones)),
            ("version-1", version_1()),
            ("quotas", with_quotas()),
            ("indexed", unmounted(POOL_PAGES, |fs| indexed(fs, 44))),
            ("mapped-index", unmounted(POOL_PAGES, |fs| indexed(fs, 230))),
            ("folded", unmounted(LARGE_POOL_PAGES, folded)),
            ("common-node", unmounted(LARGE_POOL_PAGES, common_node)),
        ];
        let samples = images.iter().map(|(name, image)| Sample::new(name, image));
        samples.collect()
    })
}

/// The sample called `name`.
pub fn named(name: &str) -> &'static Sample {
    all()
        .iter()
        .find(|it| it.name == name)
        .expect("a sample's name")
}
