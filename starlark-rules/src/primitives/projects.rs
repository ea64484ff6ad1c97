//! The part of `ctx.actions` for what upstream projects ask of the world while they are configured.

use hbuild_core::Op;
use hbuild_toolchains::{CmakeDownloads, Request};
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::{NoneOr, NoneType};

use super::Dict;
use super::actions::Actions;
use super::fetching::require_pins;
use crate::Trial;
use crate::diagnostic::raise;
use crate::origins::{Origin, origin};
use crate::session::Scope;
use crate::values::Artifact;

fn downloads_of(scope: &Scope, mirrors: Dict<String>) -> starlark::Result<CmakeDownloads> {
    let mirrors = mirrors.entries.into_iter().collect();
    Ok(CmakeDownloads { label: scope.target()?.to_string(), mirrors })
}

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// The facts about the commit that a folder is from, and its path in the repository. `None` if it is from none.
    fn revision(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<NoneOr<(Vec<String>, String)>> {
        let found = origin(&Scope::of(eval)?.session, folder.0).map_err(raise)?;
        Ok(NoneOr::from_option(found.map(|Origin { revision, prefix }| (revision.0, prefix))))
    }

    /// Yields a folder with what the lock pins as the downloads of this target's CMake project.
    fn cmake_downloads(
        #[starlark(this)] _this: &Actions,
        mirrors: Dict<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        require_pins(scope, "cmake_downloads", Request::Cmake(None))?;
        let tasks = downloads_of(scope, mirrors)?.tasks(&session.fetcher, &session.lock);
        let mut parts = Vec::new();
        for (at, task) in tasks.map_err(raise)? {
            parts.push((at, scope.add(Op::Task(task, Vec::new()))?.0));
        }
        scope.add(Op::Merge(parts))
    }

    /// Offers `hbuild init` and `hbuild lock` a command that tries to configure `source`. With `mirrors`, as
    /// for `cmake_downloads`, the downloads that it asks for are pinned.
    fn offer_trial(
        #[starlark(this)] _this: &Actions,
        command: &Artifact,
        source: &Artifact,
        #[starlark(require = named, default = NoneOr::None)] mirrors: NoneOr<Dict<String>>,
        eval: &mut Evaluator,
    ) -> starlark::Result<NoneType> {
        let scope = Scope::of(eval)?;
        let downloads = mirrors.into_option().map(|it| downloads_of(scope, it)).transpose()?;
        let label = scope.target()?.clone();
        let trial = Trial { label, source: source.0, outcome: command.0, downloads };
        scope.session.analysis.borrow_mut().trials.push(trial);
        Ok(NoneType)
    }
}
