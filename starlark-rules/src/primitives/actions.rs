//! `ctx`, the argument of a rule's implementation, and the basic methods of `ctx.actions`.
//!
//! Each call adds a node to the graph and returns its artifact. Nothing runs here.
//! A node is only ever evaluated if a requested output needs it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use allocative::Allocative;
use either::Either;
use hbuild_core::tree::path;
use hbuild_core::{Error, NodeId, Offload, Op, Run};
use starlark::any::ProvidesStaticType;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::eval::Evaluator;
use starlark::values::none::NoneOr;
use starlark::values::{FrozenValue, NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{methods_static, starlark_module, starlark_simple_value};

use super::{Dict, List, arch, fetching, input_error, layers, packaging, projects};
use crate::Label;
use crate::diagnostic::{Raised, raise};
use crate::folders::Request;
use crate::session::Scope;
use crate::unbuildable::Unbuildable;
use crate::values::{Artifact, Target};

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct Context {
    pub label: Label,
    pub attr: FrozenValue,
}

starlark_simple_value!(Context);
methods_static!(CONTEXT = context_members);

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<context of {}>", self.label)
    }
}

#[starlark_value(type = "Context")]
impl<'v> StarlarkValue<'v> for Context {
    fn get_methods() -> Option<&'static Methods> {
        Some(CONTEXT.methods())
    }
}

#[starlark_module]
fn context_members(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn name(this: &Context) -> starlark::Result<String> {
        Ok(this.label.name().to_owned())
    }

    #[starlark(attribute)]
    fn package(this: &Context) -> starlark::Result<String> {
        Ok(this.label.package().to_owned())
    }

    #[starlark(attribute)]
    fn label(this: &Context) -> starlark::Result<String> {
        Ok(this.label.to_string())
    }

    #[starlark(attribute)]
    fn attr<'v>(this: &Context) -> starlark::Result<Value<'v>> {
        Ok(this.attr.to_value())
    }

    #[starlark(attribute)]
    fn actions(this: &Context) -> starlark::Result<Actions> {
        let _ = this;
        Ok(Actions)
    }
}

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct Actions;

starlark_simple_value!(Actions);
methods_static!(
    METHODS = |builder| {
        methods(builder);
        fetching::methods(builder);
        layers::methods(builder);
        arch::methods(builder);
        packaging::methods(builder);
        projects::methods(builder);
    }
);

impl fmt::Display for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<actions>")
    }
}

#[starlark_value(type = "Actions")]
impl<'v> StarlarkValue<'v> for Actions {
    fn get_methods() -> Option<&'static Methods> {
        Some(METHODS.methods())
    }
}

/// Something to put in a tree: a target at its usual place, or an artifact at a path.
type Placed<'v> = Either<&'v Target, (String, &'v Artifact)>;

fn placements(parts: List<Placed>) -> Vec<(String, NodeId)> {
    let place = |part: Placed| match part {
        Either::Left(target) => (target.path.clone(), target.output.0),
        Either::Right((path, artifact)) => (path, artifact.0),
    };
    parts.items.into_iter().map(place).collect()
}

#[starlark_module]
fn methods(builder: &mut MethodsBuilder) {
    /// Runs a command in the sandbox, and yields the folder `output`.
    fn run<'v>(
        #[starlark(this)] _this: &Actions,
        args: List<String>,
        #[starlark(require = named, default = NoneOr::None)] toolchain: NoneOr<&'v Artifact>,
        #[starlark(require = named, default = List::default())] inputs: List<Placed<'v>>,
        #[starlark(require = named, default = Dict::default())] env: Dict<String>,
        #[starlark(require = named, default = Dict::default())] env_if: Dict<layers::EnvIfParts>,
        #[starlark(require = named, default = "/build/out")] output: &str,
        #[starlark(require = named, default = "/build")] cwd: &str,
        #[starlark(require = named, default = List::default())] writable: List<String>,
        #[starlark(require = named, default = Dict::default())] wrappers: Dict<String>,
        #[starlark(require = named, default = 0)] timeout: i32,
        #[starlark(require = named, default = NoneOr::None)] namespace: NoneOr<String>,
        #[starlark(require = named, default = false)] probes: bool,
        #[starlark(require = named, default = false)] force_gpus: bool,
        #[starlark(require = named, default = List::default())] cache_programs: List<String>,
        #[starlark(require = named, default = false)] jobserver: bool,
        #[starlark(require = named, default = List::default())] copies: List<(String, String)>,
        #[starlark(require = named, default = "run")] kind: &str,
        #[starlark(require = named, default = "")] subject: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        if args.items.is_empty() {
            return Err(raise(Error::input("an action needs a program to run")));
        }
        let seconds = u64::try_from(timeout).map_err(|_| {
            let error =
                Error::input("`timeout` is negative").with_hint("give seconds, or 0 for no limit");
            Raised::InCall(error, Some("timeout".to_owned()))
        })?;
        if let Some(name) = cache_programs.items.iter().find(|name| !path::is_name(name)) {
            let error = Error::input(format!("{name:?} is not the name of a program"))
                .with_hint("give its file name without a folder, such as \"gen.py\"");
            return Err(Raised::InCall(error, Some("cache_programs".to_owned())).into());
        }
        let toolchain =
            toolchain.into_option().map(|tree| Scope::of(eval)?.layer(tree)).transpose()?;
        Scope::of(eval)?.add(Op::Run(Box::new(Run {
            kind: kind.to_owned(),
            subject: subject.to_owned(),
            args: args.items,
            env: env.entries.into_iter().collect(),
            env_if: env_if.entries.into_iter().map(layers::env_if).collect(),
            cwd: cwd.to_owned(),
            toolchain,
            inputs: placements(inputs),
            shadows_toolchain: false,
            wrappers: wrappers.entries.into_iter().collect(),
            writable: writable.items,
            output: output.to_owned(),
            timeout: (seconds > 0).then(|| Duration::from_secs(seconds)),
            offload: toolchain.and(namespace.into_option()).map(|namespace| Offload {
                namespace,
                probes,
                force_gpus,
                cache_programs: cache_programs.items,
                in_place: false,
            }),
            jobserver,
            copies: copies.items,
        })))
    }

    /// Yields a text file on the GPU targets that the compiler calls of a command built for.
    fn device_calls(
        #[starlark(this)] _this: &Actions,
        command: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::DeviceCalls(command.0))
    }

    /// Yields a file.
    fn write(
        #[starlark(this)] _this: &Actions,
        content: String,
        #[starlark(require = named, default = false)] executable: bool,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Text { content, executable })
    }

    /// Yields a symlink.
    fn symlink(
        #[starlark(this)] _this: &Actions,
        target: String,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        if target.is_empty() || target.contains('\0') {
            return Err(raise(Error::input(format!("a symlink cannot lead to {target:?}"))));
        }
        Scope::of(eval)?.add(Op::Symlink(target))
    }

    /// Yields a folder that holds each part at its path.
    fn merge<'v>(
        #[starlark(this)] _this: &Actions,
        parts: List<Placed<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Merge(placements(parts)))
    }

    /// Yields what is at a path in a folder.
    fn select(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        path: String,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Select(folder.0, path))
    }

    /// Yields a folder whose files and folders have the modes of the same paths in `model`.
    fn copy_modes(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        model: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::CopyModes([folder.0, model.0]))
    }

    /// Yields a source folder without what matches one of the patterns, which is never read.
    fn without(
        #[starlark(this)] _this: &Actions,
        folder: &Target,
        patterns: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        if folder.label.starts_with("//") || !folder.is_folder {
            let error = Error::input(format!("`{folder}` is not a folder of the workspace"));
            return Err(raise(error.with_hint("the package's own folder is \".\"")));
        }
        Scope::of(eval)?
            .add_folder(Request { folder: folder.label.clone(), exclude: patterns.items })
    }

    /// Yields an error: for a target that can be analysed and locked, but not built with these options.
    fn fail(
        #[starlark(this)] _this: &Actions,
        message: String,
        #[starlark(require = named, default = "")] hint: &str,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let error = input_error(message, hint);
        let task = Unbuildable { kind: "check", subject: String::new(), error };
        Scope::of(eval)?.add(Op::Task(Arc::new(task), Vec::new()))
    }
}
