// SPDX-License-Identifier: GPL-2.0

//! Gives a map the nodes that it lacks.

use super::attempt::Attempt;
use super::edit::Edit;
use super::lease::{Lease, Leased};
use super::locked::Locked;
use super::record::Record;
use super::slots::{publish_final, publish_turn};
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Error, Media, Offset, Page, PageIndex, Platform, Result, Run};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::slot::{Form, Pointer, Turn};
use crate::space::Need;
use crate::structures::file_map::{height_for, slot_in, SlotRun, Spot};

/// The most records that [`Path::link`] adds.
pub(super) const PATH_RECORDS: usize = 2 * MAX_HEIGHT as usize + 1;

/// Pages that are about to become nodes: enough to grow a map to its full height and then to
/// descend it again.
#[derive(Clone, Copy, Default)]
struct NewNodes([Page; 2 * MAX_HEIGHT as usize]);

impl NewNodes {
    fn pages(self) -> impl Iterator<Item = Page> {
        self.0.into_iter().take_while(|page| !page.is_none())
    }
}

impl Leased for NewNodes {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        latest.space.give_pages(self.pages().map(Run::one))
    }
}

/// The nodes that lead to the slot for one page of a file. Dropping it changes nothing.
pub(super) struct Path<'a, M: Media, P: Platform> {
    nodes: Lease<'a, M, P, NewNodes>,
    index: PageIndex,
    /// The slot that it hangs from and the levels below that, or none and the height of the map.
    top: (Offset, u8),
    /// The form of the pointer to the lowest node.
    form: Form,
}

impl<'a, M: Media, P: Platform> Path<'a, M, P> {
    /// Takes the pages that the map `root` lacks for page `index`, where a search ended at `spot`.
    #[inline(always)]
    pub(super) fn lease(
        latest: &'a Latest<M, P>,
        root: Root,
        (index, spot): (PageIndex, &Spot),
        need: Need,
    ) -> Result<Self> {
        Self::lease_down_to(latest, root, (index, spot), need, 1)
    }

    /// The same without the lowest node, which the map lacks too.
    pub(super) fn lease_above(
        latest: &'a Latest<M, P>,
        root: Root,
        place: (PageIndex, &Spot),
    ) -> Result<Self> {
        Self::lease_down_to(latest, root, place, Need::Growth, 2)
    }

    #[inline(never)]
    fn lease_down_to(
        latest: &'a Latest<M, P>,
        root: Root,
        (index, spot): (PageIndex, &Spot),
        need: Need,
        lowest: u8,
    ) -> Result<Self> {
        let height = height_for(index).max(lowest);
        let (top, count) = match spot.slot {
            Offset::NONE if root.page.is_none() => (height, height),
            // New levels above the old root, then a new branch beside it.
            Offset::NONE => {
                let above = height.saturating_sub(root.height);
                (height, above.saturating_add(height.saturating_sub(1)))
            }
            _ => (spot.level, spot.level),
        };
        let count = count.saturating_add(1).saturating_sub(lowest);
        let mut nodes = Lease::new(latest, NewNodes::default());
        for place in nodes
            .what
            .0
            .get_mut(..count.into())
            .ok_or(Error::FileTooLarge)?
        {
            *place = latest.allocator(need).pages(1)?.page;
        }
        Ok(Self {
            nodes,
            index,
            top: (spot.slot, top),
            form: Form::PLAIN,
        })
    }

    /// How many it adds.
    pub(super) fn nodes(&self) -> u64 {
        self.nodes.what.pages().count() as u64
    }

    /// Whether its lowest node has a slot above it, which can say that it is folded.
    pub(super) fn can_fold(&self) -> bool {
        !self.top.0.is_none() || self.top.1 > 1
    }

    /// Fills the nodes with holes. With `folded`, the lowest stands for the 512 pages from that one.
    #[inline(never)]
    pub(super) fn write(&mut self, latest: &Latest<M, P>, folded: Option<(Page, Form)>) -> Result {
        let (device, mut nodes) = (&latest.device, self.nodes.what.pages().peekable());
        while let Some(node) = nodes.next() {
            match folded.filter(|_| nodes.peek().is_none()) {
                Some((first, form)) => {
                    write_folded(latest, node, first)?;
                    self.form = form.with(Form::FOLDED);
                }
                None => device.write_holes(node)?,
            }
        }
        Ok(())
    }

    /// Puts the nodes into the map, and returns the slot for the page, or for the lowest node if it was left out.
    #[inline(never)]
    pub(super) fn link(
        self,
        latest: &Latest<M, P>,
        transaction: &mut Transaction<'_>,
        edit: &mut Edit<'_, P>,
    ) -> Offset {
        let Self {
            nodes,
            index,
            top: (mut slot, mut level),
            form: lowest,
        } = self;
        let old = edit.inode.root;
        if slot.is_none() && level > 1 && !old.page.is_none() && old.height <= 1 {
            transaction.push(edit, Record::Filled(PageIndex(0)));
        }
        let mut pages = nodes.keep().pages();
        let mut add = |edit: &mut Edit<'_, P>, slot, height, form| {
            let slots = SlotRun {
                slot,
                run: Run::one(pages.next()?),
            };
            transaction.push(edit, Record::AddNode(slots, form));
            edit.gain_pages(1);
            match slot {
                Offset::NONE => edit.state.inode.root = Root::new(slots.run.page, height),
                _ => publish_turn(latest, slots, form, Turn::Tentative),
            }
            Some(slots.run.page)
        };
        let height = if slot.is_none() && !old.page.is_none() {
            level
        } else {
            0
        };
        while edit.inode.root.height < height {
            let below = edit.inode.root;
            let Some(top) = add(
                edit,
                Offset::NONE,
                below.height.saturating_add(1),
                Form::PLAIN,
            ) else {
                break;
            };
            // Final at once, since no other epoch can reach the new root before its batch.
            publish_final(
                latest,
                SlotRun {
                    slot: top.start(),
                    run: below.run(),
                },
                below.form,
            );
            (slot, level) = (slot_in(top, index, below.height), below.height);
        }
        while let Some(below) = level.checked_sub(1) {
            let form = if below == 0 { lowest } else { Form::PLAIN };
            let Some(node) = add(edit, slot, level, form) else {
                break;
            };
            (slot, level) = (slot_in(node, index, below), below);
        }
        edit.mirror();
        slot
    }
}

/// Makes `node`, which no view reaches, stand for the 512 pages from `first`.
pub(super) fn write_folded<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    node: Page,
    first: Page,
) -> Result {
    let word = Pointer::Final(first, Form::PLAIN).encode(latest.device.salt(), node.start());
    latest.device.media().store(node.start(), word)
}

/// Gives a node to the run that the root names, found at `spot`, so that its pages can change apart.
#[cold]
pub(super) fn split_root<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    spot: &Spot,
    need: Need,
) -> Attempt {
    let mut path = Path::lease(latest, locked.inode.root, (PageIndex(0), spot), need)?;
    // A punch goes on to free a page.
    let pages = if matches!(need, Need::Split) {
        0
    } else {
        path.nodes()
    };
    let _grant = latest.grant_bytes(locked, pages, u64::saturating_add)?;
    path.write(latest, None)?;
    latest.change::<PATH_RECORDS, _>(locked, |transaction, edit| {
        path.link(latest, transaction, edit);
    })
}
