// SPDX-License-Identifier: GPL-2.0

//! Carries out what a [`Survey`] worked out.
//!
//! A repair keeps the rules of soft updates, with a fence between its steps, so that wherever it
//! is cut the next survey finds all that is still wrong:
//!
//! 1. record an error, so that fsck at boot does not pass over a half-repaired device;
//! 2. erase what was in dispute, close the doubtful inodes, and then mark all that is kept and replace single words;
//! 3. write new entries, tables, nodes, chunks of vaults and lost+found, which nothing reaches yet;
//! 4. write the idle twins, then make them live: from here a list that is short of its
//!    directory's count is searched for its names;
//! 5. link the lists and the copies of nodes, raise the link counts of the inodes that have been closed, and
//!    then unfold nodes;
//! 6. free what is not kept, count the use of quotas again, and clear the record of errors.

mod lost;
mod maps;
mod quotas;
mod relink;
mod vaults;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use pmfs_core::device::{Age, Device};
use pmfs_core::format::inode::{header, twin_offset, Inode, Twin};
use pmfs_core::format::layout::{self, state, LOG, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::{cells_check, cells_word, Mark};
use pmfs_core::format::superblock::ErrorLog;
use pmfs_core::host::Host;
use pmfs_core::recovery::{self, Notes};
use pmfs_core::{Error, Ino, Media, Offset, Result, Run};
use zerocopy::IntoBytes as _;

use crate::space::Allocator;
use crate::survey::{Health, Nest, NodeId};
use crate::{find_superblock, Report, Survey, SECTOR};
pub(crate) use vaults::unmark;
use writer::Writer;

/// Recovers `media` as a mount would, which writes to it, and then walks it.
pub fn examine<'a, M: Media>(
    media: &'a M,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Survey<'a, M>> {
    examine_within(media, None, progress)
}

/// [`examine`], where `media` is a vault if there is a `nest`.
pub(crate) fn examine_within<'a, M: Media>(
    media: &'a M,
    nest: Option<Rc<Nest>>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Survey<'a, M>> {
    let (superblock, _) = find_superblock(media)?;
    superblock.check_writable()?;
    let recovered = recovery::perform(&Device::<_, Host>::as_is(media, superblock));
    let mut survey = Survey::thorough(media, nest, progress)?;
    if let Err(error) = recovered {
        survey.note_failed_recovery(error);
        survey.notes = Notes::read(media, &superblock).ok().flatten();
    }
    Ok(survey)
}

/// Recovers, checks and repairs `media`, and returns what was found.
pub fn repair<M: Media>(media: &M) -> Result<Report> {
    let survey = examine(media, &mut |_, _| {})?;
    let report = survey.report();
    survey.repair().map(|()| report)
}

impl<M: Media> Survey<'_, M> {
    /// Puts right all that [`examine`] found, and marks the file system clean.
    ///
    /// [`Error::NoSpace`] means that all was done but for some names in lost+found, or a vault's chunks.
    pub fn repair(mut self) -> Result {
        let (media, notes) = (self.reader.media, self.notes.take());
        let (out, nest) = (
            Writer::new(media, self.reader.salt),
            self.reader.nest.clone(),
        );
        if self.is_clean() {
            // An upgrade starts again even so, since the walk cannot see all damage where that has been.
            for &(at, word) in &self.words {
                out.word(at, word)?;
            }
            out.fence()?;
        } else {
            let unreadable = self.reader.unreadable.borrow().clone();
            let bad_pages = unreadable.into_iter().map(|at| at.page());
            let mut shunned = BTreeSet::from_iter(bad_pages.chain(self.disputes.pages()));
            let shun = |run: Run| shunned.extend(run.page.up_to(run.page + run.count));
            let notes = notes.filter(|notes| notes.each_use(media, shun).is_ok());
            let has_quotas = self.reader.superblock.quota_table().is_some();
            let repair = Repair {
                survey: self,
                out,
                allocator: Allocator::new(shunned),
                links: Vec::new(),
            };
            let repaired = repair.run();
            if has_quotas && matches!(repaired, Ok(()) | Err(Error::NoSpace)) {
                Survey::thorough(media, None, &mut |_, _| {})?.write_quotas()?;
            }
            repaired?;
            // Syncs were acknowledged on these, and the damage that kept them from running may be gone.
            if let Some(notes) = notes.filter(|notes| notes.rehearse(media).is_ok()) {
                notes.replay(media)?;
                recovery::retire_log(media)?;
                return examine_within(media, nest, &mut |_, _| {})?.repair();
            }
        }
        out.seal(state::IN_USE, 0)?;
        out.bytes(state::ERRORS, ErrorLog::default().as_bytes())?;
        out.fence()
    }
}

struct Repair<'a, M> {
    survey: Survey<'a, M>,
    out: Writer<'a, M>,
    allocator: Allocator,
    /// The members that can already be reached, each with the offset of its new successor.
    links: Vec<(Offset, Offset)>,
}

impl<M: Media> Repair<'_, M> {
    fn run(mut self) -> Result {
        self.begin()?;

        self.erase_disputed()?;
        self.close_inodes()?;
        self.write_marks(Marks::Add)?;
        for &(at, word) in &self.survey.words {
            self.out.word(at, word)?;
        }
        self.out.fence()?;

        let mut spent = Vec::new();
        let all_packed = self.pack_vaults(&mut spent)?;
        self.release_tables(|listing| listing.relink);
        let all_named = self.name_vaults()? & self.name_the_lost()?;
        self.mend_runs()?;
        self.copy_nodes()?;
        self.prepare_lists()?;
        spent
            .into_iter()
            .for_each(|page| self.survey.space.release_page(page));
        self.out.fence()?;

        self.write_idle_twins(&self.survey.twins)?;
        self.make_live(&self.survey.twins)?;
        for &(member, next) in &self.links {
            self.out.link(member, next)?;
        }
        for &(at, word) in &self.survey.last_words {
            self.out.word(at, word)?;
        }
        self.out.fence()?;
        self.unfold_nodes()?;

        self.write_marks(Marks::Exact)?;
        let (survey, out) = (&self.survey, self.out);
        for (at, sum) in survey.reader.wrong_sums() {
            out.seal(at, sum)?;
        }
        out.seal(
            survey.reader.superblock.used_pages_at(),
            survey.space.used_pages(),
        )?;
        out.seal(state::INODES, survey.nodes.len() as u64)?;
        out.fence()?;
        (all_named && all_packed)
            .then_some(())
            .ok_or(Error::NoSpace)
    }

    fn begin(&self) -> Result {
        let (reader, out) = (&self.survey.reader, self.out);
        // The walk has taken these for zeros, and writing a whole sector makes it readable.
        for at in reader.unreadable.take() {
            out.wipe(at, SECTOR)?;
        }
        if reader.word(state::ERRORS) == 0 {
            out.word(state::ERRORS, 1)?;
        }
        // Too high even with the new directories, so that the next survey looks for what is missing.
        out.seal(
            state::INODES,
            (self.survey.nodes.len() + self.survey.coffers.vaults.len()) as u64 + 2,
        )?;
        if self.survey.log_is_unreadable {
            out.wipe(LOG.start, LOG.end.since(LOG.start))?;
        }
        recovery::retire_log(reader.media)?;
        // One copy is whole at every instant: writing the good one changes nothing.
        out.bytes(SUPERBLOCK, reader.superblock.as_bytes())?;
        out.bytes(REPLICA, reader.superblock.as_bytes())?;
        out.fence()
    }

    /// Otherwise a cut after one claim has been withdrawn would leave the bytes to the other. So would one
    /// after a mark has changed, since files that share are believed where the marks' sum is wrong.
    fn erase_disputed(&self) -> Result {
        let (disputes, space) = (&self.survey.disputes, &self.survey.space);
        for page in disputes.pages() {
            if space.mark(page).0 == Mark::Free {
                self.out.wipe(page.start(), PAGE)?;
            }
        }
        for (class, at) in disputes.cells() {
            if space.is_free_cell(class, at) {
                self.out.bytes(at, &vec![0; class.size() as usize])?;
            }
        }
        self.out.fence()
    }

    /// The later steps remove the reasons to doubt them, such as a mark that says one is free. If it is not known
    /// which twin is live, that must stay so: there the twins only cease to agree, which is a reason too.
    fn close_inodes(&mut self) -> Result {
        let survey = &self.survey;
        let mut closed = BTreeMap::from_iter(survey.closed.iter().filter_map(|&id| {
            let Inode {
                attrs,
                xattrs,
                features,
                ..
            } = *survey.twins.get(&id)?;
            let stored = survey
                .reader
                .twin(&survey.raw_inode(id), survey.nodes[id].twin.into())?;
            Some((
                id,
                Inode {
                    attrs,
                    xattrs,
                    features,
                    ..stored
                },
            ))
        }));
        self.write_idle_twins(&closed)?;
        closed.retain(|&id, _| survey.nodes[id].health == Health::Sound);
        self.make_live(&closed)?;
        let mut settled = BTreeSet::new();
        for id in closed.into_keys() {
            self.survey.nodes[id].twin ^= 1;
            settled.insert(self.survey.nodes[id].ino.offset() + header::LIVE);
        }
        self.survey.words.retain(|(at, _)| !settled.contains(at));
        Ok(())
    }

    /// The contents that `id` will be given.
    fn contents_mut(&mut self, id: NodeId) -> &mut Inode {
        let contents = self.survey.contents(id, &self.survey.raw_inode(id));
        self.survey.twins.entry(id).or_insert(contents)
    }

    fn idle_twin(&self, id: NodeId) -> (Ino, u64) {
        let node = self.survey.nodes[id];
        (node.ino, 1 - u64::from(node.twin))
    }

    fn write_idle_twins(&self, twins: &BTreeMap<NodeId, Inode>) -> Result {
        for (&id, inode) in twins {
            let ((ino, twin), identity) =
                (self.idle_twin(id), self.survey.raw_inode(id).identity());
            let contents = Twin::new::<Host>(self.survey.reader.salt, ino, &identity, inode);
            self.out
                .bytes(twin_offset(ino, twin), contents.as_bytes())?;
        }
        self.out.fence()
    }

    fn make_live(&self, twins: &BTreeMap<NodeId, Inode>) -> Result {
        for (ino, twin) in twins.keys().map(|&id| self.idle_twin(id)) {
            self.out.seal(ino.offset() + header::LIVE, twin)?;
        }
        self.out.fence()
    }

    /// Writes the first word of each page of cells, and then the page map, so that no mark ever
    /// makes a word of something else count as one.
    fn write_marks(&self, which: Marks) -> Result {
        let (reader, space) = (&self.survey.reader, &self.survey.space);
        let (mut words, mut marks) = (Vec::new(), Vec::new());
        reader.each_mark(|page, byte| {
            let (mut mark, mut used) = space.mark(page);
            if let Mark::Cells { class, .. } = mark {
                let stored = reader.word(page.start());
                let same =
                    matches!(Mark::decode(byte), Some(Mark::Cells { class: c, .. }) if c == class);
                if which == Marks::Add && same {
                    used |= stored & class.full();
                    mark = Mark::of_cells(class, used);
                }
                let word = cells_word(used);
                words.extend((stored != word).then_some((page.start(), word)));
                let (at, check) = (page.start() + 8, cells_check(reader.salt, page, word));
                words.extend(
                    (reader.age != Age::Version1 && reader.word(at) != check)
                        .then_some((at, check)),
                );
            }
            let is_lowered = mark == Mark::Free
                || mark.is_mapped() && Mark::decode(byte).and_then(Mark::owners) > mark.owners();
            if byte != mark.encode() && (which == Marks::Exact || !is_lowered) {
                marks.push((layout::mark_offset(page), mark.encode()));
            }
        });
        for (at, word) in words {
            self.out.word(at, word)?;
        }
        self.out.fence()?;
        for (at, byte) in marks {
            let mut word: [u8; 8] = reader.get(at.word());
            word[at.in_word() as usize] = byte;
            self.out.word(at.word(), u64::from_le_bytes(word))?;
        }
        self.out.fence()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Marks {
    /// Marks what is kept, and frees nothing.
    Add,
    /// Marks what is kept, and nothing else.
    Exact,
}
