// SPDX-License-Identifier: GPL-2.0

//! The devices of `tests/format/`, which earlier releases wrote. A set-up can be the name of one.

use std::io::Read as _;

use anyhow::Result;
use pmfs_core::format::layout::PAGE;

use crate::sim::Image;

/// One that was cut in the middle of a batch.
pub const CUT: &str = "v1/cut";
/// One that has every structure.
pub const CLEAN: &str = "v1/clean";

/// The device called `name`, if there is one. Its unused middle holds the marker.
pub fn image(name: &str) -> Result<Option<Image>> {
    let packed: &[u8] = match name {
        CUT => include_bytes!("../../format/v1/cut.img.zst"),
        CLEAN => include_bytes!("../../format/v1/clean.img.zst"),
        _ => return Ok(None),
    };
    let mut bytes = ruzstd::StreamingDecoder::new(packed)?;
    let (mut pages, mut page) = (Vec::new(), [0; PAGE as usize]);
    while bytes.read_exact(&mut page).is_ok() {
        pages.push((page != [0; PAGE as usize]).then(|| page.to_vec()));
    }
    let mut image = Image::blank(pages.len() as u64);
    for (number, page) in (0..).zip(pages) {
        match page {
            Some(page) => image.write(number * PAGE, &page),
            None if is_ever_read(number) => image.write(number * PAGE, &[0; PAGE as usize]),
            None => {}
        }
    }
    Ok(Some(image))
}

/// The files of these devices lie within 16 MiB of the start of a GiB, as the page maps do.
fn is_ever_read(page: u64) -> bool {
    page * PAGE % (1 << 30) < 16 << 20
}
