//! Damages labels and patterns at random. Each must be refused with a hint, or else stay inside the
//! workspace and mean the same when it is written in full.
//!
//! `HBUILD_FUZZ_RUNS` sets the number of inputs, and `HBUILD_FUZZ_SEED` the first one's seed.

use std::hash::{DefaultHasher, Hasher};

use hbuild_starlark_rules::{Label, Pattern};

const SAMPLES: [&str; 9] =
    ["//a/b:c/d", "//a/b", ":c", "c", "sub:c", "//a:all", "//a/b/...", "//...", "sub/...:all"];
const PIECES: [&str; 16] =
    ["", "/", "//", ":", ".", "..", "../", "...", ":all", "@", " ", "\n", "\0", "\u{85}", "é", "x"];

/// `below` gives a random number that is less than its argument.
fn damage(mut below: impl FnMut(usize) -> usize) -> String {
    let mut text = SAMPLES[below(SAMPLES.len())].to_owned();
    for _ in 0..=below(3) {
        let at = text.floor_char_boundary(below(text.len() + 1));
        let end = text.floor_char_boundary(at + below(3));
        let times = if below(20) == 0 { 120 + below(140) } else { 1 };
        text.replace_range(at..end, &PIECES[below(PIECES.len())].repeat(times));
    }
    text
}

fn is_plain(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.len() < 256;
    path.is_empty() || (path.split('/').all(is_name) && !path.contains(char::is_control))
}

#[test]
fn a_damaged_label_is_refused_or_survives_being_written_in_full() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first: u64 = number("HBUILD_FUZZ_SEED", 0);
    let runs = number("HBUILD_FUZZ_RUNS", 10_000);
    let mut accepted = 0;
    for seed in first..first + runs {
        let mut random = DefaultHasher::new();
        let mut below = |bound: usize| {
            random.write_u64(seed);
            random.finish() as usize % bound
        };
        let here = ["", "here", "here/too"][below(3)];
        let text = damage(below);
        let case = format!("seed {seed}: {text:?} in {here:?}");
        let pattern = match Pattern::parse(&text, here) {
            Ok(pattern) => pattern,
            Err(error) => {
                assert!(error.hint.is_some() && Label::parse(&text, here).is_err(), "{case}");
                continue;
            }
        };
        accepted += 1;
        let (path, full) = match &pattern {
            Pattern::Target(label) => (label.path(), label.to_string()),
            Pattern::Package(package) => (package.clone(), format!("//{package}:all")),
            Pattern::Below(folder) if folder.is_empty() => (String::new(), "//...".to_owned()),
            Pattern::Below(folder) => (folder.clone(), format!("//{folder}/...")),
        };
        assert!(is_plain(&path), "{case}");
        match pattern {
            // In full, a target named `all` is written as the pattern for its package.
            Pattern::Target(label) => {
                assert_eq!(Label::parse(&full, "elsewhere").ok(), Some(label), "{case}");
            }
            _ => assert_eq!(Pattern::parse(&full, "elsewhere").ok(), Some(pattern), "{case}"),
        }
    }
    assert!(runs < 100 || (runs / 50..runs).contains(&accepted), "{accepted}");
}
