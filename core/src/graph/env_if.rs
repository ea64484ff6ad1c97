//! Variables that depend on a toolchain's content. Rules cannot read an image or an archive, so they
//! say what to set if it has a certain file, such as a GPU compiler.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use hbuild_store::{Digest, Error, Result, Store};

/// Variables for a command whose toolchain has `file`. Only their effect is in its key.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct EnvIf {
    /// A path in the toolchain. Symlinks are followed.
    pub file: String,
    /// Each is set unless the command has it already.
    pub env: BTreeMap<String, String>,
    /// For each search path, folders to add at its end.
    pub paths: BTreeMap<String, Vec<String>>,
    /// If the command cannot do without the file: the message of the error, and its hint.
    pub refusal: Option<(String, String)>,
}

impl EnvIf {
    pub(crate) fn apply(
        &self,
        store: &Store,
        toolchain: Digest,
        env: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        if store.resolve(toolchain, &self.file)?.found.is_none() {
            return match self.refusal.clone() {
                Some((message, hint)) => Err(Error::input(message).with_hint(hint)),
                None => Ok(()),
            };
        }
        for (name, value) in &self.env {
            env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        for (name, folders) in &self.paths {
            let path = env.entry(name.clone()).or_default();
            for folder in folders {
                if path.is_empty() {
                    path.clone_from(folder);
                } else if path.split(':').all(|other| other != folder) {
                    *path = format!("{path}:{folder}");
                }
            }
        }
        Ok(())
    }
}
