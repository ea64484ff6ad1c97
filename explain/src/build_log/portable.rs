//! A build log that another machine can compare with: the `journal` field of the JSON report.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hbuild_core::action::StoredAction;
use hbuild_core::{Digest, Directory, Entry, Error, Result, Store, text};
use serde::{Deserialize, Serialize};

use super::log_store::{pack, unpack};
use super::{BuildLog, LoggedDigest, LoggedStep};

/// Bounds what a report costs a large build. Beyond it, a comparison names only the action.
const MOST_MESSAGES: usize = 4000;

/// The outer steps of a build, with the actions, commands and folders that their keys are digests of.
/// The folders of toolchains are left out.
#[derive(Deserialize, Serialize)]
pub struct PortableLog {
    /// The log, without nested steps or paths of the machine.
    #[serde(rename = "journal")]
    pub log: BuildLog,
    /// In base64.
    messages: BTreeMap<LoggedDigest, String>,
}

impl PortableLog {
    /// The text of the field.
    pub fn export(log: &BuildLog, store: &Store) -> Option<String> {
        let outer = log.steps.iter().filter(|step| step.parent.is_none());
        let steps =
            outer.map(|step| LoggedStep { log: None, files: None, ..step.clone() }).collect();
        let log =
            BuildLog { steps, targets: log.targets.clone(), sources: log.sources.clone(), ..*log };
        let messages = messages(&log, store);
        Some(BASE64_STANDARD.encode(pack(&Self { log, messages }, 1, Vec::new()).ok()?))
    }

    /// Reads the report in `file`.
    pub fn import(file: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Report {
            journal: String,
        }
        let data = fs_err::read(file).map_err(|cause| Error::input(cause.to_string()))?;
        let json = text::from_file(&data).ok();
        let packed = json.and_then(|json| serde_json::from_str::<Report>(json).ok());
        let packed = packed.and_then(|report| BASE64_STANDARD.decode(report.journal).ok());
        let portable = packed.and_then(|packed| unpack::<Self>(&packed[..]));
        portable.filter(|portable| portable.log.is_valid()).ok_or_else(|| {
            Error::input(format!("{} is not the report of a build", file.display())).with_hint(
                "write one with `hbuild LABEL --report FILE`, and this version of hbuild",
            )
        })
    }

    /// The message with this digest, if the report carries it undamaged.
    pub fn message(&self, digest: Digest) -> Option<Vec<u8>> {
        let message = BASE64_STANDARD.decode(self.messages.get(&LoggedDigest(digest))?).ok()?;
        (self.log.function().hash(&message) == digest).then_some(message)
    }
}

fn messages(log: &BuildLog, store: &Store) -> BTreeMap<LoggedDigest, String> {
    let read = |digest| store.read(digest).ok();
    let outputs: BTreeSet<_> = log.steps.iter().flat_map(|step| &step.outputs).collect();
    let mut messages = BTreeMap::new();
    for step in &log.steps {
        let Some(LoggedDigest(key)) = step.key.filter(|_| messages.len() < MOST_MESSAGES) else {
            continue;
        };
        let Some(action) = StoredAction::load(key, read) else { continue };
        for digest in [key, action.command_digest] {
            let message = read(digest).map(|data| BASE64_STANDARD.encode(data));
            messages.extend(message.map(|message| (LoggedDigest(digest), message)));
        }
        let mut pending = vec![(action.root, step.toolchain.map(|name| name.0))];
        while let Some((folder, base)) = pending.pop().filter(|_| messages.len() < MOST_MESSAGES) {
            let name = LoggedDigest(folder);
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
