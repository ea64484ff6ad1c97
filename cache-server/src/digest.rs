//! Digests, instances, and the keys made of them.
//!
//! Every key starts with its instance's scope, so nothing is shared between instances.

use std::fmt;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use reapi::digest_function::Value;
use sha2::Digest as _;
use tonic::{Result, Status};

pub type Hash = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    Sha256,
    Blake3,
}

impl Function {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Blake3];

    /// A request that names no function means SHA-256.
    pub fn from_proto(value: i32) -> Result<Self> {
        match Value::try_from(value) {
            Ok(Value::Unknown | Value::Sha256) => Ok(Self::Sha256),
            Ok(Value::Blake3) => Ok(Self::Blake3),
            _ => Err(Status::invalid_argument("the digest function must be SHA256 or BLAKE3")),
        }
    }

    /// The reverse of `as u8`.
    pub fn from_tag(tag: u8) -> Self {
        if tag == Self::Sha256 as u8 { Self::Sha256 } else { Self::Blake3 }
    }

    pub fn hasher(self) -> Hasher {
        match self {
            Self::Sha256 => Hasher::Sha256(sha2::Sha256::new()),
            Self::Blake3 => Hasher::Blake3(Box::default()),
        }
    }

    pub fn digest(self, data: &[u8]) -> Digest {
        let hash = match self {
            Self::Sha256 => sha2::Sha256::digest(data).into(),
            Self::Blake3 => blake3::hash(data).into(),
        };
        Digest { function: self, hash, size: data.len() as u64 }
    }
}

pub enum Hasher {
    Sha256(sha2::Sha256),
    Blake3(Box<blake3::Hasher>),
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(data),
            Self::Blake3(hasher) => _ = hasher.update(data),
        }
    }

    pub fn finish(self, size: u64) -> Digest {
        let (function, hash) = match self {
            Self::Sha256(hasher) => (Function::Sha256, hasher.finalize().into()),
            Self::Blake3(hasher) => (Function::Blake3, hasher.finalize().into()),
        };
        Digest { function, hash, size }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest {
    pub function: Function,
    pub hash: Hash,
    pub size: u64,
}

impl Digest {
    pub fn from_proto(function: Function, digest: Option<&reapi::Digest>) -> Result<Self> {
        let digest = digest.ok_or_else(|| Status::invalid_argument("a digest is missing"))?;
        let size = u64::try_from(digest.size_bytes)
            .map_err(|_| Status::invalid_argument("a digest's size must not be negative"))?;
        Ok(Self { function, hash: parse_hash(&digest.hash)?, size })
    }

    pub fn to_proto(self) -> reapi::Digest {
        reapi::Digest { hash: const_hex::encode(self.hash), size_bytes: self.size as i64 }
    }

    /// Refuses content whose digest is `actual`, unless that is this digest.
    pub fn verify(self, actual: Self) -> Result<()> {
        if self == actual {
            return Ok(());
        }
        Err(Status::invalid_argument(format!("the data's digest is {actual}, not {self}")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", const_hex::encode(self.hash), self.size)
    }
}

pub fn parse_hash(text: &str) -> Result<Hash> {
    // The decoder would also take upper case, and a leading `0x`.
    let is_plain = text.len() == 64 && !text.bytes().any(|c| c.is_ascii_uppercase());
    let hash = const_hex::decode_to_array(text).ok().filter(|_| is_plain);
    hash.ok_or_else(|| Status::invalid_argument("a hash must be 64 lowercase hexadecimal digits"))
}

/// Stands for an instance name in keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scope([u8; 16]);

impl Scope {
    pub fn of(instance: &str) -> Self {
        let hash = blake3::hash(instance.as_bytes());
        Self(std::array::from_fn(|at| hash.as_bytes()[at]))
    }

    pub fn blob(self, function: Function, hash: Hash) -> Key {
        self.key(function as u8, hash)
    }

    pub fn key_of(self, digest: Digest) -> Key {
        self.blob(digest.function, digest.hash)
    }

    /// A result written over HTTP has no known function.
    pub fn result(self, function: Option<Function>, action: Hash) -> Key {
        self.key(function.map_or(Key::RESULT + 0xf, |known| Key::RESULT + known as u8), action)
    }

    pub fn slice(self, upload: u64, position: u64) -> Key {
        // The hash spreads the slices over the folders.
        let numbers = [upload, position].map(u64::to_be_bytes);
        self.key(Key::SLICE, blake3::hash(numbers.as_flattened()).into())
    }

    fn key(self, tag: u8, hash: Hash) -> Key {
        let mut key = [tag; Key::LENGTH];
        key[..16].copy_from_slice(&self.0);
        key[17..].copy_from_slice(&hash);
        Key(key)
    }
}

/// The scope, a tag for the kind of entry, and the hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; Self::LENGTH]);

impl Key {
    pub const LENGTH: usize = 49;
    const RESULT: u8 = 0x10;
    const SLICE: u8 = 0x20;

    pub fn is_blob(&self) -> bool {
        self.0[16] < Self::RESULT
    }

    pub fn is_slice(&self) -> bool {
        self.0[16] == Self::SLICE
    }

    /// The digest of the blob that has this key.
    pub fn digest(&self, size: u64) -> Digest {
        let hash = std::array::from_fn(|at| self.0[17 + at]);
        Digest { function: Function::from_tag(self.0[16]), hash, size }
    }

    pub fn scope(&self) -> Scope {
        Scope(std::array::from_fn(|at| self.0[at]))
    }
}
