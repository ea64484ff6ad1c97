//! Lists targets and how they depend on each other. It reads build files, and runs no rule.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::rc::Rc;

use hbuild_core::Result;

use crate::loader::Loader;
use crate::resolve::{Resolved, Resolver};
use crate::session::Session;
use crate::values::Declaration;
use crate::workspace::Workspace;
use crate::{BuildOptions, Label, Pattern, Services, diagnostic, prelude};

/// Which way a query goes from the targets that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// To what they need.
    Dependencies,
    /// To what needs them, in the whole workspace.
    Dependents,
}

/// A target, as its `BUILD` file declares it.
#[derive(Clone, Debug)]
pub struct Declared {
    /// Its name.
    pub label: Label,
    /// The name of its rule.
    pub rule: String,
    /// `file:line:column`.
    pub position: String,
    /// The targets that its attributes name.
    pub deps: BTreeSet<Label>,
    /// The files and folders that its attributes name, by their paths in the workspace.
    pub sources: BTreeSet<String>,
}

/// The targets that `patterns` match, and those up to `depth` steps from them, sorted.
pub fn query(
    root: &Path,
    patterns: &[Pattern],
    options: &BuildOptions,
    follow: Follow,
    depth: usize,
) -> Result<Vec<Declared>> {
    let patterns = patterns.to_vec();
    Session::run(Workspace::open(root)?, options.clone(), Services::for_reading(), move |session| {
        let loader = Loader::new(session.clone(), &prelude())?;
        let resolver = Resolver { loader: &loader, workspace: &session.workspace };
        let mut pending: VecDeque<_> =
            resolver.patterns(&patterns)?.into_iter().map(|target| (target, 0)).collect();
        let users = match follow {
            Follow::Dependencies => BTreeMap::new(),
            Follow::Dependents => users(&resolver)?,
        };
        // Breadth first, so each target is met at its least distance.
        let mut found = BTreeMap::new();
        while let Some((target, distance)) = pending.pop_front() {
            if found.contains_key(&target.label) {
                continue;
            }
            let (declared, deps) = describe(&resolver, &target)?;
            let next = match follow {
                _ if distance == depth => Vec::new(),
                Follow::Dependencies => deps,
                Follow::Dependents => users.get(&target.label).cloned().unwrap_or_default(),
            };
            pending.extend(next.into_iter().map(|next| (next, distance + 1)));
            found.insert(target.label.clone(), declared);
        }
        Ok(found.into_values().collect())
    })
}

type Targets = Vec<Rc<Declaration>>;

/// For each target of the workspace, those that name it.
fn users(resolver: &Resolver) -> Result<BTreeMap<Label, Targets>> {
    let mut users = BTreeMap::<_, Targets>::new();
    for target in resolver.patterns(&[Pattern::Below(String::new())])? {
        for dep in describe(resolver, &target)?.0.deps {
            users.entry(dep).or_default().push(target.clone());
        }
    }
    Ok(users)
}

fn describe(resolver: &Resolver, target: &Declaration) -> Result<(Declared, Targets)> {
    let mut deps = Vec::new();
    let mut sources = BTreeSet::new();
    for reference in target.references() {
        match resolver.reference(reference, target)? {
            Resolved::Source(path) if path.is_empty() => _ = sources.insert(".".to_owned()),
            Resolved::Source(path) => _ = sources.insert(path),
            Resolved::Target(dep, _) => deps.push(dep),
        }
    }
    let declared = Declared {
        label: target.label.clone(),
        rule: target.schema.name().to_owned(),
        position: diagnostic::position(&target.place),
        deps: deps.iter().map(|dep| dep.label.clone()).collect(),
        sources,
    };
    Ok((declared, deps))
}
