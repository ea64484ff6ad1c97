//! What the store needs of a remote cache.

use crate::{Digest, Result, Store};

/// A cache on another machine, in the terms of the Remote Execution API. Digests are of the
/// store's function.
///
/// Nothing that the cache or the network does is an error here: the implementation warns the user,
/// and answers as a cache that holds nothing and takes nothing. Each call blocks its thread, and
/// may come from any thread, many at once.
pub trait RemoteCache: Send + Sync {
    /// Names the cache and its instance, and holds no secret.
    fn name(&self) -> &str;

    /// Whether it is worth sending anything. This can turn false, as when a token is refused.
    fn is_writable(&self) -> bool;

    /// Waits until a cache that stopped answering may be back, for a second at most. Tells whether
    /// it is thought to answer now.
    fn is_reachable(&self) -> bool;

    /// The encoded `ActionResult` of the action `key`.
    fn result(&self, key: Digest) -> Option<Vec<u8>>;

    /// Sends encoded `ActionResult`s, and tells for each whether the cache took it.
    fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool>;

    /// Puts in `store` those of `blobs` that the cache holds undamaged, and returns the others. An
    /// error is the store's own, such as a full disk.
    fn download(&self, store: &Store, blobs: &[Digest]) -> Result<Vec<Digest>>;

    /// Sends those of `blobs` that the cache lacks or has served damaged, and returns the ones
    /// that it may still lack.
    fn upload(&self, store: &Store, blobs: &[Digest]) -> Vec<Digest>;
}
