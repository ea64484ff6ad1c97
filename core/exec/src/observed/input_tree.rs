//! Makes a step's input tree from its list of paths: all that it has seen, and no more.
//!
//! A file whose content it has not seen is there as a [placeholder](is_placeholder).

use std::collections::BTreeMap;

use hbuild_store::tree::{Mode, path};
use hbuild_store::{Digest, Directory, Entry, Result, Store, TreeEditor};

use super::paths::{PathAccess, PathList};

/// Stands for the values of the watched variables, in the tree of a step that may have read them.
pub const VARIABLES: &str = "/.hbuild/variables";
/// The hash of a placeholder, which no content has.
const UNREAD: [u8; 32] = [0; 32];

/// The files that a step starts with.
pub trait Files {
    /// The store that has their folders.
    fn store(&self) -> &Store;

    /// The folder at `/`.
    fn root(&self) -> Entry;

    /// What is at the absolute path `at`, which is `name` in `folder`.
    fn child(&mut self, folder: &Entry, at: &str, name: &str) -> Result<Option<Entry>>;

    /// The names in `folder`, which is at `at`.
    fn names(&mut self, folder: Digest, at: &str) -> Result<Vec<String>>;
}

/// What a list of paths has found, by path, each with the most that was learnt of it.
pub type Found = BTreeMap<String, (PathAccess, Entry)>;

/// Whether `entry` stands for a file of which a step has seen no more than its size.
pub fn is_placeholder(entry: &Entry) -> bool {
    matches!(entry, Entry::File { digest, .. } if digest.hash == UNREAD)
}

/// As much of a file as `access` shows. Anything else stays as it is.
pub fn as_seen(access: PathAccess, entry: &Entry) -> Entry {
    let &Entry::File { digest, executable, mode, generation } = entry else { return entry.clone() };
    let (size, generation) = match access {
        PathAccess::Exists => (0, 0),
        PathAccess::Age => (digest.size.min(1), generation),
        PathAccess::Size => (digest.size, generation),
        _ => return entry.clone(),
    };
    Entry::File { digest: Digest { hash: UNREAD, size }, executable, mode, generation }
}

/// Looks at each of `paths` in `files`.
pub fn look_at(files: &mut dyn Files, paths: &PathList) -> Result<Found> {
    let mut found = Found::new();
    let mut cursor = Cursor::default();
    // The list is sorted by access, so a later entry for a path says more than an earlier one.
    for (access, at) in paths.0.iter().take_while(|(access, _)| *access <= PathAccess::Whole) {
        let Some((reached, entry)) = cursor.go(files, at)? else { continue };
        if reached != at {
            found.entry(reached.to_owned()).or_insert((PathAccess::Exists, entry));
            continue;
        }
        if let (PathAccess::List, Entry::Dir(folder)) = (access, &entry) {
            for name in files.names(*folder, at)? {
                let inner = path::join(at, &name);
                if let Some(child) = files.child(&entry, &inner, &name)? {
                    found.entry(inner).or_insert((PathAccess::Exists, child));
                }
            }
        }
        found.insert(at.clone(), (*access, entry));
    }
    for (at, folder) in cursor.with_modes {
        found.entry(at.to_owned()).or_insert((PathAccess::Exists, folder));
    }
    Ok(found)
}

/// Looks paths up without following symlinks. It keeps the folders of the last one, since sorted
/// paths share most of theirs.
#[derive(Default)]
pub struct Cursor<'a> {
    way: Vec<(&'a str, Option<Entry>)>,
    /// The folders with unusual modes that it has gone through.
    with_modes: Vec<(&'a str, Entry)>,
}

impl<'a> Cursor<'a> {
    /// What is at `at`, or else the file or symlink that is in its way, with the path of either.
    pub fn go(&mut self, files: &mut dyn Files, at: &'a str) -> Result<Option<(&'a str, Entry)>> {
        let mut here = ("/", files.root());
        let ends = at.match_indices('/').skip(1).map(|(end, _)| end).chain([at.len()]);
        for (depth, end) in ends.filter(|end| *end > 1).enumerate() {
            if !matches!(here.1, Entry::Dir(_)) {
                break;
            }
            let part = &at[..end];
            if self.way.get(depth).is_none_or(|(known, _)| *known != part) {
                let name = path::split(part).1;
                let entry =
                    if path::is_name(name) { files.child(&here.1, part, name)? } else { None };
                if let Some(Entry::Dir(folder)) = entry
                    && files.store().directory(folder)?.mode.is_some()
                {
                    self.with_modes.push((part, Entry::Dir(folder)));
                }
                self.way.truncate(depth);
                self.way.push((part, entry));
            }
            let Some(entry) = self.way[depth].1.clone() else { return Ok(None) };
            here = (part, entry);
        }
        Ok(Some(here))
    }
}

/// A tree whose folders are not in the store yet. Most are made only to be compared.
#[derive(Debug)]
pub struct InputTree {
    /// Its digest.
    pub root: Digest,
    folders: Vec<Vec<u8>>,
}

enum Node<'a> {
    Leaf(Entry),
    Folder(Option<Mode>, BTreeMap<&'a str, Node<'a>>),
}

impl InputTree {
    /// The tree of what was `found`, and of `notes`, which are files that the step does not see.
    pub fn new(store: &Store, found: &Found, notes: &[(&'static str, Digest)]) -> Result<Self> {
        let mut top = Node::Folder(None, BTreeMap::new());
        // A folder sorts before all that is in it.
        for (at, (access, entry)) in found {
            top.insert(at, Node::seen(store, *access, entry)?);
        }
        // The notes must go in even where the step has read everything.
        if let Node::Leaf(Entry::Dir(whole)) = top {
            return Self::beside(store, whole, notes);
        }
        for (at, content) in notes {
            top.insert(at, Node::Leaf(Entry::file(*content, false)));
        }
        let mut folders = Vec::new();
        let root = top.encode(store, &mut folders).digest().unwrap_or(store.empty_tree());
        Ok(Self { root, folders })
    }

    fn beside(store: &Store, whole: Digest, notes: &[(&'static str, Digest)]) -> Result<Self> {
        let mut tree = TreeEditor::open(store, whole);
        notes.iter().try_for_each(|(at, content)| tree.insert(at, Entry::file(*content, false)))?;
        Ok(Self { root: tree.finish()?, folders: Vec::new() })
    }

    /// Stores its folders.
    pub fn save(&self, store: &Store) -> Result<()> {
        self.folders.iter().try_for_each(|folder| store.put_bytes(folder).map(drop))
    }
}

impl<'a> Node<'a> {
    /// As much of `entry` as `access` shows.
    fn seen(store: &Store, access: PathAccess, entry: &Entry) -> Result<Self> {
        Ok(match *entry {
            Entry::Dir(folder) if access != PathAccess::Whole => {
                Self::Folder(store.directory(folder)?.mode, BTreeMap::new())
            }
            _ => Self::Leaf(as_seen(access, entry)),
        })
    }

    /// Does nothing below a folder that is there whole.
    fn insert(&mut self, at: &'a str, new: Self) {
        let mut node = self;
        for name in path::components(at) {
            let Self::Folder(_, children) = node else { return };
            node = children.entry(name).or_insert_with(|| Self::Folder(None, BTreeMap::new()));
        }
        *node = new;
    }

    fn encode(self, store: &Store, folders: &mut Vec<Vec<u8>>) -> Entry {
        let (mode, children) = match self {
            Self::Leaf(entry) => return entry,
            Self::Folder(mode, children) => (mode, children),
        };
        let child = |(name, node): (&str, Self)| (name.to_owned(), node.encode(store, folders));
        let message =
            Directory { entries: children.into_iter().map(child).collect(), mode }.encode();
        let digest = store.function().hash(&message);
        folders.push(message);
        Entry::Dir(digest)
    }
}
