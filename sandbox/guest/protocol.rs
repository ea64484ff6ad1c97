//! What the library and the programs inside a sandbox agree on. Both sides compile this file.

#![allow(dead_code, reason = "each side uses a part")]

/// Init's socket to the library. Init ends every process when the other side closes it.
pub const STATUS_FD: i32 = 3;
/// Init's open `/proc/thread-self/children`, where there is no PID namespace.
pub const CHILDREN_FD: i32 = 4;

/// A message on the status socket: a tag and three values.
pub type Status = [i64; 4];
/// The command could not be started. Value: `errno`.
pub const EXEC_FAILED: i64 = 1;
/// Every process has ended. Values: wait status, CPU microseconds, peak resident kilobytes.
pub const FINISHED: i64 = 2;

/// The abstract socket, in the sandbox's own network namespace, that the shim calls.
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
