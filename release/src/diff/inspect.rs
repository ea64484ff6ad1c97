//! Lists the GPU targets in a file, or in each file of a package or a folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hbuild_core::{Error, Result};
use serde::Serialize;

use super::contents::{self, Content, MAX_DEPTH, Shape};
use super::names;
use super::report::VERSION;
use crate::fatbin::{self, Budget, Region, TargetSize};

/// The most rows, each a target of one file, that are listed. The totals count the rest too.
const MAX_ROWS: usize = 50_000;
const MAX_TARGETS: usize = 1000;
const MAX_UNREADABLE: usize = 20;

/// The GPU code in a file or a folder. Every string in it is safe for a terminal.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Inventory {
    version: u32,
    /// The totals, by name.
    pub targets: Vec<TargetSize>,
    /// The files that have GPU code. A static library counts as one.
    pub files: Vec<Holder>,
    /// How many more there are, which only the totals count.
    pub files_omitted: u64,
    /// The first members that could not be read, each with the reason.
    pub unreadable: Vec<String>,
}

/// A file with GPU code.
#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    /// Its name, after those of the archives around it. Empty for the inspected file itself.
    pub path: Vec<String>,
    /// Its targets, by name.
    pub targets: Vec<TargetSize>,
}

/// Reads `path`, for at most `time`. It fails if `path` itself is malformed; a malformed member is
/// noted in the result.
pub fn inspect(path: &Path, time: Duration) -> Result<Inventory> {
    let mut search = Search { budget: Budget::lasting(time), ..Search::default() };
    if let Err(error) = search.content(&Content::at(path)?, 0) {
        let hint = match (search.budget.check(), &error.hint) {
            (Err(_), _) => "allow more with `--timeout SECONDS`",
            (_, Some(hint)) => hint,
            (_, None) => "check that the file is whole, and fetch or build it again if it is not",
        };
        return Err(error.clone().with_hint(hint).context(contents::shown_path(path)));
    }
    let targets = search.totals.into_values().collect();
    Ok(Inventory { version: VERSION, targets, ..search.found })
}

#[derive(Default)]
struct Search {
    budget: Budget,
    path: Vec<String>,
    totals: BTreeMap<String, TargetSize>,
    rows: usize,
    found: Inventory,
}

impl Search {
    fn content(&mut self, content: &Content, depth: usize) -> Result<()> {
        self.budget.check()?;
        let Some(file) = content.bytes(&self.budget)? else {
            return self.members(content, depth);
        };
        match Shape::of(&file)? {
            Shape::Plain => Ok(()),
            _ if depth == MAX_DEPTH => {
                Err(Error::input(format!("it is nested more than {MAX_DEPTH} deep")))
            }
            Shape::Compressed => {
                self.content(&Content::Bytes(contents::decompress(&file, &self.budget)?), depth + 1)
            }
            Shape::Ar if file.window(8, 13)? != b"debian-binary" => self.binary(&file),
            Shape::Ar | Shape::Cpio | Shape::Rpm | Shape::Tar | Shape::Zip => {
                self.members(&Content::Bytes(file), depth)
            }
            Shape::Elf | Shape::Fat => self.binary(&file),
        }
    }

    fn members(&mut self, container: &Content, depth: usize) -> Result<()> {
        for member in container.members(&self.budget)?.unwrap_or_default() {
            let Some(content) = &member.content else { continue };
            self.path.push(names::shown(&member.name));
            if let Err(error) = self.content(content, depth + 1) {
                self.budget.check()?;
                if self.found.unreadable.len() < MAX_UNREADABLE {
                    let reason = names::shown(error.message.as_bytes());
                    self.found.unreadable.push(format!("{}: {reason}", self.path.join(" > ")));
                }
            }
            self.path.pop();
        }
        Ok(())
    }

    fn binary(&mut self, file: &Region) -> Result<()> {
        let targets = fatbin::targets_in(file, &self.budget)?;
        for target in &targets {
            if self.totals.len() == MAX_TARGETS && !self.totals.contains_key(&target.name) {
                return Err(Error::input(format!("there are more than {MAX_TARGETS} GPU targets")));
            }
            target.add_to(&mut self.totals);
        }
        self.rows += targets.len();
        match targets.len() {
            0 => {}
            _ if self.rows > MAX_ROWS => self.found.files_omitted += 1,
            _ => self.found.files.push(Holder { path: self.path.clone(), targets }),
        }
        Ok(())
    }
}
