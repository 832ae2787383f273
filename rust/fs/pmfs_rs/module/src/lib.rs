// SPDX-License-Identifier: GPL-2.0

//! File system for persistent memory: the portable core behind the VFS.
//!
//! [`platform`] and [`device`] give the core the kernel and the DAX device. [`mount`] holds what
//! one mounted device needs, [`persister`] is its thread, and [`health`] deals with its errors.
//! [`control`], [`growth`] and [`scrub`] serve the tools, and [`coffer`] keeps and lends the volumes within a volume. The other
//! modules each answer one concern of the VFS, by way of a [`node`].

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects)]

mod atomic;
mod attr;
mod bypass;
mod coffer;
mod control;
mod counters;
mod device;
mod dir;
mod export;
mod file;
mod growth;
mod health;
mod mapping;
mod mount;
mod node;
mod persister;
mod platform;
mod quota;
mod scrub;
mod sharing;
mod tests;
mod threads;
mod xattr;

use kernel::miscdevice::{MiscDeviceOptions, MiscDeviceRegistration};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel_ext::fs::{self, FileSystem as _};
use kernel_ext::{debugfs, sysfs};

use crate::control::Control;
use crate::mount::Pmfs;

module! {
    type: PmfsModule,
    name: "pmfs_rs",
    description: "File system for persistent memory",
    license: "GPL",
    alias: ["fs-pmfs_rs", "fs-sysv"],
}

/// A VFS inode.
type Inode = fs::Inode<Pmfs>;
/// The core's hold on an inode.
type Handle = pmfs_core::Handle<platform::Kernel>;
/// The core's view of a mounted device.
type Volume = pmfs_core::Volume<device::Device, platform::Kernel>;

/// Where each mount has a directory, named after its device.
struct Directories {
    debugfs: Arc<debugfs::Directory>,
    sysfs: sysfs::Directory,
}

struct PmfsModule {
    _registration: fs::Registration<Pmfs>,
    _control: Pin<KBox<MiscDeviceRegistration<Control>>>,
}

impl kernel::Module for PmfsModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        static TYPE: fs::Type<Pmfs> = fs::Type::new();
        let directories = Directories {
            debugfs: Arc::new(debugfs::Directory::new(Pmfs::NAME, None), GFP_KERNEL)?,
            sysfs: sysfs::Directory::for_file_system(Pmfs::NAME)?,
        };
        let control = MiscDeviceRegistration::register(MiscDeviceOptions { name: Pmfs::NAME });
        Ok(Self {
            _control: KBox::pin_init(control, GFP_KERNEL)?,
            _registration: TYPE.register(directories)?,
        })
    }
}
