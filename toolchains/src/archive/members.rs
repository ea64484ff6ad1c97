//! Gathers the members of any kind of archive into a tree, and refuses those that would escape it
//! or make it absurdly large.

use std::fmt::Display;
use std::io::{self, Read};

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Result, TaskContext, TreeEditor, text};

const MAX_MEMBERS: usize = 1_000_000;
/// An archive may unpack to this much, plus [`MAX_RATIO`] times its own size.
const FREE_BYTES: u64 = 1 << 30;
const MAX_RATIO: u64 = 200;
/// The kernel's limit on a path, and on a symlink's target.
pub const MAX_PATH: usize = 4095;

/// Builds a tree from an archive's members. A later member replaces an earlier one of the same
/// name.
pub struct Members<'a> {
    context: &'a TaskContext,
    tree: TreeEditor<'a>,
    count: usize,
    bytes: u64,
    max_bytes: u64,
    /// For a layer of an image, the tree of the layers below it.
    lower: Option<Digest>,
}

impl<'a> Members<'a> {
    /// For an archive of `size` bytes.
    pub fn new(context: &'a TaskContext, size: u64) -> Self {
        let max_bytes = size.saturating_mul(MAX_RATIO).saturating_add(FREE_BYTES);
        let tree = TreeEditor::new(context.store());
        Self { context, tree, count: 0, bytes: 0, max_bytes, lower: None }
    }

    /// For a layer on top of `lower`. Its paths may be absolute, and its hard links may name files
    /// of `lower`.
    pub fn of_layer(context: &'a TaskContext, size: u64, lower: Digest) -> Self {
        Self { lower: Some(lower), ..Self::new(context, size) }
    }

    pub fn folder(&mut self, name: &[u8]) -> Result<()> {
        let at = self.admit(name)?;
        self.tree.make_folder(&at).map_err(|error| self.explain(&at, error))
    }

    pub fn file(
        &mut self,
        name: &[u8],
        executable: bool,
        size: u64,
        content: impl Read,
    ) -> Result<()> {
        let at = self.admit(name)?;
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > self.max_bytes {
            let limit = format!("1 GiB plus {MAX_RATIO} times the archive's size");
            return Err(too_large(format_args!("with `{at}` it unpacks to more than {limit}")));
        }
        let content =
            Content { source: content.take(size.saturating_add(1)), context: self.context };
        let digest = self.context.store().put_reader(content)?;
        if digest.size != size {
            let actual = digest.size;
            return Err(damaged(format_args!("`{at}` should have {size} bytes, but has {actual}")));
        }
        self.insert(&at, Entry::file(digest, executable))
    }

    pub fn symlink(&mut self, name: &[u8], target: &[u8]) -> Result<()> {
        let at = self.admit(name)?;
        if target.is_empty() || target.len() > MAX_PATH || target.contains(&0) {
            return Err(damaged(format_args!("the symlink `{at}` has no usable target")));
        }
        self.insert(&at, Entry::Symlink(text::from_bytes(target)))
    }

    pub fn hard_link(&mut self, name: &[u8], target: &[u8]) -> Result<()> {
        let at = self.admit(name)?;
        let target = self
            .inside(target)
            .map_err(|error| error.context(format_args!("the hard link `{at}`")))?;
        let found = match (self.tree.get(&target)?, self.lower) {
            (None, Some(lower)) => {
                let store = self.context.store();
                let (folder, name) = path::split(&target);
                match store.resolve(lower, folder)?.found {
                    Some((_, Entry::Dir(folder))) => store.entry_at(folder, name)?,
                    _ => None,
                }
            }
            (found, _) => found,
        };
        match found {
            None | Some(Entry::Dir(_)) => Err(Error::input(format!(
                "the hard link `{at}` leads to `{target}`, which is no earlier file of the archive"
            ))),
            Some(entry) => self.insert(&at, entry),
        }
    }

    /// Adds a tree that is stored already.
    pub fn graft(&mut self, name: &[u8], tree: Digest) -> Result<()> {
        let at = self.admit(name)?;
        self.insert(&at, Entry::Dir(tree))
    }

    pub fn finish(self) -> Result<Digest> {
        self.tree.finish()
    }

    fn admit(&mut self, name: &[u8]) -> Result<String> {
        self.context.check_stopped()?;
        self.count += 1;
        if self.count > MAX_MEMBERS {
            return Err(too_large(format_args!("it has more than {MAX_MEMBERS} members")));
        }
        self.inside(name)
    }

    fn inside(&self, name: &[u8]) -> Result<String> {
        inside(name.strip_prefix(b"/").filter(|_| self.lower.is_some()).unwrap_or(name))
    }

    fn insert(&mut self, at: &str, entry: Entry) -> Result<()> {
        self.tree.insert(at, entry).map_err(|error| self.explain(at, error))
    }

    /// The editor follows no symlink. Where one was in its way, this says so.
    fn explain(&self, at: &str, error: Error) -> Error {
        let mut folders = at.match_indices('/').map(|(end, _)| &at[..end]).chain([at]);
        match folders.find(|folder| matches!(self.tree.get(folder), Ok(Some(Entry::Symlink(_))))) {
            Some(link) => escape(format_args!(
                "`{at}` could escape the archive's folder through the symlink `{link}`"
            )),
            None => error.context(format_args!("the member `{at}`")),
        }
    }
}

/// `name` as a path in the tree.
fn inside(name: &[u8]) -> Result<String> {
    let at = text::from_bytes(name);
    if name.len() > MAX_PATH {
        Err(Error::input(format!("the path `{at:.60}...` is longer than {MAX_PATH} bytes")))
    } else if at.starts_with('/') {
        Err(escape(format_args!("`{at}` is an absolute path, which escapes the archive's folder")))
    } else if path::components(&at).any(|name| name == "..") {
        Err(escape(format_args!("`{at}` escapes the archive's folder through `..`")))
    } else {
        Ok(at)
    }
}

fn escape(what: impl Display) -> Error {
    Error::input(what.to_string())
        .with_hint("do not trust this archive until you know why; hbuild unpacks none of it")
}

fn too_large(what: impl Display) -> Error {
    Error::input(what.to_string()).with_hint(
        "if that is intended, fetch it with `extract = False` and unpack it in a genrule",
    )
}

/// The error for an archive that uses a feature which hbuild lacks.
pub fn unsupported(what: impl Display) -> Error {
    Error::input(what.to_string())
        .with_hint("fetch the archive with `extract = False` and unpack it in a genrule")
}

/// The error for an archive that cannot be read.
pub fn damaged(cause: impl Display) -> Error {
    Error::input(format!("the archive is damaged or cut short: {cause}"))
}

/// Marks the errors of a member's content as the archive's, so that they are not taken for the disk's.
struct Content<'a, R> {
    source: R,
    context: &'a TaskContext,
}

impl<R: Read> Read for Content<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.context.check_stopped()?;
        self.source.read(buffer).map_err(|cause| damaged(cause).into())
    }
}
