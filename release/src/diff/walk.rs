//! Walks into two things that differ, format by format, and collects findings up to a limit.
//!
//! It enters only things that differ, and leaves none of them without a finding. Each list shares
//! its allowance of findings among its entries, so one noisy file cannot hide the others.

use hbuild_core::{Error, Result};

use super::contents::{Content, MAX_DEPTH, Shape};
use super::pairing::Pairing;
use super::report::{Cause, Change, Finding, Step};
use super::{Limits, bytes, causes, names};
use crate::fatbin::{Budget, Packed, Region};

/// What an entry may use of its list's allowance, however long the list is.
const MIN_SHARE: usize = 5;

pub struct Walk {
    pub budget: Budget,
    pub location: Vec<Step>,
    findings: Vec<Finding>,
    /// The number of findings at which the current list stops.
    ceiling: usize,
    depth: usize,
}

impl Walk {
    /// Explains why `sides` differ, with at least one finding.
    pub fn run(sides: &[Content; 2], limits: Limits) -> Vec<Finding> {
        let ceiling = limits.findings;
        let budget = Budget::lasting(limits.time);
        let mut walk =
            Self { budget, location: Vec::new(), findings: Vec::new(), ceiling, depth: 0 };
        if let Err(error) = walk.contents(sides) {
            let reason = names::shown(error.message.as_bytes());
            walk.report(Finding::new(Change::Cut, format!("stopped here: {reason}")));
        } else if walk.findings.is_empty() {
            walk.report(Finding::new(Change::Encoding, "the same files are stored in another way"));
        }
        walk.findings
    }

    pub fn report(&mut self, finding: Finding) {
        self.findings.push(Finding { location: self.location.clone(), ..finding });
    }

    pub fn count(&self) -> usize {
        self.findings.len()
    }

    /// Runs `work` one step further in. After an error, the location stays where it happened.
    pub fn within(&mut self, step: Step, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.location.push(step);
        work(self)?;
        self.location.pop();
        Ok(())
    }

    pub fn report_at(&mut self, step: Step, finding: Finding) {
        self.location.push(step);
        self.report(finding);
        self.location.pop();
    }

    /// How many more findings the current list may have.
    pub fn left(&self) -> usize {
        self.ceiling.saturating_sub(self.count())
    }

    /// Runs `work` with an allowance of its own.
    pub fn allowing(
        &mut self,
        findings: usize,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let outer = self.ceiling;
        self.ceiling = self.count() + findings;
        work(self)?;
        self.ceiling = outer;
        Ok(())
    }

    /// Explains as many of `entries` as the allowance lasts for, and counts the rest as `what`.
    pub fn list<T>(
        &mut self,
        entries: &[T],
        what: &str,
        mut explain: impl FnMut(&mut Self, &T) -> Result<()>,
    ) -> Result<()> {
        for (done, entry) in entries.iter().enumerate() {
            let left = self.left();
            let waiting = entries.len() - done;
            if left == 0 && done > 0 {
                let summary = format!("{what}: {waiting} more, not shown");
                self.report(Finding::new(Change::Cut, summary));
                break;
            }
            let share = (left / waiting).max(MIN_SHARE).min(left);
            self.allowing(share, |walk| explain(walk, entry))?;
        }
        Ok(())
    }

    /// Reports the entries that one side lacks, and a change of order.
    pub fn membership<T>(
        &mut self,
        pairing: &Pairing<'_, T>,
        what: &str,
        step: impl Fn(&T) -> Step,
    ) -> Result<()> {
        let share = self.left() / 4;
        let sides = [(Change::Removed, "only in A"), (Change::Added, "only in B")];
        for (entries, (change, words)) in pairing.only.iter().zip(sides) {
            let report = |walk: &mut Self, entry: &&T| {
                let step = step(entry);
                let causes = causes::of_name(&step.name);
                walk.report_at(step, Finding::new(change, words).with_causes(causes));
                Ok(())
            };
            self.allowing(share, |walk| walk.list(entries, &format!("{what} {words}"), report))?;
        }
        if let Some(first) = pairing.reordered {
            let finding = Finding::new(Change::Order, format!("{what} are in another order, from"));
            let first = first.map(|entry| step(entry).to_string());
            self.report(finding.with_values(first).with_causes([Cause::Ordering]));
        }
        Ok(())
    }

    /// What `read` makes of both sides. If it fails for one, that is reported, unless time is up.
    pub fn read<S, T>(
        &mut self,
        [a, b]: [S; 2],
        read: impl Fn(S, &Budget) -> Result<T>,
    ) -> Result<Option<[T; 2]>> {
        let (side, error): (_, Error) = match read(a, &self.budget) {
            Err(error) => ("A", error),
            Ok(a) => match read(b, &self.budget) {
                Err(error) => ("B", error),
                Ok(b) => return Ok(Some([a, b])),
            },
        };
        self.budget.check()?;
        let reason = names::shown(error.message.as_bytes());
        self.report(Finding::new(Change::Unreadable, format!("{side} cannot be opened: {reason}")));
        Ok(None)
    }

    /// Explains two files or folders.
    pub fn contents(&mut self, [a, b]: &[Content; 2]) -> Result<()> {
        let Some(files) = self.read([a, b], Content::bytes)? else { return Ok(()) };
        if let [Some(a), Some(b)] = &files {
            return self.files([a, b]);
        }
        let Some(members) = self.read([a, b], Content::members)? else { return Ok(()) };
        if let [Some(a), Some(b)] = &members {
            return self.members([a, b]);
        }
        let kinds = members.map(|side| side.map_or("a plain file", |_| "a folder").into());
        self.report(Finding::metadata("type differs", kinds));
        Ok(())
    }

    /// Explains two files of any format.
    pub fn files(&mut self, sides: [&Region; 2]) -> Result<()> {
        if self.depth == MAX_DEPTH {
            let summary = format!("nested more than {MAX_DEPTH} deep, so not opened");
            self.report(Finding::new(Change::Unreadable, summary));
            return self.bytes(sides);
        }
        self.depth += 1;
        let before = self.count();
        let parts = match [Shape::of(sides[0])?, Shape::of(sides[1])?] {
            [Shape::Compressed, _] | [_, Shape::Compressed] => {
                self.compressed(sides).map(|()| None)
            }
            [a, b] if a.is_archive() && b.is_archive() => {
                self.archives(sides).map(|()| Some("members"))
            }
            [Shape::Elf, Shape::Elf] => self.elf_files(sides).map(|()| Some("sections")),
            [Shape::Fat, Shape::Fat] => self.fat_binaries(sides).map(|()| None),
            _ => self.bytes(sides).map(|()| None),
        }?;
        if let Some(parts) = parts.filter(|_| self.count() == before) {
            self.layout(sides, parts)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Explains the contents of two sections or code objects with `explain`.
    pub fn packed(
        &mut self,
        sides: [&Packed; 2],
        explain: impl FnOnce(&mut Self, [&Region; 2]) -> Result<()>,
    ) -> Result<()> {
        let stored = sides.map(|side| &side.stored);
        match self.read(sides, Packed::open)? {
            None => self.bytes(stored),
            Some([a, b]) if bytes::same([&a, &b], &self.budget)? => {
                self.recompressed(stored);
                Ok(())
            }
            Some([a, b]) => explain(self, [&a, &b]),
        }
    }

    /// Explains two runs of bytes that have no known structure.
    pub fn bytes(&mut self, sides: [&Region; 2]) -> Result<()> {
        self.report(bytes::describe(sides, true, &self.budget)?);
        Ok(())
    }

    /// Explains two containers whose `parts` are all the same.
    pub fn layout(&mut self, sides: [&Region; 2], parts: &str) -> Result<()> {
        let finding = bytes::describe(sides, true, &self.budget)?;
        let summary =
            format!("the {parts} are the same, but not headers or padding: {}", finding.summary);
        self.report(Finding { change: Change::Encoding, summary, ..finding });
        Ok(())
    }

    pub fn recompressed(&mut self, sides: [&Region; 2]) {
        let finding =
            Finding::new(Change::Encoding, "the same content is compressed in another way");
        let sizes = sides.map(|side| format!("{} bytes", side.len()));
        self.report(finding.with_values(sizes).with_causes([Cause::Compression]));
    }
}
