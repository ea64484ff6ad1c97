//! Brings files from the host into the store: a user's sources, and an action's outputs.

use std::fs::{DirEntry, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path};

use fs_err::os::unix::fs::OpenOptionsExt;
use rustix::fs::OFlags;

use super::{Stamp, Store};
use crate::tree::{MAX_DEPTH, Mode};
use crate::{Digest, Directory, Entry, Error, ErrorKind, Result, Source, parallel, text};

const ENTRIES_PER_THREAD: usize = 16;

impl Store {
    /// Stores a user's file, symlink or folder. Files that have not changed are not read again.
    /// Of a mode only the executable bit counts, as in git: the rest follows from the user's umask.
    pub fn import_source(&self, source: &Source) -> Result<Entry> {
        let path = source.root.join(&source.path);
        let import = || {
            let real = match (source.path.parent(), source.path.file_name()) {
                (Some(folder), Some(name)) => {
                    fs_err::canonicalize(source.root.join(folder))?.join(name)
                }
                _ => fs_err::canonicalize(&path)?,
            };
            // Every folder above a real path is real.
            let root = match real.ancestors().skip(1).find(|folder| *folder == source.root) {
                Some(root) => root.to_owned(),
                None => fs_err::canonicalize(&source.root)?,
            };
            if !real.starts_with(&root) {
                return Err(escapes(&path, &real, &root));
            }
            Importer { store: self, sources: Some((&root, source)) }.entry(&real, 0)
        };
        match path.symlink_metadata() {
            Err(cause) => {
                Err(Error::input(format!("cannot read the source {}: {cause}", path.display())))
            }
            Ok(_) => import(),
        }
    }

    /// Stores what an action or a task left at `path`. Nothing may be changing it.
    ///
    /// Modes are kept, but for that of a folder at `path` itself. It only holds the output, and
    /// `cp -a "$(mktemp -d)/." $OUT` must not close the `/usr` that it is installed at.
    pub fn import_output(&self, path: &Path) -> Result<Entry> {
        Importer { store: self, sources: None }.entry(path, 0)
    }

    /// Whether something in one of the folders of `source` is no part of it.
    pub(super) fn leaves_out(&self, source: &Source, child: &DirEntry) -> bool {
        let is_file = child.file_type().is_ok_and(|kind| kind.is_file());
        source.exclude.contains(&text::encode(child.file_name()))
            || (!is_file && child.path() == self.folder())
    }

    /// Stores an open file. Also returns its stamp, if that can stand for this content later.
    pub(crate) fn put_stamped(&self, file: &File) -> Result<(Digest, Option<Stamp>)> {
        let metadata = file.metadata()?;
        let before = Stamp::of(&metadata);
        let settled = before.is_settled();
        let digest = self.put_file(file, metadata.len())?;
        Ok((digest, (settled && before == Stamp::of(&file.metadata()?)).then_some(before)))
    }
}

struct Importer<'a> {
    store: &'a Store,
    /// For a user's files: the folder that links must stay in, and what was asked for.
    sources: Option<(&'a Path, &'a Source)>,
}

impl Importer<'_> {
    fn entry(&self, path: &Path, depth: usize) -> Result<Entry> {
        let metadata = fs_err::symlink_metadata(path)?;
        if metadata.is_symlink() {
            return self.symlink(path);
        }
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        if self.sources.is_none() && metadata.mode() & needed != needed {
            fs_err::set_permissions(path, Permissions::from_mode(metadata.mode() | needed))?;
        }
        let keeps_modes = self.sources.is_none();
        if metadata.is_dir() {
            let mode = Mode::of_folder(metadata.mode()).filter(|_| keeps_modes && depth > 0);
            self.folder(path, mode, depth).map(Entry::Dir)
        } else if metadata.is_file() && keeps_modes {
            Ok(Entry::file_with_mode(self.content(path, &metadata)?, metadata.mode()))
        } else if metadata.is_file() {
            Ok(Entry::file(self.content(path, &metadata)?, metadata.mode() & 0o100 != 0))
        } else {
            Err(self
                .refuse(format!("{} is not a file, folder or symlink", path.display()))
                .with_hint("remove it"))
        }
    }

    fn folder(&self, path: &Path, mode: Option<Mode>, depth: usize) -> Result<Digest> {
        if depth >= MAX_DEPTH {
            return Err(self
                .refuse(format!("folders nest more than {MAX_DEPTH} deep at {}", path.display())));
        }
        let children = path.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let cannot_list =
            |cause| Error::from(cause).context(format!("cannot list {}", path.display()));
        let mut children = children.map_err(cannot_list)?;
        children.retain(|it| !self.sources.is_some_and(|(_, all)| self.store.leaves_out(all, it)));
        let import = |child: &DirEntry| {
            Ok((text::encode(child.file_name()), self.entry(&child.path(), depth + 1)?))
        };
        let entries: Result<_> =
            parallel::map_waiting(ENTRIES_PER_THREAD, &children, import).into_iter().collect();
        self.store.put_directory(&Directory { entries: entries?, mode })
    }

    fn content(&self, path: &Path, metadata: &Metadata) -> Result<Digest> {
        let Self { store, .. } = self;
        // These flags keep a file that was just replaced by a link or a FIFO from misleading us.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let open = || fs_err::OpenOptions::new().read(true).custom_flags(flags).open(path);
        if self.sources.is_none() {
            return store.put_reader(open()?);
        }
        crate::lfs::refuse_pointer(path, metadata.len())?;
        let known = store.index.stamped(store.function, path, &Stamp::of(metadata).bytes())?;
        if let Some(digest) = known.filter(|digest| store.has(*digest)) {
            return Ok(digest);
        }
        let (digest, stamp) =
            store.put_stamped(open().map_err(|cause| Error::input(cause.to_string()))?.file())?;
        if let Some(stamp) = stamp {
            store.index.put_stamp(store.function, path, &stamp.bytes(), digest)?;
        }
        Ok(digest)
    }

    fn symlink(&self, path: &Path) -> Result<Entry> {
        let target = fs_err::read_link(path)?;
        if let Some((root, _)) = self.sources {
            let mut depth = path
                .strip_prefix(root)
                .map_or(0, |inside| inside.components().count() as isize - 1);
            let stays = target.components().all(|part| {
                depth += match part {
                    Component::Normal(_) => 1,
                    Component::CurDir => 0,
                    _ => -1,
                };
                depth >= 0
            });
            if target.is_absolute()
                || !stays
                || path.canonicalize().is_ok_and(|real| !real.starts_with(root))
            {
                return Err(escapes(path, &target, root));
            }
        }
        Ok(Entry::Symlink(text::encode(target)))
    }

    fn refuse(&self, message: String) -> Error {
        Error::new(
            if self.sources.is_some() { ErrorKind::Input } else { ErrorKind::Failed },
            message,
        )
    }
}

fn escapes(link: &Path, target: &Path, root: &Path) -> Error {
    Error::input(format!(
        "the symlink {} leaves {}: it leads to {}",
        link.display(),
        root.display(),
        target.display()
    ))
    .with_hint("use a relative link that stays inside, copy the file in, or pin it with `fetch`")
}
