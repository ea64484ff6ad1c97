//! Caches the command line that the Perl `hipcc` makes of a compile.
//!
//! That takes it 50 ms, far longer than it takes to find all steps of the compile in the cache. So the
//! script runs as a job, in which its call of the compiler is only printed. The shim then makes that
//! call, which is caught as if the script had made it. The script does no more than pass its status on.

use std::collections::BTreeMap;
use std::io::Write;

use hbuild_core::nested::{Caller, Finished, Handled};
use hbuild_core::tree::path;
use hbuild_core::{Result, text};

use crate::call::Call;
use crate::{environment, generators, random_names, steps};

/// The name under which it is caught, as generators are.
pub const NAME: &str = "hipcc";
/// The variable by which the compiler's call knows that it is in such a job.
const EXPANDING: &str = "HBUILD_EXPANDING";

/// Whether to catch the program at `real_path`. Up to ROCm 6, it starts the script beside it.
pub fn is_caught(real_path: &str, args: &[String], is_installed: &dyn Fn(&str) -> bool) -> bool {
    path::split(real_path).1 == NAME
        && only_compiles(args)
        && is_installed(&format!("{real_path}.pl"))
}

/// Whether a call links nothing. For a link, the script unpacks archives.
fn only_compiles(args: &[String]) -> bool {
    args.iter().any(|arg| arg == "-c")
}

/// Whether this call of a compiler is to be [printed](print).
pub fn is_expanded(caller: &Caller) -> bool {
    caller.env.contains_key(EXPANDING) && only_compiles(&caller.args)
}

/// Prints the call's variables, then its folder, program and arguments. A NUL ends each.
pub async fn print(caller: &Caller) -> Result<Handled> {
    let variables = environment::keyed(&caller.env).keyed;
    let variables = variables.iter().map(|(name, value)| format!("{name}={value}\0"));
    let words = [&caller.cwd, &caller.program].into_iter().chain(caller.args.iter().skip(1));
    let printed: String = variables.chain(words.map(|word| format!("{word}\0"))).collect();
    let printed = text::decode(&format!("{EXPANDING}\0{printed}"));
    caller.with_store(|_| Ok(caller.stdout().write_all(printed.as_encoded_bytes())?)).await?;
    Ok(Handled::Exited(0))
}

/// Does what a call of the script asks.
pub async fn handle(caller: &Caller) -> Result<Handled> {
    Ok(match expand(caller).await? {
        Some(script) => Handled::Runs {
            program: "/bin/sh".to_owned(),
            args: ["sh", "-c", &script].map(str::to_owned).into(),
        },
        None => Handled::Runs { program: caller.program.clone(), args: caller.args.clone() },
    })
}

/// The shell command that does what the script would, if that is only one call of the compiler.
async fn expand(caller: &Caller) -> Result<Option<String>> {
    // With a random name in it, the job would never be a hit.
    if !random_names::aliases(caller, &caller.args).await?.is_empty() {
        return Ok(None);
    }
    let title = Call::read(caller.args.get(1..).unwrap_or_default()).titled("scan".to_owned());
    let Some(mut job) = generators::job(caller, title) else { return Ok(None) };
    job.env.insert(EXPANDING.to_owned(), String::new());
    let given = environment::keyed(&job.env).keyed;
    let Some(finished) = caller.run(job).await? else { return Ok(None) };
    // The `hipcc` that is written in C++ adds a message of its own to a failure.
    let is_perl = finished.paths().any(|at| at.ends_with("/hipcc.pl"));
    let Finished { status: 0, stdout: Some(printed), stderr, outputs, .. } = finished else {
        return Ok(None);
    };
    let printed = steps::read_text(caller, printed).await?;
    let command = command(&printed, &caller.cwd, &given).filter(|_| is_perl && outputs.is_empty());
    if let Some(warnings) = stderr.filter(|_| command.is_some()) {
        caller.say(steps::read_text(caller, warnings).await?).await?;
    }
    Ok(command)
}

/// The shell command for the one call that was `printed`, by a job that was `given` these variables.
/// It first prints what the script has printed before that call.
fn command(printed: &str, cwd: &str, given: &BTreeMap<String, String>) -> Option<String> {
    // The kernel takes no longer argument, and the script would fail over it too.
    const LONGEST: usize = 120 << 10;
    let (messages, call) = printed.split_once(&format!("{EXPANDING}\0"))?;
    let fields: Vec<_> = call.strip_suffix('\0')?.split('\0').collect();
    let (variables, words) = fields.split_at(fields.iter().position(|field| *field == cwd)?);
    if messages.contains('\0') || words.iter().any(|word| word.ends_with(EXPANDING)) {
        return None;
    }
    let is_new = |field: &&&str| {
        field
            .split_once('=')
            .is_some_and(|(name, value)| given.get(name).is_none_or(|old| old != value))
    };
    let exports =
        variables.iter().filter(is_new).map(|it| format!("export {}; ", text::shell_quoted(it)));
    let words: Vec<_> = words[1..].iter().map(|word| text::shell_quoted(word)).collect();
    let command = format!(
        "printf %s {}; {}exec {}",
        text::shell_quoted(messages),
        exports.collect::<String>(),
        words.join(" ")
    );
    (command.len() < LONGEST).then_some(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_call_and_nothing_else_becomes_a_command() {
        let given = [("A".to_owned(), "1".to_owned())].into();
        let call = "HBUILD_EXPANDING\0A=1\0B=$x\0/build\0/bin/clang\0-c\0a b.c\0";
        let expected = "printf %s 'Old'; export 'B=$x'; exec '/bin/clang' '-c' 'a b.c'";
        assert_eq!(command(&format!("Old{call}"), "/build", &given).as_deref(), Some(expected));
        for printed in [call.repeat(2), format!("{call}done\n")] {
            assert_eq!(command(&printed, "/build", &given), None, "{printed}");
        }
        assert_eq!(command(call, "/elsewhere", &given), None);
    }
}
