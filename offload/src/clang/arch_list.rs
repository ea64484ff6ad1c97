//! Keeps the list of all CUDA targets out of one target's compile, where its source makes no use of it.
//!
//! From version 22 on, Clang defines `__CUDA_ARCH_LIST__` in every compile, so a new target would change
//! the keys of all the others. Few sources expand that macro, though those that include Thrust do.

use hbuild_core::Result;
use hbuild_core::nested::{Caller, Job, Title};

const MACRO: &str = "__CUDA_ARCH_LIST__";
/// A value whose expansion is an error that nothing can silence. `#ifdef` does not expand it.
const TRAP: &str = "__has_feature(0)";
/// The options that tell a compile to make code.
const ACTIONS: [&str; 4] = ["-S", "-emit-llvm", "-emit-llvm-bc", "-emit-obj"];
/// With these, all definitions enter the output. Each is a prefix.
const RECORDING: [&str; 2] = ["-debug-info-macro", "-fembed-bitcode"];

/// If `job` is a device compile that never expands the macro, gives it the list that it would have as the
/// only target. A run of the preprocessor tells, whose own key holds no list.
pub async fn narrow(caller: &Caller, job: &mut Job) -> Result<()> {
    let args = &job.args;
    let Some(processor) = job.title.gpu.as_ref().and_then(|gpu| gpu.strip_prefix("sm_")) else {
        return Ok(());
    };
    let alone = format!("-D{MACRO}={}0", processor.trim_end_matches(char::is_alphabetic));
    let mentions = Vec::from_iter((0..args.len()).filter(|at| args[*at].contains(MACRO)));
    let action = args.iter().position(|arg| ACTIONS.contains(&arg.as_str()));
    let (&[definition], Some(action)) = (&mentions[..], action) else { return Ok(()) };
    let is_recorded = args.iter().any(|arg| RECORDING.iter().any(|it| arg.starts_with(it)));
    let is_drivers = args[definition].starts_with(&format!("-D{MACRO}="));
    if !is_drivers || is_recorded || args[definition] == alone {
        return Ok(());
    }

    let mut scan =
        Job { title: Title { kind: "scan".to_owned(), ..job.title.clone() }, ..job.clone() };
    scan.args[definition] = format!("-D{MACRO}={TRAP}");
    "-Eonly".clone_into(&mut scan.args[action]);
    // An error is an answer, and is cached as one. Being killed is not.
    let script = "\"$@\" >/dev/null 2>&1 && echo unused; test $? -le 1";
    scan.args.splice(0..0, ["/bin/sh", "-c", script, "sh"].map(str::to_owned));
    if caller.ask(scan).await?.is_some_and(|it| it.status == 0 && it.stdout.is_some()) {
        job.args[definition] = alone;
    }
    Ok(())
}
