// SPDX-License-Identifier: GPL-2.0

//! The readers that take no lock, under loom's model of C11 memory, where a load may give any older
//! value that no ordering rules out. The device orders nothing, which is less than [`Media`]
//! promises, so that all rests on the directory's version and its fences.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use loom::sync::atomic::AtomicU64;
use pmfs_core::host::{Host, Memory};
use pmfs_core::{
    mkfs, Config, Handle, Ino, Media, MkfsOptions, NewInode, Peek, Rename, RenameMode, Result,
    Time, Volume,
};
use pmfs_core::{Drain, Fence, Flush, Offset};

const PAGES: u64 = 1024;
const STACK: usize = 1 << 20;

/// A device whose words in `raced` are loom's. No other word changes during the race.
struct Weak {
    memory: Memory,
    raced: OnceLock<BTreeMap<Offset, AtomicU64>>,
    /// The other words that have changed.
    changed: Mutex<BTreeSet<Offset>>,
}

impl Media for Weak {
    fn load(&self, at: Offset) -> Result<u64> {
        match self.raced.get().and_then(|raced| raced.get(&at)) {
            Some(word) => Ok(word.load(Relaxed)),
            None => self.memory.load(at),
        }
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        if let Some(word) = self.raced.get().and_then(|raced| raced.get(&at)) {
            word.store(value, Relaxed);
        } else if self.memory.load(at)? != value {
            self.changed.lock().unwrap().insert(at);
            self.memory.store(at, value)?;
        }
        Ok(())
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        for (word, at) in into.chunks_mut(8).zip(at.words(u64::MAX)) {
            word.copy_from_slice(&self.load(at)?.to_le_bytes());
        }
        Ok(())
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        for (word, at) in from.chunks(8).zip(at.words(u64::MAX)) {
            self.store(at, u64::from_le_bytes(word.try_into().unwrap()))?;
        }
        Ok(())
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.write(at, from)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.write(at, &vec![0; len as usize])
    }

    fn size(&self) -> u64 {
        self.memory.size()
    }

    fn fence(&self, _name: Fence) -> Result {
        Ok(())
    }

    fn drain(&self, _name: Drain) {}

    fn flush(&self, _name: Flush, _at: Offset, _len: u64) -> Result {
        Ok(())
    }
}

struct Fs {
    volume: Volume<Weak, Host>,
    root: Handle<Host>,
    /// What each name named before the race.
    before: BTreeMap<String, Ino>,
    /// A reader that stores to it makes loom try the whole writer at that point. It orders nothing.
    turn: AtomicU64,
}

impl Fs {
    /// A root that has `names`, all of them durable and none in memory.
    fn with(names: &[String]) -> Self {
        let media = Weak {
            memory: Memory::new(PAGES * 4096, 0),
            raced: OnceLock::new(),
            changed: Mutex::default(),
        };
        let options = MkfsOptions {
            pages: PAGES,
            ..Default::default()
        };
        mkfs::<_, Host>(&media.memory, &options).unwrap();
        let config = Config {
            queue_len: Config::MIN_QUEUE_LEN,
            ..Config::default()
        };
        let host = Host {
            cpus: 1,
            ..Host::default()
        };
        let volume = Volume::mount(media, host, config).unwrap();
        let mut fs = Self {
            root: volume.root().unwrap(),
            volume,
            before: BTreeMap::new(),
            turn: AtomicU64::new(0),
        };
        fs.before = names.iter().map(|it| (it.clone(), fs.create(it))).collect();
        fs.volume.sync().unwrap();
        fs
    }

    /// The file's owner is the length of its name, by which a reader can tell it from others.
    fn create(&self, name: &str) -> Ino {
        let mut new = NewInode::default();
        new.attrs.uid = name.len() as u32;
        let file = self.volume.create(&self.root, name.as_bytes(), &new);
        let file = file.unwrap();
        self.volume.release(&file);
        file.ino()
    }

    fn open(&self, name: &str) -> Handle<Host> {
        self.volume.lookup(&self.root, name.as_bytes()).unwrap()
    }

    fn unlink(&self, name: &str) {
        let (file, now) = (self.open(name), Time::default());
        let unlinked = self.volume.unlink(&self.root, name.as_bytes(), &file, now);
        unlinked.unwrap();
        self.volume.release(&file);
    }

    /// What a peek says: nothing, that there is no such name, or its inode and that one's owner.
    fn peek(&self, name: &str) -> Option<Option<(Ino, u32)>> {
        match self.volume.peek(&self.root, name.as_bytes()) {
            Peek::Found(stat) | Peek::InUse(stat) => Some(Some((stat.ino, stat.attrs.uid))),
            Peek::Absent => Some(None),
            Peek::Unknown => None,
        }
    }

    fn original(&self, name: &str) -> Option<(Ino, u32)> {
        Some((self.before[name], name.len() as u32))
    }
}

/// Runs `body` in every way that loom finds, and returns what each run gave.
fn model<T: Send + 'static>(body: impl Fn() -> T + Send + Sync + 'static) -> Vec<T> {
    let mut builder = loom::model::Builder::new();
    (builder.max_branches, builder.preemption_bound) = (1_000_000, Some(2));
    let shared = Arc::new((body, Mutex::new(vec![])));
    let inner = shared.clone();
    builder.check(move || {
        let inner = inner.clone();
        let run = move || {
            let result = inner.0();
            inner.1.lock().unwrap().push(result);
        };
        let thread = loom::thread::Builder::new().stack_size(STACK);
        thread.spawn(run).unwrap().join().unwrap();
    });
    let mut results = shared.1.lock().unwrap();
    std::mem::take(&mut results)
}

/// Returns each answer that `reader` can give beside `writer`.
fn race<T: Ord + Send + 'static>(
    names: Vec<String>,
    writer: fn(&Fs),
    reader: fn(&Fs) -> T,
) -> BTreeSet<T> {
    let rehearsed = names.clone();
    let rehearsal = move || {
        let fs = Fs::with(&rehearsed);
        let changed = &fs.volume.media().changed;
        changed.lock().unwrap().clear();
        writer(&fs);
        let words = changed.lock().unwrap().clone();
        words
    };
    let words = model(rehearsal).remove(0);
    let answers = model(move || {
        let fs = Arc::new(Fs::with(&names));
        let media = fs.volume.media();
        let word = |&at| (at, AtomicU64::new(media.memory.load(at).unwrap()));
        media.raced.get_or_init(|| words.iter().map(word).collect());
        media.changed.lock().unwrap().clear();
        let (theirs, thread) = (fs.clone(), loom::thread::Builder::new().stack_size(STACK));
        let reading = thread.spawn(move || reader(&theirs)).unwrap();
        writer(&fs);
        fs.turn.store(0, Relaxed);
        assert_eq!(*media.changed.lock().unwrap(), BTreeSet::new());
        reading.join().unwrap()
    });
    println!("{} runs", answers.len());
    answers.into_iter().collect()
}

fn names(list: &str) -> Vec<String> {
    list.split(' ').map(Into::into).collect()
}

/// The entry's cell and the inode's number go to a file of another name.
fn remove_and_reuse(fs: &Fs) {
    fs.unlink("old");
    fs.volume.sync().unwrap();
    fs.create("other");
}

#[test]
fn a_peek_finds_a_removed_file_or_nothing() {
    let reader = |fs: &Fs| match fs.peek("old") {
        None => "unknown",
        Some(None) => "absent",
        Some(found) if found == fs.original("old") => "found",
        Some(wrong) => panic!("{wrong:?}"),
    };
    let answers = race(names("old"), remove_and_reuse, reader);
    assert_eq!(answers, ["absent", "found", "unknown"].into());
}

#[test]
fn a_peek_finds_a_new_file_whole_or_not_at_all() {
    let reader = |fs: &Fs| fs.peek("other").map(|found| found.map(|(_, uid)| uid));
    let answers = race(names("old"), remove_and_reuse, reader);
    assert_eq!(answers, [None, Some(None), Some(Some(5))].into());
}

#[test]
fn a_peek_finds_each_name_beside_a_cell_that_is_reused() {
    let reader = |fs: &Fs| {
        let kept = fs.before.keys().find(|name| *name != "old").unwrap();
        fs.volume.peek_exists(&fs.root, kept.as_bytes())
    };
    // Their hashes put them at different places in the list.
    for kept in 'a'..='h' {
        let answers = race(names(&format!("{kept} old")), remove_and_reuse, reader);
        assert_eq!(answers, [None, Some(true)].into());
    }
}

#[test]
fn a_name_that_is_replaced_is_never_absent() {
    let writer = |fs: &Fs| {
        let (new, old) = (fs.open("newer"), fs.open("old"));
        let rename = Rename {
            from_dir: &fs.root,
            from_name: b"newer",
            inode: &new,
            to_dir: &fs.root,
            to_name: b"old",
            replaced: Some(&old),
            mode: RenameMode::Plain,
            now: Time::default(),
        };
        fs.volume.rename(&rename).unwrap();
    };
    let reader = |fs: &Fs| fs.peek("old").map(|found| found.map(|(_, uid)| uid));
    let answers = race(names("old newer"), writer, reader);
    assert_eq!(answers, [None, Some(Some(3)), Some(Some(5))].into());
}

#[test]
fn a_name_is_found_while_its_directory_gets_a_table() {
    let full = (0..).take_while(|&names| pmfs_core::sentinels_for(names + 1) == 0);
    let full = (0..=full.count()).map(|number| number.to_string());
    let reader = |fs: &Fs| fs.peek("0").map(|found| found == fs.original("0"));
    let answers = race(full.collect(), |fs| _ = fs.create("more"), reader);
    assert_eq!(answers, [None, Some(true)].into());
}

#[test]
fn a_listing_has_each_untouched_name_once_and_no_torn_one() {
    let reader = |fs: &Fs| {
        let mut listed = vec![];
        let emit = |entry: pmfs_core::DirEntry<'_>| {
            listed.push(String::from_utf8_lossy(entry.name).into_owned());
            fs.turn.store(0, Relaxed);
            true
        };
        fs.volume.read_dir(&fs.root, 0, emit).unwrap();
        listed.sort();
        listed.join(" ")
    };
    let answers = race(names("a b c old"), remove_and_reuse, reader);
    let allowed = ["a b c", "a b c old", "a b c other", "a b c old other"].map(String::from);
    assert!(answers.is_subset(&allowed.into()), "{answers:?}");
    assert!(answers.len() >= 3, "{answers:?}");
}
