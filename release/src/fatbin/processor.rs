//! Names the GPU that a bare code object is for, from the flags in its ELF header.

/// AMD's processors in the order of their numbers, from [`FIRST_AMD`]. A dot is a gap.
const AMD: &str = "\
    600 601 700 701 702 703 704 . 801 802 803 810 900 902 904 906 \
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a \
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 . 1201 950 \
    . 9-generic 10-1-generic 10-3-generic 11-generic 1152 . . 1153 12-generic 1251 12-5-generic \
    . . . 9-4-generic";
const FIRST_AMD: u32 = 0x20;

pub fn amd(abi_version: u8, flags: u32) -> String {
    let number = flags & 0xff;
    let known = number.checked_sub(FIRST_AMD).and_then(|at| AMD.split(' ').nth(at as usize));
    let mut name = match known {
        None | Some(".") => format!("amdgcn-{number:#x}"),
        Some(name) => format!("gfx{name}"),
    };
    // Before version 4 of code objects, which is this ABI, "off" and "any" were one.
    if abi_version >= 2 {
        for (feature, shift) in [("sramecc", 10), ("xnack", 8)] {
            match flags >> shift & 3 {
                2 => name += &format!(":{feature}-"),
                3 => name += &format!(":{feature}+"),
                _ => {}
            }
        }
    }
    name
}

/// `compat` is the start of the section `.nv.compat`, where newer files mark code as specific. Code for
/// a family differs only in `tools`, the note that holds the options of ptxas and nvlink.
pub fn nvidia(abi_version: u8, flags: u32, compat: &[u8], tools: &[u8]) -> String {
    let (number, specific) = match abi_version {
        ..8 => (flags & 0xff, flags & 0x800 != 0),
        _ => (flags >> 8 & 0xff, flags & 8 != 0 || compat.starts_with(&[2, 9, 1])),
    };
    let is_family = memchr::memmem::find(tools, format!("-arch sm_{number}f").as_bytes()).is_some();
    let suffix = if specific {
        "a"
    } else if is_family {
        "f"
    } else {
        ""
    };
    format!("sm_{number}{suffix}")
}
