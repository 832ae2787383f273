// SPDX-License-Identifier: GPL-2.0

//! The copy that a snapshot makes of a tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Id, Model, Node, ZEROS};
use crate::script::STAGING;
use crate::tag::Tag;

impl Model {
    /// Copies `id` with all below it. `copies` has the inodes that are copied so far.
    pub(super) fn copy_tree(&mut self, id: Id, tag: Tag, copies: &mut BTreeMap<Id, Id>) -> Id {
        if let Some(&copy) = copies.get(&id) {
            return copy;
        }
        let (copy, now) = ((Id::from(tag.0) << 32) | copies.len() as Id, self.now);
        copies.insert(id, copy);
        let mut node = Node {
            born: tag.now(),
            changed: now,
            reshaped: now,
            ..self.node(id).clone()
        };
        node.attrs.ctime = tag.now();
        node.names.remove(STAGING);
        for name in node.names.values_mut() {
            *name = (self.copy_tree(name.0, tag, copies), now);
        }
        let end = super::touched(&(0..node.data.size)).end;
        node.data.pages.retain(|&index, _| index < end);
        for page in node.data.pages.values_mut() {
            // What is unwritten becomes a hole.
            node.vague |= page.bytes == *ZEROS;
            page.since = tag;
        }
        self.nodes.insert(copy, Arc::new(node));
        copy
    }
}
