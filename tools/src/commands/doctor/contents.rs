// SPDX-License-Identifier: GPL-2.0

//! What a device holds, and the next command for it.

use anyhow::Result;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Error, Media as _, Offset, Refusal};

use super::machine::Verdict;
use crate::commands::info::Description;
use crate::disk::{signature, Disk};
use crate::output;

/// A large device is judged by this many pieces, spread evenly, and by both its ends.
const SAMPLES: u64 = 1024;
const SAMPLE: u64 = 64 << 10;
const END: u64 = 4 << 20;

type Judgement = (Verdict, String, Option<String>);

/// No signature proves nothing: an encrypted volume or a database may use a device as it is.
fn without_signature(disk: &Disk, device: &str) -> Judgement {
    let (size, mut buffer) = (disk.size(), vec![0; SAMPLE as usize]);
    let stride = size.div_ceil(SAMPLES).next_multiple_of(SAMPLE).max(SAMPLE);
    let tail = size.saturating_sub(END) / SAMPLE * SAMPLE;
    let ends = [0..END.min(size), tail..size].map(|end| end.step_by(SAMPLE as usize));
    let mut starts = ends
        .into_iter()
        .flatten()
        .chain((0..size).step_by(stride as usize));
    let used = starts.find(|&at| {
        let piece = &mut buffer[..SAMPLE.min(size - at) as usize];
        disk.read(Offset(at), piece).is_err() || piece.iter().any(|&byte| byte != 0)
    });
    let mkfs = Some(format!("pmfs mkfs {device}"));
    match used {
        Some(at) => {
            let message = format!(
                "holds data of an unknown kind, near offset {at:#x}, which mkfs would destroy"
            );
            (Verdict::Warning, message, None)
        }
        None if stride == SAMPLE => (Verdict::Ok, "blank".into(), mkfs),
        None => {
            let every = output::size(stride);
            let message = format!(
                "no signature, and only zeros at its ends and in a sample of every {every}"
            );
            (Verdict::Ok, message, mkfs)
        }
    }
}

/// What there is to say of the contents of a device that can be mounted, and the next command.
pub(super) fn examine(disk: &Disk, device: &str) -> Result<Judgement> {
    if let Some(signature) = signature::foreign(disk).unwrap_or_default().first() {
        if signature::ensure_ours(disk).is_err() {
            return Ok((Verdict::Ok, format!("holds {signature}"), None));
        }
    }
    if signature::is_wiped(disk) {
        let message = "held a pmfs_rs that has been wiped; 'fsck.pmfs_rs -y' would bring it back";
        return Ok((
            Verdict::Ok,
            message.into(),
            Some(format!("pmfs mkfs {device}")),
        ));
    }
    let pages = match pmfs_check::find_superblock(disk) {
        Err(Error::Refused(Refusal::NotPmfs)) => return Ok(without_signature(disk, device)),
        found => found?.0.pages.get(),
    };
    let unmount = disk
        .mount_point()
        .map_or(String::new(), |_| format!("umount {device} && "));
    let (verdict, message, command) = if Description::read(disk)?.needs_check() {
        (
            Verdict::Problem,
            "its pmfs_rs has errors",
            Some("fsck.pmfs_rs -y"),
        )
    } else if disk.size() / PAGE > pages {
        (
            Verdict::Warning,
            "larger than the pmfs_rs in it",
            Some("pmfs grow"),
        )
    } else {
        (Verdict::Ok, "holds a pmfs_rs", None)
    };
    Ok((
        verdict,
        message.into(),
        command.map(|it| format!("{unmount}{it} {device}")),
    ))
}
