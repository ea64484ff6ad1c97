//! Audits a cache: picks some of its actions to run again.
//!
//! Compiler steps are only seen while their outer action runs, so it takes three builds. The first
//! finds the hits, the second reruns some outer actions, and the third reruns those again, this time
//! with some of the steps inside them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use hbuild_core::{Digest, Status};

use super::StepOutputs;

/// The hits that have been picked so far.
pub struct Sample {
    /// How many are picked of outer actions, and of nested steps.
    count: usize,
    /// How many builds have been given to [`Self::pick`].
    builds: usize,
    picked: HashMap<Digest, StepOutputs>,
}

impl Sample {
    /// One of `count` outer actions, and as many of the steps inside them.
    pub fn new(count: usize) -> Self {
        Self { count, builds: 0, picked: HashMap::new() }
    }

    /// What the next build must run though it is cached.
    pub fn keys(&self) -> std::collections::HashSet<Digest> {
        self.picked.keys().copied().collect()
    }

    /// The latest picks that `build` ran, each as the cache had it and as it came out now.
    pub fn reruns<'a>(&'a self, build: &'a [StepOutputs]) -> Vec<[&'a StepOutputs; 2]> {
        let is_third = self.builds == 2;
        let ran = build.iter().filter(|run| run.status == Status::Ran && run.is_nested == is_third);
        ran.filter_map(|again| Some([self.picked.get(&again.key)?, again])).collect()
    }

    /// Picks among the hits of `build` at random. Tells whether another build is needed.
    pub fn pick(&mut self, mut build: Vec<StepOutputs>) -> bool {
        self.builds += 1;
        let wants_nested = match self.builds {
            1 => false,
            2 => true,
            _ => return false,
        };
        // A download is always checked against its pin.
        let is_telling = |hit: &StepOutputs| hit.step.kind != "fetch" && hit.must_repeat();
        build.retain(|it| {
            it.status != Status::Ran && it.is_nested == wants_nested && is_telling(it)
        });
        let shuffle = RandomState::new();
        build.sort_by_cached_key(|hit| shuffle.hash_one(hit.key));
        build.dedup_by_key(|hit| hit.key);
        build.truncate(self.count);
        let has_picks = !build.is_empty();
        self.picked.extend(build.into_iter().map(|hit| (hit.key, hit)));
        has_picks
    }
}
