// SPDX-License-Identifier: GPL-2.0

//! Keeps a copy of every file of a tree in one directory, as a package mirror does.
//!
//! A lookup in pmfs_rs costs about the same among millions of names as among thousands, so the
//! mirror needs no levels of subdirectories. `pool/a.deb` becomes `pool%2Fa.deb`.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};

/// No two paths get the same name.
fn flat_name(path: &Path) -> OsString {
    let mut name = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'/' | b'%' => name.extend(format!("%{byte:02X}").bytes()),
            _ => name.push(byte),
        }
    }
    OsString::from_vec(name)
}

/// Returns whether the copy was out of date.
fn update(original: &Path, copy: &Path) -> io::Result<bool> {
    let stamp = |path| fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?)));
    let wanted = stamp(original)?;
    if stamp(copy).ok() == Some(wanted) {
        return Ok(false);
    }
    // Readers see only whole files, and so does a mount after a power cut. No flat name is this.
    let partial = copy.with_file_name("%partial");
    let mut file = File::create(&partial)?;
    io::copy(&mut File::open(original)?, &mut file)?;
    file.set_modified(wanted.1)?;
    fs::rename(partial, copy).map(|()| true)
}

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let [source, mirror] = &arguments[..] else {
        bail!("usage: flat-mirror SOURCE MIRROR");
    };
    let source = fs::canonicalize(source).with_context(|| format!("cannot read {source:?}"))?;
    fs::create_dir_all(mirror).with_context(|| format!("cannot make {mirror:?}"))?;
    let inside = fs::canonicalize(mirror)?.starts_with(&source);
    ensure!(!inside, "the mirror must lie outside the source");

    let (mut ahead, mut files, mut copied) = (vec![source.clone()], 0, 0);
    while let Some(directory) = ahead.pop() {
        let entries = fs::read_dir(&directory);
        for entry in entries.with_context(|| format!("cannot list {directory:?}"))? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if kind.is_dir() {
                ahead.push(path);
            } else if kind.is_file() {
                let copy = mirror.join(flat_name(path.strip_prefix(&source)?));
                let updated = update(&path, &copy);
                copied += u64::from(updated.with_context(|| format!("cannot copy {path:?}"))?);
                files += 1;
            }
        }
    }
    // One fsync is enough: it commits all earlier calls too.
    File::open(mirror)?.sync_all()?;
    println!("{files} files, {copied} copied");
    Ok(())
}
