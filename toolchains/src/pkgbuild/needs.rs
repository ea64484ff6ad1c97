//! Stops a PKGBUILD that lacks a local source or a build dependency, before anything is compiled.
//!
//! configure would go on without a missing dependency, and give a package that lacks features.

use std::path::Path;

use hbuild_core::{Error, ErrorKind, Result, text};

use super::{PkgbuildRequest, Srcinfo};

/// The rule's attribute with this list, as a user would type it.
fn attribute(name: &str, words: &[&str]) -> String {
    format!("`{name} = {words:?}`")
}

/// What to add to the rule for the source `name`, which cannot be fetched.
pub fn remedy(name: &str) -> String {
    format!(
        "give the rule `mirrors = {{{name:?}: \"URL\"}}`, or \
         `replace_sources = {{{name:?}: \"FILE_OR_CHECKOUT\"}}`; or {} to do without",
        attribute("drop_sources", &[name])
    )
}

/// `error` with that remedy, if it says that the source `name` could not be fetched.
pub fn with_remedy(error: Error, name: &str) -> Error {
    if error.kind != ErrorKind::Host {
        return error;
    }
    let first = error.hint.as_ref().map(|hint| format!("{hint}\nor ")).unwrap_or_default();
    error.with_hint(first + &remedy(name))
}

/// Checks that the local sources `names` are in `folder`, which is the PKGBUILD's.
pub fn check_local_sources<'a>(
    folder: &Path,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let is_missing = |name: &&str| !folder.join(text::decode(name)).exists();
    let names = Vec::from_iter(names.into_iter().filter(is_missing));
    if names.is_empty() {
        return Ok(());
    }
    let (noun, verb, them) =
        if names.len() == 1 { ("source", "is", "it") } else { ("sources", "are", "them") };
    let message = format!("the {noun} {} {verb} not beside the PKGBUILD", names.join(", "));
    Err(Error::input(message).with_hint(format!(
"put {them} there, or give the rule `replace_sources = {{{:?}: \"FILE\"}}`; or {} to do without",
        names[0],
        attribute("drop_sources", &names))))
}

impl PkgbuildRequest {
    /// The local files that `info` names, and the rule does not give.
    pub(super) fn local_files<'a>(&self, info: &'a Srcinfo) -> Vec<&'a str> {
        let Some(given) = &self.given else { return Vec::new() };
        info.local_files().into_iter().filter(|name| !given.iter().any(|it| it == name)).collect()
    }

    /// Checks `info` against the rule, and against the `locked` local files.
    pub(super) fn check_needs(&self, info: &Srcinfo, locked: &[String]) -> Result<()> {
        let mut local = self.local_files(info).into_iter();
        if let Some(name) = local.find(|name| !locked.iter().any(|it| it == name)) {
            let message = format!("the source {name} is new since hbuild.lock was written");
            return Err(Error::input(message).with_hint("run `hbuild lock`"));
        }
        let Some(mapped) = &self.mapped else { return Ok(()) };
        let mut unmapped = Vec::from_iter(info.build_dependencies(self.runs_check));
        unmapped.retain(|name| !mapped.iter().any(|it| it == name));
        if unmapped.is_empty() {
            return Ok(());
        }
        let message = format!("the PKGBUILD needs {}, which nothing provides", unmapped.join(", "));
        Err(Error::input(message).with_hint(format!(
            "add a package to the toolchain or a target to `deps`, and the name to `mapped`; \
             or, to build without, give the rule {}",
            attribute("waived", &unmapped)
        )))
    }
}
