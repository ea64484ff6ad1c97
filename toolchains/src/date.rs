//! The two ways in which Debian writes a moment: in a `Release` file, and in a snapshot's address.

use std::fmt;

use jiff::civil::{self, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::{SignedDuration, Timestamp};

/// A day in seconds.
pub const DAY: i64 = 86_400;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const ISO: &str = "%Y-%m-%dT%H:%M:%SZ";

/// Seconds since 1970. It displays as `2026-10-30T08:08:01Z`. jiff's `Timestamp` ends before
/// 9999-12-31, which a `Valid-Until` may name to mean never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub i64);

impl Date {
    pub fn now() -> Self {
        Self(Timestamp::now().as_second())
    }

    /// Reads `Fri, 30 Oct 2026 08:08:01 UTC`. Some repositories omit the zone or a leading zero.
    pub fn from_release(text: &str) -> Option<Self> {
        let text = text.rsplit(',').next()?.trim();
        let (local, length) = BrokenDownTime::parse_prefix("%d %b %Y %H:%M:%S", text).ok()?;
        let zone = match text[length..].split_whitespace().next() {
            None | Some("UTC" | "GMT" | "Z") => 0,
            Some(offset) => i64::from(offset.parse::<i16>().ok()?),
        };
        Some(Self(Self::of(local.to_datetime().ok()?)?.0 - zone / 100 * 3600 - zone % 100 * 60))
    }

    /// Reads what `Display` writes.
    pub fn from_iso(text: &str) -> Option<Self> {
        Self::of(DateTime::strptime(ISO, text).ok()?)
    }

    /// `20261030T080801Z`.
    pub fn compact(self) -> String {
        self.to_string().replace(['-', ':'], "")
    }

    fn of(utc: DateTime) -> Option<Self> {
        (utc >= EPOCH).then(|| Self(utc.duration_since(EPOCH).as_secs()))
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        EPOCH.saturating_add(SignedDuration::from_secs(self.0)).strftime(ISO).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_read_and_written() {
        for text in [
            "Thu, 29 Feb 2024 12:30:05 UTC",
            "Thu, 29 Feb 2024 11:00:05 -0130",
            "Thu, 29 Feb 2024  9:30:05 -0300",
            "Thu, 29 Feb 2024 12:30:05 +0000 (UTC)",
            "Thu, 29 Feb 2024 12:30:05 +00",
            "29 feb 2024 12:30:05",
        ] {
            assert_eq!(Date::from_release(text), Some(Date(1_709_209_805)), "{text}");
        }
        let never = Date::from_release("Fri, 31 Dec 9999 23:59:59 UTC").unwrap();
        assert_eq!(never.to_string(), "9999-12-31T23:59:59Z");
        assert_eq!(Date(1_709_209_805).compact(), "20240229T123005Z");
        assert_eq!(Date::from_release("yesterday"), None);
        for date in (0..60_000).step_by(7).map(|day| Date(day * DAY + day)) {
            assert_eq!(Date::from_iso(&date.to_string()), Some(date));
        }
    }
}
