//! Decides whether two files or folders are the same. No limit applies, and no format is read.

use hbuild_core::Result;

use super::bytes;
use super::contents::{Content, folder};
use crate::fatbin::Budget;

pub fn same(sides: &[Content; 2]) -> Result<bool> {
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
