//! The sections and symbols of an ELF file, of any class and byte order. Only tables are read.

use std::collections::BTreeSet;

use hbuild_core::{Error, Result};
use object::read::elf::{CompressionHeader, FileHeader, SectionHeader, Sym};
use object::{Endianness, elf, pod};

use super::packed::Codec;
use super::{Packed, Quota, Region, bundle, processor};

type Header32 = elf::FileHeader32<Endianness>;
type Header64 = elf::FileHeader64<Endianness>;

const FAT_SECTIONS: [&[u8]; 5] = [
    b".hip_fatbin",
    b".nv_fatbin",
    b"__nv_relfatbin",
    b".llvm.offloading",
    b".llvm.offloading.relocatable",
];
/// Marks a CUDA kernel, in a symbol's `st_other`.
const CUDA_ENTRY: u8 = 0x10;

/// An ELF file whose sections all lie within it.
pub struct Elf {
    /// In the order of their headers, so the first is the null section.
    pub sections: Vec<Section>,
    /// Its `e_machine`.
    pub machine: u16,
    /// Its `e_flags`.
    pub flags: u32,
    abi_version: u8,
    is_64: bool,
    is_relocatable: bool,
    endian: Endianness,
}

/// A section of an [`Elf`].
pub struct Section {
    /// Its name, which others may have too.
    pub name: Vec<u8>,
    /// Its bytes in the file.
    pub content: Packed,
    /// Its size, if it takes memory only.
    pub reserved: u64,
    /// Its `sh_flags`.
    pub flags: u64,
    kind: u32,
    address: u64,
    link: u32,
}

/// What is in a section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holds {
    /// Input for [`split`](super::split).
    FatBinaries,
    /// Relocatable code for this GPU target.
    Image(String),
    Code,
    Data,
}

/// A function or a variable that has a size.
pub struct Symbol {
    /// Its mangled name. An AMD kernel's descriptor is the kernel's name and `.kd`.
    pub name: Vec<u8>,
    pub role: Role,
    /// The index of its section.
    pub section: usize,
    /// Where it starts in that section. Neither this nor the size has been checked.
    pub offset: u64,
    pub size: u64,
}

/// What a [`Symbol`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A function that the host can launch on a GPU, or its descriptor.
    Kernel,
    /// Any other function.
    Function,
    Variable,
}

impl Section {
    /// What its name and flags say that it holds.
    pub fn holds(&self) -> Result<Holds> {
        Ok(match self.name.strip_prefix(bundle::MAGIC) {
            Some(id) => bundle::target(id)?.map_or(Holds::Data, Holds::Image),
            None if FAT_SECTIONS.contains(&&self.name[..]) => Holds::FatBinaries,
            None if self.flags & u64::from(elf::SHF_EXECINSTR) != 0 => Holds::Code,
            None => Holds::Data,
        })
    }
}

impl Elf {
    /// Reads the table of sections.
    pub fn parse(file: &Region) -> Result<Self> {
        match file.array::<5>(0, "the ELF header")?[4] {
            elf::ELFCLASS32 => Self::parse_as::<Header32>(file),
            _ => Self::parse_as::<Header64>(file),
        }
    }

    /// The target, if the file is itself a code object.
    pub fn gpu(&self) -> Result<Option<String>> {
        Ok(match self.machine {
            elf::EM_AMDGPU => Some(processor::amd(self.abi_version, self.flags)),
            elf::EM_CUDA => {
                let start = |name: &[u8], length| {
                    let section = self.sections.iter().find(|section| section.name == name);
                    section.map_or(Ok(Vec::new()), |section| section.content.stored.head(length))
                };
                let compat = start(b".nv.compat", 4)?;
                let tools = start(b".note.nv.tkinfo", 4096)?;
                Some(processor::nvidia(self.abi_version, self.flags, &compat, &tools))
            }
            _ => None,
        })
    }

    /// Its symbols, or the dynamic ones if it is stripped, by section and offset.
    pub fn symbols(&self) -> Result<Vec<Symbol>> {
        let find = |kind| self.sections.iter().find(|section| section.kind == kind);
        let mut symbols = match find(elf::SHT_SYMTAB).or_else(|| find(elf::SHT_DYNSYM)) {
            Some(table) if self.is_64 => self.symbols_as::<Header64>(table)?,
            Some(table) => self.symbols_as::<Header32>(table)?,
            None => Vec::new(),
        };
        if self.machine == elf::EM_AMDGPU {
            let described = symbols.iter().filter_map(|symbol| symbol.name.strip_suffix(b".kd"));
            let kernels: BTreeSet<_> = described.map(<[u8]>::to_vec).collect();
            for symbol in &mut symbols {
                if kernels.contains(symbol.name.strip_suffix(b".kd").unwrap_or(&symbol.name)) {
                    symbol.role = Role::Kernel;
                }
            }
        }
        let place = |symbol: &Symbol| (symbol.section, symbol.offset);
        symbols.sort_by(|a, b| place(a).cmp(&place(b)).then_with(|| a.name.cmp(&b.name)));
        Ok(symbols)
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(file: &Region) -> Result<Self> {
        let tables = file.tables();
        let header = H::parse(&tables).map_err(malformed)?;
        let endian = header.endian().map_err(malformed)?;
        let headers = header.section_headers(endian, &tables).map_err(malformed)?;
        let stored = |section: &H::SectionHeader| match section.file_range(endian) {
            // The first header may hold counts in place of a range.
            Some((offset, size)) if size > 0 && section.sh_type(endian) != elf::SHT_NULL => {
                file.slice(offset, size, "an ELF section")
            }
            _ => file.slice(0, 0, "an ELF section"),
        };
        let names = if headers.is_empty() {
            for segment in header.program_headers(endian, &tables).map_err(malformed)? {
                let (offset, size) = object::read::elf::ProgramHeader::file_range(segment, endian);
                file.slice(if size == 0 { 0 } else { offset }, size, "an ELF segment")?;
            }
            Vec::new()
        } else {
            let index = header.shstrndx(endian, &tables).map_err(malformed)?;
            let table = headers.get(index as usize).ok_or_else(|| malformed("no section names"))?;
            stored(table)?.load("the table of section names")?
        };
        let mut sections = Vec::new();
        let mut quota = Quota::new("sections");
        for section in headers {
            let bytes = stored(section)?;
            let kind = section.sh_type(endian);
            sections.push(Section {
                name: name_at(&names, section.sh_name(endian), &mut quota)?,
                content: match section.compression(endian, &tables).ok().flatten() {
                    Some((compression, offset, size)) => {
                        let stream = file.slice(offset, size, "an ELF section")?;
                        let is_zstd = compression.ch_type(endian) == elf::ELFCOMPRESS_ZSTD;
                        let codec = if is_zstd { Codec::Zstd } else { Codec::Zlib };
                        Packed::new(stream, codec, compression.ch_size(endian).into())
                    }
                    None => bytes.into(),
                },
                reserved: if kind == elf::SHT_NOBITS { section.sh_size(endian).into() } else { 0 },
                flags: section.sh_flags(endian).into(),
                kind,
                address: section.sh_addr(endian).into(),
                link: section.sh_link(endian),
            });
        }
        Ok(Self {
            sections,
            machine: header.e_machine(endian),
            flags: header.e_flags(endian),
            abi_version: header.e_ident().abi_version,
            is_64: header.is_class_64(),
            is_relocatable: header.e_type(endian) == elf::ET_REL,
            endian,
        })
    }

    fn symbols_as<H: FileHeader<Endian = Endianness>>(
        &self,
        table: &Section,
    ) -> Result<Vec<Symbol>> {
        let names = self.sections.get(table.link as usize);
        let names = &names.ok_or_else(|| malformed("no symbol names"))?.content.stored;
        let names = names.load("the table of symbol names")?;
        let table = table.content.stored.load("the table of symbols")?;
        let table = pod::slice_from_all_bytes::<H::Sym>(&table);
        let mut symbols = Vec::new();
        let mut quota = Quota::new("symbols");
        for symbol in table.map_err(|()| malformed("a symbol is cut short"))? {
            let role = match symbol.st_type() {
                elf::STT_OBJECT => Role::Variable,
                elf::STT_FUNC => match (self.machine, symbol.st_other() & CUDA_ENTRY) {
                    (elf::EM_CUDA, CUDA_ENTRY) => Role::Kernel,
                    _ => Role::Function,
                },
                _ => continue,
            };
            let index = symbol.st_shndx(self.endian);
            let size = symbol.st_size(self.endian).into();
            let section = self.sections.get(usize::from(index));
            let is_placed = (1..elf::SHN_LORESERVE).contains(&index) && size > 0;
            let Some(section) = section.filter(|_| is_placed) else { continue };
            let value: u64 = symbol.st_value(self.endian).into();
            symbols.push(Symbol {
                name: name_at(&names, symbol.st_name(self.endian), &mut quota)?,
                role,
                section: index.into(),
                offset: value.wrapping_sub(if self.is_relocatable { 0 } else { section.address }),
                size,
            });
        }
        Ok(symbols)
    }
}

fn name_at(names: &[u8], offset: u32, quota: &mut Quota) -> Result<Vec<u8>> {
    let rest = names.get(offset as usize..).unwrap_or_default();
    let name = std::ffi::CStr::from_bytes_until_nul(rest);
    let name = name.map_err(|_| malformed("a name lies outside its table"))?.to_bytes();
    quota.take(name.len())?;
    Ok(name.to_vec())
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("truncated or malformed ELF file: {cause}"))
}
