// SPDX-License-Identifier: GPL-2.0

//! Every way in which pmfs_rs may differ from ext4 on DAX. A wrong answer does not belong here.

use rustix::fs::{FallocateFlags, FileType, RenameFlags, StatxAttributes, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};

use crate::call::{Buffer, Call, Query, Shape, Transfer, Whence, PAGE};
use crate::compare::Difference;
use crate::report::{Ranges, Report, Value, View};

/// The nodes of a radix tree that has data around every offset that scripts choose: the root, 3 and
/// 6 on the levels below it, and 15 leaves. ext4 has a page of extents at most.
const LARGEST_MAP: u64 = 25;

const ATOMIC: ReadWriteFlags = ReadWriteFlags::from_bits_retain(libc::RWF_ATOMIC as u32);
const LARGEST_ATOMIC_WRITE: u64 = 2 << 20;

pub struct Allowance {
    pub name: &'static str,
    pub reason: &'static str,
    pub covers: fn(&Difference<'_>) -> bool,
}

pub const ALLOWED: &[Allowance] = &[
    Allowance {
        name: "inode numbers",
        reason: "Each file system chooses its own. A survey checks that they join the same names.",
        covers: |d| {
            matches!(d.fact, "ino" | "generation")
                && numbers(d).is_some_and(|(a, b)| a != 0 && b != 0)
        },
    },
    Allowance {
        name: "f_type",
        reason: "It names the file system.",
        covers: |d| d.fact == "f_type",
    },
    Allowance {
        name: "listing order",
        reason: "It is not specified. The sorted names are compared, and a listing must resume.",
        covers: |d| d.fact == "order",
    },
    Allowance {
        name: "directory size",
        reason: "It is the room that the names take in each format: whole pages, and never none.",
        covers: |d| {
            let whole = |size: i64| size > 0 && size % PAGE as i64 == 0;
            d.fact == "size"
                && is(d, FileType::Directory)
                && numbers(d).is_some_and(|(ours, _)| whole(ours))
        },
    },
    Allowance {
        name: "blocks of metadata",
        reason: "Maps, names and attributes take different room. The pages of data must agree.",
        covers: |d| d.fact == "blocks" && is_close(d, LARGEST_MAP * PAGE / 512),
    },
    Allowance {
        name: "space for metadata",
        reason: "As above, for the movement of df.",
        covers: |d| d.fact == "pages freed" && is_close(d, LARGEST_MAP),
    },
    Allowance {
        name: "ext4's own flags",
        reason: "FS_EXTENT_FL and FS_INDEX_FL describe ext4's format.",
        covers: |d| d.fact == "flags" && lacks_only(d, 0x8_0000 | 0x1000),
    },
    Allowance {
        name: "compression and encryption",
        reason:
            "ext4 has these attributes in statx's attributes_mask. pmfs_rs has neither feature.",
        covers: |d| {
            let features = StatxAttributes::COMPRESSED | StatxAttributes::ENCRYPTED;
            d.fact == "attributes_mask" && lacks_only(d, features.bits())
        },
    },
    Allowance {
        name: "atomic writes",
        reason: "ext4 has none on DAX. pmfs_rs has them for a regular file, and else says nothing.",
        covers: |d| match (d.fact, d.ours, d.theirs) {
            ("atomic writes", Value::Missing, _) | ("was atomic", ..) => true,
            ("atomic writes", &Value::Number(most), Value::Number(0)) => {
                most as u64 == LARGEST_ATOMIC_WRITE
            }
            ("attributes", &Value::Bits(ours), &Value::Bits(theirs)) => ours == theirs | 0x40_0000,
            _ => false,
        },
    },
    Allowance {
        name: "an atomic write that is malformed",
        reason: "pmfs_rs says EINVAL for its length or its place. ext4 refuses the flag first.",
        covers: |d| {
            matches!(d.fact, "result" | "without waiting")
                && d.ours.is(Errno::INVAL)
                && d.theirs.is(Errno::OPNOTSUPP)
                && is_malformed_atomic_write(d.call, d.outcome)
        },
    },
    Allowance {
        name: "stores past the end",
        reason: "pmfs_rs zeroes the rest of the last page for each new mapping of it, as POSIX \
                 says. ext4 on DAX shows what another mapping has stored there.",
        covers: |d| {
            let theirs = d.their_view.ranges(d.fact).iter();
            let only_ours =
                |ours: &Ranges| theirs.fold(ours.clone(), |rest, &it| outside(&rest, it));
            d.fact == "not zero past the end"
                && matches!(d.ours, Value::Ranges(ours) if only_ours(ours).is_empty())
        },
    },
    Allowance {
        name: "birth time unasked",
        reason: "statx may give more than was asked for, and this costs pmfs_rs nothing.",
        covers: |d| {
            let unasked =
                matches!(d.call, Call::Statx(_, mask) if !mask.contains(StatxFlags::BTIME));
            d.fact == "btime" && unasked && *d.theirs == Value::Missing
        },
    },
    Allowance {
        name: "waiting",
        reason: "With RWF_NOWAIT either side may say EAGAIN, and ext4 refuses a write without \
                 O_DIRECT. The call is then repeated without the flag.",
        covers: |d| {
            let willing = |value: &Value| !value.failed() || value.is(Errno::AGAIN);
            let buffered = matches!(d.call, Call::Write(_)) && d.theirs.is(Errno::INVAL);
            d.fact == "without waiting" && willing(d.ours) && (willing(d.theirs) || buffered)
        },
    },
    Allowance {
        name: "places in a directory",
        reason: "Its end, for lseek, and its extents, for FIEMAP, depend on the format.",
        covers: |d| {
            is(d, FileType::Directory)
                && match d.call {
                    Call::Seek(_, Whence::End | Whence::Data | Whence::Hole, _) => {
                        d.fact == "result"
                    }
                    Call::Ioctl(_, Query::Fiemap { .. }) => {
                        matches!(d.fact, "allocated" | "extent flags")
                    }
                    _ => false,
                }
        },
    },
    Allowance {
        name: "punching past the end",
        reason:
            "pmfs_rs frees just the range, as fallocate(2) says. ext4 keeps preallocated pages, \
                 and frees all of the last page. A collapse frees preallocated pages, as on XFS.",
        covers: |d| {
            let Some(Shape { size, .. }) = punched_past_the_end(d.call, d.outcome) else {
                return false;
            };
            let below = |view: &View| outside(view.ranges(d.fact), (size / PAGE * PAGE, u64::MAX));
            match d.fact {
                "allocated" => below(d.our_view) == below(d.their_view),
                "blocks" => numbers(d).is_some_and(|(ours, theirs)| ours < theirs),
                "pages freed" => numbers(d).is_some_and(|(ours, theirs)| ours > theirs),
                _ => false,
            }
        },
    },
    Allowance {
        name: "what a bad buffer leaves",
        reason: "ext4 moves the times and allocates before it copies. It then drops preallocated \
                 pages, and may even grow the file. pmfs_rs changes only what it has written.",
        covers: |d| {
            let Some(Shape { at, len, size }) = met_a_bad_buffer(d.call, d.outcome) else {
                return false;
            };
            let pages = (at / PAGE * PAGE, (at + len).next_multiple_of(PAGE));
            let rest =
                |view: &View| outside(&outside(view.ranges(d.fact), pages), (size, u64::MAX));
            match d.fact {
                "size" => *d.ours == size.into(),
                "mtime" | "ctime" => d.outcome.get("result").failed(),
                "allocated" => rest(d.our_view) == rest(d.their_view),
                "unwritten" | "blocks" | "pages freed" => true,
                _ => false,
            }
        },
    },
    Allowance {
        name: "stamps of a failed call",
        reason: "ext4 stamps a file for a read into a bad buffer, and for a fallocate past \
                 RLIMIT_FSIZE, which also costs it its privileges. pmfs_rs changes nothing.",
        covers: |d| {
            fails_late_on_ext4(d.call, d.outcome)
                && match d.call {
                    Call::Read(_) => d.fact == "atime",
                    _ => matches!(d.fact, "mtime" | "ctime" | "mode"),
                }
        },
    },
    Allowance {
        name: "a hole read into a bad buffer",
        reason: "pmfs_rs says EFAULT. ext4 gives 0, as if the file ended there.",
        covers: |d| {
            let [start, size] = ["start", "old size"].map(|fact| d.outcome.get(fact).number());
            let nothing = *d.their_view.get("result") == Value::Number(0);
            matches!(d.call, Call::Read(_))
                && d.outcome.get("result").is(Errno::FAULT)
                && nothing
                && start < size
        },
    },
    Allowance {
        name: "what a lack of space leaves",
        reason: "The reference is spared a call that had no room. On a full device it too would \
                 first have read the source, taken privileges away and stamped the file.",
        covers: |d| {
            lacked_space(d.outcome)
                && match d.call {
                    Call::Write(_) | Call::Fallocate { .. } => matches!(d.fact, "mode" | "ctime"),
                    Call::Copy { .. } => matches!(d.fact, "mode" | "ctime" | "atime"),
                    Call::Store { .. } => matches!(d.fact, "mtime" | "ctime"),
                    Call::Overwrite { .. } => matches!(d.fact, "atime" | "mtime" | "ctime"),
                    _ => false,
                }
        },
    },
    Allowance {
        name: "a store to an immutable file",
        reason:
            "pmfs_rs gives SIGBUS, as ext4 does without DAX. On DAX, ext4 lets the file change, \
                 so it is spared the store.",
        covers: |d| d.fact == "met an immutable file",
    },
    Allowance {
        name: "a whiteout that fails",
        reason:
            "When the target is not empty, ext4 rewrites the old name and stamps its directory. \
                 pmfs_rs changes nothing, so ext4 gets the call without the flag.",
        covers: |d| d.fact == "left no whiteout",
    },
    Allowance {
        name: "unwritten extents",
        reason:
            "Which pages of zeros are unwritten is each side's choice: ext4 writes those beside a \
                 small write. A seek must lie between the answers with and without them.",
        covers: |d| match *d.call {
            _ if d.fact == "unwritten" => true,
            Call::Seek(_, whence, offset) if d.fact == "result" => {
                let view = d.our_view;
                let has_any = [view, d.their_view]
                    .iter()
                    .any(|it| !it.ranges("unwritten").is_empty());
                let allocated = view.ranges("allocated").to_vec();
                let written = view
                    .ranges("unwritten")
                    .iter()
                    .fold(allocated.clone(), |all, &it| outside(&all, it));
                let place =
                    |value: &Value| value.number().or(value.is(Errno::NXIO).then_some(i64::MAX));
                let [one, other] =
                    [allocated, written].map(|data| place(&seek_in(view, &data, whence, offset)?));
                has_any
                    && one.is_some()
                    && (one.min(other)..=one.max(other)).contains(&place(d.ours))
            }
            _ => false,
        },
    },
    Allowance {
        name: "small files",
        reason: "Their data lies in a cell, which FIEMAP calls inline and not aligned.",
        covers: |d| {
            d.fact == "extent flags" && (d.ours, d.theirs) == (&Value::Bits(0x300), &Value::Bits(0))
        },
    },
    Allowance {
        name: "a copy that shares",
        reason: "pmfs_rs shares the pages and keeps the holes, as XFS does. ext4 has no clones.",
        covers: |d| {
            let Some(Shape { at, len, .. }) = shared(d.call, d.outcome) else {
                return false;
            };
            let rest =
                |view: &View| outside(view.ranges(d.fact), (at, (at + len).next_multiple_of(PAGE)));
            match (d.fact, d.ours, d.theirs) {
                ("allocated", ..) => rest(d.our_view) == rest(d.their_view),
                ("extent flags", &Value::Bits(ours), &Value::Bits(theirs)) => {
                    ours == theirs | 0x2000
                }
                ("blocks", ..) => numbers(d).is_some_and(|(ours, theirs)| ours < theirs),
                ("pages freed", ..) => numbers(d).is_some_and(|(ours, theirs)| ours > theirs),
                _ => false,
            }
        },
    },
    Allowance {
        name: "unsharing",
        reason: "ext4 refuses FALLOC_FL_UNSHARE_RANGE, so it gets the call without the flag.",
        covers: |d| d.fact == "only allocated",
    },
    Allowance {
        name: "the real-time flag",
        reason: "Only XFS has FS_XFLAG_REALTIME. pmfs_rs refuses it, and ext4 drops it silently.",
        covers: |d| d.fact == "result" && asks_for_real_time(d.call) && d.ours.is(Errno::OPNOTSUPP),
    },
];

/// Whether our side has refused a feature that it lacks. The reference is then spared the call.
pub fn is_unsupported(call: &Call, result: &Value) -> bool {
    result.is(Errno::OPNOTSUPP) && asks_for_real_time(call)
}

/// Takes out of the reference's call what ext4 would get wrong, and gives the fact to note.
pub fn disarm(call: &mut Call, ours: &Report) -> Option<&'static str> {
    let met_immutable =
        ours.result().number() == Some(0) && *ours.call().get("immutable") == true.into();
    let was_atomic = is_sound_atomic_write(call, ours);
    match call {
        Call::Store { len, .. } if met_immutable => {
            *len = 0;
            Some("met an immutable file")
        }
        Call::Rename(_, _, flags)
            if flags.contains(RenameFlags::WHITEOUT) && ours.result().is(Errno::NOTEMPTY) =>
        {
            flags.remove(RenameFlags::WHITEOUT);
            Some("left no whiteout")
        }
        Call::Fallocate { mode, .. }
            // The VFS refuses the flag for a file that is append-only.
            if mode.contains(FallocateFlags::UNSHARE_RANGE) && !ours.result().is(Errno::PERM) => {
            mode.remove(FallocateFlags::UNSHARE_RANGE);
            Some("only allocated")
        }
        Call::Write(Transfer { flags, .. }) if was_atomic => {
            flags.remove(ATOMIC);
            Some("was atomic")
        }
        _ => None,
    }
}

/// Whether `call` has the flag, and our side has written all of it by the rules or has failed for another reason.
fn is_sound_atomic_write(call: &Call, ours: &Report) -> bool {
    let Call::Write(Transfer { len, flags, .. }) = *call else {
        return false;
    };
    flags.contains(ATOMIC)
        && match ours.result().number() {
            Some(done) => done as usize == len && !is_malformed_atomic_write(call, ours.call()),
            None => !ours.result().is(Errno::INVAL) && !ours.result().is(Errno::OPNOTSUPP),
        }
}

fn is_malformed_atomic_write(call: &Call, outcome: &View) -> bool {
    let Call::Write(Transfer {
        len, buffer, flags, ..
    }) = *call
    else {
        return false;
    };
    let (len, start) = (len as u64, outcome.get("start").number());
    let end = start.map(|start| start.saturating_add(len as i64));
    let is_shaped = len.is_power_of_two()
        && end <= outcome.get("size limit").number()
        && (PAGE..=LARGEST_ATOMIC_WRITE).contains(&len)
        && start.is_some_and(|start| start as u64 % len == 0);
    flags.contains(ATOMIC) && (!is_shaped || matches!(buffer, Buffer::Scattered))
}

fn asks_for_real_time(call: &Call) -> bool {
    matches!(call, Call::SetFsxattr { flags: 1, .. })
}

/// The steps that bring both sides back to one state, after a call that may have parted them.
pub fn aftermath(call: &Call, outcome: &View) -> Vec<Call> {
    // Whether its atime is now after its mtime, as `relatime` will ask, was left to chance.
    let read_and_written = *outcome.get("same file") == true.into();
    let stamped = read_and_written || lacked_space(outcome) || fails_late_on_ext4(call, outcome);
    let shape = punched_past_the_end(call, outcome)
        .or_else(|| met_a_bad_buffer(call, outcome))
        .or_else(|| shared(call, outcome));
    match *call {
        _ if shape.is_none() && !stamped => Vec::new(),
        Call::Copy { from, fd, .. } => vec![Call::Level(fd, shape), Call::Level(from, None)],
        Call::Read(Transfer { fd, .. })
        | Call::Write(Transfer { fd, .. })
        | Call::Fallocate { fd, .. }
        | Call::Overwrite { fd, .. }
        | Call::Store { fd, .. } => {
            vec![Call::Level(fd, shape)]
        }
        _ => Vec::new(),
    }
}

fn fails_late_on_ext4(call: &Call, outcome: &View) -> bool {
    match call {
        Call::Read(_) => outcome.get("result").is(Errno::FAULT),
        Call::Fallocate { .. } => [Errno::FBIG, Errno::INVAL]
            .iter()
            .any(|&it| outcome.get("result").is(it)),
        _ => false,
    }
}

fn lacked_space(outcome: &View) -> bool {
    *outcome.get("lacked space") != Value::Missing
}

fn punched_past_the_end(call: &Call, outcome: &View) -> Option<Shape> {
    let (&Call::Fallocate { mode, at, len, .. }, Some(0)) = (call, outcome.get("result").number())
    else {
        return None;
    };
    let size = outcome.get("old size").number()? as u64;
    if mode.contains(FallocateFlags::COLLAPSE_RANGE) {
        let size = size - len;
        return Some(Shape {
            at: size,
            len: 0,
            size,
        });
    }
    // ext4 frees more only if the range stops within the last page.
    let in_last_page = at + len < size.next_multiple_of(PAGE) && at < size;
    let (start, count) = if in_last_page {
        (size - 1, 1)
    } else {
        (size, 0)
    };
    (mode.contains(FallocateFlags::PUNCH_HOLE) && at + len >= size).then_some(Shape {
        at: start,
        len: count,
        size,
    })
}

/// The range of a write that a fault cut short, and the size that the file should have now.
fn met_a_bad_buffer(call: &Call, outcome: &View) -> Option<Shape> {
    let Call::Write(Transfer {
        len,
        buffer: Buffer::BadAfter(_) | Buffer::Mapping(_),
        ..
    }) = *call
    else {
        return None;
    };
    let (at, old_size) = (
        outcome.get("start").number()?,
        outcome.get("old size").number()?,
    );
    let size = match *outcome.get("result") {
        Value::Number(done) if 0 < done && done < len as i64 => old_size.max(at + done),
        ref result if result.is(Errno::FAULT) => old_size,
        _ => return None,
    };
    Some(Shape {
        at: at as u64,
        len: len as u64,
        size: size as u64,
    })
}

/// The range that a copy may have filled by sharing, and the size of its file.
pub fn shared(call: &Call, outcome: &View) -> Option<Shape> {
    let &Call::Copy { at, .. } = call else {
        return None;
    };
    let [len, old_size] = ["result", "old size"].map(|fact| outcome.get(fact).number());
    let len = len.filter(|&len| len > 0 && call.can_share())? as u64;
    let size = (at + len).max(old_size? as u64);
    Some(Shape { at, len, size })
}

fn outside(ranges: &[(u64, u64)], (start, end): (u64, u64)) -> Ranges {
    let parts = ranges
        .iter()
        .flat_map(|&(from, to)| [(from, to.min(start)), (from.max(end), to)]);
    parts.filter(|(from, to)| from < to).collect()
}

fn numbers(d: &Difference<'_>) -> Option<(i64, i64)> {
    d.ours.number().zip(d.theirs.number())
}

fn is_close(d: &Difference<'_>, margin: u64) -> bool {
    numbers(d).is_some_and(|(ours, theirs)| ours.abs_diff(theirs) <= margin)
}

fn is(d: &Difference<'_>, kind: FileType) -> bool {
    d.their_view.kind() == Some(kind)
}

/// Whether their bits are ours and some of these.
fn lacks_only(d: &Difference<'_>, bits: u64) -> bool {
    matches!((d.ours, d.theirs), (&Value::Bits(ours), &Value::Bits(theirs)) if ours == theirs & !bits)
}

/// Where a seek ends if only `data` is data.
fn seek_in(view: &View, data: &[(u64, u64)], whence: Whence, offset: i64) -> Option<Value> {
    let (size, offset) = (
        view.get("size").number()? as u64,
        u64::try_from(offset).ok()?,
    );
    let next = data.iter().find(|range| range.1 > offset);
    Some(match (whence, next) {
        _ if offset >= size => Errno::NXIO.into(),
        (Whence::Data, Some(&(start, _))) if start < size => start.max(offset).into(),
        (Whence::Data, _) => Errno::NXIO.into(),
        (_, Some(&(start, end))) if start <= offset => end.min(size).into(),
        _ => offset.into(),
    })
}
