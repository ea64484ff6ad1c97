//! Reads from the start of a program's file what the kernel would run it with.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::io::{Errno, pread};

/// How many scripts the kernel lets be each other's interpreter, and the program at their end.
pub const MOST_INTERPRETERS: usize = 6;
/// How much of a script's first line the kernel reads.
const FIRST_LINE: usize = 256;
/// The `e_machine` of this processor, and of its 32-bit mode.
const MACHINES: [usize; 2] = if cfg!(target_arch = "x86_64") { [62, 3] } else { [183, 40] };

pub enum Image {
    /// Its interpreter, and that one's argument if it has one.
    Script(Vec<OsString>),
    /// Its dynamic loader, unless it is static.
    Elf(Option<OsString>),
    /// It is for this processor, but for another ABI.
    Foreign,
}

impl Image {
    pub fn of(file: &OwnedFd) -> Result<Self, Errno> {
        let mut start = [0; FIRST_LINE];
        pread(file, &mut start, 0)?;
        match start {
            [b'#', b'!', ref line @ ..] => script(line),
            [0x7f, b'E', b'L', b'F', 1, ..] if MACHINES.contains(&number(&start, 18, 2)) => {
                Ok(Self::Foreign)
            }
            [0x7f, b'E', b'L', b'F', 2, ..] => elf(file, &start),
            _ => Err(Errno::NOEXEC),
        }
    }
}

/// Only spaces and tabs separate, and all that follows the interpreter is one argument.
fn script(text: &[u8]) -> Result<Image, Errno> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &[u8]| {
        let start = text.iter().position(|byte| !is_blank(byte))?;
        let end = text.iter().rposition(|byte| !is_blank(byte))?;
        Some(text[start..=end].to_vec())
    };
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = trim(&text[..end.unwrap_or(text.len() - 1)]).ok_or(Errno::NOEXEC)?;
    let (name, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    // A name that goes on past what was read is not run.
    if end.is_none() && rest.is_empty() && !text.last().is_some_and(is_blank) {
        return Err(Errno::NOEXEC);
    }
    let words = [name.to_vec()].into_iter().chain(trim(rest));
    Ok(Image::Script(words.map(|word| OsStr::from_bytes(&word).to_owned()).collect()))
}

fn elf(file: &OwnedFd, header: &[u8]) -> Result<Image, Errno> {
    const SEGMENT_SIZE: usize = 56;
    const PT_INTERP: usize = 3;
    let is_program = matches!(number(header, 16, 2), 2 | 3);
    if !is_program || number(header, 18, 2) != MACHINES[0] || number(header, 54, 2) != SEGMENT_SIZE
    {
        return Err(Errno::NOEXEC);
    }
    let read = |offset: usize, size: usize| {
        let mut data = vec![0; size];
        let is_whole = pread(file, &mut data[..], offset as u64) == Ok(size);
        is_whole.then_some(data).ok_or(Errno::NOEXEC)
    };
    let segments = read(number(header, 32, 8), number(header, 56, 2) * SEGMENT_SIZE)?;
    let Some(segment) = segments.chunks(SEGMENT_SIZE).find(|it| number(it, 0, 4) == PT_INTERP)
    else {
        return Ok(Image::Elf(None));
    };
    let path = read(number(segment, 8, 8), number(segment, 32, 8).min(libc::PATH_MAX as usize))?;
    let path = path.split(|byte| *byte == 0).next().unwrap_or_default();
    Ok(Image::Elf(Some(OsStr::from_bytes(path).to_owned())))
}

/// The little-endian number of `size` bytes at `offset`.
fn number(data: &[u8], offset: usize, size: usize) -> usize {
    data[offset..offset + size].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}
