// SPDX-License-Identifier: GPL-2.0

//! What the headers of one member of a tar stream say, in the dialects of GNU tar and bsdtar.

use std::collections::BTreeMap;
use std::io::{BufRead, Read as _};

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::{Attrs, Kind, Time};
use pmfs_posix::{ACCESS_ACL, DEFAULT_ACL};
use rustix::fs::IFlags;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::acl::{Accounts, Acl};
use super::records::{number, Records};
use super::stream::Stream;
use crate::output::Escaped;
use crate::tree::fill::Template;

pub struct Member {
    header: Header,
    records: Records,
}

/// Where the bytes that follow a header go.
pub struct Layout {
    /// Each position in the file, with the number of bytes there.
    pub extents: Vec<(u64, u64)>,
    pub size: u64,
}

/// Undoes the `%XX` in the name of an attribute. GNU tar writes only these two.
fn unquote(name: &[u8]) -> Vec<u8> {
    let (mut rest, mut plain) = (name, Vec::new());
    loop {
        let (byte, tail) = match rest {
            [b'%', b'2', b'5', tail @ ..] => (b'%', tail),
            [b'%', b'3', b'D', tail @ ..] => (b'=', tail),
            [byte, tail @ ..] => (*byte, tail),
            [] => return plain,
        };
        plain.push(byte);
        rest = tail;
    }
}

/// The flags of chattr(1) among those that bsdtar lists.
fn flags(names: &[u8]) -> u16 {
    let bit = |name: &[u8]| match name {
        b"schg" | b"simmutable" => IFlags::IMMUTABLE.bits() as u16,
        b"sappnd" | b"sappend" => IFlags::APPEND.bits() as u16,
        b"nodump" => IFlags::NODUMP.bits() as u16,
        b"noatime" => IFlags::NOATIME.bits() as u16,
        b"sync" => IFlags::SYNC.bits() as u16,
        b"dirsync" => Attrs::DIRSYNC,
        b"projinherit" => Attrs::PROJINHERIT,
        _ => 0,
    };
    let names = names.split(|&byte| byte == b',');
    names.fold(0, |flags, name| flags | bit(name))
}

impl Member {
    /// Reads up to the data of the next member. `global` has the records that hold for all.
    pub fn read(stream: &mut Stream<impl BufRead>, global: &mut Records) -> Result<Option<Self>> {
        let mut own = Records::default();
        while let Some(header) = stream.header()? {
            let mut metadata = || stream.metadata(header.entry_size()?);
            match header.entry_type().as_byte() {
                b'x' | b'X' => own.add(&metadata()?)?,
                b'g' => global.add(&metadata()?)?,
                // The label of a tape.
                b'V' => {}
                kind @ (b'L' | b'K') => {
                    let key = if kind == b'L' { "path" } else { "linkpath" };
                    let name = metadata()?.into_iter().take_while(|&byte| byte != 0);
                    own.0.insert(0, (key.into(), name.collect()));
                }
                _ => {
                    let records = Records([&global.0[..], &own.0].concat());
                    return Ok(Some(Self { header, records }));
                }
            }
        }
        ensure!(own.0.is_empty(), "the last extended header has no member");
        Ok(None)
    }

    pub fn path(&self) -> Vec<u8> {
        let path = self
            .records
            .get("GNU.sparse.name")
            .or(self.records.get("path"));
        path.map_or_else(|| self.header.path_bytes().into(), Into::into)
    }

    fn target(&self) -> Vec<u8> {
        let short = || self.header.link_name_bytes().unwrap_or_default().into();
        self.records.get("linkpath").map_or_else(short, Into::into)
    }

    /// The earlier member that this one is another name for.
    pub fn linked_to(&self) -> Option<Vec<u8>> {
        self.header
            .entry_type()
            .is_hard_link()
            .then(|| self.target())
    }

    fn kind(&self) -> Result<Kind> {
        Ok(match self.header.entry_type().as_byte() {
            b'0' if self.path().ends_with(b"/") => Kind::Directory,
            b'0' | b'7' | b'S' => Kind::File,
            b'2' => Kind::Symlink,
            b'3' => Kind::CharDevice,
            b'4' => Kind::BlockDevice,
            b'5' => Kind::Directory,
            b'6' => Kind::Fifo,
            other => bail!("members of type '{}' are not supported", Escaped(&[other])),
        })
    }

    /// A number from the records, or else from the header, which must be below `limit`.
    fn field(&self, key: &str, limit: u64, short: std::io::Result<u64>) -> Result<u64> {
        // The crate's own message would quote the member's name as it is.
        let value = self.records.number(key)?.or(short.ok());
        let value = value.with_context(|| format!("its {key} is not a number"))?;
        ensure!(value < limit, "its {key}, {value}, is too large");
        Ok(value)
    }

    fn device(&self) -> Result<u32> {
        let wide = |short: std::io::Result<Option<u32>>| short.map(|it| it.unwrap_or(0).into());
        let major = self.field("SCHILY.devmajor", 1 << 12, wide(self.header.device_major()))?;
        let minor = self.field("SCHILY.devminor", 1 << 20, wide(self.header.device_minor()))?;
        Ok(rustix::fs::makedev(major as u32, minor as u32) as u32)
    }

    fn attrs(&self) -> Result<Attrs> {
        let header = &self.header;
        let short = header.mtime().ok().map(|secs| Time {
            secs: secs as i64,
            nanos: 0,
        });
        let mtime = self.records.time("mtime")?.or(short);
        let mtime = mtime.context("its mtime is not a number")?;
        Ok(Attrs {
            permissions: header.mode().ok().context("its mode is not a number")? as u16 & 0o7777,
            flags: self.records.get("SCHILY.fflags").map_or(0, flags),
            uid: self.field("uid", u32::MAX.into(), header.uid())? as u32,
            gid: self.field("gid", u32::MAX.into(), header.gid())? as u32,
            atime: self.records.time("atime")?.unwrap_or(mtime),
            mtime,
            ..Attrs::default()
        })
    }

    fn xattrs(&self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let label = self.records.get("RHT.security.selinux");
        let label = label.map(|label| (b"security.selinux".to_vec(), [label, b"\0"].concat()));
        let listed = self.records.under("SCHILY.xattr.");
        let listed: Vec<_> = listed.map(|(k, v)| (unquote(k), v.to_vec())).collect();
        // bsdtar writes each attribute in both forms, unless it is told not to.
        ensure!(
            self.records.under("LIBARCHIVE.xattr.").count() <= listed.len(),
            "its attributes are only in libarchive's form; drop bsdtar's xattrheader option"
        );
        Ok(label.into_iter().chain(listed).collect())
    }

    /// Puts the ACLs among the attributes, as setting them would.
    fn add_acls(&self, to: &mut Template, accounts: &mut Accounts) -> Result<()> {
        let is_nfs4 = self.records.get("SCHILY.acl.ace").is_some();
        ensure!(
            !is_nfs4,
            "it has an NFSv4 ACL, which pmfs_rs cannot enforce"
        );
        for (name, key) in [
            (ACCESS_ACL, "SCHILY.acl.access"),
            (DEFAULT_ACL, "SCHILY.acl.default"),
        ] {
            // The attribute has numbers where the text may have only names.
            let acl = match (to.xattrs.remove(name), self.records.get(key)) {
                (Some(bytes), _) => Acl::decode(&bytes),
                (None, Some(text)) if !text.trim_ascii().is_empty() => Acl::parse(text, accounts),
                _ => continue,
            };
            let acl = acl.context("its ACL")?;
            let is_kept = match name {
                _ if to.kind == Kind::Symlink => false,
                ACCESS_ACL => {
                    to.attrs.permissions = to.attrs.permissions & !0o777 | acl.mode();
                    acl.is_extended()
                }
                _ => to.kind == Kind::Directory,
            };
            to.xattrs
                .extend(is_kept.then(|| (name.into(), acl.encode())));
        }
        Ok(())
    }

    pub fn template(&self, accounts: &mut Accounts) -> Result<Template> {
        let mut template = Template {
            kind: self.kind()?,
            attrs: self.attrs()?,
            xattrs: self.xattrs()?,
            ..Template::default()
        };
        match template.kind {
            Kind::Symlink => (template.target, template.attrs.permissions) = (self.target(), 0o777),
            Kind::CharDevice | Kind::BlockDevice => template.rdev = self.device()?,
            _ => {}
        }
        // chattr could never clear a flag on any other type.
        if !matches!(template.kind, Kind::File | Kind::Directory) {
            template.attrs.flags = 0;
        }
        self.add_acls(&mut template, accounts)?;
        Ok(template)
    }

    /// Reads the map of a regular file, if it is sparse and has one.
    pub fn layout(&self, stream: &mut Stream<impl BufRead>) -> Result<Layout> {
        let mut stored = self.field("size", u64::MAX, self.header.entry_size())?;
        let sparse_size = self.records.number("GNU.sparse.realsize")?;
        let sparse_size = sparse_size.or(self.records.number("GNU.sparse.size")?);
        let (numbers, size) = match sparse_size {
            _ if self.header.entry_type().is_gnu_sparse() => self.map_in_headers(stream)?,
            Some(size)
                if self
                    .records
                    .get("GNU.sparse.major")
                    .is_some_and(|it| it != b"0") =>
            {
                let start = stream.pos();
                let numbers = map_in_data(stream)?;
                stored = stored.wrapping_sub(stream.pos() - start);
                (numbers, size)
            }
            Some(size) => (self.map_in_records()?, size),
            None => (vec![0, stored], stored),
        };
        let extents: Vec<_> = numbers.chunks_exact(2).map(|it| (it[0], it[1])).collect();
        let follow = |end, &(pos, len): &(u64, u64)| pos.checked_add(len).filter(|_| pos >= end);
        let fits = extents
            .iter()
            .try_fold(0, follow)
            .is_some_and(|end| end <= size);
        ensure!(
            fits && extents.iter().map(|it| it.1).sum::<u64>() == stored,
            "its map of holes does not match its size"
        );
        Ok(Layout { extents, size })
    }

    fn map_in_headers(&self, stream: &mut Stream<impl BufRead>) -> Result<(Vec<u64>, u64)> {
        let gnu = self.header.as_gnu().context("its header is not GNU's")?;
        let mut numbers = Vec::new();
        let mut add = |extents: &[GnuSparseHeader]| {
            for extent in extents.iter().filter(|it| !it.is_empty()) {
                numbers.extend([extent.offset().ok()?, extent.length().ok()?]);
            }
            Some(())
        };
        let (mut whole, mut goes_on) = (add(&gnu.sparse), gnu.is_extended());
        while goes_on {
            let mut more = GnuExtSparseHeader::new();
            stream.read_exact(more.as_mut_bytes())?;
            (whole, goes_on) = (whole.and(add(more.sparse())), more.is_extended());
        }
        let size = whole.and(gnu.real_size().ok());
        Ok((numbers, size.context("its map of holes is malformed")?))
    }

    fn map_in_records(&self) -> Result<Vec<u64>> {
        let records = self.records.under("GNU.sparse.");
        let lists = records.filter(|(key, _)| matches!(*key, b"map" | b"offset" | b"numbytes"));
        let numbers = lists.flat_map(|(_, list)| list.split(|&byte| byte == b','));
        numbers.map(number).collect()
    }
}

/// A count of extents and then their numbers, each on a line, padded to a block.
fn map_in_data(stream: &mut Stream<impl BufRead>) -> Result<Vec<u64>> {
    let mut line = || {
        let (mut digits, mut byte) = (Vec::new(), [0]);
        while digits.len() <= 20 {
            stream.read_exact(&mut byte)?;
            match byte {
                [b'\n'] => break,
                [digit] => digits.push(digit),
            }
        }
        number::<u64>(&digits)
    };
    let count = line()?.saturating_mul(2);
    let numbers = (0..count).map(|_| line()).collect::<Result<_>>()?;
    stream.skip_padding()?;
    Ok(numbers)
}
