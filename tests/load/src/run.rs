// SPDX-License-Identifier: GPL-2.0

//! The load. The ledger gets a line when something is acknowledged, and before it is changed again:
//!
//! - `has PATH KEY LENGTH`: the file is at least this long. `config` may have a later key.
//! - `gone PATH`: there is no such name.
//! - `doubt PATH`: what was said of the name no longer holds.
//! - `moving FROM TO`, then `moved FROM TO`: a directory has one of these names, then the second.

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use crate::contents::{bytes, first_len, CONFIG};
use crate::Result;

/// Past this many files, the load deletes as often as it creates.
const MOST_FILES: usize = 100;

struct Load {
    ledger: File,
    /// The current name of the directory that holds the files.
    home: String,
    /// The key and the length of each, which is named after its key.
    files: Vec<(u64, usize)>,
}

pub fn run(directory: &Path, ledger: &Path, seed: u64) -> Result {
    let mut load = Load {
        ledger: File::create(ledger)?,
        home: "home".to_owned(),
        files: Vec::new(),
    };
    fs::create_dir_all(directory.join(&load.home))?;
    std::env::set_current_dir(directory)?;
    let mut state = seed;
    for key in seed << 32.. {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let (choice, pick) = (
            state >> 60,
            (state >> 32) as usize % load.files.len().max(1),
        );
        match choice {
            _ if load.files.len() >= MOST_FILES => load.delete(pick)?,
            _ if load.files.is_empty() => load.create(key)?,
            0..4 => load.create(key)?,
            4..7 => load.append(pick, first_len(key))?,
            7..9 => load.delete(pick)?,
            9 => load.move_home(key, pick)?,
            10 => load.replace(key, true)?,
            11..14 => load.replace(key, false)?,
            _ => churn(key)?,
        }
    }
    Ok(())
}

fn write_new(path: &str, key: u64) -> Result<File> {
    let mut file = File::create_new(path)?;
    file.write_all(&bytes(key, 0..first_len(key)))?;
    Ok(file)
}

/// Changes that nobody waits for, which keep the queue and the allocator busy.
fn churn(key: u64) -> Result {
    fs::create_dir("scratch")?;
    write_new("scratch/file", key)?;
    fs::hard_link("scratch/file", "scratch/link")?;
    Ok(fs::remove_dir_all("scratch")?)
}

impl Load {
    fn note(&mut self, line: String) -> Result {
        Ok(self.ledger.write_all((line + "\n").as_bytes())?)
    }

    fn path(&self, key: u64) -> String {
        format!("{}/{key}", self.home)
    }

    /// The directory is not synced: `fsync` on the file must keep its name too.
    fn create(&mut self, key: u64) -> Result {
        write_new(&self.path(key), key)?.sync_all()?;
        self.files.push((key, first_len(key)));
        self.note(format!("has {} {key} {}", self.path(key), first_len(key)))
    }

    fn append(&mut self, index: usize, more: usize) -> Result {
        let (key, len) = self.files[index];
        let file = File::options().write(true).open(self.path(key))?;
        file.write_all_at(&bytes(key, len..len + more), len as u64)?;
        file.sync_data()?;
        self.files[index].1 += more;
        self.note(format!("has {} {key} {}", self.path(key), len + more))
    }

    fn delete(&mut self, index: usize) -> Result {
        let (key, _) = self.files.swap_remove(index);
        self.note(format!("doubt {}", self.path(key)))?;
        fs::remove_file(self.path(key))?;
        File::open(&self.home)?.sync_all()?;
        self.note(format!("gone {}", self.path(key)))
    }

    /// Only a file in it is synced, which must keep the path to that file.
    fn move_home(&mut self, key: u64, index: usize) -> Result {
        let from = std::mem::replace(&mut self.home, format!("home-{key}"));
        self.note(format!("moving {from} {}", self.home))?;
        fs::rename(&from, &self.home)?;
        File::open(self.path(self.files[index].0))?.sync_all()?;
        self.note(format!("moved {from} {}", self.home))
    }

    fn replace(&mut self, key: u64, sync: bool) -> Result {
        let file = write_new("next", key)?;
        fs::rename("next", CONFIG)?;
        if sync {
            file.sync_all()?;
            self.note(format!("has {CONFIG} {key} {}", first_len(key)))?;
        }
        Ok(())
    }
}
