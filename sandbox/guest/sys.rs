//! The entry point and the system calls that stand in for a C library.

#![allow(dead_code, reason = "each program uses a part")]

use core::arch::{asm, global_asm};

macro_rules! numbers {
    ($($name:ident = $x86:literal, $arm:literal;)*) => {
        $(pub const $name: usize = if cfg!(target_arch = "x86_64") { $x86 } else { $arm };)*
    };
}

numbers! {
    BRK = 12, 214;
    CLONE = 56, 220;
    CLOSE = 3, 57;
    CONNECT = 42, 203;
    EXECVE = 59, 221;
    EXIT_GROUP = 231, 94;
    FCNTL = 72, 25;
    GETCWD = 79, 17;
    GETPID = 39, 172;
    GETRUSAGE = 98, 165;
    KILL = 62, 129;
    MMAP = 9, 222;
    MPROTECT = 10, 226;
    OPENAT = 257, 56;
    PPOLL = 271, 73;
    PRCTL = 157, 167;
    PREAD = 17, 67;
    READ = 0, 63;
    RECVFROM = 45, 207;
    SECCOMP = 317, 277;
    SENDMSG = 46, 211;
    SIGACTION = 13, 134;
    SIGNALFD = 289, 74;
    SIGPROCMASK = 14, 135;
    SOCKET = 41, 198;
    WAIT4 = 61, 260;
    WRITE = 1, 64;
}

pub const EINTR: isize = -4;

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym start);

/// A NUL-terminated string.
pub type Text = *const u8;

/// What the kernel put on the stack. A null pointer follows both lists.
pub struct Start {
    pub args: &'static [Text],
    pub env: &'static [Text],
}

impl Start {
    /// # Safety
    /// `stack` must point to the number of arguments, as it does when a program starts.
    pub unsafe fn at(stack: *const usize) -> Self {
        // SAFETY: the ABI lays out argc, argv and envp in this order.
        unsafe {
            let args = core::slice::from_raw_parts(stack.add(1).cast::<Text>(), *stack);
            let first = args.as_ptr().add(args.len() + 1);
            let count = (0..).take_while(|&i| !(*first.add(i)).is_null()).count();
            Self { args, env: core::slice::from_raw_parts(first, count) }
        }
    }
}

extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: this is the stack pointer that the program was started with.
    exit(unsafe { crate::main(stack) })
}

/// Makes a system call. A negative result is an `errno`.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call<const N: usize>(number: usize, args: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|at| args.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: the caller's contract.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: takes no pointer.
        unsafe { call(EXIT_GROUP, [status.into(), 0, 0, 0, 0]) };
    }
}

/// Writes all of `data`, or returns false.
pub fn write(fd: usize, mut data: &[u8]) -> bool {
    while !data.is_empty() {
        // SAFETY: the pointer and the length are those of a slice.
        match unsafe { call(WRITE, [fd, data.as_ptr() as usize, data.len(), 0, 0]) } {
            EINTR => {}
            ..=0 => return false,
            done => data = &data[done as usize..],
        }
    }
    true
}

/// Fills all of `buffer`, or returns false.
pub fn read(fd: usize, mut buffer: &mut [u8]) -> bool {
    while !buffer.is_empty() {
        // SAFETY: the pointer and the length are those of a slice.
        match unsafe { call(READ, [fd, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0]) } {
            EINTR => {}
            ..=0 => return false,
            done => buffer = &mut buffer[done as usize..],
        }
    }
    true
}

/// Sends `data` with the descriptors `fds` attached, or returns false.
pub fn send_with<const N: usize>(socket: usize, data: &[u8], fds: [i32; N]) -> bool {
    /// A `cmsghdr` of SOL_SOCKET and SCM_RIGHTS.
    #[repr(C)]
    struct Rights<const N: usize>(usize, i32, i32, [i32; N]);
    let rights = Rights(16 + size_of_val(&fds), 1, 1, fds);
    let piece = [data.as_ptr() as usize, data.len()];
    let message =
        [0, 0, piece.as_ptr() as usize, 1, &raw const rights as usize, size_of_val(&rights), 0];
    // SAFETY: `message` has the layout of `msghdr`, and points to locals and to `data`.
    unsafe { call(SENDMSG, [socket, message.as_ptr() as usize]) == data.len() as isize }
}

/// Room for `count` values that is never freed.
///
/// # Safety
/// All zeros must be a valid `T`, whose alignment must be at most 8.
pub unsafe fn allocate<T>(count: usize) -> Option<&'static mut [T]> {
    // SAFETY: what `brk` adds is zeroed, and nothing else uses it.
    unsafe {
        let start = (call(BRK, [0; 5]) as usize).next_multiple_of(8);
        let end = start + count * size_of::<T>();
        (call(BRK, [end, 0, 0, 0, 0]) as usize == end)
            .then(|| core::slice::from_raw_parts_mut(start as *mut T, count))
    }
}

/// The bytes of `text`, with its NUL.
///
/// # Safety
/// `text` must be one of the strings in [`Start`].
pub unsafe fn bytes(text: Text) -> &'static [u8] {
    // SAFETY: the string ends in a NUL and is never freed.
    unsafe {
        core::slice::from_raw_parts(text, (0..).take_while(|&i| *text.add(i) != 0).count() + 1)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(125)
}

// The compiler emits calls to these. Volatile access keeps it from turning them into themselves.

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, count: usize) -> *mut u8 {
    // SAFETY: C's contract for memset.
    (0..count).for_each(|i| unsafe { to.add(i).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    // SAFETY: C's contract for memcpy.
    (0..count).for_each(|i| unsafe { to.add(i).write_volatile(*from.add(i)) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: Text) -> usize {
    // SAFETY: C's contract for strlen.
    (0..).take_while(|&i| unsafe { text.add(i).read_volatile() } != 0).count()
}
