// SPDX-License-Identifier: GPL-2.0

//! Follows paths, for those who read an image and those who build one.

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::{Error, Kind};

use crate::output::Escaped;

/// As in the kernel.
const MAX_SYMLINKS: u32 = 40;

/// An open inode.
pub trait Resolve: Sized {
    /// The root of its file system.
    fn top(&self) -> Result<Self, Error>;

    /// What a directory has under `name`.
    fn step(&self, name: &[u8]) -> Result<Self, Error>;

    fn is(&self, kind: Kind) -> bool;

    /// A symlink's target.
    fn leads_to(&self) -> Result<Vec<u8>, Error>;

    /// Finds `path` from the root. Symlinks lead within the file system, never out of it; one at
    /// the end is followed only if `follow`.
    fn resolve(&self, path: &[u8], follow: bool) -> Result<Self> {
        walk(self, path, follow).with_context(|| Escaped(path).to_string())
    }
}

fn walk<T: Resolve>(any: &T, path: &[u8], follow: bool) -> Result<T> {
    let parts = |path: &[u8]| -> Vec<Vec<u8>> {
        path.rsplit(|&byte| byte == b'/')
            .map(<[u8]>::to_vec)
            .collect()
    };
    let (mut here, mut above) = (any.top()?, Vec::new());
    let (mut ahead, mut symlinks) = (parts(path), 0);
    while let Some(name) = ahead.pop() {
        if !here.is(Kind::Directory) {
            bail!(Error::NotDirectory);
        }
        match name.as_slice() {
            b"" | b"." => continue,
            b".." => {
                here = above.pop().unwrap_or(here);
                continue;
            }
            _ => {}
        }
        let child = here.step(&name)?;
        if !child.is(Kind::Symlink) || ahead.is_empty() && !follow {
            above.push(std::mem::replace(&mut here, child));
            continue;
        }
        symlinks += 1;
        ensure!(
            symlinks <= MAX_SYMLINKS,
            "too many levels of symbolic links"
        );
        let target = child.leads_to()?;
        if target.starts_with(b"/") {
            above.clear();
            here = any.top()?;
        }
        ahead.extend(parts(&target));
    }
    Ok(here)
}
