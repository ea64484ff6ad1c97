//! Objects in a folder, as `hbuild-v1/{ac,cas}/AB/HASH`.
//!
//! It needs only what NFS has too: a file is written under another name, and then renamed. There is
//! no lock and no index, so the folder can be saved, restored, merged with another or pruned by any
//! tool. A file's modification time is its last use, and bears only on what a trim removes first.

mod layout;
mod sharing;
mod trim;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW};

use self::layout::{Layout, TEMPORARY};
use self::sharing::Sharing;
pub use self::trim::{Trimmed, trim_folder};
use super::storage::{self, Content, Download, Failure, Key, PIECE, Storage};
use crate::tasks::spawn_blocking;

pub struct Folder(Arc<Layout>);

impl Folder {
    /// The folder is made when something is first written.
    pub fn new(path: &Path) -> Self {
        Self(Arc::new(Layout::new(path)))
    }
}

#[async_trait]
impl Storage for Folder {
    async fn has(&self, key: Key, size: u64) -> Result<bool, Failure> {
        let path = self.0.path(key);
        // What cannot be read is no use to this user's next build either, and is replaced.
        let found = move || open_to_use(&path).ok()??.metadata().ok();
        Ok(spawn_blocking(found).await.is_some_and(|found| found.len() == size))
    }

    async fn get(&self, key: Key, offset: u64) -> Result<Option<Download>, Failure> {
        let path = self.0.path(key);
        let open = move || {
            let Some(mut file) = open_to_use(&path)? else { return Ok(None) };
            file.seek(SeekFrom::Start(offset))?;
            Ok(Some(file))
        };
        let file = spawn_blocking(open).await.map_err(failure)?;
        let pieces = |file| storage::pieces(file).map_err(failure).boxed();
        Ok(file.map(|file| Download { start: offset, pieces: pieces(file) }))
    }

    async fn put(&self, key: Key, _: u64, content: Content) -> Result<(), Failure> {
        let layout = self.0.clone();
        spawn_blocking(move || write(&layout, key, content)).await.map_err(|cause| {
            match cause.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                    Failure::Denied(format!("cannot be written by this user ({cause})"))
                }
                _ => failure(cause),
            }
        })
    }
}

fn failure(cause: io::Error) -> Failure {
    match cause.kind() {
        ErrorKind::NotADirectory => Failure::Unusable(format!("is not a folder ({cause})")),
        ErrorKind::FileTooLarge => Failure::TooLarge,
        // Another machine has just removed or replaced something.
        ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => {
            Failure::Faulty(cause.to_string())
        }
        _ => Failure::Refused(cause.to_string()),
    }
}

/// Opens an entry, and records the use if this user may.
fn open_to_use(path: &Path) -> io::Result<Option<File>> {
    let Some(file) = layout::open(path)? else { return Ok(None) };
    // Unlike any other time, "now" can be set by all who may write, and is the file server's.
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let _ = rustix::fs::futimens(&file, &Timestamps { last_access: now, last_modification: now });
    Ok(Some(file))
}

/// Nothing is flushed to disk: a file that a crash leaves empty is found damaged, and replaced.
fn write(layout: &Layout, key: Key, mut content: Content) -> io::Result<()> {
    let path = layout.path(key);
    let sharing = Sharing::of(&layout.root)?;
    let folder = layout.make_folder_of(key, &sharing)?;
    let mut file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(folder)?;
    sharing.apply(file.as_file())?;
    let mut writer = BufWriter::with_capacity(PIECE as usize, file.as_file_mut());
    io::copy(&mut content, &mut writer)?;
    writer.into_inner()?;
    // It is closed first, as NFS sends its content only then.
    Ok(file.into_temp_path().persist(path)?)
}
