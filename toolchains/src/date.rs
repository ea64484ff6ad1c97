//! The two ways in which Debian writes a moment: in a `Release` file, and in a snapshot's address.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

/// A day in seconds.
pub const DAY: i64 = 86_400;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// Seconds since 1970. It displays as `2026-10-30T08:08:01Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub i64);

impl Date {
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64))
    }

    /// Reads `Fri, 30 Oct 2026 08:08:01 UTC`.
    pub fn from_release(text: &str) -> Option<Self> {
        let mut words = text.rsplit(',').next()?.split([' ', ':']).filter(|word| !word.is_empty());
        let day = words.next()?.parse().ok()?;
        let month = words
            .next()
            .and_then(|name| MONTHS.iter().position(|month| month.eq_ignore_ascii_case(name)))?;
        let mut number = || words.next()?.parse().ok();
        let local =
            Self::from_parts([number()?, month as u16 + 1, day, number()?, number()?, number()?])?;
        let zone = match words.next() {
            None | Some("UTC" | "GMT" | "Z") => 0,
            Some(offset) => i64::from(offset.parse::<i16>().ok()?),
        };
        Some(Self(local.0 - zone / 100 * 3600 - zone % 100 * 60))
    }

    /// Reads what `Display` writes.
    pub fn from_iso(text: &str) -> Option<Self> {
        let numbers = text.strip_suffix('Z')?.split(['-', 'T', ':']).map(|part| part.parse().ok());
        Self::from_parts(numbers.collect::<Option<Vec<u16>>>()?.try_into().ok()?)
    }

    /// `20261030T080801Z`.
    pub fn compact(self) -> String {
        self.to_string().replace(['-', ':'], "")
    }

    fn from_parts(parts: [u16; 6]) -> Option<Self> {
        let [year, month, day, hour, minute, second] = parts.map(i64::from);
        let valid =
            (1970..=9999).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day);
        (valid && hour < 24 && minute < 60 && second <= 60).then(|| {
            Self((days_before(year, month) + day - 1) * DAY + hour * 3600 + minute * 60 + second)
        })
    }
}

/// The days from 1970 to the first of this month. Years start in March here, so leap days come last.
fn days_before(year: i64, month: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (days, time) = (self.0.div_euclid(DAY), self.0.rem_euclid(DAY));
        let year =
            (1970 + days / 366..).find(|year| days_before(year + 1, 1) > days).unwrap_or(1970);
        let month = (1..=12).rfind(|&month| days_before(year, month) <= days).unwrap_or(1);
        let day = days - days_before(year, month) + 1;
        write!(
            f,
            "{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}Z",
            time / 3600,
            time / 60 % 60,
            time % 60
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_read_and_written() {
        assert_eq!(Date::from_release("Thu, 29 Feb 2024 12:30:05 UTC"), Some(Date(1_709_209_805)));
        assert_eq!(
            Date::from_release("Thu, 29 Feb 2024 11:00:05 -0130"),
            Some(Date(1_709_209_805))
        );
        assert_eq!(Date(1_709_209_805).compact(), "20240229T123005Z");
        assert_eq!(Date::from_release("yesterday"), None);
        for date in (0..60_000).step_by(7).map(|day| Date(day * DAY + day)) {
            assert_eq!(Date::from_iso(&date.to_string()), Some(date));
        }
    }
}
