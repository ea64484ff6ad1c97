//! Arch's packages: a tar archive that starts with `.BUILDINFO`, `.MTREE` and `.PKGINFO`.

use std::io::{Read, Write};

use hbuild_core::{Digest, DigestFunction, Entry, Result};

use super::archive::{Gzip, Member, Packer, TIME, bytes};
use super::{Identity, Metadata};

const MAX_INFO_SIZE: u64 = 1 << 20;

pub fn pack(packer: &Packer, metadata: &Metadata, members: &[Member]) -> Result<Digest> {
    for member in members {
        if member.path.starts_with('.') {
            return Err(member.refused("pacman takes a top name with a leading dot as its own"));
        } else if member.path.contains('\n') {
            return Err(member.refused("pacman takes no line break in a name"));
        }
    }
    let info = package_info(metadata, members);
    let build_info = packer.member(".BUILDINFO", &build_info(metadata, &info))?;
    let info = packer.member(".PKGINFO", &info)?;
    let mtree = mtree(packer, [&build_info, &info].into_iter().chain(members))?;
    let mtree = packer.member(".MTREE", &mtree)?;
    packer.tar_zst([&build_info, &mtree, &info].into_iter().chain(members), "")
}

fn lines<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name} = {value}\n")).collect()
}

fn package_info(metadata: &Metadata, members: &[Member]) -> Vec<u8> {
    let mut info = lines([
        ("pkgname", metadata.name.as_str()),
        ("pkgbase", &metadata.name),
        ("xdata", "pkgtype=pkg"),
        ("pkgver", &metadata.pacman_version()),
        ("pkgdesc", metadata.summary()),
        ("url", &metadata.url),
        ("builddate", &TIME.to_string()),
        ("packager", metadata.packager()),
        ("size", &members.iter().map(Member::size).sum::<u64>().to_string()),
        ("arch", &metadata.architecture),
        ("license", metadata.license.trim()),
    ]);
    for (name, items) in [
        ("conflict", &metadata.conflicts),
        ("provides", &metadata.provides),
        ("depend", &metadata.depends),
    ] {
        info += &lines(items.iter().map(|item| (name, item.as_str())));
    }
    let kept = members.iter().filter(|member| member.is_configuration());
    let kept = lines(kept.map(|member| ("backup", member.path.as_str())));
    [info.into_bytes(), bytes(&kept)].concat()
}

/// There is no PKGBUILD to hash, so `.PKGINFO` stands for it. hbuild's own version is left out, as
/// every release of one behaviour version must give the same bytes.
fn build_info(metadata: &Metadata, package_info: &[u8]) -> Vec<u8> {
    let tool_version = format!("{}-1-{}", metadata.behaviour, metadata.architecture);
    lines([
        ("format", "2"),
        ("pkgname", &metadata.name),
        ("pkgbase", &metadata.name),
        ("pkgver", &metadata.pacman_version()),
        ("pkgarch", &metadata.architecture),
        ("pkgbuild_sha256sum", &DigestFunction::Sha256.hash(package_info).to_string()),
        ("packager", metadata.packager()),
        ("builddate", &TIME.to_string()),
        ("builddir", "/build"),
        ("startdir", "/build"),
        ("buildtool", "hbuild"),
        ("buildtoolver", &tool_version),
    ])
    .into_bytes()
}

/// What `pacman -Qkk` checks the installed files against.
fn mtree<'a>(packer: &Packer, members: impl Iterator<Item = &'a Member>) -> Result<Vec<u8>> {
    let mut text = Gzip::new(Vec::new());
    writeln!(text, "#mtree\n/set uid=0 gid=0")?;
    for member in members {
        write!(text, "./{} time={TIME}.0 mode={:o} ", escaped(&member.path), member.mode)?;
        match &member.entry {
            Entry::Dir(_) => writeln!(text, "type=dir")?,
            Entry::Symlink(target) => writeln!(text, "type=link link={}", escaped(target))?,
            Entry::File { digest, .. } => {
                let sha256 = packer.sha256(*digest)?;
                writeln!(text, "type=file size={} sha256digest={sha256}", digest.size)?;
            }
        }
    }
    Ok(text.finish()?)
}

fn escaped(name: &str) -> String {
    let spell = |byte: u8| match byte.is_ascii_graphic() && !b"#=\\".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    bytes(name).into_iter().map(spell).collect()
}

/// The identity of the pacman package `content`, if it is one.
pub fn pacman_identity(content: impl Read) -> Result<Option<Identity>> {
    let mut archive = tar::Archive::new(hbuild_toolchains::decompress(content)?);
    // The metadata comes first.
    let mut first = archive.entries()?.map_while(|member| member.ok()).take(8);
    let Some(member) = first.find(|it| *it.path_bytes() == *b".PKGINFO") else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    member.take(MAX_INFO_SIZE).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name: &str| {
        let values = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
        values.collect::<Vec<_>>().join(" AND ")
    };
    Ok(Some(Identity {
        name: field("pkgname"),
        version: field("pkgver"),
        license: field("license"),
    }))
}
