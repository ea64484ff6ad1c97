//! Decides which results count in a build, by their origins.
//!
//! One store serves all of a user's workspaces, and a checkout may name a stranger's cache. So what
//! a cache gave counts only in builds that use the same cache. A signature alone changes nothing,
//! as anyone can make a key: the user must have listed that key.

use std::collections::BTreeSet;

use super::{Origin, PublicKey};

/// Whose word a build takes. By default, only that of this machine and its executors.
#[derive(Default)]
pub struct Trust {
    /// The name of the remote cache that the build uses, or would use if it were not offline.
    pub cache: Option<String>,
    /// If set, a result counts only if every other machine that had a part in it signed with one.
    pub keys: Option<BTreeSet<PublicKey>>,
    /// Whether it takes what any cache gave. Something else must then vouch for those results: keys
    /// that the user listed, or a caller that checks each against its pin.
    pub is_any_cache_good: bool,
}

impl Trust {
    pub(super) fn admits(&self, origin: &Origin) -> bool {
        self.keys.as_ref().is_none_or(|keys| origin.is_within(keys))
            && (self.is_any_cache_good || origin.came_only_through(self.cache.as_deref()))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.keys.iter().flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::SecretKey;

    fn using(cache: Option<&str>) -> Trust {
        Trust { cache: cache.map(str::to_owned), ..Trust::default() }
    }

    #[test]
    fn a_result_counts_only_with_its_cache_even_if_it_is_signed() {
        let key = SecretKey::generate().unwrap().public();
        for signer in [None, Some(key)] {
            let stored = Origin::remote(signer, &[]).through("grpc://a:80/x y").to_string();
            let origin = Origin::parse(&stored);
            assert!(using(Some("grpc://a:80/x y")).admits(&origin));
            assert!(!using(Some("grpc://a:80/x")).admits(&origin));
            assert!(!using(None).admits(&origin));
            let listed = || Trust { keys: Some([key].into()), ..Trust::default() };
            assert!(!listed().admits(&origin));
            let vouching = Trust { is_any_cache_good: true, ..listed() };
            assert_eq!(vouching.admits(&origin), signer.is_some());
        }
    }

    #[test]
    fn a_row_that_does_not_name_its_cache_counts_with_none() {
        for cache in [None, Some("grpc://a:80")] {
            let admits = |row| using(cache).admits(&Origin::parse(row));
            assert!(admits("local") && admits("executor local"));
            assert!(!admits("unsigned") && !admits("local unsigned"));
        }
    }
}
