// SPDX-License-Identifier: GPL-2.0

//! Builds file maps in pages that nothing reaches yet.

use pmfs_core::format::inode::Root;
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::slot::{Form, Pointer, FANOUT};
use pmfs_core::{Error, Media, Page, Result};

use super::Repair;

impl<M: Media> Repair<'_, M> {
    pub(super) fn blank_page(&mut self) -> Result<Page> {
        let page = self.allocator.page(&mut self.survey.space);
        let page = page.ok_or(Error::NoSpace)?;
        self.out.wipe(page.start(), PAGE).map(|()| page)
    }

    /// The map of the pages in `level`, which has a hole where one is none.
    pub(super) fn build_map(&mut self, mut level: Vec<Page>) -> Result<Root> {
        let mut height = 0;
        while level.len() > 1 {
            let mut above = Vec::new();
            for children in level.chunks(FANOUT as usize) {
                let node = self.blank_page()?;
                for (at, index) in node.start().words(FANOUT).zip(0..) {
                    let child = children.get(index).filter(|page| !page.is_none());
                    let pointer =
                        child.map_or(Pointer::Hole, |&page| Pointer::Final(page, Form::PLAIN));
                    self.out.word(at, self.survey.reader.encode(pointer, at))?;
                }
                above.push(node);
            }
            (level, height) = (above, height + 1);
        }
        Ok(Root::new(
            level.first().copied().unwrap_or(Page::NONE),
            height,
        ))
    }

    /// Makes the copies of broken nodes. An owner with no room for one gets a hole.
    pub(super) fn copy_nodes(&mut self) -> Result {
        let nodes = self.survey.broken_nodes.values_mut();
        for other in Vec::from_iter(nodes.flat_map(|node| std::mem::take(&mut node.others))) {
            let pages = other.pages.iter().filter(|page| !page.is_none());
            let pointer = match self.build_map(other.pages.clone()) {
                Ok(copy) if !copy.page.is_none() => {
                    self.contents_mut(other.id).pages += pages.count() as u64 + 1;
                    Pointer::Final(copy.page, Form::PLAIN)
                }
                Ok(_) | Err(Error::NoSpace) => {
                    pages.for_each(|&page| self.survey.space.release_page(page));
                    Pointer::Hole
                }
                Err(error) => return Err(error),
            };
            let word = self.survey.reader.encode(pointer, other.at);
            self.survey.last_words.push((other.at, word));
        }
        Ok(())
    }

    /// Unfolds the broken nodes, once each has one owner. Only then can a node lose its first page.
    pub(super) fn unfold_nodes(&self) -> Result {
        let nodes = &self.survey.broken_nodes;
        let point = |at, pointer| self.out.word(at, self.survey.reader.encode(pointer, at));
        for (&page, node) in nodes {
            point(node.at, Pointer::Final(page, Form::PLAIN))?;
        }
        self.out.fence()?;
        for (page, _) in nodes.iter().filter(|(_, node)| node.kept[0].is_none()) {
            point(page.start(), Pointer::Hole)?;
        }
        self.out.fence()
    }

    /// Gives a node to each run that has lost a page. With no room for one, it ends at that page.
    pub(super) fn mend_runs(&mut self) -> Result {
        for (id, pages) in std::mem::take(&mut self.survey.broken_runs) {
            let after = pages.iter().skip_while(|page| !page.is_none());
            let after = Vec::from_iter(after.copied().filter(|page| !page.is_none()));
            if after.is_empty() {
                continue;
            }
            match self.build_map(pages) {
                Ok(root) => {
                    let contents = self.contents_mut(id);
                    (contents.root, contents.pages) = (root, contents.pages + 1);
                }
                Err(Error::NoSpace) => {
                    self.contents_mut(id).pages -= after.len() as u64;
                    after
                        .into_iter()
                        .for_each(|page| self.survey.space.release_page(page));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
