// SPDX-License-Identifier: GPL-2.0

//! Reads that take no lock: one that is overtaken, and those whose window gives up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::Barrier;
use std::thread;

use pmfs_core::host::{Host, Memory};
use pmfs_core::{mkfs, Config, Kind, Media, MkfsOptions, NewInode, Peek, Result, Time, Volume};
use pmfs_core::{Drain, Fence, Flush, Offset, Window};

/// One word of the device, and the last that a search reads.
const NAME: &[u8; 8] = b"the name";

struct Gated {
    memory: Memory,
    /// Once armed, it holds the next reader of [`NAME`] between two waits at the barrier.
    armed: AtomicBool,
    gate: Barrier,
    has_window: AtomicBool,
    /// The accesses through the window so far, and the number of the one at which it gives up.
    glimpses: AtomicUsize,
    failing: AtomicUsize,
}

impl Gated {
    fn glimpse(&self) -> Option<()> {
        let number = self.glimpses.fetch_add(1, Ordering::SeqCst);
        (number != self.failing.load(Ordering::SeqCst)).then_some(())
    }
}

struct Shaky<'a>(&'a Gated);

impl Window for Shaky<'_> {
    fn is_current(&self) -> bool {
        self.0.has_window.load(Ordering::SeqCst)
    }

    fn word(&self, at: Offset) -> Option<u64> {
        self.0.glimpse().and(self.0.load(at).ok())
    }

    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Option<()> {
        into.fill(0xa5);
        self.0.glimpse()?;
        self.0.read(at, into).ok()
    }
}

impl Media for Gated {
    fn window(&self) -> Option<impl Window> {
        self.has_window
            .load(Ordering::SeqCst)
            .then_some(Shaky(self))
    }

    fn load(&self, at: Offset) -> Result<u64> {
        self.memory.load(at)
    }

    fn size(&self) -> u64 {
        self.memory.size()
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.memory.store(at, value)
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.memory.read(at, into)?;
        if into.chunks(8).any(|word| word == NAME) && self.armed.swap(false, Ordering::SeqCst) {
            self.gate.wait();
            self.gate.wait();
        }
        Ok(())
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

fn volume(has_window: bool) -> Volume<Gated, Host> {
    let media = Gated {
        memory: Memory::new(4 << 20, 0),
        armed: AtomicBool::new(false),
        gate: Barrier::new(2),
        has_window: has_window.into(),
        glimpses: 0.into(),
        failing: usize::MAX.into(),
    };
    let options = MkfsOptions {
        pages: 1024,
        ..Default::default()
    };
    mkfs::<_, Host>(&media, &options).unwrap();
    Volume::mount(media, Host::default(), Config::default()).unwrap()
}

#[test]
fn a_peek_never_reports_the_file_that_took_the_number() {
    assert_eq!(overtaken_peek(volume(false)), Peek::Unknown);
    // What a glimpse cannot trust is looked for again.
    assert_eq!(overtaken_peek(volume(true)), Peek::Absent);
}

fn overtaken_peek(fs: Volume<Gated, Host>) -> Peek {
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
        peek.join().unwrap()
    })
}

#[test]
fn a_window_that_gives_up_at_any_access_changes_no_answer() {
    let fs = volume(false);
    let (root, media) = (fs.root().unwrap(), fs.media());
    // Enough for a table, with names on both sides of each length that is compared in its own way.
    let names = Vec::from_iter((0..200).map(|n| format!("{n:0width$}", width = 1 + n % 40)));
    for (name, kind) in names.iter().zip([Kind::File, Kind::Directory].repeat(100)) {
        let new = NewInode {
            kind,
            ..Default::default()
        };
        fs.release(&fs.create(&root, name.as_bytes(), &new).unwrap());
    }
    fs.sync().unwrap();

    let check = |ask: &dyn Fn() -> String| {
        media.has_window.store(false, Ordering::SeqCst);
        let right = ask();
        media.has_window.store(true, Ordering::SeqCst);
        for failing in 0.. {
            media.failing.store(failing, Ordering::SeqCst);
            media.glimpses.store(0, Ordering::SeqCst);
            assert_eq!(ask(), right, "at access {failing}");
            if media.glimpses.load(Ordering::SeqCst) <= failing {
                assert_ne!(failing, 0, "the window was not used");
                break;
            }
        }
        right
    };
    for name in names.iter().map(String::as_bytes).chain([&b"missing"[..]]) {
        let peeked = check(&|| format!("{:?}", fs.peek(&root, name)));
        assert_eq!(peeked.starts_with("Found"), name != b"missing");
        check(&|| format!("{:?}", fs.peek_exists(&root, name)));
        check(&|| {
            let handle = fs.lookup(&root, name);
            let stat = handle.as_ref().map(|handle| fs.stat(handle));
            handle.iter().for_each(|handle| fs.release(handle));
            format!("{stat:?}")
        });
    }
    let listing = check(&|| {
        let mut lines = String::new();
        let listed = fs.read_dir(&root, 0, |it| {
            lines += &format!("{:?} {:?} {}\n", it.name, it.ino, it.cookie);
            true
        });
        listed.map(|()| lines).unwrap()
    });
    assert_eq!(listing.lines().count(), names.len());
}

#[test]
fn a_listing_lets_go_of_a_window_that_is_withdrawn_while_it_waits() {
    let fs = volume(true);
    let (root, media) = (fs.root().unwrap(), fs.media());
    for name in 0..20u8 {
        fs.release(
            &fs.create(&root, &[b'a' + name], &NewInode::default())
                .unwrap(),
        );
    }
    let mut glimpses = Vec::new();
    let listed = fs.read_dir(&root, 0, |_| {
        glimpses.push(media.glimpses.load(Ordering::SeqCst));
        media.has_window.store(glimpses.len() < 5, Ordering::SeqCst);
        true
    });
    assert_eq!((listed, glimpses.len()), (Ok(()), 20));
    assert!(glimpses[0] < glimpses[4] && glimpses[4] == glimpses[19]);
}

#[test]
fn no_peek_describes_a_snapshot_that_is_being_made() {
    let (fs, now) = (volume(true), Time::default());
    let make = |dir: &_, name: &[u8], kind| {
        let new = NewInode {
            kind,
            ..Default::default()
        };
        fs.create(dir, name, &new).unwrap()
    };
    let root = fs.root().unwrap();
    let [tree, home] = [b"tree", b"home"].map(|name| make(&root, name, Kind::Directory));
    let file = make(&make(&tree, b"inner", Kind::Directory), b"file", Kind::File);
    fs.write(&file, 0, 9000, &mut &[1; 9000][..], None).unwrap();
    let mut peeks = Vec::new();
    let mut peek = |_: &_| {
        peeks.push(fs.peek(&home, pmfs_core::SNAPSHOT_NAME.as_bytes()));
        Ok(())
    };
    fs.snapshot(&tree, &home, now, &mut peek).unwrap();
    assert!(matches!(peeks[..], [Peek::InUse(_)]), "{peeks:?}");
}
