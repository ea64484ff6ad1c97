//! What an action read of the host's own files, under `--sandbox=landlock`.
//!
//! No key holds those files. So the action is traced, and its result keeps each host path that it
//! used, with what was there. The result counts only while all of them are as they were.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hbuild_sandbox::Access;
use serde::{Deserialize, Serialize};

use hbuild_store::action::ActionResult;
use hbuild_store::files::open;
use hbuild_store::stamps::Stamp;
use hbuild_store::tree::{self, path};
use hbuild_store::{Digest, DigestFunction, Entry, Result, Store, text};

use crate::interpreter::{MOST_INTERPRETERS, interpreter};

/// What a sandbox without a toolchain can read of the host.
pub(crate) const READABLE: [&str; 10] = [
    "/bin",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/lib",
    "/lib64",
    "/opt",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sbin",
    "/usr",
];
/// These describe the machine and its processes, which no sandbox makes the same each time.
const KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];
/// The output in which a result keeps its observations. No action can write there.
pub const OBSERVATIONS: &str = "/.hbuild/host";

/// Watches one action.
pub(crate) struct HostReads {
    /// The folder of the action's own files. They are in its key, or it made them.
    own: PathBuf,
    /// [`READABLE`], without symlinks.
    readable: Vec<PathBuf>,
    /// The programs whose interpreters are known.
    programs: HashSet<String>,
    seen: Observations,
}

/// By paths without symlinks.
#[derive(Default, Deserialize, Serialize)]
struct Observations {
    paths: BTreeMap<String, Found>,
    /// The names in each folder that was listed.
    listings: BTreeMap<String, Option<Digest>>,
    /// The content of each file whose stamp could not stand for it.
    contents: BTreeMap<String, Option<Digest>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Serialize)]
enum Found {
    Missing,
    Folder,
    Symlink(String),
    /// Anything else, with its stamp.
    File(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl HostReads {
    pub fn new(own: &Path) -> Self {
        let readable = READABLE.iter().filter_map(|path| Path::new(path).canonicalize().ok());
        Self {
            own: own.to_owned(),
            readable: readable.collect(),
            programs: HashSet::new(),
            seen: Observations::default(),
        }
    }

    /// Records what the action is about to find at `target`.
    pub fn access(&mut self, target: &Path, access: Access) -> Result<()> {
        let mut found = self.resolve(&text::encode(target))?;
        if access == Access::List {
            if let Some(folder) = found.filter(|folder| !self.is_own(folder)) {
                self.seen.listings.entry(folder).or_insert_with_key(|folder| listing(folder));
            }
        } else if access == Access::Execute {
            // The kernel opens a program's interpreter unseen.
            for _ in 0..MOST_INTERPRETERS {
                let program = found.filter(|it| {
                    self.is_own(it) || self.is_readable(it) && self.programs.insert(it.clone())
                });
                let Some(next) = program
                    .and_then(|it| interpreter(open_regular(&host(&it))?))
                    .filter(|it| it.is_absolute())
                else {
                    break;
                };
                found = self.resolve(&text::encode(next))?;
            }
        }
        Ok(())
    }

    /// Adds the observations to the action's result.
    pub fn attach(&self, store: &Store, result: &mut ActionResult) -> Result<()> {
        let list = store.put_bytes(&postcard::to_stdvec(&self.seen).map_err(io::Error::other)?)?;
        result.outputs.insert(OBSERVATIONS.to_owned(), Entry::file(list, false));
        Ok(())
    }

    /// Records each name on the way to `target`, and gives the path that it leads to.
    fn resolve(&mut self, target: &str) -> Result<Option<String>> {
        // Only the kinds of entries matter to the walk.
        let nothing = DigestFunction::Blake3.hash(&[]);
        let resolution = tree::resolve(Entry::Dir(nothing), target, |_, at, _| {
            Ok(match self.look(at) {
                Found::Missing => None,
                Found::Folder => Some(Entry::Dir(nothing)),
                Found::Symlink(target) => Some(Entry::Symlink(target)),
                Found::File(_) => Some(Entry::file(nothing, false)),
            })
        })?;
        Ok(resolution.found.map(|(real, _)| real))
    }

    fn look(&mut self, at: &str) -> Found {
        if self.is_own(at) || self.own.starts_with(host(at)) {
            return Found::at(at);
        } else if KERNEL.iter().any(|top| path::split(at).0 == *top) {
            return Found::Missing;
        } else if let Some(found) = self.seen.paths.get(at) {
            return found.clone();
        }
        let found = Found::at(at);
        if matches!(found, Found::File(_)) && self.is_readable(at) && !has_lasting_stamp(at) {
            self.seen.contents.insert(at.to_owned(), content(at));
        }
        self.seen.paths.insert(at.to_owned(), found.clone());
        found
    }

    fn is_own(&self, at: &str) -> bool {
        host(at).starts_with(&self.own)
    }

    fn is_readable(&self, at: &str) -> bool {
        let at = host(at);
        self.readable.iter().any(|top| at.starts_with(top))
    }
}

/// Whether the host is as the action of `result` found it. One that had a toolchain saw none of it.
pub fn is_unchanged(store: &Store, toolchain: Option<Digest>, result: &ActionResult) -> bool {
    match result.outputs.get(OBSERVATIONS).and_then(Entry::digest) {
        Some(list) => toolchain.is_none() && still_hold(store, list),
        None => toolchain.is_some(),
    }
}

fn still_hold(store: &Store, list: Digest) -> bool {
    let seen = store.read(list).ok().and_then(|data| postcard::from_bytes(&data).ok());
    seen.is_some_and(|Observations { paths, listings, contents }| {
        paths.iter().all(|(at, found)| Found::at(at) == *found)
            && listings.iter().all(|(at, names)| listing(at) == *names)
            && contents.iter().all(|(at, digest)| content(at) == *digest)
    })
}

impl Found {
    fn at(at: &str) -> Self {
        let path = host(at);
        match path.symlink_metadata() {
            Err(_) => Self::Missing,
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.is_symlink() => {
                path.read_link().map_or(Self::Missing, |target| Self::Symlink(text::encode(target)))
            }
            Ok(found) => Self::File(Stamp::of(&found).bytes().into()),
        }
    }
}

fn host(at: &str) -> PathBuf {
    text::decode(at).into()
}

/// Opening anything but a regular file could have effects.
fn open_regular(path: &Path) -> Option<File> {
    path.symlink_metadata().ok().filter(Metadata::is_file)?;
    Some(open(path).ok()?.into_file())
}

fn has_lasting_stamp(at: &str) -> bool {
    open_regular(&host(at))
        .is_some_and(|file| matches!(Stamp::lasting(&file, SystemTime::now()), Ok(Some(_))))
}

fn content(at: &str) -> Option<Digest> {
    DigestFunction::Blake3.hash_reader(open_regular(&host(at))?).ok()
}

/// A digest of the names in a folder, with the kinds that a listing also tells.
fn listing(folder: &str) -> Option<Digest> {
    let line = |child: io::Result<std::fs::DirEntry>| {
        let child = child.ok()?;
        let kind = child.file_type().ok()?;
        let ending = [0, kind.is_dir().into(), kind.is_symlink().into()];
        Some([child.file_name().as_bytes(), &ending].concat())
    };
    let mut lines = host(folder).read_dir().ok()?.map(line).collect::<Option<Vec<_>>>()?;
    lines.sort_unstable();
    Some(DigestFunction::Blake3.hash(&lines.concat()))
}
