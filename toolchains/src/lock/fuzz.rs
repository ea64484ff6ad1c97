//! Damages a lock at random. It must be refused with a hint, or else read as something that can be
//! written and read again unchanged.
//!
//! `HBUILD_FUZZ_RUNS` sets the number of inputs, and `HBUILD_FUZZ_SEED` the first one's seed.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Lock;
use super::format::{parse, render};

const SAMPLE: &str = r#"version = 1
[[apt]]
label = "//:a"
architecture = "x86_64"
request = "9306362c"
[[apt.source]]
repository = "mirror://debian/"
suite = "trixie"
date = "2026-01-02T03:04:05Z"
packages = [["a", "1:2-3", "pool/a.deb", 4, "HASH"]]
[[conda]]
label = "//:b"
architecture = "aarch64"
request = "1"
[[conda.source]]
repository = "conda-forge"
packages = [["b", "1", "noarch/b.conda", 5, "HASH"]]
[[oci]]
label = "//:c"
architecture = "x86_64"
request = "2"
[oci.image]
manifest = "sha256:HASH"
layers = [[6, "sha256:HASH"]]
env = { PATH = "/bin" }
[[pkgbuild]]
label = "//:d"
architecture = "x86_64"
request = "3"
[[pkgbuild.input]]
name = "d"
url = "git+https://host.invalid/d.git"
asked = "4"
pins."refs/tags/v1" = "5"
"#;
const PIECES: [&str; 18] = [
    "\"",
    "'''",
    "[",
    "]]",
    "{",
    "\r",
    "\n",
    "\\u0000",
    "\\\"",
    "\u{feff}",
    "é",
    "\u{85}",
    "..",
    "-1",
    "9223372036854775807",
    "18446744073709551615",
    "9999-12-31T23:59:60Z",
    "\n<<<<<<< ours\n",
];

fn damage(sample: &str, random: &mut StdRng) -> Vec<u8> {
    let mut lines: Vec<Vec<u8>> = sample.split_inclusive('\n').map(Vec::from).collect();
    for _ in 0..random.gen_range(1..4) {
        let [one, other] = [(); 2].map(|()| random.gen_range(0..lines.len()));
        let line = lines[other].clone();
        let copy = PIECES[random.gen_range(0..PIECES.len())];
        let at = random.gen_range(0..=lines[one].len());
        let end = lines[one].len().min(at + random.gen_range(0..4));
        match random.gen_range(0..7) {
            0 => lines.swap(one, other),
            1 => lines.insert(one, line),
            2 => lines[one].truncate(at),
            3 => _ = lines[one].splice(at..end, [random.gen_range(0..=u8::MAX)]),
            4 => _ = lines[one].splice(at..end, [random.gen_range(b'0'..=b'9')]),
            _ => _ = lines[one].splice(at..end, copy.bytes()),
        }
    }
    lines.concat()
}

#[test]
fn a_damaged_lock_is_refused_or_survives_a_rewrite() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, runs): (u64, u64) =
        (number("HBUILD_FUZZ_SEED", 0), number("HBUILD_FUZZ_RUNS", 1000));
    let sample = SAMPLE.replace("HASH", &"0f".repeat(32));
    assert_eq!(parse(sample.as_bytes()).unwrap().entries.len(), 4);
    let mut accepted = 0;
    for seed in first..first + runs {
        match parse(&damage(&sample, &mut StdRng::seed_from_u64(seed))) {
            Err(error) => assert!(error.hint.is_some(), "seed {seed}: {error}"),
            Ok(lock) => {
                accepted += 1;
                let text = render(&lock);
                let again = parse(text.as_bytes()).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
                assert_eq!(render(&again), text, "seed {seed}");
                assert_eq!(again, Lock { unknown: Vec::new(), ..lock }, "seed {seed}");
            }
        }
    }
    assert!((runs / 100..runs).contains(&accepted), "{accepted}");
}

#[test]
fn endless_nesting_is_refused() {
    for opening in ["[", "{a="] {
        let text = format!("version = 1\napt = {}", opening.repeat(100_000));
        assert!(parse(text.as_bytes()).is_err());
    }
}
