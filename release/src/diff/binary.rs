//! Compares ELF files, of the host or of a GPU, by section and then by symbol.

use hbuild_core::Result;

use super::pairing::pair;
use super::report::{Cause, Change, Finding, Level, Step};
use super::walk::Walk;
use super::{bytes, names};
use crate::fatbin::elf::{Elf, Holds, Role, Section, Symbol};
use crate::fatbin::{Budget, Region};

/// A section, with its symbols by offset.
struct Part<'e> {
    section: &'e Section,
    holds: Holds,
    symbols: &'e [Symbol],
}

impl Walk {
    pub fn elf_files(&mut self, sides: [&Region; 2]) -> Result<()> {
        let Some([a, b]) = self.read(sides, |file, _| Elf::parse(file))? else {
            return self.bytes(sides);
        };
        let symbols = self.read([&a, &b], |elf, _| elf.symbols())?.unwrap_or_default();
        let is_placed = self.location.iter().any(|step| step.kind == Level::Target);
        let parts = [&parts(&a, &symbols[0])[..], &parts(&b, &symbols[1])[..]];
        match [a.gpu()?, b.gpu()?] {
            [Some(a), Some(b)] if a == b && !is_placed => {
                return self.within(Step::new(Level::Target, a), |walk| walk.sections(parts));
            }
            [Some(a), Some(b)] if a != b => {
                self.report(Finding::metadata("target differs", [a, b]))
            }
            _ if (a.machine, a.flags) != (b.machine, b.flags) => {
                let values = [&a, &b].map(|elf| format!("{}, flags {:#x}", elf.machine, elf.flags));
                self.report(Finding::metadata("machine differs", values));
            }
            _ => {}
        }
        self.sections(parts)
    }

    fn sections(&mut self, sides: [&[Part<'_>]; 2]) -> Result<()> {
        let pairing = pair(sides, |part| &part.section.name);
        self.membership(&pairing, "sections", Part::step)?;
        let mut differing = Vec::new();
        for &parts in &pairing.both {
            let [a, b] = parts.map(|part| part.section);
            if (a.reserved, a.flags) != (b.reserved, b.flags)
                || !bytes::same([&a.content.stored, &b.content.stored], &self.budget)?
            {
                differing.push(parts);
            }
        }
        // Data sections mostly differ because the code does, so they go last and are cut off first.
        differing.sort_by_key(|[part, _]| part.holds == Holds::Data);
        let (host, gpu): (Vec<_>, Vec<_>) = differing
            .into_iter()
            .partition(|[part, _]| matches!(part.holds, Holds::Code | Holds::Data));
        let explain = |walk: &mut Self, sections: &[[&Part<'_>; 2]]| {
            walk.list(sections, "sections that differ", |walk, &parts| {
                walk.within(parts[0].step(), |walk| walk.section(parts))
            })
        };
        // One section holds all GPU code, and gets most of the report.
        self.allowing(self.left() - host.len().min(self.left() / 3), |walk| explain(walk, &gpu))?;
        explain(self, &host)
    }

    fn section(&mut self, parts: [&Part<'_>; 2]) -> Result<()> {
        let sections @ [a, b] = parts.map(|part| part.section);
        if a.flags != b.flags {
            let flags = sections.map(|section| format!("{:#x}", section.flags));
            self.report(Finding::metadata("flags differ", flags));
        }
        if a.reserved != b.reserved {
            let sizes = sections.map(|section| format!("{} bytes", section.reserved));
            self.report(Finding::metadata("size in memory differs", sizes));
        }
        if bytes::same([&a.content.stored, &b.content.stored], &self.budget)? {
            return Ok(());
        }
        self.packed([&a.content, &b.content], |walk, sides| match (&parts[0].holds, &a.name[..]) {
            (Holds::FatBinaries, _) => walk.fat_binaries(sides),
            (Holds::Image(_), _) => walk.files(sides),
            (_, b".note.gnu.build-id") => walk.build_id(sides, 16, "the build id differs"),
            (_, b".gnu_debuglink") => walk.build_id(sides, 0, "the link to the debug file differs"),
            _ => walk.symbols(parts, sides),
        })
    }

    fn build_id(&mut self, sides: [&Region; 2], start: u64, summary: &str) -> Result<()> {
        let ids = [sides[0].window(start, 64)?, sides[1].window(start, 64)?];
        let finding = Finding::new(Change::Content, summary).with_causes([Cause::BuildId]);
        self.report(finding.with_values(ids.map(const_hex::encode)));
        Ok(())
    }

    fn symbols(&mut self, parts: [&Part<'_>; 2], sides: [&Region; 2]) -> Result<()> {
        let before = self.count();
        let is_code = parts[0].holds == Holds::Code;
        let symbols = parts.map(|part| part.symbols);
        let mut differing = Vec::new();
        // Against a stripped file, every symbol would seem to be gone.
        if symbols.iter().all(|symbols| !symbols.is_empty()) {
            let pairing = pair(symbols, |symbol| &symbol.name);
            self.membership(&pairing, "symbols", symbol_step)?;
            for [a, b] in pairing.both {
                let [in_a, in_b] = [(sides[0], a), (sides[1], b)]
                    .map(|(side, symbol)| side.slice(symbol.offset, symbol.size, "a symbol"));
                if let (Ok(in_a), Ok(in_b)) = (in_a, in_b)
                    && !bytes::same([&in_a, &in_b], &self.budget)?
                {
                    differing.push((a, [in_a, in_b]));
                }
            }
        }
        // A function that grows moves the others, which changes the addresses in their code. So those
        // whose size changed are the likely cause, and come first.
        differing.sort_by_key(|(symbol, [a, b])| (a.len() == b.len(), symbol.role != Role::Kernel));
        let is_unexplained = differing.is_empty() && self.count() == before;
        // The gaps in code are padding, which means nothing once sizes have changed.
        let gaps_count = !is_code || sides[0].len() == sides[1].len();
        self.list(&differing, "symbols that differ", |walk, (symbol, [a, b])| {
            walk.report_at(symbol_step(symbol), bytes::describe([a, b], !is_code, &walk.budget)?);
            Ok(())
        })?;
        if is_unexplained || (gaps_count && !same_gaps(sides, symbols, &self.budget)?) {
            self.report(bytes::describe(sides, !is_code, &self.budget)?);
        }
        Ok(())
    }
}

impl Part<'_> {
    fn step(&self) -> Step {
        match &self.holds {
            Holds::Image(target) => Step::new(Level::Target, target),
            _ => Step::new(Level::Section, &self.section.name),
        }
    }
}

fn parts<'e>(elf: &'e Elf, symbols: &'e [Symbol]) -> Vec<Part<'e>> {
    let start = |index| symbols.partition_point(|symbol| symbol.section < index);
    let part = |(index, section): (usize, &'e Section)| Part {
        section,
        holds: section.holds().unwrap_or(Holds::Data),
        symbols: &symbols[start(index)..start(index + 1)],
    };
    elf.sections.iter().enumerate().skip(1).map(part).collect()
}

fn symbol_step(symbol: &Symbol) -> Step {
    let (kind, name) = match (symbol.role, symbol.name.strip_suffix(b".kd")) {
        (Role::Kernel, Some(kernel)) => (Level::Kernel, kernel),
        (Role::Kernel, None) => (Level::Kernel, &symbol.name[..]),
        (Role::Function, _) => (Level::Function, &symbol.name[..]),
        (Role::Variable, _) => (Level::Variable, &symbol.name[..]),
    };
    Step { kind, name: names::demangled(name) }
}

/// Whether the bytes that belong to no symbol are the same.
fn same_gaps(sides: [&Region; 2], symbols: [&[Symbol]; 2], budget: &Budget) -> Result<bool> {
    let [a, b] = [gaps(sides[0], symbols[0])?, gaps(sides[1], symbols[1])?];
    for (a, b) in a.iter().zip(&b) {
        if !bytes::same([a, b], budget)? {
            return Ok(false);
        }
    }
    Ok(a.len() == b.len())
}

fn gaps(section: &Region, symbols: &[Symbol]) -> Result<Vec<Region>> {
    let mut gaps = Vec::new();
    let mut covered = 0;
    let ranges = symbols.iter().map(|symbol| (symbol.offset, symbol.size));
    for (offset, size) in ranges.chain([(section.len(), 0)]) {
        if offset.checked_add(size).is_some_and(|end| end <= section.len()) {
            if offset > covered {
                gaps.push(section.slice(covered, offset - covered, "a gap")?);
            }
            covered = covered.max(offset + size);
        }
    }
    Ok(gaps)
}
