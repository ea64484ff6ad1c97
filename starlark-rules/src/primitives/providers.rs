//! The constructors of the built-in providers.
//!
//! `TestInfo`, `DevelopInfo` and `RunInfo` take an artifact of `ctx.actions.run`, and keep only its command. The
//! artifact itself is built only if an output needs it, so building a target never runs its test.

use hbuild_core::{Develop, Error, Op, Run, Test, Vendor};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

use super::List;
use crate::Program;
use crate::diagnostic::{Raised, raise};
use crate::package::Identity;
use crate::session::Scope;
use crate::values::{Artifact, DefaultInfo, DevelopInfo, ReleaseInfo, RunInfo, TestInfo};

fn command_of(artifact: &Artifact, eval: &mut Evaluator) -> starlark::Result<Run> {
    match Scope::of(eval)?.session.analysis.borrow().graph.op(artifact.0) {
        Op::Run(run) => Ok(Run::clone(run)),
        _ => Err(raise(Error::input("`command` must be what `ctx.actions.run` returned"))),
    }
}

#[allow(non_snake_case)]
#[starlark_module]
pub fn register(builder: &mut GlobalsBuilder) {
    #[starlark(as_type = TestInfo)]
    fn TestInfo<'v>(
        command: &Artifact,
        #[starlark(require = named, default = "")] gpu: &str,
        #[starlark(require = named, default = List::default())] after: List<&'v Artifact>,
        #[starlark(require = named, default = NoneOr::None)] skip_status: NoneOr<i32>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<TestInfo> {
        let wrong = |name: &str, message: &str| {
            let error = Error::input(format!("`{name}` must be {message}"));
            Raised::InCall(error, Some(name.to_owned()))
        };
        let gpu = match gpu {
            "" => None,
            "amd" => Some(Vendor::Amd),
            "nvidia" => Some(Vendor::Nvidia),
            _ => return Err(wrong("gpu", r#""amd", "nvidia" or """#).into()),
        };
        let skip_status = match skip_status.into_option() {
            None => None,
            Some(status @ 1..=255) => Some(status as u8),
            Some(_) => return Err(wrong("skip_status", "from 1 to 255").into()),
        };
        let after = after.items.iter().map(|artifact| artifact.0).collect();
        Ok(TestInfo(Test { run: command_of(command, eval)?, gpu, after, skip_status }))
    }

    #[starlark(as_type = DevelopInfo)]
    fn DevelopInfo<'v>(
        command: &Artifact,
        #[starlark(require = named, default = List::default())] enter: List<String>,
        #[starlark(require = named, default = List::default())] setup: List<&'v Artifact>,
        #[starlark(require = named, default = List::default())] fixed: List<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<DevelopInfo> {
        let setup = setup.items.iter().map(|step| command_of(step, eval));
        let setup = setup.collect::<starlark::Result<_>>()?;
        let command = Run { args: enter.items, ..command_of(command, eval)? };
        Ok(DevelopInfo(Develop { command, setup, fixed: fixed.items }))
    }

    #[starlark(as_type = RunInfo)]
    fn RunInfo(
        command: &Artifact,
        #[starlark(require = named, default = false)] guess: bool,
        eval: &mut Evaluator,
    ) -> starlark::Result<RunInfo> {
        // A project may well have a program or a library that its toolchain has too.
        let run = Run { shadows_toolchain: true, ..command_of(command, eval)? };
        Ok(RunInfo(Program { run, is_guess: guess }))
    }

    #[starlark(as_type = DefaultInfo)]
    fn DefaultInfo(output: &Artifact) -> starlark::Result<DefaultInfo> {
        Ok(DefaultInfo(*output))
    }

    #[starlark(as_type = ReleaseInfo)]
    fn ReleaseInfo(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] version: String,
        #[starlark(require = named, default = "")] license: &str,
    ) -> starlark::Result<ReleaseInfo> {
        Ok(ReleaseInfo(Identity { name, version, license: license.to_owned() }))
    }
}
