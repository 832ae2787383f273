// SPDX-License-Identifier: GPL-2.0

//! Puts each member of a tar stream in its place.

use std::io::BufRead;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::{Attrs, Error, Kind};

use super::acl::Accounts;
use super::member::Member;
use super::records::Records;
use super::stream::Stream;
use crate::offline::{Inode, Resolve as _};
use crate::output::Escaped;
use crate::tree::fill::{Filler, Template};

struct Unpacker<'a> {
    root: Inode<'a>,
    filler: Filler<'a>,
    accounts: Accounts,
}

/// The steps of `path` from the root of the image, whether or not it starts with a slash.
fn steps(path: &[u8]) -> Result<Vec<&[u8]>> {
    let steps = path.split(|&byte| byte == b'/');
    let steps: Vec<_> = steps.filter(|step| !matches!(*step, b"" | b".")).collect();
    ensure!(!steps.contains(&&b".."[..]), "a path must not hold '..'");
    Ok(steps)
}

fn existing<'a>(dir: &Inode<'a>, name: &[u8]) -> Result<Option<Inode<'a>>> {
    match dir.child(name) {
        Err(Error::NotFound) => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub fn unpack<'a>(
    mut stream: Stream<impl BufRead>,
    root: Inode<'a>,
    filler: Filler<'a>,
) -> Result<()> {
    let (mut global, accounts) = (Records::default(), Accounts::default());
    let mut unpacker = Unpacker {
        root,
        filler,
        accounts,
    };
    while let Some(member) = Member::read(&mut stream, &mut global)? {
        let path = member.path();
        let placed = steps(&path).and_then(|steps| unpacker.place(&member, &steps, &mut stream));
        placed.with_context(|| Escaped(&path).to_string())?;
    }
    stream.finish()
}

impl<'a> Unpacker<'a> {
    /// Finds a directory, and makes those on the way that the archive has not listed.
    fn directory(&self, steps: &[&[u8]]) -> Result<Inode<'a>> {
        let mut dir = Inode::root(self.root.volume)?;
        for (index, name) in steps.iter().enumerate() {
            dir = match existing(&dir, name)? {
                // It is followed as if the image were the root.
                Some(link) if link.kind() == Kind::Symlink => {
                    self.root.resolve(&steps[..=index].join(&b'/'), true)?
                }
                Some(child) => child,
                None => {
                    let plain = Template {
                        kind: Kind::Directory,
                        attrs: Attrs::new(0o755, self.filler.now()),
                        ..Template::default()
                    };
                    self.filler.create(&dir, name, &plain)?
                }
            };
        }
        Ok(dir)
    }

    /// As with tar, a member replaces an earlier one of its name, but a directory keeps its files.
    fn place(
        &mut self,
        member: &Member,
        path: &[&[u8]],
        stream: &mut Stream<impl BufRead>,
    ) -> Result<()> {
        let Some((name, above)) = path.split_last() else {
            let template = member.template(&mut self.accounts)?;
            ensure!(
                template.kind == Kind::Directory,
                "the root must be a directory"
            );
            return self.filler.redo(&self.root, &template);
        };
        let dir = self.directory(above)?;
        let old = existing(&dir, name)?;
        if let Some(first) = member.linked_to() {
            let first = self.root.resolve(&steps(&first)?.join(&b'/'), false);
            let first = first.context("the target of its hard link")?;
            // Held open, it outlives the loss of its only name.
            old.map(|old| self.filler.unlink(&dir, name, &old))
                .transpose()?;
            return self.filler.link(&dir, name, &first);
        }
        let template = member.template(&mut self.accounts)?;
        match old {
            Some(old) if [old.kind(), template.kind] == [Kind::Directory; 2] => {
                return self.filler.redo(&old, &template);
            }
            Some(old) => self.filler.unlink(&dir, name, &old)?,
            None => {}
        }
        let inode = self.filler.create(&dir, name, &template)?;
        if template.kind != Kind::File {
            return Ok(());
        }
        let layout = member.layout(stream)?;
        for (pos, len) in layout.extents {
            self.filler.write(&inode, pos, len, &mut *stream)?;
        }
        self.filler.finish(&inode, layout.size)
    }
}
