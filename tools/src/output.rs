// SPDX-License-Identifier: GPL-2.0

//! How names, sizes, times and progress are shown.

use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, IsTerminal as _, StdoutLock, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use chrono::{DateTime, SecondsFormat};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pmfs_core::Time;
use serde_json::Value;

/// Whether a terminal would act on `c`, or would reorder the text around it.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A name, with `\xNN` for each byte that is not plain text.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    c if is_active(c) || c == '\\' => {
                        write!(f, "{}", c.to_string().as_bytes().escape_ascii())?;
                    }
                    c => f.write_char(c)?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// A path, fit for a message.
pub fn shown(path: &Path) -> String {
    Escaped(path.as_os_str().as_bytes()).to_string()
}

/// The file that a finding is about.
pub fn file_of(finding: &pmfs_check::Finding) -> String {
    match (&finding.path, finding.ino) {
        (Some(path), _) => Escaped(path).to_string(),
        (None, Some(ino)) => format!("inode {}, which has been deleted", ino.0),
        (None, None) => "the device".into(),
    }
}

/// Prints a line on standard error. A closed pipe there is no reason to stop.
pub fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "pmfs: {message}");
}

/// Keeps a full disk behind standard output from being blamed on the device.
pub const CANNOT_PRINT: &str = "cannot write the output";

pub type Stdout = BufWriter<StdoutLock<'static>>;

pub fn stdout() -> Stdout {
    BufWriter::new(io::stdout().lock())
}

/// Prints `value` on one line.
pub fn print_json(value: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{}", json_text(value))
}

/// `value` as text that is safe on a terminal: JSON itself escapes only the first 32 characters.
pub fn json_text(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        match is_active(c) {
            true => _ = write!(text, "\\u{:04x}", u32::from(c)),
            false => text.push(c),
        }
    }
    text
}

/// Sets `key` to a name. JSON holds only Unicode, so any other name is also given as `KEY_hex`.
pub fn put_name(object: &mut Value, key: &str, name: &[u8]) {
    object[key] = String::from_utf8_lossy(name).into();
    if std::str::from_utf8(name).is_err() {
        let hex = name.iter().fold(String::new(), |mut hex, byte| {
            _ = write!(hex, "{byte:02x}");
            hex
        });
        object[format!("{key}_hex")] = hex.into();
    }
}

/// Prints rows of a heading and a value, with the values in one column.
pub fn print_rows(rows: &[(&str, String)]) -> io::Result<()> {
    let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0) + 2;
    let mut out = stdout();
    for (heading, value) in rows {
        let line = format!("{:width$}{value}", format!("{heading}:"));
        writeln!(out, "{}", line.trim_end())?;
    }
    out.flush()
}

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// RFC 3339 in UTC, or `@SECONDS` beyond the calendar's reach.
pub fn time(time: Time) -> String {
    match DateTime::from_timestamp(time.secs, time.nanos) {
        Some(date) => date.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        None => format!("@{}", time.secs),
    }
}

pub fn seconds(secs: i64) -> String {
    time(Time { secs, nanos: 0 })
}

fn progress(template: &str, wanted: bool) -> ProgressBar {
    if !wanted || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    let bar = ProgressBar::new(0).with_style(style);
    bar.with_finish(ProgressFinish::AndClear)
}

/// A bar on standard error, if that is a terminal.
pub fn progress_bar(doing: &'static str, wanted: bool) -> ProgressBar {
    progress("{prefix} {wide_bar} {percent:>3}% {eta}", wanted).with_prefix(doing)
}

/// Counts bytes of which the total is not known, likewise.
pub fn progress_bytes(doing: &'static str, wanted: bool) -> ProgressBar {
    progress("{prefix} {spinner} {binary_bytes} {elapsed}", wanted).with_prefix(doing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_letters_and_lose_their_power() {
        let name = ["é 日\x1b[2J\n\\\u{9b}\u{202e}".as_bytes(), b"\xff"].concat();
        let escaped = Escaped(&name).to_string();
        assert_eq!(escaped, r"é 日\x1b[2J\n\\\xc2\x9b\xe2\x80\xae\xff");
    }

    #[test]
    fn json_loses_no_byte_of_a_name() {
        let mut object = serde_json::json!({});
        put_name(&mut object, "name", b"\x7f\xff");
        let text = json_text(&object);
        assert_eq!(text, "{\"name\":\"\\u007f\u{fffd}\",\"name_hex\":\"7fff\"}");
    }

    #[test]
    fn every_time_can_be_shown() {
        assert_eq!(seconds(-1), "1969-12-31T23:59:59Z");
        assert_eq!(seconds(i64::MAX), format!("@{}", i64::MAX));
    }
}
