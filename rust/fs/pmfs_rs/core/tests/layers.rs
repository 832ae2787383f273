// SPDX-License-Identifier: GPL-2.0

//! The shape of the source: layers use only those below them, and no files use each other in a
//! circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use pmfs_core::{Drain, Fence, Flush};
use regex::Regex;

/// From the bottom up. `host` is beside them all, and uses only `base`.
const LAYERS: [&str; 11] = [
    "base",
    "format",
    "device",
    "space",
    "structures",
    "latest",
    "commit",
    "calls",
    "volume",
    "coffer",
    "scrub",
];

/// The code of each module, by its path such as `latest::queue`, without comments and unit tests.
type Sources = BTreeMap<String, String>;

fn read(folder: &Path, prefix: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_stem().unwrap().to_str().unwrap());
        if path.is_dir() {
            read(&path, &format!("{name}::"), sources);
        } else if !prefix.is_empty() {
            let text = fs::read_to_string(path).unwrap();
            let lines = text
                .split("#[cfg(test)]\nmod tests")
                .next()
                .unwrap()
                .lines();
            let code: Vec<_> = lines.map(|line| line.split("//").next().unwrap()).collect();
            sources.insert(name, code.join("\n"));
        }
    }
}

fn sources() -> Sources {
    let mut sources = Sources::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        "",
        &mut sources,
    );
    sources
}

/// The names that follow `root::` in `code`, also in braces.
fn named_after(root: &str, code: &str) -> BTreeSet<String> {
    let path = Regex::new(&format!(r"\b{root}::(\w+|\{{[^;]*\}})")).unwrap();
    let (inner, word) = (
        Regex::new(r"::(\{[^{}]*\}|\w+)").unwrap(),
        Regex::new(r"\w+").unwrap(),
    );
    let mut names = BTreeSet::new();
    for found in path.captures_iter(code) {
        let heads = inner.replace_all(&found[1], "");
        names.extend(word.find_iter(&heads).map(|name| name.as_str().to_owned()));
    }
    names
}

fn wrong_ways(sources: &Sources) -> Vec<String> {
    let mut wrong = Vec::new();
    for (module, code) in sources {
        let layer = module.split("::").next().unwrap();
        let height = LAYERS.iter().position(|&known| known == layer);
        assert!(
            height.is_some() || layer == "host",
            "{module} is in no layer"
        );
        let allowed = &LAYERS[..=height.unwrap_or(0)];
        let used = named_after("crate", code).into_iter();
        let refused = used.filter(|used| used != layer && !allowed.contains(&used.as_str()));
        wrong.extend(refused.map(|used| format!("{module} uses {used}")));
        if named_after("super", code).contains("super") {
            wrong.push(format!("{module} climbs out of its folder"));
        }
    }
    wrong
}

/// The modules that are in a circle within their folder, or lead to one. A name that is no
/// neighbour's comes from the folder's `mod.rs`, which uses them all.
fn in_circles(sources: &Sources) -> Vec<String> {
    let neighbours = |module: &str, code: &str| -> BTreeSet<String> {
        let folder = module.rsplit_once("::").unwrap().0;
        let mut names = named_after("super", code);
        names.extend(named_after(&format!("crate::{folder}"), code));
        let path = |name: &str| format!("{folder}::{name}");
        if module.ends_with("::mod") {
            return sources
                .keys()
                .filter(|other| other.starts_with(&path("")) && *other != module)
                .cloned()
                .collect();
        }
        let resolve = |name: String| {
            [path(&name), path(&format!("{name}::mod")), path("mod")]
                .into_iter()
                .find(|module| sources.contains_key(module))
        };
        names.into_iter().filter_map(resolve).collect()
    };
    let mut left: BTreeMap<_, _> = sources
        .iter()
        .map(|(module, code)| (module.clone(), neighbours(module, code)))
        .collect();
    while let Some(leaf) = left
        .iter()
        .find(|(_, used)| used.iter().all(|used| !left.contains_key(used)))
    {
        left.remove(&leaf.0.clone());
    }
    left.into_keys().collect()
}

#[test]
fn a_layer_uses_only_those_below_it() {
    assert_eq!(wrong_ways(&sources()), [""; 0]);
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    assert_eq!(in_circles(&sources()), [""; 0]);
}

#[test]
fn a_planted_import_is_found() {
    let with = |module: &str, line: &str| {
        let mut sources = sources();
        sources.get_mut(module).unwrap().push_str(line);
        sources
    };
    for line in [
        "use crate::commit::Committer;",
        "use crate::{base::{Ino, Page}, commit};",
        "crate::commit::recovery::open()",
    ] {
        assert_eq!(
            wrong_ways(&with("latest::queue", line)),
            ["latest::queue uses commit"]
        );
    }
    assert_eq!(
        wrong_ways(&with("space::bits", "use crate::Volume;")),
        ["space::bits uses Volume"]
    );
    for line in [
        "use super::view::Latest;",
        "use super::Latest;",
        "use crate::latest::Latest;",
    ] {
        assert!(in_circles(&with("latest::queue", line)).contains(&"latest::queue".into()));
    }
}

/// The explorer leaves barriers out by name, so two with one name would hide each other.
#[test]
fn each_barrier_is_named_in_one_place() {
    let layers = sources()
        .into_iter()
        .filter(|(module, _)| !module.starts_with("host::"));
    let code: String = layers.map(|(_, code)| code).collect();
    let names = Flush::ALL.iter().map(|name| format!("Flush::{name:?}"));
    let names = names.chain(Drain::ALL.iter().map(|name| format!("Drain::{name:?}")));
    for name in names.chain(Fence::ALL.iter().map(|name| format!("Fence::{name:?}"))) {
        let uses = Regex::new(&format!(r"\b{name}\b"))
            .unwrap()
            .find_iter(&code)
            .count();
        assert_eq!(uses, 1, "{name}");
    }
    assert!(!Regex::new("(Flush|Drain|Fence)::Outside")
        .unwrap()
        .is_match(&code));
}
