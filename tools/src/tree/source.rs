// SPDX-License-Identifier: GPL-2.0

//! What `mkfs -d` copies from.

use std::fs::File;
use std::io;
use std::os::fd::AsFd as _;
use std::path::Path;

use anyhow::{ensure, Context as _, Result};
use indicatif::ProgressBar;

use super::archive::Archive;
use super::fill::{Clock, Filler};
use super::host::{identity, Identity};
use super::import;
use crate::offline::{Inode, Volume};
use crate::output::shown;

enum Tree {
    Directory(File),
    Archive(Archive),
}

pub struct Source {
    tree: Tree,
    name: String,
    /// The file that the copy goes to, which may lie in the tree.
    image: Option<Identity>,
}

impl Source {
    /// Opens a directory or a tar file, or standard input for `-`.
    pub fn open(path: &Path, image: &Path) -> Result<Self> {
        let (name, file) = match path == Path::new("-") {
            true => {
                let input = io::stdin().as_fd().try_clone_to_owned();
                ("standard input".into(), input.map(File::from))
            }
            false => (shown(path), File::open(path)),
        };
        let image = image.metadata().ok().as_ref().map(identity);
        let open = || {
            let file = file?;
            let about = file.metadata()?;
            ensure!(Some(identity(&about)) != image, "it is the image itself");
            Ok(match about.is_dir() {
                true => Tree::Directory(file),
                false => Tree::Archive(Archive::open(file)?),
            })
        };
        let tree = open().with_context(|| format!("cannot copy {name}"))?;
        Ok(Self { tree, name, image })
    }

    /// Makes it possible to copy more than once, if need be through a nameless file in `dir`.
    pub fn make_repeatable(&mut self, dir: &Path) -> Result<()> {
        match &mut self.tree {
            Tree::Directory(_) => Ok(()),
            Tree::Archive(archive) => archive
                .spool(dir)
                .with_context(|| format!("cannot keep a copy of {} in {}", self.name, shown(dir))),
        }
    }

    pub fn copy_into(&self, volume: &Volume, clock: Clock, progress: &ProgressBar) -> Result<()> {
        let (root, filler) = (Inode::root(volume)?, Filler::new(clock, progress));
        match &self.tree {
            Tree::Directory(dir) => import::copy((dir, &self.name), self.image, root, filler),
            Tree::Archive(archive) => archive.unpack(root, filler).context(self.name.clone()),
        }
    }
}
