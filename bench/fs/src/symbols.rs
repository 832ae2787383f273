// SPDX-License-Identifier: GPL-2.0

//! Names for the addresses of the kernel, its modules, and the library of `pmfs run`.

use anyhow::{ensure, Result};
use std::process::Command;

pub struct Symbols {
    /// Each function's address, and the rest of its line in kallsyms, by address.
    functions: Vec<(u64, String)>,
}

/// Drops the generic arguments, which are the same throughout a module and fill the line.
fn without_generics(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for letter in name.replace("->", "to").chars() {
        let follows_name = short.ends_with(|last: char| last.is_alphanumeric() || last == ':');
        match letter {
            '<' if depth > 0 || follows_name => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => short.push(letter),
        }
    }
    short.replace("::::", "::").trim_end_matches(':').into()
}

/// The library's functions as lines of kallsyms, if this process has it.
fn of_library() -> Result<String> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mut areas = maps
        .lines()
        .filter(|line| line.ends_with("/libpmfs_preload.so"));
    let Some((first, last)) = areas.next().zip(areas.last()) else {
        return Ok(String::new());
    };
    let start = |area: &str| u64::from_str_radix(area.split('-').next().unwrap_or(area), 16);
    let (base, mut text) = (
        start(first)?,
        format!("{:x} t (user space)\t[user]\n", start(last)?),
    );
    let listed = Command::new("nm")
        .args(first.find('/').map(|at| &first[at..]))
        .output()?;
    for (address, rest) in String::from_utf8(listed.stdout)?
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        if let Ok(address) = u64::from_str_radix(address, 16) {
            text += &format!("{:x} {rest}\t[library]\n", base + address);
        }
    }
    Ok(text)
}

impl Symbols {
    pub fn of_running_kernel() -> Result<Self> {
        let text = std::fs::read_to_string("/proc/kallsyms")? + &of_library()?;
        let functions = text.lines().filter_map(|line| {
            let (address, rest) = line.split_once(' ')?;
            let name = rest.strip_prefix(['t', 'T', 'w', 'W'])?.trim_start();
            Some((u64::from_str_radix(address, 16).ok()?, name.into()))
        });
        let mut functions: Vec<_> = functions.filter(|&(address, _)| address != 0).collect();
        ensure!(
            functions
                .iter()
                .any(|&(address, _)| (address as i64).is_negative()),
            "/proc/kallsyms hides its addresses: run as root"
        );
        functions.sort_by_key(|&(address, _)| address);
        Ok(Self { functions })
    }

    /// Returns the number of the function at `address`, or None for user space.
    pub fn find(&self, address: u64) -> Option<usize> {
        let next = self
            .functions
            .partition_point(|&(start, _)| start <= address);
        next.checked_sub(1)
    }

    /// Returns the module of a function, and its demangled name.
    pub fn describe(&self, function: Option<usize>) -> (&str, String) {
        let Some(function) = function else {
            return ("user", "(user space)".into());
        };
        let line = &self.functions[function].1;
        let (name, module) = line.split_once('\t').unwrap_or((line, "kernel"));
        let name = format!("{:#}", rustc_demangle::demangle(name));
        (module.trim_matches(['[', ']']), without_generics(&name))
    }
}

#[test]
fn generic_arguments_are_dropped() {
    let name = "<a::Volume<b::Dax<c::D>, E> as F>::create::<fn() -> G>::{closure#0}";
    assert_eq!(
        without_generics(name),
        "<a::Volume as F>::create::{closure#0}"
    );
}
