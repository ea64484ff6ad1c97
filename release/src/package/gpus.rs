//! Reads the binaries of a package or an output, and refuses one that lacks a GPU target.
//!
//! The unit is what gets loaded: each program or library with code for a vendor's GPUs must have
//! all of that vendor's targets. Loose code objects often come one to a target, so count as one.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use hbuild_core::{Entry, Error, ErrorKind, Result, Store, Task, TaskContext};
use hbuild_starlark_rules::package::{Checked, Gpus, is_nvidia};
use serde::{Deserialize, Serialize};

use super::archive::{Member, Packer};
use crate::fatbin::elf::Elf;
use crate::fatbin::{self, Budget, Format, Region};

/// How many files an error lists.
const SHOWN: usize = 12;
/// How many compiler calls it quotes.
const SHOWN_CALLS: usize = 3;
/// Where an ELF header names its machine, and how it names GPUs.
const MACHINE: Range<usize> = 18..20;
const CUDA: &[u8] = &[190, 0];
const AMDGPU: &[u8] = &[224, 0];
const PASS_ON: &str = "make its build use the list of targets, which recipes get as \
    GPU_TARGETS, CMAKE_CUDA_ARCHITECTURES or NVCC_GENCODE, or else name the targets that \
    it must have in `gpus`";

/// A file or a compiler call, with the targets that it has code for.
struct GpuCode {
    name: String,
    targets: BTreeSet<String>,
    is_exempt: bool,
}

impl GpuCode {
    fn lacks(&self, wanted: &str) -> bool {
        !self.is_exempt
            && self.targets.iter().any(|found| is_nvidia(found) == is_nvidia(wanted))
            && !self.has(wanted)
    }

    fn has(&self, wanted: &str) -> bool {
        self.targets.iter().any(|found| serves(found, wanted))
    }
}

/// Yields an empty folder if its first input has the GPU code that it must have. Other inputs list
/// the compiler calls that made it, for the error.
#[derive(Deserialize, Serialize)]
pub struct GpuCheck {
    pub(super) gpus: Gpus,
    pub(super) checked: Checked,
}

impl GpuCheck {
    /// The reverse of [`Task::saved`].
    pub fn restore(saved: &str) -> Option<Self> {
        serde_json::from_str(saved).ok()
    }

    /// Fails if `members` lack a target. `calls` are files of `ctx.actions.device_calls`.
    pub(super) fn require(
        &self,
        packer: &Packer,
        members: &[Member],
        calls: &[Entry],
    ) -> Result<()> {
        let gpus = &self.gpus;
        if gpus.required.is_empty() && gpus.if_any.is_empty() {
            return Ok(());
        }
        let binaries = self.binaries(packer, members)?;
        let absent: Vec<_> =
            gpus.required.iter().filter(|it| !binaries.iter().any(|one| one.has(it))).collect();
        let wanted: BTreeSet<_> = gpus.required.iter().chain(&gpus.if_any).collect();
        let lacking = binaries.iter().filter(|one| wanted.iter().any(|it| one.lacks(it)));
        let lacking: Vec<_> = lacking.collect();
        if !absent.is_empty() && binaries.is_empty() {
            let message = format!("it lacks {}, and has no GPU code at all", list(absent));
            Err(Error::input(message).with_hint(
                "turn on the project's GPU support, or write `gpus = []` for a host-only package",
            ))
        } else if !absent.is_empty() {
            let output =
                table(&Vec::from_iter(&binaries)) + &quote_calls(packer.store, calls, &absent)?;
            let error = Error::input(format!("it lacks {}", list(absent)));
            Err(error.with_output(output).with_hint(PASS_ON))
        } else if let Some(first) = lacking.first() {
            let missing: Vec<_> = wanted.into_iter().filter(|it| first.lacks(it)).collect();
            let output = table(&lacking) + &quote_calls(packer.store, calls, &missing)?;
            Err(Error::input(format!("{} lacks {}", first.name, list(missing)))
                .with_output(output)
                .with_hint(format!(
                    "{PASS_ON}. Files that are meant so go in `gpu_exempt`. To take it as it is, add\n  gpus = {:?}",
                    Vec::from_iter(&first.targets)
                )))
        } else {
            Ok(())
        }
    }

    fn binaries(&self, packer: &Packer, members: &[Member]) -> Result<Vec<GpuCode>> {
        let exemptions = self.gpus.exemptions().map_err(|invalid| invalid.error)?;
        let mut binaries = Vec::new();
        let mut loose = Vec::new();
        let scratch = packer.store.scratch()?;
        for member in members {
            let Some(content) = member.content() else { continue };
            let mut reader = packer.reader(content)?;
            let mut head = Vec::new();
            reader.by_ref().take(32).read_to_end(&mut head)?;
            let is_loose = match Format::of(&head) {
                None => continue,
                Some(Format::Elf) => matches!(head.get(MACHINE), Some(CUDA | AMDGPU)),
                Some(format) => format == Format::Fat,
            };
            // The store checks a blob only as a stream, and the reader needs to seek. So it gets a copy.
            let mut copy = tempfile::tempfile_in(scratch.path())?;
            io::copy(&mut BufReader::with_capacity(1 << 18, head.chain(reader)), &mut copy)?;
            let name = format!("/{}", member.path);
            let is_exempt = exemptions.is_match(&member.path);
            let file = Region::of_file(copy, None)?;
            let found = fatbin::targets_in(&file, &Budget::default());
            let targets: BTreeSet<_> = match found {
                Ok(targets) => targets.into_iter().map(|target| target.name).collect(),
                Err(error) if error.kind != ErrorKind::Input => return Err(error),
                Err(_) if is_exempt => continue,
                Err(_) if self.checked == Checked::Output && is_no_binary(&file, &head) => continue,
                Err(error) => {
                    return Err(error
                        .context(format_args!("cannot read the GPU code of {name}"))
                        .with_hint("if the file is meant to be so, name it in `gpu_exempt`"));
                }
            };
            tracing::debug!(name, ?targets, "read the GPU targets of a file");
            if !targets.is_empty() {
                let group = if is_loose && !is_exempt { &mut loose } else { &mut binaries };
                group.push(GpuCode { name, targets, is_exempt });
            }
        }
        if let [first, others @ ..] = &mut loose[..] {
            if !others.is_empty() {
                first.name += &format!(" (with {} more loose code objects)", others.len());
            }
            others.iter_mut().for_each(|other| first.targets.append(&mut other.targets));
        }
        binaries.extend(loose.into_iter().next());
        Ok(binaries)
    }
}

impl Task for GpuCheck {
    fn kind(&self) -> &'static str {
        "gpu-check"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["v1".to_owned(), serde_json::to_string(self).map_err(std::io::Error::from)?])
    }

    fn saved(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let [Entry::Dir(tree), calls @ ..] = inputs else {
            return Err(Error::input("only a folder can be checked for GPU code"));
        };
        let store = context.store();
        let packer = Packer { store, check_stopped: &|| context.check_stopped() };
        let mut members = packer.members(*tree)?;
        if self.checked == Checked::Packages {
            for member in &mut members {
                member.path.drain(..member.path.find('/').map_or(0, |slash| slash + 1));
            }
        }
        self.require(&packer, &members, calls)
            .map_err(|error| error.context("the output fails its GPU check"))?;
        Ok(Entry::Dir(store.empty_tree()))
    }
}

/// Whether not even the file's table of sections or members can be read.
fn is_no_binary(file: &Region, head: &[u8]) -> bool {
    match Format::of(head) {
        Some(Format::Elf) => Elf::parse(file).is_err(),
        Some(Format::Archive) => fatbin::archive::members(file).is_err(),
        Some(Format::Fat) | None => false,
    }
}

/// Quotes the calls that built for the vendor of one of `missing`, but not for that target.
fn quote_calls(store: &Store, calls: &[Entry], missing: &[&String]) -> Result<String> {
    let mut text = String::new();
    for file in calls.iter().filter_map(Entry::digest) {
        text += &String::from_utf8_lossy(&store.read(file)?);
    }
    let quote = |line: &str| {
        let (targets, command) = line.split_once('\t')?;
        let targets = targets.split(',').map(str::to_owned).collect();
        let call = GpuCode { name: String::new(), targets, is_exempt: false };
        let is_to_blame = missing.iter().any(|wanted| call.lacks(wanted));
        is_to_blame.then(|| format!("this call built for {}:\n  {command}\n", list(&call.targets)))
    };
    Ok(text.lines().filter_map(quote).take(SHOWN_CALLS).collect())
}

/// Whether code for `found` is what someone who asked for `wanted` can run. If `wanted` does not
/// mention xnack, it is taken as off, which is the GPUs' default.
fn serves(found: &str, wanted: &str) -> bool {
    let mut features = found.split(':');
    let mut asked = wanted.split(':');
    if features.next() != asked.next() {
        return wanted.starts_with("sm_") && found.strip_suffix(['a', 'f']) == Some(wanted);
    }
    features.all(|feature| {
        let name = feature.trim_end_matches(['+', '-']);
        let choice = asked.clone().find(|choice| choice.starts_with(name));
        choice.map_or(feature != "xnack+", |choice| choice == feature)
    })
}

fn list<'a>(targets: impl IntoIterator<Item = &'a String>) -> String {
    targets.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn table(binaries: &[&GpuCode]) -> String {
    let line = |binary: &&GpuCode| format!("{} has {}\n", binary.name, list(&binary.targets));
    let mut table: String = binaries.iter().take(SHOWN).map(line).collect();
    if binaries.len() > SHOWN {
        table += &format!("and {} more files\n", binaries.len() - SHOWN);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::serves;

    #[test]
    fn code_serves_those_who_can_run_it() {
        for (found, wanted, expected) in [
            ("gfx90a", "gfx90a:xnack+", true),
            ("gfx90a:xnack-", "gfx90a", true),
            ("gfx90a:sramecc+:xnack+", "gfx90a:xnack+", true),
            ("gfx90a:xnack+", "gfx90a", false),
            ("gfx90a:xnack-", "gfx90a:xnack+", false),
            ("gfx90a", "gfx90", false),
            ("sm_90a", "sm_90", true),
            ("sm_90", "sm_90a", false),
            ("compute_90", "sm_90", false),
            ("sm_90", "compute_90", false),
            ("sm_100", "sm_100f", false),
            ("sm_100f", "sm_100", true),
            ("amdgcnspirv", "gfx90a", false),
        ] {
            assert_eq!(serves(found, wanted), expected, "{found} for {wanted}");
        }
    }
}
