//! What the library and the programs inside a sandbox agree on. Both sides compile this file.

#![allow(dead_code, reason = "each side uses a part")]

/// Init's socket to the library. Init ends every process when the other side closes it.
///
/// If the command is to run under a seccomp filter with a listener, one message waits there from the
/// start: the flags for `seccomp`, in eight bytes, and then the program.
pub const STATUS_FD: i32 = 3;
/// Init's open `/proc/thread-self/children`, where there is no PID namespace.
pub const CHILDREN_FD: i32 = 4;

/// A message on the status socket: a tag and three values.
pub type Status = [i64; 4];
/// The command could not be started. Value: `errno`.
pub const EXEC_FAILED: i64 = 1;
/// Every process has ended. Values: wait status, CPU microseconds, peak resident kilobytes.
pub const FINISHED: i64 = 2;
/// The filter is in place, and its listener is attached to this message. Otherwise, value: `errno`.
pub const FILTERED: i64 = 3;

/// The abstract socket, private to the sandbox, that the shim calls.
///
/// The shim sends a [`CallHeader`] with its three standard streams attached, then NUL-terminated
/// strings: the path it was started by, its directory, its arguments and its environment.
///
/// The reply is an exit status, one byte, followed by a [`CallHeader`]. If that counts no
/// arguments, the shim exits with the status. Otherwise strings follow: the path of a program, and
/// its arguments. The shim runs that as its child, and sends back the exit status, one byte.
pub const SHIM_SOCKET: &[u8] = b"\0hbuild-shim";
/// The number of arguments, and the length in bytes of the strings that follow.
pub type CallHeader = [u64; 2];

/// What the loader is to do. The library puts it at the top of the loader's stack.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The stack pointer that the kernel gave the loader.
    pub stack: usize,
    /// The descriptor that the loader was started from.
    pub loader: usize,
    /// The address of a path. With `args`, the loader only runs that by `execve`, with `env`.
    /// Without, it is the program's real path, and the path that it was started by follows.
    pub names: usize,
    pub args: usize,
    pub env: usize,
    /// The size of those two paths, and the offsets of the second one and of its last name.
    pub names_size: usize,
    pub started_by: usize,
    pub short_name: usize,
    /// The descriptor of the ELF file to load.
    pub program: usize,
    /// The descriptor of its dynamic loader, or [`NO_FILE`].
    pub interpreter: usize,
}

/// No descriptor has this number.
pub const NO_FILE: usize = usize::MAX;
/// Where the loader leaves [`Load::names`]. The kernel takes each process for the loader, so this is
/// what tells which program it runs, and `fork` hands it on. No linker places anything this low.
pub const NAMES_ADDRESS: usize = 0x10_0000;
