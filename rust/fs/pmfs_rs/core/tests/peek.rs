// SPDX-License-Identifier: GPL-2.0

//! A peek that is overtaken between reading an entry and reading its inode.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Barrier;
use std::thread;

use pmfs_core::host::{Host, Memory};
use pmfs_core::{mkfs, Config, Media, MkfsOptions, NewInode, Peek, Result, Time, Volume};
use pmfs_core::{Drain, Fence, Flush, Offset};

/// One word of the device, and the last that a search reads.
const NAME: &[u8; 8] = b"the name";

/// Once armed, it holds the next reader of [`NAME`] between two waits at the barrier.
struct Gated {
    memory: Memory,
    armed: AtomicBool,
    gate: Barrier,
}

impl Media for Gated {
    fn load(&self, at: Offset) -> Result<u64> {
        let word = self.memory.load(at)?;
        if word.to_le_bytes() == *NAME && self.armed.swap(false, Ordering::SeqCst) {
            self.gate.wait();
            self.gate.wait();
        }
        Ok(word)
    }

    fn size(&self) -> u64 {
        self.memory.size()
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.memory.store(at, value)
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.memory.read(at, into)
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        self.memory.write(at, from)
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.memory.stream(at, from)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.memory.stream_zeros(at, len)
    }

    fn flush(&self, _name: Flush, _at: Offset, _len: u64) -> Result {
        Ok(())
    }

    fn drain(&self, _name: Drain) {}

    fn fence(&self, _name: Fence) -> Result {
        Ok(())
    }
}

#[test]
fn a_peek_never_reports_the_file_that_took_the_number() {
    let media = Gated {
        memory: Memory::new(4 << 20, 0),
        armed: AtomicBool::new(false),
        gate: Barrier::new(2),
    };
    let options = MkfsOptions {
        pages: 1024,
        ..Default::default()
    };
    mkfs::<_, Host>(&media, &options).unwrap();
    let fs = Volume::mount(media, Host::default(), Config::default()).unwrap();
    let (root, new, media) = (fs.root().unwrap(), NewInode::default(), fs.media());
    let file = fs.create(&root, NAME, &new).unwrap();
    fs.sync().unwrap();

    media.armed.store(true, Ordering::SeqCst);
    thread::scope(|scope| {
        let peek = scope.spawn(|| fs.peek(&root, NAME));
        media.gate.wait();
        fs.unlink(&root, NAME, &file, Time::default()).unwrap();
        fs.release(&file);
        fs.sync().unwrap();
        let mut others = (0..100).map(|n| fs.create(&root, format!("{n}").as_bytes(), &new));
        let reused = others.any(|other| other.is_ok_and(|other| other.ino() == file.ino()));
        media.gate.wait();
        assert!(reused);
        assert_eq!(peek.join().unwrap(), Peek::Unknown);
    });
}
