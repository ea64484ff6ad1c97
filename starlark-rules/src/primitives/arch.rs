//! The part of `ctx.actions` for Arch Linux's repositories and recipes.

use hbuild_core::tree::path;
use hbuild_core::{Error, Op};
use hbuild_toolchains::{self as toolchains, PacmanRequest, PkgbuildRequest, Request};
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

use super::actions::Actions;
use super::fetching::require_pins;
use super::{Dict, List};
use crate::diagnostic::raise;
use crate::label::join;
use crate::session::Scope;
use crate::values::{Artifact, Target};
use crate::{Pkgbuild, workspace};

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields these packages and all that they need, as the lock pins them for this target.
    fn pacman(
        #[starlark(this)] _this: &Actions,
        repositories: Dict<String>,
        packages: List<String>,
        #[starlark(require = named, default = List::default())] exclude: List<String>,
        #[starlark(require = named, default = "")] keyring: &str,
        #[starlark(require = named, default = List::default())] unsigned: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.to_string();
        let read = |path| session.workspace.read(&workspace::locate(scope.package(), path)?);
        let request = PacmanRequest {
            architecture: session.options.architecture.clone(),
            repositories: repositories.entries,
            packages: packages.items,
            exclude: exclude.items,
            keyring: (!keyring.is_empty()).then(|| read(keyring)).transpose().map_err(raise)?,
            unsigned: unsigned.items,
        };
        let task = toolchains::pacman_packages(&session.fetcher, &session.lock, &label, &request);
        require_pins(scope, "pacman", Request::Pacman(request))?;
        scope.add(Op::Task(task.map_err(raise)?, Vec::new()))
    }

    /// Yields the sources that the file `SRCINFO` in a folder lists, as the lock pins them for this target.
    /// It fails if the file lists a build dependency that is not `mapped`.
    fn pkgbuild_sources<'v>(
        #[starlark(this)] _this: &Actions,
        described: &Artifact,
        #[starlark(require = named)] mirrors: Dict<String>,
        #[starlark(require = named)] provides: List<String>,
        #[starlark(require = named)] recipe: Option<&'v Target>,
        #[starlark(require = named)] given: Option<List<String>>,
        #[starlark(require = named, default = NoneOr::None)] mapped: NoneOr<List<String>>,
        #[starlark(require = named, default = true)] check: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.clone();
        let request = PkgbuildRequest {
            architecture: session.options.architecture.clone(),
            mirrors: mirrors.entries.into_iter().collect(),
            given: given.map(|names| names.items),
            mapped: mapped.into_option().map(|names| names.items),
            runs_check: check,
            locked: None,
        };
        let name = label.to_string();
        let task = toolchains::pkgbuild_sources(&session.fetcher, &session.lock, &name, &request);
        require_pins(scope, "pkgbuild_sources", Request::Pkgbuild(request.clone()))?;
        let folder = recipe.map_or(label.package(), |file| path::split(&file.label).0).to_owned();
        let recipe =
            Pkgbuild { label, folder, described: described.0, request, provides: provides.items };
        session.analysis.borrow_mut().pkgbuilds.push(recipe);
        scope.add(Op::Task(task, vec![described.0]))
    }

    /// The files beside a PKGBUILD that the lock lists as its sources, but for those with these names.
    fn pkgbuild_files<'v>(
        #[starlark(this)] _this: &Actions,
        recipe: &'v Target,
        #[starlark(require = named)] but: List<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Vec<Target>> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.to_string();
        let mut files = Vec::new();
        for name in session.lock.local_sources(&label, &session.options.architecture) {
            let path = join(path::split(&recipe.label).0, name);
            // The recipe may no longer name one that has gone. If it does, makepkg says so.
            if path::is_name(name) && !but.items.contains(name) && session.workspace.exists(&path) {
                let path = workspace::locate("", &path).map_err(raise)?;
                let output = scope.add(Op::Source(session.workspace.source(&path)))?;
                files.push(Target::of_source(&session.workspace, &path, output));
            }
        }
        Ok(files)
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
