// SPDX-License-Identifier: GPL-2.0

//! `pmfs ls`

use std::ffi::OsString;
use std::io::{self, IsTerminal as _, Write as _};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Kind, Stat};
use serde_json::{json, Value};

use crate::disk::{Access, Disk};
use crate::offline::{Found, Reading, Resolve as _};
use crate::output::{self, Escaped, Stdout};
use crate::tree::{self, Failures, Step, Walk};

/// List files in an image or on an unmounted device, with no kernel module
#[derive(clap::Args)]
#[command(after_help = "\
Names that start with a dot are listed too. Times are in UTC.

Examples:
  pmfs ls /dev/pmem0
  pmfs ls -lR site.img /logs
  pmfs ls -R --json site.img | jq -r '.[] | select(.size > 1e9) | .name'")]
pub struct Ls {
    /// The block device or image file
    device: PathBuf,
    /// A directory or a file, from the root of the file system
    #[arg(default_value = "/")]
    path: OsString,
    /// Show modes, links, owners, sizes and times
    #[arg(short, long)]
    long: bool,
    /// List all that is below, each by its path
    #[arg(short = 'R', short_alias = 'r', long)]
    recursive: bool,
    /// People type it from habit. Nothing is hidden anyway.
    #[arg(short, hide = true)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

/// A type's letter in a long listing, and its word in JSON.
fn kind_names(kind: Kind) -> (char, &'static str) {
    match kind {
        Kind::File => ('-', "file"),
        Kind::Directory => ('d', "directory"),
        Kind::Symlink => ('l', "symlink"),
        Kind::Fifo => ('p', "fifo"),
        Kind::Socket => ('s', "socket"),
        Kind::CharDevice => ('c', "char"),
        Kind::BlockDevice => ('b', "block"),
    }
}

fn mode_text(kind: Kind, permissions: u16) -> String {
    let mut text = String::from(kind_names(kind).0);
    for (shift, special, letter) in [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')] {
        let allowed = |bit: u16| (permissions >> shift) & bit != 0;
        text.push(if allowed(4) { 'r' } else { '-' });
        text.push(if allowed(2) { 'w' } else { '-' });
        text.push(match (permissions & special != 0, allowed(1)) {
            (true, true) => letter,
            (true, false) => letter.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        });
    }
    text
}

/// A device node's major and minor numbers.
fn device_numbers(stat: &Stat) -> Option<(u32, u32)> {
    let number = tree::device_number(stat.rdev);
    matches!(stat.kind, Kind::CharDevice | Kind::BlockDevice)
        .then(|| (rustix::fs::major(number), rustix::fs::minor(number)))
}

fn to_json(name: &[u8], stat: &Stat, target: Option<&[u8]>) -> Value {
    let attrs = &stat.attrs;
    let mut object = json!({
        "type": kind_names(stat.kind).1,
        "inode": stat.ino.0,
        "mode": format!("{:04o}", attrs.permissions),
        "links": stat.nlink,
        "uid": attrs.uid,
        "gid": attrs.gid,
        "size": stat.size,
        "allocated_bytes": stat.pages * PAGE,
        "atime": output::time(attrs.atime),
        "mtime": output::time(attrs.mtime),
        "ctime": output::time(attrs.ctime),
        "btime": output::time(stat.btime),
    });
    output::put_name(&mut object, "name", name);
    if let Some(target) = target {
        output::put_name(&mut object, "target", target);
    }
    if let Some((major, minor)) = device_numbers(stat) {
        (object["major"], object["minor"]) = (major.into(), minor.into());
    }
    object
}

struct Printer<'a> {
    options: &'a Ls,
    out: Stdout,
    on_terminal: bool,
    printed_any: bool,
    failures: Failures,
}

impl Printer<'_> {
    fn name(&mut self, name: &[u8]) -> io::Result<()> {
        match self.on_terminal {
            true => write!(self.out, "{}", Escaped(name)),
            false => self.out.write_all(name),
        }
    }

    fn row(&mut self, name: &[u8], inode: &Found) -> io::Result<()> {
        let (stat, Ls { long, json, .. }) = (inode.stat(), self.options);
        let target = (stat.kind == Kind::Symlink && (*long || *json)).then(|| inode.target());
        let target = target.and_then(|target| self.failures.note(name, target));
        if *json {
            let comma = if self.printed_any { "," } else { "" };
            let object = to_json(name, &stat, target.as_deref());
            self.printed_any = true;
            return write!(self.out, "{comma}\n{}", output::json_text(&object));
        }
        if *long {
            let numbers = device_numbers(&stat).map(|(major, minor)| format!("{major}, {minor}"));
            write!(
                self.out,
                "{} {:3} {:5} {:5} {:>12} {} ",
                mode_text(stat.kind, stat.attrs.permissions),
                stat.nlink,
                stat.attrs.uid,
                stat.attrs.gid,
                numbers.unwrap_or(stat.size.to_string()),
                output::seconds(stat.attrs.mtime.secs),
            )?;
        }
        self.name(name)?;
        if let Some(target) = target {
            write!(self.out, " -> ")?;
            self.name(&target)?;
        }
        writeln!(self.out)
    }

    fn list(&mut self, top: Found) -> io::Result<()> {
        let json = self.options.json;
        self.out.write_all(if json { b"[" } else { b"" })?;
        if top.kind() == Kind::Directory {
            let mut walk = Walk::new(top, &mut self.failures);
            while let Some(step) = walk.next(&mut self.failures) {
                let Step::Name(inode) = step else { continue };
                self.row(walk.path(), &inode)?;
                if self.options.recursive && inode.kind() == Kind::Directory {
                    walk.enter(inode, &mut self.failures);
                }
            }
        } else {
            self.row(self.options.path.as_encoded_bytes(), &top)?;
        }
        self.out.write_all(if json { b"\n]\n" } else { b"" })?;
        self.out.flush()
    }
}

impl Ls {
    pub fn run(self) -> Result<()> {
        Disk::with(&self.device, Access::Read, |disk| {
            self.reading.mount(disk, |root| {
                let mut printer = Printer {
                    options: &self,
                    out: output::stdout(),
                    on_terminal: io::stdout().is_terminal(),
                    printed_any: false,
                    failures: Failures::default(),
                };
                let top = root.resolve(self.path.as_encoded_bytes(), false)?;
                printer.list(top).context(output::CANNOT_PRINT)?;
                printer.failures.verdict("listed")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_read_as_in_ls() {
        assert_eq!(mode_text(Kind::File, 0o4754), "-rwsr-xr--");
        assert_eq!(mode_text(Kind::Directory, 0o3667), "drw-rwSrwt");
    }
}
