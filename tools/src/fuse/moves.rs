// SPDX-License-Identifier: GPL-2.0

//! Renames. After a power cut a name that was replaced must not hold less than was stored through a
//! mapping, and the kernel writes that back before a rename only if it is made to.

use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt as _;
use std::sync::Arc;

use fuser::{Errno, FileHandle, INodeNo};
use pmfs_core::Ino;
use pmfs_posix::Move;

use super::server::{Server, Who};

/// The handle of an open file that can be mapped for writing.
const MAPPABLE: FileHandle = FileHandle(1);

impl Server {
    pub fn note_open(&self, ino: Ino, flags: i32) -> FileHandle {
        if flags & libc::O_ACCMODE != libc::O_RDWR {
            return FileHandle(0);
        }
        *self.mappable.lock().entry(ino).or_default() += 1;
        MAPPABLE
    }

    pub fn note_close(&self, ino: Ino, handle: FileHandle) {
        match self.mappable.lock().entry(ino) {
            Entry::Occupied(mut opens) if handle == MAPPABLE && *opens.get() > 1 => {
                *opens.get_mut() -= 1
            }
            Entry::Occupied(last) if handle == MAPPABLE => _ = last.remove(),
            _ => {}
        }
    }
}

pub struct Moving {
    pub who: Who,
    pub from: (INodeNo, OsString),
    pub to: (INodeNo, OsString),
    pub how: Move,
}

impl Moving {
    /// The files that take a name from another, and that may have stores in the kernel alone.
    fn unwritten(&self, server: &Server) -> Vec<Ino> {
        let named = |(dir, name): &(INodeNo, OsString)| {
            server
                .tree
                .open(server.ino(*dir))
                .and_then(|dir| Ok(dir.child(name.as_bytes())?.ino()))
                .ok()
        };
        if server.mappable.lock().is_empty() {
            return Vec::new();
        }
        let mut files = match (named(&self.to), self.how) {
            (None, _) | (_, Move::NoReplace) => return Vec::new(),
            (Some(other), Move::Exchange) => vec![other],
            (Some(_), Move::Replace) => Vec::new(),
        };
        files.extend(named(&self.from));
        files.retain(|ino| server.mappable.lock().contains_key(ino));
        files
    }

    fn run(&self, server: &Server) -> Result<(), Errno> {
        server.call(self.who, self.from.0, |from_dir| {
            let to_dir = server.tree.open(server.ino(self.to.0))?;
            let to = (&to_dir, self.to.1.as_bytes());
            from_dir.rename(self.from.1.as_bytes(), to, self.how, |file| {
                server.keep(file)
            })
        })
    }

    /// Renames, and gives `answer` the outcome.
    pub fn start(
        self,
        server: &Arc<Server>,
        answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        let files = self.unwritten(server);
        if files.is_empty() {
            return answer(self.run(server));
        }
        // The kernel sends its writes meanwhile, so this must not hold a thread that takes requests.
        // If there is no thread to be had, the reply is dropped, which answers `EIO`.
        let server = server.clone();
        _ = std::thread::Builder::new().spawn(move || {
            let write_back = |&ino: &Ino| {
                server
                    .notifier
                    .get()
                    .map_or(Ok(()), |kernel| kernel.inval_inode(server.node(ino), 0, 0))
            };
            let written = files
                .iter()
                .try_for_each(write_back)
                .map_err(|_| Errno::EIO);
            answer(written.and_then(|()| self.run(&server)));
        });
    }
}
