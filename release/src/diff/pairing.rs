//! Matches the entries of two lists by a key. Entries that share a key are matched in their order.

use std::collections::{BTreeMap, VecDeque};

pub struct Pairing<'a, T> {
    /// In the order of A.
    pub both: Vec<[&'a T; 2]>,
    /// What only A has, and what only B has.
    pub only: [Vec<&'a T>; 2],
    /// The entries at the first place where the orders of the shared ones part.
    pub reordered: Option<[&'a T; 2]>,
}

pub fn pair<'a, T, K: Ord>([a, b]: [&'a [T]; 2], key: impl Fn(&'a T) -> K) -> Pairing<'a, T> {
    let mut unmatched = BTreeMap::<K, VecDeque<usize>>::new();
    for (index, entry) in b.iter().enumerate() {
        unmatched.entry(key(entry)).or_default().push_back(index);
    }
    let mut both = Vec::new();
    let mut only_a = Vec::new();
    let mut order = Vec::new();
    for entry in a {
        match unmatched.get_mut(&key(entry)).and_then(VecDeque::pop_front) {
            Some(index) => {
                both.push([entry, &b[index]]);
                order.push(index);
            }
            None => only_a.push(entry),
        }
    }
    let mut only_b: Vec<_> = unmatched.into_values().flatten().collect();
    only_b.sort_unstable();
    let mut sorted = order.clone();
    sorted.sort_unstable();
    let parting = (0..order.len()).find(|&at| order[at] != sorted[at]);
    Pairing {
        reordered: parting.map(|at| [both[at][0], &b[sorted[at]]]),
        only: [only_a, only_b.into_iter().map(|index| &b[index]).collect()],
        both,
    }
}
