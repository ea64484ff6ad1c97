//! Finds what patterns and labels name, and says what was likely meant when they name nothing.

use std::collections::BTreeMap;
use std::rc::Rc;

use hbuild_core::{Error, Result, suggest};

use crate::diagnostic::{self, with_choices};
use crate::label::join;
use crate::loader::Loader;
use crate::session::Declarations;
use crate::values::{Declaration, Reference};
use crate::workspace::{self, BUILD_FILE, OUTPUTS, Workspace};
use crate::{Label, Pattern};

/// What a reference names.
pub enum Resolved {
    /// A file, symlink or folder, by its path in the workspace.
    Source(String),
    /// A path in a target's output. It is empty for the whole output.
    Target(Rc<Declaration>, String),
}

pub struct Resolver<'a> {
    pub loader: &'a Loader,
    pub workspace: &'a Workspace,
}

impl Resolver<'_> {
    /// The targets that `patterns` match, sorted.
    pub fn patterns(&self, patterns: &[Pattern]) -> Result<Vec<Rc<Declaration>>> {
        let mut targets = Vec::new();
        for pattern in patterns {
            match pattern {
                Pattern::Target(label) => targets.push(self.target(label)?),
                Pattern::Package(package) => {
                    let all = self.package(package)?;
                    match all.get("all") {
                        Some(target) => targets.push(target.clone()),
                        None => targets.extend(all.values().cloned()),
                    }
                }
                Pattern::Below(folder) if !self.workspace.is_folder(folder) => {
                    return Err(self.workspace.missing(folder));
                }
                Pattern::Below(folder) => {
                    for package in self.workspace.packages_below(folder)? {
                        targets.extend(self.package(&package)?.values().cloned());
                    }
                }
            }
        }
        targets.sort_by(|a, b| a.label.cmp(&b.label));
        targets.dedup_by(|a, b| a.label == b.label);
        Ok(targets)
    }

    pub fn target(&self, label: &Label) -> Result<Rc<Declaration>> {
        let package = self.package(label.package())?;
        package.get(label.name()).cloned().ok_or_else(|| self.unknown_target(label, &package))
    }

    /// What an attribute of `user` names.
    pub fn reference(&self, reference: &Reference, user: &Declaration) -> Result<Resolved> {
        let misnamed =
            |error| diagnostic::at(error, &diagnostic::literal_in(&user.place, &reference.text));
        let Some(label) = &reference.label else {
            if self.workspace.exists(&reference.path) {
                return Ok(Resolved::Source(reference.path.clone()));
            }
            let error = self.workspace.missing(&reference.path);
            let is_target = self.package(user.label.package())?.contains_key(&reference.text);
            return Err(misnamed(if is_target {
                error.with_hint(format!("for the target, write `:{}`", reference.text))
            } else if reference.text.contains('*') {
                error.with_hint(format!("for all that match, write `glob([{:?}])`", reference.text))
            } else {
                error
            }));
        };
        let package = self.loader.package(label.package())?;
        let name = label.name();
        let cuts = std::iter::once(name.len()).chain(name.rmatch_indices('/').map(|(at, _)| at));
        let mut targets =
            cuts.filter_map(|at| Some((package.as_ref()?.get(&name[..at])?, &name[at..])));
        // A target that shares a folder's name can still use the files in that folder.
        if let Some((target, inside)) =
            targets.find(|(target, inside)| inside.is_empty() || target.label != user.label)
        {
            return Ok(Resolved::Target(target.clone(), inside.trim_start_matches('/').to_owned()));
        }
        if self.workspace.exists(&reference.path) {
            return workspace::locate("", &reference.path).map(Resolved::Source).map_err(misnamed);
        }
        Err(misnamed(match package {
            Some(package) => self.unknown_target(label, &package),
            None => self.unknown_package(label.package()),
        }))
    }

    fn package(&self, package: &str) -> Result<Rc<Declarations>> {
        self.loader.package(package)?.ok_or_else(|| self.unknown_package(package))
    }

    fn unknown_package(&self, package: &str) -> Error {
        let file = join(package, BUILD_FILE);
        let error =
            Error::input(format!("there is no package `//{package}`: `{file}` does not exist"));
        match self.workspace.similar(package).filter(|similar| self.workspace.is_package(similar)) {
            Some(similar) => error.with_hint(format!("did you mean `//{similar}`?")),
            None => {
                let packages = self.workspace.packages_below("").unwrap_or_default();
                let labels: Vec<_> =
                    packages.iter().map(|package| format!("//{package}")).collect();
                let labels = labels.iter().map(String::as_str);
                with_choices(error, &format!("//{package}"), "the packages", labels)
            }
        }
    }

    fn unknown_target(&self, label: &Label, package: &Declarations) -> Error {
        let file = join(label.package(), BUILD_FILE);
        let error = Error::input(format!("there is no target `{label}` in {file}"));
        if let Some(similar) = suggest(label.name(), package.keys().map(String::as_str)) {
            return error.with_hint(format!("did you mean `//{}:{similar}`?", label.package()));
        }
        let folder = label.path();
        if self.workspace.is_package(&folder) {
            return error
                .with_hint(format!("for the targets of that package, write `//{folder}:all`"));
        }
        let has_it = |other: &String| matches!(self.loader.package(other), Ok(Some(it)) if it.contains_key(label.name()));
        let packages = self.workspace.packages_below("").unwrap_or_default();
        if let Some(other) = packages.into_iter().find(has_it) {
            return error.with_hint(format!("did you mean `//{other}:{}`?", label.name()));
        }
        with_choices(error, label.name(), "its targets", package.keys().map(String::as_str))
    }
}

/// Refuses targets that are needed side by side if one's output would lie in another's.
pub fn check_overlap<'a>(targets: impl Iterator<Item = &'a Declaration>) -> Result<()> {
    let mut by_path = BTreeMap::new();
    let overlap = |a: &Declaration, b: &Declaration| {
        let at = format!("{OUTPUTS}/{}", a.label.path());
        let message = format!("the outputs of `{}` and `{}` overlap at {at}", a.label, b.label);
        Err(diagnostic::at(Error::input(message).with_hint("rename one of them"), &a.place))
    };
    for target in targets {
        if let Some(other) =
            by_path.insert(target.label.path(), target).filter(|other| other.label != target.label)
        {
            return overlap(target, other);
        }
    }
    for (path, target) in &by_path {
        if let Some(outer) = path.match_indices('/').find_map(|(at, _)| by_path.get(&path[..at])) {
            return overlap(outer, target);
        }
    }
    Ok(())
}
