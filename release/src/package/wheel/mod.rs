//! Python's wheels: a zip archive whose name and `WHEEL` file say where it can be installed.
//!
//! The build backend's wheel is packed afresh, so its bytes do not depend on the backend's order of
//! files, times or compressor.

mod platform;

use std::collections::BTreeSet;
use std::io::{BufWriter, Read, Seek, Write};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hbuild_core::{Digest, Entry, Error, Result, Task, TaskContext};
use hbuild_starlark_rules::package::{Checked, Gpus, Libraries};
use serde::Serialize;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipArchive, ZipWriter};

use super::archive::{Member, Packer};
use super::{GpuCheck, Identity, linking};

const DIST_INFO: &str = ".dist-info";
const MAX_METADATA: u64 = 1 << 20;
/// Deflate's output depends on how its input arrives, so that comes in pieces of one size.
const PIECE: u64 = 128 * 1024;
/// Files from this size on get zip64 headers, since deflate can make one a little larger.
const LARGE: u64 = 0xf000_0000;

/// A task that makes a wheel of its first input, an unpacked one. Other inputs list the compiler
/// calls that made it, for the error about a missing GPU target.
#[derive(Serialize)]
pub struct Wheel {
    pub architecture: String,
    pub libraries: Libraries,
    pub gpus: Gpus,
}

impl Task for Wheel {
    fn kind(&self) -> &'static str {
        "package"
    }

    fn subject(&self) -> String {
        "wheel".to_owned()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["wheel-v1".to_owned(), serde_json::to_string(self).map_err(std::io::Error::from)?])
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let packer = Packer { store: context.store(), check_stopped: &|| context.check_stopped() };
        let [Entry::Dir(tree), calls @ ..] = inputs else {
            return Err(Error::input("only a folder can be packed"));
        };
        self.pack(&packer, *tree, calls).map_err(|error| error.context("cannot make the wheel"))
    }
}

impl Wheel {
    pub(super) fn pack(&self, packer: &Packer, tree: Digest, calls: &[Entry]) -> Result<Entry> {
        let mut files = packer.members(tree)?;
        files.retain(|member| !matches!(member.entry, Entry::Dir(_)));
        if let Some(odd) = files.iter().find(|it| it.content().is_none() || !it.is_plain_text()) {
            return Err(Error::input(format!("it cannot hold {:?}", odd.path))
                .with_hint("a wheel has no links, and its names are UTF-8 without line breaks"));
        }
        let (stem, about) = take_about(packer, &mut files)?;
        let check = GpuCheck { gpus: self.gpus.clone(), checked: Checked::Packages };
        check.require(packer, &files, calls)?;

        let binaries = linking::binaries(packer, &files, &self.architecture)?;
        let given = Vec::from_iter(fields(&about, "Tag").filter_map(|tag| tag.rsplit_once('-')));
        let is_pure = binaries.is_empty() && given.iter().all(|(_, platform)| *platform == "any");
        let mut warnings = Vec::new();
        let platform = match is_pure {
            true => "any".to_owned(),
            false => self.platform(&files, &binaries, &mut warnings)?,
        };
        // Each is an interpreter and an ABI, as in `cp312-abi3`.
        let pairs: BTreeSet<_> = given.iter().filter_map(|(it, _)| it.split_once('-')).collect();
        if pairs.is_empty() {
            return Err(Error::input("its WHEEL file has no valid `Tag`"));
        }
        let is_stale = |line: &str| {
            line.is_empty() || line.starts_with("Tag:") || line.starts_with("Root-Is-Purelib:")
        };
        let mut lines = Vec::from_iter(about.lines().filter(|it| !is_stale(it)).map(str::to_owned));
        lines.push(format!("Root-Is-Purelib: {is_pure}"));
        lines.extend(pairs.iter().map(|(python, abi)| format!("Tag: {python}-{abi}-{platform}")));
        let folder = format!("{stem}{DIST_INFO}/");
        files.push(packer.member(&format!("{folder}WHEEL"), (lines.join("\n") + "\n").as_bytes())?);

        // Installers read the metadata from the end of the archive.
        files.sort_by_cached_key(|file| (file.path.starts_with(&folder), file.path.clone()));
        files.push(record(packer, &files, &format!("{folder}RECORD"))?);
        let (pythons, abis): (BTreeSet<_>, BTreeSet<_>) = pairs.into_iter().unzip();
        let [pythons, abis] = [pythons, abis].map(|set| Vec::from_iter(set).join("."));
        let build: String = fields(&about, "Build").map(|number| format!("-{number}")).collect();
        let name = format!("{stem}{build}-{pythons}-{abis}-{platform}.whl");
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c)) {
            return Err(Error::input(format!("{name:?} is no name for a wheel")));
        }
        packer.result(&name, Entry::file(archive(packer, &files)?, false), &warnings)
    }
}

/// Removes `WHEEL` and the `RECORD` with its signatures from `files`. Returns the wheel's
/// `NAME-VERSION`, and the text of `WHEEL`.
fn take_about(packer: &Packer, files: &mut Vec<Member>) -> Result<(String, String)> {
    let about = |file: &Member| {
        let stem = file.path.strip_suffix("/WHEEL")?.strip_suffix(DIST_INFO)?;
        (!stem.contains('/')).then_some((stem.to_owned(), file.content()?))
    };
    let [(stem, content)] = &files.iter().filter_map(about).collect::<Vec<_>>()[..] else {
        return Err(Error::input("it must have exactly one NAME-VERSION.dist-info/WHEEL"));
    };
    let folder = format!("{stem}{DIST_INFO}/");
    files.retain(|file| {
        let name = file.path.strip_prefix(&folder);
        !matches!(name, Some("WHEEL" | "RECORD" | "RECORD.jws" | "RECORD.p7s"))
    });
    Ok((stem.clone(), String::from_utf8_lossy(&packer.store.read(*content)?).into_owned()))
}

/// The first line of each field `name`, in a file that starts like an e-mail.
fn fields<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let head = text.lines().take_while(|line| !line.is_empty());
    head.filter_map(move |line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// The list of `files` with their hashes and sizes, as CSV.
fn record(packer: &Packer, files: &[Member], own_path: &str) -> Result<Member> {
    let mut text = String::new();
    for file in files {
        let Some(content) = file.content() else { continue };
        let hash = URL_SAFE_NO_PAD.encode(packer.sha256(content)?.hash);
        let path = match file.path.contains([',', '"']) {
            true => format!("\"{}\"", file.path.replace('"', "\"\"")),
            false => file.path.clone(),
        };
        text += &format!("{path},sha256={hash},{}\n", content.size);
    }
    packer.member(own_path, format!("{text}{own_path},,\n").as_bytes())
}

fn archive(packer: &Packer, files: &[Member]) -> Result<Digest> {
    let scratch = packer.store.scratch()?;
    let mut output = tempfile::tempfile_in(scratch.path())?;
    let mut archive = ZipWriter::new(BufWriter::new(&output));
    let time = DateTime::from_date_and_time(2000, 1, 1, 0, 0, 0).unwrap_or_default();
    for file in files {
        let Some(content) = file.content() else { continue };
        let options = SimpleFileOptions::DEFAULT
            .compression_method(zip::CompressionMethod::Deflated)
            .last_modified_time(time)
            .unix_permissions(if file.mode & 0o100 == 0 { 0o644 } else { 0o755 })
            .large_file(content.size >= LARGE);
        archive.start_file(&file.path, options).map_err(std::io::Error::from)?;
        let mut reader = packer.reader(content)?;
        let mut piece = Vec::new();
        while reader.by_ref().take(PIECE).read_to_end(&mut piece)? > 0 {
            archive.write_all(&piece)?;
            piece.clear();
        }
    }
    archive.finish().map_err(std::io::Error::from)?.flush()?;
    output.rewind()?;
    packer.store.put_reader(output)
}

/// The identity of the wheel `content`, if it is one.
pub fn wheel_identity(content: impl Read + Seek) -> Result<Option<Identity>> {
    let Ok(mut archive) = ZipArchive::new(content) else { return Ok(None) };
    for index in (0..archive.len()).rev() {
        let file = archive.by_index(index).map_err(std::io::Error::from)?;
        let folder = file.name_raw().strip_suffix(b".dist-info/METADATA");
        if folder.is_some_and(|folder| !folder.contains(&b'/')) {
            let mut bytes = Vec::new();
            file.take(MAX_METADATA).read_to_end(&mut bytes)?;
            let text = String::from_utf8_lossy(&bytes);
            let field = |name| fields(&text, name).next().map(str::to_owned);
            return Ok(Some(Identity {
                name: field("Name").unwrap_or_default(),
                version: field("Version").unwrap_or_default(),
                license: field("License-Expression").or(field("License")).unwrap_or_default(),
            }));
        }
    }
    Ok(None)
}
