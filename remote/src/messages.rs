//! Messages as bytes.
//!
//! Calls carry encoded messages, not generated types. So a result keeps the bytes that were signed,
//! a retry copies nothing, and a list of a million empty items is never held decoded.

use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::{Buf, BufMut, Bytes};
use hbuild_core::{Digest, DigestFunction};
use prost::Message;
use prost::encoding::{self, DecodeContext};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// The most that gRPC takes in one message by default.
pub const LARGEST_MESSAGE: usize = 4 << 20;
/// More than the encoding of a digest takes in a list.
pub const DIGEST_SIZE: usize = 80;
pub const IDENTITY: i32 = reapi::compressor::Value::Identity as i32;
pub const ZSTD: i32 = reapi::compressor::Value::Zstd as i32;

/// The paths of the calls.
pub mod method {
    macro_rules! methods {
        ($service:expr => $($name:ident = $method:literal),*) => {
            $(pub const $name: &str = concat!("/", $service, "/", $method);)*
        };
    }

    methods!("build.bazel.remote.execution.v2.Capabilities" => CAPABILITIES = "GetCapabilities");
    methods!("build.bazel.remote.execution.v2.ActionCache" =>
        GET_RESULT = "GetActionResult", UPDATE_RESULT = "UpdateActionResult");
    methods!("build.bazel.remote.execution.v2.ContentAddressableStorage" =>
        FIND_MISSING = "FindMissingBlobs", BATCH_READ = "BatchReadBlobs",
        BATCH_UPDATE = "BatchUpdateBlobs", SPLIT = "SplitBlob", SPLICE = "SpliceBlob");
    methods!("build.bazel.remote.execution.v2.Execution" =>
        EXECUTE = "Execute", WAIT = "WaitExecution");
    methods!("google.longrunning.Operations" => CANCEL = "CancelOperation");
    methods!("google.bytestream.ByteStream" =>
        READ = "Read", WRITE = "Write", QUERY_WRITE = "QueryWriteStatus");
}

/// `UpdateActionResultRequest`, with the result left encoded.
#[derive(Message)]
pub struct UpdateResult {
    #[prost(string, tag = "1")]
    pub instance_name: String,
    #[prost(message, optional, tag = "2")]
    pub action_digest: Option<reapi::Digest>,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub action_result: Option<Vec<u8>>,
    #[prost(int32, tag = "5")]
    pub digest_function: i32,
}

/// `google.rpc.Status`, without its details.
#[derive(Clone, PartialEq, Message)]
pub struct ItemStatus {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// The failure in an item's status, if there is one.
pub fn failure(status: Option<ItemStatus>) -> Option<Status> {
    status.filter(|status| status.code != 0).map(|it| Status::new(it.code.into(), it.message))
}

/// `google.protobuf.Any`.
#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
struct Delay {
    #[prost(uint32, tag = "1")]
    seconds: u32,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

/// The pause that the details of `status` ask for before a retry.
pub fn retry_delay(status: &Status) -> Option<Duration> {
    let mut details = items::<Detail>(Bytes::copy_from_slice(status.details()), 3).flatten();
    let detail = details.find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(detail.value).ok()?.delay?;
    Some(Duration::new(delay.seconds.into(), delay.nanos))
}

/// `BatchReadBlobsResponse.Response`.
#[derive(Message)]
pub struct ReadItem {
    #[prost(message, optional, tag = "1")]
    pub digest: Option<reapi::Digest>,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
    #[prost(message, optional, tag = "3")]
    pub status: Option<ItemStatus>,
    #[prost(int32, tag = "4")]
    pub compressor: i32,
}

/// `BatchUpdateBlobsResponse.Response`.
#[derive(Message)]
pub struct UpdateItem {
    #[prost(message, optional, tag = "1")]
    pub digest: Option<reapi::Digest>,
    #[prost(message, optional, tag = "2")]
    pub status: Option<ItemStatus>,
}

/// `ReadResponse`.
#[derive(Message)]
pub struct Piece {
    #[prost(bytes = "bytes", tag = "10")]
    pub data: Bytes,
}

/// The items of the repeated field `tag`, one at a time. `None` marks the message as malformed,
/// and is the last.
pub fn items<T: Message + Default>(
    mut message: Bytes,
    tag: u32,
) -> impl Iterator<Item = Option<T>> {
    std::iter::from_fn(move || {
        let item = next_item(&mut message, tag);
        if item.is_err() {
            message.clear();
        }
        item.transpose().map(Result::ok)
    })
}

fn next_item<T: Message + Default>(
    message: &mut Bytes,
    tag: u32,
) -> Result<Option<T>, prost::DecodeError> {
    while message.has_remaining() {
        let (found, kind) = encoding::decode_key(message)?;
        if found == tag {
            let mut item = T::default();
            encoding::message::merge(kind, &mut item, message, DecodeContext::default())?;
            return Ok(Some(item));
        }
        encoding::skip_field(kind, found, message, DecodeContext::default())?;
    }
    Ok(None)
}

pub fn from_digest(digest: Digest) -> reapi::Digest {
    reapi::Digest { hash: digest.to_string(), size_bytes: digest.size as i64 }
}

/// Our digest for a message's, if that is present and well formed.
pub fn digest(message: Option<reapi::Digest>) -> Option<Digest> {
    let message = message?;
    let mut hash = [0; 32];
    const_hex::decode_to_slice(message.hash, &mut hash).ok()?;
    Some(Digest { hash, size: message.size_bytes.try_into().ok()? })
}

/// The value of a `digest_function` field.
pub fn from_function(function: DigestFunction) -> i32 {
    match function {
        DigestFunction::Blake3 => reapi::digest_function::Value::Blake3.into(),
        DigestFunction::Sha256 => reapi::digest_function::Value::Sha256.into(),
    }
}

/// The codec of messages that are encoded already.
pub struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
