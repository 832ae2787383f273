// SPDX-License-Identifier: GPL-2.0

//! The walk. It only reads, and notes both what is wrong and what would put it right.
//!
//! The order is one of falling trust: the tree from the root, the orphans, the contents of their
//! files, and only then what may be out of date, which is an inode that nothing names or one known
//! by its earlier twin. The marks are compared last.

mod access;
mod accounts;
mod bad_pages;
mod coffers;
mod directory;
mod disputes;
mod folded;
mod home;
mod inode;
mod list;
mod map;
mod nest;
mod quotas;
mod strays;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use hashbrown::HashTable;
use pmfs_core::format::inode::Inode;
use pmfs_core::format::layout::{self, state};
use pmfs_core::host::Host;
use pmfs_core::recovery::Notes;
use pmfs_core::{Error, Ino, Kind, Media, Offset, Page, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::reader::{find_superblock, Reader};
use crate::space::Space;
use crate::{Finding, Mismatch, Mode, Problem, Report, Severity, Totals};

use coffers::Coffers;
pub(crate) use coffers::VaultMap;
pub(crate) use directory::{Listing, Member};
use disputes::{Disputes, Holders};
use home::Home;
pub(crate) use inode::private_directory;
use list::Name;
pub(crate) use nest::Nest;

const PATH_MAX: usize = 4096;

/// An index into [`Survey::nodes`].
pub(crate) type NodeId = usize;
/// The root is reached first.
pub(crate) const ROOT: NodeId = 0;

/// How an inode was first reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Root,
    Named { dir: NodeId, entry: Offset },
    Orphan,
    Lost,
}

/// How much of an inode can be believed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Sound,
    OlderTwin,
    /// A directory of which only the names are left.
    Rebuilt,
}

/// Whether an inode's pointers can be taken at their word. A deleted inode stays whole, as does
/// an earlier twin, while their pages go to others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Believed,
    Doubted,
}

/// What is kept for each inode. The rest is read again when it is needed.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) ino: Ino,
    pub(crate) place: Place,
    pub(crate) kind: Kind,
    pub(crate) health: Health,
    pub(crate) twin: u8,
    pub(crate) names: u32,
}

/// What a finding is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Device,
    Inode(NodeId),
    /// An entry of a directory.
    Name(NodeId, Offset),
}

/// A finished walk over a device.
pub struct Survey<'a, M> {
    pub(crate) reader: Reader<'a, M>,
    pub(crate) space: Space,
    pub(crate) nodes: Vec<Node>,
    /// Words to be replaced, which is safe in any order.
    pub(crate) words: Vec<(Offset, u64)>,
    /// Words that must follow those: the slots for copies of nodes, and what is the only sign that an
    /// inode must be closed, and so must outlast its twin.
    pub(crate) last_words: Vec<(Offset, u64)>,
    /// The inodes that need a new twin.
    pub(crate) twins: BTreeMap<NodeId, Inode>,
    /// Those of them that are closed for a reason which their own twins do not show.
    pub(crate) closed: Vec<NodeId>,
    /// The directories to be linked again, and those that a repair may add names to.
    pub(crate) listings: BTreeMap<NodeId, Listing>,
    /// The files whose root names pages that they cannot all keep, with none in the place of those.
    pub(crate) broken_runs: Vec<(NodeId, Vec<Page>)>,
    pub(crate) broken_nodes: BTreeMap<Page, folded::BrokenNode>,
    pub(crate) home: Home,
    pub(crate) coffers: Coffers,
    /// If the directory that is being read is a coffer, its entry for the vault.
    vault_entry: Option<Offset>,
    pub(crate) disputes: Disputes,
    pub(crate) log_is_unreadable: bool,
    /// Those that recovery could not run.
    pub(crate) notes: Option<Notes<Host>>,
    mode: Mode,
    holders: Holders,
    /// The inodes of which it is not known who may use them.
    doubtful: BTreeSet<NodeId>,
    /// The files that have names in more than one directory.
    scattered: FxHashSet<NodeId>,
    /// The directories in the root that are named like `lost+found`.
    possible_homes: BTreeMap<NodeId, Vec<u8>>,
    /// The pages that hold sentinels.
    table_pages: Vec<Page>,
    /// No word may belong to a later epoch. `None` if the superblock has lost count.
    epoch: Option<u64>,
    latest_epoch_seen: u64,
    /// Each node, by the hash of its inode number. A map would take four times the memory.
    by_ino: HashTable<u32>,
    /// The nodes before this one have had their names read.
    listed: NodeId,
    /// The entries that are marked used, by directory. It is made for the first broken list.
    marked_entries: Option<FxHashMap<Ino, Vec<Offset>>>,
    /// The names of files that no list led to: the directory, the entry, and the file.
    salvaged: Vec<(NodeId, Name, NodeId)>,
    /// The nodes from this one on were not reached from the root or the orphan list.
    first_lost: NodeId,
    orphans: Vec<NodeId>,
    /// The files whose shrink is not finished. They belong on the orphan list too.
    trimming: Vec<NodeId>,
    names: u64,
    findings: Vec<(Finding, Subject)>,
}

impl<'a, M: Media> Survey<'a, M> {
    /// Walks `media`, telling `progress` the steps done and the steps expected. It fails only for
    /// lack of a superblock.
    pub fn new(media: &'a M, mode: Mode, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let mut survey = Self::settled(media, mode, None, progress)?;
        survey.note_bad_sectors();
        Ok(survey)
    }

    /// Like [`new`](Self::new), after recovery, and it also reads the unused parts of the pages of
    /// metadata.
    pub(crate) fn thorough(
        media: &'a M,
        nest: Option<Rc<Nest>>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let mut survey = Self::settled(media, Mode::Recovered, nest, progress)?;
        survey.probe_metadata();
        survey.note_bad_sectors();
        Ok(survey)
    }

    /// Walks until no further space turns out to be claimed twice.
    fn settled(
        media: &'a M,
        mode: Mode,
        nest: Option<Rc<Nest>>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let mut disputes = Disputes::default();
        loop {
            let mut survey = Self::walk(media, mode, nest.clone(), disputes, progress)?;
            survey.dispute_crowded_pages();
            survey.dispute_misfits();
            if !std::mem::take(&mut survey.disputes.grown) {
                return Ok(survey);
            }
            disputes = survey.disputes;
        }
    }

    fn walk(
        media: &'a M,
        mode: Mode,
        nest: Option<Rc<Nest>>,
        disputes: Disputes,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let mut reader = Reader::new(media, find_superblock(media)?.0);
        reader.enter(nest.clone())?;
        // Each inode is met twice: by its name, and for its contents.
        let steps = 2 * reader.sealed(state::INODES).unwrap_or(0);
        let mut survey = Self {
            space: Space::new(reader.pages, nest),
            reader,
            nodes: Vec::new(),
            words: Vec::new(),
            last_words: Vec::new(),
            twins: BTreeMap::new(),
            closed: Vec::new(),
            listings: BTreeMap::new(),
            home: Home::default(),
            coffers: Coffers::default(),
            vault_entry: None,
            disputes,
            log_is_unreadable: false,
            notes: None,
            mode,
            holders: Holders::default(),
            doubtful: BTreeSet::new(),
            scattered: FxHashSet::default(),
            possible_homes: BTreeMap::new(),
            table_pages: Vec::new(),
            epoch: None,
            latest_epoch_seen: 0,
            by_ino: HashTable::new(),
            broken_runs: Vec::new(),
            broken_nodes: BTreeMap::new(),
            listed: ROOT,
            marked_entries: None,
            salvaged: Vec::new(),
            first_lost: NodeId::MAX,
            orphans: Vec::new(),
            trimming: Vec::new(),
            names: 0,
            findings: Vec::new(),
        };
        survey.check_superblock();
        survey.admit_root();
        survey.list_directories(&mut |done| progress(done, steps));
        survey.follow_orphans();
        survey.check_contents(Trust::Believed, &mut |done| progress(done, steps));
        survey.find_lost();
        survey.drop_surplus_names();
        survey.check_contents(Trust::Doubted, &mut |_| {});
        survey.share_remains();
        survey.check_coffers();
        survey.check_headers();
        survey.check_accounts();
        // After the marks, to which the attributes that this drops are no leak.
        survey.close_doubtful();
        survey.choose_home();
        survey.check_quotas();
        Ok(survey)
    }

    /// What the walk found.
    pub fn report(&self) -> Report {
        let described = self.findings.iter().map(|(finding, subject)| {
            let (ino, path) = match *subject {
                Subject::Device => (None, None),
                Subject::Inode(id) => (
                    Some(self.nodes[self.shown_node(id)].ino),
                    self.path(id, None),
                ),
                Subject::Name(dir, at) => (None, self.path(dir, Some(at))),
            };
            Finding {
                ino,
                path,
                ..finding.clone()
            }
        });
        let table = self.quota_node();
        let directories = self.nodes.iter().filter(|n| n.kind == Kind::Directory);
        Report {
            findings: described.collect(),
            totals: Totals {
                inodes: self.nodes.len() as u64,
                directories: directories.count() as u64,
                names: self.names,
                orphans: self.orphans.iter().filter(|&&id| Some(id) != table).count() as u64,
                used_pages: self.space.used_pages(),
                pool_pages: layout::pool_pages(self.reader.pages),
            },
        }
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.findings.is_empty()
    }

    pub(crate) fn note_failed_recovery(&mut self, error: Error) {
        self.log_is_unreadable = matches!(error, Error::Io { at } if layout::LOG.contains(&at));
        self.note(Problem::Intents, layout::LOG.start, Subject::Device);
    }

    fn trust(&self, id: NodeId) -> Trust {
        match self.nodes[id].health == Health::Sound && id < self.first_lost {
            true => Trust::Believed,
            false => Trust::Doubted,
        }
    }

    fn is_recovered(&self) -> bool {
        self.mode == Mode::Recovered
    }

    /// The path of a node, or of the entry at `entry` in it. An orphan has none.
    fn path(&self, id: NodeId, entry: Option<Offset>) -> Option<Vec<u8>> {
        let (mut id, entry) = (
            self.shown_node(id),
            entry.filter(|&at| !self.is_hidden(id, at)),
        );
        let name = |at| {
            let entry = self.reader.entry(at);
            [&b"/"[..], entry.as_ref().map_or(&[], |entry| entry.name())].concat()
        };
        let mut parts: Vec<Vec<u8>> = entry.map(name).into_iter().collect();
        let mut len = 0;
        let top = loop {
            match self.nodes[id].place {
                Place::Named { .. } if len > PATH_MAX => break b"...".to_vec(),
                Place::Named { dir, entry } => {
                    parts.push(name(entry));
                    len += parts.last().map_or(0, Vec::len);
                    id = dir;
                }
                Place::Root if parts.is_empty() => break b"/".to_vec(),
                Place::Root => break Vec::new(),
                Place::Orphan => return None,
                Place::Lost => break [&[][..], &self.home.name, &self.home.names[&id]].join(&b'/'),
            }
        };
        parts.push(top);
        parts.reverse();
        Some(parts.concat())
    }

    fn note(&mut self, problem: Problem, at: Offset, subject: Subject) -> &mut Finding {
        let benign = !self.is_recovered() && problem.severity() == Severity::Leftover;
        let finding = Finding {
            benign,
            ..Finding::new(problem, at)
        };
        let index = self.findings.len();
        self.findings.push((finding, subject));
        &mut self.findings[index].0
    }

    /// Notes a finding, or extends the last one if it is the same and lies `stride` bytes before.
    fn note_run(&mut self, problem: Problem, at: Offset, stride: u64, subject: Subject) {
        match self.findings.last_mut() {
            Some((last, about))
                if (last.problem, *about) == (problem, subject)
                    && last.at + last.count * stride == at =>
            {
                last.count += 1;
            }
            _ => _ = self.note(problem, at, subject),
        }
    }

    /// Notes `problem` unless the numbers agree.
    fn compare(&mut self, problem: Problem, at: Offset, subject: Subject, numbers: Mismatch) {
        if numbers.stored != numbers.right {
            self.note(problem, at, subject).mismatch = Some(numbers);
        }
    }

    fn reseal(&mut self, at: Offset, value: u64) {
        self.words.push((at, self.reader.salt.seal(at, value)));
    }
}

const fn mismatch(field: &'static str, stored: u64, right: u64) -> Mismatch {
    Mismatch {
        field,
        stored,
        right,
    }
}
