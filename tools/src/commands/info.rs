// SPDX-License-Identifier: GPL-2.0

//! `pmfs info`

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use pmfs_core::device::{self, Age, Decode as _, Device};
use pmfs_core::format::layout::{self, state, PAGE, SUPERBLOCK};
use pmfs_core::format::superblock::{ErrorEvent, ErrorLog, Superblock};
use pmfs_core::host::Host;
use pmfs_core::{recovery, Damage, Features, Media as _};
use serde_json::{json, Value};
use uuid::Uuid;

use crate::disk::{mounts, Access, Disk};
use crate::output::{self, Escaped};

/// Show a file system's superblock, state, errors and use of space
#[derive(clap::Args)]
#[command(after_help = "\
The device may be mounted; the figures are then those of its last batch.

Examples:
  pmfs info /dev/pmem0
  pmfs info /mnt
  pmfs info --json /dev/pmem0 | jq -r .uuid")]
pub struct Info {
    /// The block device or image file, or the directory on which it is mounted
    device: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the properties that a udev rule imports, as blkid would
    #[arg(long, conflicts_with = "json")]
    udev: bool,
}

impl Info {
    pub fn run(self) -> Result<()> {
        Disk::with(&mounts::device_of(&self.device)?, Access::Peek, |disk| {
            if !self.udev {
                return Description::read(disk)?.print(self.json);
            }
            // Never the replica: a device that has been wiped must lose its links.
            let superblock: Superblock = match disk.size() {
                ..PAGE => zerocopy::FromZeros::new_zeroed(),
                _ => device::read(disk, SUPERBLOCK)?,
            };
            superblock.check::<Host>(SUPERBLOCK, disk.size())?;
            superblock.check_signature(disk)?;
            Ok(io::stdout().write_all(udev_properties(&superblock).as_bytes())?)
        })
    }
}

/// `label` with `replace` applied to each byte that udev does not allow in a link's name.
fn for_udev(label: &[u8], replace: fn(u8) -> String) -> String {
    let mut text = String::new();
    for chunk in label.utf8_chunks() {
        for c in chunk.valid().chars() {
            match !c.is_ascii() || c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) {
                true => text.push(c),
                false => text += &replace(c as u8),
            }
        }
        text.extend(chunk.invalid().iter().map(|&byte| replace(byte)));
    }
    text
}

fn udev_properties(superblock: &Superblock) -> String {
    let version = superblock.version;
    let mut text = format!("ID_FS_TYPE=pmfs_rs\nID_FS_USAGE=filesystem\nID_FS_VERSION={version}\n");
    let uuid = Some(Uuid::from_bytes(superblock.uuid)).filter(|uuid| !uuid.is_nil());
    let uuid = uuid.map(|uuid| uuid.to_string()).unwrap_or_default();
    for (key, value) in [("UUID", uuid.as_bytes()), ("LABEL", superblock.label())] {
        if !value.is_empty() {
            let plain = for_udev(value, |_| "_".into());
            let encoded = for_udev(value, |byte| format!("\\x{byte:02x}"));
            _ = writeln!(text, "ID_FS_{key}={plain}\nID_FS_{key}_ENC={encoded}");
        }
    }
    text
}

/// All that the first page says. A word that is damaged is `None`.
pub struct Description {
    superblock: Superblock,
    from_replica: bool,
    /// A mount that fails has no way to record why.
    is_mountable: bool,
    mount_point: Option<String>,
    device_bytes: u64,
    in_use: Option<u64>,
    mounts: Option<u64>,
    used_pages: Option<u64>,
    inodes: Option<u64>,
    is_upgrading: bool,
    errors: ErrorLog,
}

fn damage_name(event: &ErrorEvent) -> &'static str {
    match event.code.get() {
        0 => "unreadable memory",
        code => Damage::from_code(code).map_or("unknown", Damage::name),
    }
}

impl Description {
    pub fn read(disk: &Disk) -> Result<Self> {
        let (superblock, at) = pmfs_check::find_superblock(disk)?;
        if at != SUPERBLOCK {
            crate::disk::signature::ensure_ours(disk)?;
        }
        // The totals may lag until the last batch is recovered, here in memory.
        let device = recovery::open::<_, Host>(disk, true);
        let recovers = device.is_ok();
        let device = device.unwrap_or_else(|_| Device::as_is(disk, superblock));
        let word = |at| device.sealed(at, Damage::State).ok();
        let root = device.inode(superblock.root());
        let mount_point = disk.mount_point();
        Ok(Self {
            is_mountable: mount_point.is_some()
                || recovers && matches!(root, Ok(Some(_))) && word(state::ORPHANS).is_some(),
            superblock: *device.superblock(),
            from_replica: at != SUPERBLOCK,
            mount_point,
            device_bytes: disk.size(),
            in_use: word(state::IN_USE),
            mounts: word(state::MOUNTS),
            used_pages: word(device.superblock().used_pages_at()),
            inodes: word(state::INODES),
            is_upgrading: device.age() == Age::Upgrading,
            errors: device::read(disk, state::ERRORS).unwrap_or_default(),
        })
    }

    /// Whether the first page gives fsck a reason to look further.
    pub fn needs_check(&self) -> bool {
        let words = [self.in_use, self.mounts, self.used_pages, self.inodes];
        self.from_replica
            || !self.is_mountable
            || self.errors.count.get() != 0
            || words.contains(&None)
    }

    fn state(&self) -> &'static str {
        match self.in_use {
            _ if self.needs_check() => "has errors",
            _ if self.mount_point.is_some() => "mounted",
            Some(0) => "clean",
            _ => "not clean",
        }
    }

    fn pool_bytes(&self) -> u64 {
        layout::pool_pages(self.superblock.pages.get()) * PAGE
    }

    pub fn used_pages(&self) -> u64 {
        self.used_pages.unwrap_or(0)
    }

    fn used_bytes(&self) -> Option<u64> {
        self.used_pages
            .map(|pages| (pages * PAGE).min(self.pool_bytes()))
    }

    /// Each set's name, its features, and the bits that this code knows.
    fn features(&self) -> [(&'static str, Features, u64); 3] {
        let superblock = &self.superblock;
        [
            ("compatible", superblock.compatible, Features::EXTENT_HINTS),
            ("read_only", superblock.read_only, 0),
            ("incompatible", superblock.incompatible, 0),
        ]
    }

    /// The first error and the last, if a mount recorded them.
    fn events(&self) -> [(&'static str, Option<&ErrorEvent>); 2] {
        let ErrorLog { first, last, .. } = &self.errors;
        [("First error", first), ("Last error", last)]
            .map(|(name, event)| (name, Some(event).filter(|e| **e != ErrorEvent::default())))
    }

    pub fn print(&self, json: bool) -> Result<()> {
        match json {
            true => output::print_json(&self.json()),
            false => output::print_rows(&self.rows()),
        }
        .context(output::CANNOT_PRINT)
    }

    fn json(&self) -> Value {
        let superblock = &self.superblock;
        let [first, last] = self.events().map(|(_, event)| {
            event.map(|event| {
                let time = output::seconds(event.time.get());
                json!({"time": time, "what": damage_name(event), "offset": event.at.get()})
            })
        });
        let mut object = json!({
            "uuid": Uuid::from_bytes(superblock.uuid).to_string(),
            "version": superblock.version.get(),
            "upgrading": self.is_upgrading,
            "features": Value::from_iter(self.features().map(|(kind, set, _)| (kind, set.bits()))),
            "quotas": superblock.quota_table().is_some(),
            "created": output::seconds(superblock.created.get()),
            "state": self.state(),
            "clean": self.in_use == Some(0) && !self.needs_check(),
            "mount_point": self.mount_point,
            "from_replica": self.from_replica,
            "writable_mounts": self.mounts,
            "errors": {"count": self.errors.count.get(), "first": first, "last": last},
            "device_bytes": self.device_bytes,
            "size_bytes": superblock.pages.get() * PAGE,
            "pool_bytes": self.pool_bytes(),
            "used_bytes": self.used_bytes(),
            "free_bytes": self.used_bytes().map(|used| self.pool_bytes() - used),
            "reserved_bytes": superblock.reserved_pages.get() * PAGE,
            "inodes": self.inodes,
        });
        output::put_name(&mut object, "label", superblock.label());
        object
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let (superblock, pool) = (&self.superblock, self.pool_bytes());
        let known = |text: Option<String>| text.unwrap_or("damaged".into());
        let number = |word: Option<u64>| known(word.map(|word| word.to_string()));
        let share = |bytes| {
            let percent = 100.0 * bytes as f64 / pool as f64;
            format!("{} ({percent:.1}%)", output::size(bytes))
        };
        let features = self
            .features()
            .into_iter()
            .filter_map(|(kind, set, known)| {
                Some(format!("unknown {kind} {:#x}", set.beyond(known)?.bits()))
            });
        let quota = superblock.quota_table().map(|_| "quota".to_owned());
        let has_hints = superblock.compatible.bits() & Features::EXTENT_HINTS != 0;
        let features = quota
            .into_iter()
            .chain(has_hints.then(|| "extent_hints".to_owned()))
            .chain(features)
            .reduce(|all, one| format!("{all}, {one}"));
        let size = superblock.pages.get() * PAGE;

        let mut rows = vec![
            ("Label", Escaped(superblock.label()).to_string()),
            ("UUID", Uuid::from_bytes(superblock.uuid).to_string()),
            ("Format version", superblock.version.to_string()),
            ("Features", features.unwrap_or("none".into())),
            ("Created", output::seconds(superblock.created.get())),
            ("Size", format!("{} ({size} bytes)", output::size(size))),
            ("Used", known(self.used_bytes().map(share))),
            (
                "Free",
                known(self.used_bytes().map(|used| share(pool - used))),
            ),
            (
                "Kept for root",
                share(superblock.reserved_pages.get() * PAGE),
            ),
            ("Inodes", number(self.inodes)),
            ("Writable mounts", number(self.mounts)),
            ("State", self.state().into()),
        ];
        rows.extend(self.mount_point.clone().map(|place| ("Mounted on", place)));
        if self.is_upgrading {
            rows.push((
                "Upgrade",
                "from version 1; it goes on while mounted writable".into(),
            ));
        }
        if self.from_replica {
            rows.push(("Superblock", "damaged; this is its replica".into()));
        }
        if self.device_bytes - size >= PAGE {
            let spare = output::size(self.device_bytes - size);
            rows.push(("Unused device", format!("{spare}; 'pmfs grow' takes it in")));
        }
        rows.push(("Errors", self.errors.count.to_string()));
        rows.extend(self.events().into_iter().filter_map(|(name, event)| {
            let (time, at) = (output::seconds(event?.time.get()), event?.at.get());
            Some((
                name,
                format!("{time}, {} at offset {at:#x}", damage_name(event?)),
            ))
        }));
        rows
    }
}
