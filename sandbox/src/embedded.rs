//! The programs of `guest/`, as bytes and as files in memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, SealFlags};

pub const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
pub const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim"));
const LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));
/// The name of the loader's file.
pub const LOADER_NAME: &str = "hbuild-loader";

pub fn init() -> io::Result<&'static OwnedFd> {
    static FILE: OnceLock<OwnedFd> = OnceLock::new();
    sealed(&FILE, "init", INIT)
}

pub fn loader() -> io::Result<&'static OwnedFd> {
    static FILE: OnceLock<OwnedFd> = OnceLock::new();
    sealed(&FILE, LOADER_NAME, LOADER)
}

fn sealed<'a>(once: &'a OnceLock<OwnedFd>, name: &str, program: &[u8]) -> io::Result<&'a OwnedFd> {
    if let Some(file) = once.get() {
        return Ok(file);
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the EXEC flag, and need none.
    let file = rustix::fs::memfd_create(name, flags | MemfdFlags::EXEC)
        .or_else(|_| rustix::fs::memfd_create(name, flags))?;
    let mut file = File::from(file);
    file.write_all(program)?;
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(once.get_or_init(|| file.into()))
}
