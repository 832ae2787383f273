// SPDX-License-Identifier: GPL-2.0

//! The mounts that this process can see.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context as _, Result};
use rustix::fs::{major, makedev, minor};

use crate::output::shown;

/// `pmfs mount` gives the type `fuse.` and this.
pub const FUSE_SUBTYPE: &str = "pmfs";

/// What `pmfs mount` calls `path` in the table of mounts. It passes through a list of options, so
/// what would be special there is written as in a URL.
pub fn source_name(path: &Path) -> std::io::Result<String> {
    let mut name = String::new();
    for chunk in path
        .canonicalize()?
        .as_os_str()
        .as_encoded_bytes()
        .utf8_chunks()
    {
        name += &chunk
            .valid()
            .replace('%', "%25")
            .replace(',', "%2C")
            .replace('\\', "%5C");
        name.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    Ok(name)
}

/// A line of `/proc/self/mountinfo`.
pub struct Mount {
    pub point: PathBuf,
    device: u64,
    source: PathBuf,
    is_ours: bool,
    /// It is one of `pmfs mount`.
    is_served: bool,
    /// The file system is, and so every mount of it in every namespace.
    is_read_only: bool,
    /// This mount of it is.
    forbids_writing: bool,
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

fn all() -> Vec<Mount> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let lines = table.split(|&byte| byte == b'\n');
    lines.filter_map(Mount::parse).collect()
}

/// The number of the block device `path`, if it is one.
fn number(path: &Path) -> Option<u64> {
    let about = fs::metadata(path).ok()?;
    about.file_type().is_block_device().then(|| about.rdev())
}

/// The number of the character device `path`, if it is one.
fn character_number(path: &Path) -> Option<u64> {
    let about = fs::metadata(path).ok()?;
    about.file_type().is_char_device().then(|| about.rdev())
}

impl Mount {
    /// The character device that it is a mount of. Its own number is then an anonymous one.
    fn character(&self) -> Option<u64> {
        character_number(&self.source).filter(|_| self.is_ours)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [_, _, device, _, point, own_options, .., kind, source, options] = fields[..] else {
            return None;
        };
        let (major, minor) = std::str::from_utf8(device).ok()?.split_once(':')?;
        let starts_with_ro = |list: &[u8]| list.split(|&byte| byte == b',').next() == Some(b"ro");
        Some(Self {
            point: unescape(point),
            device: makedev(major.parse().ok()?, minor.parse().ok()?),
            source: unescape(source),
            is_ours: kind == b"pmfs_rs",
            is_served: kind.strip_prefix(b"fuse.") == Some(FUSE_SUBTYPE.as_bytes()),
            is_read_only: starts_with_ro(options),
            forbids_writing: starts_with_ro(own_options),
        })
    }

    /// The less, the better it serves a command: a directory that no other mount covers, and writable.
    fn drawbacks(&self) -> [bool; 2] {
        [self.open().is_err(), self.forbids_writing]
    }

    /// The best mount of the device or the image `path`, if it has any.
    pub fn of(path: &Path) -> Option<Self> {
        let (block, character, source) = (
            number(path),
            character_number(path),
            source_name(path).ok()?,
        );
        let mounts = all().into_iter().filter(|mount| {
            Some(mount.device) == block
                || character.is_some() && mount.character() == character
                || mount.is_served && mount.source == Path::new(&source)
        });
        mounts.min_by_key(Self::drawbacks)
    }

    /// The best mount of each pmfs_rs that the kernel has.
    pub fn each_file_system() -> Vec<Self> {
        let mut mounts = all();
        mounts.retain(|mount| mount.is_ours);
        mounts.sort_by_cached_key(|mount| (mount.device, mount.drawbacks()));
        mounts.dedup_by_key(|mount| mount.device);
        mounts
    }

    /// Whether it is a pmfs_rs that the kernel does not write to.
    pub fn is_at_rest(&self) -> bool {
        self.is_ours && self.is_read_only
    }

    pub fn is_root(&self) -> bool {
        fs::metadata("/").is_ok_and(|root| root.dev() == self.device)
    }

    /// Opens the mount point, which must not have been covered by another mount.
    pub fn open(&self) -> Result<File> {
        let name = shown(&self.point);
        ensure!(
            !self.is_served,
            "it is mounted on {name} through FUSE; unmount it first"
        );
        ensure!(self.is_ours, "{name} is not a pmfs_rs");
        // Any kind of file can be bound somewhere, and to open a pipe or a device is not harmless.
        let dir = File::open(self.point.join(".")).context(name.clone())?;
        let is_visible = dir.metadata()?.dev() == self.device;
        ensure!(is_visible, "{name} is hidden by another mount");
        Ok(dir)
    }

    /// Opens the directory `path` if that is what the user named it by, and otherwise the mount point.
    pub fn open_at(&self, path: &Path) -> Result<File> {
        match path.is_dir() {
            true => Ok(File::open(path)?),
            false => self.open(),
        }
    }

    /// The node of its device. The name that it was mounted by may be gone, as `/dev/root` is.
    fn node(&self) -> Option<PathBuf> {
        if self.character().is_some() {
            return Some(self.source.clone());
        }
        let (major, minor) = (major(self.device), minor(self.device));
        let event = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/uevent"));
        let event = event.unwrap_or_default();
        let names = event.lines().filter_map(|it| it.strip_prefix("DEVNAME="));
        std::iter::once(self.source.clone())
            .chain(names.map(|name| Path::new("/dev").join(name)))
            .find(|path| number(path) == Some(self.device))
    }
}

/// Whether the topmost mount on `point` is one of `pmfs mount` that has this [`source_name`].
pub fn is_served_on(source: &str, point: &Path) -> bool {
    let top = all().into_iter().rfind(|mount| mount.point == point);
    top.is_some_and(|mount| mount.is_served && mount.source == Path::new(source))
}

/// `path`, or the device that is mounted there if it is a directory.
pub fn device_of(path: &Path) -> Result<PathBuf> {
    let Some(about) = fs::metadata(path).ok().filter(fs::Metadata::is_dir) else {
        return Ok(path.into());
    };
    let (name, point) = (shown(path), path.canonicalize()?);
    // Any other directory is refused: it may be a mount point on which nothing is mounted yet.
    let is_it = |mount: &Mount| mount.device == about.dev() && mount.point == point;
    let mount = all().into_iter().find(is_it);
    ensure!(
        !mount.as_ref().is_some_and(|mount| mount.is_served),
        "{name}: it is mounted through FUSE; unmount it first"
    );
    let mount = mount.filter(|mount| mount.is_ours);
    let mount =
        mount.with_context(|| format!("{name}: no pmfs_rs is mounted on this directory"))?;
    let node = mount.node();
    node.with_context(|| format!("{name}: its device has no node in /dev"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_only_mount_of_a_writable_file_system_is_not_at_rest() {
        let line = |options| format!(r"7 1 259:0 / /a\040b\134 ro shared:1 - pmfs_rs /x {options}");
        let parse = |options| Mount::parse(line(options).as_bytes()).unwrap();
        assert_eq!(parse("ro").point, Path::new(r"/a b\"));
        assert!(parse("ro,dax=always").is_at_rest());
        assert!(!parse("rw,errors=remount-ro").is_at_rest());
    }
}
