// SPDX-License-Identifier: GPL-2.0

//! One mount, in which each call is made on the core and on the model, and the two must agree.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure, Context as _, Result};
use pmfs_check::Mode;
use pmfs_core::format::inode::MAX_HEIGHT;
use pmfs_core::format::layout::{CHUNK_PAGES, FIRST_POOL_PAGE, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{Cloning, Error, Kind};

use crate::coffer::{self, Coffer};
use crate::driver::{format, Driver};
use crate::history::{Call, History};
use crate::model::{Detail, Model, Refusal};
use crate::script::{Action, Control, Edit, Script};
use crate::sim::{cpu, Device, Image};
use crate::survey::survey;
use crate::tag::Tag;

/// The most pages that a call may need beyond its data: a path through the tallest file map and
/// the levels added above it, or a page for each size of cell.
const OVERHEAD_PAGES: u64 = 14;

/// Runs fsck's walk, and fails if it finds damage.
pub fn fsck(device: &Device, mode: Mode) -> Result<pmfs_check::Totals> {
    let copy = device
        .coffer()
        .map(|coffer| coffer.contents().map(Device::new))
        .transpose()?;
    let report = pmfs_check::check(copy.as_ref().unwrap_or(device), mode);
    if let Some(finding) = report.damage().next() {
        bail!("fsck ({mode:?}): {finding}");
    }
    Ok(report.totals)
}

/// The core beside its model.
pub struct Session {
    /// The device.
    pub device: Device,
    /// The core.
    pub driver: Driver,
    /// What the core should hold.
    pub model: Model,
    /// The tag of the next call.
    pub tag: Tag,
    /// How many calls ran out of space.
    pub out_of_space: usize,
    /// The calls so far, if they are kept.
    pub history: Option<History>,
}

impl Session {
    /// Mounts a new file system with `pool` pages to allocate, and room to grow.
    pub fn fresh(pool: u64, cpus: usize) -> Result<Self> {
        let device = Device::new(Image::blank(FIRST_POOL_PAGE.0 + pool + CHUNK_PAGES));
        format(&device, FIRST_POOL_PAGE.0 + pool, Tag::default())?;
        let model = Model {
            pages: Some(FIRST_POOL_PAGE.0 + pool),
            ..Model::empty(Tag::default())
        };
        Self::mount(device, cpus, model, Tag(1))
    }

    /// The same, in a coffer.
    pub fn in_fresh_coffer(pool: u64, cpus: usize) -> Result<Self> {
        let model = Model::empty_coffer(Tag::default());
        Self::mount(coffer::fresh(pool)?, cpus, model, Tag(1))
    }

    /// Mounts a device that holds `model`.
    pub fn mount(device: Device, cpus: usize, model: Model, mut tag: Tag) -> Result<Self> {
        cpu::move_to(tag.take().0);
        let driver = Driver::mount(&device, cpus, false).context("mount")?;
        Ok(Self::of(driver, model, tag))
    }

    /// Takes over a mount that holds `model`.
    pub fn of(driver: Driver, model: Model, tag: Tag) -> Self {
        Self {
            device: driver.core.media().clone(),
            driver,
            model,
            tag,
            out_of_space: 0,
            history: None,
        }
    }

    /// Starts the [`history`](Self::history).
    pub fn keep_history(&mut self) {
        let history = History::new(self.model.clone(), Detail::Full);
        self.history = Some(history.recovered_in(self.device.events()));
    }

    /// Makes each call of a script.
    pub fn run(&mut self, script: &Script) -> Result<()> {
        let mut ops = script.0.iter();
        ops.try_for_each(|op| self.call(&op.action).with_context(|| op.to_string()))
    }

    /// Makes one call, on a CPU of its own: no fence of another call completes its flushes.
    pub fn call(&mut self, action: &Action) -> Result<()> {
        let tag = self.tag.take();
        let mut model = self.model.clone();
        let expected = match model.apply(action, tag) {
            Ok(_) => Ok(None),
            Err(Refusal::ByCore(error)) => Err(error),
            Err(Refusal::ByVfs) => return Ok(()),
        };
        let superblock = self.driver.core.superblock();
        if matches!(action, Action::Clone(..))
            && (superblock.is_nested() || self.driver.core.is_upgrading())
        {
            let refusal = self.driver.perform(action, tag);
            ensure!(
                refusal == Err(Error::Unsupported),
                "a clone gives {refusal:?}"
            );
            return Ok(());
        }
        cpu::move_to(tag.0);
        let start = self.device.events();
        let result = self.driver.perform(action, tag);
        let mut call = Call {
            action: action.clone(),
            tag,
            span: start..self.device.events(),
        };
        match (result, &mut call.action) {
            (Ok(None), _) if expected.is_ok() => self.note(&call, Some(model)),
            (Err(_), _) if result == expected => Ok(()),
            (Ok(Some(done)), Action::Edit(edit, _, _, len)) => {
                if *edit != Edit::Fault {
                    self.confirm_full(0)?;
                }
                *len = done;
                self.note(&call, None)
            }
            (Err(Error::NoSpace), _) => self.ran_out(call),
            (Err(error), _) => Err(error).context(format!("the model gives {expected:?}")),
            _ => bail!("the core gives {result:?}, the model {expected:?}"),
        }
    }

    /// Takes in a call that succeeded. `after` saves making it on the model again.
    fn note(&mut self, call: &Call, after: Option<Model>) -> Result<()> {
        let refused = |refusal| anyhow!("the model refuses: {refusal:?}");
        match (&mut self.history, after) {
            (Some(history), _) => {
                history.push(call).map_err(refused)?;
                self.model = history.last().clone();
            }
            (None, Some(after)) => self.model = after,
            (None, None) => drop(self.model.apply(&call.action, call.tag).map_err(refused)?),
        }
        Ok(())
    }

    /// Checks that a call had reason to want for space, with `bytes` to store.
    fn confirm_full(&mut self, bytes: u64) -> Result<()> {
        let free = self.driver.core.usage().free_pages;
        let needed = bytes.div_ceil(PAGE) * 9 / 8 + OVERHEAD_PAGES;
        ensure!(free < needed, "out of space with {free} pages free");
        self.out_of_space += 1;
        Ok(())
    }

    fn ran_out(&mut self, call: Call) -> Result<()> {
        let file = |path| self.model.resolve(path).ok().map(|id| self.model.node(id));
        let shares = |path| {
            self.driver
                .resolve(path)
                .is_ok_and(|file| self.driver.core.shares(&file))
        };
        match &call.action {
            Action::Truncate(path, size)
                if shares(path) && file(path).is_some_and(|it| it.data.size < *size) =>
            {
                self.confirm_full(0)
            }
            Action::Edit(Edit::Punch, path, ..) if shares(path) => self.confirm_full(0),
            Action::Clone(Cloning::InOrder, ..) => {
                bail!("the model does not know how far a copy gets on a full device")
            }
            Action::Clone(_, (from, _), (to, _), _) => {
                let pages =
                    [from, to].map(|path| file(path).map_or(0, |it| it.data.pages.len() as u64));
                self.confirm_full((pages[0] + pages[1]) * u64::from(MAX_HEIGHT) * PAGE)
            }
            Action::Remove(_) | Action::Truncate(..) | Action::Edit(Edit::Punch, ..) => {
                bail!("a call that frees space fails for lack of it")
            }
            Action::Control(_) | Action::Fsync(..) | Action::Chmod(_) => {
                bail!("a call that needs no space fails for lack of it")
            }
            Action::Make { len, .. } => self.confirm_full(*len as u64),
            Action::Shift(_, path, ..) => {
                let id = self.model.resolve(path).ok().context("no such inode")?;
                // Each page may need a path of its own.
                self.confirm_full(
                    self.model.node(id).data.pages.len() as u64 * u64::from(MAX_HEIGHT) * PAGE,
                )
            }
            Action::Edit(
                Edit::Allocate { .. } | Edit::Zero { .. } | Edit::WriteZeros | Edit::Atomic,
                _,
                _,
                len,
            ) => self.confirm_full(*len),
            Action::Xattr(path, _, len) => {
                let id = self.model.resolve(path).ok().context("no such inode")?;
                let kept = self.model.node(id).xattrs.values().map(Vec::len);
                self.confirm_full((kept.sum::<usize>() + len.unwrap_or(0)) as u64)
            }
            _ => self.confirm_full(0),
        }
    }

    /// Checks that the core shows what the model holds.
    pub fn verify(&self) -> Result<()> {
        self.model.equals(&survey(&self.driver)?)
    }

    /// Unmounts, and checks the device.
    pub fn unmount(&mut self) -> Result<pmfs_check::Totals> {
        cpu::move_to(self.tag.take().0);
        self.driver.unmount().context("unmount")?;
        self.model.open.clear();
        if let Some(history) = &mut self.history {
            history.promise_all(self.device.events());
        }
        let totals = fsck(&self.device, Mode::Recovered).context("after unmounting")?;
        ensure!(totals.orphans == 0, "an orphan outlives the unmount");
        if self.driver.core.has_quotas() {
            let stored = Driver::mount(&self.device, 1, true)?.quotas()?;
            ensure!(
                self.driver.quotas()? == stored,
                "the quotas in memory differ from the device's"
            );
        }
        let left = self.device.coffer().map_or(Ok(()), Coffer::leave);
        left.context("in the outer volume")?;
        Ok(totals)
    }

    /// Changes every file and directory: a state that reads well can break at its first change.
    ///
    /// Files grow over whatever lies past their ends, and have their first hole filled.
    pub fn touch_everything(&mut self) -> Result<()> {
        let inodes = self.model.paths().into_iter().map(|(path, id)| (id, path));
        for (id, path) in inodes.collect::<BTreeMap<_, _>>() {
            let node = self.model.node(id);
            let write = |pos| Action::Edit(Edit::Write, path.clone(), pos, 3);
            let actions = match node.kind {
                Kind::Directory => vec![Action::Make {
                    path: format!("{path}/probe"),
                    kind: Kind::File,
                    len: 0,
                }],
                Kind::File => {
                    let (size, pages) = (node.data.size, &node.data.pages);
                    let owned = pages.keys().last().map_or(0, |last| last * PAGE);
                    let hole = (0..).find(|index| !pages.contains_key(index));
                    let inside = hole.map(|index| index * PAGE).filter(|&pos| pos < size);
                    let places = inside.into_iter().chain([size.max(owned) + 100]);
                    places.map(write).collect()
                }
                _ => Vec::new(),
            };
            for action in actions {
                self.call(&action).with_context(|| format!("{action:?}"))?;
            }
        }
        self.call(&Action::Control(Control::Sync))
    }

    /// Removes everything and unmounts. All the space must come back.
    pub fn empty(&mut self) -> Result<()> {
        let paths = self.model.paths().into_iter().skip(1).rev();
        let xattrs = self.model.node(self.model.root).xattrs.keys();
        let xattrs = xattrs.map(|name| String::from_utf8_lossy(name).into_owned());
        let actions: Vec<_> = paths
            .map(|(path, _)| Action::Remove(path))
            .chain(xattrs.map(|name| Action::Xattr(".".into(), name, None)))
            .collect();
        for action in actions {
            self.call(&action).with_context(|| format!("{action:?}"))?;
        }
        let (totals, usage) = (self.unmount()?, self.driver.core.usage());
        if self.driver.core.has_quotas() {
            // On a copy, so that no trace has the table's removal.
            let copy = Device::new(self.device.image());
            pmfs_core::replace_quotas(copy.clone(), Host::default(), &[])?;
            let model = Model {
                limit: None,
                ..self.model.clone()
            };
            return Self::mount(copy, 1, model, self.tag)?.empty();
        }
        // The root's inode takes a page.
        let on_device = (totals.used_pages, totals.inodes);
        let reported = (usage.pages - usage.free_pages, usage.inodes);
        ensure!(
            [on_device, reported] == [(1, 1); 2],
            "pages and inodes in use when empty: {on_device:?}, and by statfs {reported:?}"
        );
        Ok(())
    }
}
