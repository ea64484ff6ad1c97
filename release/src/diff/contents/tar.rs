//! Lists a tar archive by its headers alone.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use ::tar::{Archive, EntryType};
use hbuild_core::{Error, Result};

use super::{Content, Member, TIME, names, tidy};
use crate::fatbin::Region;

/// The most that one member's headers may take, long names and attributes included.
const MAX_HEADERS: usize = 1 << 20;

pub fn read(file: &Region, add: &mut dyn FnMut(Member) -> Result<()>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = Archive::new(Headers { source: file.reader(), allowance: &allowance });
    for entry in archive.entries_with_seek().map_err(malformed)? {
        let mut entry = entry.map_err(malformed)?;
        let header = entry.header().clone();
        let mut time = header.mtime().unwrap_or(0).to_string();
        let mut attributes = Vec::new();
        for field in entry.pax_extensions().map_err(malformed)?.into_iter().flatten().flatten() {
            let [key, value] = [field.key_bytes(), field.value_bytes()].map(names::exact);
            match &key[..] {
                "mtime" | "atime" | "ctime" => time += &format!(" {key}={value}"),
                "path" | "linkpath" | "size" | "uid" | "gid" => {}
                _ => attributes.push(format!("{key}={value}")),
            }
        }
        let kind = match header.entry_type() {
            EntryType::Regular | EntryType::Continuous => "file",
            EntryType::GNUSparse => "sparse file",
            EntryType::Directory => "folder",
            EntryType::Symlink => "link",
            EntryType::Link => "hard link",
            EntryType::Fifo => "pipe",
            EntryType::Char | EntryType::Block => "device",
            _ => "other",
        };
        let owner = [header.username_bytes(), header.groupname_bytes()];
        let [user, group] = owner.map(|name| names::exact(name.unwrap_or_default()));
        let metadata = vec![
            ("type", kind.into()),
            (TIME, time),
            ("mode", format!("{:o}", header.mode().unwrap_or(0) & 0o7777)),
            ("owner", format!("{}:{}", header.uid().unwrap_or(0), header.gid().unwrap_or(0))),
            ("owner's name", format!("{user}:{group}")),
            ("link", names::exact(&entry.link_name_bytes().unwrap_or_default())),
            ("extended header", attributes.join(" ")),
        ];
        // A sparse file is compared as it is stored.
        let size = match header.entry_type() {
            EntryType::GNUSparse => header.entry_size().map_err(malformed)?,
            _ => entry.size(),
        };
        let name = tidy(&entry.path_bytes());
        let bytes = file.slice(entry.raw_file_position(), size, &names::shown(&name))?;
        let content = kind.ends_with("file").then_some(Content::Bytes(bytes));
        add(Member { name, metadata, content })?;
        allowance.set(MAX_HEADERS);
    }
    Ok(())
}

fn malformed(cause: io::Error) -> Error {
    let cause = names::shown(cause.to_string().as_bytes());
    Error::input(format!("truncated or malformed tar archive: {cause}"))
}

/// Bounds what the `tar` crate reads, since it keeps a long name in memory whatever its size.
struct Headers<'a, R> {
    source: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Headers<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(count);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header exceeds 1 MiB"))?);
        Ok(count)
    }
}

impl<R: Seek> Seek for Headers<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}
