//! What the index records about one key, and how that is encoded.

use bytes::{Buf, BufMut};

use crate::digest::Key;

/// What an entry's rows take in the index, roughly.
const OVERHEAD: u64 = 256;
const DISK_BLOCK: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// Names the stored bytes. It is never reused, so a write and a removal cannot meet.
    pub id: u64,
    /// The entry's place in the eviction queue, which may lag behind `used`.
    pub queued: u64,
    pub used: u64,
    /// Of the content, as clients see it.
    pub size: u64,
    /// Of the stored bytes.
    pub length: u64,
    pub checksum: u64,
    /// The file's modification time when it was last known to be right.
    pub modified: u64,
    /// The bytes are a file or an S3 object, not a row of the index.
    pub external: bool,
    /// The bytes are one zstd frame.
    pub compressed: bool,
    /// The bytes are a list of pieces.
    pub chunked: bool,
    /// A piece of an unfinished upload, which nothing else has used.
    pub tentative: bool,
}

impl Entry {
    /// What the entry counts against the quota.
    pub fn cost(&self) -> u64 {
        OVERHEAD + self.length.next_multiple_of(if self.external { DISK_BLOCK } else { 1 })
    }

    pub fn encode(&self) -> [u8; 60] {
        let Self { id, queued, used, size, length, checksum, modified, .. } = *self;
        let mut bytes = [0; 60];
        let mut rest = &mut bytes[..];
        for number in [id, queued, used, size, length, checksum, modified] {
            rest.put_u64(number);
        }
        let flags = [self.external, self.compressed, self.chunked, self.tentative];
        rest.put_slice(&flags.map(u8::from));
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == 60).then(|| Self {
            id: bytes.get_u64(),
            queued: bytes.get_u64(),
            used: bytes.get_u64(),
            size: bytes.get_u64(),
            length: bytes.get_u64(),
            checksum: bytes.get_u64(),
            modified: bytes.get_u64(),
            external: bytes.get_u8() != 0,
            compressed: bytes.get_u8() != 0,
            chunked: bytes.get_u8() != 0,
            tentative: bytes.get_u8() != 0,
        })
    }
}

/// Where an external entry's bytes are: `XX/HASH-SCOPE-ID`, with `XX` the hash's start.
pub fn object_name(key: &Key, id: u64) -> String {
    let scope = const_hex::encode(&key.0[..17]);
    let hash = const_hex::encode(&key.0[17..]);
    format!("{}/{hash}-{scope}-{id:x}", &hash[..2])
}

/// The inverse of [`object_name`], for its last segment.
pub fn parse_object_name(name: &str) -> Option<(Key, u64)> {
    let (hash, rest) = name.split_once('-')?;
    let (scope, id) = rest.split_once('-')?;
    let mut key = Key([0; Key::LENGTH]);
    const_hex::decode_to_slice(scope, &mut key.0[..17]).ok()?;
    const_hex::decode_to_slice(hash, &mut key.0[17..]).ok()?;
    Some((key, u64::from_str_radix(id, 16).ok()?))
}
