//! The things that provenance names by digest: packages, pins and the outputs of steps.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{
    DigestFunction, Entry, Graph, Material, MaterialKind, NodeId, Op, Result, Store,
};
use serde::{Deserialize, Serialize};

/// What in-toto calls a resource descriptor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    /// What people call it.
    pub name: String,
    /// Where it comes from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uri: String,
    /// In hexadecimal, by function.
    pub digest: BTreeMap<String, String>,
}

impl Resource {
    pub(crate) fn new(
        name: String,
        digest: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        let digest = digest.into_iter().map(|(name, hash)| (name.to_owned(), hash)).collect();
        Self { name, uri: String::new(), digest }
    }

    /// The package `entry`, or each file in it if it is a folder.
    pub fn subjects(store: &Store, name: &str, entry: &Entry) -> Result<Vec<Self>> {
        let mut subjects = Vec::new();
        let mut add = |name: String, entry: &Entry| {
            if let Entry::File { digest, .. } = entry {
                let blake3 = store.hash_with(DigestFunction::Blake3, *digest)?.to_string();
                let sha256 = store.hash_with(DigestFunction::Sha256, *digest)?.to_string();
                subjects.push(Self::new(name, [("blake3", blake3), ("sha256", sha256)]));
            } else if let Entry::Symlink(target) = entry {
                subjects.push(Self::new(name, [("symlink", const_hex::encode(target))]));
            }
            Ok(())
        };
        match entry {
            Entry::Dir(tree) => store.walk(*tree, &mut |at, it| add(format!("{name}/{at}"), it))?,
            _ => add(name.to_owned(), entry)?,
        }
        Ok(subjects)
    }
}

impl From<&Material> for Resource {
    fn from(material: &Material) -> Self {
        let function = if material.kind == MaterialKind::Commit { "gitCommit" } else { "sha256" };
        let name = format!("{} {}", material.name, material.version).trim_end().to_owned();
        let resource = Self::new(name, [(function, material.hash.clone())]);
        // A conda channel and an image's name are no URIs.
        let is_uri = material.location.contains("://");
        Self { uri: if is_uri { material.location.clone() } else { String::new() }, ..resource }
    }
}

/// What a target takes from outside its workspace, sorted.
pub struct Materials {
    /// What it is made of.
    pub sources: Vec<Material>,
    /// What it is made with.
    pub toolchain: Vec<Material>,
}

impl Materials {
    /// Those of the node `target`.
    pub fn of(graph: &Graph, target: NodeId) -> Result<Self> {
        let needed = graph.needed_by([target]);
        let toolchains = needed.iter().filter_map(|id| match graph.op(*id) {
            Op::Run(run) => run.toolchain,
            _ => None,
        });
        let tools = graph.needed_by(toolchains);
        let mut sources = BTreeSet::new();
        let mut toolchain = BTreeSet::new();
        for id in &needed {
            if let Op::Task(task, _) = graph.op(*id) {
                let set =
                    if tools.binary_search(id).is_ok() { &mut toolchain } else { &mut sources };
                set.extend(task.materials()?.into_iter().map(|(material, _)| material));
            }
        }
        Ok(Self { sources: Vec::from_iter(sources), toolchain: Vec::from_iter(toolchain) })
    }

    /// The sources, then the toolchain.
    pub fn all(&self) -> impl Iterator<Item = &Material> {
        self.sources.iter().chain(&self.toolchain)
    }
}
