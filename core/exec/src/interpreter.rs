//! What the kernel opens by itself to run a program, where no system call shows it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub use hbuild_sandbox::MOST_INTERPRETERS;
use object::read::elf::{FileHeader, ProgramHeader};

/// How much of a script's first line the kernel reads.
const FIRST_LINE: u64 = 256;

/// What the kernel runs `file` with: a script's interpreter, or an ELF program's loader.
pub fn interpreter(file: File) -> Option<PathBuf> {
    let mut start = Vec::new();
    (&file).take(FIRST_LINE).read_to_end(&mut start).ok()?;
    let name = match start.strip_prefix(b"#!") {
        Some(line) => line.trim_ascii_start().split(u8::is_ascii_whitespace).next()?.to_vec(),
        None => {
            let data = &object::ReadCache::new(file);
            let header = object::elf::FileHeader64::<object::Endianness>::parse(data).ok()?;
            let endian = header.endian().ok()?;
            let segments = header.program_headers(endian, data).ok()?;
            segments.iter().find_map(|it| it.interpreter(endian, data).ok()?)?.to_vec()
        }
    };
    Some(PathBuf::from(OsString::from_vec(name)))
}
