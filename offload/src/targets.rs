//! The GPU targets of a call of Clang. One that names none builds for the requested ones, and never
//! for Clang's own default, which is a GPU that nobody asked for.

use std::collections::BTreeSet;

use hbuild_core::nested::{Caller, Title};

use crate::call::Language;
use crate::nvcc_call::NvccCall;
use crate::probes;

/// The variable in which the rules give `--gfx`, with commas between the targets.
pub const DEFAULT_GFX: &str = "HBUILD_GFX";
/// The variable in which they give `--sm`, as nvcc's arguments.
const DEFAULT_SM: &str = "HBUILD_NVCC_TARGETS";
const ADDING: [&str; 3] = ["--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target="];
const REMOVING: [&str; 2] = ["--no-offload-arch=", "--no-cuda-gpu-arch="];

/// CMake compiles this file to identify the compiler. It takes the target of that call as its default,
/// and passes it to later calls. With no `--gfx`, that call gets [`NO_TARGET`], which ROCm cannot run,
/// so that the later calls can be recognized and refused.
const IDENTIFICATION: &str = "CMakeHIPCompilerId.hip";
const NO_TARGET: &str = "gfx600";

/// Whether `arg` only says which targets to build for.
pub fn is_option(arg: &str) -> bool {
    ADDING.iter().chain(&REMOVING).any(|option| arg.starts_with(option))
}

/// The targets that `args` name, sorted.
pub fn named(args: &[String]) -> Vec<String> {
    let mut targets = BTreeSet::new();
    for arg in args {
        let list = |options: &[&str]| {
            let value = options.iter().find_map(|option| arg.strip_prefix(option));
            value.into_iter().flat_map(|list| list.split(','))
        };
        targets.extend(list(&ADDING));
        for removed in list(&REMOVING) {
            targets.retain(|target| removed != "all" && *target != removed);
        }
    }
    targets.into_iter().map(str::to_owned).collect()
}

/// Whether `args` leave the choice of a GPU to Clang.
pub fn are_left_open(args: &[String]) -> bool {
    // These name a kind of device that has no default processor, such as SPIR-V.
    let names_a_triple =
        |arg: &String| arg.starts_with("--offload=") || arg.starts_with("--offload-targets=");
    named(args).is_empty() && !args.iter().any(names_a_triple)
}

/// The arguments by which nvcc builds for `--sm`.
pub fn nvcc_flags(caller: &Caller) -> Vec<String> {
    let flags = caller.action_variable(DEFAULT_SM).unwrap_or_default();
    flags.split_whitespace().map(str::to_owned).collect()
}

/// `--gfx` or `--sm`, as Clang spells them.
pub fn requested(caller: &Caller, language: Language) -> Vec<String> {
    match (language, caller.action_variable(DEFAULT_GFX)) {
        (Language::Cuda, _) => NvccCall(nvcc_flags(caller)).targets(),
        (Language::Hip, Some(list)) => list.split(',').map(str::to_owned).collect(),
        (Language::Hip, None) => Vec::new(),
    }
}

/// The targets for the call `title` in `language`, which names none.
pub fn defaults(caller: &Caller, language: Language, title: &Title) -> Vec<String> {
    let requested = requested(caller, language);
    match requested.is_empty() && title.subject == IDENTIFICATION {
        true => vec![NO_TARGET.to_owned()],
        false => requested,
    }
}

/// The error for the call `title` that makes device code for `targets`, if nobody has chosen those.
/// A trial compile only asks a question, so any target will do.
pub fn refusal(
    caller: &Caller,
    language: Language,
    title: &Title,
    targets: &[String],
) -> Option<String> {
    let is_from_cmake = targets == [NO_TARGET] && caller.action_variable(DEFAULT_GFX).is_none();
    let flag = match language {
        Language::Hip => "--gfx gfx90a",
        Language::Cuda => "--sm 90",
    };
    (!probes::needs_no_gpu_target(&caller.cwd, title) && (targets.is_empty() || is_from_cmake)).then(|| {
        let subject = &title.subject;
        format!("hbuild: error: no GPU target was chosen for `{subject}`: name yours, as in `hbuild {flag}`\n")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn later_options_add_and_remove_targets() {
        let named =
            |line: &str| super::named(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let line = "--offload-arch=gfx90a,gfx1030 --amdgpu-target=gfx908 --no-offload-arch=gfx90a";
        assert_eq!(named(line), ["gfx1030", "gfx908"]);
        assert_eq!(named("--offload-arch=gfx90a --no-offload-arch=all -c a.hip"), [""; 0]);
    }
}
