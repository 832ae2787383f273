// SPDX-License-Identifier: GPL-2.0

//! A *scaffold* is an orphan whose map borrows a file's pages. A new map of any size is built in it,
//! over many batches, and then the two trade maps in one.

use super::attempt::Attempt;
use super::edit::Edit;
use super::locked::Locked;
use super::view::Latest;
use crate::base::{Damage, Media, Platform};
use crate::format::inode::Root;

/// Makes a scaffold of an empty file that has never had a name.
pub(crate) fn make_scaffold<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
) -> Attempt {
    latest.edit(locked, |edit| edit.state.inode.borrows = true)
}

/// Swaps the maps of `file` and of `other`, which has no name and is committed. In the same transaction `finish`
/// changes the file.
pub(crate) fn swap_maps<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    (file, other): (&mut Locked<'_, P>, &mut Locked<'_, P>),
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt {
    let more = other.inode.pages.saturating_sub(file.inode.pages);
    let _grant = latest.grant_bytes(file, more, u64::saturating_add)?;
    latest.change_both::<0, _>((file, other), |_, file, other| {
        let take = |edit: &mut Edit<'_, P>| {
            (
                edit.take_map(),
                edit.inode.features.shares(),
                edit.is_all_new,
            )
        };
        let (ours, theirs) = (take(file), take(other));
        let give = |edit: &mut Edit<'_, P>,
                    ((root, pages), shares, is_all_new): (_, bool, bool)| {
            (edit.state.inode.root, edit.state.inode.pages) = (root, pages);
            edit.state.is_all_new &= is_all_new;
            edit.set_shares(shares);
            edit.mirror();
        };
        give(file, theirs);
        give(other, ours);
        finish(file);
    })
}

/// Gives `file` the map of `scaffold`, which has all its `data` pages, and that one the old nodes. In
/// the same transaction `finish` changes the file.
pub(crate) fn trade_maps<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    (file, scaffold): (&mut Locked<'_, P>, &mut Locked<'_, P>),
    data: u64,
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt {
    let old_nodes = file.inode.pages.checked_sub(data);
    let old_nodes = old_nodes.ok_or(Damage::FileMap.at(file.cached.ino.offset()))?;
    let more_nodes = scaffold.inode.pages.saturating_sub(old_nodes);
    let _grant = latest.grant_bytes(file, more_nodes, u64::saturating_add)?;
    latest.change_both::<0, _>((file, scaffold), |_, file, scaffold| {
        let ((old, _), (new, new_nodes)) = (file.take_map(), scaffold.take_map());
        file.state.inode.root = new;
        file.gain_pages(new_nodes.saturating_add(data));
        scaffold.state.inode.root = if old.height == 0 {
            Root::default()
        } else {
            old
        };
        scaffold.gain_pages(old_nodes);
        scaffold.state.is_all_new = file.is_all_new;
        file.mirror();
        scaffold.mirror();
        finish(file);
    })
}
