//! Damages real binaries at random, and expects an answer or an error, never a panic.
//!
//! `HBUILD_FUZZ_RUNS` sets the number of inputs, and `HBUILD_FUZZ_SEED` the first one's seed.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hbuild_release::diff::compare;
use hbuild_release::fatbin::targets;

use super::samples::{NVCC, ROCM_5, ROCM_7};

/// A comparison also unpacks code and reads symbols, and costs far more than a listing.
const COMPARE_EVERY: u64 = 16;
const MAGICS: [&[u8]; 6] =
    [b"\x7fELF", b"__CLANG_", b"CCOB", b"\x50\xed\x55\xba", b"\x10\xff\x10\xad", b"!<arch>"];

/// SplitMix64, so that a seed means the same input for good.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }
}

/// Most changes go just after one of `headers` or near the end, where the tables are.
fn damage(sample: &[u8], headers: &[usize], random: &mut Random) -> Vec<u8> {
    let (mut bytes, len) = (sample.to_vec(), sample.len());
    for _ in 0..=random.below(4) {
        let at = match random.below(4) {
            0 => random.below(len),
            1 => len - 1 - random.below(len.min(2048)),
            _ => (headers[random.below(headers.len())] + random.below(224)) % len,
        };
        let edges = [0, 1, len as u64, 1 << 31, u32::MAX.into(), 1 << 63, u64::MAX - 7, u64::MAX];
        match random.below(3) {
            0 => bytes[at] ^= 1 << random.below(8),
            1 => bytes[at] = random.below(256) as u8,
            _ => {
                let (value, width) = (edges[random.below(edges.len())], 2 << random.below(3));
                let field = bytes[at - at % width..].iter_mut().take(width);
                field.zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            }
        }
    }
    if random.below(10) == 0 {
        bytes.truncate(random.below(len));
    }
    bytes
}

#[test]
fn damaged_binaries_never_panic() {
    let setting = |name, usual: u64| std::env::var(name).map_or(usual, |n| n.parse().unwrap());
    let (first, runs) = (setting("HBUILD_FUZZ_SEED", 0), setting("HBUILD_FUZZ_RUNS", 4000));
    let samples = [&*ROCM_5, &*ROCM_7, &*NVCC].into_iter().flatten().map(|(name, bytes)| {
        let is_header = |&at: &usize| MAGICS.iter().any(|magic| bytes[at..].starts_with(magic));
        (name, bytes, (0..bytes.len()).step_by(4).filter(is_header).collect::<Vec<_>>())
    });
    let (samples, workspace): (Vec<_>, _) = (samples.collect(), super::anywhere());
    let (a, b) = (workspace.path("a"), workspace.path("b"));
    let mut refused = 0;
    for seed in first..first + runs {
        let mut random = Random(seed);
        let (name, sample, headers) = &samples[random.below(samples.len())];
        let damaged = damage(sample, headers, &mut random);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            refused += u64::from(targets(&damaged).is_err());
            if seed % COMPARE_EVERY == 0 {
                fs::write(&a, sample).and_then(|()| fs::write(&b, &damaged)).unwrap();
                let comparison = compare(&a, &b).unwrap();
                assert_eq!(comparison.is_same(), damaged == **sample);
                assert_eq!(comparison.is_same(), comparison.findings().is_empty());
            }
        }));
        assert!(outcome.is_ok(), "{name}, with HBUILD_FUZZ_SEED={seed} HBUILD_FUZZ_RUNS=1");
    }
    // If nearly all were refused, or nearly none, the changes would not be reaching the readers.
    assert!(runs < 1000 || (runs / 10..runs * 9 / 10).contains(&refused), "{refused} of {runs}");
}
