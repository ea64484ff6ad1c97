//! The checksum that a result carries where no server guards it.
//!
//! A blob's name proves its content, but a result's does not: one that was cut short, or had a bit
//! flipped, can still be a valid result with an output missing or renamed. The checksum lies in the
//! result's `auxiliary_metadata`, as HTTP servers may insist on an `ActionResult`. It covers the key
//! and our own encoding of the message, so it outlasts a server that encodes messages afresh.

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bazel_remote_apis::google::protobuf::Any;
use hbuild_core::DigestFunction;
use prost::Message;

use super::storage::Key;

const TYPE: &str = "hbuild/hbuild.v1.Checksum";

pub enum Opened {
    /// The encoded result, without the checksum.
    Sound(Vec<u8>),
    /// It has no checksum: it was cut short, or came to the same server by gRPC.
    Unmarked,
    Damaged,
}

/// The entry for an encoded `result`, unless that is malformed.
pub fn add(key: Key, result: &[u8]) -> Option<Vec<u8>> {
    let mut message = reapi::ActionResult::decode(result).ok()?;
    let checksum = Any { type_url: TYPE.to_owned(), value: sum(key, &encode(message.clone())) };
    message.execution_metadata.get_or_insert_default().auxiliary_metadata.push(checksum);
    Some(message.encode_to_vec())
}

/// The reverse of [`add`].
pub fn open(key: Key, entry: &[u8]) -> Opened {
    let Ok(mut message) = reapi::ActionResult::decode(entry) else { return Opened::Damaged };
    let notes = &mut message.execution_metadata.get_or_insert_default().auxiliary_metadata;
    let Some(position) = notes.iter().position(|note| note.type_url == TYPE) else {
        return Opened::Unmarked;
    };
    let checksum = notes.remove(position);
    let result = encode(message);
    if checksum.value == sum(key, &result) { Opened::Sound(result) } else { Opened::Damaged }
}

/// Leaves out the rest of the metadata, where a server may note who sent the result.
fn encode(mut message: reapi::ActionResult) -> Vec<u8> {
    let auxiliary_metadata =
        message.execution_metadata.take().unwrap_or_default().auxiliary_metadata;
    message.execution_metadata = (!auxiliary_metadata.is_empty())
        .then(|| reapi::ExecutedActionMetadata { auxiliary_metadata, ..Default::default() });
    message.encode_to_vec()
}

/// An encoded `google.protobuf.BytesValue`, since an `Any` must hold a message.
fn sum(key: Key, result: &[u8]) -> Vec<u8> {
    let mut hasher = DigestFunction::Blake3.hasher();
    hasher.update(&key.hash);
    hasher.update(result);
    hasher.finish().hash.to_vec().encode_to_vec()
}
