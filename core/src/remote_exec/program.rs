//! The files of this very process, with which it starts on any Linux of its architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use hbuild_store::Result;
use hbuild_store::tree::path;

use super::protocol::file::PROGRAM as FOLDER;

const PROGRAM: &str = "hbuild";
const LOADER: &str = "loader";

pub struct Program {
    /// By their names in the worker's folder for them.
    pub files: BTreeMap<String, PathBuf>,
}

impl Program {
    pub fn of_this_process() -> Result<Self> {
        let maps = fs_err::read("/proc/self/maps")?;
        let maps = String::from_utf8_lossy(&maps);
        let mapped: BTreeSet<_> =
            maps.lines().filter_map(|it| Some(&it[it.find('/')?..])).collect();
        // This path still leads to the program after an upgrade has replaced it.
        let mut files = BTreeMap::from([(PROGRAM.to_owned(), PathBuf::from("/proc/self/exe"))]);
        for path in mapped {
            let path = path.trim_end_matches(" (deleted)");
            let name = path::split(path).1;
            if name.starts_with("ld-") && name.contains(".so") {
                files.insert(LOADER.to_owned(), path.into());
            // Looking a host up loads more, which a worker has no use for.
            } else if name.starts_with("lib") && name.contains(".so") && !name.contains("nss") {
                files.insert(name.to_owned(), path.into());
            }
        }
        Ok(Self { files })
    }

    /// The words that start it.
    pub fn args(&self) -> Vec<String> {
        let names = [LOADER, PROGRAM].into_iter().filter(|name| self.files.contains_key(*name));
        names.map(|name| format!("./{FOLDER}/{name}")).collect()
    }

    /// A library's file need not have the name that the program asks for, so no search path would
    /// do. One that is loaded already answers to that name.
    pub fn env(&self) -> BTreeMap<String, String> {
        let libraries = self.files.keys().filter(|name| name.starts_with("lib"));
        let paths: Vec<_> = libraries.map(|name| format!("./{FOLDER}/{name}")).collect();
        BTreeMap::from([("LD_PRELOAD".to_owned(), paths.join(" "))])
    }
}
