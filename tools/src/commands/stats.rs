// SPDX-License-Identifier: GPL-2.0

//! `pmfs stats`

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{bail, Context as _, Result};
use serde_json::{json, Value};

use crate::output::{self, shown};
use crate::{offline, parse};

const MODULES: [&str; 2] = ["pmfs_rs", "vfs_bypass"];
/// The counters that say how things stand now. The others only ever rise.
const LEVELS: [&str; 1] = ["queue_depth"];
/// The columns at which a table is folded.
const WIDTH: usize = 100;

/// Show the live counters of both modules
#[derive(clap::Args)]
#[command(after_help = "\
As with iostat, the first report gives totals, and each later one rates per second since the last.

Examples:
  pmfs stats               The totals so far
  pmfs stats 1             A report every second
  pmfs stats --json 0.5 4  Four reports, each a line of JSON")]
pub struct Stats {
    /// The time between reports, such as 2 or 500ms [default: one report]
    #[arg(value_parser = parse::interval)]
    interval: Option<Duration>,
    /// How many reports [default: no end]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Where debugfs is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/kernel/debug")]
    debugfs: PathBuf,
}

/// Counters in the order that their module gives them.
type Counters = Vec<(String, u64)>;

/// The counters of each source: a module, or one of its mounts.
struct Sample {
    taken: Instant,
    sources: BTreeMap<String, Counters>,
}

fn read_counters(dir: &Path) -> Option<Counters> {
    let text = fs::read_to_string(dir.join("counters")).ok()?;
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    let counters =
        pairs.filter_map(|(name, value)| Some((name.into(), value.trim().parse().ok()?)));
    Some(counters.collect())
}

impl Sample {
    fn take(debugfs: &Path) -> Result<Self> {
        let (mut sources, mut any_module) = (BTreeMap::new(), false);
        for module in MODULES {
            let dir = debugfs.join(module);
            let mounts = match fs::read_dir(&dir) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                listed => listed.with_context(|| {
                    let cause = "it takes root, and a kernel that is not locked down";
                    format!("cannot read {} ({cause})", shown(&dir))
                })?,
            };
            any_module = true;
            sources.extend(read_counters(&dir).map(|counters| (module.into(), counters)));
            for mount in mounts.flatten() {
                let name = format!("{module}/{}", shown(mount.file_name().as_ref()));
                sources.extend(read_counters(&mount.path()).map(|counters| (name, counters)));
            }
        }
        match fs::read_dir(debugfs).map(|mut entries| entries.next()) {
            _ if any_module => {}
            Ok(Some(_)) => {
                bail!("neither module is loaded; 'modprobe -a pmfs_rs vfs_bypass' loads them")
            }
            _ => bail!(
                "debugfs is not mounted; run 'mount -t debugfs none {}'",
                shown(debugfs)
            ),
        }
        let taken = Instant::now();
        Ok(Self { taken, sources })
    }

    /// How fast a counter has risen since `last`, per second. A level has no rate.
    fn rate(
        &self,
        last: Option<&Self>,
        source: &str,
        (name, value): &(String, u64),
    ) -> Option<f64> {
        let last = last.filter(|_| !LEVELS.contains(&name.as_str()))?;
        let mut earlier = last.sources.get(source).into_iter().flatten();
        let before = earlier
            .find(|(other, _)| other == name)
            .map_or(0, |(_, value)| *value);
        // A new mount counts from zero again.
        let risen = value.checked_sub(before).unwrap_or(*value);
        Some(risen as f64 / (self.taken - last.taken).as_secs_f64())
    }

    fn to_json(&self, last: Option<&Self>) -> Value {
        let sources = self.sources.iter().map(|(source, counters)| {
            let rate = |counter| Some(self.rate(last, source, counter)?).map(|r| (&counter.0, r));
            let rates = last.map(|_| Value::from_iter(counters.iter().filter_map(rate)));
            (
                source,
                json!({"totals": Value::from_iter(counters.clone()), "per_second": rates}),
            )
        });
        json!({"time": output::time(offline::now()), "sources": Value::from_iter(sources)})
    }

    /// Each source, then rows of names over rows of numbers.
    fn to_text(&self, last: Option<&Self>) -> String {
        let mut lines = Vec::new();
        for (source, counters) in &self.sources {
            lines.push(source.clone());
            let mut rows = [String::new(), String::new()];
            for counter in counters {
                let cells = match self.rate(last, source, counter) {
                    Some(rate) => [format!("{}/s", counter.0), format!("{rate:.1}")],
                    None => [counter.0.clone(), counter.1.to_string()],
                };
                let width = 2 + cells[0].len().max(cells[1].len());
                if rows[0].len() + width > WIDTH {
                    lines.extend(std::mem::take(&mut rows));
                }
                for (row, cell) in rows.iter_mut().zip(cells) {
                    *row += &format!("{cell:>width$}");
                }
            }
            lines.extend(rows);
        }
        if lines.is_empty() {
            lines.push("no pmfs_rs file system is mounted".into());
        }
        lines.join("\n") + "\n"
    }
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let reports = self.interval.map_or(1, |_| self.count.unwrap_or(u64::MAX));
        let mut last = None;
        for _ in 0..reports {
            if let Some(interval) = self.interval.filter(|_| last.is_some()) {
                std::thread::sleep(interval);
            }
            let sample = Sample::take(&self.debugfs)?;
            match self.json {
                true => output::print_json(&sample.to_json(last.as_ref()))?,
                false => writeln!(std::io::stdout(), "{}", sample.to_text(last.as_ref()))?,
            }
            last = Some(sample);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_become_rates_and_levels_stay_levels() {
        let start = Instant::now();
        let sample = |seconds, fences, depth| Sample {
            taken: start + Duration::from_secs(seconds),
            sources: [(
                "m".into(),
                vec![("fences".into(), fences), ("queue_depth".into(), depth)],
            )]
            .into(),
        };
        let (first, second, remounted) = (sample(0, 10, 1), sample(2, 15, 7), sample(4, 8, 0));
        assert_eq!(
            first.to_text(None),
            "m\n  fences  queue_depth\n      10            1\n"
        );
        assert_eq!(
            second.to_text(Some(&first)),
            "m\n  fences/s  queue_depth\n       2.5            7\n"
        );
        let json = remounted.to_json(Some(&second));
        assert_eq!(json["sources"]["m"]["per_second"], json!({"fences": 4.0}));
    }
}
