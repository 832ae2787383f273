// SPDX-License-Identifier: GPL-2.0

//! `pmfs defrag`

use std::fs::File;
use std::io::{self, Write as _};
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, ensure, Context as _, Result};
use rustix::fs::{self, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::output::{self, shown};
use crate::sys::{self, Extent};

/// Gather the scattered pages of files, while programs are using them
#[derive(clap::Args)]
#[command(after_help = "\
A file that lies in long runs can be mapped 2 MiB at a time. Its contents and times stay as they
are. Holes, unwritten space and pages that a clone shares are left alone. It needs 64 MiB of free
space, and the right to make a file in the same directory.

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

/// The most that is moved at once. It is a whole number of large pages.
const STEP: u64 = 64 << 20;
const BUFFER: u64 = 1 << 20;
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

/// Moves `range` of `file` if there is room for it in fewer than `before` runs. The kernel compares the
/// copy with the file as it swaps the pages, so a write that comes between is never lost.
fn gather(file: &File, directory: &Path, range: Range<u64>, before: usize) -> io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let copy = File::from(fs::open(directory, flags, Mode::RUSR | Mode::WUSR)?);
    fs::fallocate(
        &copy,
        FallocateFlags::empty(),
        range.start,
        range.end - range.start,
    )?;
    if runs(&sys::extents(&copy, range.clone())?) >= before {
        return Ok(());
    }
    let mut buffer = vec![0; BUFFER as usize];
    for position in range.clone().step_by(buffer.len()) {
        let part = &mut buffer[..(range.end - position).min(BUFFER) as usize];
        file.read_exact_at(part, position)?;
        copy.write_all_at(part, position)?;
    }
    sys::deduplicate(&copy, file, range)
}

fn explain(error: io::Error) -> anyhow::Error {
    anyhow!(match Errno::from_io_error(&error) {
        Some(Errno::PERM) => "only its owner and root can move it, and not while it is immutable",
        Some(Errno::OPNOTSUPP) =>
            "pages cannot be moved in a coffer, through FUSE or during an upgrade",
        None if error.kind() == io::ErrorKind::UnexpectedEof => "it has shrunk meanwhile",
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
        for start in steps.into_iter().map(|number| number * STEP) {
            let step = start..start.saturating_add(STEP).min(size);
            let scattered = stretches(&sys::extents(&file, step.clone())?, &step);
            for (range, runs) in scattered.into_iter().filter(|&(_, runs)| runs > 1) {
                gather(&file, directory, range, runs)?;
            }
        }
        Ok([before.len(), sys::extents(&file, 0..size)?.len()])
    };
    work().map_err(explain)
}

impl Defrag {
    pub fn run(self) -> Result<ExitCode> {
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
