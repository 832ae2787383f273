// SPDX-License-Identifier: GPL-2.0

//! A coffer's vault as a device, and the making and mounting of the volume in it.

use core::ops::Deref;

use crate::base::{
    bytes_in, Attrs, Damage, Drain, Error, ExtentKind, Fence, Flush, Ino, Media, NewInode, Offset,
    Page, PageIndex, Platform, Result, Time, CHUNK_PAGES, PAGE,
};
use crate::commit::nested_superblock;
use crate::device::read;
use crate::format::layout::{mark_offset, SUPERBLOCK};
use crate::format::superblock::Superblock;
use crate::latest::Handle;
use crate::volume::{format, Config, MkfsOptions, Volume};

/// The bytes in which a vault gains and loses space.
pub const CHUNK: u64 = bytes_in(CHUNK_PAGES);
/// The lowest limit of a coffer, which an empty one takes.
pub const SMALLEST: u64 = 2 * CHUNK;
/// The highest.
pub const LARGEST: u64 = 1 << 40;

/// A nested volume is mounted for each loan and each recall, and a short queue makes that cheap.
const QUEUE_LEN: usize = 2048;

/// How a nested volume is mounted: read-only, until it has the handles that outlive a loan.
pub fn config(secret: u64, continues: bool) -> Config {
    Config {
        read_only: true,
        queue_len: QUEUE_LEN,
        secret,
        continues,
    }
}

/// Mounts the volume in a vault. Whatever keeps that from working is damage, since no user can act on it
/// but with fsck.
pub fn mount<M: Media, P: Platform>(vault: M, platform: P, config: Config) -> Result<Volume<M, P>> {
    const DAMAGED: Error = Damage::Superblock.at(SUPERBLOCK);
    nested_superblock::<P>(&vault)?;
    Volume::mount(vault, platform, config).map_err(|error| match error {
        Error::Refused(_) => DAMAGED,
        error => error,
    })
}

/// The chunks that a vault needs before a page at `at` can be used: the one that has its mark, and its own.
pub fn with_header(at: Offset) -> [u64; 2] {
    [mark_offset(at.page()), at].map(|at| at.page().chunk())
}

/// A coffer to be made.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewCoffer {
    /// The most bytes that it may take, from [`SMALLEST`] to [`LARGEST`]. They are rounded down to chunks.
    pub limit: u64,
    /// For its salt and the key of its hash.
    pub random: [u64; 3],
    /// The time.
    pub now: Time,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Makes the empty directory `dir` a coffer, atomically.
    #[inline(never)]
    pub fn make_coffer(&self, dir: &Handle<P>, new: &NewCoffer) -> Result {
        let stat = self.stat(dir);
        let is_outermost = !self.superblock().is_nested() && stat.parent != stat.ino;
        if !(SMALLEST..=LARGEST).contains(&new.limit) || !is_outermost {
            return Err(Error::Invalid);
        }
        let (size, [salt, first, second]) = (new.limit & !(CHUNK - 1), new.random);
        let attrs = Attrs {
            permissions: 0,
            flags: 0,
            ..stat.attrs
        };
        let file = self.create_unnamed(&NewInode {
            attrs,
            ..NewInode::default()
        })?;
        let vault = Vault {
            outer: self,
            file,
            size,
        };
        let options = MkfsOptions {
            pages: size / PAGE,
            salt,
            hash_key: [first, second],
            root: Attrs::new(0o700, new.now),
            ..MkfsOptions::default()
        };
        self.set_size(&vault.file, size, |_| ())?;
        vault.back(Offset(CHUNK))?;
        format::<_, P>(&vault, &options, dir.ino())?;
        self.install_vault(dir, &vault.file, new.now)
    }

    /// The number of the coffer that has `vault`.
    pub fn coffer_number(&self, vault: &Handle<P>) -> Result<u64> {
        let size = self.stat(vault).size;
        let first = self
            .chunk_of(vault, 0)?
            .filter(|_| (SMALLEST..=LARGEST).contains(&size) && size % CHUNK == 0);
        Ok(first
            .ok_or(Damage::FileMap.at(vault.ino().offset()))?
            .page()
            .chunk())
    }

    /// The directory of the coffer with `number`, which may come from anywhere.
    #[inline(never)]
    pub fn coffer_with(&self, number: u64) -> Result<Handle<P>> {
        self.begin_read()?;
        // A hint, since any file's data can lie there.
        let hint = read::<Superblock>(self.media(), Page::of_chunk(number).start());
        let dir = self.open(Ino(hint.map_err(|_| Error::Stale)?.coffer.get()), None)?;
        let found = dir.directory().ok().filter(|_| dir.is_coffer()).map(|_| {
            let vault = self.vault_of(&dir)?;
            let found = self.coffer_number(&vault);
            self.release(&vault);
            found
        });
        if found == Some(Ok(number)) {
            return Ok(dir);
        }
        self.release(&dir);
        Err(found.and_then(Result::err).unwrap_or(Error::Stale))
    }
}

/// A vault as a device, by way of the outer volume `V`. Its holes read as zeros, and take no stores.
pub struct Vault<V: Deref<Target = Volume<M, P>>, M: Media, P: Platform> {
    outer: V,
    file: Handle<P>,
    size: u64,
}

impl<V: Deref<Target = Volume<M, P>>, M: Media, P: Platform> Drop for Vault<V, M, P> {
    fn drop(&mut self) {
        self.outer.release(&self.file);
    }
}

impl<V: Deref<Target = Volume<M, P>>, M: Media, P: Platform> Vault<V, M, P> {
    /// That of the coffer `dir`.
    pub fn open(outer: V, dir: &Handle<P>) -> Result<Self> {
        let file = outer.vault_of(dir)?;
        let size = outer.stat(&file).size.min(LARGEST);
        Ok(Self { outer, file, size })
    }

    /// Its inode in the outer volume.
    pub fn file(&self) -> &Handle<P> {
        &self.file
    }

    /// Gives `visit` each piece of a range that is contiguous: where it lies on the device unless it is a
    /// hole, and its place in the range.
    #[inline(never)]
    fn each_piece(
        &self,
        at: Offset,
        len: u64,
        visit: &mut dyn FnMut(Option<Offset>, core::ops::Range<usize>) -> Result,
    ) -> Result {
        let (mut here, end) = (at, at + len);
        if end.0 > self.size {
            return Err(Damage::Address.at(at));
        }
        while here < end {
            let index = PageIndex::holding(here.0);
            let extent =
                self.outer
                    .extent(&self.file, index, PageIndex::not_before(end.0).since(index))?;
            let next = Offset((index + extent.pages).position()).min(end);
            let place = extent
                .at
                .filter(|_| extent.kind == ExtentKind::Written)
                .map(|start| start + here.in_page());
            visit(place, here.since(at) as usize..next.since(at) as usize)?;
            here = next;
        }
        Ok(())
    }

    /// [`each_piece`](Self::each_piece), for a change.
    fn change(
        &self,
        at: Offset,
        len: u64,
        put: impl Fn(&M, Offset, core::ops::Range<usize>) -> Result,
    ) -> Result {
        self.each_piece(at, len, &mut |place, part| {
            put(
                self.outer.media(),
                place.ok_or(Damage::Address.at(at))?,
                part,
            )
        })
    }
}

impl<V: Deref<Target = Volume<M, P>> + Send + Sync, M: Media, P: Platform> Media
    for Vault<V, M, P>
{
    fn size(&self) -> u64 {
        self.size
    }

    fn load(&self, at: Offset) -> Result<u64> {
        let mut word = 0;
        self.each_piece(at, 8, &mut |place, _| {
            place
                .map_or(Ok(0), |at| self.outer.media().load(at))
                .map(|found| word = found)
        })?;
        Ok(word)
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.change(at, 8, |media, at, _| media.store(at, value))
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.each_piece(at, into.len() as u64, &mut |place, part| {
            let into = into.get_mut(part).unwrap_or_default();
            match place {
                Some(at) => self.outer.media().read(at, into)?,
                None => into.fill(0),
            }
            Ok(())
        })
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        self.change(at, from.len() as u64, |media, at, part| {
            media.write(at, from.get(part).unwrap_or_default())
        })
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.change(at, from.len() as u64, |media, at, part| {
            media.stream(at, from.get(part).unwrap_or_default())
        })
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.change(at, len, |media, at, part| {
            media.stream_zeros(at, part.len() as u64)
        })
    }

    fn flush(&self, name: Flush, at: Offset, len: u64) -> Result {
        self.change(at, len, |media, at, part| {
            media.flush(name, at, part.len() as u64)
        })
    }

    fn drain(&self, name: Drain) {
        self.outer.media().drain(name);
    }

    fn fence(&self, name: Fence) -> Result {
        self.outer.media().fence(name)
    }

    fn settle(&self) -> Result {
        self.outer.media().settle()
    }

    fn settle_if_written(&self) -> Result {
        self.outer.media().settle_if_written()
    }

    fn fence_settles(&self) -> bool {
        self.outer.media().fence_settles()
    }

    fn is_quick(&self) -> bool {
        self.outer.media().is_quick()
    }

    fn refresh(&self) {
        self.outer.media().refresh();
    }

    fn heal(&self, at: Offset, len: u64) -> Result {
        self.each_piece(at, len, &mut |place, part| {
            let (here, len) = (at + part.start as u64, part.len() as u64);
            let place = place.ok_or(Error::Unbacked { at: here })?;
            self.outer
                .media()
                .heal(place, len)
                .map_err(|error| match error {
                    Error::Io { at } => Error::Io {
                        at: here + at.since(place),
                    },
                    error => error,
                })
        })?;
        // Another thread may have just backed the chunk, and not yet have made that durable.
        match self.outer.needs_sync(&self.file) {
            true => Err(Error::Unbacked { at }),
            false => Ok(()),
        }
    }

    fn back(&self, at: Offset) -> Result {
        with_header(at)
            .into_iter()
            .try_for_each(|chunk| self.outer.back_chunk(&self.file, chunk).map(drop))
    }
}
