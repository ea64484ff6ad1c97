//! The list of paths that a nested step asked about, and its form in the store.

use std::collections::BTreeSet;
use std::io::Read;

use hbuild_store::{Digest, Result, Store};

/// Far more than any compile needs, and a bound on what a damaged list can cost.
const MOST_BYTES: u64 = 64 << 20;

/// What a step wanted to know of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathAccess {
    /// What is there?
    Find,
    /// What is in this folder?
    List,
    /// Which other files that this is asked about have the same content and time?
    SameTime,
    /// What is this file's time?
    Time,
}

/// The letter for each kind of access in a stored list.
const LETTERS: [(PathAccess, &str); 4] = [
    (PathAccess::Find, "f"),
    (PathAccess::List, "l"),
    (PathAccess::SameTime, "s"),
    (PathAccess::Time, "t"),
];

/// Absolute paths as the step wrote them, symlinks and `..` included.
#[derive(Debug, Default)]
pub struct PathList(pub BTreeSet<(PathAccess, String)>);

impl PathList {
    /// Stores the list: zstd over sorted records, each such a letter, the path and a NUL.
    pub fn save(&self, store: &Store) -> Result<Digest> {
        let mut text = String::new();
        for (access, path) in &self.0 {
            text.extend([LETTERS[*access as usize].1, path, "\0"]);
        }
        store.put_bytes(&zstd::bulk::compress(text.as_bytes(), 3)?)
    }

    /// Gives nothing if the list is missing, damaged or malformed.
    pub fn load(store: &Store, digest: Digest) -> Option<Self> {
        let mut text = String::new();
        let data = store.read(digest).ok()?;
        zstd::Decoder::new(&data[..]).ok()?.take(MOST_BYTES).read_to_string(&mut text).ok()?;
        let record = |record: &str| {
            let (letter, path) = record.split_at_checked(1)?;
            Some((LETTERS.iter().find(|(_, it)| *it == letter)?.0, path.to_owned()))
        };
        let paths = text.split_terminator('\0').map(record).collect::<Option<_>>();
        paths.filter(|_| (text.len() as u64) < MOST_BYTES).map(Self)
    }
}
