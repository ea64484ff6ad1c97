//! The task that turns an archive into a tree. Nothing is unpacked on disk.

mod compression;
mod members;
mod tar;
mod zip;

use std::io::{Read, Seek};
use std::sync::Arc;

pub use compression::decompress;
use hbuild_core::tree::path;
use hbuild_core::{Entry, Error, Result, Task, TaskContext, TreeEditor, UploadPolicy};
pub use members::{MAX_PATH, Members, damaged};
pub use tar::read_tar;

/// A task that unpacks its one input, and drops a sole top folder. A file that is no archive is
/// put in a tree as `name`. Without `lfs_pointers`, an archive that holds those is refused.
pub fn unpack(name: &str, lfs_pointers: bool) -> Arc<dyn Task> {
    Arc::new(Unpack { name: name.to_owned(), upload: UploadPolicy::Whole, lfs_pointers })
}

/// Does as [`unpack`] for a package. The remote cache gets the package itself, and not its files.
pub fn unpack_unshared(name: &str) -> Arc<dyn Task> {
    Arc::new(Unpack { name: name.to_owned(), upload: UploadPolicy::Never, lfs_pointers: true })
}

struct Unpack {
    name: String,
    upload: UploadPolicy,
    lfs_pointers: bool,
}

impl Task for Unpack {
    fn kind(&self) -> &'static str {
        "unpack"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["v1".to_owned(), self.name.clone(), self.lfs_pointers.to_string()])
    }

    fn upload_policy(&self) -> UploadPolicy {
        self.upload
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        self.unpack(context, inputs)
            .map_err(|error| error.context(format_args!("cannot unpack {}", self.name)))
    }
}

impl Unpack {
    fn unpack(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let [input @ Entry::File { digest, .. }] = inputs else {
            return Err(Error::input("it is not a single file"));
        };
        let store = context.store();
        let mut file = store.open_file(*digest)?;
        let mut members = Members::new(context, digest.size);
        let magic = head(&mut file, 4)?;
        file.rewind()?;
        if zip::is_zip(&magic) {
            zip::read_zip(file, &mut members)?;
        } else {
            let mut content = decompress(file)?;
            let start = head(&mut content, tar::BLOCK).map_err(damaged)?;
            if !tar::is_tar(&start, path::split(&self.name).1) {
                let mut tree = TreeEditor::new(store);
                tree.insert(&self.name, input.clone())?;
                return tree.finish().map(Entry::Dir);
            }
            read_tar(start.chain(content), &mut members)?;
        }
        let tree = members.finish()?;
        if !self.lfs_pointers
            && let Some(file) = crate::lfs_pointers::find(store, tree)?.first()
        {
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
}

/// The first `size` bytes, or all if there are fewer.
pub fn head(reader: &mut impl Read, size: usize) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(size);
    reader.take(size as u64).read_to_end(&mut start).map(|_| start)
}
