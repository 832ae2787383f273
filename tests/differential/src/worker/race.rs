// SPDX-License-Identifier: GPL-2.0

//! What the processes do at the same time. The sums of their counts, and what they leave behind,
//! do not depend on who was first.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags, XattrFlags};
use rustix::io::{self, Errno, Result};

use super::{names, open_directory, pattern, tree, Worker};
use crate::call::{Race, Target, User};
use crate::report::{Value, View};

const SHARED: &str = "/shared";
/// Not a divisor of the page, so that records lie across pages.
const RECORD: usize = 1500;
const ANYBODY: Mode = Mode::from_bits_retain(0o777);

fn open(path: &str, flags: OFlags) -> Result<OwnedFd> {
    fs::open(path, flags | OFlags::RDWR | OFlags::CREATE, ANYBODY)
}

fn is_uniform(bytes: &[u8]) -> bool {
    bytes.is_empty() || bytes[1..] == bytes[..bytes.len() - 1]
}

/// Whether this process was the one to make a name.
fn won(result: Result<()>) -> Result<bool> {
    match result {
        Err(Errno::EXIST) => Ok(false),
        other => other.map(|()| true),
    }
}

pub fn run(race: Race, user: User, rounds: usize, view: &mut View) -> Result<()> {
    let me = user.index();
    let append = if matches!(race, Race::Append) {
        OFlags::APPEND
    } else {
        OFlags::empty()
    };
    let file = open(SHARED, append)?;
    let (mut wrong, mut wins) = (0, 0);
    for round in 0..rounds {
        let turn = round * User::ALL.len() + me;
        let (fill, own) = ((turn % 255 + 1) as u8, format!("/own{turn}"));
        let right = match race {
            Race::Append => {
                let written = io::write(&file, &[fill; RECORD])?;
                let (by_name, by_fd) = (fs::stat(SHARED)?.st_size, fs::fstat(&file)?.st_size);
                written == RECORD && by_name <= by_fd && by_fd % RECORD as i64 == 0
            }
            Race::Overwrite { at, len } => {
                let mut bytes = vec![fill; len];
                let written = io::pwrite(&file, &bytes, at)?;
                let read = io::pread(&file, &mut bytes[..], at)?;
                written == len && read == len && is_uniform(&bytes)
            }
            Race::Interleave { len } => {
                io::pwrite(&file, &pattern(turn as u64, len), (turn * len) as u64)? == len
            }
            Race::Claim => {
                let name = format!("/claim{round}");
                wins += usize::from(won(match round % 3 {
                    0 => open(&name, OFlags::EXCL).map(drop),
                    1 => fs::mkdir(&name, ANYBODY),
                    _ => fs::symlink("shared", &name),
                })?);
                fs::lstat(&name).is_ok()
            }
            Race::Replace => {
                io::write(open(&own, OFlags::EXCL)?, &[fill; RECORD])?;
                fs::rename(&own, "/current")?;
                let mut bytes = [0; RECORD];
                let read = io::read(fs::open("/current", OFlags::RDONLY, ANYBODY)?, &mut bytes)?;
                read == RECORD
                    && is_uniform(&bytes)
                    && fs::stat("/current")?.st_size == RECORD as i64
            }
            Race::Share => {
                let (name, mut value) = (format!("user.{me}"), [0; 100]);
                fs::link(SHARED, &own)?;
                fs::setxattr(&own, &name, &[fill; 100], XattrFlags::empty())?;
                if round % 4 != 0 {
                    fs::unlink(&own)?;
                }
                fs::fgetxattr(&file, &name, &mut value)? == 100 && value == [fill; 100]
            }
        };
        wrong += usize::from(!right);
    }
    view.add("wrong answers", wrong);
    view.add("names won", wins);
    Ok(())
}

impl Worker {
    pub(super) fn judge(&self, race: Race, view: &mut View) -> Result<()> {
        let (root, file) = (open_directory("/")?, open(SHARED, OFlags::empty())?);
        let stat = fs::fstat(&file)?;
        view.add(
            "names",
            names::summary(&names::entries(root.as_fd(), 4096)?),
        );
        view.add("links to the root", fs::fstat(&root)?.st_nlink);
        view.add("links", stat.st_nlink);
        view.add("size", stat.st_size);
        let target = Target::Path(SHARED.into());
        for name in self.list_xattrs(&target, 4096)?.1 {
            view.add(
                format!("xattr {name}"),
                self.get_xattr(&target, &name, 4096),
            );
        }
        match race {
            Race::Append => {
                let mut bytes = vec![0; stat.st_size as usize];
                io::pread(&file, &mut bytes[..], 0)?;
                let mut records: Vec<_> = bytes.chunks(RECORD).collect();
                records.sort_by_key(|record| record[0]);
                view.add("records", Value::digest(&records.concat()));
            }
            Race::Interleave { .. } => view.add("contents", tree::contents(file.as_fd())),
            _ => {}
        }
        Ok(())
    }
}
