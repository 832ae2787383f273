// SPDX-License-Identifier: GPL-2.0

//! Checks a directory against the ledger that [`run`](crate::run) left.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::contents::{bytes, first_len, CONFIG};
use crate::Result;

/// The key and the length of each file, or `None` for a name that must not exist.
type Claims = BTreeMap<PathBuf, Option<(u64, usize)>>;

fn require(condition: bool, path: &Path, complaint: &str) -> Result {
    match condition {
        true => Ok(()),
        false => Err(format!("{}: {complaint}", path.display()).into()),
    }
}

fn move_claims(claims: Claims, from: &str, to: &str) -> Claims {
    let moved = claims
        .into_iter()
        .map(|(path, claim)| match path.strip_prefix(from) {
            Ok(rest) => (Path::new(to).join(rest), claim),
            Err(_) => (path, claim),
        });
    moved.chain([(from.into(), None)]).collect()
}

fn read_ledger(ledger: &str, directory: &Path) -> Result<Claims> {
    let mut claims = Claims::new();
    // The cut may have torn the last line.
    let mut lines = ledger
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .peekable();
    while let Some(line) = lines.next() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["has", path, key, len] => {
                claims.insert(path.into(), Some((key.parse()?, len.parse()?)));
            }
            ["gone", path] => drop(claims.insert(path.into(), None)),
            ["doubt", path] => drop(claims.remove(Path::new(path))),
            ["moving", _, to] if lines.peek().is_some() || !directory.join(to).exists() => {}
            ["moving" | "moved", from, to] => claims = move_claims(claims, from, to),
            _ => return Err(format!("a strange line in the ledger: {line:?}").into()),
        }
    }
    Ok(claims)
}

/// Checks every file below `path`, acknowledged or not, and notes its key and length.
fn survey(path: &Path, found: &mut BTreeMap<PathBuf, (u64, usize)>) -> Result {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| survey(&entry?.path(), found));
    }
    let contents = fs::read(path)?;
    let key = contents
        .first_chunk()
        .map_or(0, |word| u64::from_le_bytes(*word));
    let sound = contents == bytes(key, 0..contents.len());
    require(sound, path, "it has bytes that were not written to it")?;
    let whole = !path.ends_with(CONFIG) || contents.len() == first_len(key);
    require(whole, path, "it was replaced by rename, and is not whole")?;
    found.insert(path.to_owned(), (key, contents.len()));
    Ok(())
}

pub fn verify(directory: &Path, ledger: &Path) -> Result {
    let claims = read_ledger(&fs::read_to_string(ledger)?, directory)?;
    let mut found = BTreeMap::new();
    if directory.exists() {
        survey(directory, &mut found)?;
    }
    for (name, claim) in &claims {
        let path = directory.join(name);
        let Some((key, len)) = *claim else {
            require(!path.exists(), &path, "its removal was acknowledged")?;
            continue;
        };
        let kept = found.get(&path).is_some_and(|&(found_key, found_len)| {
            (found_key == key && found_len >= len) || (path.ends_with(CONFIG) && found_key > key)
        });
        let complaint = format!("{len} bytes with key {key} were acknowledged, and are lost");
        require(kept, &path, &complaint)?;
    }
    println!("{}", claims.len());
    Ok(())
}
