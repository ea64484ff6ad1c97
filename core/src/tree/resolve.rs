//! Follows a path through symlinks as the kernel would, in any filesystem that can be asked about
//! one name at a time.

use super::path;
use crate::{Digest, Entry, Result, Store};

/// The kernel's limit on symlinks in one lookup.
pub(super) const MAX_LINKS: usize = 40;

/// Where a path led.
#[derive(Clone, Debug, Default)]
pub struct Resolution {
    /// The absolute path without symlinks, and what is there. Nothing if the path leads nowhere.
    pub found: Option<(String, Entry)>,
    /// What else decided the outcome, by such paths: each symlink, each folder that was left
    /// through `..`, and a file that stood where a folder was needed.
    pub passed: Vec<(String, Entry)>,
}

/// Resolves `target` from the folder `root`.
///
/// `child` is given a folder's entry, the absolute path of something in it, and the last name of
/// that path, and says what is there.
pub fn resolve(
    root: Entry,
    target: &str,
    mut child: impl FnMut(&Entry, &str, &str) -> Result<Option<Entry>>,
) -> Result<Resolution> {
    let mut pending: Vec<String> = path::components(target).rev().map(str::to_owned).collect();
    let (mut here, mut stack, mut links) = (String::new(), vec![root], 0);
    let mut passed = Vec::new();
    let leave = |here: &mut String| here.truncate(here.rfind('/').unwrap_or(0));
    while let (Some(name), Some(folder)) = (pending.pop(), stack.last()) {
        if !matches!(folder, Entry::Dir(_)) {
            passed.push((here, folder.clone()));
            return Ok(Resolution { found: None, passed });
        }
        if name == ".." {
            if stack.len() > 1 {
                passed.extend(stack.pop().map(|folder| (here.clone(), folder)));
                leave(&mut here);
            }
            continue;
        }
        here.extend(["/", &name]);
        match child(folder, &here, &name)? {
            Some(Entry::Symlink(link)) if links < MAX_LINKS => {
                links += 1;
                pending.extend(path::components(&link).rev().map(str::to_owned));
                let absolute = link.starts_with('/');
                passed.push((here.clone(), Entry::Symlink(link)));
                leave(&mut here);
                if absolute {
                    here.clear();
                    stack.truncate(1);
                }
            }
            None | Some(Entry::Symlink(_)) => return Ok(Resolution { found: None, passed }),
            Some(entry) => stack.push(entry),
        }
    }
    if here.is_empty() {
        here.push('/');
    }
    Ok(Resolution { found: stack.pop().map(|entry| (here, entry)), passed })
}

impl Store {
    /// Resolves `target` in `tree`, which stands for the root.
    pub fn resolve(&self, tree: Digest, target: &str) -> Result<Resolution> {
        resolve(Entry::Dir(tree), target, |folder, _, name| self.child(folder, name))
    }

    /// What is at `target` in `tree`, following no symlink.
    pub fn entry_at(&self, tree: Digest, target: &str) -> Result<Option<Entry>> {
        let mut entry = Entry::Dir(tree);
        for name in path::components(target) {
            let Some(next) = self.child(&entry, name)? else { return Ok(None) };
            entry = next;
        }
        Ok(Some(entry))
    }

    /// Visits everything in `tree` by relative path, in name order, each folder before its content.
    pub fn walk(
        &self,
        tree: Digest,
        visit: &mut dyn FnMut(&str, &Entry) -> Result<()>,
    ) -> Result<()> {
        self.walk_below("", tree, visit)
    }

    fn walk_below(
        &self,
        prefix: &str,
        tree: Digest,
        visit: &mut dyn FnMut(&str, &Entry) -> Result<()>,
    ) -> Result<()> {
        for (name, entry) in &self.directory(tree)?.entries {
            let here = format!("{prefix}{name}");
            visit(&here, entry)?;
            if let Entry::Dir(inner) = entry {
                self.walk_below(&(here + "/"), *inner, visit)?;
            }
        }
        Ok(())
    }

    pub(crate) fn child(&self, folder: &Entry, name: &str) -> Result<Option<Entry>> {
        let Entry::Dir(digest) = folder else { return Ok(None) };
        Ok(self.directory(*digest)?.entries.get(name).cloned())
    }
}
