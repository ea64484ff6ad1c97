//! Reads zip archives whose members are stored or deflated.

use std::io::{BufReader, Read, Seek};

use ::zip::ZipArchive;
use ::zip::result::ZipError;
use hbuild_core::{Error, Result};

use super::head;
use super::members::{MAX_PATH, Members, damaged, unsupported};

pub fn is_zip(magic: &[u8]) -> bool {
    matches!(magic, b"PK\x03\x04" | b"PK\x05\x06")
}

pub fn read_zip(source: impl Read + Seek, members: &mut Members<'_>) -> Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(source)).map_err(unreadable)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(unreadable)?;
        let name = member.name_raw().to_vec();
        if member.is_dir() {
            members.folder(name.strip_suffix(b"\\").unwrap_or(&name))?;
        } else if member.is_symlink() {
            members.symlink(&name, &head(&mut member, MAX_PATH as u64 + 1).map_err(damaged)?)?;
        } else {
            let executable = member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            members.file(&name, executable, member.size(), &mut member)?;
        }
    }
    Ok(())
}

fn unreadable(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(_) | ZipError::InvalidArchive(_) => damaged(cause),
        _ => unsupported(cause),
    }
}
