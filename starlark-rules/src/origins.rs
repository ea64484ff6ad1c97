//! Finds the commit that a source folder is from.

use std::path::Path;

use hbuild_core::tree::path;
use hbuild_core::{NodeId, Op, Result, text};
use hbuild_toolchains::{FetchedCommit, Request, Revision};

use crate::label::join;
use crate::session::Session;

/// Where in git a folder is.
pub struct Origin {
    pub revision: Revision,
    /// Its path in the repository, which is empty for the top.
    pub prefix: String,
}

/// That of what `node` yields: a fetched commit or a checkout, a folder in one, or one with patches.
pub fn origin(session: &Session, mut node: NodeId) -> Result<Option<Origin>> {
    let mut inside = String::new();
    let mut is_patched = false;
    let found = loop {
        let commit = session.commits.borrow().get(&node).cloned();
        if let Some(commit) = commit {
            break Some(Origin { revision: fetched(session, commit), prefix: inside });
        }
        let folder = session.folders.borrow().folder_of(node).map(str::to_owned);
        if let Some(folder) = folder {
            break in_workspace(session, &join(&folder, &inside))?;
        }
        let analysis = session.analysis.borrow();
        match analysis.graph.op(node) {
            Op::Select(folder, path) => {
                inside = join(path, &inside);
                node = *folder;
            }
            Op::Task(task, inputs) if task.kind() == "patch" => {
                is_patched |= inputs.len() > 1;
                node = inputs[0];
            }
            Op::Source(source) => {
                let folder = join(&text::encode(&source.path), &inside);
                let owner = analysis.graph.label(node).to_string();
                drop(analysis);
                let mut overrides = session.options.overrides.iter();
                break match overrides.find(|(label, _)| label.to_string() == owner) {
                    Some((_, top)) => checkout(session, &owner, &text::encode(top))?
                        .map(|revision| Origin { revision, prefix: folder }),
                    None => in_workspace(session, &folder)?,
                };
            }
            _ => break None,
        }
    };
    Ok(found.map(|it| if is_patched { Origin { revision: it.revision.dirty(), ..it } } else { it }))
}

fn fetched(session: &Session, commit: FetchedCommit) -> Revision {
    let revision = commit.revision(&session.lock);
    let mut analysis = session.analysis.borrow_mut();
    if !analysis.commits.contains(&commit) {
        // The requests of the running rule stay last.
        analysis.requests.insert(0, (commit.label.clone(), Request::Git(None)));
        analysis.commits.push(commit);
    }
    revision
}

/// A repository above the workspace's root differs from clone to clone, and does not count.
fn in_workspace(session: &Session, folder: &str) -> Result<Option<Origin>> {
    for top in Path::new(folder).ancestors().filter_map(Path::to_str) {
        if let Some(revision) = checkout(session, top, top)? {
            let prefix = path::components(&folder[top.len()..]).collect::<Vec<_>>().join("/");
            return Ok(Some(Origin { revision, prefix }));
        }
    }
    Ok(None)
}

/// The revision of the checkout in the folder `top`, which provenance knows as `name`.
fn checkout(session: &Session, name: &str, top: &str) -> Result<Option<Revision>> {
    let known = session.checkouts.borrow().get(top).cloned();
    let revision = match (&session.options.revisions, known) {
        (Some(recorded), _) => recorded.get(name).cloned(),
        (None, Some(known)) => known,
        (None, None) => session.workspace.working_copy(top).map_or(Ok(None), |it| it.revision())?,
    };
    session.checkouts.borrow_mut().insert(top.to_owned(), revision.clone());
    let revisions = &mut session.analysis.borrow_mut().revisions;
    revisions.extend(revision.clone().map(|revision| (name.to_owned(), revision)));
    Ok(revision)
}
