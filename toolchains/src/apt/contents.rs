//! A suite's `Contents` files, which say what package has each path.
//!
//! Mirrors and caches update them apart from the signed `Release` file, so they may be another day's.
//! Such a list only says where to look: the package itself must then prove that it has the file.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};

use hbuild_core::{Error, Listener, Result};
use sha2::{Digest, Sha256};

use super::index::Index;
use super::release::IndexFile;
use super::{AptSource, Resolver};
use crate::Fetcher;
use crate::archive::{decompress, head};
use crate::file_lists::{Archive, FileList, Listed, USUAL, is_sought};
use crate::net::{FetchError, Monitor};

/// Some six times Debian's largest, before and after it is decompressed.
const MAX_PACKED: u64 = 256 << 20;
const MAX_TEXT: u64 = 4 << 30;

/// The files of `source` that builds look for.
pub fn file_list(
    fetcher: &Fetcher,
    source: &AptSource,
    architecture: &str,
    listener: &dyn Listener,
) -> Result<FileList> {
    let (release, indexes) = Resolver::new(fetcher, listener).load(source, architecture)?;
    // Debian has lists for each component, and Ubuntu one for the whole suite.
    let folders = source.components.iter().map(|it| format!("{it}/")).chain([String::new()]);
    let paths =
        folders.flat_map(|folder| [architecture, "all"].map(|it| format!("{folder}Contents-{it}")));
    let files: Vec<_> = paths.map(|it| release.forms(&it)).filter(|it| !it.is_empty()).collect();
    if files.is_empty() {
        let message = format!("`{}` of {} publishes none", source.suite, source.repository()?);
        return Err(Error::host(message));
    }
    let mut list = FileList::default();
    let mut names = BTreeSet::from(USUAL.map(|(_, package)| package.to_owned()));
    let mut is_signed = true;
    for forms in &files {
        let contents = Contents::fetch(fetcher, forms, Monitor::outside_build(listener))?;
        is_signed &= contents.is_signed;
        contents
            .read(&mut list, &mut names)
            .map_err(|cause| Error::host(format!("{} is damaged: {cause}", forms[0].urls[0])))?;
    }
    let paragraph = |name: &str| indexes.iter().find_map(|index| offer(index, source, name));
    for name in &names {
        let Some(own) = paragraph(name) else { continue };
        let leads_here = |plain: &String| {
            let depends = paragraph(plain).and_then(|it| field(it, "Depends: "));
            depends.is_some_and(|it| it.split([' ', ',']).any(|word| word == name))
        };
        let plain_name = without_version(name).filter(leads_here);
        let proof = if is_signed { None } else { archive(own) };
        if is_signed || proof.is_some() {
            list.add_package(name, &Listed { plain_name, proof, ..Listed::default() });
        }
    }
    Ok(list)
}

/// Whether the Debian package `deb` installs `path`.
pub fn deb_has(deb: impl Read, path: &str) -> io::Result<bool> {
    let mut archive = ar::Archive::new(deb);
    while let Some(member) = archive.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            for entry in tar::Archive::new(decompress(member)?).entries()? {
                let name = entry?.path_bytes().into_owned();
                if name.strip_prefix(b"./").unwrap_or(&name) == path.as_bytes() {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

struct Contents {
    packed: Vec<u8>,
    /// Whether it has the hash that `Release` gives.
    is_signed: bool,
}

impl Contents {
    /// The first of `forms` that a mirror has, and the signed one if any mirror has that.
    fn fetch(fetcher: &Fetcher, forms: &[IndexFile], monitor: Monitor<'_>) -> Result<Self> {
        let mut failure = None;
        for form in forms {
            let mut other = None;
            let fetched =
                fetcher.fetch(fetcher.places(&form.urls, None)?, monitor, |_, body| {
                    let packed = head(body, MAX_PACKED)?;
                    if Sha256::digest(&packed)[..] == form.sha256 {
                        return Ok(Ok(Self { packed, is_signed: true }));
                    }
                    other = Some(Self { packed, is_signed: false });
                    Ok(Err(FetchError::Refused("it is not the one that is signed".to_owned())))
                })?;
            match (fetched, other) {
                (Ok(contents), _) | (_, Some(contents)) => return Ok(contents),
                (Err(failures), None) => _ = failure.get_or_insert(failures),
            }
        }
        Err(failure.unwrap_or_default().into_error("cannot download a list of files"))
    }

    /// Adds its files to `list`, and their packages to `names`. A line is a path, spaces, and
    /// `SECTION/PACKAGE,...`.
    fn read(&self, list: &mut FileList, names: &mut BTreeSet<String>) -> io::Result<()> {
        let mut text =
            BufReader::with_capacity(1 << 20, decompress(&self.packed[..])?.take(MAX_TEXT));
        let mut line = Vec::new();
        loop {
            line.clear();
            if text.by_ref().take(1 << 16).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            // Most lines are of documents and data, and are dropped before they are parsed.
            let is_data = line.starts_with(b"usr/share/") || line.starts_with(b"usr/src/");
            let has = |word: &[u8]| memchr::memmem::find(&line, word).is_some();
            if is_data && !has(b"onfig") {
                continue;
            }
            let parts = std::str::from_utf8(&line)
                .ok()
                .and_then(|it| it.trim_end().rsplit_once([' ', '\t']));
            let Some((path, packages)) = parts else { continue };
            let path = path.trim_ascii_end();
            for package in is_sought(path).then(|| packages.split(',')).into_iter().flatten() {
                let name = package.rsplit('/').next().unwrap_or(package);
                list.add_file(path, name);
                if !names.contains(name) {
                    names.insert(name.to_owned());
                }
            }
        }
    }
}

/// The paragraph of the package `name`, if `source` may take it.
fn offer<'a>(index: &'a Index, source: &AptSource, name: &str) -> Option<&'a str> {
    index.offers(name).find(|paragraph| {
        let built_from = field(paragraph, "Source: ").and_then(|it| it.split(' ').next());
        field(paragraph, "Package: ") == Some(name) && source.allows(built_from.unwrap_or(name))
    })
}

fn field<'a>(paragraph: &'a str, start: &str) -> Option<&'a str> {
    paragraph.lines().find_map(|line| line.strip_prefix(start))
}

fn archive(paragraph: &str) -> Option<Archive> {
    let path = field(paragraph, "Filename: ").filter(|it| !it.contains("../"))?;
    Some(Archive {
        path: path.trim_start_matches("./").to_owned(),
        size: field(paragraph, "Size: ")?.parse().ok()?,
        sha256: field(paragraph, "SHA256: ")?.to_owned(),
    })
}

/// `libboost-dev` for `libboost1.83-dev`.
fn without_version(name: &str) -> Option<String> {
    let versioned = name.strip_suffix("-dev")?;
    let plain = versioned.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    (plain != versioned).then(|| format!("{plain}-dev"))
}
