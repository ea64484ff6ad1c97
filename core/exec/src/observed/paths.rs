//! The list of paths that a step asked about, and its form in the store.

use std::collections::BTreeSet;
use std::io::Read;

use hbuild_store::tree::{MAX_DEPTH, Resolution, path};
use hbuild_store::{Digest, Entry, Result, Store};

/// Far more than any build needs, and a bound on what a damaged list can cost.
const MOST_BYTES: u64 = 64 << 20;

/// What a step learnt of a path. Each of the first four includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathAccess {
    /// Whether something is there, its kind and mode, and where a symlink leads.
    Exists,
    /// A file's time, and whether it is empty. make and `test` use no more of `stat`.
    Age,
    /// A file's size.
    Size,
    /// A file's content.
    Content,
    /// What [exists](Self::Exists) directly in a folder.
    List,
    /// All that is below a folder.
    Whole,
    /// The values of the [watched variables](super::KeyedEnv). The path is `/`.
    Variables,
    /// Which other files that this is asked about have the same content and time.
    SameTime,
    /// The time of a file in a writable folder.
    Time,
    /// How many of the step's other files are newer.
    Order,
}

/// The letter for each kind of access in a stored list.
const LETTERS: [(PathAccess, &str); 10] = [
    (PathAccess::Exists, "e"),
    (PathAccess::Age, "a"),
    (PathAccess::Size, "z"),
    (PathAccess::Content, "c"),
    (PathAccess::List, "l"),
    (PathAccess::Whole, "w"),
    (PathAccess::Variables, "v"),
    (PathAccess::SameTime, "s"),
    (PathAccess::Time, "t"),
    (PathAccess::Order, "o"),
];

/// Absolute paths without symlinks or `..`. Each symlink that the step went through is listed itself.
#[derive(Clone, Debug, Default)]
pub struct PathList(pub BTreeSet<(PathAccess, String)>);

impl PathList {
    /// Adds one access.
    pub fn add(&mut self, access: PathAccess, at: &str) {
        self.0.insert((access, at.to_owned()));
    }

    /// Whether it has that access.
    pub fn has(&self, access: PathAccess, at: &str) -> bool {
        self.0.contains(&(access, at.to_owned()))
    }

    /// Adds an access to where a path has led, with all that decided the way there.
    pub fn add_resolved(&mut self, access: PathAccess, resolution: &Resolution) {
        resolution.passed.iter().for_each(|(at, _)| self.add(PathAccess::Exists, at));
        match (&resolution.found, &resolution.missing) {
            (Some((at, Entry::Dir(_))), _) if access < PathAccess::List => {
                self.add(PathAccess::Exists, at)
            }
            (Some((at, _)), _) => self.add(access, at),
            (None, Some(at)) => {
                let names: Vec<_> = path::components(at).take_while(|name| *name != "..").collect();
                self.add(PathAccess::Exists, &format!("/{}", names.join("/")));
            }
            (None, None) => {}
        }
    }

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
        Self::decode(&store.read(digest).ok()?)
    }

    /// Reads what [`Self::save`] has stored.
    pub fn decode(data: &[u8]) -> Option<Self> {
        let mut text = String::new();
        zstd::Decoder::new(data).ok()?.take(MOST_BYTES).read_to_string(&mut text).ok()?;
        let record = |record: &str| {
            let (letter, path) = record.split_at_checked(1)?;
            let access = LETTERS.iter().find(|(_, it)| *it == letter)?.0;
            let is_plain = path.starts_with('/') && path::components(path).count() <= MAX_DEPTH;
            is_plain.then(|| (access, path.to_owned()))
        };
        let paths = text.split_terminator('\0').map(record).collect::<Option<_>>();
        paths.filter(|_| (text.len() as u64) < MOST_BYTES).map(Self)
    }
}
