//! Second copies of large files that a sandbox is about to need.
//!
//! A spare is written from the same bytes as its blob, so laying it out is a rename: the blob is not
//! read back and hashed again. Spares lie in this process's own folder, and end with it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags};

use super::{Scratch, Store, lock};
use crate::{Digest, Result};

/// Smaller files cost more to create than to read.
const SMALLEST: u64 = 256 << 10;
/// The most bytes that one process spends on spares, which may never be used.
const MOST: u64 = 2 << 30;

#[derive(Default)]
pub(super) struct Spares {
    files: HashMap<Digest, Scratch>,
    spent: u64,
}

impl Store {
    /// Does as [`Self::put_reader`] for a toolchain's file of about `size` bytes.
    pub fn put_for_layout(&self, reader: impl Read, size: u64) -> Result<Digest> {
        if size < SMALLEST || !lock(&self.spares).afford(size) {
            return self.put_reader(reader);
        }
        let spare = self.scratch_name();
        let mut copy = File::create_new(spare.path()).ok();
        // A spare is given up at its first failure.
        let digest =
            self.write_blob(reader, |piece| _ = copy.take_if(|it| it.write_all(piece).is_err()))?;
        if copy.take().is_some() {
            lock(&self.spares).files.insert(digest, spare);
        }
        Ok(digest)
    }

    /// Moves the spare of `digest` to `path`, if there is one and nothing is there.
    pub(super) fn move_spare(&self, digest: Digest, path: &Path) -> bool {
        let spare = lock(&self.spares).files.remove(&digest);
        spare.is_some_and(|spare| {
            rustix::fs::renameat_with(CWD, spare.path(), CWD, path, RenameFlags::NOREPLACE).is_ok()
        })
    }
}

impl Spares {
    fn afford(&mut self, size: u64) -> bool {
        let spent = self.spent.checked_add(size).filter(|spent| *spent <= MOST);
        spent.inspect(|spent| self.spent = *spent).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::store::{Tier, blobs};
    use crate::{DigestFunction, Entry, ErrorKind};

    #[test]
    fn a_spare_serves_one_sandbox_and_is_like_any_copy() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store"), DigestFunction::Blake3).unwrap();
        let content: Vec<_> = (0..3 * SMALLEST + 1).map(|at| (at % 251) as u8).collect();
        let digest = store.put_for_layout(&content[..], content.len() as u64).unwrap();
        let lay_out = |name: &str, tier| {
            let path = folder.path().join(name);
            store.lay_out(&Entry::file(digest, true), &path, tier).map(|()| {
                assert!(std::fs::read(&path).unwrap() == content);
                path.metadata().map(|file| (file.mode(), file.mtime(), file.nlink())).unwrap()
            })
        };
        lay_out("export", None).unwrap();

        std::fs::remove_file(blobs::blob_path(&store.root, store.function, &digest.hash)).unwrap();
        let spare = lay_out("spare", Some(Tier::System)).unwrap();
        assert_eq!(lay_out("none", Some(Tier::System)).unwrap_err().kind, ErrorKind::Damaged);
        store.put_bytes(&content).unwrap();
        assert_eq!(lay_out("copy", Some(Tier::System)).unwrap(), spare);
    }

    #[test]
    fn spares_stop_at_their_limit() {
        let mut spares = Spares::default();
        let granted = [MOST - 1, 2, u64::MAX, 1, 1].map(|size| spares.afford(size));
        assert_eq!(granted, [true, false, false, true, false]);
    }
}
