//! The part of `ctx.actions` for Arch Linux's repositories and recipes.

use hbuild_core::{Error, Op};
use hbuild_toolchains::{self as toolchains, PacmanRequest, PkgbuildRequest, Request};
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::UnpackDictEntries;

use super::actions::Actions;
use super::fetching::ask_lock;
use super::{Artifact, List, Target};
use crate::Pkgbuild;
use crate::diagnostic::raise;
use crate::session::Scope;

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields these packages and all that they need, as the lock pins them for this target.
    fn pacman(
        #[starlark(this)] _this: &Actions,
        repositories: UnpackDictEntries<String, String>,
        packages: List<String>,
        #[starlark(require = named, default = List::default())] exclude: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let (session, label) = (&scope.session, scope.target()?.to_string());
        let request = PacmanRequest {
            architecture: session.options.architecture.clone(),
            repositories: repositories.entries,
            packages: packages.items,
            exclude: exclude.items,
        };
        let task =
            toolchains::pacman_packages(&session.fetcher, &session.lock, &label, request.clone());
        ask_lock(scope, "pacman", Request::Pacman(request))?;
        scope.add(Op::Task(task.map_err(raise)?, Vec::new()))
    }

    /// Yields the sources that the file `SRCINFO` in a folder lists, as the lock pins them for this target.
    fn pkgbuild_sources(
        #[starlark(this)] _this: &Actions,
        described: &Artifact,
        #[starlark(require = named)] mirrors: UnpackDictEntries<String, String>,
        #[starlark(require = named)] provides: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let (session, label) = (&scope.session, scope.target()?.clone());
        let request = PkgbuildRequest::new(session.options.architecture.clone(), mirrors.entries);
        let task = toolchains::pkgbuild_sources(
            &session.fetcher,
            &session.lock,
            &label.to_string(),
            request.clone(),
        );
        ask_lock(scope, "pkgbuild_sources", Request::Pkgbuild(request.clone()))?;
        let recipe = Pkgbuild { label, described: described.0, request, provides: provides.items };
        session.analysis.borrow_mut().pkgbuilds.push(recipe);
        scope.add(Op::Task(task, vec![described.0]))
    }

    /// The text of a source file, without a byte-order mark and with Unix line ends.
    fn read(
        #[starlark(this)] _this: &Actions,
        file: &Target,
        eval: &mut Evaluator,
    ) -> starlark::Result<String> {
        if file.label.starts_with("//") {
            let error =
                Error::input(format!("`{file}` is an output, which is not there to be read yet"));
            return Err(raise(error.with_hint("name a file in the workspace")));
        }
        Scope::of(eval)?.session.workspace.read_text(&file.label).map_err(raise)
    }
}
