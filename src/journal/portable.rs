//! A journal that another machine can compare with: the `journal` field of the report.
//!
//! It carries the messages that the keys of outer actions are made of, less the toolchains'.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hbuild_core::action::Saved;
use hbuild_core::{Digest, Directory, Entry, Error, Result, Store};
use serde::{Deserialize, Serialize};

use super::shelf::{pack, unpack};
use super::{Action, Journal, Name};

/// Bounds what a report costs a large build. Beyond it, a comparison names only the action.
const MOST_MESSAGES: usize = 4000;

#[derive(Deserialize, Serialize)]
pub struct Portable {
    pub journal: Journal,
    /// In base64.
    messages: BTreeMap<Name, String>,
}

impl Portable {
    /// The text of the field.
    pub fn export(journal: &Journal, store: &Store) -> Option<String> {
        let outer = journal.steps.iter().filter(|step| step.parent.is_none());
        let steps = outer.map(|step| Action { log: None, files: None, ..step.clone() }).collect();
        let journal = Journal {
            steps,
            targets: journal.targets.clone(),
            sources: journal.sources.clone(),
            ..*journal
        };
        let messages = messages(&journal, store);
        Some(BASE64_STANDARD.encode(pack(&Self { journal, messages }, 1, Vec::new()).ok()?))
    }

    /// Reads the report in `file`.
    pub fn import(file: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Report {
            journal: String,
        }
        let data = fs_err::read(file).map_err(|cause| Error::input(cause.to_string()))?;
        let json = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&data);
        let packed = serde_json::from_slice::<Report>(json).ok();
        let packed = packed.and_then(|report| BASE64_STANDARD.decode(report.journal).ok());
        let portable = packed.and_then(|packed| unpack::<Self>(&packed[..]));
        portable.filter(|portable| portable.journal.is_sound()).ok_or_else(|| {
            Error::input(format!("{} is not the report of a build", file.display())).with_hint(
                "write one with `hbuild LABEL --report FILE`, and this version of hbuild",
            )
        })
    }

    pub fn message(&self, digest: Digest) -> Option<Vec<u8>> {
        let message = BASE64_STANDARD.decode(self.messages.get(&Name(digest))?).ok()?;
        (self.journal.function().hash(&message) == digest).then_some(message)
    }
}

fn messages(journal: &Journal, store: &Store) -> BTreeMap<Name, String> {
    let read = |digest| store.read(digest).ok();
    let outputs: BTreeSet<_> = journal.steps.iter().flat_map(|step| &step.outputs).collect();
    let mut messages = BTreeMap::new();
    for step in &journal.steps {
        let Some(Name(key)) = step.key.filter(|_| messages.len() < MOST_MESSAGES) else { continue };
        let Some(action) = Saved::load(key, read) else { continue };
        for digest in [key, action.command_digest] {
            messages.extend(read(digest).map(|data| (Name(digest), BASE64_STANDARD.encode(data))));
        }
        let mut pending = vec![(action.root, step.toolchain.map(|name| name.0))];
        while let Some((folder, base)) = pending.pop().filter(|_| messages.len() < MOST_MESSAGES) {
            let name = Name(folder);
            if Some(folder) == base || outputs.contains(&name) || messages.contains_key(&name) {
                continue;
            }
            let Some(data) = read(folder) else { continue };
            let base = base.and_then(|base| Directory::decode(&read(base)?)).unwrap_or_default();
            for (name, entry) in Directory::decode(&data).unwrap_or_default().entries {
                if let Entry::Dir(inner) = entry {
                    pending.push((inner, base.entries.get(&name).and_then(Entry::digest)));
                }
            }
            messages.insert(name, BASE64_STANDARD.encode(data));
        }
    }
    messages
}
