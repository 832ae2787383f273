// SPDX-License-Identifier: GPL-2.0

//! A name for each flush, drain and fence in the core, and for one place only. The crash explorer
//! leaves out each in turn, and must then find a broken promise.

macro_rules! barriers {
    ($(#[$doc:meta])* $kind:ident { $($(#[$about:meta])* $name:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $($(#[$about])* $name,)*
            /// Any that is not the core's, such as those of fsck.
            Outside,
        }

        impl $kind {
            /// Each of the core's.
            pub const ALL: &'static [Self] = &[$(Self::$name),*];
        }
    };
}

barriers! {
    /// What a [`flush`](crate::Media::flush) writes back.
    Flush {
        /// An inode that nothing names yet.
        NewInode,
        /// An entry that the consistent list does not reach yet.
        NewEntry,
        /// A node of a file map that is new, or has been unfolded.
        NewNode,
        /// Slots whose pages have become unwritten.
        Unwritten,
        /// Slots that have become folded, and whose nodes are about to be shared.
        Folded,
        /// A cell of a new blob.
        NewBlob,
        /// The first word of a new page of cells.
        NewCellPage,
        /// The twin that is about to become live.
        IdleTwin,
        /// A batch's intents.
        Log,
        /// The commit mark.
        CommitMark,
        /// What one intent of steps 2 to 5 has changed.
        Intent,
        /// Notes.
        Notes,
        /// A new entry, node or cell of a blob that a note speaks of.
        Noted,
        /// A receipt.
        Receipt,
        /// What stands for no era and no receipt, in a new file system.
        Blanks,
        /// The era of a writable mount.
        Era,
        /// A claim that recovery has taken back.
        Undo,
        /// The commit mark that a borrower has left.
        BorrowersMark,
        /// A new node or cell of a blob that a call log speaks of.
        Logged,
        /// The header of a log that no mount may replay.
        RetiredLog,
        /// The epoch and the mark of a writable mount.
        InUse,
        /// The mark of a clean unmount.
        Clean,
        /// The record of errors.
        ErrorLog,
        /// The sums of new chunks.
        FirstSums,
        /// The counters and marks of a new file system.
        FirstCounters,
        /// Its superblocks.
        FirstSuperblocks,
        /// Its magic number.
        Magic,
        /// What a device of version 1 lacks, before its version changes.
        Groundwork,
        /// Its new version.
        Version,
        /// A page of cells that an upgrade has given its check.
        RenewedCells,
        /// A node in which an upgrade has marked the holes.
        RenewedNode,
    }
}

barriers! {
    /// What a [`drain`](crate::Media::drain) waits for.
    Drain {
        /// Data in pages that the file had.
        Overwrite,
        /// Data in new pages.
        NewData,
        /// Data in pages that are to replace others.
        Staged,
        /// The copy of a page that is shared, or that cannot be.
        Copied,
        /// Data in a new cell.
        NewCell,
        /// Zeros in whole pages.
        NewZeros,
        /// Zeros in pages that the file had.
        ZeroedRange,
        /// The flush of slots whose pages have become unwritten.
        Unwritten,
        /// That of slots whose nodes are about to be shared.
        Folded,
        /// Zeros past the end of a file, in a page that is about to be mapped.
        HiddenTail,
        /// The data of a small file, in its new page.
        MovedData,
        /// The key, the limits and the deadlines in a record of quotas.
        Account,
        /// An assistant's part of a step.
        Share,
        /// The notes of another CPU's lane.
        Notes,
    }
}

barriers! {
    /// What a [`fence`](crate::Media::fence) ends.
    Fence {
        /// Step 1 of a batch.
        Prepare,
        /// Step 2.
        Claim,
        /// Step 3.
        Link,
        /// Step 4.
        Unlink,
        /// Step 5.
        Release,
        /// What a receipt needs and has no checksum of.
        BeforeReceipt,
        /// A receipt, with its notes.
        Receipt,
        /// Step 2, when recovery repeats it.
        Reclaim,
        /// The undoing of a batch.
        Undo,
        /// The flush of the commit mark that a borrower has left.
        BorrowersMark,
        /// The retiring of the log.
        RetiredLog,
        /// The making of those blanks.
        Blanks,
        /// The start of a writable mount.
        InUse,
        /// Its end.
        Clean,
        /// The recording of an error.
        ErrorLog,
        /// The erasing of an old file system's magic number.
        Erased,
        /// All of a new file system but its magic number.
        Formatted,
        /// That number.
        Magic,
        /// The change of version, in each copy of the superblock.
        Version,
        /// A round of an upgrade.
        Renewed,
        /// A sync, on a device with no [`settle`](crate::Media::settle) of its own.
        Settle,
    }
}
