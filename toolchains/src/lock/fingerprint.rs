//! What the lock keeps to notice a changed request. The encoding is part of the lock's format:
//! lists of strings, with the length before each list and each string.

use std::collections::BTreeSet;

use hbuild_core::{Error, Result};
use sha2::{Digest, Sha256};

use super::{Kind, LockedInput, RequestId};

#[derive(Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    pub fn add(&mut self, list: Vec<&str>) {
        self.0.update(format!("{};", list.len()));
        list.iter().for_each(|item| self.0.update(format!("{}:{item}", item.len())));
    }

    pub fn add_input(&mut self, LockedInput { name, url, asked, pins }: &LockedInput) {
        self.add(vec![name, url, asked]);
        self.add(pins.iter().flat_map(|(name, hash)| [&**name, hash]).collect());
    }

    pub fn finish(self) -> String {
        const_hex::encode(&self.0.finalize()[..16])
    }

    /// The id of the request that this is the fingerprint of.
    pub fn into_id(self, kind: Kind, architecture: &str, source_count: usize) -> RequestId<'_> {
        RequestId { kind, architecture, source_count, fingerprint: self.finish() }
    }
}

pub fn sorted(names: &[String]) -> Vec<&str> {
    names.iter().map(|name| name.trim()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The first of `names` for the CPU `x86_64`, and the second for `aarch64`.
pub fn for_architecture(cpu: &str, names: [&'static str; 2]) -> Result<&'static str> {
    match cpu {
        "x86_64" => Ok(names[0]),
        "aarch64" => Ok(names[1]),
        _ => Err(Error::input(format!("unknown CPU architecture {cpu:?}"))
            .with_hint("use x86_64 or aarch64")),
    }
}

/// What stands for a keyring in a fingerprint. A checkout may turn its line ends into CRLF.
pub fn keyring_hash(keyring: Option<&[u8]>) -> String {
    let plain = |keys: &[u8]| Vec::from_iter(keys.iter().copied().filter(|&byte| byte != b'\r'));
    keyring.map(|keys| const_hex::encode(Sha256::digest(plain(keys)))).unwrap_or_default()
}
