//! Starts a program in a sandbox that has no root of its own.
//!
//! The kernel would look for a program's dynamic loader among the host's files. So it runs this
//! program in the other's place, with the other's arguments. The library opens the real files, and
//! this maps them as the kernel would have.

#![no_std]
#![no_main]

mod protocol;
mod sys;

use core::arch::asm;

use protocol::{Load, NAMES_ADDRESS, NO_FILE};
use sys::{Start, call};

const READ: usize = 1;
const WRITE: usize = 2;
const EXECUTE: usize = 4;
const PRIVATE: usize = 0x2;
const FIXED: usize = 0x10;
const ANONYMOUS: usize = 0x20;
const FIXED_NOREPLACE: usize = 0x10_0000;

/// An `Elf64_Ehdr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Header {
    identity: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: usize,
    segments_at: usize,
    sections_at: usize,
    flags: u32,
    size: u16,
    segment_size: u16,
    segments: u16,
    about_sections: [u16; 3],
}

/// An `Elf64_Phdr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

/// An ELF file in memory.
struct Image {
    /// What was added to its addresses.
    bias: usize,
    entry: usize,
    segments_address: usize,
    segments: usize,
    runs_stack: bool,
}

unsafe fn main(stack: *const usize) -> u8 {
    // SAFETY: the library has put a `Load` here, whose pointers lead to what it describes.
    unsafe {
        relocate();
        let load = &*stack.cast::<Load>();
        call(sys::CLOSE, [load.loader]);
        if load.args == 0 {
            start(load);
        } else {
            call(sys::EXECVE, [load.names, load.args, load.env]);
        }
    }
    sys::write(2, b"hbuild: the program could not be loaded\n");
    126
}

/// Fills in this program's own pointers, such as that to `memcpy`, as a dynamic loader would.
unsafe fn relocate() {
    const DT_RELA: usize = 7;
    const DT_RELASZ: usize = 8;
    let base: usize;
    let mut entry: *const [usize; 2];
    // SAFETY: the linker defines both symbols, and the table that the dynamic section leads to. A
    // program that imports nothing has only relative relocations.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lea {}, [rip + __ehdr_start]", "lea {}, [rip + _DYNAMIC]", out(reg) base, out(reg) entry);
        #[cfg(target_arch = "aarch64")]
        asm!("adr {}, __ehdr_start", "adr {}, _DYNAMIC", out(reg) base, out(reg) entry);
        let mut table = 0;
        let mut size = 0;
        while (*entry)[0] != 0 {
            match *entry {
                [DT_RELA, offset] => table = base + offset,
                [DT_RELASZ, bytes] => size = bytes,
                _ => {}
            }
            entry = entry.add(1);
        }
        for index in 0..size / size_of::<[usize; 3]>() {
            let [place, _, target] = *(table as *const [usize; 3]).add(index);
            ((base + place) as *mut usize).write_volatile(base + target);
        }
    }
}

/// Returns only on failure.
#[inline(never)]
unsafe fn start(load: &Load) -> Option<()> {
    const AT_PHDR: usize = 3;
    const AT_PHNUM: usize = 5;
    const AT_PAGESZ: usize = 6;
    const AT_BASE: usize = 7;
    const AT_ENTRY: usize = 9;
    const AT_EXECFN: usize = 31;
    const PR_SET_NAME: usize = 15;
    const PROT_GROWSDOWN: usize = 0x100_0000;
    // SAFETY: the auxiliary vector follows the environment, and ends in a key of 0. The names are
    // copied to new memory of their size.
    unsafe {
        let env = Start::at(load.stack as *const usize).env;
        let first = env.as_ptr().add(env.len() + 1) as *mut [usize; 2];
        let count = (0..).take_while(|&i| (*first.add(i))[0] != 0).count();
        let vector = core::slice::from_raw_parts_mut(first, count);
        let page = vector.iter().find(|[key, _]| *key == AT_PAGESZ)?[1];

        let flags = ANONYMOUS | FIXED_NOREPLACE;
        let names = map(NAMES_ADDRESS, load.names_size, READ | WRITE, flags, NO_FILE, 0)?;
        core::ptr::copy_nonoverlapping(load.names as *const u8, names as *mut u8, load.names_size);
        call(sys::PRCTL, [PR_SET_NAME, names + load.short_name]);

        let program = map_file(load.program, page)?;
        let interpreter = match load.interpreter {
            NO_FILE => None,
            file => Some(map_file(file, page)?),
        };
        if program.runs_stack {
            let access = READ | WRITE | EXECUTE | PROT_GROWSDOWN;
            call(sys::MPROTECT, [load.stack & !(page - 1), page, access]);
        }
        for [key, value] in vector {
            *value = match *key {
                AT_PHDR => program.segments_address,
                AT_PHNUM => program.segments,
                AT_BASE => interpreter.as_ref().map_or(0, |it| it.bias),
                AT_ENTRY => program.entry,
                AT_EXECFN => names + load.started_by,
                _ => continue,
            };
        }
        // The register that is cleared would name a function to call at exit.
        let entry = interpreter.unwrap_or(program).entry;
        #[cfg(target_arch = "x86_64")]
        asm!("mov rsp, {}", "jmp {}", in(reg) load.stack, in(reg) entry, in("rdx") 0, options(noreturn));
        #[cfg(target_arch = "aarch64")]
        asm!("mov sp, {}", "br {}", in(reg) load.stack, in(reg) entry, in("x0") 0, options(noreturn));
    }
}

/// Maps the ELF file `file`, and closes it.
fn map_file(file: usize, page: usize) -> Option<Image> {
    const ET_EXEC: u16 = 2;
    const PT_LOAD: u32 = 1;
    const PT_GNU_STACK: u32 = 0x6474_e551;
    const MOST_SEGMENTS: usize = 256;
    let mut header = [Header::default()];
    read(file, &mut header, 0)?;
    let [header] = header;
    let mut space = [Segment::default(); MOST_SEGMENTS];
    let segments = space.get_mut(..header.segments.into())?;
    read(file, segments, header.segments_at)?;
    let loaded = || segments.iter().filter(|it| it.kind == PT_LOAD);

    let low = loaded().map(|it| it.address).min()? & !(page - 1);
    let size = loaded().map(|it| it.address + it.size).max()? - low;
    let start = if header.kind == ET_EXEC {
        map(low, size, 0, ANONYMOUS | FIXED_NOREPLACE, NO_FILE, 0)?
    } else {
        let alignment = loaded().map(|it| it.alignment).max()?.max(page);
        map(0, size + alignment - page, 0, ANONYMOUS, NO_FILE, 0)?
            .checked_next_multiple_of(alignment)?
    };
    let bias = start.wrapping_sub(low);
    loaded().try_for_each(|it| map_segment(file, it, bias, page))?;
    // SAFETY: takes no pointer.
    unsafe { call(sys::CLOSE, [file]) };

    let holds_table = |it: &&Segment| header.segments_at.wrapping_sub(it.offset) < it.file_size;
    let table = loaded().find(holds_table).map(|it| it.address + header.segments_at - it.offset);
    Some(Image {
        bias,
        entry: bias.wrapping_add(header.entry),
        segments_address: bias.wrapping_add(table.unwrap_or(0)),
        segments: segments.len(),
        runs_stack: segments.iter().any(|it| it.kind == PT_GNU_STACK && it.flags & 1 != 0),
    })
}

fn map_segment(file: usize, segment: &Segment, bias: usize, page: usize) -> Option<()> {
    // ELF counts read, write and execute from the other end.
    let access = (segment.flags.reverse_bits() >> 29) as usize;
    let start = bias.wrapping_add(segment.address);
    let file_end = start + segment.file_size;
    let mut mapped_to = start & !(page - 1);
    if segment.file_size > 0 {
        let offset = segment.offset & !(page - 1);
        map(mapped_to, file_end - mapped_to, access, FIXED, file, offset)?;
        mapped_to = (file_end + page - 1) & !(page - 1);
        if segment.size > segment.file_size && access & WRITE != 0 {
            // SAFETY: this is the rest of a writable page that has just been mapped.
            unsafe { core::ptr::write_bytes(file_end as *mut u8, 0, mapped_to - file_end) };
        }
    }
    if start + segment.size > mapped_to {
        map(mapped_to, start + segment.size - mapped_to, access, FIXED | ANONYMOUS, NO_FILE, 0)?;
    }
    Some(())
}

/// With `FIXED`, the range must lie in one that this program has reserved.
fn map(
    address: usize,
    size: usize,
    access: usize,
    flags: usize,
    file: usize,
    offset: usize,
) -> Option<usize> {
    // SAFETY: it replaces no memory that is in use.
    let mapped = unsafe { call(sys::MMAP, [address, size, access, flags | PRIVATE, file, offset]) };
    usize::try_from(mapped).ok()
}

/// Fills `values`, for which any bytes must be valid.
fn read<T: Copy>(file: usize, values: &mut [T], offset: usize) -> Option<()> {
    let size = size_of_val(values);
    // SAFETY: the pointer and the size are those of `values`.
    let done = unsafe { call(sys::PREAD, [file, values.as_mut_ptr() as usize, size, offset]) };
    (done == size as isize).then_some(())
}
