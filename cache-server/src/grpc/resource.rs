//! ByteStream's resource names:
//! `[INSTANCE/][uploads/ID/](blobs|compressed-blobs/zstd)/[FUNCTION/]HASH/SIZE[/METADATA]`.

use tonic::{Result, Status};

use crate::auth::Access;
use crate::digest::{Digest, Function, parse_hash};

const MAX_LENGTH: usize = 2048;

pub struct Resource {
    pub instance: String,
    /// Empty in a name for reading.
    pub upload: String,
    pub compressed: bool,
    pub digest: Digest,
}

impl Resource {
    pub fn parse(name: &str, access: Access) -> Result<Self> {
        let writing = access == Access::Write;
        let malformed = || {
            let upload = if writing { "uploads/ID/" } else { "" };
            Status::invalid_argument(format!(
                "a resource name is [INSTANCE/]{upload}(blobs|compressed-blobs/zstd)/[blake3/]HASH/SIZE"
            ))
        };
        if name.len() > MAX_LENGTH {
            return Err(malformed());
        }
        let segments: Vec<_> = name.split('/').collect();
        let keyword = |segment: &&str| matches!(*segment, "uploads" | "blobs" | "compressed-blobs");
        let (instance, rest) =
            segments.split_at(segments.iter().position(keyword).ok_or_else(malformed)?);
        let (upload, rest) = match (writing, rest) {
            (true, ["uploads", id, rest @ ..]) if !id.is_empty() => (*id, rest),
            (true, _) => return Err(malformed()),
            (false, rest) => ("", rest),
        };
        let (compressed, rest) = match rest {
            ["blobs", rest @ ..] => (false, rest),
            ["compressed-blobs", "zstd", rest @ ..] => (true, rest),
            _ => return Err(malformed()),
        };
        let (function, rest) = match rest {
            ["blake3", rest @ ..] => (Function::Blake3, rest),
            ["sha256", rest @ ..] | rest => (Function::Sha256, rest),
        };
        let [hash, size, ..] = rest else { return Err(malformed()) };
        let size = size.parse::<i64>().ok().and_then(|size| size.try_into().ok());
        let digest =
            Digest { function, hash: parse_hash(hash)?, size: size.ok_or_else(malformed)? };
        Ok(Self { instance: instance.join("/"), upload: upload.into(), compressed, digest })
    }
}
