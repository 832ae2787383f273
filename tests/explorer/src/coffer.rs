// SPDX-License-Identifier: GPL-2.0

//! The outer volume of a workload that runs in a coffer. It holds nothing but the coffer's directory.

use std::sync::{Arc, Mutex};

use anyhow::{ensure, Context as _, Result};
use pmfs_check::Mode;
use pmfs_core::coffer::{NewCoffer, Vault, CHUNK};
use pmfs_core::format::layout::{CHUNK_PAGES, FIRST_POOL_PAGE, PAGE};
use pmfs_core::Media;

use crate::driver::{Core, Driver};
use crate::model::Model;
use crate::session::{fsck, Session};
use crate::sim::platform::Machine;
use crate::sim::{Device, Image, MARKER};
use crate::survey::survey;
use crate::tag::Tag;

const DIR: &str = "coffer";
/// Room for the chunks of any workload.
const OUTER_POOL: u64 = 12 * CHUNK_PAGES;

type OpenVault = Vault<Arc<Core>, Device, Machine>;

/// A coffer in a mounted volume.
pub struct Coffer {
    outer: Driver,
    vault: Mutex<Arc<OpenVault>>,
}

fn make(outer: &Driver, limit: u64, tag: Tag) -> pmfs_core::Result {
    let new = NewCoffer {
        limit,
        random: [0xc0ff_e400 + u64::from(tag.0), 1, 2],
        now: tag.now(),
    };
    outer.core.make_coffer(&*outer.resolve(DIR)?, &new)
}

fn open_vault(outer: &Driver) -> pmfs_core::Result<Arc<OpenVault>> {
    Vault::open(outer.core.clone(), &*outer.resolve(DIR)?).map(Arc::new)
}

/// A new device, as seen from an empty coffer whose limit leaves `pool` pages to allocate.
pub fn fresh(pool: u64) -> Result<Device> {
    let mut outer = Session::fresh(OUTER_POOL, 1)?;
    outer.run(&format!("mkdir {DIR}").parse()?)?;
    let limit = (FIRST_POOL_PAGE.0 + pool.next_multiple_of(CHUNK_PAGES)) * PAGE;
    make(&outer.driver, limit, Tag::default())?;
    outer.unmount()?;
    enter(&outer.device)?.context("the new coffer is gone")
}

/// Mounts the outer volume, and gives the device as seen from its coffer, if it has one.
pub fn enter(device: &Device) -> Result<Option<Device>> {
    let outer = Driver::mount(device, 1, false).context("mounting the outer volume")?;
    fsck(device, Mode::Recovered).context("in the outer volume")?;
    if !outer.resolve(DIR)?.is_coffer() {
        return Ok(None);
    }
    let vault = Mutex::new(open_vault(&outer)?);
    let coffer = Coffer { outer, vault };
    coffer.check_is_zeroed()?;
    Ok(Some(device.inside(Arc::new(coffer))))
}

/// Removes the coffer, if there is one, and its directory. All the space must come back.
pub fn remove(device: &Device, tag: Tag) -> Result<()> {
    let mut session = Session::mount(device.clone(), 1, Model::default(), tag)?;
    let (dir, core) = (session.driver.resolve(DIR)?, &session.driver.core);
    if dir.is_coffer() {
        let vault = session.driver.hold(core.vault_of(&dir))?;
        core.unmake_coffer(&dir, &vault, tag.now())?;
    }
    drop(dir);
    session.model = survey(&session.driver)?;
    let paths = session.model.paths().len();
    ensure!(paths == 2, "a directory that is no coffer has a vault");
    session.empty()
}

impl Coffer {
    /// Its vault.
    pub fn vault(&self) -> Arc<OpenVault> {
        self.vault.lock().expect("no holder panics").clone()
    }

    /// Each of its chunks, and where that lies on the device.
    pub fn chunks(&self) -> pmfs_core::Result<Vec<(u64, u64)>> {
        let mut chunks = Vec::new();
        self.outer
            .core
            .each_chunk(self.vault().file(), |chunk, at| {
                chunks.push((chunk, at.0));
                Ok(())
            })?;
        Ok(chunks)
    }

    /// A borrower can read all of each chunk, so none may have a word of what the device held before.
    fn check_is_zeroed(&self) -> Result<()> {
        let image = self.outer.core.media().image();
        for (chunk, at) in self.chunks()? {
            let is_stale = (at / PAGE..(at + CHUNK) / PAGE).any(|page| {
                let words = image.page(page).chunks_exact(8);
                words.fold(false, |any, word| any | (word == [MARKER; 8]))
            });
            ensure!(!is_stale, "chunk {chunk} of the vault has stale bytes");
        }
        Ok(())
    }

    /// The bytes of its vault.
    pub fn contents(&self) -> Result<Image> {
        let outer = self.outer.core.media().image();
        let mut contents = Image::zeros(self.vault().size());
        for (chunk, at) in self.chunks()? {
            contents.share(chunk * CHUNK, &outer, at..at + CHUNK);
        }
        Ok(contents)
    }

    /// Gives back the chunks in which `nested` holds nothing.
    pub fn shed(&self, nested: &Core) -> pmfs_core::Result {
        let (chunks, vault) = (self.chunks()?, self.vault());
        nested.shed_chunks(chunks.iter().map(|&(chunk, _)| chunk), |chunk| {
            self.outer.core.return_chunk(vault.file(), chunk)
        })
    }

    /// Removes it, and durably makes an empty one in its place.
    pub fn renew(&self, tag: Tag) -> pmfs_core::Result {
        let (outer, old) = (&self.outer, self.vault());
        let dir = outer.resolve(DIR)?;
        outer.core.unmake_coffer(&dir, old.file(), tag.now())?;
        outer.core.release(old.file());
        outer.core.reap()?;
        make(outer, old.size(), tag)?;
        *self.vault.lock().expect("no holder panics") = open_vault(outer)?;
        outer.core.fsync(&dir, false)
    }

    /// Unmounts the outer volume, and checks it.
    pub fn leave(&self) -> Result<()> {
        self.outer.core.release(self.vault().file());
        self.outer.core.set_read_only(true)?;
        let totals = fsck(self.outer.core.media(), Mode::Recovered)?;
        ensure!(totals.orphans == 0, "an orphan outlives the unmount");
        Ok(())
    }
}
