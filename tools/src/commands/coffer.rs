// SPDX-License-Identifier: GPL-2.0

//! `pmfs coffer`

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure, Context as _, Result};
use pmfs_core::coffer::loan::Description;
use pmfs_core::coffer::{Boundary, LARGEST, SMALLEST};
use pmfs_core::Ino;
use rustix::io::Errno;
use serde_json::{json, Value};

use crate::output::{self, shown};
use crate::{parse, sys};

/// Make, list and remove coffers, whose files `pmfs run` serves in user space
#[derive(clap::Args)]
#[command(after_help = "\
A coffer looks like any directory. All in it has one owner, and nothing can be linked or renamed into
it or out of it. To make one, mount with '-o coffers'.

Examples:
  pmfs coffer new /mnt/db               Make one
  pmfs coffer new --limit 10G /mnt/ci   One that takes at most 10 GiB
  pmfs coffer list /mnt                 Find those below /mnt
  pmfs coffer remove --force /mnt/ci    Remove one with all that it holds")]
pub struct Coffer {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a coffer, as mkdir would make a directory
    New {
        dir: PathBuf,
        /// The most space that it may take, rounded down to 2 MiB [default: the file system's, up to 1 TiB]
        #[arg(long, value_name = "SIZE", value_parser = parse::size)]
        limit: Option<u64>,
    },
    /// List the coffers at or below a directory, on its file system
    List {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a coffer that is empty
    Remove {
        dir: PathBuf,
        /// Also one that holds files or is damaged. They are lost
        #[arg(short, long)]
        force: bool,
    },
}

/// Opens a directory, unless it lies on another kind of file system.
fn open(dir: &Path) -> Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY)
        .open(dir);
    let file = file.with_context(|| format!("cannot open {}", shown(dir)))?;
    let is_ours = rustix::fs::fstatfs(&file)?.f_type == i64::from(pmfs_core::F_TYPE);
    ensure!(
        is_ours,
        "{} is not on a pmfs_rs file system that the kernel has mounted",
        shown(dir)
    );
    Ok(file)
}

fn describe(dir: &File) -> Result<Option<Description>> {
    match sys::describe_coffer(dir) {
        Err(Errno::NOTDIR) => Ok(None),
        Err(Errno::NOTTY) => {
            bail!("the module that is loaded knows no coffers; load this version's")
        }
        described => Ok(Some(described?)),
    }
}

fn new(dir: &Path, limit: Option<u64>) -> Result<()> {
    let (least, most) = (output::size(SMALLEST), output::size(LARGEST));
    ensure!(
        limit.is_none_or(|limit| (SMALLEST..=LARGEST).contains(&limit)),
        "the limit must be from {least} to {most}"
    );
    let failed = || format!("cannot make {}", shown(dir));
    fs::create_dir(dir).with_context(failed)?;
    let made = open(dir).and_then(|file| {
        sys::make_coffer(&file, limit.unwrap_or(0)).map_err(|error| match error {
            Errno::OPNOTSUPP => {
                anyhow!("the mount does not allow coffers; run 'mount -o remount,coffers' on it")
            }
            Errno::EXIST => anyhow!("it would lie in another coffer"),
            Errno::NOSPC => anyhow!("it needs two free chunks of 2 MiB, each in one piece"),
            Errno::NOTTY => {
                anyhow!("the module that is loaded knows no coffers; load this version's")
            }
            error => io::Error::from(error).into(),
        })
    });
    made.inspect_err(|_| _ = fs::remove_dir(dir))
        .with_context(failed)
}

fn remove(dir: &Path, force: bool) -> Result<()> {
    let failed = || format!("cannot remove {}", shown(dir));
    // rmdir would refuse these, and by then the files would be gone.
    let last = dir
        .as_os_str()
        .as_bytes()
        .rsplit(|&byte| byte == b'/')
        .find(|name| !name.is_empty());
    let is_named =
        !matches!(last, None | Some(b"." | b"..")) && !dir.components().as_path().is_symlink();
    let file = open(dir)?;
    ensure!(describe(&file)?.is_some(), "{} is not a coffer", shown(dir));
    ensure!(
        is_named,
        "{}: give the coffer's own name, not '.' or a symlink",
        failed()
    );
    if force {
        sys::discard_coffer(&file)
            .map_err(io::Error::from)
            .with_context(failed)?;
    }
    fs::remove_dir(dir)
        .map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOTEMPTY) => anyhow!("it is not empty; --force removes its files too"),
            Some(Errno::UCLEAN) => anyhow!(
                "it is damaged; fsck.pmfs_rs repairs it, and --force removes it with its files"
            ),
            _ => error.into(),
        })
        .with_context(failed)
}

/// Gives `found` the coffer at `dir`, or else adds its subdirectories on the same device to `left`.
fn search(
    dir: &Path,
    left: &mut Vec<PathBuf>,
    found: &mut Vec<(PathBuf, u32, Description)>,
) -> Result<()> {
    let file = open(dir)?;
    let own = file.metadata()?;
    if let Some(description) = describe(&file)? {
        found.push((dir.into(), own.uid(), description));
    } else if Boundary::split_ino(Ino(own.ino())).is_none() {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() && entry.metadata().is_ok_and(|it| it.dev() == own.dev())
            {
                left.push(entry.path());
            }
        }
    }
    Ok(())
}

fn list(top: &Path, json: bool) -> Result<ExitCode> {
    let (mut left, mut found, mut code) = (Vec::new(), Vec::new(), ExitCode::SUCCESS);
    search(top, &mut left, &mut found)?;
    while let Some(dir) = left.pop() {
        if let Err(error) = search(&dir, &mut left, &mut found) {
            output::warn(format_args!("{error:#}"));
            code = ExitCode::FAILURE;
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    if json {
        let each = found.iter().map(|(path, owner, it)| {
            let mut object = json!({"owner": owner, "bytes": it.bytes, "limit": it.limit, "damaged": it.is_damaged != 0});
            output::put_name(&mut object, "path", path.as_os_str().as_bytes());
            object
        });
        output::print_json(&json!({"coffers": Value::from_iter(each)}))?;
        return Ok(code);
    }
    let mut out = output::stdout();
    writeln!(
        out,
        "{:>10}  {:>10}  {:>6}  {:7}  PATH",
        "USED", "LIMIT", "OWNER", "STATE"
    )?;
    for (path, owner, it) in &found {
        let state = if it.is_damaged != 0 { "damaged" } else { "ok" };
        writeln!(
            out,
            "{:>10}  {:>10}  {owner:>6}  {state:7}  {}",
            output::size(it.bytes),
            output::size(it.limit),
            shown(path)
        )?;
    }
    out.flush()?;
    Ok(code)
}

impl Coffer {
    pub fn run(self) -> Result<ExitCode> {
        match self.action {
            Action::New { dir, limit } => new(&dir, limit),
            Action::Remove { dir, force } => remove(&dir, force),
            Action::List { dir, json } => return list(&dir, json),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
