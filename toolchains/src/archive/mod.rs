//! Turns archives into trees. Nothing is unpacked on disk.

mod members;
mod tar;
mod zip;

use std::io::{self, BufReader, Cursor, Read, Seek};
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Result, Task, TaskContext, TreeEditor, UploadPolicy};
use liblzma::stream::{CONCATENATED, Stream};
pub use members::{MAX_PATH, Members, damaged};
pub use tar::read_tar;

const BUFFER: usize = 64 * 1024;
/// The base-two logarithm of the most memory that a stream may demand.
const MAX_WINDOW_LOG: u32 = 30;

/// A task that unpacks its one input, and drops a sole top folder. A file that is no archive is
/// put in a tree as `name`. Without `lfs_pointers`, an archive that holds those is refused.
pub fn unpack(name: &str, lfs_pointers: bool) -> Arc<dyn Task> {
    Arc::new(Unpack { upload: UploadPolicy::Whole, ..Unpack::archive(name, lfs_pointers) })
}

type Work = dyn Fn(&TaskContext, &[Entry]) -> Result<Entry> + Send + Sync;

/// The task that unpacks an archive, a package or a layer of an image.
pub struct Unpack {
    name: String,
    key: Vec<String>,
    upload: UploadPolicy,
    work: Box<Work>,
}

impl Unpack {
    /// `key` holds all that `work` depends on besides its inputs. The result is not uploaded: the
    /// remote cache gets the archive itself, which is smaller than its files.
    pub fn new(
        name: String,
        key: Vec<String>,
        work: impl Fn(&TaskContext, &[Entry]) -> Result<Entry> + Send + Sync + 'static,
    ) -> Self {
        Self { name, key, upload: UploadPolicy::Never, work: Box::new(work) }
    }

    /// Does as [`unpack`], without the upload.
    pub fn archive(name: &str, lfs_pointers: bool) -> Self {
        let name = name.to_owned();
        let key = vec!["v1".to_owned(), name.clone(), lfs_pointers.to_string()];
        Self::new(name.clone(), key, move |context, inputs| {
            unpack_archive(context, inputs, &name, lfs_pointers)
        })
    }
}

impl Task for Unpack {
    fn kind(&self) -> &'static str {
        "unpack"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(self.key.clone())
    }

    fn upload_policy(&self) -> UploadPolicy {
        self.upload
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        (self.work)(context, inputs)
            .map_err(|error| error.context(format_args!("cannot unpack {}", self.name)))
    }
}

/// The content of the one file that `inputs` must be.
pub fn single_file(inputs: &[Entry]) -> Result<Digest> {
    match inputs {
        [Entry::File { digest, .. }] => Ok(*digest),
        _ => Err(Error::input("it is not a single file")),
    }
}

fn unpack_archive(
    context: &TaskContext,
    inputs: &[Entry],
    name: &str,
    lfs_pointers: bool,
) -> Result<Entry> {
    let digest = single_file(inputs)?;
    let store = context.store();
    let mut file = store.open_file(digest)?;
    let mut members = Members::new(context, digest.size);
    let magic = head(&mut file, 4)?;
    file.rewind()?;
    if zip::is_zip(&magic) {
        zip::read_zip(file, &mut members)?;
    } else {
        let mut content = decompress(file)?;
        let start = head(&mut content, tar::BLOCK as u64).map_err(damaged)?;
        if !tar::is_tar(&start, path::split(name).1) {
            let mut tree = TreeEditor::new(store);
            tree.insert(name, inputs[0].clone())?;
            return tree.finish().map(Entry::Dir);
        }
        read_tar(start.chain(content), &mut members)?;
    }
    let tree = members.finish()?;
    if !lfs_pointers && let Some(file) = crate::lfs_pointers::find(store, tree)?.first() {
        let problem = format!("`{}` is a Git LFS pointer, and not the file itself", file.path);
        return Err(Error::input(problem).with_hint(
            "take the commit with `git(...)`, which fetches such files; or, if the build needs \
                 none of them, set `lfs_pointers = True`",
        ));
    }
    Ok(match store.directory(tree)?.entries.values().collect::<Vec<_>>()[..] {
        [top @ Entry::Dir(_)] => top.clone(),
        _ => Entry::Dir(tree),
    })
}

/// The content of a gzip, xz, bzip2 or zstd stream of any number of members. Other data passes
/// through as it is.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let magic = head(&mut source, 10)?;
    let source = BufReader::with_capacity(BUFFER, Cursor::new(magic.clone()).chain(source));
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let stream = Stream::new_stream_decoder(1 << MAX_WINDOW_LOG, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(source, stream))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(source))
        }
        // The second form is a skippable frame, with which parallel compressors begin.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(source)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => Box::new(source),
    })
}

/// The first `size` bytes, or all if there are fewer.
pub fn head(reader: impl Read, size: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(size).read_to_end(&mut start).map(|_| start)
}
