//! Says where two files or folders differ, and which GPU targets one holds.
//!
//! Equality is decided from the bytes alone, before any format is read. The walk only explains
//! it, so no limit and no malformed file can make two things that differ look the same.

mod binary;
mod bytes;
mod causes;
mod contents;
mod gpu;
mod inspect;
mod members;
mod names;
mod pairing;
mod report;
mod walk;

use std::path::Path;
use std::time::Duration;

use hbuild_core::Result;

use self::contents::{Content, folder};
pub use self::inspect::{Holder, Inventory, inspect};
pub use self::report::{Comparison, Finding};
use self::walk::Walk;
use crate::fatbin::Budget;
pub use crate::fatbin::TargetSize;

/// How far the explanation of a difference goes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// About how many findings are listed. The rest are counted.
    pub findings: usize,
    /// How long the explanation may take.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { findings: 100, time: Duration::from_secs(60) }
    }
}

/// Compares two files or folders within the default [`Limits`]. It fails only if one cannot be read.
pub fn compare(a: &Path, b: &Path) -> Result<Comparison> {
    Ok(Equality::of(a, b)?.explain(Limits::default()))
}

/// Whether two files or folders are the same, which takes at most one reading of each.
pub struct Equality {
    differing: Option<[Content; 2]>,
}

impl Equality {
    /// Compares them. Links are followed here, and not within folders.
    pub fn of(a: &Path, b: &Path) -> Result<Self> {
        let sides = [Content::at(a)?, Content::at(b)?];
        Ok(Self { differing: (!same(&sides)?).then_some(sides) })
    }

    /// Whether they are the same.
    pub fn is_same(&self) -> bool {
        self.differing.is_none()
    }

    /// Looks for where they differ.
    pub fn explain(self, limits: Limits) -> Comparison {
        Comparison::new(self.differing.map(|sides| Walk::run(&sides, limits)).unwrap_or_default())
    }
}

/// No limit applies here, and no format is read.
fn same(sides: &[Content; 2]) -> Result<bool> {
    let [Content::Folder(a), Content::Folder(b)] = sides else {
        return same_bytes(sides);
    };
    let mut a = folder::entries(a)?;
    let mut b = folder::entries(b)?;
    loop {
        match (a.next().transpose()?, b.next().transpose()?) {
            (Some(a), Some(b)) if a.name == b.name && a.metadata == b.metadata => {
                if let (Some(a), Some(b)) = (a.content, b.content)
                    && !same_bytes(&[a, b])?
                {
                    return Ok(false);
                }
            }
            (a, b) => return Ok(a.is_none() && b.is_none()),
        }
    }
}

fn same_bytes([a, b]: &[Content; 2]) -> Result<bool> {
    let budget = Budget::default();
    match (a.bytes(&budget)?, b.bytes(&budget)?) {
        (Some(a), Some(b)) => bytes::same([&a, &b], &budget),
        _ => Ok(false),
    }
}
