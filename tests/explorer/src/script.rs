// SPDX-License-Identifier: GPL-2.0

//! The language of workloads: operations with `;` between them.
//!
//! A path is relative to the root, which is `.`. `#x` is the file that is open under that name.
//! A component `a*200` is `a` padded to 200 bytes. A number may end in `k`, `m`, `g` or `t`. An
//! operation that holds `{3..9}` is repeated for each number from 3 to 8.

use std::fmt;
use std::str::{self, FromStr};

use anyhow::{bail, Context as _, Error, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Attrs, Cloning, Kind, Shift};

/// The directory in which a snapshot is built. A power cut may leave any part of that there.
pub const STAGING: &str = "staging";

/// The flags of an inode that has no other, and an extent hint of `bytes`.
pub fn hint_flags(bytes: u64) -> u16 {
    (bytes.ilog2() as u16) << Attrs::EXTENT_HINT.trailing_zeros()
}

/// What a rename does beside moving a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Nothing.
    Plain,
    /// It gives the old name to what had the new one.
    Exchange,
    /// It leaves a whiteout under the old name.
    Whiteout,
}

/// What is done to a range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// `pwrite`.
    Write,
    /// `pwritev2` with `RWF_ATOMIC`.
    Atomic,
    /// Write faults on a `MAP_SYNC` mapping, then stores that the program flushes and fences.
    Store,
    /// One write fault that may fill several pages.
    Fault,
    /// `fallocate`.
    Allocate {
        /// `FALLOC_FL_KEEP_SIZE`.
        keep_size: bool,
    },
    /// `FALLOC_FL_ZERO_RANGE`.
    Zero {
        /// `FALLOC_FL_KEEP_SIZE`.
        keep_size: bool,
    },
    /// `FALLOC_FL_PUNCH_HOLE`.
    Punch,
    /// `FALLOC_FL_WRITE_ZEROES`.
    WriteZeros,
}

/// What acts on the whole volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// `syncfs`.
    Sync,
    /// Ends a batch here, and does not commit it.
    Seal,
    /// The persister commits the sealed batches and frees orphans.
    Persist,
    /// The persister finishes the upgrade from version 1.
    Upgrade,
    /// To read-only and back.
    Freeze,
    /// Closes every file, unmounts, and mounts with this many CPUs.
    Remount(usize),
    /// Changes the label, which is durable at once.
    Relabel,
    /// Records an error in the superblock, which is durable at once.
    Complain,
    /// Adds this many pages to the mounted file system, which is durable at once. Its device has 2 MiB to spare.
    Grow(u64),
    /// Checks the mounted volume, and must find nothing.
    Scrub,
    /// Unmounts, gives the file system quotas, and mounts.
    Quotas,
    /// Sets a limit, too high to be met, on a file system that has quotas. That is durable at once.
    Limit,
    /// Unmounts, runs mkfs, and mounts.
    Format,
    /// In a coffer: unmounts, removes it, makes an empty one, and mounts that.
    Renew,
    /// In a coffer: gives its empty chunks back.
    Shed,
    /// From here on a borrower makes each call that it can, and any other recalls the loan.
    Lend,
    /// Ends the present loan.
    Recall,
}

/// One call. Bytes that it writes, and its time, follow from its place in the workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Makes an inode.
    Make {
        /// Its name, or `#x` for a file that has none.
        path: String,
        /// Its type.
        kind: Kind,
        /// The length of a symlink's target, or of an attribute that anything else is born with.
        len: usize,
    },
    /// Gives the first a further name.
    Link(String, String),
    /// `unlink` or `rmdir`.
    Remove(String),
    /// `renameat2`.
    Rename(Move, String, String),
    /// Opens the first as the second.
    Open(String, String),
    /// Closes an open file.
    Close(String),
    /// Changes this many bytes from this position.
    Edit(Edit, String, u64, u64),
    /// Removes or inserts this many bytes at this position.
    Shift(Shift, String, u64, u64),
    /// Makes the second share this many bytes of the first, each from its position.
    Clone(Cloning, (String, u64), (String, u64), u64),
    /// `pmfs snapshot`, by way of the empty directory [`STAGING`].
    Snapshot(String, String),
    /// `ftruncate`.
    Truncate(String, u64),
    /// Changes every attribute that callers may set.
    Chmod(String),
    /// Gives a file an extent hint of this many bytes.
    Hint(String, u64),
    /// Gives an extended attribute a value of this length, or removes it.
    Xattr(String, String, Option<usize>),
    /// `fsync`, or `fdatasync` if the flag is set.
    Fsync(String, bool),
    /// See [`Control`].
    Control(Control),
}

/// An [`Action`] and the text that it came from.
#[derive(Clone, Debug)]
pub struct Op {
    /// What it does.
    pub action: Action,
    text: String,
}

/// A sequence of operations.
#[derive(Clone, Debug, Default)]
pub struct Script(pub Vec<Op>);

fn number(text: &str) -> Result<u64> {
    let digits = text.trim_end_matches(['k', 'm', 'g', 't']);
    let unit = ["", "k", "m", "g", "t"]
        .iter()
        .position(|unit| **unit == text[digits.len()..]);
    let value = || digits.parse::<u64>().ok()?.checked_mul(1 << (10 * unit?));
    value().with_context(|| format!("{text:?} is not a number"))
}

fn length(text: &str) -> Result<usize> {
    Ok(number(text)?.try_into()?)
}

/// Pads the components that ask for it.
fn path(text: &str) -> Result<String> {
    let components = text.split('/').map(|name| match name.split_once('*') {
        Some((name, len)) => Ok(format!("{name:_<0$}", length(len)?)),
        None => Ok(name.to_owned()),
    });
    Ok(components.collect::<Result<Vec<_>>>()?.join("/"))
}

/// A path's directory and its last component.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((".", path))
}

/// Stands for byte 0 in a name that is not UTF-8. The other bytes follow it.
const RAW_BYTES: u32 = 0xf700;

/// A name on the device, as a script has it.
pub fn name_of(bytes: &[u8]) -> String {
    let raw = |&byte: &u8| char::from_u32(RAW_BYTES + u32::from(byte));
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().filter_map(raw).collect(), str::to_owned)
}

/// The reverse of [`name_of`].
pub fn bytes_of(name: &str) -> Vec<u8> {
    let raw = |each| u8::try_from(u32::from(each).checked_sub(RAW_BYTES)?).ok();
    name.chars()
        .map(raw)
        .collect::<Option<_>>()
        .unwrap_or_else(|| name.into())
}

/// Whether `path` stands for an open file.
pub fn is_descriptor(path: &str) -> bool {
    path.starts_with('#') && !path.contains('/')
}

fn action(words: &[&str]) -> Result<Action> {
    let word = |index: usize| words.get(index).context("too few arguments");
    let first = || path(word(1)?);
    let second = || path(word(2)?);
    let make = |kind| -> Result<_> {
        Ok(Action::Make {
            path: first()?,
            kind,
            len: words.get(2).map_or(Ok(0), |len| length(len))?,
        })
    };
    let edit = |edit| -> Result<_> {
        let (pos, len) = (number(word(2)?)?, number(word(3)?)?);
        Ok(Action::Edit(edit, first()?, pos, len))
    };
    let shift = |how| -> Result<_> {
        Ok(Action::Shift(
            how,
            first()?,
            number(word(2)?)?,
            number(word(3)?)?,
        ))
    };
    let clone = |how| -> Result<_> {
        let (from, to) = (
            (first()?, number(word(2)?)?),
            (path(word(3)?)?, number(word(4)?)?),
        );
        Ok(Action::Clone(how, from, to, number(word(5)?)?))
    };
    Ok(match *word(0)? {
        "create" => make(Kind::File)?,
        "mkdir" => make(Kind::Directory)?,
        "symlink" => make(Kind::Symlink)?,
        "mknod" => make(Kind::BlockDevice)?,
        "mkfifo" => make(Kind::Fifo)?,
        "link" => Action::Link(first()?, second()?),
        "remove" => Action::Remove(first()?),
        "rename" => Action::Rename(Move::Plain, first()?, second()?),
        "exchange" => Action::Rename(Move::Exchange, first()?, second()?),
        "whiteout" => Action::Rename(Move::Whiteout, first()?, second()?),
        "open" => Action::Open(first()?, second()?),
        "close" => Action::Close(first()?),
        "write" => edit(Edit::Write)?,
        "atomic" => edit(Edit::Atomic)?,
        "store" => edit(Edit::Store)?,
        "fault" => edit(Edit::Fault)?,
        "allocate" => edit(Edit::Allocate { keep_size: false })?,
        "allocate-keep" => edit(Edit::Allocate { keep_size: true })?,
        "zero" => edit(Edit::Zero { keep_size: false })?,
        "zero-keep" => edit(Edit::Zero { keep_size: true })?,
        "punch" => edit(Edit::Punch)?,
        "write-zeros" => edit(Edit::WriteZeros)?,
        "collapse" => shift(Shift::Collapse)?,
        "insert" => shift(Shift::Insert)?,
        "clone" => clone(Cloning::Whole)?,
        "copy" => clone(Cloning::InOrder)?,
        "dedupe" => clone(Cloning::Equal)?,
        "snapshot" => Action::Snapshot(first()?, second()?),
        "upgrade" => Action::Control(Control::Upgrade),
        "truncate" => Action::Truncate(first()?, number(word(2)?)?),
        "chmod" => Action::Chmod(first()?),
        "hint" => Action::Hint(first()?, number(word(2)?)?),
        "setxattr" => Action::Xattr(first()?, second()?, Some(length(word(3)?)?)),
        "rmxattr" => Action::Xattr(first()?, second()?, None),
        "fsync" => Action::Fsync(first()?, false),
        "fdatasync" => Action::Fsync(first()?, true),
        "sync" => Action::Control(Control::Sync),
        "seal" => Action::Control(Control::Seal),
        "persist" => Action::Control(Control::Persist),
        "freeze" => Action::Control(Control::Freeze),
        "remount" => Action::Control(Control::Remount(length(word(1)?)?.max(1))),
        "quotas" => Action::Control(Control::Quotas),
        "limit" => Action::Control(Control::Limit),
        "relabel" => Action::Control(Control::Relabel),
        "complain" => Action::Control(Control::Complain),
        "grow" => Action::Control(Control::Grow(number(word(1)?)? / PAGE)),
        "scrub" => Action::Control(Control::Scrub),
        "format" => Action::Control(Control::Format),
        "renew" => Action::Control(Control::Renew),
        "shed" => Action::Control(Control::Shed),
        "lend" => Action::Control(Control::Lend),
        "recall" => Action::Control(Control::Recall),
        _ => bail!("no such operation"),
    })
}

impl FromStr for Op {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        Ok(Self {
            action: action(&words).with_context(|| format!("in {text:?}"))?,
            text: words.join(" "),
        })
    }
}

impl FromStr for Script {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut ops = Vec::new();
        for op in text.split(';').filter(|op| !op.trim().is_empty()) {
            let Some((range, _)) = op
                .split_once('{')
                .and_then(|(_, rest)| rest.split_once('}'))
            else {
                ops.push(op.parse()?);
                continue;
            };
            let (from, to) = range.split_once("..").context("a range needs two dots")?;
            let pattern = format!("{{{range}}}");
            for each in number(from)?..number(to)? {
                ops.push(op.replace(&pattern, &each.to_string()).parse()?);
            }
        }
        Ok(Self(ops))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.0.iter().map(|op| op.text.as_str()).collect();
        f.write_str(&texts.join("; "))
    }
}
