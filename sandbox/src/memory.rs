//! Reads and writes the memory of a paused process.

use std::io;

use libc::c_long;

use crate::setup::check;

/// Fills `data` from `address` in `thread`. Returns false if that is a bad address.
pub fn read(thread: u32, address: usize, data: &mut [u8]) -> io::Result<bool> {
    let local = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: data.len() };
    // SAFETY: `local` is `data`. The kernel checks `remote`.
    let read = unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) };
    match check(read as c_long) {
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(false),
        read => read.map(|size| size as usize == data.len()),
    }
}

/// Writes `data` to `address` in `thread`, and gives the number of bytes that it took.
pub fn write(thread: u32, address: usize, data: &[u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: data.len() };
    // SAFETY: `local` is `data`, which is only read. The kernel checks `remote`.
    let written = unsafe { libc::process_vm_writev(thread as i32, &local, 1, &remote, 1, 0) };
    check(written as c_long).map(|size| size as usize)
}
