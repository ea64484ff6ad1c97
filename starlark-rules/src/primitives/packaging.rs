//! The part of `ctx.actions` that packs an output, or checks that it has what was asked for.

use std::sync::Arc;

use hbuild_core::action::BEHAVIOUR_VERSION;
use hbuild_core::{Error, NodeId, Op, Task};
use starlark::collections::SmallMap;
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

use super::actions::Actions;
use super::fetching::parts_of;
use super::{Dict, List};
use crate::diagnostic::{Raised, with_choices};
use crate::package::{Checked, Format, Gpus, Libraries, Metadata, PACKAGES, WARNINGS};
use crate::session::Scope;
use crate::values::Artifact;

/// Adds a `package` task. Yields its folder of packages, once its warnings are shown.
fn add_package(
    scope: &Scope,
    task: Arc<dyn Task>,
    inputs: Vec<NodeId>,
) -> starlark::Result<Artifact> {
    let result = scope.add(Op::Task(task, inputs))?;
    let part = |name: &str| scope.add(Op::Select(result.0, name.to_owned()));
    let parts = [part(PACKAGES)?, scope.add(Op::Warn(part(WARNINGS)?.0))?];
    scope.add(Op::Merge(parts.map(|part| ("/".to_owned(), part.0)).into()))
}

/// Adds the task that indexes the libraries of all Debian packages that `artifacts` rest on. Where
/// two packages have one library, that of the earlier artifact wins.
fn add_library_owners(scope: &Scope, artifacts: &[&Artifact]) -> starlark::Result<NodeId> {
    let mut nodes = Vec::new();
    let mut tasks = Vec::new();
    let analysis = scope.session.analysis.borrow();
    for node in artifacts.iter().flat_map(|artifact| analysis.graph.needed_by([artifact.0])) {
        if let Op::Task(task, _) = analysis.graph.op(node)
            && task.kind() == "apt"
            && !nodes.contains(&node)
        {
            nodes.push(node);
            tasks.push(task.clone());
        }
    }
    drop(analysis);
    Ok(scope.add(Op::Task(scope.session.packager.library_owners(tasks), nodes))?.0)
}

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields a folder with one package of `folder`, which stands for `/`.
    fn package<'v>(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        #[starlark(require = named)] format: &str,
        #[starlark(require = named)] package_name: String,
        #[starlark(require = named)] version: String,
        #[starlark(require = named, default = "")] description: &str,
        #[starlark(require = named, default = "")] license: &str,
        #[starlark(require = named, default = "")] url: &str,
        #[starlark(require = named, default = "")] maintainer: &str,
        #[starlark(require = named, default = List::default())] depends: List<String>,
        #[starlark(require = named, default = List::default())] provides: List<String>,
        #[starlark(require = named, default = List::default())] conflicts: List<String>,
        #[starlark(require = named, default = List::default())] gpus: List<String>,
        #[starlark(require = named, default = List::default())] gpus_if_any: List<String>,
        #[starlark(require = named, default = List::default())] gpu_exempt: List<String>,
        #[starlark(require = named, default = List::default())] calls: List<&'v Artifact>,
        #[starlark(require = named, default = NoneOr::None)] base: NoneOr<&'v Artifact>,
        #[starlark(require = named, default = List::default())] entrypoint: List<String>,
        #[starlark(require = named, default = Dict::default())] env: Dict<String>,
        #[starlark(require = named, default = "")] glibc: &str,
        #[starlark(require = named, default = List::default())] external_libraries: List<String>,
        #[starlark(require = named, default = List::default())] derive_from: List<&'v Artifact>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let about = |name: &str, error: Error| Raised::InCall(error, Some(name.to_owned()));
        let Some((_, format)) = Format::ALL.into_iter().find(|(name, _)| *name == format) else {
            let error = Error::input(format!("{format:?} is no format of packages"));
            let names = Format::ALL.into_iter().map(|(name, _)| name);
            return Err(about("format", with_choices(error, format, "the formats", names)).into());
        };
        let base = base.into_option().map(|tree| Scope::of(eval)?.layer(tree)).transpose()?;
        for (name, is_given) in [
            ("base", base.is_some()),
            ("entrypoint", !entrypoint.items.is_empty()),
            ("env", !env.entries.is_empty()),
        ] {
            if is_given && format != Format::Oci {
                let error = Error::input(format!("only an image has `{name}`"));
                return Err(about(name, error.with_hint("remove it, or use the format oci")).into());
            }
        }
        let scope = Scope::of(eval)?;
        let behaviour = scope.session.options.behaviour.unwrap_or(BEHAVIOUR_VERSION);
        // `verify --against` rebuilds a package of 0.1.0, which derived nothing, with today's rules.
        let derive = !derive_from.items.is_empty() && behaviour > 1;
        let libraries =
            Libraries::new(glibc, external_libraries.items, derive).map_err(Raised::from)?;
        let metadata = Metadata {
            format,
            name: package_name,
            version,
            architecture: scope.session.options.architecture.clone(),
            description: description.to_owned(),
            license: license.to_owned(),
            url: url.to_owned(),
            maintainer: maintainer.to_owned(),
            depends: depends.items,
            provides: provides.items,
            conflicts: conflicts.items,
            entrypoint: entrypoint.items,
            env: env.entries.into_iter().collect(),
            libraries,
            behaviour,
        };
        let gpus =
            Gpus { required: gpus.items, if_any: gpus_if_any.items, exempt: gpu_exempt.items };
        metadata.check().and_then(|()| gpus.check()).map_err(Raised::from)?;
        let calls = calls.items.iter().map(|file| file.0);
        let owners = (derive && format == Format::Deb)
            .then(|| add_library_owners(scope, &derive_from.items))
            .transpose()?;
        let inputs = [folder.0].into_iter().chain(base.or(owners)).chain(calls).collect();
        add_package(scope, scope.session.packager.package(metadata, gpus), inputs)
    }

    /// Yields a folder with a Python wheel of `folder`, an unpacked one, under the tag that its
    /// binaries allow.
    fn wheel<'v>(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        #[starlark(require = named, default = "")] glibc: &str,
        #[starlark(require = named, default = List::default())] external_libraries: List<String>,
        #[starlark(require = named, default = List::default())] gpus: List<String>,
        #[starlark(require = named, default = List::default())] gpus_if_any: List<String>,
        #[starlark(require = named, default = List::default())] gpu_exempt: List<String>,
        #[starlark(require = named, default = List::default())] calls: List<&'v Artifact>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let libraries =
            Libraries::new(glibc, external_libraries.items, false).map_err(Raised::from)?;
        let gpus =
            Gpus { required: gpus.items, if_any: gpus_if_any.items, exempt: gpu_exempt.items };
        gpus.check().map_err(Raised::from)?;
        let scope = Scope::of(eval)?;
        let architecture = scope.session.options.architecture.clone();
        let inputs = [folder].into_iter().chain(calls.items).map(|input| input.0).collect();
        add_package(scope, scope.session.packager.wheel(architecture, libraries, gpus), inputs)
    }

    /// The variables of each command whose output is part of `folder`.
    fn environments(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Vec<SmallMap<String, String>>> {
        let graph = &Scope::of(eval)?.session.analysis.borrow().graph;
        let env = |part| match graph.op(part) {
            Op::Run(run) => Some(run.env.clone().into_iter().collect()),
            _ => None,
        };
        Ok(parts_of(graph, folder.0, "patch", ..1).into_iter().filter_map(env).collect())
    }

    /// Yields an empty folder if `folder` has code for these GPU targets, and else an error.
    fn check_gpus<'v>(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        #[starlark(require = named, default = List::default())] gpus: List<String>,
        #[starlark(require = named, default = List::default())] gpus_if_any: List<String>,
        #[starlark(require = named, default = List::default())] gpu_exempt: List<String>,
        #[starlark(require = named, default = List::default())] calls: List<&'v Artifact>,
        #[starlark(require = named, default = false)] packages: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let gpus =
            Gpus { required: gpus.items, if_any: gpus_if_any.items, exempt: gpu_exempt.items };
        let checked = if packages { Checked::Packages } else { Checked::Output };
        gpus.check().map_err(Raised::from)?;
        let scope = Scope::of(eval)?;
        let inputs = [folder].into_iter().chain(calls.items).map(|input| input.0).collect();
        scope.add(Op::Task(scope.session.packager.gpu_check(gpus, checked), inputs))
    }

    /// Yields an empty folder. Each build that needs it shows the lines of `file` as warnings, in its summary.
    fn warn(
        #[starlark(this)] _this: &Actions,
        file: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Warn(file.0))
    }
}
