//! Lets code that was compiled with a new C++ library's headers load with an old `libstdc++.so.6`.
//!
//! The new library only adds to the old one's interface. So a program takes all that it can from the old
//! shared library, and the rest, such as `std::filesystem`, from an archive, as with Red Hat's GCC Toolset.
//! Linking the new library whole would give a process two copies of its state: two `std::cout`, and two
//! sets of locales and error categories that do not know each other.

use std::collections::HashSet;

use hbuild_core::{Error, Result};
use object::elf::{self, FileHeader64, Sym64};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, pod};

type Header = FileHeader64<LittleEndian>;

/// The static library `new`, changed to define nothing that the shared library `old` has. Its other
/// symbols are hidden, so that they stay within each program or library that takes them.
pub fn archive(mut new: Vec<u8>, old: &[u8]) -> Result<Vec<u8>> {
    let unreadable = |cause| Error::input(format!("a C++ library cannot be read: {cause}"));
    let shared = exports(old).map_err(unreadable)?;
    // No size changes, so the archive's index stays valid. What it still lists of `old` is never looked
    // for, as that library comes first in a link.
    for (offset, bytes) in changes(&new, &shared).map_err(unreadable)? {
        new[offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(new)
}

/// The names that a link can take from a shared library.
fn exports(library: &[u8]) -> object::Result<HashSet<&[u8]>> {
    let sections = Header::parse(library)?.sections(LittleEndian, library)?;
    let symbols = sections.symbols(LittleEndian, library, elf::SHT_DYNSYM)?;
    let versions = sections.versions(LittleEndian, library)?.unwrap_or_default();
    let linkable = symbols.enumerate().filter(|(index, symbol)| {
        !symbol.is_undefined(LittleEndian)
            && !versions.version_index(LittleEndian, *index).is_hidden()
    });
    linkable.map(|(_, symbol)| symbols.symbol_name(LittleEndian, symbol)).collect()
}

/// The bytes to write over `archive`, each run with its offset.
fn changes(archive: &[u8], shared: &HashSet<&[u8]>) -> object::Result<Vec<(usize, Vec<u8>)>> {
    let mut changes = Vec::new();
    for member in ArchiveFile::parse(archive)?.members() {
        let member = member?;
        let object = member.data(archive)?;
        let header = Header::parse(object)?;
        let sections = header.sections(LittleEndian, object)?;
        let symbols = sections.symbols(LittleEndian, object, elf::SHT_SYMTAB)?;
        let mut replace = |table: u64, index: usize, entry: &[u8]| {
            let start = (member.file_range().0 + table) as usize;
            changes.push((start + index * entry.len(), entry.to_vec()));
        };
        for (index, symbol) in symbols.enumerate() {
            if symbol.is_local() || symbol.is_undefined(LittleEndian) {
                continue;
            }
            let mut changed = Sym64 { st_other: elf::STV_HIDDEN, ..*symbol };
            if shared.contains(symbols.symbol_name(LittleEndian, symbol)?) {
                changed = Sym64 { st_name: symbol.st_name, ..Sym64::default() };
                changed.set_st_info(elf::STB_GLOBAL, symbol.st_type());
            }
            let table = sections.section(symbols.section())?.sh_offset(LittleEndian);
            replace(table, index.0, pod::bytes_of(&changed));
        }
        // The library's debug information would add megabytes to each program.
        for (index, section) in sections.enumerate() {
            if sections.section_name(LittleEndian, section)?.starts_with(b".debug_") {
                let mut changed = *section;
                let flags = section.sh_flags(LittleEndian) | u64::from(elf::SHF_EXCLUDE);
                changed.sh_flags.set(LittleEndian, flags);
                replace(header.e_shoff(LittleEndian), index.0, pod::bytes_of(&changed));
            }
        }
    }
    Ok(changes)
}
