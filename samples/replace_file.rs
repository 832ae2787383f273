// SPDX-License-Identifier: GPL-2.0

//! Replaces a file with standard input, so that a power cut leaves the old contents or all of the
//! new.
//!
//! pmfs_rs makes calls durable in the order in which they were made, so the rename cannot overtake
//! the data, and no `fsync` is needed between them. The new contents are durable after the persist
//! interval. Other file systems need that `fsync`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{bail, Context, Result};

fn fill_and_rename(mut new: File, temporary: &Path, path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(old) => new.set_permissions(old.permissions())?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    io::copy(&mut io::stdin().lock(), &mut new)?;
    fs::rename(temporary, path)
}

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let [path] = &arguments[..] else {
        bail!("usage: replace-file FILE <NEW_CONTENTS");
    };
    // In the same directory, since a rename cannot leave its file system.
    let temporary = path.with_file_name(format!(".replace-file.{}", process::id()));
    let new = File::create_new(&temporary).with_context(|| format!("cannot make {temporary:?}"))?;
    fill_and_rename(new, &temporary, path)
        .inspect_err(|_| _ = fs::remove_file(&temporary))
        .with_context(|| format!("cannot replace {path:?}"))
}
