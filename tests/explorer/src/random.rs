// SPDX-License-Identifier: GPL-2.0

//! Seeded scripts. A model follows along, so that most calls make sense.

use fastrand::Rng;
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use pmfs_core::{Kind, MAX_FILE_SIZE};

use crate::model::{Model, Node, Refusal};
use crate::script::Script;
use crate::tag::Tag;

/// How large things get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// A few pages and names: each crash image is cheap.
    Small,
    /// Hundreds of names in a directory, and files of a few MiB.
    Large,
}

/// Operations and their weights. A capital letter stands for an argument: see [`Writer::argument`].
const TEMPLATES: &[(u32, &str)] = &[
    (10, "create N"),
    (2, "create N V"),
    (6, "mkdir N"),
    (2, "symlink N T"),
    (1, "mknod N"),
    (1, "mkfifo N V"),
    (2, "create H"),
    (5, "link F N"),
    (1, "link A N"),
    (8, "remove A"),
    (6, "rename A N"),
    (3, "rename D N"),
    (4, "rename A A"),
    (3, "exchange A A"),
    (1, "whiteout A N"),
    (1, "whiteout A A"),
    (3, "open A H"),
    (3, "close H"),
    (16, "write F P L"),
    (4, "atomic F Q Z"),
    (3, "store F P L"),
    (1, "fault F P L"),
    (5, "truncate F P"),
    (3, "truncate F 0"),
    (2, "allocate F P L"),
    (2, "allocate-keep F P L"),
    (2, "zero F P L"),
    (1, "zero-keep F P L"),
    (4, "punch F P L"),
    (1, "punch F P W"),
    (1, "write-zeros F P L"),
    (2, "collapse F Q R"),
    (2, "insert F Q R"),
    (3, "chmod A"),
    (4, "setxattr A X V"),
    (2, "rmxattr A X"),
    (3, "fsync A"),
    (2, "fdatasync F"),
    (3, "sync"),
    (4, "seal"),
    (2, "persist"),
    (1, "freeze"),
    (1, "remount C"),
];

/// Further operations at [`Scale::Large`].
const BULK: &[(u32, &str)] = &[
    (2, "create B"),
    (1, "mkdir B"),
    (1, "link F B"),
    (4, "remove B"),
    (1, "write F S 1"),
    (1, "write F P 3m"),
    (1, "allocate F P 5m"),
    (1, "fault F 2m 2m"),
    (1, "setxattr A X 64k"),
    (1, "zero F Q 5m"),
    (1, "write F 2m 4m"),
    (1, "allocate F 2m 4m"),
    (1, "setxattr A Y V"),
    (1, "rmxattr A Y"),
];

/// Further operations where files share pages. `E` is two files, with a range in each.
const CLONES: &[(u32, &str)] = &[
    (40, "clone E"),
    (10, "copy E"),
    (10, "dedupe E"),
    (20, "write F P L"),
];

/// Further operations where files share folded nodes. `I` is two files, with whole chunks in each.
const NODES: &[(u32, &str)] = &[
    (30, "write F G 4m"),
    (90, "clone I"),
    (15, "copy I"),
    (30, "write F J L"),
    (10, "truncate F J"),
    (10, "punch F J L"),
    (5, "punch F G 2m"),
    (5, "zero F J L"),
    (5, "store F J L"),
    (5, "atomic F G Z"),
    (5, "insert F G R"),
    (15, "sync"),
    (25, "persist"),
    (10, "scrub"),
];

const CHUNK: u64 = CHUNK_PAGES * PAGE;

struct Writer {
    rng: Rng,
    scale: Scale,
    clones: &'static [(u32, &'static str)],
    model: Model,
    /// The size of the inode that was chosen last.
    size: u64,
}

impl Writer {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn path(&mut self, wanted: impl Fn(&Node) -> bool) -> String {
        let open = self.model.open.clone();
        let mut paths: Vec<_> = self.model.paths().into_iter().chain(open).collect();
        // Most names that were made in bulk are left out, or they would take every call.
        let few = |path: &str| !path.contains("bulk") || path.ends_with("bulk7");
        paths.retain(|(path, id)| few(path) && wanted(self.model.node(*id)));
        let (path, id) = self
            .rng
            .choice(paths)
            .unwrap_or((".".into(), self.model.root));
        self.size = self.model.node(id).data.size;
        path
    }

    fn dir(&mut self) -> String {
        self.path(|node| node.kind == Kind::Directory)
    }

    fn position(&mut self) -> u64 {
        // Where a file map gains a level.
        let levels = [1 << 21, 1 << 30, 1 << 39, 1 << 48, 1 << 57];
        let base = match self.rng.u8(..16) {
            0..4 => 0,
            4..8 => self.size,
            8..13 => self.rng.u64(..6) * PAGE,
            13 | 14 => levels[0],
            _ if self.scale == Scale::Small => levels[1],
            _ if self.rng.u8(..6) == 0 => MAX_FILE_SIZE - PAGE,
            _ => self.pick(&levels),
        };
        match self.rng.u8(..4) {
            0 => base.saturating_sub(self.rng.u64(..PAGE + 9)),
            1 => base + self.rng.u64(..PAGE),
            _ => base,
        }
    }

    fn ranges(&mut self) -> String {
        let from = self.path(|node| node.data.size != 0);
        let (size, start) = (self.size, self.position() / PAGE * PAGE);
        let start = if start < size { start } else { 0 };
        let len = (size - start).min(self.pick(&[PAGE, 2 * PAGE, 3 * PAGE, size, size, size]));
        let to = self.path(|node| node.kind == Kind::File);
        let pos = if self.rng.bool() {
            start
        } else {
            self.position() / PAGE * PAGE
        };
        format!("{from} {start} {to} {pos} {len}")
    }

    fn chunks(&mut self) -> String {
        let from = self.path(|node| node.data.size >= CHUNK);
        let whole = (self.size / CHUNK).clamp(1, 4);
        let start = self.rng.u64(..whole);
        let len = self.rng.u64(1..=whole - start);
        let to = self.path(|node| node.kind == Kind::File);
        let pos = self.pick(&[0, 0, start, start, 1, 3, 511]);
        let [start, pos, len] = [start, pos, len].map(|chunks| chunks * CHUNK);
        format!("{from} {start} {to} {pos} {len}")
    }

    fn argument(&mut self, letter: &str) -> String {
        // The lengths on each side of a step in the size of an entry or a blob.
        let names = [
            "a", "b", "c", "d", "e*24", "f*25", "g*100", "h*200", "i*255",
        ];
        let values = [0, 1, 40, 112, 113, 500, 1400, 4016, 4017, 9000];
        let lengths = [1, 7, 63, 65, 200, 1000, 1792, 4095, 4096, 4097, 8192, 13000];
        match letter {
            "A" => self.path(|_| true),
            "F" => self.path(|node| node.kind == Kind::File),
            "E" => self.ranges(),
            "I" => self.chunks(),
            "G" => (self.rng.u64(..3) * CHUNK).to_string(),
            "J" => self.rng.u64(..3 * CHUNK).to_string(),
            "D" => self.dir(),
            "N" => format!("{}/{}", self.dir(), self.pick(&names)),
            "B" => format!("{}/bulk{{0..{}}}", self.dir(), self.pick(&[30, 70, 400])),
            "H" => format!("#{}", self.rng.u8(..3)),
            "X" => format!("user.{}", self.pick(&["a", "b", "born", "c*245"])),
            "V" => self.pick(&values).to_string(),
            "T" => self.pick(&values).clamp(1, 4095).to_string(),
            "P" => self.position().to_string(),
            "Q" => (self.position() / PAGE * PAGE).to_string(),
            "R" => self.pick(&["4k", "4k", "8k", "2m", "1"]).to_owned(),
            "Z" => self.pick(&["4k", "4k", "8k", "16k"]).to_owned(),
            "Y" => format!("user.n{{0..{}}}", self.pick(&[20, 40, 90])),
            "S" => "{1..90}0k".to_owned(),
            "L" => self.pick(&lengths).to_string(),
            "W" => self.pick(&["2m", "3g", "999t"]).to_owned(),
            "C" => self.rng.u8(1..=8).to_string(),
            word => word.to_owned(),
        }
    }

    fn operation(&mut self) -> String {
        let bulk = BULK.iter().filter(|_| self.scale == Scale::Large);
        let weighted = TEMPLATES.iter().chain(bulk).chain(self.clones);
        let templates: Vec<_> = weighted
            .flat_map(|&(weight, template)| (0..weight).map(move |_| template))
            .collect();
        let words = self.pick(&templates).split(' ');
        let words: Vec<_> = words.map(|word| self.argument(word)).collect();
        words.join(" ").replace(" ./", " ")
    }
}

/// A script of `len` operations for a file system that holds `model`.
pub fn script(model: &Model, scale: Scale, len: usize, seed: u64) -> String {
    script_with(&[], model, (scale, len), seed)
}

/// The same, with many clones.
pub fn cloning_script(model: &Model, scale: Scale, len: usize, seed: u64) -> String {
    script_with(CLONES, model, (scale, len), seed)
}

/// The same, with many clones of whole chunks.
pub fn node_sharing_script(model: &Model, len: usize, seed: u64) -> String {
    script_with(NODES, model, (Scale::Small, len), seed)
}

fn script_with(
    clones: &'static [(u32, &'static str)],
    model: &Model,
    (scale, len): (Scale, usize),
    seed: u64,
) -> String {
    let mut writer = Writer {
        rng: Rng::with_seed(seed),
        scale,
        clones,
        model: model.clone(),
        size: 0,
    };
    let (mut texts, mut tag) = (Vec::new(), Tag(u32::MAX >> 3));
    while texts.len() < len {
        let text = writer.operation();
        let ops: Script = text.parse().expect("the templates are sound");
        let results = ops
            .0
            .iter()
            .map(|op| writer.model.apply(&op.action, tag.take()));
        let unseen = results.filter(|result| matches!(result, Err(Refusal::ByVfs)));
        if unseen.count() < ops.0.len() {
            texts.push(text);
        }
    }
    texts.join("; ")
}
