//! Compares compressed files, and the members of archives and folders.

use std::collections::BTreeMap;

use hbuild_core::Result;

use super::contents::{self, Content, Member, TIME};
use super::pairing::pair;
use super::report::{Cause, Finding, Level, Step};
use super::walk::Walk;
use super::{bytes, causes, names};
use crate::fatbin::Region;

/// Metadata that differs in more members than this is one finding.
const MAX_APART: usize = 3;

impl Walk {
    /// Explains two files of which one or both are compressed.
    pub fn compressed(&mut self, sides: [&Region; 2]) -> Result<()> {
        let Some([a, b]) = self.read(sides, contents::decompress)? else {
            return self.bytes(sides);
        };
        let times = [gzip_time(sides[0])?, gzip_time(sides[1])?];
        let times = times[0].zip(times[1]).filter(|(a, b)| a != b);
        if let Some((a, b)) = times {
            let values = [a.to_string(), b.to_string()];
            let finding = Finding::metadata("the time in the gzip header differs", values);
            self.report(finding.with_causes([Cause::TimeStamp]));
        }
        if !bytes::same([&a, &b], &self.budget)? {
            return self.files([&a, &b]);
        }
        if times.is_none() {
            self.recompressed(sides);
        }
        Ok(())
    }

    pub fn archives(&mut self, sides: [&Region; 2]) -> Result<()> {
        match self.read(sides, |file, budget| Content::Bytes(file.clone()).members(budget))? {
            Some([Some(a), Some(b)]) => self.members([&a, &b]),
            _ => self.bytes(sides),
        }
    }

    pub fn members(&mut self, sides: [&[Member]; 2]) -> Result<()> {
        let step = |member: &Member| Step::new(Level::File, &member.name);
        let pairing = pair(sides, |member| &member.name);
        self.membership(&pairing, "files", step)?;

        let mut fields = BTreeMap::<_, Vec<_>>::new();
        for &[a, b] in &pairing.both {
            for (field, in_a) in &a.metadata {
                // Formats record different things, and only what both have can be compared.
                let in_b = b.metadata.iter().find(|(other, _)| other == field);
                if let Some((_, in_b)) = in_b.filter(|(_, in_b)| in_b != in_a) {
                    fields.entry(*field).or_default().push((a, [in_a, in_b]));
                }
            }
        }
        for (field, members) in fields {
            let others = if members.len() > MAX_APART { members.len() - 1 } else { 0 };
            for (member, values) in &members[..members.len() - others] {
                let summary = match others {
                    0 => format!("{field} differs"),
                    _ => format!("{field} differs, here and in {others} other files"),
                };
                let causes = match field {
                    TIME => vec![Cause::TimeStamp],
                    _ => causes::of_change(values.map(String::as_bytes)),
                };
                let values = values.map(|value| names::shown(value.as_bytes()));
                self.report_at(
                    step(member),
                    Finding::metadata(summary, values).with_causes(causes),
                );
            }
        }

        let mut differing = Vec::new();
        for &[a, b] in &pairing.both {
            self.budget.check()?;
            if let (Some(in_a), Some(in_b)) = (&a.content, &b.content) {
                // One that cannot be read is listed, and its error is reported there.
                let is_same = match (in_a.bytes(&self.budget), in_b.bytes(&self.budget)) {
                    (Ok(Some(a)), Ok(Some(b))) => bytes::same([&a, &b], &self.budget)?,
                    _ => false,
                };
                if !is_same {
                    differing.push((a, [in_a.clone(), in_b.clone()]));
                }
            }
        }
        self.list(&differing, "files that differ", |walk, (member, contents)| {
            walk.within(step(member), |walk| walk.contents(contents))
        })
    }
}

fn gzip_time(file: &Region) -> Result<Option<u32>> {
    Ok(match file.head(8)?[..] {
        [0x1f, 0x8b, _, _, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    })
}
