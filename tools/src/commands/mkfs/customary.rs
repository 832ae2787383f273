// SPDX-License-Identifier: GPL-2.0

//! The options that scripts pass to every mkfs, as mke2fs spells them.

use pmfs_core::format::layout::{INODE_SIZE, PAGE};
use rustix::process::{getgid, getuid};
use uuid::Uuid;

use crate::output::Escaped;
use crate::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "As for mke2fs")]
pub struct Customary {
    /// The block size, which must be 4096; a SIZE with no unit then counts blocks
    #[arg(short, value_name = "BYTES", value_parser = block_size)]
    pub block_size: Option<u64>,
    /// The same as -E nodiscard
    #[arg(short = 'K')]
    keep: bool,
    /// nodiscard, discard, root_owner[=UID:GID], root_perms=MODE, hash_seed=UUID; hints for lazy
    /// initialisation and RAID are accepted and need no action
    #[arg(short = 'E', value_name = "OPTIONS", value_delimiter = ',', value_parser = extended)]
    extended: Vec<Extended>,
    /// quota counts and limits what each user, group and project has; project is always on
    #[arg(short = 'O', value_name = "FEATURES", value_parser = parse::quota_feature)]
    pub quotas: Option<parse::QuotaFeature>,
    /// Accepted: the description is printed anyway, unless -q is given
    #[arg(short)]
    verbose: bool,
    /// A device is always written with direct I/O.
    #[arg(short = 'D', hide = true)]
    direct: bool,
    /// Inodes are limited only by space, so there are as many as these three can ask for.
    #[arg(short = 'i', hide = true, value_parser = parse::size)]
    bytes_per_inode: Option<u64>,
    #[arg(short = 'N', hide = true)]
    inodes: Option<u64>,
    #[arg(short = 'T', hide = true)]
    usage: Option<String>,
    #[arg(short = 'I', hide = true, value_parser = inode_size)]
    inode_size: Option<u64>,
    #[arg(short = 'c', hide = true, num_args = 0, default_missing_value = "yes")]
    #[arg(value_parser = bad_blocks)]
    bad_blocks: Option<String>,
}

#[derive(Clone, Copy)]
enum Extended {
    Discard(bool),
    RootOwner(u32, u32),
    RootPermissions(u16),
    HashSeed(Uuid),
    Hint,
}

/// What the extended options come to.
#[derive(Default)]
pub struct Extras {
    pub keeps_old_data: bool,
    pub root_owner: Option<(u32, u32)>,
    pub root_permissions: Option<u16>,
    pub hash_seed: Option<Uuid>,
}

impl Customary {
    pub fn extras(&self) -> Extras {
        let mut extras = Extras {
            keeps_old_data: self.keep,
            ..Extras::default()
        };
        for option in &self.extended {
            match *option {
                Extended::Discard(wanted) => extras.keeps_old_data = !wanted,
                Extended::RootOwner(uid, gid) => extras.root_owner = Some((uid, gid)),
                Extended::RootPermissions(mode) => extras.root_permissions = Some(mode),
                Extended::HashSeed(seed) => extras.hash_seed = Some(seed),
                Extended::Hint => {}
            }
        }
        extras
    }
}

fn exactly(text: &str, right: u64, what: &str) -> Result<u64, String> {
    let size = parse::size(text.strip_prefix("size=").unwrap_or(text))?;
    let refusal = || format!("{what} always has {right} bytes");
    (size == right).then_some(size).ok_or_else(refusal)
}

fn block_size(text: &str) -> Result<u64, String> {
    exactly(text, PAGE, "a block, being a page of memory,")
}

fn inode_size(text: &str) -> Result<u64, String> {
    exactly(text, INODE_SIZE, "an inode")
}

fn bad_blocks(_: &str) -> Result<String, &'static str> {
    Err("there is no list of bad blocks to make: the driver keeps one, and the module avoids them")
}

fn extended(text: &str) -> Result<Extended, String> {
    let (name, value) = text.split_once('=').unzip();
    Ok(match (name.unwrap_or(text), value) {
        ("discard", None) => Extended::Discard(true),
        ("nodiscard", None) => Extended::Discard(false),
        ("root_owner", None) => Extended::RootOwner(getuid().as_raw(), getgid().as_raw()),
        ("root_owner", Some(ids)) => {
            let id = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
            let ids = ids.split_once(':').and_then(|(u, g)| id(u).zip(id(g)));
            let (uid, gid) = ids.ok_or("expected numbers, as in root_owner=1000:1000")?;
            Extended::RootOwner(uid, gid)
        }
        ("root_perms", mode) => {
            let mode = mode.and_then(|mode| u16::from_str_radix(mode, 8).ok());
            let mode = mode.filter(|&mode| mode <= 0o7777);
            Extended::RootPermissions(mode.ok_or("expected a mode, as in root_perms=1777")?)
        }
        ("hash_seed", seed) => Extended::HashSeed(parse::uuid(seed.unwrap_or_default())?),
        (
            ""
            | "lazy_itable_init"
            | "lazy_journal_init"
            | "assume_storage_prezeroed"
            | "stride"
            | "stripe_width"
            | "stripe-width"
            | "resize",
            _,
        ) => Extended::Hint,
        _ => {
            let option = Escaped(text.as_bytes());
            return Err(format!("pmfs_rs has nothing like {option}"));
        }
    })
}
