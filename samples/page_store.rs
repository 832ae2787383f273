// SPDX-License-Identifier: GPL-2.0

//! Updates the pages of a database so that a power cut tears none, in two ways:
//!
//! ```text
//! page-store twice /mnt/db     # as InnoDB does: first to a second file, which repairs a torn page
//! page-store atomic /mnt/db    # once, with RWF_ATOMIC
//! page-store check /mnt/db
//! ```
//!
//! Each commit changes some pages at random, and makes them durable.

use std::fs::File;
use std::io::Error;
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::time::Instant;

use anyhow::{bail, ensure, Context as _, Result};

const PAGE: usize = 16 << 10;
const PAGES: u64 = 2048;
const PAGES_PER_COMMIT: usize = 16;
const COMMITS: u32 = 500;

fn open(path: &str) -> Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .custom_flags(libc::O_DIRECT);
    options
        .open(path)
        .with_context(|| format!("cannot open {path:?}"))
}

fn write_atomically(file: &File, page: &[u8], at: u64) -> Result<()> {
    let buffer = libc::iovec {
        iov_base: page.as_ptr().cast_mut().cast(),
        iov_len: page.len(),
    };
    // SAFETY: The kernel only reads the one buffer.
    let written =
        unsafe { libc::pwritev2(file.as_raw_fd(), &buffer, 1, at as i64, libc::RWF_ATOMIC) };
    ensure!(
        written >= 0,
        "an atomic write has failed: {}",
        Error::last_os_error()
    );
    Ok(())
}

/// Has `commit` write the new contents of some pages, which are all of one byte, at their offsets.
fn update(db: &File, commit: impl Fn(&[u8], &[u64]) -> Result<()>) -> Result<()> {
    let mut pages = vec![0; PAGE * PAGES_PER_COMMIT];
    for at in (db.metadata()?.len()..PAGES * PAGE as u64).step_by(pages.len()) {
        db.write_all_at(&pages, at)?;
    }
    db.sync_all()?;
    let (mut random, mut spent) = (fastrand::Rng::with_seed(1), std::time::Duration::ZERO);
    for number in 0..COMMITS {
        pages.fill(number as u8);
        let places = [(); PAGES_PER_COMMIT].map(|()| random.u64(..PAGES) * PAGE as u64);
        let start = Instant::now();
        commit(&pages, &places)?;
        spent += start.elapsed();
    }
    println!(
        "{} ns for each page",
        spent.as_nanos() / (COMMITS as usize * PAGES_PER_COMMIT) as u128
    );
    Ok(())
}

fn check(db: &File) -> Result<()> {
    let mut page = vec![0; PAGE];
    for number in 0..PAGES {
        db.read_exact_at(&mut page, number * PAGE as u64)?;
        ensure!(
            page.iter().all(|&byte| byte == page[0]),
            "page {number} is torn"
        );
    }
    println!("no page is torn");
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [way, path] = &arguments[..] else {
        bail!("usage: page-store twice|atomic|check FILE")
    };
    match way.as_str() {
        "twice" => {
            let (db, copies) = (open(path)?, open(&format!("{path}.copies"))?);
            update(&db, |pages, places| {
                copies.write_all_at(pages, 0)?;
                copies.sync_data()?;
                pages
                    .chunks(PAGE)
                    .zip(places)
                    .try_for_each(|(page, &at)| db.write_all_at(page, at))?;
                Ok(db.sync_data()?)
            })
        }
        "atomic" => {
            let db = open(path)?;
            update(&db, |pages, places| {
                pages
                    .chunks(PAGE)
                    .zip(places)
                    .try_for_each(|(page, &at)| write_atomically(&db, page, at))?;
                Ok(db.sync_data()?)
            })
        }
        "check" => check(&File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        _ => bail!("{way:?} is unknown: choose twice, atomic or check"),
    }
}
