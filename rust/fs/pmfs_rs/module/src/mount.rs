// SPDX-License-Identifier: GPL-2.0

//! A mounted device, from mount to unmount.

use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use kernel::seq_file::{seq_print, SeqFile};
use kernel::str::CString;
use kernel::sync::Arc;
use kernel_ext::dax::Dax;
use kernel_ext::fs::{
    Description, FileSystem, InodeRef, IoctlOps, Log, Mounting, Place, Space, SuperBlock,
};
use kernel_ext::prelude::*;
use kernel_ext::ratelimit::RateLimit;
use kernel_ext::thread::Thread;
use kernel_ext::{debugfs, sysfs, task};
use pmfs_core::{
    Condition, Config, Error as CoreError, Options, MAX_FILE_SIZE, MAX_LINKS, MAX_NAME,
};

use crate::coffer::{self, Coffers, Lending};
use crate::counters::{self, Counters};
use crate::device::Device;
use crate::health::{self, errno, Checked};
use crate::node::Node;
use crate::persister::{Assistant, Persister, Reaper};
use crate::platform::Kernel;
use crate::threads::{Bells, Waiters};
use crate::{dir, growth, quota, scrub, sharing, Directories, Inode, Volume};

/// What the VFS, the threads, sysfs and debugfs all see of a mount.
pub(crate) struct Mount {
    pub(crate) volume: Volume,
    pub(crate) interval_ms: AtomicU32,
    /// Accesses to file data that poison has failed.
    pub(crate) data_errors: AtomicU64,
    /// Keeps a damaged device from flooding the log.
    pub(crate) log_limit: Pin<KBox<RateLimit>>,
    /// The device's name.
    pub(crate) name: CString,
    transient_dentries: bool,
    /// Whether coffers can be made and lent.
    pub(crate) allows_coffers: AtomicBool,
    pub(crate) lending: Arc<Lending>,
}

/// A mount, with what must end before it does.
pub(crate) struct Pmfs {
    pub(crate) mount: Arc<Mount>,
    pub(crate) coffers: Arc<Coffers>,
    reaper: Thread<Reaper>,
    persister: Thread<Persister>,
    assistants: KVec<Thread<Assistant>>,
    _sysfs: sysfs::Files<Mount>,
    _debugfs: debugfs::File<Mount>,
}

impl Deref for Pmfs {
    type Target = Mount;

    #[inline]
    fn deref(&self) -> &Mount {
        &self.mount
    }
}

impl Mount {
    #[inline(never)]
    fn open(request: &Mounting<'_, Pmfs>) -> Result<Arc<Self>> {
        let Mounting {
            name,
            log,
            options,
            read_only,
            ..
        } = *request;
        let dax = request.dax.clone().inspect_err(|&error| match error {
            EOPNOTSUPP => log.error(fmt!(
                "{name}: the device has no DAX; use persistent memory in fsdax mode, and \
                 page-aligned partitions. To convert a raw or sector namespace, erasing it: \
                 ndctl create-namespace --force --reconfig=<namespace> --mode=fsdax"
            )),
            _ => log.error(fmt!("{name}: cannot map the device: {error:?}")),
        })?;
        let room = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL)?;
        let (owned_name, log_limit) = (CString::try_from(name)?, RateLimit::new()?);
        let (bells, waiters, lending) = (Bells::new()?, Waiters::new()?, Lending::new()?);
        let device = Device::new(dax, Counters::new(bells.clone())?, None);
        // A mount that is refused for its options must not have begun an upgrade.
        let waits_to_write = !read_only && options.quotas.contains(&Some(true));
        let config = Config {
            read_only: read_only || waits_to_write,
            secret: task::random(),
            ..Config::default()
        };
        let platform = Kernel {
            bells,
            waiters,
            is_nested: false,
        };
        let volume = Volume::mount(device, platform, config).map_err(|error| {
            log.error(format_args!("{}: {error}", name.to_bytes().escape_ascii()));
            errno(error)
        })?;
        volume.set_on_error(options.errors.unwrap_or_default());
        let mount = Self {
            volume,
            interval_ms: options
                .persist_ms
                .unwrap_or(Options::DEFAULT_PERSIST_MS)
                .into(),
            data_errors: AtomicU64::new(0),
            log_limit,
            name: owned_name,
            transient_dentries: options.transient_dentries,
            allows_coffers: options.coffers.into(),
            lending,
        };
        let mount: Arc<Self> = room.write(mount).into();
        mount.check_quota_options(options, log)?;
        if waits_to_write {
            mount.start_writing(log)?;
        }
        Ok(mount)
    }

    #[inline]
    pub(crate) fn dax(&self) -> &Dax {
        &self.volume.media().dax
    }

    fn check_quota_options(&self, options: &Options, log: &Log) -> Result {
        if options.quotas.contains(&Some(true)) && !self.volume.has_quotas() {
            log.error(fmt!(
                "it has no quotas; unmount it and run pmfs tune -O quota"
            ));
            return Err(EINVAL);
        }
        Ok(())
    }

    fn warn_of_shortcomings(&self) {
        let (name, errors) = (&*self.name, self.error_log().count.get());
        if errors != 0 {
            pr_warn!("{name}: errors on record: {errors}; unmount it and run fsck.pmfs_rs\n");
        }
        if !self.dax().allows_huge_pages() {
            pr_notice!("{name}: no 2 MiB mappings, as the device does not start on a multiple\n");
        }
    }

    /// Finishes all work and marks the device clean. A failure is logged and goes no further.
    fn stop_writing(&self) {
        let _ = self.volume.set_read_only(true).checked_for(self);
    }

    fn start_writing(&self, log: &Log) -> Result {
        let name = self.name.to_bytes().escape_ascii();
        let outcome = self
            .volume
            .set_read_only(false)
            .inspect_err(|error| match error {
                CoreError::ReadOnly | CoreError::ShutDown => log.error(format_args!(
                    "{name}: it has failed; unmount it and run fsck.pmfs_rs"
                )),
                _ => log.error(format_args!("{name}: {error}")),
            });
        outcome.checked_for(self)
    }
}

fn check_options(options: &Options, read_only: bool, log: &Log) -> Result {
    options.check(read_only).map_err(|advice| {
        log.error(fmt!("{advice}"));
        EINVAL
    })
}

impl Pmfs {
    fn start(mount: &Arc<Mount>, request: &Mounting<'_, Self>) -> Result<Self> {
        let Mounting {
            name, shared, log, ..
        } = *request;
        let _sysfs = shared.sysfs.publish(name, mount, health::FILES);
        let _sysfs = _sysfs.inspect_err(|&error| {
            if error == EEXIST {
                log.error(fmt!(
                    "{name}: first unmount the removed device of this name"
                ));
            }
        })?;
        if mount.volume.has_quotas() {
            _sysfs.add_quota_file()?;
        }
        let directory = debugfs::Directory::new(name, Some(shared.debugfs.clone()));
        let _debugfs = directory.with_file(c"counters", mount.clone(), counters::show)?;
        let (node, work) = (mount.dax().node(), Persister::new(mount.clone()));
        let bells = &mount.volume.platform().bells;
        let persister = Thread::spawn(fmt!("pmfs_rs/{name}"), node, bells.persister.clone(), work)?;
        let work = Reaper(mount.clone());
        let reaper = Thread::spawn(fmt!("pmfs_reap/{name}"), node, bells.reaper.clone(), work)?;
        // Every sync may wait for a batch that one of them runs.
        persister.make_urgent();
        reaper.make_urgent();
        let mut assistants = KVec::new();
        for lane in mount.volume.assisted_lanes() {
            let (bell, work) = (
                bells.of_assistant(lane).ok_or(EINVAL)?,
                Assistant(mount.clone(), lane),
            );
            let assistant = Thread::spawn(fmt!("pmfs_{lane}/{name}"), node, bell.clone(), work)?;
            assistant.make_urgent();
            assistants.push(assistant, GFP_KERNEL)?;
        }
        Ok(Self {
            mount: mount.clone(),
            coffers: Coffers::new(mount.clone())?,
            reaper,
            persister,
            assistants,
            _sysfs,
            _debugfs,
        })
    }
}

impl FileSystem for Pmfs {
    const NAME: &'static CStr = c"pmfs_rs";
    // A libblkid that does not know us goes by the signature.
    const OTHER_NAME: &'static CStr = c"sysv";

    type Shared = Directories;
    type Options = Options;
    type Node = Node;

    fn parse_option(into: &mut Options, key: &[u8], value: Option<&[u8]>, log: &Log) -> Result {
        into.parse(key, value).map_err(|advice| {
            let (key, equals) = (key.escape_ascii(), value.map_or("", |_| "="));
            let value = value.unwrap_or_default().escape_ascii();
            log.error(format_args!("option '{key}{equals}{value}': {advice}"));
            EINVAL
        })
    }

    fn mount(request: Mounting<'_, Self>) -> Result<(Self, Description)> {
        check_options(request.options, request.read_only, request.log)?;
        let mount = Mount::open(&request)?;
        let fs = Self::start(&mount, &request).inspect_err(|_| mount.stop_writing())?;
        mount.enforce_all(request.options.quotas);
        mount.warn_of_shortcomings();
        let description = Description {
            magic: pmfs_core::F_TYPE,
            uuid: mount.volume.superblock().uuid,
            max_size: MAX_FILE_SIZE,
            max_links: MAX_LINKS,
            transient: mount.transient_dentries,
            has_quotas: mount.volume.has_quotas(),
        };
        Ok((fs, description))
    }

    fn root(sb: &SuperBlock<Self>) -> Result<InodeRef<'_, Self>> {
        dir::inode_for(sb, sb.fs().volume.root().checked_for(sb.fs())?)
    }

    fn remount(&self, options: &Options, read_only: bool, log: &Log) -> Result {
        if options.transient_dentries && !self.transient_dentries {
            log.error(fmt!(
                "a remount cannot turn transient_dentries on; unmount first"
            ));
            return Err(EINVAL);
        }
        check_options(options, read_only, log)?;
        self.check_quota_options(options, log)?;
        // Either way ends each loan, since a borrower would not learn of the new flags.
        if read_only {
            self.coffers.stop_writing(|| self.stop_writing());
        } else {
            self.coffers.recall();
            self.start_writing(log)?;
        }
        if let Some(on_error) = options.errors {
            self.volume.set_on_error(on_error);
        }
        self.enforce_all(options.quotas);
        self.allows_coffers
            .fetch_or(options.coffers, Ordering::Relaxed);
        if let Some(millis) = options.persist_ms {
            self.interval_ms.store(millis, Ordering::Relaxed);
        }
        self.volume.platform().bells.persister.ring();
        self.lending.ring();
        Ok(())
    }

    fn unmount(self) {
        self.coffers.unmount();
        drop(self.reaper);
        drop(self.persister);
        drop(self.assistants);
        self.mount.stop_writing();
    }

    fn show_options(&self, to: &SeqFile) {
        let interval = self.interval_ms.load(Ordering::Relaxed);
        let on_error = self.volume.on_error().name();
        seq_print!(to, ",dax=always,persist_ms={interval},errors={on_error}");
        if self.allows_coffers.load(Ordering::Relaxed) {
            seq_print!(to, ",coffers");
        }
        if self.transient_dentries {
            seq_print!(to, ",transient_dentries");
        }
        self.show_quota_options(to);
        match self.volume.condition() {
            Condition::Damaged | Condition::Failed => seq_print!(to, ",emergency_ro"),
            Condition::Stopped => seq_print!(to, ",shutdown"),
            Condition::Writable | Condition::Frozen | Condition::ReadOnly => {}
        }
    }

    fn space(inode: &Inode) -> Space {
        let volume = &inode.fs().volume;
        let (usage, free_inodes) = volume.usage_within(quota::shown_project(inode));
        Space {
            pages: usage.pages,
            free_pages: usage.free_pages,
            available_pages: usage.available_pages(),
            used_inodes: usage.inodes,
            free_inodes,
            max_name: MAX_NAME,
        }
    }

    fn sync(&self) -> Result {
        let (waiters, coffers) = (&self.volume.platform().waiters, self.coffers.sync());
        self.volume
            .sync_beside_reaper(|| self.reaper.is_running(), |is_done| waiters.nap(is_done))
            .checked_for(self)
            .and(coffers)
    }

    fn set_frozen(&self, frozen: bool) -> Result {
        if !frozen {
            self.volume.thaw();
            self.coffers.thaw();
            return Ok(());
        }
        self.coffers.freeze(|| {
            self.volume
                .freeze(|error| self.note(error))
                .checked_for(self)
        })
    }

    fn shut_down(&self) {
        self.stop();
        self.coffers.shut_down();
    }

    #[inline]
    fn release(&self, node: &Node) {
        match node {
            Node::Outer(handle) => self.volume.release(handle),
            Node::Inner(member) => member.release(),
        }
    }

    #[inline]
    fn sectors(node: &Node) -> u64 {
        match node {
            Node::Outer(handle) => handle.sectors(),
            Node::Inner(member) => member.sectors(),
        }
    }

    #[inline(always)]
    fn is_lendable(node: &Node) -> bool {
        matches!(node, Node::Inner(_))
    }
}

impl IoctlOps for Pmfs {
    fn label(&self, into: &mut [u8]) {
        let superblock = self.volume.superblock();
        into.iter_mut()
            .zip(superblock.label())
            .for_each(|(to, &byte)| *to = byte);
    }

    fn set_label(&self, label: &[u8]) -> Result {
        let outcome = self
            .volume
            .update_superblock(|superblock| superblock.set_label(label));
        outcome.checked_for(self)
    }

    fn ioctl(place: Place<Self>, command: u32, argument: UserPtr) -> Result<usize> {
        match command {
            pmfs_core::GROW => growth::ioctl(&place, argument),
            pmfs_core::SNAPSHOT => sharing::snapshot(&place, argument),
            pmfs_core::scrub::SCRUB => scrub::scrub(&place, argument),
            pmfs_core::scrub::LIST => scrub::list(&place, argument),
            _ => return coffer::ioctl(place, command, argument),
        }
        .map(|()| 0)
    }
}
