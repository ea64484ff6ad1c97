//! Action results. One is a hit only while every blob that it leads to exists.

use std::collections::HashSet;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use prost::Message;
use reapi::{ActionResult, Directory};
use tonic::{Code, Result, Status};

use super::{Blob, Lookup, Store, present};
use crate::digest::{Digest, Function, Hash, Scope};

/// The largest result or `Directory`.
pub const MAX_MESSAGE: u64 = 8 << 20;
const MAX_TREE: u64 = 64 << 20;
const MAX_BLOBS: usize = 500_000;

/// A `Tree` whose directories are decoded one at a time, to bound memory.
#[derive(Message)]
struct LazyTree {
    #[prost(bytes = "bytes", tag = "1")]
    root: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    children: Vec<Bytes>,
}

/// Refuses a result that names a blob by something that is not a digest.
pub fn validate(result: &ActionResult) -> Result<()> {
    let check = |digest| Digest::from_proto(Function::Sha256, digest).map(drop);
    for file in &result.output_files {
        check(file.digest.as_ref())?;
    }
    for output in &result.output_directories {
        check(output.tree_digest.as_ref().or(output.root_directory_digest.as_ref()))?;
    }
    let roots = result.output_directories.iter().map(|output| &output.root_directory_digest);
    let optional = roots.chain([&result.stdout_digest, &result.stderr_digest]);
    optional.flatten().try_for_each(|digest| check(Some(digest)))
}

impl Store {
    /// A result for a gRPC client. A hit counts as a use of all its blobs.
    pub fn result(
        &self,
        scope: Scope,
        function: Function,
        action: Hash,
    ) -> Result<Option<ActionResult>> {
        self.find_result(scope, &[Some(function), None], action, |lookup, blob| {
            let Some(result) = self.decode(&blob)? else { return Ok(None) };
            Ok(is_complete(lookup, scope, function, &result)?.then_some(result))
        })
    }

    /// A value for an HTTP client, which names no digest function. One that is not a result, such
    /// as ccache's, is opaque.
    pub fn value(&self, scope: Scope, action: Hash) -> Result<Option<Blob>> {
        let functions = [None, Some(Function::Sha256), Some(Function::Blake3)];
        self.find_result(scope, &functions, action, |lookup, blob| {
            let Some(result) = self.decode(&blob)? else { return Ok(Some(blob)) };
            for function in Function::ALL {
                if is_complete(lookup, scope, function, &result)? {
                    return Ok(Some(blob));
                }
            }
            Ok(None)
        })
    }

    fn find_result<T>(
        &self,
        scope: Scope,
        functions: &[Option<Function>],
        action: Hash,
        accept: impl Fn(&mut Lookup, Blob) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut lookup = self.lookup();
        let mut incomplete = false;
        for function in functions {
            let Some(blob) = lookup.find(scope.result(*function, action))? else { continue };
            if let Some(hit) = present(accept(&mut lookup, blob))?.flatten() {
                self.metrics.result_hits.inc();
                return Ok(Some(hit));
            }
            incomplete = true;
        }
        self.metrics.result_misses.inc();
        self.metrics.incomplete_results.inc_by(incomplete.into());
        Ok(None)
    }

    fn decode(&self, blob: &Blob) -> Result<Option<ActionResult>> {
        if blob.size > MAX_MESSAGE {
            return Ok(None);
        }
        Ok(ActionResult::decode(self.read(blob)?).ok().filter(|result| validate(result).is_ok()))
    }
}

impl Lookup<'_> {
    /// Fails with `NOT_FOUND` or `DATA_LOSS`, or `INVALID_ARGUMENT` if it is some other blob.
    pub fn directory(&mut self, scope: Scope, digest: Digest) -> Result<Directory> {
        self.message(scope, digest, MAX_MESSAGE)
    }

    fn message<T: Message + Default>(
        &mut self,
        scope: Scope,
        digest: Digest,
        limit: u64,
    ) -> Result<T> {
        let blob = self.require(scope, digest)?;
        if blob.size > limit {
            return Err(Status::invalid_argument(format!("{digest} is over {limit} bytes")));
        }
        parse(self.store.read(&blob)?)
    }

    pub fn require(&mut self, scope: Scope, digest: Digest) -> Result<Blob> {
        let blob = self.blob(scope, digest)?;
        blob.ok_or_else(|| Status::not_found(format!("{digest} is not in the cache")))
    }
}

fn parse<T: Message + Default>(bytes: Bytes) -> Result<T> {
    T::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// A result that is malformed, or too large to check, is not complete.
fn is_complete(
    lookup: &mut Lookup,
    scope: Scope,
    function: Function,
    result: &ActionResult,
) -> Result<bool> {
    let mut check = Check { lookup, scope, function, seen: HashSet::new() };
    match present(check.result(result)) {
        Err(status) if status.code() == Code::InvalidArgument => Ok(false),
        outcome => Ok(outcome?.is_some()),
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Role {
    File,
    Directory,
    Tree,
}

/// Looks at each blob once, and stops at the first that is missing.
struct Check<'a, 'store> {
    lookup: &'a mut Lookup<'store>,
    scope: Scope,
    function: Function,
    seen: HashSet<(Role, Digest)>,
}

impl Check<'_, '_> {
    fn result(&mut self, result: &ActionResult) -> Result<()> {
        let files = result.output_files.iter().map(|file| &file.digest);
        for digest in files.chain([&result.stdout_digest, &result.stderr_digest]).flatten() {
            self.file(Some(digest))?;
        }
        for output in &result.output_directories {
            if let Some(tree) = &output.tree_digest {
                self.tree(tree)?;
            }
            if let Some(root) = &output.root_directory_digest {
                self.directories(root)?;
            }
        }
        Ok(())
    }

    fn tree(&mut self, digest: &reapi::Digest) -> Result<()> {
        let Some(digest) = self.unseen(Role::Tree, Some(digest))? else { return Ok(()) };
        let tree: LazyTree = self.lookup.message(self.scope, digest, MAX_TREE)?;
        [tree.root]
            .into_iter()
            .chain(tree.children)
            .try_for_each(|bytes| self.files(&parse(bytes)?))
    }

    fn directories(&mut self, root: &reapi::Digest) -> Result<()> {
        let mut pending = Vec::from_iter(self.unseen(Role::Directory, Some(root))?);
        while let Some(digest) = pending.pop() {
            let directory = self.lookup.directory(self.scope, digest)?;
            self.files(&directory)?;
            for child in &directory.directories {
                pending.extend(self.unseen(Role::Directory, child.digest.as_ref())?);
            }
        }
        Ok(())
    }

    fn files(&mut self, directory: &Directory) -> Result<()> {
        directory.files.iter().try_for_each(|file| self.file(file.digest.as_ref()))
    }

    fn file(&mut self, digest: Option<&reapi::Digest>) -> Result<()> {
        match self.unseen(Role::File, digest)? {
            Some(digest) => self.lookup.require(self.scope, digest).map(drop),
            None => Ok(()),
        }
    }

    fn unseen(&mut self, role: Role, digest: Option<&reapi::Digest>) -> Result<Option<Digest>> {
        if self.seen.len() >= MAX_BLOBS {
            return Err(Status::invalid_argument("the result has too many blobs"));
        }
        let digest = Digest::from_proto(self.function, digest)?;
        Ok(self.seen.insert((role, digest)).then_some(digest))
    }
}
