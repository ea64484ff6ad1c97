//! Compares runs of bytes, a piece at a time.

use hbuild_core::Result;

use super::causes;
use super::report::{Change, Finding};
use crate::fatbin::{Budget, Region};

const PIECE: u64 = 128 << 10;
/// Differing bytes are counted until there are this many.
const MAX_COUNTED: usize = 10_000;
/// Text is compared from this far before the first difference, and for this long.
const TEXT_BEFORE: u64 = 4 << 10;
const TEXT_LENGTH: u64 = 256 << 10;

pub fn same(sides: [&Region; 2], budget: &Budget) -> Result<bool> {
    Ok(sides[0].len() == sides[1].len() && first_difference(sides, budget)?.is_none())
}

/// The first offset at which the two differ, or at which only one ends.
pub fn first_difference([a, b]: [&Region; 2], budget: &Budget) -> Result<Option<u64>> {
    for offset in (0..a.len().max(b.len())).step_by(PIECE as usize) {
        budget.check()?;
        let a = a.window(offset, PIECE)?;
        let b = b.window(offset, PIECE)?;
        if a != b {
            let shared = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
            return Ok(Some(offset + shared as u64));
        }
    }
    Ok(None)
}

/// Says how two runs differ. Unless they `may_be_text`, no strings are looked for in them.
pub fn describe(sides: [&Region; 2], may_be_text: bool, budget: &Budget) -> Result<Finding> {
    let [a, b] = sides;
    let first = first_difference(sides, budget)?.unwrap_or(0);
    let summary = if a.len() == b.len() {
        match count(sides, first, budget)? {
            1 => format!("1 byte differs, at offset {first:#x}"),
            MAX_COUNTED.. => format!("at least {MAX_COUNTED} bytes differ, from offset {first:#x}"),
            count => format!("{count} bytes differ, from offset {first:#x}"),
        }
    } else {
        format!("{} bytes in A and {} in B, which differ from offset {first:#x}", a.len(), b.len())
    };
    let finding = Finding::new(Change::Content, summary);
    if may_be_text {
        let start = first.saturating_sub(TEXT_BEFORE);
        let texts = [a.window(start, TEXT_LENGTH)?, b.window(start, TEXT_LENGTH)?];
        let (excerpts, causes) = causes::of_texts([&texts[0], &texts[1]]);
        if let Some(excerpts) = excerpts {
            return Ok(finding.with_values(excerpts).with_causes(causes));
        }
    }
    let hex = |bytes: Vec<u8>| match bytes.is_empty() {
        true => "(the end)".to_owned(),
        false => super::report::join(bytes.iter().map(|byte| format!("{byte:02x}")), " "),
    };
    Ok(finding.with_values([a.window(first, 8)?, b.window(first, 8)?].map(hex)))
}

fn count([a, b]: [&Region; 2], first: u64, budget: &Budget) -> Result<usize> {
    let mut count = 0;
    for offset in (first..a.len()).step_by(PIECE as usize) {
        budget.check()?;
        let a = a.window(offset, PIECE)?;
        let b = b.window(offset, PIECE)?;
        for (a, b) in a.chunks(512).zip(b.chunks(512)).filter(|(a, b)| a != b) {
            count += a.iter().zip(b).filter(|(a, b)| a != b).count();
            if count >= MAX_COUNTED {
                return Ok(count);
            }
        }
    }
    Ok(count)
}
