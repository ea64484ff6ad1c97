//! Finds the compiler drivers in a toolchain.
//!
//! Only real programs are caught. Symlinks lead to them, and wrappers such as `hipcc` call them
//! once flags from the environment have been expanded.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Mutex;

use hbuild_core::nested::Caller;
use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Result, Store, lock};

/// How a 64-bit program starts. Only those can be caught.
const PROGRAM: &[u8] = b"\x7fELF\x02";

/// The family of a driver, which decides what its options mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Gcc,
    Clang,
    Nvcc,
}

impl Driver {
    /// The family of the program that `caller` has started, by whatever link.
    pub async fn of(caller: &Caller) -> Result<Self> {
        let found = caller.find(&caller.program).await?;
        let program = found.as_ref().map_or(&caller.program, |(real_path, _)| real_path);
        Ok(Self::named(path::split(program).1).unwrap_or(Self::Gcc))
    }

    /// The family of the program `name`, with any target before it and any version after it.
    fn named(name: &str) -> Option<Self> {
        let is_version = |part: &&str| part.chars().all(|c| c.is_ascii_digit() || c == '.');
        match name.rsplit('-').find(|part| !is_version(part) && *part != "new")? {
            "c++" | "cc" | "cpp" | "g++" | "gcc" | "gfortran" => Some(Self::Gcc),
            "clang" | "clang++" | "flang" => Some(Self::Clang),
            "nvcc" => Some(Self::Nvcc),
            _ => None,
        }
    }
}

/// Whether the file at `real_path`, which holds no symlink, is a driver of `toolchain`.
pub fn is_driver(store: &Store, toolchain: Digest, real_path: &str) -> Result<bool> {
    let (folder, name) = path::split(real_path);
    if path::split(folder).1 != "bin" || Driver::named(name).is_none() {
        return Ok(false);
    }
    let Some(Entry::File { digest, executable: true, .. }) =
        store.entry_at(toolchain, real_path)?
    else {
        return Ok(false);
    };
    let mut magic = Vec::new();
    store.reader(digest)?.take(PROGRAM.len() as u64).read_to_end(&mut magic)?;
    Ok(magic == PROGRAM)
}

/// Whether `toolchain` has any. Each is searched once.
pub fn has_any(store: &Store, toolchain: Digest) -> Result<bool> {
    static KNOWN: Mutex<BTreeMap<Digest, bool>> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    if let Some(has_any) = known.get(&toolchain) {
        return Ok(*has_any);
    }
    let mut has_any = false;
    store.walk(toolchain, &mut |at, _| {
        has_any = has_any || is_driver(store, toolchain, at)?;
        Ok(())
    })?;
    known.insert(toolchain, has_any);
    Ok(has_any)
}

#[cfg(test)]
mod tests {
    use super::Driver;

    #[test]
    fn tells_drivers_from_their_neighbours() {
        for name in [
            "nvcc",
            "clang",
            "clang-17",
            "g++",
            "flang-new-19",
            "x86_64-linux-gnu-gfortran-14",
            "x86_64-linux-gnu-gcc-14",
            "x86_64-conda-linux-gnu-c++",
        ] {
            assert!(Driver::named(name).is_some(), "{name}");
        }
        for name in [
            "clang-offload-bundler",
            "x86_64-linux-gnu-gcc-ar-14",
            "hipcc",
            "nvcc.profile",
            "cc1",
            "14",
        ] {
            assert_eq!(Driver::named(name), None, "{name}");
        }
    }
}
