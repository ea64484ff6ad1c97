//! Reads tar archives: v7, ustar, GNU and pax.

use std::cell::Cell;
use std::io::{self, Read};

use ::tar::{Archive, EntryType};
use hbuild_core::Result;

use super::members::{Members, damaged, unsupported};

pub const BLOCK: usize = 512;
/// The most that may come between two files. Long names and pax headers are held in memory.
const MAX_HEADERS: u64 = 16 << 20;

/// Whether `start` is the first block of a tar archive. An empty one can only be told by its `name`.
pub fn is_tar(start: &[u8], name: &str) -> bool {
    if start.len() < BLOCK {
        return false;
    }
    if start.iter().all(|&byte| byte == 0) {
        return name.contains(".tar") || name.ends_with(".tgz");
    }
    let sum: u32 = start
        .iter()
        .enumerate()
        .map(|(at, &byte)| u32::from(if (148..156).contains(&at) { b' ' } else { byte }))
        .sum();
    let header = ::tar::Header::from_byte_slice(start);
    header.as_ustar().is_some()
        || header.as_gnu().is_some()
        || header.cksum().is_ok_and(|stated| stated == sum)
}

/// Adds the members of an uncompressed archive. Devices and pipes are left out.
pub fn read_tar(source: impl Read, members: &mut Members<'_>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = Archive::new(Metered { source, allowance: &allowance });
    for member in archive.entries().map_err(damaged)? {
        let mut member = member.map_err(damaged)?;
        let name = member.path_bytes().into_owned();
        let kind = member.header().entry_type();
        let target = member.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            EntryType::XGlobalHeader | EntryType::Char | EntryType::Block | EntryType::Fifo => {}
            // GNU's volume label.
            _ if kind.as_byte() == b'V' => {}
            EntryType::Symlink => members.symlink(&name, &target)?,
            EntryType::Link => members.hard_link(&name, &target)?,
            _ if kind.is_dir() || name.ends_with(b"/") => members.folder(&name)?,
            _ => {
                let mut records =
                    member.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
                if records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
                    let name = String::from_utf8_lossy(&name);
                    return Err(unsupported(format!("`{name}` is a sparse file in pax form")));
                }
                let executable = member.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
                allowance.set(u64::MAX);
                members.file(&name, executable, member.size(), &mut member)?;
            }
        }
        allowance.set(MAX_HEADERS);
    }
    // A compressor's checksum comes after the end of the archive. Like gzip, allow padding after that.
    match io::copy(&mut archive.into_inner().source.take(MAX_HEADERS), &mut io::sink()) {
        Err(cause) if cause.to_string() != "invalid gzip header" => Err(damaged(cause)),
        _ => Ok(()),
    }
}

/// Fails once more has been read than was allowed.
struct Metered<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(size as u64);
        self.allowance.set(
            left.ok_or_else(|| io::Error::other("a member's headers are larger than 16 MiB"))?,
        );
        Ok(size)
    }
}
