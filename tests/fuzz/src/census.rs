// SPDX-License-Identifier: GPL-2.0

//! All that a mount shows of an image, by inode. It uses the core, and nothing of the checker.

use std::collections::{BTreeMap, BTreeSet};

use pmfs_core::format::layout::{state, PAGE};
use pmfs_core::format::word::MAX_MOUNTS;
use pmfs_core::host::Host;
use pmfs_core::{recovery, Ino, Kind, Offset, PageIndex};

use crate::image::Image;
use crate::session::{Contents, Fd, Session, MOST_EXTENTS, ROOT};

/// An inode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Its type, attributes and data.
    pub contents: Contents,
    /// Its extended attributes.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Its names, each with its directory. The root has none.
    pub names: BTreeSet<(Ino, Vec<u8>)>,
    /// For each index of a page of its data, where that or its cell lies.
    pub pages: BTreeMap<u64, Offset>,
}

/// Every inode that has a name, and the root.
#[derive(Default)]
pub struct Census {
    /// What each is like.
    pub files: BTreeMap<Ino, File>,
    /// The paths of each.
    pub paths: BTreeMap<Ino, Vec<Vec<u8>>>,
}

fn pages(fs: &Session, fd: Fd) -> BTreeMap<u64, Offset> {
    let (handle, mut pages, mut index) = (fs.handle(fd), BTreeMap::new(), 0);
    let end = match handle.kind() {
        Kind::File => fs.fs.stat(handle).size.div_ceil(PAGE),
        _ => 0,
    };
    for _ in 0..MOST_EXTENTS {
        let Some(Ok(extent)) =
            (index < end).then(|| fs.fs.extent(handle, PageIndex(index), end - index))
        else {
            break;
        };
        if let Some(at) = extent.at {
            pages.extend((index..index + extent.pages).zip((0..).map(|page| at + page * PAGE)));
        }
        index += extent.pages;
    }
    pages
}

impl Census {
    /// Takes in what can be read after recovery. An image that does not mount has no files.
    pub fn of(image: &Image) -> Self {
        let (image, mut census) = (image.clone(), Self::default());
        // A stray word of an epoch that has not begun has never been written through.
        if let Ok(device) = recovery::open::<_, Host>(&image, false) {
            _ = device.store_sealed(state::MOUNTS, (device.mount() + 8) % (MAX_MOUNTS - 1));
        }
        let Ok(mut fs) = Session::mount(&image, true) else {
            return census;
        };
        let mut paths = BTreeMap::from([(ROOT, Vec::new())]);
        census.add(&mut fs, ROOT, b"/".into());
        for name in fs.walk() {
            let path = [&paths[&name.dir][..], b"/", &name.name].concat();
            let dir = fs.handle(name.dir).ino();
            let file = census.add(&mut fs, name.inode, path.clone());
            file.names.insert((dir, name.name));
            paths.insert(name.inode, path);
        }
        census
    }

    fn add(&mut self, fs: &mut Session, fd: Fd, path: Vec<u8>) -> &mut File {
        let ino = fs.handle(fd).ino();
        self.paths.entry(ino).or_default().push(path);
        self.files.entry(ino).or_insert_with(|| {
            let xattrs = fs.fs.with_xattrs(fs.handle(fd), |xattrs| {
                xattrs.map(|(k, v)| (k.to_vec(), v.to_vec())).collect()
            });
            let mut contents = fs.contents(fd, 64);
            // What cannot be read must not pass for a file that has no ACL.
            if xattrs.is_err() {
                contents.attrs.permissions = 0;
            }
            File {
                contents,
                xattrs: xattrs.unwrap_or_default(),
                names: BTreeSet::new(),
                pages: pages(fs, fd),
            }
        })
    }
}
