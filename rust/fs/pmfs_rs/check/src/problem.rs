// SPDX-License-Identifier: GPL-2.0

//! Everything that can be wrong, how grave it is, and what a repair does about it.

/// How grave a [`Problem`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A power cut may leave it behind, until recovery.
    Leftover,
    /// It is damage, but all that it held can be worked out again.
    Repairable,
    /// Something that a user stored is gone, or has lost its name.
    Loss,
}

macro_rules! problems {
    ($($name:ident $code:literal $severity:ident $what:literal => $remedy:literal,)*) => {
        /// A kind of [`Finding`](crate::Finding).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Problem {
            $(#[doc = $what] $name,)*
        }

        impl Problem {
            /// Its stable name, for programs.
            pub const fn code(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }

            /// How grave it is.
            pub const fn severity(self) -> Severity {
                match self { $(Self::$name => Severity::$severity,)* }
            }

            /// What is wrong.
            pub const fn what(self) -> &'static str {
                match self { $(Self::$name => $what,)* }
            }

            /// What a repair does.
            pub const fn remedy(self) -> &'static str {
                match self { $(Self::$name => $remedy,)* }
            }
        }
    };
}

problems! {
    Unusable "unusable" Loss "neither the superblock nor its replica can be used" => "none",
    Superblock "superblock" Leftover "the superblock is damaged" => "restore it from the replica",
    Replica "replica" Leftover "the replica differs from the superblock" => "copy it again",
    State "state" Repairable "a word of the superblock's state is damaged" => "write it again",
    Total "total" Leftover "a total in the superblock is wrong" => "correct it",
    Intents "intents" Repairable "the last batch cannot be recovered" => "discard its intents",
    Signature "signature" Repairable "the signature for other tools is missing" => "write it again",
    Unreadable "unreadable" Repairable "a sector cannot be read" => "write it again",
    BadPage "bad-page" Repairable
        "the kernel refuses its page, which has a bad sector" => "write that sector again",
    EpochsSpent "epochs-spent" Repairable "the limit on writable mounts is reached" => "count anew",
    Epoch "epoch" Repairable "a word belongs to an epoch that has not begun" => "clear it",

    Leak "leak" Leftover "space that nothing reaches is marked used" => "free it",
    FullBit "full-bit" Leftover "a mark is wrong about its page being full" => "correct it",
    MarkCheck "mark-check" Leftover "a check of the allocation marks is wrong" => "write it again",
    Unmarked "unmarked" Repairable "space that is in use is not marked so" => "mark it",
    Mark "mark" Repairable "a free page has a damaged mark" => "free it",

    Header "header" Repairable "a word of the inode's header is damaged" => "write it again",
    Summary "summary" Leftover "a count or the parent in the inode is wrong" => "correct it",
    LinksTooHigh "links-too-high" Leftover "the link count is too high" => "lower it",
    LinksTooLow "links-too-low" Repairable "the link count is too low" => "raise it",
    OlderTwin "older-twin" Loss "the inode is damaged" => "go back to its previous state",
    DirectoryInode "directory-inode" Loss
        "the directory's inode is destroyed" => "make it again, with its names",
    Inode "inode" Loss "the inode or its target is destroyed" => "remove the name",
    Nameless "nameless" Loss "the inode has lost its name" => "put it in lost+found",
    Attributes "attributes" Loss "the extended attributes are damaged or shared" => "remove them",
    FileMap "file-map" Loss "the file map is damaged" => "leave a hole",
    Holes "holes" Repairable "holes in the file map are damaged" => "write them again",
    Data "data" Loss "the file's data lies in a bad sector" => "leave zeros",
    SharedPage "shared-page" Loss "a page of the file is in use elsewhere too" => "leave a hole",
    SharedNode "shared-node" Repairable
        "a page of the file's map is in use elsewhere too" => "keep what passes its checks",
    Access "access" Loss "who may use it is no longer known" => "give it to root, with mode 0",
    Flags "flags" Loss
        "its flags are no longer known" => "make it immutable, which 'chattr -i' undoes",
    DoubtfulAttributes "doubtful-attributes" Loss
        "its ACL, label or capabilities may not be its own" => "remove its extended attributes",

    Chain "chain" Repairable "the list of names is broken" => "link it again",
    Entry "entry" Loss "a directory entry is damaged" => "remove it",
    MissingNames "missing-names" Loss "the directory has lost names" => "keep the others",
    SameName "same-name" Leftover "the name is there twice" => "keep the first",
    SecondName "second-name" Leftover "the directory has another name" => "remove this one",
    Cycle "cycle" Repairable "the directory contains itself" => "remove this name",
    Index "index" Repairable "the directory's index is damaged" => "rebuild it",
    IndexLag "index-lag" Leftover "the directory's index and list disagree" => "rebuild it",

    OrphanLinks "orphan-links" Leftover "the orphan list is out of step" => "rebuild it",
    Handover "handover" Leftover "an orphan shares pages with a file" => "leave them to the file",
    OrphanList "orphan-list" Repairable "the orphan list is broken" => "rebuild it",

    QuotaUse "quota-use" Repairable "the use of a quota is wrong" => "count it again",
    QuotaLimits "quota-limits" Loss "the table of quotas is damaged" => "drop the limits that cannot be read",

    CofferMark "coffer-mark" Repairable "the coffer has lost a mark" => "write it again",
    StrayMark "stray-mark" Loss
        "it is marked as a coffer or a vault, and is none" => "make it an ordinary one",
    StrayVault "stray-vault" Loss "the name leads to a coffer's vault" => "remove this name",
    BesideVault "beside-vault" Loss "the name is hidden by the coffer's contents" => "remove this name",
    VaultName "vault-name" Repairable "the coffer has lost the way to its contents" => "link it again",
    VaultSize "vault-size" Repairable "the coffer's limit is impossible" => "correct it",
    VaultChunks "vault-chunks" Repairable
        "the coffer's space is not in whole chunks" => "repack it, with zeros for what is missing",
    CofferName "coffer-name" Repairable
        "the coffer's superblock names another directory" => "correct it",
    CofferUnusable "coffer-unusable" Loss
        "neither the coffer's superblock nor its replica can be used"
        => "make it an ordinary directory, with its bytes in the file 'vault'",
    Unbacked "unbacked" Loss "the file's data lies in space that the coffer lacks" => "leave a hole",
    DeviceNode "device-node" Loss "a coffer cannot have a device node" => "remove the name",
    Privilege "privilege" Repairable
        "it has a mode bit or a flag that counts for nothing in a coffer" => "clear that",
    CofferAccess "coffer-access" Loss "who may use it is no longer known" => "give it mode 0",
}
