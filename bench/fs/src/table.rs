// SPDX-License-Identifier: GPL-2.0

//! The results as Markdown tables.

use crate::counters::INTERRUPTS;
use crate::model;
use crate::record::{Clock, Latency, Record, Results, Sample, Set, COFFER, LIMIT, SUBJECT};
use crate::rows::threads::{series, TEAMS};
use crate::rows::{self, Row};
use bench_tally::{FENCES, FLUSHES, STREAMED, SYSTEM_CALLS};

const CACHE_LINE_BYTES: f64 = 64.0;

/// A heading, and what stands below it for a row.
struct Column<'a>(String, Box<Cell<'a>>);

type Cell<'a> = dyn Fn(&Row) -> Option<String> + 'a;

impl<'a> Column<'a> {
    fn new(heading: &str, cell: impl Fn(&Row) -> Option<String> + 'a) -> Self {
        Self(heading.into(), Box::new(cell))
    }
}

/// Rounds a number, and puts commas between the thousands.
fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// Prints the rows and the columns that have something in them.
fn print_table(title: &str, mut columns: Vec<Column>) {
    columns.retain(|column| rows::listed().any(|row| column.1(row).is_some()));
    if columns.is_empty() {
        return;
    }
    let headings = columns.iter().map(|column| column.0.clone());
    let mut lines = vec![Vec::from_iter(
        ["operation".into()].into_iter().chain(headings),
    )];
    for row in rows::listed() {
        let cells: Vec<_> = columns.iter().map(|column| column.1(row)).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(Option::unwrap_or_default);
            lines.push([row.title.into()].into_iter().chain(cells).collect());
        }
    }
    print_lines(title, 1, lines);
}

/// Prints a line of headings and those below it. The first `labels` columns hold words.
fn print_lines(title: &str, labels: usize, mut lines: Vec<Vec<String>>) {
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].len())
            .fold(3, usize::max)
    };
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, &width)| match column < labels {
            true => "-".repeat(width),
            false => "-".repeat(width - 1) + ":",
        });
    lines.insert(1, rule.collect());
    println!("### {title}\n");
    for line in lines {
        print!("|");
        for (column, (cell, width)) in line.iter().zip(&widths).enumerate() {
            match column < labels {
                true => print!(" {cell:width$} |"),
                false => print!(" {cell:>width$} |"),
            }
        }
        println!();
    }
    println!();
}

/// Prints a line for each call and system, and a column for each team of threads.
fn print_threads(title: &str, set: &Set, figure: fn(&Sample) -> u64) {
    let teams = TEAMS.iter().map(|team| match team.shared {
        true => format!("shared {}", team.threads),
        false => format!("private {}", team.threads),
    });
    let labels = ["operation", "system"].map(String::from);
    let mut lines = vec![Vec::from_iter(labels.into_iter().chain(teams))];
    for rows in series() {
        let mut call = rows[0].title;
        for system in set.systems() {
            let median = |row: &Row| set.get(system, row.name)?.median(|it| Some(figure(it)));
            let cells: Vec<_> = rows.iter().map(median).collect();
            if cells.iter().any(Option::is_some) {
                let labels = [std::mem::take(&mut call), system].map(String::from);
                let cells = cells.iter().map(|it| it.map(grouped).unwrap_or_default());
                lines.push(labels.into_iter().chain(cells).collect());
            }
        }
    }
    if lines.len() > 1 {
        print_lines(title, 2, lines);
    }
}

fn by_system<'a>(
    set: &'a Set,
    cell: impl Fn(&Record) -> Option<String> + Copy + 'a,
) -> Vec<Column<'a>> {
    let column = |system: &'a str| Column::new(system, move |row| cell(set.get(system, row.name)?));
    set.systems().into_iter().map(column).collect()
}

fn medians<'a>(set: &'a Set, figure: fn(&Sample) -> Option<u64>) -> Vec<Column<'a>> {
    by_system(set, move |record| record.median(figure).map(grouped))
}

fn totals<'a>(set: &'a Set) -> Vec<Column<'a>> {
    let gain = |row: &Row| set.gain(SUBJECT, row.name);
    let mut columns = medians(set, |sample| Some(sample.total));
    columns.push(Column::new("times fewer", move |row| {
        Some(format!("{:.2}", gain(row)?))
    }));
    columns
}

fn callers<'a>(set: &'a Set) -> Vec<Column<'a>> {
    let caller = |system, row: &Row| set.get(system, row.name)?.median(|it| Some(it.caller));
    let ratio = move |row: &Row| Some(caller(SUBJECT, row)? / caller(LIMIT, row)?);
    let mut columns = medians(set, |sample| Some(sample.caller));
    columns.push(Column::new("share of total", move |row| {
        let share = caller(SUBJECT, row)? / set.total(SUBJECT, row.name)?;
        Some(format!("{:.0}%", 100.0 * share))
    }));
    columns.push(Column::new("times tmpfs", move |row| {
        Some(format!("{:.2}", ratio(row)?))
    }));
    columns
}

fn latencies<'a>(set: &'a Set, figure: fn(Latency) -> u64) -> Vec<Column<'a>> {
    let cell = move |system, row: &Row| set.latency(system, row.name, figure).map(grouped);
    let column = |system: &'a str| Column::new(system, move |row| cell(system, row));
    set.systems().into_iter().map(column).collect()
}

fn unprefixed(counter: &str) -> &str {
    counter
        .trim_start_matches("caller_")
        .trim_start_matches("persister_")
}

/// Returns the rise of a counter for one operation, in the callers and the persister together.
fn counted(record: &Record, word: &str) -> Option<String> {
    let [_, each, _] = record.spread(|sample| {
        let counts = sample
            .counts
            .iter()
            .filter(|(name, _)| unprefixed(name) == word);
        let sum = counts.map(|(_, count)| *count).reduce(|a, b| a + b)?;
        Some(sum as f64 / sample.operations as f64)
    })?;
    Some(fraction(each))
}

fn fraction(number: f64) -> String {
    if number < 100.0 {
        format!("{number:.3}")
    } else {
        grouped(number)
    }
}

/// Returns a figure that comes from the emulator's counts, for each system.
fn tallied<'a>(set: &'a Set, figure: fn(&Sample) -> Option<f64>) -> Vec<Column<'a>> {
    by_system(set, move |record| Some(fraction(record.spread(figure)?[1])))
}

fn bytes_written(sample: &Sample) -> Option<f64> {
    Some(sample.each(STREAMED)? + CACHE_LINE_BYTES * sample.each(FLUSHES)?)
}

fn modelled<'a>(set: &'a Set) -> Vec<Column<'a>> {
    let mut columns = by_system(set, |record| {
        Some(grouped(record.spread(|it| model::time(it, 0.0))?[1]))
    });
    columns.extend(model::DELAYS.map(|delay| {
        Column::new(&format!("gain at +{delay} ns"), move |row| {
            let gain = set.gain_in(SUBJECT, row.name, |it| model::time(it, delay))?;
            Some(format!("{gain:.2}"))
        })
    }));
    columns
}

fn device_work<'a>(set: &'a Set) -> Vec<Column<'a>> {
    let column = |word| Column::new(word, move |row| counted(set.get(SUBJECT, row.name)?, word));
    ["flushes", "fences", "bytes_written"].map(column).into()
}

/// What the library gains over the kernel's path, and what it still asks of the kernel.
fn coffers<'a>(set: &'a Set) -> Vec<Column<'a>> {
    let gain = |row: &Row| Some(set.total(SUBJECT, row.name)? / set.total(COFFER, row.name)?);
    let each = |heading, system, counter: &'static str| {
        // The module's counters are left out where they did not rise, and the plugin's where it did not run.
        let absent = (counter != SYSTEM_CALLS).then_some(0.0);
        Column::new(heading, move |row| {
            gain(row)?;
            Some(fraction(
                set.get(system, row.name)?
                    .spread(|it| it.each(counter).or(absent))?[1],
            ))
        })
    };
    vec![
        Column::new("times fewer", move |row| Some(format!("{:.2}", gain(row)?))),
        each("system calls", COFFER, SYSTEM_CALLS),
        each("without the library", SUBJECT, SYSTEM_CALLS),
        each("calls served", COFFER, "coffer_served_calls"),
        each("loans", COFFER, "coffer_loans"),
    ]
}

fn wall_time(record: &Record) -> Option<String> {
    let spread = record.spread(|sample| Some(sample.elapsed as f64 / 1000.0))?;
    let digits = if spread[1] < 10.0 { 2 } else { 0 };
    let [least, median, most] = spread.map(|micros| format!("{micros:.digits$}"));
    Some(format!("{median} ({least}-{most})"))
}

pub fn print(results: &Results) {
    for set in results.sets() {
        let unit = match set.clock {
            Clock::Instructions => "guest instructions",
            Clock::Emulated => "emulated ns",
            Clock::Real => "ns",
        };
        let files = grouped(set.files.into());
        let table = |title: &str, columns| print_table(&format!("{title}, {files} files"), columns);
        let threads = |title: &str, figure| {
            print_threads(&format!("{title}, {unit}, {files} files"), &set, figure);
        };
        // Under emulation, only the wall time adds to what the instructions say.
        if set.clock != Clock::Emulated {
            table(&format!("All work, {unit}"), totals(&set));
            table(&format!("Calling thread, {unit}"), callers(&set));
            table(
                &format!("99.9th percentile latency, {unit}"),
                medians(&set, |it| it.p999),
            );
            threads("All work by threads", |it| it.total);
            table(&format!("A coffer against {SUBJECT}"), coffers(&set));
            table("Cache-line flushes", tallied(&set, |it| it.each(FLUSHES)));
            table("Fences", tallied(&set, |it| it.each(FENCES)));
            table("Bytes flushed or streamed", tallied(&set, bytes_written));
            table(
                &format!("Device work of {SUBJECT}, by its own counters"),
                device_work(&set),
            );
            table(
                "Device flushes",
                by_system(&set, |record| counted(record, INTERRUPTS)),
            );
        }
        if set.clock == Clock::Instructions {
            table("A model of time, not a measurement, ns", modelled(&set));
        }
        table(
            &format!("Median latency under load, {unit}"),
            latencies(&set, |it| it.median),
        );
        table(
            &format!("99th percentile latency under load, {unit}"),
            latencies(&set, |it| it.p99),
        );
        if set.clock != Clock::Instructions {
            threads("Wall time by threads", |it| it.elapsed);
            let unit = unit.replace("ns", "µs");
            table(
                &format!("Wall time, {unit}, median (least-most)"),
                by_system(&set, wall_time),
            );
        }
    }
}

#[test]
fn thousands_are_grouped() {
    let texts = [0.0, 999.4, 999.6, 123_456.0, 1_234_567.0].map(grouped);
    assert_eq!(texts, ["0", "999", "1,000", "123,456", "1,234,567"]);
}
