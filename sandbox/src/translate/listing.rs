//! Lists the folders that the kernel would list wrongly: merged ones, and those of `/proc`.
//!
//! How far a listing has got is the position of the caller's descriptor. Containers refuse us a copy of
//! that, so the position is read from `/proc`, and moved by swapping the descriptor for a new one.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Dir, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::view::{Place, Rights};
use super::{Answer, Request, Served};
use crate::proc_file::ProcFile;
use crate::variation::{next_entries, reversed};

struct Name {
    text: CString,
    inode: u64,
    kind: FileType,
}

/// Whether the kernel's own listing of `folder` is wrong.
fn is_made_up(folder: &Place) -> bool {
    folder.is_merged() || folder.rights() == Some(Rights::Proc)
}

/// Answers `getdents64`, or `getdents`, which glibc used until 2.28.
pub fn list(request: &Request<'_>, is_reversed: bool) -> Served {
    let paused = request.paused;
    let folder = request.opened()?;
    if !folder.is(FileType::Directory) || !is_made_up(&folder) && !is_reversed {
        return Ok(Answer::Resume);
    }
    let state = ProcFile::read(paused.thread(), &format!("fdinfo/{}", paused.int(0)));
    let position = state.number("pos").ok_or(Errno::BADF)?;
    let closes = state.octal("flags").is_some_and(|flags| flags as i32 & libc::O_CLOEXEC != 0);
    let size = paused.int(2) as u32;

    let moved = folder.open(OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
    let entries = if is_made_up(&folder) {
        let is_old = paused.number() != libc::SYS_getdents64;
        let (entries, next) = encode(&names(request, &folder)?, position, size as usize, is_old)?;
        fs::seek(&moved, SeekFrom::Start(next))?;
        entries
    } else {
        fs::seek(&moved, SeekFrom::Start(position))?;
        next_entries(&moved, size)?
    };
    let entries = if is_reversed { reversed(&entries) } else { entries };
    let answer = request.fill(paused.word(1), &entries)?;
    paused.replace(paused.int(0), moved, closes)?;
    Ok(answer)
}

/// As overlayfs has them: the lowest layer's names first.
fn names(request: &Request<'_>, folder: &Place) -> Result<Vec<Name>, Errno> {
    if !folder.is_merged() {
        let asker = request.family.asker(request.paused.thread());
        let is_shown = |name: &Name| match name.text.to_bytes() {
            b"." | b".." => true,
            name => request.view.child(asker, folder, OsStr::from_bytes(name)).is_ok(),
        };
        return Ok(read(&folder.host_path())?.into_iter().filter(is_shown).collect());
    }
    let mut layers =
        request.view.parts(folder).map(|it| read(&it)).collect::<Result<Vec<_>, _>>()?;
    layers.rotate_right(1);
    let mut topmost = HashMap::new();
    for name in layers.iter().skip(1).flatten() {
        topmost.entry(name.text.clone()).or_insert((name.inode, name.kind));
    }
    let mut seen = HashSet::new();
    let mut names: Vec<_> = layers.into_iter().flatten().collect();
    names.retain(|name| seen.insert(name.text.clone()));
    for name in &mut names {
        (name.inode, name.kind) =
            topmost.get(&name.text).copied().unwrap_or((name.inode, name.kind));
    }
    Ok(names)
}

fn read(folder: &Path) -> Result<Vec<Name>, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let name = |entry: fs::DirEntry| Name {
        text: entry.file_name().to_owned(),
        inode: entry.ino(),
        kind: entry.file_type(),
    };
    Dir::new(fs::open(folder, flags, Mode::empty())?)?.map(|entry| entry.map(name)).collect()
}

/// The `linux_dirent64` records that fit in `size`, from the name at `position` on, and the next position.
/// The old form has the kind in its last byte, and not before the name.
fn encode(
    names: &[Name],
    mut position: u64,
    size: usize,
    is_old: bool,
) -> Result<(Vec<u8>, u64), Errno> {
    const HEADER: usize = 19;
    let mut entries = Vec::new();
    for name in names.iter().skip(position as usize) {
        let text = name.text.to_bytes_with_nul();
        let length = (HEADER + text.len()).next_multiple_of(8);
        let end = entries.len() + length;
        if end > size {
            return if entries.is_empty() { Err(Errno::INVAL) } else { Ok((entries, position)) };
        }
        position += 1;
        entries.extend(name.inode.to_ne_bytes());
        entries.extend(position.to_ne_bytes());
        entries.extend((length as u16).to_ne_bytes());
        let is_known = name.kind != FileType::Unknown;
        entries.push(if is_known { (name.kind.as_raw_mode() >> 12) as u8 } else { 0 });
        entries.extend(text);
        entries.resize(end, 0);
        if is_old {
            entries[end - length + HEADER - 1..].rotate_left(1);
        }
    }
    Ok((entries, position))
}
