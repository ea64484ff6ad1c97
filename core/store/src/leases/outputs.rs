//! Which results the build of an output went through. While those stay, its rebuild is a no-op.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Id, modified, words};
use crate::files::entries;
use crate::{DigestFunction, Result};

/// The number is the format's version.
const FOLDER: &str = "outputs.1";

/// What one build wrote and used. On disk it is the number of outputs and then both lists, as
/// big-endian words. It is named for its outputs, so the same command replaces it.
pub struct OutputRecord {
    pub outputs: Vec<Id>,
    pub results: Vec<Id>,
}

impl OutputRecord {
    pub fn write(&self, root: &Path, scratch: &Path) -> Result<()> {
        let bytes = |ids: &[Id]| ids.iter().flat_map(|id| id.to_be_bytes()).collect::<Vec<_>>();
        let folder = root.join(FOLDER);
        let new = scratch.join("record");
        let parts = [&[self.outputs.len() as u64][..], &self.outputs, &self.results].map(bytes);
        fs_err::write(&new, parts.concat())?;
        fs_err::create_dir_all(&folder)?;
        let name = DigestFunction::Blake3.hash(&parts[1]).to_string();
        Ok(fs_err::rename(new, folder.join(&name[..32]))?)
    }

    /// The results of the latest build of each of `outputs`, and the records that are outdated.
    pub fn latest(root: &Path, mut outputs: BTreeSet<Id>) -> Result<(BTreeSet<Id>, Vec<PathBuf>)> {
        let mut results = BTreeSet::new();
        let mut outdated = Vec::new();
        let mut files = entries(&root.join(FOLDER))?;
        files.sort_by_key(|(_, file)| Reverse(modified(file)));
        for (path, _) in files {
            let data = std::fs::read(&path).unwrap_or_default();
            let mut words = words(&data);
            let count = words.next().unwrap_or_default() as usize;
            match words.by_ref().take(count).filter(|output| outputs.remove(output)).count() {
                0 => outdated.push(path),
                _ => results.extend(words),
            }
        }
        Ok((results, outdated))
    }

    pub fn folder(root: &Path) -> PathBuf {
        root.join(FOLDER)
    }
}
