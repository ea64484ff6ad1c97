//! Opens folders, archives and compressed files, which are told apart by content and not by name.
//!
//! Nothing is extracted. A member is a range of its archive, or is unpacked on demand into memory
//! or a file without a name, so no name in an archive ever reaches the host's filesystem.

mod cpio;
pub mod folder;
mod oci;
mod rpm;
mod tar;
mod zip;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result};

use super::names;
use crate::fatbin::{Budget, Format, Quota, Region, archive};

/// How many formats may lie within each other.
pub const MAX_DEPTH: usize = 16;
/// The field of a member's metadata that says when it was changed.
pub const TIME: &str = "time";

#[derive(Clone)]
pub enum Content {
    Bytes(Region),
    /// A regular file of the host.
    File(PathBuf),
    Folder(PathBuf),
    Zipped(zip::Entry),
}

pub struct Member {
    /// Its whole path in the archive or the folder.
    pub name: Vec<u8>,
    /// Fields and their values, which are safe to show.
    pub metadata: Vec<(&'static str, String)>,
    /// None but for a regular file.
    pub content: Option<Content>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Compressed,
    Ar,
    Cpio,
    Rpm,
    Tar,
    Zip,
    Elf,
    Fat,
    Plain,
}

impl Shape {
    pub fn is_archive(self) -> bool {
        matches!(self, Self::Ar | Self::Cpio | Self::Rpm | Self::Tar | Self::Zip)
    }

    pub fn of(file: &Region) -> Result<Self> {
        let head = file.head(262)?;
        Ok(match (Format::of(&head), &head[..]) {
            (Some(Format::Archive), _) => Self::Ar,
            (Some(Format::Elf), _) => Self::Elf,
            (Some(Format::Fat), _) => Self::Fat,
            (_, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) => Self::Zip,
            (_, [0xed, 0xab, 0xee, 0xdb, ..]) => Self::Rpm,
            _ if cpio::is_start(&head) => Self::Cpio,
            (_, [0x1f, 0x8b, 8, ..] | [0xfd, b'7', b'z', b'X', b'Z', 0, ..])
            | (_, [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..])
            | (_, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) => {
                Self::Compressed
            }
            _ if head.get(257..) == Some(b"ustar") => Self::Tar,
            _ => Self::Plain,
        })
    }
}

/// What `file` unpacks to, or `file` itself if it is not compressed.
pub fn decompress(file: &Region, budget: &Budget) -> Result<Region> {
    match Shape::of(file)? {
        Shape::Compressed => budget.keep(hbuild_toolchains::decompress(file.reader())?),
        _ => Ok(file.clone()),
    }
}

impl Content {
    /// What the user has named.
    pub fn at(path: &Path) -> Result<Self> {
        let hint = "name a regular file or a folder that you can read";
        match path.metadata().map_err(|cause| unreadable(path, cause).with_hint(hint))? {
            found if found.is_dir() => Ok(Self::Folder(path.into())),
            found if found.is_file() => Ok(Self::Bytes(open(path)?)),
            _ => Err(unreadable(path, "it is a pipe, a socket or a device").with_hint(hint)),
        }
    }

    /// Its bytes, unless it is a folder.
    pub fn bytes(&self, budget: &Budget) -> Result<Option<Region>> {
        match self {
            Self::Bytes(bytes) => Ok(Some(bytes.clone())),
            Self::File(path) => open(path).map(Some),
            Self::Folder(_) => Ok(None),
            Self::Zipped(entry) => entry.bytes(budget).map(Some),
        }
    }

    /// Its members, if it is a folder or an archive, compressed or not.
    pub fn members(&self, budget: &Budget) -> Result<Option<Vec<Member>>> {
        let mut members = Vec::new();
        let mut quota = Quota::new("members");
        let mut add = |member: Member| {
            budget.check()?;
            let values = member.metadata.iter().map(|(_, value)| value.len());
            quota.take(member.name.len() + values.sum::<usize>())?;
            members.push(member);
            Ok(())
        };
        if let Self::Folder(path) = self {
            folder::entries(path)?.try_for_each(|member| add(member?))?;
        } else if let Some(file) = self.bytes(budget)? {
            let file = decompress(&file, budget)?;
            match Shape::of(&file)? {
                Shape::Tar => tar::read(&file, &mut add)?,
                Shape::Cpio => cpio::read(&file, &mut add)?,
                Shape::Rpm => rpm::read(&file, &mut add)?,
                Shape::Zip => zip::read(&file, &mut add)?,
                Shape::Ar => {
                    archive::members(&file)?.into_iter().try_for_each(|it| add(it.into()))?
                }
                _ => return Ok(None),
            }
        }
        oci::name_blobs(&mut members, budget);
        Ok(Some(members))
    }
}

impl From<archive::Member> for Member {
    fn from(member: archive::Member) -> Self {
        let archive::Member { name, time, user, group, mode, content } = member;
        let metadata = vec![
            (TIME, time.to_string()),
            ("owner", format!("{user}:{group}")),
            ("mode", format!("{:o}", mode & 0o7777)),
        ];
        Self { name, metadata, content: Some(Content::Bytes(content)) }
    }
}

/// A member's name as a folder would have it: `./usr/` is `usr`, and `./` is `.`.
fn tidy(name: &[u8]) -> Vec<u8> {
    let name = name.strip_suffix(b"/").unwrap_or(name);
    name.strip_prefix(b"./").unwrap_or(name).to_vec()
}

fn open(path: &Path) -> Result<Region> {
    let region = File::open(path).and_then(|file| Region::of_file(file, None));
    region.map_err(|cause| unreadable(path, cause))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read {}: {cause}", shown_path(path)))
}

pub fn shown_path(path: &Path) -> String {
    names::shown(path.as_os_str().as_bytes())
}
