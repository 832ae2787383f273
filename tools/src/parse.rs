// SPDX-License-Identifier: GPL-2.0

//! Values as people type them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use pmfs_core::format::layout::{pool_pages, PAGE};
use pmfs_core::format::superblock::MAX_LABEL;
use uuid::Uuid;

use crate::output;

type Parsed<T> = Result<T, String>;

/// Splits `text` after its number, which it multiplies by what `scale` makes of the rest.
fn scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u128> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mantissa: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(mantissa.checked_mul(scale(unit.trim())?.into())? / divisor)
}

/// A number of bytes. As in coreutils, `G` and `GiB` are powers of 1024, and `GB` of 1000.
pub fn size(text: &str) -> Parsed<u64> {
    let scale = |unit: &str| {
        if matches!(unit, "" | "b") {
            return (!text.contains('.')).then_some(1);
        }
        let (prefix, rest) = unit.split_at_checked(1)?;
        let power = "kmgtpe".find(prefix)? as u32 + 1;
        match rest {
            "" | "i" | "ib" => Some(1024u64.pow(power)),
            "b" => Some(1000u64.pow(power)),
            _ => None,
        }
    };
    let bytes = scaled(text, scale).ok_or("expected a size such as 512M, 1.5G or 4GiB")?;
    bytes.try_into().map_err(|_| "the size is too large".into())
}

/// A length of time, in seconds unless it has a unit.
pub fn interval(text: &str) -> Parsed<Duration> {
    let scale = |unit: &str| match unit {
        "ms" => Some(1),
        "" | "s" => Some(1000),
        "m" | "min" => Some(60_000),
        _ => None,
    };
    let millis = scaled(text, scale).and_then(|millis| u32::try_from(millis).ok());
    let millis = millis.filter(|&millis| millis > 0);
    let millis = millis.ok_or("expected a time above zero, such as 2, 0.5 or 500ms")?;
    Ok(Duration::from_millis(millis.into()))
}

/// The space that only root may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserve {
    Millionths(u64),
    Bytes(u64),
}

impl Reserve {
    const WHOLE: u64 = 1_000_000;

    /// The roundest share that keeps `reserved` pages in a file system of `pages`, so that it means
    /// the same in one of another size.
    pub fn share(reserved: u64, pages: u64) -> Self {
        let pool = pool_pages(pages);
        let least = (reserved * Self::WHOLE).div_ceil(pool);
        let rounded = [10_000, 5000, 1000, 100, 10].map(|step| least.next_multiple_of(step));
        let fits = |share: &u64| pool * share / Self::WHOLE == reserved;
        let share = rounded.into_iter().find(fits).unwrap_or(least);
        Self::Millionths(share.min(Self::WHOLE / 2))
    }

    /// The fewest pages of a pool that can keep it.
    pub fn least_pool(self) -> u64 {
        match self {
            Self::Millionths(_) => 0,
            Self::Bytes(bytes) => 2 * bytes.div_ceil(PAGE),
        }
    }

    /// The reserved pages of a file system of `pages`.
    pub fn pages(self, pages: u64) -> anyhow::Result<u64> {
        let pool = pool_pages(pages);
        let reserved = match self {
            Self::Millionths(share) => pool.saturating_mul(share) / Self::WHOLE,
            Self::Bytes(bytes) => bytes.div_ceil(PAGE),
        };
        let most = output::size(pool / 2 * PAGE);
        anyhow::ensure!(
            reserved <= pool / 2,
            "at most half of the space, {most}, can be kept for root"
        );
        Ok(reserved)
    }
}

/// A percentage, with or without its sign, or a size with a unit.
pub fn reserve(text: &str) -> Parsed<Reserve> {
    match scaled(text, |unit| {
        matches!(unit, "" | "%").then_some(Reserve::WHOLE / 100)
    }) {
        Some(share) if share <= (Reserve::WHOLE / 2).into() => {
            Ok(Reserve::Millionths(share as u64))
        }
        Some(_) => Err("at most 50% can be kept for root".into()),
        None => size(text)
            .map(Reserve::Bytes)
            .map_err(|_| "expected a percentage such as 5 or 0.5%, or a size such as 1G".into()),
    }
}

pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // The kernel never cuts short a request of up to 256 bytes.
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

pub fn asks_for_random(uuid: &str) -> bool {
    let word = uuid.trim().to_ascii_lowercase();
    matches!(&word[..], "random" | "generate" | "time")
}

/// A UUID in any of its usual forms, or one of the words that tune2fs takes.
pub fn uuid(text: &str) -> Parsed<Uuid> {
    match text.trim().to_ascii_lowercase().as_str() {
        _ if asks_for_random(text) => {
            let bytes = random().map_err(|error| format!("no random numbers: {error}"))?;
            Ok(uuid::Builder::from_random_bytes(bytes).into_uuid())
        }
        "clear" | "null" | "nil" => Ok(Uuid::nil()),
        text => {
            let bare = text.strip_prefix("uuid=").unwrap_or(text).trim_matches('"');
            Uuid::try_parse(bare).map_err(|_| {
                "expected 'random', 'clear', or 32 hex digits such as \
                 c1b9d5a2-f162-41cf-9ece-0020afc76f16"
                    .into()
            })
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Label(pub Vec<u8>);

/// Any bytes that fit. A longer label is refused, since a cut one would not match fstab.
pub fn label() -> impl TypedValueParser<Value = Label> {
    OsStringValueParser::new().try_map(|label: OsString| match label.len() {
        ..=MAX_LABEL => Ok(Label(label.into_vec())),
        len => Err(format!(
            "the label has {len} bytes, and the limit is {MAX_LABEL}"
        )),
    })
}

/// Whether a list of features turns quotas on or off.
#[derive(Clone, Copy)]
pub struct QuotaFeature(pub Option<bool>);

pub fn quota_feature(text: &str) -> Result<QuotaFeature, &'static str> {
    text.split(',')
        .try_fold(QuotaFeature(None), |so_far, feature| match feature {
            "quota" => Ok(QuotaFeature(Some(true))),
            "^quota" => Ok(QuotaFeature(Some(false))),
            "project" => Ok(so_far),
            _ => Err("pmfs_rs has no features to turn on or off but quota"),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in [
            "4G",
            "4g",
            "4GiB",
            "4gib",
            "4Gi",
            " 4 GiB ",
            "4096M",
            "4.0G",
            "4294967296",
        ] {
            assert_eq!(size(text), Ok(4 << 30), "{text}");
        }
        assert_eq!(size("4GB"), Ok(4_000_000_000));
        assert_eq!(size("1.5k"), Ok(1536));
        assert_eq!(size(".5T"), Ok(1 << 39));
        assert_eq!(size("100B"), Ok(100));
    }

    #[test]
    fn an_unclear_size_is_refused() {
        let digits = "9".repeat(50);
        for text in [
            "", "G", "-1G", "+1G", "1,5G", "1.5", "1.2.3G", "4X", "4é", "1e3", "16E", &digits,
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_reserve_is_a_share_or_a_size() {
        assert_eq!(reserve("5"), Ok(Reserve::Millionths(50_000)));
        assert_eq!(reserve("0.5 %"), Ok(Reserve::Millionths(5000)));
        assert_eq!(reserve("2m"), Ok(Reserve::Bytes(2 << 20)));
        assert!(reserve("51").is_err() && reserve("-1").is_err());
        assert_eq!(Reserve::Millionths(50_000).pages(1512).unwrap(), 50);
        assert!(Reserve::Bytes(501 * PAGE).pages(1512).is_err());
    }

    #[test]
    fn a_uuid_is_read_in_every_usual_form() {
        let right = Uuid::from_u128(0xc1b9d5a2_f162_41cf_9ece_0020afc76f16);
        for text in [
            "c1b9d5a2-f162-41cf-9ece-0020afc76f16\r\n",
            "C1B9D5A2F16241CF9ECE0020AFC76F16",
            "{C1B9D5A2-F162-41CF-9ECE-0020AFC76F16}",
            "urn:uuid:c1b9d5a2-f162-41cf-9ece-0020afc76f16",
            "UUID=\"c1b9d5a2-f162-41cf-9ece-0020afc76f16\"",
        ] {
            assert_eq!(uuid(text), Ok(right), "{text}");
        }
        assert_ne!(uuid("random"), uuid("random"));
        assert!(uuid("c1b9d5a2").is_err());
    }

    #[test]
    fn an_interval_is_above_zero() {
        assert_eq!(interval("0.5"), interval("500ms"));
        assert_eq!(interval("2"), Ok(Duration::from_secs(2)));
        assert!(interval("0").is_err());
    }
}
