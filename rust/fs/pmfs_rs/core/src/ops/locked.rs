// SPDX-License-Identifier: GPL-2.0

//! Locks several inodes at once.

use crate::node::{NodeRef, State, WriteGuard};
use crate::platform::RwLock;
use crate::queue::{Entry, Owner};
use crate::{Error, Platform, Result};

/// Up to `N` inodes, locked by rising number.
pub(super) struct Locked<'a, P: Platform, const N: usize> {
    held: [Option<(&'a NodeRef<P>, WriteGuard<'a, P>)>; N],
}

impl<'a, P: Platform, const N: usize> Locked<'a, P, N> {
    /// The same inode may be named more than once.
    #[inline]
    pub(super) fn new(mut nodes: [&'a NodeRef<P>; N]) -> Self {
        // The library's sort would bring 10 KB of code, and a panic.
        for end in (1..N).rev() {
            for i in 0..end {
                if let Some([a, b]) = nodes.get_mut(i..i + 2) {
                    if a.ino > b.ino {
                        core::mem::swap(a, b);
                    }
                }
            }
        }
        let (mut last, mut depth) = (None, 0);
        let held = nodes.map(|node| {
            (last.replace(node.ino) != Some(node.ino)).then(|| {
                depth += 1;
                (node, node.state.write(depth - 1))
            })
        });
        Self { held }
    }

    /// The state of one of the inodes. It is never an error for one that was given to `new`.
    #[inline]
    pub(super) fn state(&mut self, node: &NodeRef<P>) -> Result<&mut State> {
        let held = self
            .held
            .iter_mut()
            .flatten()
            .find(|(held, _)| held.ino == node.ino);
        held.map(|(_, state)| &mut **state).ok_or(Error::Invalid)
    }

    /// Brings all the inodes into the open batch, and tells where two of them stand in it.
    #[inline]
    pub(super) fn join(&mut self, entry: &mut Entry<'_, P>, of: [&NodeRef<P>; 2]) -> [Owner; 2] {
        let mut owners = [Owner::default(); 2];
        for (node, state) in self.held.iter_mut().flatten() {
            let joined = entry.join(node, state);
            for (owner, wanted) in owners.iter_mut().zip(of) {
                if wanted.ino == node.ino {
                    *owner = joined;
                }
            }
        }
        owners
    }
}
