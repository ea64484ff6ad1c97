//! Finds the options that a driver really takes, which need not all be on its command line.
//!
//! Clang adds those of configuration files and of `CCC_OVERRIDE_OPTIONS`, and GCC those of its specs.
//! Asking the driver costs a step, so that is done only for a call that may have such options.

use hbuild_core::nested::{Caller, Finished, Job};
use hbuild_core::tree::path;
use hbuild_core::{Entry, Result};

use crate::call::Call;
use crate::drivers::Driver;
use crate::{response_file, steps};

/// Whether the call itself names another source of options. An `@file` that is still among `args` is
/// one that could not be read.
pub fn are_named(caller: &Caller, args: &[String]) -> bool {
    let names =
        |arg: &String| ["--config", "--specs", "-specs", "@"].iter().any(|it| arg.starts_with(it));
    caller.env.contains_key("CCC_OVERRIDE_OPTIONS") || args.iter().any(names)
}

/// Whether a driver that has `finished` found a file of options by itself.
pub async fn were_found(caller: &Caller, finished: &Finished) -> Result<bool> {
    let candidates =
        finished.paths().filter(|at| at.ends_with(".cfg") || path::split(at).1 == "specs");
    let found = caller.find_all(candidates.map(str::to_owned).collect()).await?;
    Ok(found.iter().any(|it| matches!(it, Some((_, Entry::File { .. })))))
}

/// The words of the driver's plan for an empty source, given the options of `call`, which as one job
/// is `whole`. All its real options are among them. There are none if the driver cannot be asked.
pub async fn in_effect(
    caller: &Caller,
    driver: Driver,
    call: &Call,
    whole: &Job,
) -> Result<Vec<String>> {
    let plan = ["-###", "-c", "-x", "c", "/dev/null"];
    // GCC prints its options with every plan. Clang prints them as what it would record.
    let record = ["-g", "-grecord-command-line", "-Qunused-arguments"];
    let flags = plan.iter().chain(record.iter().filter(|_| driver == Driver::Clang));
    let args = [caller.program.as_str()].into_iter().chain(call.settings()).chain(flags.copied());
    let mut job = Job {
        title: call.titled("scan".to_owned()),
        args: args.map(str::to_owned).collect(),
        env: whole.env.clone(),
        aliases: whole.aliases.clone(),
        ..Job::default()
    };
    steps::give_own_temp_folder(caller, &mut job).await?;
    response_file::shorten(caller, &mut job).await?;
    let Some(Finished { stderr: Some(printed), .. }) = caller.ask(job).await? else {
        return Ok(Vec::new());
    };
    let printed = steps::read_text(caller, printed).await?;
    Ok(printed.split([' ', '\n', '"', '\'']).map(str::to_owned).collect())
}
