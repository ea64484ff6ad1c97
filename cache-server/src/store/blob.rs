//! The pieces that a blob is kept in.

use bytes::{Buf, BufMut};

use super::entry::Entry;
use crate::digest::{Digest, Function, Key};

/// Part of the format. Each stream holds a few in memory.
pub const SLICE: usize = 512 << 10;
/// Starts the list of a sliced blob, where that of a chunked one has a digest function.
const SLICED: u8 = 0xff;

/// Content that was complete when it was found.
pub struct Blob {
    pub key: Key,
    pub size: u64,
    pub form: Form,
}

pub enum Form {
    /// One piece, which had this entry.
    Whole(Entry),
    /// Content-defined chunks, which are blobs in their own right.
    Chunks(Vec<Digest>),
    /// Plain pieces of [`SLICE`] bytes, which belong to the upload with this id alone.
    Slices(u64),
}

impl Blob {
    /// The key and size of each piece, in order.
    pub fn pieces(&self) -> impl Iterator<Item = (Key, u64)> + Send {
        let scope = self.key.scope();
        let slice = SLICE as u64;
        let count = match &self.form {
            Form::Whole(_) => 1,
            Form::Chunks(chunks) => chunks.len() as u64,
            Form::Slices(_) => self.size.div_ceil(slice),
        };
        (0..count).map(move |at| match &self.form {
            Form::Whole(_) => (self.key, self.size),
            Form::Chunks(all) => (scope.key_of(all[at as usize]), all[at as usize].size),
            Form::Slices(upload) => (scope.slice(*upload, at), slice.min(self.size - at * slice)),
        })
    }

    pub fn is_sliced(&self) -> bool {
        matches!(self.form, Form::Slices(_))
    }
}

impl Form {
    /// The list that stands for the content in the index.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self {
            Self::Whole(_) => {}
            Self::Chunks(chunks) => {
                for chunk in chunks {
                    bytes.put_u8(chunk.function as u8);
                    bytes.put_slice(&chunk.hash);
                    bytes.put_u32(chunk.size as u32);
                }
            }
            Self::Slices(upload) => {
                bytes.put_u8(SLICED);
                bytes.put_u64(*upload);
            }
        }
        bytes
    }

    pub(super) fn decode(list: &[u8]) -> Self {
        if let Some(Ok(upload)) = list.strip_prefix(&[SLICED]).map(<[u8; 8]>::try_from) {
            return Self::Slices(u64::from_be_bytes(upload));
        }
        let chunk = |row: &[u8; 37]| Digest {
            function: Function::from_tag(row[0]),
            hash: std::array::from_fn(|at| row[1 + at]),
            size: (&row[33..]).get_u32().into(),
        };
        Self::Chunks(list.as_chunks().0.iter().map(chunk).collect())
    }
}
