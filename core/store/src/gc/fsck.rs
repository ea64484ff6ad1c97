//! Reads everything in a store, and removes what is wrong. Builds then make it again.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::inventory::{Blobs, Hash, hash_in};
use super::{Mode, enter, open_index};
use crate::files::{self, entries};
use crate::index::Record;
use crate::materialize::pool;
use crate::store::blob_path;
use crate::tree::MAX_DEPTH;
use crate::{Digest, DigestFunction, Entry, ErrorKind, Result, analyses, parallel, scratch, text};

/// Something that is wrong in a store.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// The index is damaged, in these words. It is replaced, with the rows that can be saved.
    Index(String),
    /// A blob does not have the content that its name says. It is removed.
    Blob(PathBuf),
    /// Something that is no blob lies among them. It is removed.
    Stray(PathBuf),
    /// The result of the action with this key was altered. It is forgotten.
    Altered(String),
    /// A result names a blob that is missing or damaged. It is forgotten.
    Incomplete {
        /// The action's key.
        action: String,
        /// The blob's hash.
        blob: String,
    },
    /// A toolchain's real files differ from its tree at this path. They are written again when
    /// they are next needed.
    Toolchain(PathBuf),
}

/// What a check read, and what it found.
#[derive(Debug, Default)]
pub struct Findings {
    /// How many blobs it read.
    pub blobs: usize,
    /// Their size.
    pub bytes: u64,
    /// How many results it followed.
    pub results: usize,
    /// How many materialized toolchains it compared.
    pub toolchains: usize,
    /// What was wrong.
    pub flaws: Vec<Flaw>,
}

/// Checks the store in `folder` on up to `jobs` threads.
pub fn check(folder: &Path, jobs: usize, mode: Mode) -> Result<Findings> {
    let mut findings = Findings::default();
    let Some((root, _alone)) = enter(folder)? else { return Ok(findings) };
    if mode == Mode::Act {
        scratch::sweep(&root)?;
        analyses::clear_at(&root);
        // A toolchain that is written again must not take over a file whose bytes the disk has changed.
        pool::forget_stamps(&root);
    }
    // Results are listed first: by the time that a build records one, its blobs are there.
    let listed = open_index(&root, mode).and_then(|index| {
        index.check()?;
        Ok((index.records()?, Some(index)))
    });
    let (records, index) = listed.or_else(|error| match error.kind {
        ErrorKind::Damaged => {
            let words = error.message.split_once(" is damaged: ").unwrap_or_default().1;
            findings.flaws.push(Flaw::Index(words.to_owned()));
            Ok((Vec::new(), None))
        }
        _ => Err(error),
    })?;
    let repairs = index.iter().flat_map(|index| index.take_repairs());
    findings.flaws.extend(repairs.take(1).map(Flaw::Index));

    let mut blobs = Blobs::list(&root)?;
    (findings.blobs, findings.results) = (blobs.by_hash.len(), records.len());
    findings.bytes = blobs.by_hash.values().map(|blob| blob.size).sum();
    findings.flaws.extend(blobs.strays.drain(..).map(Flaw::Stray));
    for (hash, path) in damaged_blobs(&root, &blobs, jobs)? {
        blobs.by_hash.remove(&hash);
        findings.flaws.push(Flaw::Blob(path));
    }

    let mut trees = Trees { root: &root, blobs: &blobs, gaps: HashMap::new() };
    let mut broken = Vec::new();
    for record in &records {
        if let Some(flaw) = trees.flaw_of(record)? {
            findings.flaws.push(flaw);
            broken.push((record.function, record.action));
        }
    }
    trees.check_toolchains(mode, &mut findings)?;
    if let (Mode::Act, Some(index)) = (mode, index) {
        index.remove_results(&broken)?;
        for flaw in &findings.flaws {
            if let Flaw::Blob(path) | Flaw::Stray(path) = flaw {
                files::remove(path);
            }
        }
    }
    Ok(findings)
}

fn damaged_blobs(root: &Path, blobs: &Blobs, jobs: usize) -> Result<Vec<(Hash, PathBuf)>> {
    let jobs = jobs.clamp(1, 64);
    let share = |first| {
        let mut damaged = Vec::new();
        for (hash, blob) in blobs.by_hash.iter().skip(first).step_by(jobs) {
            let path = blob_path(root, blob.function, hash);
            if hash_file(blob.function, &path)?.is_none_or(|digest| digest.hash != *hash) {
                damaged.push((*hash, path));
            }
        }
        Ok(damaged)
    };
    let shares = parallel::map(1, &Vec::from_iter(0..jobs), |first| share(*first));
    let mut damaged = shares.into_iter().collect::<Result<Vec<_>>>()?.concat();
    damaged.sort();
    Ok(damaged)
}

/// Gives nothing if the file is gone or unreadable, or its disk fails to read it.
fn hash_file(function: DigestFunction, path: &Path) -> Result<Option<Digest>> {
    use io::ErrorKind::{NotFound, PermissionDenied};
    let file = match fs_err::File::open(path) {
        Err(cause) if matches!(cause.kind(), NotFound | PermissionDenied) => return Ok(None),
        file => file?.into_file(),
    };
    Ok(function.hash_reader(file).ok())
}

/// Follows trees through the sound blobs.
struct Trees<'a> {
    root: &'a Path,
    blobs: &'a Blobs,
    /// The first blob that each folder lacks.
    gaps: HashMap<Hash, Option<Digest>>,
}

impl Trees<'_> {
    fn flaw_of(&mut self, record: &Record) -> Result<Option<Flaw>> {
        let action = const_hex::encode(record.action);
        let Some(entries) = &record.entries else { return Ok(Some(Flaw::Altered(action))) };
        for entry in entries.iter().filter(|_| record.is_local) {
            if let Some(blob) = self.gap(entry, 0)? {
                return Ok(Some(Flaw::Incomplete { action, blob: blob.to_string() }));
            }
        }
        Ok(None)
    }

    fn gap(&mut self, entry: &Entry, depth: usize) -> Result<Option<Digest>> {
        let Some(digest) = entry.digest().filter(|digest| digest.size > 0) else { return Ok(None) };
        if !matches!(entry, Entry::Dir(_)) {
            return Ok(Some(digest).filter(|it| !self.blobs.by_hash.contains_key(&it.hash)));
        } else if let Some(gap) = self.gaps.get(&digest.hash) {
            return Ok(*gap);
        }
        let folder = self.blobs.directory(self.root, &digest.hash)?;
        let Some(folder) = folder.filter(|_| depth <= 2 * MAX_DEPTH) else {
            return Ok(Some(digest));
        };
        let mut gaps = folder.entries.values().map(|entry| self.gap(entry, depth + 1));
        let gap = gaps.find_map(Result::transpose).transpose()?;
        self.gaps.insert(digest.hash, gap);
        Ok(gap)
    }

    /// A toolchain's files count only while its `.checked` file holds their stamps. Emptying that
    /// file has them written again, without pulling them from under a running build.
    fn check_toolchains(&self, mode: Mode, findings: &mut Findings) -> Result<()> {
        for function in DigestFunction::ALL {
            for (path, _) in entries(&self.root.join("trees").join(function.name()))? {
                let mark =
                    fs_err::OpenOptions::new().write(true).open(path.with_extension("checked"));
                let (Some(tree), Ok(mark)) = (hash_in(&path), mark) else { continue };
                // One that is being written or checked by a build is that build's care.
                if mark.file().try_lock().is_err() || mark.metadata()?.len() == 0 {
                    continue;
                }
                mark.file().unlock()?;
                let verdict =
                    self.compare(function, &Entry::Dir(Digest { hash: tree, size: 1 }), &path)?;
                findings.toolchains += usize::from(verdict != Err(None));
                if let Err(place) = verdict {
                    findings.flaws.extend(place.map(Flaw::Toolchain));
                    if mode == Mode::Act {
                        mark.set_len(0)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The inner error is the first path that differs, or nothing if the tree is not here to tell.
    fn compare(
        &self,
        function: DigestFunction,
        entry: &Entry,
        path: &Path,
    ) -> Result<Result<(), Option<PathBuf>>> {
        let differs = || Err(Some(path.to_owned()));
        let Ok(about) = path.symlink_metadata() else { return Ok(differs()) };
        let is_equal = match entry {
            Entry::Symlink(target) => path.read_link().is_ok_and(|it| it == text::decode(target)),
            Entry::File { digest, executable, .. } => {
                about.is_file()
                    && (about.permissions().mode() & 0o100 != 0) == *executable
                    && hash_file(function, path)? == Some(*digest)
            }
            Entry::Dir(tree) => {
                let folder = match self.blobs.directory(self.root, &tree.hash)? {
                    None if tree.hash != function.hash(&[]).hash => return Ok(Err(None)),
                    folder => folder.unwrap_or_default(),
                };
                for (name, entry) in &folder.entries {
                    if let Err(place) =
                        self.compare(function, entry, &path.join(text::decode(name)))?
                    {
                        return Ok(Err(place));
                    }
                }
                about.is_dir() && path.read_dir().is_ok_and(|it| it.count() == folder.entries.len())
            }
        };
        Ok(if is_equal { Ok(()) } else { differs() })
    }
}
