// SPDX-License-Identifier: GPL-2.0

//! A `/dev/daxN.M`. Its driver offers no way to read or write it, so the module does.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{bail, ensure, Context as _, Result};
use rustix::fs::{major, minor, Mode, OFlags};
use rustix::io::Errno;

use super::access::{busy, patiently, Access};
use crate::output::shown;
use crate::sys;

const CONTROL: &str = "/dev/pmfs_rs";
pub const DRIVER: &str = "fsdev_dax";

/// The last part of where a link in sysfs leads.
pub fn link_name(link: &Path) -> Option<String> {
    Some(shown(fs::read_link(link).ok()?.file_name()?.as_ref()))
}

/// The command that binds the device `name`, which has `driver`, to the one that a mount needs.
pub fn binding_command(name: &str, driver: Option<&str>) -> String {
    let bind = format!("modprobe -q {DRIVER}; echo {name} >/sys/bus/dax/drivers/{DRIVER}/new_id");
    let disable = format!("daxctl disable-device {name}");
    match driver {
        None => bind,
        Some("kmem") => {
            format!("daxctl reconfigure-device --mode=devdax --force {name} && {disable}; {bind}")
        }
        Some(_) => format!("{disable}; {bind}"),
    }
}

fn open_control() -> Result<File> {
    if !Path::new(CONTROL).exists() {
        _ = Command::new("modprobe").arg("pmfs_rs").status();
    }
    let control = File::options().read(true).write(true).open(CONTROL);
    control.with_context(|| format!("{CONTROL}, which the pmfs_rs module provides"))
}

/// A file that reads and writes the character device `path`, which has `number`, and its size.
pub fn open(path: &Path, number: u64, flags: OFlags, access: Access) -> Result<(File, u64)> {
    let entry = PathBuf::from(format!("/sys/dev/char/{}:{}", major(number), minor(number)));
    let is_dax = link_name(&entry.join("subsystem")).as_deref() == Some("dax");
    let Some(name) = link_name(&entry).filter(|_| is_dax) else {
        bail!("it is neither a block device, nor a DAX device, nor an image file");
    };
    let driver = link_name(&entry.join("driver"));
    if driver.as_deref() != Some(DRIVER) {
        let command = binding_command(&name, driver.as_deref());
        bail!("it is not bound to {DRIVER}; run: {command}");
    }
    ensure!(
        access != Access::WriteMounted,
        "nothing can write to a mounted character device; repair it from the initramfs"
    );
    let device = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?;
    let attach = |alone| {
        let control = open_control()?;
        match patiently(Errno::BUSY, || sys::attach(&control, &device, alone)) {
            Err(Errno::BUSY) => Err(busy(path)),
            size => Ok((control, size.map_err(io::Error::from)?)),
        }
    };
    if access == Access::Read {
        // A reader gives up its claim, so that there can be several.
        attach(true)?;
    }
    attach(matches!(access, Access::Write | Access::Hold))
}
