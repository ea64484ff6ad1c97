//! Builds and merges trees in memory.
//!
//! A stored folder is read only when an edit reaches into it, so adding a file to a toolchain
//! costs the depth of its path, whatever the toolchain's size.

use std::collections::BTreeMap;

use crate::tree::{MAX_DEPTH, MAX_LINKS, MAX_NAME, Mode, path};
use crate::{Digest, Directory, Entry, Error, Result, Store};

#[derive(Default)]
struct Folder {
    children: BTreeMap<String, Node>,
    mode: Option<Mode>,
}

enum Node {
    Stored(Entry),
    Open(Folder),
}

/// A tree being edited. Paths start at its root, with or without a slash, and hold no `..`.
pub struct TreeEditor<'a> {
    store: &'a Store,
    root: Node,
}

impl<'a> TreeEditor<'a> {
    /// Starts from an empty tree.
    pub fn new(store: &'a Store) -> Self {
        Self { store, root: Node::Open(Folder::default()) }
    }

    /// Starts from a stored tree.
    pub fn open(store: &'a Store, tree: Digest) -> Self {
        Self { store, root: Node::Stored(Entry::Dir(tree)) }
    }

    /// What is at `at`, following no symlink.
    pub fn get(&self, at: &str) -> Result<Option<Entry>> {
        let mut node = &self.root;
        let mut names = path::components(at);
        while let Node::Open(folder) = node {
            let Some(name) = names.next() else {
                return Ok(Some(Entry::Dir(save(self.store, node)?)));
            };
            let Some(next) = folder.children.get(name) else { return Ok(None) };
            node = next;
        }
        match (node, names.collect::<Vec<_>>().join("/")) {
            (Node::Stored(Entry::Dir(tree)), rest) => self.store.entry_at(*tree, &rest),
            (Node::Stored(entry), rest) if rest.is_empty() => Ok(Some(entry.clone())),
            _ => Ok(None),
        }
    }

    /// Makes sure that `at` is a folder. A file or symlink on the way is an error.
    pub fn make_folder(&mut self, at: &str) -> Result<()> {
        self.folder(&names(at)?).map(drop)
    }

    /// Does as [`Self::make_folder`], and gives the folder `mode`.
    pub fn set_folder_mode(&mut self, at: &str, mode: Option<Mode>) -> Result<()> {
        self.folder(&names(at)?).map(|folder| folder.mode = mode)
    }

    /// Puts `entry` at `at`, replacing what is there. A file or symlink on the way is an error.
    pub fn insert(&mut self, at: &str, entry: Entry) -> Result<()> {
        let mut parents = names(at)?;
        match (parents.pop(), entry) {
            (Some(name), entry) => {
                _ = self.folder(&parents)?.children.insert(name, Node::Stored(entry))
            }
            (None, entry @ Entry::Dir(_)) => self.root = Node::Stored(entry),
            (None, entry) => {
                return Err(Error::input(format!(
                    "a {} needs a name to be placed in a tree",
                    entry.noun()
                )));
            }
        }
        Ok(())
    }

    /// Removes what is at `at`, and returns it.
    pub fn remove(&mut self, at: &str) -> Result<Option<Entry>> {
        let entry = self.get(at)?;
        let mut parents = names(at)?;
        if let (Some(_), Some(name)) = (&entry, parents.pop()) {
            self.folder(&parents)?.children.remove(&name);
        }
        Ok(entry)
    }

    /// Adds `entry` at `at`, as installing it would: folders combine, and one that meets a symlink
    /// goes where the link leads. Two different things at one path are an error. The usual
    /// mode gives way to another, since most folders have it only because something lies in them.
    pub fn merge(&mut self, at: &str, entry: &Entry) -> Result<()> {
        let mut parents = names(at)?;
        match (parents.pop(), entry) {
            (Some(name), _) => {
                let folder = self.follow(Vec::new(), parents)?;
                self.merge_entry(&folder, &name, entry)
            }
            (None, Entry::Dir(tree)) => self.merge_content(&[], *tree),
            (None, _) => self.insert(at, entry.clone()),
        }
    }

    /// Stores the tree, and returns its digest.
    pub fn finish(self) -> Result<Digest> {
        save(self.store, &self.root)
    }

    fn merge_content(&mut self, folder: &[String], tree: Digest) -> Result<()> {
        let content = self.store.directory(tree)?;
        combine_modes(&mut self.folder(folder)?.mode, content.mode, || folder.join("/"))?;
        content.entries.iter().try_for_each(|(name, entry)| self.merge_entry(folder, name, entry))
    }

    fn merge_entry(&mut self, folder: &[String], name: &str, entry: &Entry) -> Result<()> {
        let store = self.store;
        let at = || format!("{}/{name}", folder.join("/"));
        let siblings = &mut self.folder(folder)?.children;
        let moved = match (siblings.get_mut(name), entry) {
            (None, _) => {
                siblings.insert(name.to_owned(), Node::Stored(entry.clone()));
                return Ok(());
            }
            (Some(Node::Stored(old)), _) if old == entry => return Ok(()),
            (
                Some(Node::Stored(Entry::File { digest, executable, mode, .. })),
                &Entry::File { digest: new, executable: is_program, mode: new_mode, .. },
            ) if *digest == new && *executable == is_program => {
                return combine_modes(mode, new_mode, at);
            }
            (
                Some(Node::Open(_) | Node::Stored(Entry::Dir(_) | Entry::Symlink(_))),
                Entry::Dir(tree),
            ) => *tree,
            // The link wins whichever came first, so that the order of layers does not matter.
            (Some(old @ (Node::Open(_) | Node::Stored(Entry::Dir(_)))), Entry::Symlink(_)) => {
                let tree = save(store, old)?;
                siblings.insert(name.to_owned(), Node::Stored(entry.clone()));
                tree
            }
            _ => {
                let at = path::normalize(&at());
                return Err(Error::input(format!("two inputs put different files at `{at}`"))
                    .with_hint("drop one of them, or give it another name or prefix"));
            }
        };
        let destination = self.follow(folder.to_vec(), vec![name.to_owned()])?;
        self.merge_content(&destination, moved)
    }

    /// The folder that `way` leads to from `here` through symlinks, whether or not it exists yet.
    fn follow(&mut self, mut here: Vec<String>, mut way: Vec<String>) -> Result<Vec<String>> {
        way.reverse();
        let mut links = 0;
        while let Some(name) = way.pop() {
            if name == ".." {
                here.pop();
            } else if let Some(Node::Stored(Entry::Symlink(link))) =
                self.folder(&here)?.children.get(&name)
            {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Error::input(format!(
                        "the symlink `{name}` in `/{}` leads in a circle",
                        here.join("/")
                    )));
                }
                way.extend(path::components(link).rev().map(str::to_owned));
                if link.starts_with('/') {
                    here.clear();
                }
            } else {
                here.push(name);
            }
        }
        Ok(here)
    }

    /// Opens the folder at `names`, making what is missing.
    fn folder(&mut self, names: &[String]) -> Result<&mut Folder> {
        check_depth(names)?;
        let blocked = |depth: usize| {
            Error::input(format!(
                "`/{}` is needed as a folder, but is not one",
                names[..depth].join("/")
            ))
        };
        let mut folder = open(self.store, &mut self.root)?.ok_or_else(|| blocked(0))?;
        for (depth, name) in names.iter().enumerate() {
            let node = folder
                .children
                .entry(name.clone())
                .or_insert_with(|| Node::Open(Folder::default()));
            folder = open(self.store, node)?.ok_or_else(|| blocked(depth + 1))?;
        }
        Ok(folder)
    }
}

/// Gives `mode` the value that it has once something with the mode `new` is merged at its path.
fn combine_modes(
    mode: &mut Option<Mode>,
    new: Option<Mode>,
    at: impl FnOnce() -> String,
) -> Result<()> {
    if let Some((old, new)) = mode.zip(new).filter(|(old, new)| old != new) {
        return Err(Error::input(format!(
            "two inputs give `{}` different modes, {:o} and {:o}",
            path::normalize(&at()),
            old.bits(),
            new.bits()
        ))
        .with_hint("install it with one mode in both, or give one of them another prefix"));
    }
    *mode = mode.or(new);
    Ok(())
}

fn names(at: &str) -> Result<Vec<String>> {
    let names: Vec<_> = path::components(at).map(str::to_owned).collect();
    if names.iter().any(|name| !path::is_name(name)) {
        return Err(Error::input(format!("the path {at:?} holds `..` or a NUL byte")));
    }
    if names.iter().any(|name| name.len() > MAX_NAME && crate::text::decode(name).len() > MAX_NAME)
    {
        return Err(Error::input(format!(
            "a name in the path {at:?} is longer than {MAX_NAME} bytes"
        )));
    }
    check_depth(&names)?;
    Ok(names)
}

fn check_depth(names: &[String]) -> Result<()> {
    if names.len() > MAX_DEPTH {
        return Err(Error::input(format!(
            "folders under `{}` nest more than {MAX_DEPTH} deep",
            names[0]
        )));
    }
    Ok(())
}

/// The content of `node`, if it is a folder.
fn open<'n>(store: &Store, node: &'n mut Node) -> Result<Option<&'n mut Folder>> {
    if let Node::Stored(Entry::Dir(tree)) = node {
        let stored = store.directory(*tree)?;
        let child = |(name, entry): (&String, &Entry)| (name.clone(), Node::Stored(entry.clone()));
        let children = stored.entries.iter().map(child).collect();
        *node = Node::Open(Folder { children, mode: stored.mode });
    }
    Ok(match node {
        Node::Open(folder) => Some(folder),
        Node::Stored(_) => None,
    })
}

/// Stores each open folder in `node`, from the bottom up.
fn save(store: &Store, node: &Node) -> Result<Digest> {
    let mut directory = Directory::default();
    match node {
        Node::Stored(Entry::Dir(tree)) => return Ok(*tree),
        Node::Stored(_) => {}
        Node::Open(folder) => {
            directory.mode = folder.mode;
            for (name, child) in &folder.children {
                let entry = match child {
                    Node::Stored(entry) => entry.clone(),
                    Node::Open(_) => Entry::Dir(save(store, child)?),
                };
                directory.entries.insert(name.clone(), entry);
            }
        }
    }
    store.put_directory(&directory)
}
