//! Follows a path through symlinks as the kernel would, in any filesystem that can be asked about
//! one name at a time.

use super::path;
use crate::{Entry, Result};

/// The kernel's limit on symlinks in one lookup.
pub const MAX_LINKS: usize = 40;

/// Where a path led.
#[derive(Clone, Debug, Default)]
pub struct Resolution {
    /// The absolute path without symlinks, and what is there. Nothing if the path leads nowhere.
    pub found: Option<(String, Entry)>,
    /// What else decided the outcome, by such paths: each symlink, each folder that was left
    /// through `..`, and a file that stood where a folder was needed.
    pub passed: Vec<(String, Entry)>,
    /// If a name on the way is missing: the path without symlinks up to that name, then the rest as written.
    pub missing: Option<String>,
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
    let mut here = String::new();
    let mut stack = vec![root];
    let mut links = 0;
    let mut passed = Vec::new();
    let leave = |here: &mut String| here.truncate(here.rfind('/').unwrap_or(0));
    while let (Some(name), Some(folder)) = (pending.pop(), stack.last()) {
        if !matches!(folder, Entry::Dir(_)) {
            passed.push((here, folder.clone()));
            return Ok(Resolution { passed, ..Resolution::default() });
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
            None | Some(Entry::Symlink(_)) => {
                pending.iter().rev().for_each(|name| here.extend(["/", name]));
                return Ok(Resolution { found: None, passed, missing: Some(here) });
            }
            Some(entry) => stack.push(entry),
        }
    }
    if here.is_empty() {
        here.push('/');
    }
    Ok(Resolution { found: stack.pop().map(|entry| (here, entry)), passed, missing: None })
}
