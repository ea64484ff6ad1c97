//! Reads and writes the memory of a paused process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use libc::c_long;
use rustix::io::Errno;

use crate::errno::check;

/// Fills `data` from `address` in `thread`. Returns false if that is a bad address.
pub fn read(thread: u32, address: usize, data: &mut [u8]) -> io::Result<bool> {
    let local = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: data.len() };
    // SAFETY: `local` is `data`. The kernel checks `remote`.
    let read = unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) };
    match check(read as c_long) {
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(false),
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            Ok(file(thread)?.read_exact_at(data, address as u64).is_ok())
        }
        read => read.map(|size| size as usize == data.len()),
    }
}

/// Reads a C string that is no longer than a path. The inner error says why there is none.
pub fn read_string(thread: u32, address: usize) -> io::Result<Result<OsString, Errno>> {
    // An aligned piece of this size never crosses into a page that may be unmapped.
    const PIECE: usize = 512;
    let mut text = Vec::new();
    let mut piece = [0u8; PIECE];
    while text.len() < libc::PATH_MAX as usize {
        let from = address.wrapping_add(text.len());
        let size = PIECE - from % PIECE;
        if !read(thread, from, &mut piece[..size])? {
            return Ok(Err(Errno::FAULT));
        }
        let end = piece[..size].iter().position(|&byte| byte == 0);
        text.extend_from_slice(&piece[..end.unwrap_or(size)]);
        if end.is_some() {
            return Ok(Ok(OsString::from_vec(text)));
        }
    }
    Ok(Err(Errno::NAMETOOLONG))
}

/// The bytes of one of the kernel's structs.
///
/// # Safety
/// All of its bytes, padding included, must have been written.
pub unsafe fn bytes_of<T>(value: &T) -> &[u8] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

/// Writes `data` to `address` in `thread`, and gives the number of bytes that it took.
pub fn write(thread: u32, address: usize, data: &[u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: data.len() };
    // SAFETY: `local` is `data`, which is only read. The kernel checks `remote`.
    let written = unsafe { libc::process_vm_writev(thread as i32, &local, 1, &remote, 1, 0) };
    match check(written as c_long) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            file(thread)?.write_at(data, address as u64).map_err(|_| Errno::FAULT.into())
        }
        written => written.map(|size| size as usize),
    }
}

/// The slower way to a process's memory. Docker before version 23 allows no other.
fn file(thread: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))
}
