// SPDX-License-Identifier: GPL-2.0

//! The signatures of other file systems, partition tables and volumes.
//!
//! wipefs(8) finds them, since util-linux knows every one that the rest of the system does.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::device::{self, Decode as _, Device};
use pmfs_core::format::layout::{PAGE, REPLICA, SIGNATURE, SUPERBLOCK};
use pmfs_core::format::marks::Mark;
use pmfs_core::format::superblock::{Superblock, MAGIC};
use pmfs_core::host::Host;
use pmfs_core::{Error, Fence, Media as _, Offset, Refusal};
use rustix::fs::{memfd_create, MemfdFlags};

use super::media::Disk;
use super::raw::Kind;
use crate::output::Escaped;

/// An ordinary user's PATH often lacks the last two.
const PLACES: [&str; 3] = ["", "/usr/sbin/", "/sbin/"];
/// One signature can hide another, as a superblock does its backup.
const WIPE_ROUNDS: usize = 8;
/// No signature lies further from an end of its device. The second header of LUKS2 can be at 4 MiB.
const END: u64 = 5 << 20;

pub struct Signature {
    at: u64,
    len: u64,
    kind: String,
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a signature of {} at offset {:#x}", self.kind, self.at)
    }
}

impl Signature {
    fn parse(line: &str) -> Option<Self> {
        let (at, rest) = line.strip_prefix("0x")?.split_once(',')?;
        let (len, kind) = rest.split_once(',')?;
        Some(Self {
            at: u64::from_str_radix(at, 16).ok()?,
            len: len.parse().ok()?,
            kind: Escaped(kind.as_bytes()).to_string(),
        })
    }
}

/// A sparse file as long as `disk`, with those of its bytes that a signature can lie in.
fn copy_of_ends(disk: &Disk) -> Result<File> {
    let copy = File::from(memfd_create("ends", MemfdFlags::CLOEXEC)?);
    let (size, mut page) = (disk.size(), [0; PAGE as usize]);
    copy.set_len(size)?;
    let ends = [0..END.min(size), size.saturating_sub(END)..size];
    for at in ends.into_iter().flat_map(|end| end.step_by(PAGE as usize)) {
        if disk.raw.read(at, &mut page).is_ok() {
            copy.write_all_at(&page, at)?;
        }
    }
    Ok(copy)
}

/// Runs a program of util-linux on `disk`.
fn run(program: &str, options: &[&str], disk: &Disk) -> Result<Output> {
    // It cannot read a character device.
    let (path, input) = match disk.raw.kind {
        Kind::Character => (Path::new("/proc/self/fd/0"), copy_of_ends(disk)?),
        Kind::Block | Kind::Image => (&*disk.path, File::open("/dev/null")?),
    };
    let output = PLACES.into_iter().find_map(|place| {
        let mut command = Command::new(format!("{place}{program}"));
        command.args(options).arg("--").arg(path);
        command.stdin(input.try_clone().ok()?).output().ok()
    });
    output.with_context(|| format!("{program}, from util-linux, is not installed"))
}

/// What blkid(8) knows as `name` of another kind of file system, or nothing.
pub fn tag(disk: &Disk, name: &str) -> Result<Vec<u8>> {
    let options = [
        "--probe",
        "--no-encoding",
        "--output=value",
        "--match-tag",
        name,
    ];
    let value = run("blkid", &options, disk)?.stdout;
    Ok(value.strip_suffix(b"\n").unwrap_or(&value).into())
}

fn has_magic(disk: &Disk, at: Offset) -> bool {
    disk.load(at).map(u64::to_le_bytes) == Ok(MAGIC)
}

/// The superblock, if it passes its checks.
fn whole_superblock(disk: &Disk) -> Option<Superblock> {
    let superblock = device::read::<Superblock>(disk, SUPERBLOCK).ok();
    superblock.filter(|it| it.check::<Host>(SUPERBLOCK, disk.size()).is_ok())
}

/// Every signature but ours.
pub fn foreign(disk: &Disk) -> Result<Vec<Signature>> {
    if disk.size() == 0 {
        return Ok(Vec::new());
    }
    let columns = ["--parsable", "--noheadings", "--output=OFFSET,LENGTH,TYPE"];
    let output = run("wipefs", &columns, disk)?;
    let complaint = Escaped(output.stderr.trim_ascii());
    ensure!(output.status.success(), "wipefs failed: {complaint}");
    let lines = String::from_utf8_lossy(&output.stdout);
    let signatures = lines.lines().filter(|line| !line.starts_with('#'));
    let parse = |line| Signature::parse(line).with_context(|| format!("wipefs printed {line:?}"));
    let mut signatures = signatures.map(parse).collect::<Result<Vec<_>>>()?;
    // A libblkid that knows pmfs_rs finds the first of these, and any other the second.
    if has_magic(disk, SUPERBLOCK) || has_magic(disk, REPLICA) {
        signatures.retain(|it| it.kind != "pmfs_rs" && (it.at, &*it.kind) != (SIGNATURE.0, "sysv"));
    }
    Ok(signatures)
}

/// Every signature, ours first.
fn all(disk: &Disk) -> Result<Vec<Signature>> {
    let ours = has_magic(disk, SUPERBLOCK).then(|| Signature {
        at: SUPERBLOCK.0,
        len: MAGIC.len() as u64,
        kind: "pmfs_rs".into(),
    });
    Ok(ours.into_iter().chain(foreign(disk)?).collect())
}

/// Whether it held pmfs_rs, and a tool such as wipefs has erased the signature that it knows.
pub fn is_wiped(disk: &Disk) -> bool {
    whole_superblock(disk)
        .is_some_and(|it| it.check_signature(disk) == Err(Error::Refused(Refusal::Wiped)))
}

/// The signature that should keep a formatter away.
pub fn in_use(disk: &Disk) -> Result<Option<Signature>> {
    let found = if is_wiped(disk) {
        foreign(disk)
    } else {
        all(disk)
    };
    Ok(found?.into_iter().next())
}

/// Erases every signature.
pub fn wipe(disk: &Disk) -> Result<()> {
    for _ in 0..WIPE_ROUNDS {
        let signatures = all(disk)?;
        if signatures.is_empty() {
            return Ok(());
        }
        for Signature { at, len, .. } in signatures {
            disk.stream_zeros(Offset(at), len)?;
        }
        disk.fence(Fence::Outside)?;
    }
    bail!("signatures remain after {WIPE_ROUNDS} rounds of erasing them")
}

/// Fails if the device has been given to something else, whatever is left of ours.
pub fn ensure_ours(disk: &Disk) -> Result<()> {
    let ours = whole_superblock(disk).map(|superblock| Device::<_, Host>::as_is(disk, superblock));
    let signatures = match foreign(disk) {
        // An initramfs may lack wipefs. Formatters erase the start, so a whole superblock will do.
        Err(_) if ours.is_some() => return Ok(()),
        found => found.context("cannot tell whether it now holds another file system")?,
    };
    // A user's file may hold anything, a disk image too.
    let in_a_file = |at: Offset| {
        let used = |ours: &Device<_, _>| ours.in_pool(at) && ours.mark(at.page()) != Ok(Mark::Free);
        ours.as_ref().is_some_and(used)
    };
    match signatures
        .iter()
        .find(|signature| !in_a_file(Offset(signature.at)))
    {
        Some(signature @ Signature { at, .. }) if ours.is_some() => bail!(
            "it holds {signature} as well as ours, so it is left alone; \
             if that one is stale, 'wipefs --offset {at:#x}' erases it"
        ),
        Some(signature) => bail!("it holds {signature}, so it is left alone"),
        None => Ok(()),
    }
}
