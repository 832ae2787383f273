// SPDX-License-Identifier: GPL-2.0

//! A server's life, from its claim on the device to its last sync.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context as _, Result};
use fuser::{MountOption, Session, SessionACL, SessionUnmounter};
use nix::sys::signal::{SigSet, Signal};
use pmfs_core::{Config, Volume};
use pmfs_posix::Files;
use rustix::mount::UnmountFlags;

use super::options::Options;
use super::requests::Requests;
use super::server::{Server, Threads};
use crate::disk::mounts::{is_served_on, source_name, FUSE_SUBTYPE};
use crate::disk::{signature, Access, Disk, Served};
use crate::output::{self, shown};
use crate::parse;

/// Enough for some to wait for the disk while others keep every CPU busy.
const THREADS: std::ops::RangeInclusive<usize> = 4..=16;

fn open(device: &Path, options: &Options) -> Result<Server> {
    let access = if options.read_only {
        Access::Hold
    } else {
        Access::Write
    };
    Disk::with(device, access, |disk| {
        signature::ensure_ours(disk)?;
        let media = Served::new(disk)?;
        if !options.read_only {
            media
                .prepare_for_writes()
                .context("it can only be mounted with -o ro")?;
        }
        let config = Config {
            read_only: options.read_only,
            secret: u64::from_le_bytes(parse::random()?),
            ..Config::default()
        };
        let volume = Volume::mount(media, Threads::default(), config)?;
        volume.set_on_error(options.core.errors.unwrap_or_default());
        if let count @ 1.. = volume.errors().unwrap_or_default().count.get() {
            output::warn(format_args!(
                "{}: errors on record: {count}; unmount it and run fsck.pmfs_rs",
                shown(device)
            ));
        }
        Ok(Server::new(
            Files {
                volume,
                policy: options.policy,
            },
            shown(device),
            config.secret,
        ))
    })
}

fn attach(
    server: &Arc<Server>,
    source: &str,
    directory: &Path,
    options: &Options,
) -> Result<Session<Requests>> {
    let mut config = fuser::Config::default();
    config.mount_options = vec![
        MountOption::FSName(source.into()),
        // As `Subtype`, fuser would pass it only to fusermount3.
        MountOption::CUSTOM(format!("subtype={FUSE_SUBTYPE}")),
        MountOption::DefaultPermissions,
    ];
    config
        .mount_options
        .extend(options.flags().map(|(flag, _)| flag));
    // Root's mount is for everybody whom the permissions admit, as the kernel's is.
    if options.allow_other || rustix::process::geteuid().is_root() {
        config.acl = SessionACL::All;
    }
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    config.n_threads = Some((2 * cpus).clamp(*THREADS.start(), *THREADS.end()));
    Session::new(Requests(server.clone()), directory, &config).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            anyhow!("FUSE needs /dev/fuse and fusermount3: run 'modprobe fuse', and install fuse3")
        }
        _ => anyhow!(
            "cannot mount on {}: {}",
            shown(directory),
            output::Escaped(error.to_string().trim().as_bytes())
        ),
    })
}

/// Answers a request to end, as at shutdown. Programs that still use the mount keep it until they end.
fn end_at_a_signal(
    server: Arc<Server>,
    mut mount: SessionUnmounter,
    source: String,
    directory: &Path,
) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let directory = directory.to_owned();
    thread::spawn(move || {
        while signals.wait().is_ok() {
            server.sync().unwrap_or_else(|error| server.report(error));
            // Another file system may have taken its place.
            if is_served_on(&source, &directory) && mount.unmount().is_err() {
                _ = rustix::mount::unmount(&directory, UnmountFlags::DETACH);
            }
        }
    });
    Ok(())
}

/// Mounts `device`, and serves it until it is unmounted: unless `foreground`, in a new process.
pub fn serve(device: &Path, directory: &Path, options: &Options, foreground: bool) -> Result<()> {
    let directory = &directory.canonicalize().with_context(|| shown(directory))?;
    ensure!(
        directory.is_dir(),
        "{}: it is not a directory",
        shown(directory)
    );
    let server = Arc::new(open(device, options)?);
    let run = || {
        let source = source_name(device)?;
        let mut session = attach(&server, &source, directory, options)?;
        server.notifier.get_or_init(|| session.notifier());
        if !foreground {
            nix::unistd::daemon(false, false)?;
        }
        // A thread that died would leave its request waiting for ever. This is a power cut instead.
        let logger = server.clone();
        std::panic::set_hook(Box::new(move |panic| {
            logger.log(panic);
            std::process::abort();
        }));
        end_at_a_signal(
            server.clone(),
            session.unmount_callable(),
            source,
            directory,
        )?;
        let interval = options
            .core
            .persist_ms
            .unwrap_or(pmfs_core::Options::DEFAULT_PERSIST_MS);
        thread::scope(|scope| {
            scope.spawn(|| server.persist(Duration::from_millis(interval.into())));
            let served = session.run();
            server.stop_persisting();
            anyhow::Ok(served?)
        })
    };
    let served = run();
    served.and(server.unmount().with_context(|| shown(device)))
}

/// Changes the kernel's flags of a mount. Its server goes on as it was started.
pub fn remount(directory: &Path, options: &Options) -> Result<()> {
    let name = || shown(directory);
    File::open(directory)
        .and_then(|root| root.sync_all())
        .with_context(name)?;
    let flags = Vec::from_iter(options.flags().map(|(_, name)| name)).join(",");
    let mut mount = Command::new("mount");
    mount
        .args([
            "--internal-only",
            "--options-mode=ignore",
            "-o",
            &format!("remount,{flags}"),
            "--",
        ])
        .arg(directory);
    ensure!(
        mount.status().context("mount")?.success(),
        "{}: cannot remount it",
        name()
    );
    Ok(())
}
