//! Turns each run of an intercepted program into a run of the shim, in a namespace sandbox.
//!
//! The program's file stays as it is, so a build can copy it, hash it or run `ldd` on it. A seccomp
//! filter pauses every `execve`. If its path leads to an intercepted program, the supervisor
//! attaches with `ptrace` and lets the kernel load that program. Before the first instruction runs,
//! it is overwritten with a few that start the shim, and the supervisor detaches.

use std::arch::global_asm;
use std::io;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::proc_file::{own_link, program_of};
use crate::ptrace;
use crate::spec::SHIM;

/// The system calls that start a program.
pub const CALLS: [c_long; 2] = [libc::SYS_execve, libc::SYS_execveat];

// The code that replaces the program's first instructions. The stack then holds the number of
// arguments, the arguments, the environment and the auxiliary vector, in which entry 31 (AT_EXECFN)
// is the path that was given to `execve`. That path takes the place of the number, and so becomes
// the shim's first argument.
#[cfg(target_arch = "x86_64")]
global_asm!(
    ".pushsection .rodata",
    ".balign 8",
    ".globl hbuild_start_shim",
    "hbuild_start_shim:",
    "mov rsi, rsp",
    "mov rax, [rsp]",
    "lea rdx, [rsp + 8 * rax + 16]",
    "mov rcx, rdx",
    "2: add rcx, 8",
    "cmp qword ptr [rcx - 8], 0",
    "jne 2b",
    "3: add rcx, 16",
    "cmp qword ptr [rcx - 16], 31",
    "jne 3b",
    "mov rax, [rcx - 8]",
    "mov [rsp], rax",
    "lea rdi, [rip + 4f]",
    "mov eax, {execve}",
    "syscall",
    "mov edi, 126",
    "mov eax, {exit}",
    "syscall",
    "4: .asciz \"/dev/hbuild-call\"",
    ".org hbuild_start_shim + {size}",
    ".popsection",
    execve = const libc::SYS_execve,
    exit = const libc::SYS_exit_group,
    size = const size_of::<Code>(),
);
#[cfg(target_arch = "aarch64")]
global_asm!(
    ".pushsection .rodata",
    ".balign 8",
    ".globl hbuild_start_shim",
    "hbuild_start_shim:",
    "mov x1, sp",
    "ldr x3, [x1]",
    "add x2, x1, x3, lsl #3",
    "add x2, x2, #16",
    "mov x3, x2",
    "2: ldr x4, [x3], #8",
    "cbnz x4, 2b",
    "3: ldp x4, x5, [x3], #16",
    "cmp x4, #31",
    "b.ne 3b",
    "str x5, [x1]",
    "adr x0, 4f",
    "mov x8, #{execve}",
    "svc 0",
    "mov x0, #126",
    "mov x8, #{exit}",
    "svc 0",
    "4: .asciz \"/dev/hbuild-call\"",
    ".org hbuild_start_shim + {size}",
    ".popsection",
    execve = const libc::SYS_execve,
    exit = const libc::SYS_exit_group,
    size = const size_of::<Code>(),
);

type Code = [usize; 12];

// SAFETY: the assembly above defines it, with this size and alignment, in read-only data.
unsafe extern "C" {
    #[link_name = "hbuild_start_shim"]
    safe static START_SHIM: Code;
}

/// The absolute `path` without symlinks, as `thread` sees it.
pub fn real_path(thread: u32, path: &Path) -> Option<PathBuf> {
    let real_path = || {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(format!("/proc/{thread}/root"), flags, Mode::empty())?;
        let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        std::fs::read_link(own_link(&file))
    };
    // The kernel asks for another try if anything was renamed or mounted while it followed `..`.
    let must_retry = |result: &io::Result<_>| matches!(result, Err(it) if it.kind() == io::ErrorKind::WouldBlock);
    std::iter::repeat_with(real_path).find(|result| !must_retry(result))?.ok()
}

/// Whether `thread` may be intercepted. The shim itself gets the real program.
pub fn applies_to(thread: u32) -> bool {
    program_of(thread).is_some_and(|it| it != Path::new(SHIM))
}

/// Waits for the end of the `execve` of an attached `thread`, and makes it start the shim.
pub fn start_shim(thread: u32) -> io::Result<()> {
    // A call that fails would not stop by itself.
    ptrace::request(libc::PTRACE_INTERRUPT, thread, 0, 0)?;
    let (process, status) = ptrace::wait()?;
    if !libc::WIFSTOPPED(status) {
        return Ok(());
    }
    let event = status >> 16;
    if event == libc::PTRACE_EVENT_EXEC {
        overwrite_entry(process)?;
    }
    // A stop without an event is for a signal, which must still be delivered.
    let signal = if event == 0 { libc::WSTOPSIG(status) } else { 0 };
    ptrace::detach(process, signal)
}

fn overwrite_entry(process: u32) -> io::Result<()> {
    // The start of a `ptrace_syscall_info`, whose second word is the instruction pointer.
    let mut info = [0usize; 2];
    ptrace::request(
        libc::PTRACE_GET_SYSCALL_INFO,
        process,
        size_of_val(&info),
        &raw mut info as usize,
    )?;
    for (address, word) in (info[1]..).step_by(size_of::<usize>()).zip(START_SHIM) {
        ptrace::request(libc::PTRACE_POKETEXT, process, address, word)?;
    }
    Ok(())
}
