//! Reads the workspace's folders and build files.
//!
//! Paths here are relative to the root and hold no `..`. Nothing outside the root is ever read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use hbuild_core::tree::path;
use hbuild_core::{Error, Ignore, IgnoreFiles, Result, Source, suggest, text};
use hbuild_toolchains::WorkingCopy;
use serde::{Deserialize, Serialize};

use crate::label::join;
use crate::observation::{Child, Kind, Observation, listing_digest};

/// The file that makes a folder a package.
pub const BUILD_FILE: &str = "BUILD";
/// Where outputs appear.
pub const OUTPUTS: &str = "hbuild-out";
/// Where actions see the workspace.
pub const MIRROR: &str = "/build/workspace";
/// Names that are never part of a source, a glob or a pattern.
const IGNORED: [&str; 2] = [OUTPUTS, ".git"];
/// Files that mark a folder as another workspace, or as a cache such as a store.
const BOUNDARIES: [&str; 2] = ["hbuild.toml", CACHE_TAG];
const CACHE_TAG: &str = "CACHEDIR.TAG";
const MAX_BUILD_FILE: u64 = 64 << 20;

/// The folder that holds `hbuild.toml`.
pub struct Workspace {
    root: PathBuf,
    /// The paths that were found, if they are being recorded for provenance.
    seen: Option<RefCell<BTreeSet<(String, Seen)>>>,
    /// If a path changes during analysis, both of its observations are kept, so that no later state
    /// of the workspace matches and the analysis is not reused.
    observations: RefCell<BTreeSet<(String, Observation)>>,
    /// What is at each path that has been asked about. Most sources are asked about several times.
    kinds: RefCell<BTreeMap<String, Kind>>,
    /// The text of build files as an editor has them, by path.
    unsaved: BTreeMap<String, String>,
    /// What source folders and globs leave out.
    ignore: Ignore,
    ignore_files: IgnoreFiles,
}

/// What reading the build files found out about a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// That something is there.
    Name,
    /// That it is a file with this content.
    Content(Vec<u8>),
}

impl Workspace {
    pub fn open(root: &Path) -> Result<Self> {
        Ok(Self {
            root: fs_err::canonicalize(root).map_err(|cause| Error::input(cause.to_string()))?,
            seen: None,
            observations: RefCell::default(),
            kinds: RefCell::default(),
            unsaved: BTreeMap::new(),
            ignore: Ignore::AsGit,
            ignore_files: IgnoreFiles::default(),
        })
    }

    /// Makes it record each path that it finds, which a copy needs to give the same graph. Source
    /// folders and globs leave out what `ignore` says, in place of what git ignores.
    pub fn for_provenance(self, ignore: Ignore) -> Self {
        Self { seen: Some(RefCell::default()), ignore, ..self }
    }

    /// Makes it read `text` in place of the file at `path`, which need not exist.
    pub fn with_unsaved(self, path: String, text: String) -> Self {
        Self { unsaved: [(path, text)].into(), ..self }
    }

    pub fn seen(&self) -> BTreeSet<(String, Seen)> {
        self.seen.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// Takes all that has been observed so far.
    pub fn inputs(&self) -> AnalysisInputs {
        AnalysisInputs(self.observations.take().into_iter().collect())
    }

    fn observe(&self, path: &str, observation: Observation) {
        self.observations.borrow_mut().insert((path.to_owned(), observation));
    }

    /// Records `path` for [`Self::seen`] if it `is_there`. Returns `is_there`.
    pub fn note(&self, path: &str, is_there: bool) -> bool {
        if let Some(seen) = self.seen.as_ref().filter(|_| is_there) {
            seen.borrow_mut().insert((path.to_owned(), Seen::Name));
        }
        is_there
    }

    fn host(&self, path: &str) -> PathBuf {
        self.root.join(text::decode(path))
    }

    fn kind(&self, path: &str) -> Kind {
        *self.kinds.borrow_mut().entry(path.to_owned()).or_insert_with(|| {
            let kind = Kind::of(&self.host(path));
            self.observe(path, Observation::Kind(kind));
            kind
        })
    }

    pub fn exists(&self, path: &str) -> bool {
        self.note(path, self.kind(path) != Kind::Missing)
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.note(path, self.kind(path) == Kind::Folder)
    }

    pub fn is_package(&self, folder: &str) -> bool {
        let file = join(folder, BUILD_FILE);
        self.note(&file, self.unsaved.contains_key(&file) || self.kind(&file) == Kind::File)
            && !folder.split('/').any(|name| IGNORED.contains(&name))
    }

    /// Whether globs and patterns from above stay out of `folder`.
    pub fn is_foreign(&self, folder: &str) -> bool {
        BOUNDARIES.iter().any(|marker| self.exists(&join(folder, marker)))
    }

    /// Whether `folder` is marked as a cache, as a store is.
    pub fn is_cache(&self, folder: &str) -> bool {
        self.exists(&join(folder, CACHE_TAG))
    }

    /// The node that reads `path`.
    pub fn source(&self, path: &str) -> Source {
        Source {
            exclude: IGNORED.map(String::from).to_vec(),
            ignore: self.ignore.clone(),
            ..Source::whole(&self.root, text::decode(path))
        }
    }

    /// The node that reads the checkout at `root`, which stands in for a fetched source.
    pub fn checkout(&self, root: PathBuf) -> Source {
        let ignore = match self.ignore {
            Ignore::AsGit => Ignore::AsGitInRepository,
            _ => Ignore::Nothing,
        };
        Source { root, ignore, ..self.source("") }
    }

    /// The git checkout whose top folder is `folder`, which may be the absolute path of an override.
    pub fn working_copy(&self, folder: &str) -> Option<WorkingCopy> {
        let copy = WorkingCopy::at(&self.host(folder).components().collect::<PathBuf>());
        self.observe(folder, Observation::Checkout(copy.as_ref().map(WorkingCopy::fingerprint)));
        copy
    }

    /// The content of a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<Child>> {
        let children = self.children(folder);
        self.observe(folder, Observation::Listing(listing_digest(&children)));
        children
    }

    /// Does as [`Self::list`], without what is ignored.
    pub fn list_sources(&self, folder: &str) -> Result<Vec<Child>> {
        let children = self.children(folder).and_then(|all| self.without_ignored(folder, all));
        self.observe(folder, Observation::Sources(listing_digest(&children)));
        children
    }

    /// Whether `folder` is not empty, and yet all that it holds is ignored.
    pub fn is_all_ignored(&self, folder: &str) -> bool {
        let answer = self.holds_only_ignored(folder);
        self.observe(folder, Observation::AllIgnored(answer));
        answer
    }

    fn holds_only_ignored(&self, folder: &str) -> bool {
        let Some(all) = self.children(folder).ok().filter(|all| !all.is_empty()) else {
            return false;
        };
        self.without_ignored(folder, all).is_ok_and(|kept| {
            kept.iter().all(|child| child.is_folder)
                && kept.iter().all(|child| self.holds_only_ignored(&join(folder, &child.name)))
        })
    }

    fn children(&self, folder: &str) -> Result<Vec<Child>> {
        let list = || -> io::Result<Vec<Child>> {
            let child = |entry: fs_err::DirEntry| {
                let is_folder = entry.file_type()?.is_dir();
                Ok(Child { name: text::encode(entry.file_name()), is_folder })
            };
            fs_err::read_dir(self.host(folder))?.map(|entry| child(entry?)).collect()
        };
        let mut children = list().map_err(|cause| Error::input(cause.to_string()))?;
        children.retain(|child| !IGNORED.contains(&child.name.as_str()));
        children.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(children)
    }

    fn without_ignored(&self, folder: &str, children: Vec<Child>) -> Result<Vec<Child>> {
        let real = fs_err::canonicalize(self.host(folder))?;
        let filter = self.ignore_files.filter(&self.ignore, &self.root, &real)?;
        let mut kept = Vec::new();
        for child in children {
            if !filter.leaves_out(&real.join(text::decode(&child.name)), child.is_folder)? {
                kept.push(child);
            }
        }
        Ok(kept)
    }

    /// The packages in and below `folder`, sorted.
    pub fn packages_below(&self, folder: &str) -> Result<Vec<String>> {
        let mut packages = Vec::new();
        let mut pending = vec![folder.to_owned()];
        while let Some(folder) = pending.pop() {
            let below = self.list(&folder)?.into_iter().filter(|child| child.is_folder);
            let below = below.map(|child| join(&folder, &child.name));
            pending.extend(below.filter(|child| !self.is_foreign(child)));
            if self.is_package(&folder) {
                packages.push(folder);
            }
        }
        packages.sort();
        Ok(packages)
    }

    /// The bytes of a file that analysis itself needs.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = self.read_unrecorded(path);
        self.observe(path, Observation::content(bytes.as_deref().ok()));
        bytes
    }

    fn read_unrecorded(&self, path: &str) -> Result<Vec<u8>> {
        if let Some(text) = self.unsaved.get(path) {
            return Ok(text.clone().into());
        }
        let unreadable = |cause: io::Error| Error::input(format!("cannot read `{path}`: {cause}"));
        let real = match self.host(path).canonicalize() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Err(self.missing(path)),
            real => real.map_err(unreadable)?,
        };
        if !real.starts_with(&self.root) {
            return Err(Error::input(format!("`{path}` leaves the workspace through a symlink"))
                .with_hint("copy the file in"));
        }
        match real.metadata().map_err(unreadable)? {
            file if !file.is_file() => Err(Error::input(format!("`{path}` is not a regular file"))),
            file if file.len() > MAX_BUILD_FILE => {
                Err(Error::input(format!("`{path}` is larger than {} MiB", MAX_BUILD_FILE >> 20)))
            }
            _ => std::fs::read(real).map_err(unreadable).inspect(|bytes| {
                if let Some(seen) = &self.seen {
                    seen.borrow_mut().insert((path.to_owned(), Seen::Content(bytes.clone())));
                }
            }),
        }
    }

    /// The text of a build file, without a byte-order mark and with Unix line ends.
    pub fn read_text(&self, path: &str) -> Result<String> {
        decode(path, &self.read(path)?)
    }

    /// The error for a `path` that does not exist.
    pub fn missing(&self, path: &str) -> Error {
        let error = Error::input(format!("there is no file or folder `{path}` in the workspace"));
        match self.similar(path) {
            Some(similar) => error.with_hint(format!("did you mean `{similar}`?")),
            None => error,
        }
    }

    /// The existing path that `path` is likely a misspelling of.
    pub fn similar(&self, path: &str) -> Option<String> {
        path::components(path).try_fold(String::new(), |folder, name| {
            if self.exists(&join(&folder, name)) {
                return Some(join(&folder, name));
            }
            let children = self.list(&folder).ok()?;
            suggest(name, children.iter().map(|child| child.name.as_str()))
                .map(|name| join(&folder, name))
        })
    }
}

/// All that an analysis read of the workspace. Starlark can see nothing else of the host, so while
/// this is unchanged, the same options and the same lock give the same graph.
#[derive(Default, Deserialize, Serialize)]
pub struct AnalysisInputs(Vec<(String, Observation)>);

impl AnalysisInputs {
    /// Whether the workspace at `root` still gives every observation.
    pub fn are_unchanged(&self, root: &Path) -> bool {
        let Ok(workspace) = Workspace::open(root) else { return false };
        let holds = |(path, observation): &(String, Observation)| match *observation {
            Observation::Kind(kind) => Kind::of(&workspace.host(path)) == kind,
            Observation::Listing(digest) => listing_digest(&workspace.list(path)) == digest,
            Observation::Sources(digest) => listing_digest(&workspace.list_sources(path)) == digest,
            Observation::AllIgnored(was) => workspace.is_all_ignored(path) == was,
            Observation::Checkout(_) => {
                workspace.working_copy(path);
                workspace.observations.borrow().contains(&(path.clone(), *observation))
            }
            Observation::Content(_) => {
                Observation::content(workspace.read(path).ok().as_deref()) == *observation
            }
        };
        let changed = self.0.iter().find(|input| !holds(input));
        changed.inspect(|(path, _)| tracing::debug!(path, "an analysis input changed")).is_none()
    }
}

/// The `bytes` of the build file at `path` as text, without a byte-order mark and with Unix line ends.
pub fn decode(path: &str, bytes: &[u8]) -> Result<String> {
    let text = text::from_file(bytes).map_err(|cause| {
        let line = bytes[..cause.valid_up_to()].split(|byte| *byte == b'\n').count();
        Error::input(format!("{path}:{line}:1: this line is not valid UTF-8"))
            .with_hint("save the file as UTF-8")
    })?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The workspace's path for `path`, which a build file in `package` names.
pub fn locate(package: &str, path: &str) -> Result<String> {
    let outside = || {
        Error::input(format!("{path:?} is outside the workspace"))
            .with_hint("use a relative path that stays inside, or pin the file with `fetch`")
    };
    if path.is_empty() || path.contains('\0') {
        return Err(Error::input(format!("{path:?} is not a path"))
            .with_hint("the package's own folder is \".\""));
    }
    if path.starts_with('/') {
        return Err(outside());
    }
    let mut names: Vec<_> = path::components(package).collect();
    for name in path::components(path) {
        match name {
            ".." => _ = names.pop().ok_or_else(outside)?,
            _ => names.push(name),
        }
    }
    match names.iter().find(|name| IGNORED.contains(name)) {
        Some(name) => {
            Err(Error::input(format!("{path:?} lies in `{name}`, which is never a source"))
                .with_hint("name a target's output by its label"))
        }
        None => Ok(names.join("/")),
    }
}
