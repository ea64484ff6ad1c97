//! Guesses the cause of a difference from the words that changed. A guess decides nothing.

use std::collections::BTreeSet;

use memchr::memmem;

use super::names;
use super::pairing::pair;
use super::report::Cause;

const TEMPORARY: [&str; 5] = ["tmpxft_", "/tmp/cc", "/tmp/tmp", "/tmp/comgr-", "/tmp/lto-llvm-"];
const UNIT_IDS: [&str; 7] = [
    "__hip_cuid_",
    "__hip_fatbin_",
    "__hip_gpubin_handle_",
    "_GLOBAL__N__",
    "_INTERNAL_",
    "__cudaRegisterLinkedBinary_",
    ".intern.",
];
/// `9` stands for any digit, and `A` for any letter.
const TIMES: [&str; 5] = ["99:99:99", "T99:99", "9999-99-99", "AAA 99 2999", "AAA  9 2999"];
/// In a binary, a shorter run of printable bytes is likely to be chance.
const MIN_STRING: usize = 6;
const MAX_EXAMINED: usize = 50;
const EXCERPT_BEFORE: usize = 60;
const EXCERPT_LENGTH: usize = 160;

/// The first line or string that each side has alone, if there is one, and the causes.
pub fn of_texts(sides: [&[u8]; 2]) -> (Option<[String; 2]>, BTreeSet<Cause>) {
    let is_text = sides.iter().all(|side| memchr::memchr(0, side).is_none());
    let [a, b] = sides.map(|side| strings(side, is_text));
    let pairing = pair([&a, &b], |string| *string);
    let [in_a, in_b] = &pairing.only;
    if in_a.is_empty() && in_b.is_empty() {
        let excerpts = pairing.reordered.map(|[a, b]| excerpts([a, b]));
        return (excerpts, [Cause::Ordering].into());
    }
    let changes: Vec<_> =
        in_a.iter().zip(in_b).take(MAX_EXAMINED).map(|(a, b)| [**a, **b]).collect();
    let causes = changes.iter().flat_map(|&change| of_change(change)).collect();
    let telling = changes.iter().find(|&&change| !of_change(change).is_empty());
    let first = [in_a, in_b].map(|only| only.first().map_or(&b""[..], |string| **string));
    (Some(excerpts(telling.copied().unwrap_or(first))), causes)
}

/// What the words in which two lines differ look like.
pub fn of_change([a, b]: [&[u8]; 2]) -> Vec<Cause> {
    let start = shared(a.iter(), b.iter());
    let end = shared(a[start..].iter().rev(), b[start..].iter().rev());
    let [in_a, in_b] = [a, b].map(|line| {
        let changed = start..line.len() - end;
        let is_break = |byte: &u8| byte.is_ascii_whitespace() || b"\"'=,;()<>".contains(byte);
        let from = line[..changed.start].iter().rposition(is_break).map_or(0, |at| at + 1);
        let to =
            line[changed.end..].iter().position(is_break).map_or(line.len(), |at| changed.end + at);
        let words = || line[from..to].split(is_break);
        let named = of_name(&String::from_utf8_lossy(&line[from..to]));
        let has_time = TIMES.iter().any(|pattern| touches(line, &changed, pattern.as_bytes()))
            || words().any(is_numeric_time);
        let has_path = named.is_none() && words().any(is_path);
        [named, has_time.then_some(Cause::TimeStamp), has_path.then_some(Cause::Path)]
    });
    in_a.into_iter().zip(in_b).filter_map(|(a, b)| a.filter(|_| a == b)).collect()
}

/// Why a file, a section or a symbol of this name may be on one side only.
pub fn of_name(name: &str) -> Option<Cause> {
    let has = |marks: &[&str]| marks.iter().any(|mark| name.contains(mark));
    let marks = [
        (&TEMPORARY[..], Cause::TemporaryName),
        (&UNIT_IDS[..], Cause::UnitId),
        (&[".build-id/"][..], Cause::BuildId),
    ];
    marks.into_iter().find(|(marks, _)| has(marks)).map(|(_, cause)| cause)
}

fn strings(bytes: &[u8], is_text: bool) -> Vec<&[u8]> {
    if is_text {
        return bytes.split(|&byte| byte == b'\n').collect();
    }
    let runs = bytes.split(|byte| !(b' '..=b'~').contains(byte));
    runs.filter(|run| run.len() >= MIN_STRING).collect()
}

fn shared<'a>(a: impl Iterator<Item = &'a u8>, b: impl Iterator<Item = &'a u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

fn excerpts([a, b]: [&[u8]; 2]) -> [String; 2] {
    let start = shared(a.iter(), b.iter()).saturating_sub(EXCERPT_BEFORE);
    [a, b].map(|line| {
        let end = line.len().min(start + EXCERPT_LENGTH);
        let dots = |is_cut| if is_cut { "..." } else { "" };
        let text = names::shown(&line[start..end]);
        format!("\"{}{text}{}\"", dots(start > 0), dots(end < line.len()))
    })
}

/// Whether `pattern` matches a part of `line` that overlaps `changed`.
fn touches(line: &[u8], changed: &std::ops::Range<usize>, pattern: &[u8]) -> bool {
    let reach = pattern.len() - 1;
    let near = &line[changed.start.saturating_sub(reach)..line.len().min(changed.end + reach)];
    near.windows(pattern.len()).any(|window| {
        window.iter().zip(pattern).all(|(byte, wanted)| match wanted {
            b'9' => byte.is_ascii_digit(),
            b'A' => byte.is_ascii_alphabetic(),
            _ => byte == wanted,
        })
    })
}

/// Seconds since 1970 in this century's first third, or a date such as 20240131.
fn is_numeric_time(word: &[u8]) -> bool {
    let mut numbers = word.split(|byte| !byte.is_ascii_alphanumeric());
    numbers.any(|number| {
        let fits = matches!(
            (number.len(), number),
            (10 | 13 | 19, [b'1', ..]) | (8 | 14, [b'2', b'0', ..])
        );
        fits && number.iter().all(u8::is_ascii_digit)
    })
}

/// An absolute path, alone or after a flag such as `-I`.
fn is_path(word: &[u8]) -> bool {
    matches!(word, [b'/', _, ..] | [b'-', _, b'/', ..] | [b'.', b'.', b'/', ..])
        || memmem::find(word, b":/").is_some_and(|at| word.get(at + 2) != Some(&b'/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changed_words_count() {
        let cases: [(&str, &str, &[Cause]); 8] = [
            ("built Jan  5 2024", "built Jan  6 2024", &[Cause::TimeStamp]),
            ("builddate = 1700000000", "builddate = 1700000061", &[Cause::TimeStamp]),
            ("cc -I/home/ann/x -O2", "cc -I/build/x -O2", &[Cause::Path]),
            (
                "/tmp/tmpxft_00000a_0-6_k.cpp",
                "/tmp/tmpxft_00000b_0-6_k.cpp",
                &[Cause::TemporaryName],
            ),
            ("__hip_cuid_12ab", "__hip_cuid_34cd", &[Cause::UnitId]),
            ("/usr/bin/cc -O2 at 10:00:00", "/usr/bin/cc -O3 at 10:00:00", &[]),
            ("see https://a.example/x", "see https://b.example/x", &[]),
            ("", "x", &[]),
        ];
        for (a, b, causes) in cases {
            assert_eq!(of_change([a, b].map(str::as_bytes)), causes, "{a}");
        }
    }
}
