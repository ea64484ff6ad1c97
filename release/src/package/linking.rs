//! What the programs and shared libraries of a package ask of the dynamic loader.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use object::read::elf::{Dyn, FileHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, ReadRef, StringTable, elf};

use super::archive::{Member, Packer};

type Header = elf::FileHeader64<Endianness>;

/// A program or shared library for the package's CPU.
#[derive(Default)]
pub struct Binary {
    /// From the package's root.
    pub path: String,
    /// The name that others load it by.
    pub soname: Option<String>,
    /// The symbol versions that it defines.
    pub defines: Vec<String>,
    /// The libraries that it loads, each with the symbol versions that the loader demands of it.
    pub needs: BTreeMap<String, BTreeSet<String>>,
    /// The symbols that it takes from them.
    pub imports: Vec<Import>,
    /// The folders of its `RUNPATH` and `RPATH`.
    search_path: Vec<String>,
}

/// A symbol that a binary takes from a library.
pub struct Import {
    pub name: String,
    /// Such as `GLIBC_2.34`. Only a symbol with a version names its library.
    pub version: Option<String>,
    pub library: Option<String>,
}

/// One binary's need of one library.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub binary: &'a Binary,
    pub library: &'a str,
    pub versions: &'a BTreeSet<String>,
}

/// Each library that each of `binaries` loads.
pub fn loads(binaries: &[Binary]) -> impl Iterator<Item = Load<'_>> {
    binaries.iter().flat_map(|binary| {
        binary.needs.iter().map(move |(library, versions)| Load { binary, library, versions })
    })
}

impl<'a> Load<'a> {
    /// The symbols that the binary may take from the library.
    pub fn imports(self) -> impl Iterator<Item = &'a Import> {
        let imports = self.binary.imports.iter();
        imports.filter(move |it| it.library.as_deref().is_none_or(|from| from == self.library))
    }
}

/// The programs and shared libraries among `members`. A file that only starts like one, such as a
/// test's sample, is passed over: no loader would take it.
pub fn binaries(packer: &Packer, members: &[Member], architecture: &str) -> Result<Vec<Binary>> {
    let machine = if architecture == "aarch64" { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    let mut binaries = Vec::new();
    for member in members {
        let Some(content) = member.content() else { continue };
        let mut head = Vec::new();
        packer.reader(content)?.take(size_of::<Header>() as u64).read_to_end(&mut head)?;
        let endian = Endianness::Little;
        let is_linked = Header::parse(&head[..]).is_ok_and(|header| {
            header.e_machine(endian) == machine
                && matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN)
        });
        if !is_linked {
            continue;
        }
        let file = ReadCache::new(packer.store.open_file(content)?);
        let binary = Binary::read(&member.path, &file).map_err(|cause| {
            Error::input(format!("cannot read what /{} is linked to: {cause}", member.path))
                .with_hint("the file is damaged: build it again, or leave it out")
        })?;
        binaries.extend(binary);
    }
    Ok(binaries)
}

impl Binary {
    fn read<'a>(path: &str, file: impl ReadRef<'a>) -> object::Result<Option<Self>> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let endian = Endianness::Little;
        let Ok(sections) = Header::parse(file)?.sections(endian, file) else { return Ok(None) };
        let mut binary = Self { path: path.to_owned(), ..Self::default() };
        if let Some((entries, strings)) = sections.dynamic(endian, file)? {
            let strings = sections.section(strings)?.data(endian, file)?;
            let strings = StringTable::new(strings, 0, strings.len() as u64);
            for entry in entries {
                let value = || entry.string(endian, strings).map(text);
                match entry.tag32(endian) {
                    Some(elf::DT_NULL) => break,
                    Some(elf::DT_NEEDED) => _ = binary.needs.entry(value()?).or_default(),
                    Some(elf::DT_SONAME) => binary.soname = Some(value()?),
                    Some(elf::DT_RPATH | elf::DT_RUNPATH) => {
                        binary.search_path.extend(value()?.split(':').map(str::to_owned));
                    }
                    _ => {}
                }
            }
        }
        if let Some((mut definitions, strings)) = sections.gnu_verdef(endian, file)? {
            let strings = sections.strings(endian, file, strings)?;
            while let Some((definition, mut names)) = definitions.next()? {
                // The base definition only repeats the library's name.
                if definition.vd_flags.get(endian) & elf::VER_FLG_BASE == 0
                    && let Some(name) = names.next()?
                {
                    binary.defines.push(text(name.name(endian, strings)?));
                }
            }
        }
        if let Some((mut needs, strings)) = sections.gnu_verneed(endian, file)? {
            let strings = sections.strings(endian, file, strings)?;
            while let Some((need, mut versions)) = needs.next()? {
                let needed = binary.needs.entry(text(need.file(endian, strings)?)).or_default();
                while let Some(version) = versions.next()? {
                    if version.vna_flags.get(endian) & elf::VER_FLG_WEAK == 0 {
                        needed.insert(text(version.name(endian, strings)?));
                    }
                }
            }
        }
        let versions = sections.versions(endian, file)?.unwrap_or_default();
        let symbols = sections.symbols(endian, file, elf::SHT_DYNSYM)?;
        for (index, symbol) in symbols.enumerate().skip(1) {
            let version = versions.version(versions.version_index(endian, index))?;
            let library = version.and_then(|version| version.file()).map(text);
            // A program defines its own copy of a library's variable, such as `stderr`.
            if symbol.is_undefined(endian) || library.is_some() {
                let name = text(symbols.symbol_name(endian, symbol)?);
                let version = version.map(|version| text(version.name()));
                binary.imports.push(Import { name, version, library });
            }
        }
        Ok(Some(binary))
    }

    /// The folders of the package in which it looks for libraries, by way of `$ORIGIN`.
    pub fn own_folders(&self) -> impl Iterator<Item = String> {
        self.search_path.iter().filter_map(|entry| {
            let rest = entry.strip_prefix("$ORIGIN").or_else(|| entry.strip_prefix("${ORIGIN}"))?;
            let mut folder: Vec<_> = path::components(path::split(&self.path).0).collect();
            for name in path::components(rest) {
                match name {
                    ".." => _ = folder.pop()?,
                    name => folder.push(name),
                }
            }
            Some(folder.join("/"))
        })
    }
}
