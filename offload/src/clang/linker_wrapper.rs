//! Splits `clang-linker-wrapper`, the one command in which the new offload driver links for all targets.
//!
//! The wrapper extracts device code from its inputs, has Clang link it for each target, and bundles the
//! images. For a host link it then wraps them in an object and runs the linker. Here a dry run extracts
//! the code and prints the commands, and each link becomes a job that sees only its own target's code.

use futures_util::future::try_join_all;
use hbuild_core::nested::{Finished, Job, Title};
use hbuild_core::tree::path;
use hbuild_core::{Entry, Result};

use super::Split;
use super::tool::{FixedNames, Tool, with_fixed_name};
use super::wrapper_plan::{NOWHERE, WrapperPlan};
use crate::steps::{self, Files, Outcome};
use crate::temporary::TEMPORARY;
use crate::whole::Whole;

/// Before this version of Clang the wrapper cannot stop at the fat binary, as the dry run needs. Up to
/// 19 it also generates the code of all targets in its own process.
const FIRST_TO_SPLIT: u32 = 21;
const FATBIN_ONLY: &str = "--emit-fatbin-only";
/// The stand-in for the device linker, which copies an image that has been linked already.
const STAND_IN: &str = "/tmp/hbuild-device-linker";
/// With these, the wrapper's calls of Clang run the stand-in. Clang takes `--ld-path` only for AMD's
/// GPUs, so it is told of one whatever the image is for.
const STAND_IN_OPTIONS: [&str; 5] =
    ["--target=amdgcn-amd-amdhsa", "-march=gfx900", "-mcpu=gfx900", "-nogpulib", "-w"];

/// Does the work of `wrapper`, which as one job is `whole`, with this major `version` of Clang.
pub async fn run(
    split: &Split<'_>,
    wrapper: &Tool,
    names: &FixedNames<'_>,
    mut whole: Job,
    version: u32,
) -> Result<Outcome> {
    let output = wrapper.values_of("-o").last().unwrap_or("a.out");
    let (plan, extracted) = match plan(split, wrapper, names, &whole, version).await? {
        Ok((plan, _)) if plan.links.is_empty() => return split.run(wrapper, names, whole).await,
        Ok(planned) => planned,
        Err(cause) => {
            let title = whole.title.clone();
            let outcome = split.run(wrapper, names, whole).await?;
            if split.call.has_device_work() && !matches!(outcome, Outcome::Unsplittable(_)) {
                cause.note(split.caller, &title);
            }
            return Ok(outcome);
        }
    };

    let links = plan.links.iter().map(|link| run_alone(split, &link.tool, &extracted, names));
    let mut parts = try_join_all(links).await?;
    let Ok(images) = steps::gather(&parts) else { return Ok(Outcome::Several(parts)) };
    if wrapper.has(FATBIN_ONLY) {
        // The wrapper would copy the bundler's output to its own.
        let bundler = &plan.bundlers[0];
        let args = bundler.args.iter().map(|arg| arg.replace(&bundler.outputs[0], output));
        let bundler = Tool { args: args.collect(), outputs: vec![output.to_owned()] };
        parts.push(run_alone(split, &bundler, &images, names).await?);
    } else {
        add_stand_in(split, &mut whole, &plan, &images).await?;
        parts.push(split.run(wrapper, names, whole).await?);
    }
    Ok(Outcome::Several(parts))
}

/// The wrapper's plan, and the device code that it has extracted.
async fn plan(
    split: &Split<'_>,
    wrapper: &Tool,
    names: &FixedNames<'_>,
    whole: &Job,
    version: u32,
) -> Result<Result<(WrapperPlan, Files), Whole>> {
    if version < FIRST_TO_SPLIT {
        return Ok(Err(Whole::OldWrapper(version)));
    }
    // The wrapper passes options on, and prints them without quotes.
    let options = wrapper.args.iter().map(String::as_str).filter(|arg| arg.starts_with("--"));
    let mut options = options.chain(wrapper.values_of("-mllvm"));
    if let Some(option) = options.find(|it| it.contains([' ', '\n']) || *it == "--save-temps") {
        return Ok(Err(Whole::argument(option)));
    }
    for program in ["/bin/sh", "/bin/cp"] {
        if split.caller.find(program).await?.is_none() {
            return Ok(Err(Whole::Missing(program)));
        }
    }

    // The run is meant to fail, but not to be killed.
    let shell = ["/bin/sh", "-c", "\"$@\"; test $? -le 1", "sh"].map(str::to_owned);
    let flags = ["--dry-run", FATBIN_ONLY, "-o", NOWHERE].map(str::to_owned);
    let job = Job {
        title: Title { kind: "scan".to_owned(), ..whole.title.clone() },
        args: [&shell[..], &whole.args, &flags].concat(),
        outputs: Vec::new(),
        ..whole.clone()
    };
    let Some((printed, Finished { outputs: mut left, .. })) = steps::ask(split.caller, job).await?
    else {
        return Ok(Err(Whole::NoPlan));
    };
    left.retain(|file, _| path::below(TEMPORARY, file).is_some());
    let output = with_fixed_name(wrapper.values_of("-o").last().unwrap_or("a.out"), names);
    Ok(WrapperPlan::parse(&printed, &left, &output).and_then(|plan| {
        let has_one_bundle = matches!(&plan.bundlers[..], [bundler] if bundler.outputs.len() == 1);
        if wrapper.has(FATBIN_ONLY) && !has_one_bundle {
            return Err(Whole::argument(FATBIN_ONLY));
        }
        Ok((plan, left))
    }))
}

/// Runs one of the wrapper's commands on the files in `made`. `wrappers` are the wrapper's own temporary
/// files, after which the command may name side files.
async fn run_alone(
    split: &Split<'_>,
    tool: &Tool,
    made: &Files,
    wrappers: &FixedNames<'_>,
) -> Result<Outcome> {
    let mut inputs = made.clone();
    inputs.retain(|file, _| !tool.outputs.contains(file));
    let names = tool.fixed_names(std::iter::empty());
    let job = split.job(tool, &names, &inputs).await?;
    let mut outcome = split.run(tool, &names, job).await?;
    if let Outcome::Ended(_, finished, _) = &mut outcome {
        finished.outputs.retain(|at, _| !wrappers.values().any(|name| at.starts_with(name)));
    }
    Ok(outcome)
}

/// Has the wrapper's `job` take `images` in place of linking them. All else is the stock wrapper's work.
async fn add_stand_in(
    split: &Split<'_>,
    job: &mut Job,
    plan: &WrapperPlan,
    images: &Files,
) -> Result<()> {
    let mut script = "#!/bin/sh
for arg; do if test \"$last\" = -o; then out=$arg; fi; last=$arg; done
case $out in\n"
        .to_owned();
    for (index, link) in plan.links.iter().enumerate() {
        let image = format!("/tmp/hbuild-image-{index}");
        script += &format!("*'{}'-??????.img) exec /bin/cp {image} \"$out\";;\n", link.target_part);
        job.files.extend(images.get(&link.image).map(|entry| (image, entry.clone())));
    }
    script += "esac\necho \"hbuild: error: the dry run had no link of $out\" >&2; exit 1\n";
    let script = split.caller.with_store(|store| store.put_bytes(script.as_bytes())).await?;
    job.files.insert(STAND_IN.to_owned(), Entry::file(script, true));

    let linker = format!("--ld-path={STAND_IN}");
    let options = STAND_IN_OPTIONS.into_iter().chain([linker.as_str()]);
    job.args.extend(options.map(|option| format!("--device-compiler={option}")));
    Ok(())
}
