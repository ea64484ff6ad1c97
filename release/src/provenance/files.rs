//! The files that provenance carries.
//!
//! They come back only as a tree in a store, so no name or link in them can reach the host.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Result, Store, TreeEditor, text};
use hbuild_starlark_rules::Seen;
use serde::{Deserialize, Serialize};

/// The most that the files of one folder may hold together.
const MAX_BYTES: u64 = 128 << 20;
const MAX_LINKS: usize = 40;

/// Part of a folder, by relative path. A folder that holds something need not be listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files(BTreeMap<String, Item>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Item {
    kind: Kind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    content: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    executable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Text,
    Base64,
    Symlink,
    Folder,
    /// A file of which only the name mattered.
    Name,
}

impl Item {
    fn new(kind: Kind, content: impl Into<String>) -> Self {
        Self { kind, content: content.into(), executable: false }
    }

    fn file(bytes: Vec<u8>, executable: bool) -> Self {
        let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
        let item = match str::from_utf8(&bytes).ok().filter(is_plain) {
            Some(text) => Self::new(Kind::Text, text),
            None => Self::new(Kind::Base64, STANDARD.encode(bytes)),
        };
        Self { executable, ..item }
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        match self.kind {
            Kind::Base64 => {
                STANDARD.decode(&self.content).map_err(|_| Error::input("it is not Base64"))
            }
            Kind::Name => Ok(Vec::new()),
            _ => Ok(self.content.clone().into()),
        }
    }
}

impl Files {
    /// Adds what was seen at `at` in the workspace `root`, with the symlinks that lead there.
    pub fn note(&mut self, root: &Path, at: &str, seen: Seen) {
        let at = self.follow(root, at);
        let is_folder = root.join(text::decode(&at)).symlink_metadata().is_ok_and(|it| it.is_dir());
        match seen {
            _ if at.is_empty() => {}
            Seen::Content(bytes) => _ = self.0.insert(at, Item::file(bytes, false)),
            Seen::Name => {
                let kind = if is_folder { Kind::Folder } else { Kind::Name };
                self.0.entry(at).or_insert(Item::new(kind, ""));
            }
        }
    }

    /// Adds the source `entry`, which was read from `at` in `root`.
    pub fn add(&mut self, store: &Store, root: &Path, at: &str, entry: &Entry) -> Result<()> {
        let (folder, name) = path::split(at);
        let at = join(&self.follow(root, folder), name);
        let mut entries = vec![(at.clone(), entry.clone())];
        if let Entry::Dir(tree) = entry {
            store.walk(*tree, &mut |inside, entry| {
                entries.push((join(&at, inside), entry.clone()));
                Ok(())
            })?;
        }
        let size = |(_, entry): &(_, Entry)| match entry {
            Entry::File { digest, .. } => digest.size,
            _ => 0,
        };
        check_size(entries.iter().map(size).sum())?;
        for (at, entry) in entries.into_iter().filter(|(at, _)| !at.is_empty()) {
            let item = match entry {
                Entry::File { digest, executable, .. } => {
                    Item::file(store.read(digest)?, executable)
                }
                Entry::Symlink(target) => Item::new(Kind::Symlink, target),
                Entry::Dir(_) => Item::new(Kind::Folder, ""),
            };
            self.0.insert(at, item);
        }
        Ok(())
    }

    /// Stores them as a tree.
    pub fn tree(&self, store: &Store) -> Result<Digest> {
        let mut tree = TreeEditor::new(store);
        let mut size = 0;
        for (at, item) in &self.0 {
            let mut put = || match item.kind {
                _ if !at.split('/').all(path::is_name) => {
                    Err(Error::input("it is not a plain path"))
                }
                Kind::Folder => tree.make_folder(at),
                Kind::Symlink => tree.insert(at, Entry::Symlink(item.content.clone())),
                Kind::Text | Kind::Base64 | Kind::Name => {
                    let digest = store.put_bytes(&item.bytes()?)?;
                    size += digest.size;
                    tree.insert(at, Entry::file(digest, item.executable))
                }
            };
            put().map_err(|error| error.context(format_args!("the embedded file {at:?}")))?;
            check_size(size)?;
        }
        tree.finish()
    }

    /// The path of each entry, whatever it is.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Each text file, with its content.
    pub(super) fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        let texts = self.0.iter().filter(|(_, item)| item.kind == Kind::Text);
        texts.map(|(at, item)| (at.as_str(), item.content.as_str()))
    }

    /// Each file that has content, with a few words on it.
    pub fn listing(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().filter_map(|(at, item)| {
            let size = || item.bytes().map_or(0, |bytes| bytes.len());
            let about = match item.kind {
                Kind::Text => format!("{} bytes of text", size()),
                Kind::Base64 => format!("{} bytes, BINARY", size()),
                Kind::Symlink => format!("a link to {}", item.content),
                Kind::Folder | Kind::Name => return None,
            };
            Some((at.as_str(), about))
        })
    }

    /// How they differ from the `trusted` ones, leaving out what has only a name.
    pub fn differences(&self, trusted: &Self) -> Vec<String> {
        let changed = self.listing().filter_map(|(at, _)| match trusted.0.get(at) {
            Some(theirs) if *theirs == self.0[at] => None,
            Some(_) => Some(format!("{at} differs")),
            None => Some(format!("{at} is only in the provenance")),
        });
        let is_absent = |at: &str| self.0.get(at).is_none_or(|item| item.kind == Kind::Name);
        let absent = trusted.listing().filter(|(at, _)| is_absent(at));
        changed.chain(absent.map(|(at, _)| format!("{at} is only in the checkout"))).collect()
    }

    /// Adds the links on the way to `at`, and gives the path that they lead to. It stops at a link
    /// that leaves `root`.
    fn follow(&mut self, root: &Path, at: &str) -> String {
        let mut pending: Vec<_> = path::components(at).rev().map(str::to_owned).collect();
        let mut done = String::new();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                done = path::split(&done).0.to_owned();
                continue;
            }
            let next = join(&done, &name);
            let host = root.join(text::decode(&next));
            let Ok(target) = host.read_link() else {
                done = next;
                continue;
            };
            let real = host.canonicalize().ok().filter(|_| links < MAX_LINKS);
            let Some(real) = real.as_ref().and_then(|real| real.strip_prefix(root).ok()) else {
                return next;
            };
            let target = match target.is_absolute() {
                true => path::relative(&done, &text::encode(real)),
                false => text::encode(target),
            };
            pending.extend(path::components(&target).rev().map(str::to_owned));
            self.0.insert(next, Item::new(Kind::Symlink, target));
            links += 1;
        }
        done
    }
}

fn join(folder: &str, name: &str) -> String {
    path::components(folder).chain(path::components(name)).collect::<Vec<_>>().join("/")
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("provenance can carry at most {} MiB of local sources", MAX_BYTES >> 20);
    Err(Error::input(message).with_hint("pin large sources with `fetch` or `git`"))
}
