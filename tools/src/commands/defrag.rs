// SPDX-License-Identifier: GPL-2.0

//! `pmfs defrag`

use std::fs::File;
use std::io::{self, Write as _};
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use rustix::fs::{self, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::output::{self, shown};
use crate::sys::{self, Extent};

/// Gather the scattered pages of files, while programs are using them
#[derive(clap::Args)]
#[command(after_help = "\
A file that lies in long runs can be mapped 2 MiB at a time. Its contents and times stay as they
are. Holes, unwritten space and pages that a clone shares are left alone. It needs up to 64 MiB of
free space, and the right to make a file in the same directory.

Examples:
  pmfs defrag -v /mnt/db/table                            One file, with its extents before and after
  find /mnt -type f -size +2M -exec pmfs defrag {} +      Every large file")]
pub struct Defrag {
    /// Files of your own, or any for root
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Print the extents of each, before and after
    #[arg(short, long)]
    verbose: bool,
}

/// The most room that is taken at once.
const STEP: u64 = 32 * PART;
/// What is moved at once: a large page. Writers wait for no more, and spoil no more.
const PART: u64 = CHUNK_PAGES * PAGE;
/// How often a part is copied before it counts as busy.
const TRIES: usize = 3;
/// `FIEMAP_EXTENT_LAST`. Any other flag marks what must not or cannot move.
const LAST: u32 = 1;

/// The runs of the device that `extents` take.
fn runs(extents: &[Extent]) -> usize {
    let follows = |a: &Extent, b: &Extent| a.place + a.len == b.place;
    extents.chunk_by(follows).count()
}

/// Each range of `step` that can move and has no gap, with its runs.
fn stretches(extents: &[Extent], step: &Range<u64>) -> Vec<(Range<u64>, usize)> {
    let can_move = |extent: &Extent| extent.flags & !LAST == 0;
    let joins =
        |a: &Extent, b: &Extent| can_move(a) && can_move(b) && a.position + a.len == b.position;
    let stretch = |extents: &[Extent]| {
        let (first, last) = (extents.first().filter(|it| can_move(it))?, extents.last()?);
        let range = first.position.max(step.start)..(last.position + last.len).min(step.end);
        Some((range, runs(extents)))
    };
    extents.chunk_by(joins).filter_map(stretch).collect()
}

/// Gives `file` the pages of `copy` in `part`, unless it keeps changing there. The kernel compares the two
/// as it swaps the pages, so a write that comes between is never lost.
fn move_part(file: &File, copy: &File, part: Range<u64>) -> io::Result<bool> {
    let len = part.end - part.start;
    let mut buffer = vec![0; len as usize];
    for _ in 0..TRIES {
        file.read_exact_at(&mut buffer, part.start)?;
        copy.write_all_at(&buffer, part.start)?;
        if sys::deduplicate(copy, file, part.clone())? {
            // While the copy shares them, a write to the file needs a new page.
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fs::fallocate(copy, punch, part.start, len.next_multiple_of(PAGE))?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Moves `range` of `file` if there is room for it in fewer than `before` runs. Returns the bytes that were busy.
fn gather(file: &File, directory: &Path, range: Range<u64>, before: usize) -> io::Result<u64> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let copy = File::from(fs::open(directory, flags, Mode::RUSR | Mode::WUSR)?);
    fs::fallocate(
        &copy,
        FallocateFlags::empty(),
        range.start,
        range.end - range.start,
    )?;
    if runs(&sys::extents(&copy, range.clone())?) >= before {
        return Ok(0);
    }
    let mut busy = 0;
    for number in range.start / PART..range.end.div_ceil(PART) {
        let part = (number * PART).max(range.start)..((number + 1) * PART).min(range.end);
        match move_part(file, &copy, part.clone()) {
            Ok(true) => {}
            Ok(false) => busy += part.end - part.start,
            Err(_) if file.metadata()?.len() < part.end => break,
            Err(error) => return Err(error),
        }
    }
    Ok(busy)
}

fn explain(error: io::Error) -> anyhow::Error {
    anyhow!(match Errno::from_io_error(&error) {
        Some(Errno::PERM) => "only its owner and root can move it, and not while it is immutable",
        Some(Errno::OPNOTSUPP) =>
            "pages cannot be moved in a coffer, through FUSE or during an upgrade",
        _ => return error.into(),
    })
}

/// Returns the extents of the file at `path`, before and after.
fn defragment(path: &Path) -> Result<[usize; 2]> {
    let path = path.canonicalize()?;
    ensure!(path.is_file(), "it is not a regular file");
    let directory = path.parent().context("it has no directory")?;
    let flags = OFlags::NOATIME | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let work = || {
        let file = File::from(fs::open(&path, flags, Mode::empty())?);
        let size = file.metadata()?.len();
        let before = sys::extents(&file, 0..size)?;
        // By its extents, as a sparse file may be far larger than the device.
        let mut steps = Vec::from_iter(
            before
                .iter()
                .flat_map(|it| it.position / STEP..(it.position + it.len).div_ceil(STEP)),
        );
        steps.dedup();
        let mut busy = 0;
        for start in steps.into_iter().map(|number| number * STEP) {
            let step = start..start.saturating_add(STEP).min(size);
            let scattered = stretches(&sys::extents(&file, step.clone())?, &step);
            for (range, runs) in scattered.into_iter().filter(|&(_, runs)| runs > 1) {
                busy += gather(&file, directory, range, runs)?;
            }
        }
        if busy != 0 {
            output::warn(format_args!(
                "{}: {busy} bytes kept changing, and stay where they are",
                shown(&path)
            ));
        }
        Ok([before.len(), sys::extents(&file, 0..size)?.len()])
    };
    work().map_err(explain)
}

impl Defrag {
    pub fn run(self) -> Result<ExitCode> {
        // The room that it takes must not put a project past its limit.
        sys::heed_quotas()?;
        let mut status = ExitCode::SUCCESS;
        for path in &self.files {
            match defragment(path).with_context(|| shown(path)) {
                Ok([before, after]) if self.verbose => {
                    writeln!(
                        io::stdout(),
                        "{}: {before} extents, now {after}",
                        shown(path)
                    )
                    .context(output::CANNOT_PRINT)?;
                }
                Ok(_) => {}
                Err(error) => {
                    output::warn(format_args!("{error:#}"));
                    status = ExitCode::FAILURE;
                }
            }
        }
        Ok(status)
    }
}
