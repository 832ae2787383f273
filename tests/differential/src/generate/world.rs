// SPDX-License-Identifier: GPL-2.0

//! What a script has learnt of its tree and its descriptors, so that most of its calls can succeed.
//! It may be out of date: calls that fail are wanted too.

use std::collections::BTreeMap;

use rustix::fs::{FileType, OFlags};

use crate::call::{Call, Target, User, SLOTS};
use crate::report::{Report, Topic};

#[derive(Clone, Copy)]
pub struct Opened {
    pub kind: FileType,
    pub readable: bool,
    pub writable: bool,
    pub mapped: bool,
}

#[derive(Default)]
pub struct Process {
    /// With no slash at its end, so the root is empty.
    pub directory: String,
    pub slots: [Option<Opened>; SLOTS],
}

#[derive(Default)]
pub struct World {
    pub files: BTreeMap<String, FileType>,
    pub processes: [Process; 3],
}

impl World {
    pub fn learn(&mut self, user: User, call: &Call, report: &Report) {
        let process = &mut self.processes[user.index()];
        let absolute = |directory: &str, path: &str| match path.starts_with('/') {
            true => path.to_owned(),
            false => format!("{directory}/{path}"),
        };
        match *call {
            _ if report.result().failed() => {}
            Call::Open { fd, flags, .. } | Call::OpenHandle { fd, flags, .. } => {
                let usable = !flags.contains(OFlags::PATH);
                process.slots[fd] = report.call().kind().map(|kind| Opened {
                    kind,
                    readable: usable && !flags.contains(OFlags::WRONLY),
                    writable: usable && flags.intersects(OFlags::WRONLY | OFlags::RDWR),
                    mapped: false,
                });
            }
            Call::Close(fd) => process.slots[fd] = None,
            Call::Map { fd, .. } => process.slots[fd]
                .iter_mut()
                .for_each(|slot| slot.mapped = true),
            Call::Chdir(ref path) => {
                process.directory = absolute(&process.directory, path)
                    .trim_end_matches('/')
                    .into();
            }
            Call::Leave => *process = Process::default(),
            Call::Survey => self.files.clear(),
            _ => {}
        }
        for view in &report.0 {
            let Topic::File(target @ (Target::Name(path) | Target::Path(path))) = &view.topic
            else {
                continue;
            };
            let path = absolute(&process.directory, path);
            if path
                .split('/')
                .skip(1)
                .any(|name| matches!(name, "" | "." | ".."))
            {
                continue;
            }
            match (target, view.kind()) {
                (Target::Name(_), None) => drop(self.files.remove(&path)),
                (Target::Name(_), Some(kind)) => drop(self.files.insert(path, kind)),
                (_, Some(kind)) => drop(self.files.entry(path).or_insert(kind)),
                _ => {}
            }
        }
    }
}
