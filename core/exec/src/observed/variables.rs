//! Judges whether a step may have read the watched variables, which hold the GPU targets.
//!
//! Reading a variable takes no system call, so it cannot be observed. But a step that uses one has
//! its name in its command or in a file that it opens, or else shows its value in what it writes.
//! Only for such a step are the values in the key.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use hbuild_store::action::{ActionResult, Command};
use hbuild_store::stamps::Stamp;
use hbuild_store::{Digest, Entry, Result, Store};

use super::Tools;

/// A command's variables, as far as they count.
#[derive(Clone, Debug, Default)]
pub struct KeyedEnv {
    /// Those that are in every key. A watched one is among them with no value.
    pub keyed: BTreeMap<String, String>,
    /// The names and values of the watched ones, a line for each.
    pub watched: String,
}

pub struct VariableWatch {
    tools: Arc<dyn Tools>,
    watched: String,
    may_be_read: bool,
    searched: HashSet<Digest>,
    /// The same for files that the step has made, by path.
    searched_own: HashMap<String, Stamp>,
}

impl VariableWatch {
    pub fn new(tools: Arc<dyn Tools>, command: &Command) -> Result<Self> {
        let KeyedEnv { keyed, watched } = tools.keyed_env(&command.env);
        let words: Vec<_> = command.args.iter().chain(keyed.values()).map(String::as_str).collect();
        let may_be_read =
            !watched.is_empty() && tools.names_watched("", &mut words.join(" ").as_bytes())?;
        Ok(Self {
            tools,
            watched,
            may_be_read,
            searched: HashSet::new(),
            searched_own: HashMap::new(),
        })
    }

    /// Hears that a call inside the step has used them.
    pub fn note_use(&mut self) {
        self.may_be_read = true;
    }

    /// Hears that the step opens the file at `at`, whose `content` is known unless the step has made it.
    pub fn opens(
        &mut self,
        at: &str,
        content: Option<Digest>,
        open: impl FnOnce() -> Option<File>,
    ) -> Result<()> {
        if self.is_settled() || content.is_some_and(|content| !self.searched.insert(content)) {
            return Ok(());
        }
        let Some(mut file) = open() else { return Ok(()) };
        let stamp = Stamp::of(&file.metadata()?);
        if content.is_some() || self.searched_own.insert(at.to_owned(), stamp) != Some(stamp) {
            self.may_be_read = self.tools.names_watched(at, &mut file)?;
            if self.may_be_read {
                tracing::debug!(
                    file = at,
                    "the GPU targets count, since a file names their variable"
                );
            }
        }
        Ok(())
    }

    /// Whether the step, which has ended with `result`, may have read them.
    pub fn conclude(&mut self, store: &Store, result: &ActionResult) -> Result<bool> {
        let mut pending: Vec<_> = result.entries().collect();
        let mut seen = HashSet::new();
        while let Some(entry) = pending.pop().filter(|_| !self.is_settled()) {
            match entry {
                Entry::Dir(folder) => {
                    let entries = &store.directory(folder)?.entries;
                    let names: Vec<_> = entries.keys().map(String::as_str).collect();
                    self.search(&mut names.join("/").as_bytes())?;
                    pending.extend(entries.values().cloned());
                }
                Entry::File { digest, .. } if seen.insert(digest) => {
                    self.search(&mut store.reader(digest)?)?
                }
                Entry::File { .. } => {}
                Entry::Symlink(target) => self.search(&mut target.as_bytes())?,
            }
        }
        let paths: Vec<_> = result.outputs.keys().map(String::as_str).collect();
        self.search(&mut paths.concat().as_bytes())?;
        Ok(self.may_be_read)
    }

    fn search(&mut self, written: &mut dyn Read) -> Result<()> {
        if !self.is_settled() {
            self.may_be_read = self.tools.shows_watched(&self.watched, written)?;
        }
        Ok(())
    }

    fn is_settled(&self) -> bool {
        self.may_be_read || self.watched.is_empty()
    }
}
