//! Finds libraries where the host's loader would: on `LD_LIBRARY_PATH`, in its cache, then in the
//! system's folders.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{list, name};

/// The folders that the loaders of the usual distributions search by themselves.
pub fn system_folders() -> Vec<String> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let both = |folder| [format!("/{folder}"), format!("/usr/{folder}")];
    [&multiarch, "lib64", "lib"].into_iter().flat_map(both).collect()
}

/// The real file behind each name that is one of `stems`, `.so`, and any version.
pub fn find(stems: &[&str]) -> BTreeMap<String, PathBuf> {
    let variable = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let candidates = (std::env::split_paths(&variable).flat_map(list))
        .chain(cached(&cache).unwrap_or_default())
        .chain(system_folders().into_iter().flat_map(list));
    let mut found = BTreeMap::new();
    for path in candidates {
        let is_wanted =
            name(&path).split_once(".so").is_some_and(|(stem, _)| stems.contains(&stem));
        if is_wanted
            && is_native(&path)
            && let Ok(real) = path.canonicalize()
        {
            found.entry(name(&path).to_owned()).or_insert(real);
        }
    }
    found
}

/// The paths in glibc's cache, the preferred ones first.
fn cached(cache: &[u8]) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    // A table in an older format may come first.
    let table = &cache[cache.windows(MAGIC.len()).position(|window| window == MAGIC)?..];
    let word = |at: usize| Some(u32::from_ne_bytes(*table.get(at..)?.first_chunk()?) as usize);
    let path = |index: usize| {
        let text =
            CStr::from_bytes_until_nul(table.get(word(HEADER + index * ENTRY + 8)?..)?).ok()?;
        Some(OsStr::from_bytes(text.to_bytes()).into())
    };
    (0..word(MAGIC.len())?).map(path).collect()
}

/// The loader passes over libraries for other processors, such as the driver's 32-bit ones.
fn is_native(path: &Path) -> bool {
    let machine = if cfg!(target_arch = "x86_64") { 62 } else { 183 };
    let mut header = [0; 20];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header.starts_with(b"\x7fELF\x02")
        && header[18..] == [machine, 0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_cache_names_its_c_library_and_a_torn_one_names_nothing() {
        let cache = fs::read("/etc/ld.so.cache").unwrap();
        let paths = cached(&cache).unwrap();
        assert!(paths.iter().any(|path| name(path) == "libc.so.6" && is_native(path)));
        assert_eq!(cached(&cache[..100]), None);
    }
}
