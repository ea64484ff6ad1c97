//! GetTree: every directory below a root, once each, in pages.
//!
//! A page token counts the directories already sent, in breadth-first order.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Result, Status};

use super::reapi::GetTreeResponse;
use crate::cache::Cache;
use crate::digest::{Digest, Scope};
use crate::store::{Store, present};

const PAGE_BYTES: u64 = 1 << 20;
const MAX_DIRECTORIES: usize = 500_000;

struct Walk {
    scope: Scope,
    pending: VecDeque<Digest>,
    seen: HashSet<Digest>,
    /// Directories visited so far, and how many of the first the client has already.
    position: usize,
    skip: usize,
    page_size: usize,
}

pub fn pages(
    cache: Arc<Cache>,
    scope: Scope,
    root: Digest,
    page_size: i32,
    token: &str,
) -> Result<BoxStream<'static, Result<GetTreeResponse>>> {
    let skip = if token.is_empty() { Ok(0) } else { token.parse() };
    let skip = skip.map_err(|_| Status::invalid_argument("the page token is not this server's"))?;
    let page_size = usize::try_from(page_size).ok().filter(|size| *size > 0).unwrap_or(usize::MAX);
    let walk =
        Walk { scope, pending: [root].into(), seen: [root].into(), position: 0, skip, page_size };
    let pages = stream::try_unfold(walk, move |mut walk| {
        cache.run(move |store| match walk.pending.is_empty() {
            true => Ok(None),
            false => Ok(Some((walk.page(store)?, walk))),
        })
    });
    Ok(pages.boxed())
}

impl Walk {
    fn page(&mut self, store: &Store) -> Result<GetTreeResponse> {
        let mut lookup = store.lookup();
        let mut directories = Vec::new();
        let mut bytes = 0;
        while directories.len() < self.page_size
            && let Some(digest) =
                self.pending.pop_front_if(|next| bytes == 0 || bytes + next.size <= PAGE_BYTES)
        {
            self.position += 1;
            let directory = lookup.directory(self.scope, digest);
            // Only the root must exist.
            let directory = if self.position == 1 { Some(directory?) } else { present(directory)? };
            let Some(directory) = directory else { continue };
            for child in &directory.directories {
                let child = Digest::from_proto(digest.function, child.digest.as_ref())?;
                if self.seen.insert(child) {
                    self.pending.push_back(child);
                }
            }
            if self.seen.len() > MAX_DIRECTORIES {
                let message = format!("the tree has over {MAX_DIRECTORIES} directories");
                return Err(Status::invalid_argument(message));
            }
            if self.position > self.skip {
                bytes += digest.size;
                directories.push(directory);
            }
        }
        let more = !self.pending.is_empty();
        let next_page_token = if more { self.position.to_string() } else { String::new() };
        Ok(GetTreeResponse { directories, next_page_token })
    }
}
