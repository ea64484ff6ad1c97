//! The part of `ctx.actions` that packs an output, or checks that it has what was asked for.

use hbuild_core::action::BEHAVIOUR_VERSION;
use hbuild_core::{Error, Op};
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

use super::actions::Actions;
use super::{Dict, List};
use crate::diagnostic::{Raised, with_choices};
use crate::package::{Checked, Format, Gpus, Metadata};
use crate::session::Scope;
use crate::values::Artifact;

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
            behaviour: scope.session.options.behaviour.unwrap_or(BEHAVIOUR_VERSION),
        };
        let gpus =
            Gpus { required: gpus.items, if_any: gpus_if_any.items, exempt: gpu_exempt.items };
        metadata.check().and_then(|()| gpus.check()).map_err(Raised::from)?;
        let calls = calls.items.iter().map(|file| file.0);
        let inputs = [folder.0].into_iter().chain(base).chain(calls).collect();
        scope.add(Op::Task(scope.session.packager.package(metadata, gpus), inputs))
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
