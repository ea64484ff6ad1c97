//! Names the blobs of an OCI image layout by their parts in it, since their own names are hashes.
//!
//! A blob that no readable manifest names keeps its name.

use std::collections::{BTreeMap, VecDeque};

use serde::Deserialize;

use super::Member;
use crate::fatbin::Budget;

/// Registries need not take larger manifests.
const MAX_DOCUMENT: u64 = 4 << 20;
const MAX_DOCUMENTS: usize = 256;

/// An index or a manifest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
}

/// Renames the blobs of each layout among `members`, and puts them in the order of those names.
pub fn name_blobs(members: &mut [Member], budget: &Budget) {
    let roots = members.iter().filter_map(|member| member.name.strip_suffix(b"oci-layout"));
    let roots: Vec<_> = roots.filter(|root| root.is_empty() || root.ends_with(b"/")).collect();
    if roots.is_empty() {
        return;
    }
    let places: BTreeMap<_, _> = members.iter().map(|member| &member.name[..]).zip(0..).collect();
    let mut roles = BTreeMap::<usize, Vec<u8>>::new();
    for root in roots {
        let find = |name: &str| places.get(&[root, name.as_bytes()].concat()[..]).copied();
        let mut waiting = VecDeque::from_iter(find("index.json").map(|at| (at, String::new())));
        for _ in 0..MAX_DOCUMENTS {
            let Some((at, prefix)) = waiting.pop_front() else { break };
            let document = read(&members[at], budget).unwrap_or_default();
            let mut name = |blob: &Descriptor, role: String| {
                let at = find(&format!("blobs/{}", blob.digest.replacen(':', "/", 1)))?;
                let is_new = !roles.contains_key(&at);
                roles.entry(at).or_insert_with(|| [root, role.as_bytes()].concat());
                is_new.then_some(at)
            };
            for (manifest, number) in document.manifests.iter().zip(1..) {
                let prefix = match document.manifests.len() {
                    1 if at == find("index.json").unwrap_or(at) => prefix.clone(),
                    _ => format!("{prefix}image {number}/"),
                };
                let found = name(manifest, format!("{prefix}manifest"));
                waiting.extend(found.map(|at| (at, prefix)));
            }
            if let Some(config) = &document.config {
                name(config, format!("{prefix}config"));
            }
            for (layer, number) in document.layers.iter().zip(1..) {
                name(layer, format!("{prefix}layer {number}"));
            }
        }
    }
    for (at, role) in roles {
        members[at].name = role;
    }
    // The order of hashes says nothing.
    members.sort_by(|a, b| a.name.cmp(&b.name));
}

fn read(member: &Member, budget: &Budget) -> Option<Document> {
    budget.check().ok()?;
    let bytes = member.content.as_ref()?.bytes(budget).ok()??;
    serde_json::from_slice(&bytes.head(MAX_DOCUMENT).ok()?).ok()
}
