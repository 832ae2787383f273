// SPDX-License-Identifier: GPL-2.0

//! Coffers. The images are made through the core, since only the module has a command for that.

mod random;
mod repairs;
mod serving;
mod showing;

use pmfs_core::coffer::{self, NewCoffer, Vault};
use pmfs_core::format::inode::{header, twin_offset, Identity, Inode, Twin};
use pmfs_core::format::layout::{PAGE, SUPERBLOCK};
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::{Host, Memory};
use pmfs_core::{
    device, Attrs, Config, Ino, Kind, Media, MkfsOptions, NewInode, Offset, XattrMode,
};
use pmfs_posix::{now, Caller, Change, Files, NewFile, Policy};

use crate::Shell;

const MIB: u64 = 1 << 20;
const OWNER: Caller = Caller { uid: 700, gid: 800 };

type Volume<'a> = pmfs_core::Volume<&'a dyn Media, Host>;
type Tree<'a> = pmfs_posix::Tree<&'a dyn Media, Host>;
type Node<'t, 'a> = pmfs_posix::Node<'t, &'a dyn Media, Host>;

/// With one CPU, as the server has, where things lie does not depend on which thread runs the test.
fn host() -> Host {
    Host {
        cpus: 1,
        ..Host::default()
    }
}

fn mount(media: &dyn Media) -> Volume<'_> {
    Volume::mount(media, host(), Config::default()).unwrap()
}

fn serve_with(media: &dyn Media, policy: Policy) -> Tree<'_> {
    let volume = mount(media);
    Tree::new(Files { volume, policy }, host, 1)
}

fn serve(media: &dyn Media) -> Tree<'_> {
    serve_with(media, Policy::default())
}

fn unexpected(error: pmfs_posix::Error) {
    panic!("{error}");
}

fn end(tree: Tree) {
    tree.unmount(unexpected).unwrap();
}

fn find<'t, 'a>(tree: &'t Tree<'a>, path: &str) -> pmfs_posix::Result<Node<'t, 'a>> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    names.try_fold(tree.root()?, |dir, name| dir.child(name.as_bytes()))
}

fn at<'t, 'a>(tree: &'t Tree<'a>, path: &str) -> Node<'t, 'a> {
    find(tree, path).unwrap()
}

fn make<'t, 'a>(tree: &'t Tree<'a>, path: &str, mode: u32) -> pmfs_posix::Result<Node<'t, 'a>> {
    let (dir, name) = path.rsplit_once('/').unwrap();
    let new = NewFile {
        caller: OWNER,
        mode: mode as u16,
        target: b"sub/small",
        ..NewFile::default()
    };
    find(tree, dir)?.make(name.as_bytes(), &new)
}

fn append(file: &Node, mut bytes: &[u8]) -> pmfs_posix::Result {
    while !bytes.is_empty() {
        let count = file.write(file.stat().size, bytes.len(), &mut { bytes })?;
        bytes = &bytes[count..];
    }
    Ok(())
}

fn put<'t, 'a>(tree: &'t Tree<'a>, path: &str, bytes: &[u8]) -> Node<'t, 'a> {
    let file = make(tree, path, libc::S_IFREG | 0o644).unwrap();
    append(&file, bytes).unwrap();
    file
}

fn contents(file: &Node) -> Vec<u8> {
    let (mut bytes, mut done) = (vec![0; file.stat().size as usize], 0);
    while done < bytes.len() {
        let rest = &mut &mut bytes[done..];
        done += file.read(done as u64, rest.len(), rest).unwrap();
    }
    bytes
}

/// Bytes of which no two pages are alike.
fn pattern(len: u64) -> Vec<u8> {
    (1..=len / 8).flat_map(u64::to_le_bytes).collect()
}

fn new_coffer(tree: &Tree, path: &str, limit: u64) {
    let ino = make(tree, path, libc::S_IFDIR | 0o750).unwrap().ino();
    let new = NewCoffer {
        limit,
        random: [ino.0, 2, 3],
        now: now(),
    };
    let outer = tree.outer();
    (outer.volume.make_coffer(&outer.open(ino).unwrap(), &new)).unwrap();
}

fn blank(size: u64) -> Memory {
    // What a coffer gains must not show these.
    let memory = Memory::new(size, 0xa5);
    let options = MkfsOptions {
        pages: size / PAGE,
        salt: 5,
        root: Attrs::new(0o755, now()),
        ..MkfsOptions::default()
    };
    pmfs_core::mkfs::<_, Host>(&memory, &options).unwrap();
    memory
}

/// The coffers `/box` and `/other`, each with files, between two ordinary ones.
fn sample() -> Memory {
    let memory = blank(32 * MIB);
    let tree = serve(&memory);
    put(&tree, "/a", b"first");
    new_coffer(&tree, "/box", 4 << 30);
    new_coffer(&tree, "/other", 8 * MIB);
    put(&tree, "/z", b"last");
    put(&tree, "/other/file", b"other");
    make(&tree, "/box/sub", libc::S_IFDIR | 0o755).unwrap();
    make(&tree, "/box/link", libc::S_IFLNK | 0o777).unwrap();
    put(&tree, "/box/big", &pattern(5 * MIB));
    let small = put(&tree, "/box/sub/small", b"small");
    (small.set_xattr(OWNER, b"user.note", Some(b"kept"), XattrMode::Any)).unwrap();
    at(&tree, "/box").link(b"twin", &small).unwrap();
    drop(small);
    end(tree);
    memory
}

const SAMPLE: &str =
    "a\nbox\nbox/big\nbox/link\nbox/sub\nbox/sub/small\nbox/twin\nother\nother/file\nz\n";

/// Runs `work` on the outer volume, with the directory and the vault of `/box`.
fn outside<T>(memory: &Memory, work: impl FnOnce(&Files<&dyn Media, Host>, [Ino; 2]) -> T) -> T {
    let tree = serve(memory);
    let (outer, dir) = (tree.outer(), at(&tree, "/box").ino());
    let vault = outer.open(dir).unwrap().child(b"vault").unwrap().ino();
    let done = work(outer, [dir, vault]);
    end(tree);
    done
}

/// Runs `work` on the vault of `/box`, as its borrower could.
fn in_the_vault<T>(memory: &Memory, work: impl FnOnce(&dyn Media) -> T) -> T {
    outside(memory, |outer, [dir, _]| {
        work(&Vault::open(&outer.volume, &outer.open(dir).unwrap()).unwrap())
    })
}

/// Runs `work` on the root of `/box`, with none of the rules of trust.
fn inside<T>(memory: &Memory, work: impl FnOnce(&Volume, &pmfs_core::Handle<Host>) -> T) -> T {
    in_the_vault(memory, |vault| {
        let volume = coffer::mount(vault, host(), Config::default()).unwrap();
        let root = volume.root().unwrap();
        let done = work(&volume, &root);
        volume.release(&root);
        volume.set_read_only(true).unwrap();
        done
    })
}

/// The sample, with `/box/evil` and the device node `/box/disk`.
fn hostile() -> Memory {
    let memory = sample();
    inside(&memory, |volume, root| {
        let evil = NewInode {
            attrs: Attrs {
                uid: 0,
                gid: 0,
                flags: Attrs::IMMUTABLE | Attrs::NODUMP,
                ..Attrs::new(0o6755, now())
            },
            xattrs: &[
                (b"security.capability", b"all"),
                (b"security.selinux", b"forged"),
                (b"trusted.x", b"y"),
                (b"user.fine", b"yes"),
            ],
            ..NewInode::default()
        };
        let disk = NewInode {
            kind: Kind::BlockDevice,
            attrs: Attrs::new(0o666, now()),
            rdev: 0x800,
            ..NewInode::default()
        };
        volume.release(&volume.create(root, b"evil", &evil).unwrap());
        volume.release(&volume.create(root, b"disk", &disk).unwrap());
    });
    memory
}

/// Zeroes the nested inode of `path`.
fn destroy(memory: &Memory, path: &str) {
    let tree = serve(memory);
    let (_, ino) = coffer::Boundary::split_ino(at(&tree, path).ino()).unwrap();
    end(tree);
    in_the_vault(memory, |vault| vault.clear(ino.offset(), 256).unwrap());
}

/// Changes the live twin of `ino`, with a right checksum.
fn forge(media: &dyn Media, ino: Ino, change: impl FnOnce(&mut Inode)) {
    let superblock: Superblock = device::read(&media, SUPERBLOCK).unwrap();
    let (salt, live) = (superblock.salt(), ino.offset() + header::LIVE);
    let place = twin_offset(ino, salt.unseal(live, media.load(live).unwrap()).unwrap());
    let identity: Identity = device::read(&media, ino.offset() + header::IDENTITY).unwrap();
    let twin: Twin = device::read(&media, place).unwrap();
    let mut inode = (twin.decode::<Host>(salt, superblock.pages.get(), ino, &identity)).unwrap();
    change(&mut inode);
    let twin = Twin::new::<Host>(salt, ino, &identity, &inode);
    media
        .write(place, zerocopy::IntoBytes::as_bytes(&twin))
        .unwrap();
}

/// Erases the entry for `ino`.
fn erase_entry(memory: &Memory, name: &[u8], ino: Ino) {
    let is_it =
        |line: &[u8]| line[40..].starts_with(name) && line[30..35] == ino.0.to_le_bytes()[..5];
    let line = bytes_of(memory).chunks(64).position(is_it).unwrap();
    memory.clear(Offset(line as u64 * 64), 64).unwrap();
}

fn bytes_of(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.size() as usize];
    memory.read(Offset(0), &mut bytes).unwrap();
    bytes
}

impl Shell {
    fn with(memory: &Memory) -> Self {
        let shell = Self::new();
        std::fs::write(shell.path("img"), bytes_of(memory)).unwrap();
        std::fs::write(shell.path("big"), pattern(5 * MIB)).unwrap();
        shell
    }

    fn memory(&self) -> Memory {
        let image = self.image();
        let memory = Memory::new(image.len() as u64, 0);
        memory.write(Offset(0), &image).unwrap();
        memory
    }
}

#[track_caller]
fn assert_sound(memory: &Memory) {
    let copy = memory.snapshot();
    let report = pmfs_check::Checkup::new(&(&copy as &dyn Media), &mut |_, _| {})
        .unwrap()
        .report;
    assert!(report.is_clean(), "{report}");
}

fn chown(uid: u32) -> Change {
    Change {
        uid: Some(uid),
        ..Change::default()
    }
}
