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

/// The drivers' absolute paths. Each toolchain is searched once.
pub fn find(store: &Store, toolchain: Digest) -> Result<Vec<String>> {
    static KNOWN: Mutex<BTreeMap<Digest, Vec<String>>> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    if let Some(drivers) = known.get(&toolchain) {
        return Ok(drivers.clone());
    }
    let mut drivers = Vec::new();
    store.walk(toolchain, &mut |at, entry| {
        let (folder, name) = path::split(at);
        if let Entry::File { digest, executable: true, .. } = entry
            && path::split(folder).1 == "bin"
            && Driver::named(name).is_some()
        {
            let mut magic = Vec::new();
            store.reader(*digest)?.take(PROGRAM.len() as u64).read_to_end(&mut magic)?;
            drivers.extend((magic == PROGRAM).then(|| format!("/{at}")));
        }
        Ok(())
    })?;
    known.insert(toolchain, drivers.clone());
    Ok(drivers)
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
