//! Decides what stays: the most valuable first, for as long as the limits allow.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Limits;
use super::inventory::Kind;
use super::mark::{Marks, Thing};
use crate::index::Index;
use crate::leases::{self, Id, Time, id};
use crate::{Digest, Result};

/// How many things of one rank may fail to fit before the rest are not tried.
const MISFITS: usize = 64;

/// What a thing is worth. The fields count in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    class: Class,
    used: Time,
    /// Among what one build used, its results come before all that can be had without running one.
    kind: Reverse<Kind>,
    /// An action spares more work than a step inside it.
    is_whole: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Failure,
    Ordinary,
    /// A result that the last build of a current output went through. It does not age.
    Current,
}

/// Marks all that stays within `limits`, besides what is marked already.
pub fn choose(
    marks: &mut Marks,
    index: &Index,
    times: &HashMap<Id, Time>,
    current: &BTreeSet<Id>,
    limits: Limits,
) -> Result<()> {
    let now = Duration::from_nanos(leases::now());
    let oldest = limits.age.map_or(0, |age| now.saturating_sub(age).as_nanos() as Time);
    let mut ranked: Vec<_> = ranks(marks, index, times, current)?.into_iter().collect();
    // With no age, a clock that was set back must not make anything too new to go.
    ranked.retain(|(_, rank)| {
        rank.class == Class::Current
            || (rank.used >= oldest && limits.age.is_none_or(|it| !it.is_zero()))
    });
    ranked.sort_unstable_by_key(|(thing, rank)| (Reverse(*rank), *thing));

    for equals in ranked.chunk_by(|(_, a), (_, b)| a == b) {
        let mut misfits = 0;
        for (thing, _) in equals {
            misfits += usize::from(!marks.fit(*thing, limits.size.unwrap_or(u64::MAX))?);
            if misfits == MISFITS {
                break;
            }
        }
        // Nothing stays at the cost of something more valuable.
        if misfits > 0 {
            break;
        }
    }
    Ok(())
}

fn ranks(
    marks: &Marks,
    index: &Index,
    times: &HashMap<Id, Time>,
    current: &BTreeSet<Id>,
) -> Result<HashMap<Thing, Rank>> {
    // A blob that is in no lease file was last known to be used when it was made.
    let used = |hash| {
        let made = || marks.blobs.by_hash.get(&hash).map(|blob| blob.modified);
        times.get(&id(&hash)).copied().or_else(made).unwrap_or(0)
    };
    let rank = |thing| {
        let (class, used, kind) = match thing {
            Thing::Result(action) if current.contains(&id(&action)) => {
                (Class::Current, used(action), Kind::Result)
            }
            Thing::Result(action) => (Class::Ordinary, used(action), Kind::Result),
            Thing::Blob(hash) => (Class::Ordinary, used(hash), Kind::Blob),
            Thing::Pooled(_) => return None,
            Thing::Item(position) => {
                let item = &marks.items[position];
                let class =
                    if item.kind == Kind::Failure { Class::Failure } else { Class::Ordinary };
                let leased = item.id.and_then(|id| times.get(&id).copied());
                (class, leased.unwrap_or(item.modified), item.kind)
            }
        };
        Some((thing, Rank { class, used, kind: Reverse(kind), is_whole: true }))
    };
    let mut ranks: HashMap<_, _> = marks.things().filter_map(rank).collect();

    // A hit never looks at the compiles and downloads inside it, which the next edit will need.
    for (action, record) in &marks.results {
        let parts = index.parts(record.function, Digest { hash: *action, size: 0 })?;
        let whole = ranks[&Thing::Result(*action)];
        for part in parts {
            if let Some(rank) = ranks.get_mut(&Thing::Result(part.key.hash)) {
                *rank = Rank { class: Class::Ordinary, is_whole: false, ..whole }.max(*rank);
            }
        }
    }
    Ok(ranks)
}
