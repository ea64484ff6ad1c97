//! Debian's packages: an `ar` archive of a version, the control files and the data.

use std::io;

use hbuild_core::{Digest, Entry, Error, Result};
use md5::{Digest as _, Md5};

use super::Metadata;
use super::archive::{Member, Packer, TIME, bytes};

/// An `ar` header has ten digits for a size.
const LARGEST: u64 = 9_999_999_999;

pub fn pack(packer: &Packer, metadata: &Metadata, mut members: Vec<Member>) -> Result<Digest> {
    if let Some(member) = members.iter().find(|member| member.path.contains('\n')) {
        return Err(member.refused("dpkg takes no line break in a name"));
    }
    // dpkg unpacks in this order, so a library is there before the links to it change.
    members.sort_by_key(|member| matches!(member.entry, Entry::Symlink(_)));
    let mut conffiles = Vec::new();
    let mut md5sums = Vec::new();
    for member in &members {
        let Some(content) = member.content() else { continue };
        let mut md5 = Md5::new();
        io::copy(&mut packer.reader(content)?, &mut md5)?;
        md5sums.extend(bytes(&format!("{}  {}\n", const_hex::encode(md5.finalize()), member.path)));
        if member.is_configuration() {
            conffiles.extend(bytes(&format!("/{}\n", member.path)));
        }
    }
    let root = || Member::new(packer.store, "", Entry::Dir(packer.store.empty_tree()));
    let mut control_files = vec![root()?];
    let control = control(metadata, &members).into_bytes();
    for (name, content) in [("conffiles", conffiles), ("control", control), ("md5sums", md5sums)] {
        if !content.is_empty() {
            control_files.push(packer.member(name, &content)?);
        }
    }
    members.insert(0, root()?);
    let parts = [
        ("debian-binary", packer.store.put_bytes(b"2.0\n")?),
        ("control.tar.zst", packer.tar_zst(&control_files, "./")?),
        ("data.tar.zst", packer.tar_zst(&members, "./")?),
    ];
    if parts.iter().any(|(_, part)| part.size > LARGEST) {
        return Err(Error::input("a Debian package cannot hold 10 GB or more, once compressed")
            .with_hint("split it, build for fewer GPU targets, or use another format"));
    }
    packer.blob(|file| {
        let mut archive = ar::Builder::new(file);
        for (name, part) in parts {
            let mut header = ar::Header::new(name.into(), part.size);
            header.set_mode(0o100644);
            header.set_mtime(TIME);
            archive.append(&header, packer.reader(part)?)?;
        }
        Ok(())
    })
}

fn control(metadata: &Metadata, members: &[Member]) -> String {
    let kibibytes: u64 = members.iter().map(|member| member.size().div_ceil(1024).max(1)).sum();
    let mut description = metadata.summary().to_owned();
    for line in metadata.description.trim().lines().skip(1).map(str::trim_end) {
        description += "\n ";
        description += if line.is_empty() { "." } else { line };
    }
    let fields = [
        ("Package", metadata.name.as_str()),
        ("Version", &metadata.version),
        ("Architecture", metadata.debian_architecture()),
        ("Maintainer", metadata.packager()),
        ("Installed-Size", &kibibytes.to_string()),
        ("Depends", &metadata.depends.join(", ")),
        ("Conflicts", &metadata.conflicts.join(", ")),
        ("Provides", &metadata.provides.join(", ")),
        ("Priority", "optional"),
        ("Homepage", &metadata.url),
        ("License", metadata.license.trim()),
        ("Description", &description),
    ];
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name}: {value}\n")).collect()
}
