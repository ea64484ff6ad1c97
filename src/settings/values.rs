//! Reads single values, the same in a flag, a variable and a file.

use std::time::Duration;

pub type Parser<T> = fn(&str) -> Result<T, &'static str>;

pub fn jobs(text: &str) -> Result<usize, &'static str> {
    let count = text.trim().parse().ok().filter(|count| (1..=100_000).contains(count));
    count.ok_or("expected a whole number from 1 to 100000")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let count = text.trim().parse().ok().filter(|count| (1..=86_400).contains(count));
    count.map(Duration::from_secs).ok_or("expected a whole number of seconds from 1 to 86400")
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if bytes >= 1 << 20 => Ok(bytes),
        Ok(_) => Err("that is less than 1 MiB; give a unit, as in 16G"),
        Err(_) => Err("expected a size such as 512M, 1.5G or 16GiB"),
    }
}

pub fn size_or_zero(text: &str) -> Result<u64, &'static str> {
    if text.trim() == "0" { Ok(0) } else { size(text) }
}

pub fn size_or_off(text: &str) -> Result<Option<u64>, &'static str> {
    if text.trim().eq_ignore_ascii_case("off") { Ok(None) } else { size_or_zero(text).map(Some) }
}

/// Each unit of an age, in seconds. A bare `m` is none: it could be minutes or months.
const UNITS: [(&str, &str, u64); 5] = [
    ("w", "week", 7 * 86_400),
    ("d", "day", 86_400),
    ("h", "hour", 3600),
    ("min", "minute", 60),
    ("s", "second", 1),
];

pub fn age(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let is_it = |(short, long, _): &&(&str, &str, u64)| {
        unit == *short || unit.strip_suffix('s').unwrap_or(unit) == *long
    };
    let step = UNITS.iter().find(is_it).map(|(.., step)| *step).or((text == "0").then_some(0));
    let seconds = number.trim().parse::<f64>().ok().zip(step).map(|(n, step)| n * step as f64);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected an age such as 90min, 12h, 30d or 2w")
}

/// `age` in the largest unit, up to days, of which it is a whole number.
pub fn spell_age(age: Duration) -> String {
    let whole = UNITS[1..].iter().find(|(.., step)| age.as_secs().is_multiple_of(*step));
    whole.map_or_else(String::new, |(unit, _, step)| format!("{}{unit}", age.as_secs() / step))
}

pub fn truth(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false, or 1 or 0"),
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("expected a name, `=` and a value"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_units() {
        for text in ["1.5G", "1536m", "1.5 GiB", "1536MB", "1610612736"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["8", "0", "", "-1G", "lots", "99999999999999999999G"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_age_needs_a_unit_that_cannot_be_mistaken() {
        for text in ["36h", "1.5d", " 1.5 Days", "2160min", "129600 seconds"] {
            assert_eq!(age(text).map(spell_age), Ok("36h".to_owned()), "{text}");
        }
        assert_eq!(age("0"), Ok(Duration::ZERO));
        for text in ["30", "3m", "", "d", "-1d", "1e400d", "1d 2h", "é"] {
            assert!(age(text).is_err(), "{text}");
        }
    }
}
