//! Reads a pacman package's `.PKGINFO`.

use std::io::Read;

use hbuild_core::Result;

use super::Identity;

const MAX_SIZE: u64 = 1 << 20;

/// The identity of the pacman package `content`, if it is one.
pub fn pacman_identity(content: impl Read) -> Result<Option<Identity>> {
    let mut archive = tar::Archive::new(hbuild_toolchains::decompress(content)?);
    // The metadata comes first.
    let mut first = archive.entries()?.map_while(|member| member.ok()).take(8);
    let Some(member) = first.find(|it| *it.path_bytes() == *b".PKGINFO") else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    member.take(MAX_SIZE).read_to_end(&mut bytes)?;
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
