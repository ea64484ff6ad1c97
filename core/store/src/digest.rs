//! Content digests.

use std::fmt;
use std::io;

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

/// A hash function that names content. One invocation uses one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DigestFunction {
    /// BLAKE3.
    #[default]
    Blake3,
    /// SHA-256.
    Sha256,
}

impl DigestFunction {
    /// Every function that a store can hold content of.
    pub const ALL: [Self; 2] = [Self::Blake3, Self::Sha256];

    /// The reverse of [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|function| function.name() == name)
    }

    /// The name used in paths and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Blake3 => "blake3",
            Self::Sha256 => "sha256",
        }
    }

    /// Starts a digest of streamed content.
    pub fn hasher(self) -> Hasher {
        let state = match self {
            Self::Blake3 => State::Blake3(Box::default()),
            Self::Sha256 => State::Sha256(sha2::Sha256::new()),
        };
        Hasher { state, size: 0 }
    }

    /// The digest of `data`.
    pub fn hash(self, data: &[u8]) -> Digest {
        let hash = match self {
            Self::Blake3 => blake3::hash(data).into(),
            Self::Sha256 => sha2::Sha256::digest(data).into(),
        };
        Digest { hash, size: data.len() as u64 }
    }

    /// The digest of all that `reader` gives.
    pub fn hash_reader(self, reader: impl io::Read) -> io::Result<Digest> {
        let mut hasher = self.hasher();
        io::copy(&mut io::BufReader::with_capacity(128 << 10, reader), &mut hasher)?;
        Ok(hasher.finish())
    }
}

/// The hash and size of some content. It displays as the hash in hexadecimal.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Digest {
    /// The hash.
    #[serde(with = "serde_bytes")]
    pub hash: [u8; 32],
    /// The size in bytes.
    pub size: u64,
}

impl Digest {
    /// Reads `HASH/SIZE`, as `Debug` writes it.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, size) = text.split_once('/')?;
        Some(Self { hash: parse_hash(digits)?, size: size.parse().ok()? })
    }
}

/// Reads exactly 64 hex digits. The library alone would allow `0x` before them.
pub(crate) fn parse_hash(digits: &str) -> Option<[u8; 32]> {
    const_hex::decode_to_array(digits).ok().filter(|_| digits.len() == 64)
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<32>::new().format(&self.hash))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}/{}", self.size)
    }
}

/// A digest in the making.
pub struct Hasher {
    state: State,
    size: u64,
}

enum State {
    Blake3(Box<blake3::Hasher>),
    Sha256(sha2::Sha256),
}

impl Hasher {
    /// Adds `data`.
    pub fn update(&mut self, data: &[u8]) {
        self.size += data.len() as u64;
        match &mut self.state {
            State::Blake3(state) => _ = state.update(data),
            State::Sha256(state) => state.update(data),
        }
    }

    /// The digest of everything added.
    pub fn finish(self) -> Digest {
        let hash = match self.state {
            State::Blake3(state) => state.finalize().into(),
            State::Sha256(state) => state.finalize().into(),
        };
        Digest { hash, size: self.size }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
