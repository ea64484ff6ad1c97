//! Finds a package's files by pattern. Only folders that a pattern can reach are read.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobMatcher};
use hbuild_core::{Error, Result};

use crate::label::join;
use crate::workspace::Workspace;

/// One name of a pattern.
enum Step {
    /// `**`: any number of names.
    Any,
    Exact(String),
    Wild(GlobMatcher),
}

/// A pattern that is partly matched. `next` holds the position of each step that can match the next
/// name: `**` makes that several. The position after the last step means that all have matched.
struct Cursor<'a> {
    steps: &'a [Step],
    next: BTreeSet<usize>,
}

impl<'a> Cursor<'a> {
    fn new(steps: &'a [Step], from: impl IntoIterator<Item = usize>) -> Self {
        let skipping = |at: usize| {
            at..=at + steps[at..].iter().take_while(|step| matches!(step, Step::Any)).count()
        };
        Self { steps, next: from.into_iter().flat_map(skipping).collect() }
    }

    fn after(&self, name: &str) -> Self {
        let advance = |&at: &usize| match self.steps.get(at)? {
            Step::Any => Some(at),
            Step::Exact(exact) => (exact == name).then_some(at + 1),
            Step::Wild(wild) => wild.is_match(name).then_some(at + 1),
        };
        Self::new(self.steps, self.next.iter().filter_map(advance))
    }

    fn matches(&self) -> bool {
        self.next.contains(&self.steps.len())
    }

    fn can_match_below(&self) -> bool {
        self.next.first().is_some_and(|at| *at < self.steps.len())
    }
}

/// The files and symlinks of `package` that match and are not ignored, sorted and relative to it.
pub fn glob(
    workspace: &Workspace,
    package: &str,
    include: &[String],
    exclude: &[String],
) -> Result<Vec<String>> {
    let patterns = include.iter().chain(exclude).map(|it| parse(it)).collect::<Result<Vec<_>>>()?;
    let start: Vec<_> = patterns.iter().map(|steps| Cursor::new(steps, [0])).collect();
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), start)];
    while let Some((folder, cursors)) = pending.pop() {
        for child in workspace.list_sources(&join(package, &folder))? {
            let path = join(&folder, &child.name);
            let cursors: Vec<_> = cursors.iter().map(|cursor| cursor.after(&child.name)).collect();
            let (wanted, unwanted) = cursors.split_at(include.len());
            if !child.is_folder {
                if wanted.iter().any(Cursor::matches) && !unwanted.iter().any(Cursor::matches) {
                    workspace.note(&join(package, &path), true);
                    found.push(path);
                }
            } else if wanted.iter().any(Cursor::can_match_below) {
                let full = join(package, &path);
                if !workspace.is_package(&full) && !workspace.is_foreign(&full) {
                    pending.push((path, cursors));
                }
            }
        }
    }
    found.sort();
    // A leading colon would make the name a label.
    let as_path = |name: String| if name.starts_with(':') { format!("./{name}") } else { name };
    Ok(found.into_iter().map(as_path).collect())
}

/// Whether a source folder keeps the files that git ignores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ignored {
    Kept,
    LeftOut,
}

/// The fewest paths below `folder` that together hold everything in it that does not match
/// `exclude`, or `None` if nothing is left out. What matches is not read.
pub fn remainder(
    workspace: &Workspace,
    folder: &str,
    exclude: &[String],
    ignored: Ignored,
) -> Result<Option<Vec<String>>> {
    let patterns = exclude.iter().map(|pattern| parse(pattern)).collect::<Result<Vec<_>>>()?;
    let cursors: Vec<_> = patterns.iter().map(|steps| Cursor::new(steps, [0])).collect();
    prune(workspace, folder, &cursors, ignored)
}

fn prune(
    workspace: &Workspace,
    folder: &str,
    cursors: &[Cursor],
    ignored: Ignored,
) -> Result<Option<Vec<String>>> {
    let mut kept = Vec::new();
    let mut is_whole = true;
    let children = match ignored {
        Ignored::Kept => workspace.list(folder)?,
        Ignored::LeftOut => workspace.list_sources(folder)?,
    };
    for child in children {
        let path = join(folder, &child.name);
        let cursors: Vec<_> = cursors.iter().map(|cursor| cursor.after(&child.name)).collect();
        let parts = if cursors.iter().any(Cursor::matches)
            || (child.is_folder && workspace.is_cache(&path))
            || (child.is_folder && ignored == Ignored::LeftOut && workspace.is_all_ignored(&path))
        {
            Some(Vec::new())
        } else if child.is_folder && cursors.iter().any(Cursor::can_match_below) {
            prune(workspace, &path, &cursors, ignored)?
        } else {
            None
        };
        is_whole &= parts.is_none();
        match parts {
            Some(parts) => kept.extend(parts.iter().map(|part| join(&child.name, part))),
            None => kept.push(child.name),
        }
    }
    Ok((!is_whole).then_some(kept))
}

fn parse(pattern: &str) -> Result<Vec<Step>> {
    let invalid = |problem: &str| {
        Error::input(format!("{pattern:?} is not a glob pattern: {problem}"))
            .with_hint("a pattern is a path below the package, such as \"src/**/*.hip\"")
    };
    let step = |name: &str| match name {
        "" | "." | ".." => Err(invalid("it has a part that is empty, `.` or `..`")),
        "**" => Ok(Step::Any),
        _ if name.contains("**") => Err(invalid("`**` must stand alone between slashes")),
        _ if !name.contains(['*', '?', '[', '{', '\\']) => Ok(Step::Exact(name.to_owned())),
        _ => match GlobBuilder::new(name).build() {
            Ok(glob) => Ok(Step::Wild(glob.compile_matcher())),
            Err(cause) => Err(invalid(&cause.kind().to_string())),
        },
    };
    pattern.split('/').map(step).collect()
}
