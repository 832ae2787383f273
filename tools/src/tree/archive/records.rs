// SPDX-License-Identifier: GPL-2.0

//! The extended records of the pax format: `LENGTH KEY=VALUE\n`, where a value may hold any byte.

use std::str::FromStr;

use anyhow::{Context as _, Result};
use pmfs_core::Time;

use crate::output::Escaped;

/// Keys and values in the order of the stream. A later one overrides an earlier.
#[derive(Clone, Default)]
pub struct Records(pub Vec<(Vec<u8>, Vec<u8>)>);

pub fn number<T: FromStr>(text: &[u8]) -> Result<T> {
    let parsed = std::str::from_utf8(text)
        .ok()
        .and_then(|it| it.parse().ok());
    parsed.with_context(|| format!("'{}' is not a number that fits", Escaped(text)))
}

pub fn split_at_first(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// Seconds since 1970, with a sign and a fraction.
fn time(text: &[u8]) -> Result<Time> {
    const NANOS: i128 = 1_000_000_000;
    let (whole, fraction) = split_at_first(text, b'.').unwrap_or((text, b""));
    let digits: Vec<u8> = fraction.iter().chain(&[b'0'; 9]).take(9).copied().collect();
    let nanos: i128 = number(&[whole, &digits].concat())?;
    Ok(Time {
        secs: nanos.div_euclid(NANOS).try_into()?,
        nanos: nanos.rem_euclid(NANOS) as u32,
    })
}

impl Records {
    pub fn add(&mut self, mut bytes: &[u8]) -> Result<()> {
        while bytes.first().is_some_and(|&byte| byte != 0) {
            let mut split = || {
                let (digits, _) = split_at_first(bytes, b' ')?;
                let (record, rest) = bytes.split_at_checked(number(digits).ok()?)?;
                bytes = rest;
                split_at_first(record.get(digits.len() + 1..)?.strip_suffix(b"\n")?, b'=')
            };
            let (key, value) = split().context("an extended header is malformed")?;
            self.0.push((key.into(), value.into()));
        }
        Ok(())
    }

    /// An empty value stands for none.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.0.iter().rfind(|it| it.0 == key.as_bytes())?;
        Some(&value[..]).filter(|value| !value.is_empty())
    }

    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        self.get(key)
            .map(number)
            .transpose()
            .context(key.to_owned())
    }

    pub fn time(&self, key: &str) -> Result<Option<Time>> {
        self.get(key).map(time).transpose().context(key.to_owned())
    }

    /// The rest of each key that starts with `prefix`, and its value.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let records = self.0.iter();
        records.filter_map(|(key, value)| Some((key.strip_prefix(prefix.as_bytes())?, &value[..])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_before_1970_counts_its_fraction_backwards() {
        let parts = |text: &str| time(text.as_bytes()).ok().map(|it| (it.secs, it.nanos));
        assert_eq!(parts("-1.25"), Some((-2, 750_000_000)));
        assert_eq!(parts("-0.5"), Some((-1, 500_000_000)));
        assert_eq!(parts("7.1234567891"), Some((7, 123_456_789)));
        assert_eq!(parts("1e3"), None);
    }

    #[test]
    fn a_record_is_as_long_as_it_says() {
        let mut records = Records::default();
        records.add(b"9 a=1\n=2\n6 b=3\n").unwrap();
        assert_eq!(records.get("a"), Some(&b"1\n=2"[..]));
        for wrong in ["0 a=1\n", "7 a=1\n", "5 a=1\n", "5 ab\n", "x"] {
            assert!(records.add(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
