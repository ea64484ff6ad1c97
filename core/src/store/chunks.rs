//! Where the chunks of large blobs lie, so that a blob that changed a little can be pieced together
//! from an older one.

use std::os::unix::fs::FileExt;

use super::Store;
use crate::{Digest, Result};

impl Store {
    /// Notes that `blob` is `chunks`, one after another.
    pub fn remember_chunks(&self, blob: Digest, chunks: &[Digest]) -> Result<()> {
        self.index.put_chunks(self.function, blob, chunks)
    }

    /// The content of a chunk, if a blob that holds it is still here and sound.
    pub fn chunk(&self, digest: Digest) -> Option<Vec<u8>> {
        let (blob, offset) = self.index.chunk(self.function, digest).ok()??;
        let mut data = vec![0; digest.size.try_into().ok().filter(|_| digest.size <= blob.size)?];
        self.open_unchecked(blob).ok()?.file().read_exact_at(&mut data, offset).ok()?;
        (self.function.hash(&data) == digest).then_some(data)
    }
}
