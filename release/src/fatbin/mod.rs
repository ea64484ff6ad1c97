//! Finds the GPU code in a file.
//!
//! Files are untrusted. Each is read in pieces through a `Region`, and no size that it claims is
//! allocated before it has been checked against the file's length and a fixed limit.

pub(crate) mod archive;
mod budget;
mod bundle;
mod cuda;
pub(crate) mod elf;
mod offloading;
mod packed;
mod processor;
mod region;

use std::collections::BTreeMap;

use hbuild_core::{Error, Result};
use serde::Serialize;

pub(crate) use self::budget::{Budget, Quota};
use self::elf::{Elf, Holds};
pub(crate) use self::packed::Packed;
pub(crate) use self::region::{Region, Stream};

const MAX_TARGETS: usize = 1000;
const MAX_TARGET_NAME: usize = 256;

/// All the code that a file has for one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TargetSize {
    /// Such as `gfx90a`, `gfx90a:xnack-`, `sm_80`, or `compute_90` for PTX. It is printable ASCII.
    pub name: String,
    /// The size of its code objects, once they are decompressed.
    pub code_size: u64,
    /// How many code objects there are.
    pub code_objects: u64,
}

impl TargetSize {
    pub(crate) fn add_to(&self, totals: &mut BTreeMap<String, Self>) {
        let total = totals.entry(self.name.clone()).or_default();
        total.name.clone_from(&self.name);
        total.code_size = total.code_size.saturating_add(self.code_size);
        total.code_objects += self.code_objects;
    }
}

/// One entry of a fat binary.
pub(crate) struct Image {
    /// The GPU that it is for, as [`TargetSize::name`] spells it.
    pub target: String,
    /// A code object, PTX or bitcode.
    pub code: Packed,
}

/// The kinds of file that can hold GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// A program, a library or an object, for a host or for a GPU.
    Elf,
    /// An `ar` archive.
    Archive,
    /// One or more of Clang's offload bundles, CUDA's fat binaries or LLVM's offloading binaries.
    Fat,
}

impl Format {
    /// The format of a file that starts with `head`, of which 32 bytes are enough.
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Elf),
            _ if head.starts_with(b"!<arch>\n") => Some(Self::Archive),
            _ => Reader::of(head).map(|_| Self::Fat),
        }
    }
}

/// The GPU targets that have code in the file `data`, by name. A file of another format has none,
/// and one that is truncated or malformed is an error.
pub fn targets(data: &[u8]) -> Result<Vec<TargetSize>> {
    targets_in(&Region::from(data.to_vec()), &Budget::default())
}

/// As [`targets`], for a file that need not be in memory.
pub(crate) fn targets_in(file: &Region, budget: &Budget) -> Result<Vec<TargetSize>> {
    let mut tally = Tally { budget, targets: BTreeMap::new() };
    if Format::of(&file.head(32)?) == Some(Format::Archive) {
        for member in archive::members(file)? {
            let name = member.name.escape_ascii();
            tally.file(&member.content).map_err(|error| error.context(name))?;
        }
    } else {
        tally.file(file)?;
    }
    Ok(tally.targets.into_values().collect())
}

/// The fat binaries that lie one after another in `section`, as a linker leaves them.
pub(crate) fn split(section: &Region, budget: &Budget) -> Result<Vec<Region>> {
    let mut found = Vec::new();
    let mut quota = Quota::new("fat binaries");
    let mut rest = section.after_zeros()?;
    while !rest.is_empty() {
        budget.check()?;
        quota.take(0)?;
        let length = (Reader::of_region(&rest)?.length)(&rest, budget)?;
        found.push(rest.slice(0, length, "a fat binary")?);
        rest = rest.after(length, "a fat binary")?.after_zeros()?;
    }
    Ok(found)
}

/// The entries of one of the results of [`split`], without the host's and the empty ones.
pub(crate) fn images(fat: &Region, budget: &Budget) -> Result<Vec<Image>> {
    let mut images = (Reader::of_region(fat)?.images)(fat, budget)?;
    images.retain(|image| image.code.size > 0);
    Ok(images)
}

/// How to read one kind of fat binary.
struct Reader {
    /// Never gives zero.
    length: fn(&Region, &Budget) -> Result<u64>,
    images: fn(&Region, &Budget) -> Result<Vec<Image>>,
}

impl Reader {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x50, 0xed, 0x55, 0xba, ..] => Some(cuda::READER),
            [0x10, 0xff, 0x10, 0xad, ..] => Some(offloading::READER),
            // The second byte of the version tells it from text.
            [b'C', b'C', b'O', b'B', _, 0, ..] => Some(bundle::COMPRESSED),
            _ => head.starts_with(bundle::MAGIC).then_some(bundle::PLAIN),
        }
    }

    fn of_region(fat: &Region) -> Result<Self> {
        Self::of(&fat.head(32)?)
            .ok_or_else(|| Error::input("unknown data lies where a fat binary should start"))
    }
}

struct Tally<'b> {
    budget: &'b Budget,
    targets: BTreeMap<String, TargetSize>,
}

impl Tally<'_> {
    fn file(&mut self, file: &Region) -> Result<()> {
        self.budget.check()?;
        match Format::of(&file.head(32)?) {
            Some(Format::Elf) => self.elf(file),
            Some(Format::Fat) => self.fat(file),
            Some(Format::Archive) | None => Ok(()),
        }
    }

    fn elf(&mut self, file: &Region) -> Result<()> {
        let elf = Elf::parse(file)?;
        if let Some(target) = elf.gpu()? {
            return self.add(target, file.len());
        }
        // Sections that share their bytes could ask for the same work without end.
        let mut unclaimed = file.len();
        for section in &elf.sections {
            let within = |error: Error| error.context(section.name.escape_ascii());
            match section.holds().map_err(within)? {
                Holds::FatBinaries => {
                    unclaimed = unclaimed
                        .checked_sub(section.content.stored.len())
                        .ok_or_else(|| Error::input("sections of GPU code overlap"))?;
                    let content = section.content.open(self.budget).map_err(within)?;
                    self.fat(&content).map_err(within)?;
                }
                Holds::Image(target) => self.add(target, section.content.size)?,
                Holds::Code | Holds::Data => {}
            }
        }
        Ok(())
    }

    fn fat(&mut self, section: &Region) -> Result<()> {
        for fat in split(section, self.budget)? {
            self.budget.check()?;
            for image in images(&fat, self.budget)? {
                self.add(image.target, image.code.size)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: String, size: u64) -> Result<()> {
        if size > 0 {
            TargetSize { name, code_size: size, code_objects: 1 }.add_to(&mut self.targets);
        }
        if self.targets.len() > MAX_TARGETS {
            return Err(Error::input(format!("it names more than {MAX_TARGETS} GPU targets")));
        }
        Ok(())
    }
}

/// `name` as text, if it could be the name of a target.
fn target_name(name: &[u8]) -> Result<&str> {
    let fits = (1..=MAX_TARGET_NAME).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
    let text = str::from_utf8(name).ok().filter(|_| fits);
    text.ok_or_else(|| Error::input("the name of a GPU target is malformed"))
}

/// The little-endian number that `bytes` spell.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
