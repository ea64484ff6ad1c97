//! The part of `ctx.actions` that makes toolchains for GPU software of their layers.

use hbuild_core::{EnvIf, Error, Op};
use hbuild_toolchains as toolchains;
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

use super::actions::Actions;
use super::{Dict, List};
use crate::diagnostic::raise;
use crate::session::Scope;
use crate::values::Artifact;

/// What the `env_if` of `ctx.actions.run` has for a file: the other fields of [`EnvIf`], in order.
pub type EnvIfParts = (Dict<String>, Dict<List<String>>, NoneOr<(String, String)>);

pub fn env_if((file, (env, paths, refusal)): (String, EnvIfParts)) -> EnvIf {
    EnvIf {
        file,
        env: env.entries.into_iter().collect(),
        paths: paths.entries.into_iter().map(|(name, folders)| (name, folders.items)).collect(),
        refusal: refusal.into_option(),
    }
}

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields a root filesystem made of these folders, with any ROCm in /opt/rocm and any CUDA in
    /// /usr/local/cuda.
    fn gpu_toolchain<'v>(
        #[starlark(this)] _this: &Actions,
        layers: List<&'v Artifact>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let layers = layers.items.iter().map(|layer| scope.layer(layer));
        let layers = layers.collect::<starlark::Result<_>>()?;
        scope.add(Op::Task(toolchains::gpu_toolchain(), layers))
    }

    /// Yields what `check`, an artifact of `check_gpus`, does if `toolchain` has `file`, and else an empty
    /// folder.
    fn if_holds(
        #[starlark(this)] _this: &Actions,
        toolchain: &Artifact,
        file: String,
        check: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let mut inputs = vec![scope.layer(toolchain)?];
        let task = match scope.session.analysis.borrow().graph.op(check.0) {
            Op::Task(check, own) => {
                inputs.extend(own);
                toolchains::if_holds(file, check.clone())
            }
            _ => return Err(raise(Error::input("`if_holds` takes an artifact of `check_gpus`"))),
        };
        scope.add(Op::Task(task, inputs))
    }

    /// Yields a Debian system whose compilers build for the glibc of conda's `packages`, which are at
    /// `prefix`.
    fn with_old_glibc(
        #[starlark(this)] _this: &Actions,
        system: &Artifact,
        packages: &Artifact,
        #[starlark(require = named)] prefix: String,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let task = toolchains::with_old_glibc(scope.session.options.architecture.clone(), prefix);
        scope.add(Op::Task(task, vec![system.0, packages.0]))
    }
}
