//! Finds the compiler drivers in a toolchain.
//!
//! Only real programs are caught. Symlinks lead to them, and wrappers such as `hipcc` call them
//! once flags from the environment have been expanded.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Mutex, PoisonError};

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Result, Store};

/// The drivers' absolute paths. Each toolchain is searched once.
pub fn find(store: &Store, toolchain: Digest) -> Result<Vec<String>> {
    static KNOWN: Mutex<BTreeMap<Digest, Vec<String>>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(drivers) = known.get(&toolchain) {
        return Ok(drivers.clone());
    }
    let mut drivers = Vec::new();
    store.walk(toolchain, &mut |at, entry| {
        let (folder, name) = path::split(at);
        if let Entry::File { digest, executable: true, .. } = entry
            && path::split(folder).1 == "bin"
            && is_driver(name)
        {
            let mut magic = Vec::new();
            store.reader(*digest)?.take(4).read_to_end(&mut magic)?;
            drivers.extend((magic == b"\x7fELF").then(|| format!("/{at}")));
        }
        Ok(())
    })?;
    known.insert(toolchain, drivers.clone());
    Ok(drivers)
}

/// Whether `name` is a driver's, with any target before it and any version after it.
fn is_driver(name: &str) -> bool {
    let is_version = |part: &&str| part.chars().all(|c| c.is_ascii_digit() || c == '.');
    let tool = name.rsplit('-').find(|part| !is_version(part));
    matches!(tool, Some("cc" | "c++" | "gcc" | "g++" | "clang" | "clang++" | "nvcc"))
}

#[cfg(test)]
mod tests {
    use super::is_driver;

    #[test]
    fn tells_drivers_from_their_neighbours() {
        for name in [
            "nvcc",
            "clang",
            "clang-17",
            "g++",
            "x86_64-linux-gnu-gcc-14",
            "x86_64-conda-linux-gnu-c++",
        ] {
            assert!(is_driver(name), "{name}");
        }
        for name in [
            "clang-offload-bundler",
            "x86_64-linux-gnu-gcc-ar-14",
            "hipcc",
            "nvcc.profile",
            "cc1",
            "14",
        ] {
            assert!(!is_driver(name), "{name}");
        }
    }
}
