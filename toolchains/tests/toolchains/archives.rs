//! Small tar archives, written as lines.

use std::io::Write;

use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// An archive of `name=content`, `name*=content` (executable), `name -> target` (a symlink),
/// `name => target` (a hard link) and `name/`.
pub fn tar(lines: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for line in lines {
        let (kind, (name, rest)) =
            [(EntryType::Link, " => "), (EntryType::Symlink, " -> "), (EntryType::Regular, "=")]
                .into_iter()
                .find_map(|(kind, sign)| Some((kind, line.split_once(sign)?)))
                .unwrap_or((EntryType::Directory, (line, "")));
        let mut header = Header::new_gnu();
        let content = if kind.is_file() { rest } else { "" };
        header.set_entry_type(kind);
        header.set_mode(if name.ends_with('*') { 0o755 } else { 0o644 });
        header.set_size(content.len() as u64);
        // The library would refuse the names that some tests are about.
        let name = name.trim_end_matches('*');
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.set_link_name_literal(rest).unwrap();
        }
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(data: &[u8]) -> Vec<u8> {
    zstd::encode_all(data, 1).unwrap()
}

pub fn sha256(data: &[u8]) -> String {
    const_hex::encode(Sha256::digest(data))
}
