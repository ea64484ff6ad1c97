//! Compares fat binaries, by bundle and then by GPU target.

use std::collections::BTreeSet;

use hbuild_core::Result;
use memchr::memmem;

use super::pairing::pair;
use super::report::{Level, Step};
use super::walk::Walk;
use super::{bytes, names};
use crate::fatbin::{self, Budget, Format, Image, Region};

/// How far before a difference in PTX the start of its function is looked for.
const PTX_REACH: u64 = 16 << 20;
/// Missing targets matter most, so they have an allowance apart from the rest.
const TARGET_FINDINGS: usize = 128;

struct Bundle {
    number: usize,
    bytes: Region,
    hash: [u8; 32],
}

impl Walk {
    pub fn fat_binaries(&mut self, sides: [&Region; 2]) -> Result<()> {
        let Some([a, b]) = self.read(sides, bundles)? else {
            return self.bytes(sides);
        };
        let before = self.count();
        let step = |bundle: &Bundle| Step::new(Level::Bundle, bundle.number.to_string());
        // Bundles have no names. Those that are the same are matched first, and the rest in order.
        let mut pairing = pair([&a, &b], |bundle| bundle.hash);
        let shared = pairing.only[0].len().min(pairing.only[1].len());
        let [in_a, in_b] = pairing.only.each_mut().map(|only| only.drain(..shared));
        let differing: Vec<_> = in_a.zip(in_b).map(<[_; 2]>::from).collect();
        self.membership(&pairing, "bundles", step)?;

        // A target that one side lacks is mostly missing from every bundle, and is reported once.
        let mut lacking = BTreeSet::new();
        self.list(&differing, "bundles that differ", |walk, bundles| {
            let sides = bundles.map(|bundle| &bundle.bytes);
            match a.len().max(b.len()) {
                1 => walk.bundle(sides, &mut lacking),
                _ => walk.within(step(bundles[0]), |walk| walk.bundle(sides, &mut lacking)),
            }
        })?;
        if self.count() == before {
            self.layout(sides, "bundles")?;
        }
        Ok(())
    }

    fn bundle(
        &mut self,
        sides: [&Region; 2],
        lacking: &mut BTreeSet<(usize, String)>,
    ) -> Result<()> {
        let Some([a, b]) = self.read(sides, fatbin::images)? else {
            return self.bytes(sides);
        };
        let before = self.count();
        let step = |image: &Image| Step::new(Level::Target, &image.target);
        let mut pairing = pair([&a, &b], |image| &image.target);
        let has_same_targets = pairing.only.iter().all(Vec::is_empty);
        for (side, only) in pairing.only.iter_mut().enumerate() {
            only.retain(|image| lacking.insert((side, image.target.clone())));
        }
        self.allowing(TARGET_FINDINGS, |walk| walk.membership(&pairing, "targets", step))?;
        let mut differing = Vec::new();
        for images in pairing.both {
            if !bytes::same(images.map(|image| &image.code.stored), &self.budget)? {
                differing.push(images);
            }
        }
        self.list(&differing, "targets that differ", |walk, images| {
            let code = images.map(|image| &image.code);
            walk.within(step(images[0]), |walk| match images[0].target.starts_with("compute_") {
                true => walk.packed(code, Self::ptx),
                false => walk.packed(code, Self::files),
            })
        })?;
        if has_same_targets && self.count() == before {
            if sides[0].head(4)? == b"CCOB" || sides[1].head(4)? == b"CCOB" {
                self.recompressed(sides);
            } else {
                self.layout(sides, "code objects")?;
            }
        }
        Ok(())
    }

    /// Names the function in which two texts of PTX first differ.
    fn ptx(&mut self, sides: [&Region; 2]) -> Result<()> {
        if Format::of(&sides[0].head(32)?).is_some() {
            return self.files(sides);
        }
        let finding = bytes::describe(sides, true, &self.budget)?;
        let first = bytes::first_difference(sides, &self.budget)?.unwrap_or(0);
        let start = first.saturating_sub(PTX_REACH);
        let text = sides[0].window(start, first - start + 4096)?;
        match ptx_function(&text, text.len().min((first - start) as usize)) {
            Some(step) => self.report_at(step, finding),
            None => self.report(finding),
        }
        Ok(())
    }
}

fn bundles(section: &Region, budget: &Budget) -> Result<Vec<Bundle>> {
    let parts = fatbin::split(section, budget)?.into_iter().zip(1..);
    parts
        .map(|(bytes, number)| Ok(Bundle { number, hash: bytes.fingerprint(budget)?, bytes }))
        .collect()
}

/// The kernel or function whose definition holds `offset`.
fn ptx_function(text: &[u8], offset: usize) -> Option<Step> {
    let starts = [(Level::Kernel, ".entry "), (Level::Function, ".func ")].into_iter();
    let (start, kind) = starts
        .filter_map(|(kind, word)| {
            Some((memmem::rfind(&text[..offset], word.as_bytes())? + word.len(), kind))
        })
        .max_by_key(|(start, _)| *start)?;
    if memmem::find(&text[start..offset], b"\n}\n").is_some() {
        return None;
    }
    let mut rest = text[start..].trim_ascii_start();
    // A function's result comes before its name.
    if rest.starts_with(b"(") {
        rest = rest[memchr::memchr(b')', rest)? + 1..].trim_ascii_start();
    }
    let name = rest.split(|&byte| byte == b'(' || byte.is_ascii_whitespace()).next()?;
    Some(Step { kind, name: names::demangled(name) })
}
