//! Generators: programs other than compilers whose calls are cached steps.

use hbuild_core::Result;
use hbuild_core::nested::{Caller, Handled, Job, Title, Uncacheable};
use hbuild_core::tree::path;

use crate::environment;

/// Those that need no naming.
const WELL_KNOWN: [&str; 3] = ["TensileCreateLibrary", "hipify-clang", "hipify-perl"];
const INTERPRETERS: [&str; 7] = ["bash", "dash", "lua", "perl", "python", "ruby", "sh"];
/// With one of these, cmake does not configure a project. Each is a prefix.
const OTHER_WORK: [&str; 14] = [
    "--build",
    "--check-build-system",
    "--find-package",
    "--help",
    "--install",
    "--list-presets",
    "--open",
    "--regenerate-during-build",
    "--system-information",
    "--version",
    "--workflow",
    "-E",
    "-N",
    "-P",
];

/// The name of the generator that a program is, if it is well known or among `named`. A script counts
/// also where its interpreter is started on it. `paths` lead to the program.
pub fn name(named: &[String], paths: [&str; 2], args: &[String]) -> Option<String> {
    let args = args.get(1..).unwrap_or_default();
    let programs = paths.map(|it| path::split(it).1);
    let is_generator = |name: &&str| WELL_KNOWN.contains(name) || named.iter().any(|it| it == name);
    // A rule's wrapper has taken the place of the real cmake, and starts that by its new name.
    if matches!(programs[1], "cmake" | ".cmake-wrapped") {
        let is_other_work = |arg: &String| {
            arg != "--install-prefix" && OTHER_WORK.iter().any(|option| arg.starts_with(option))
        };
        let script = args.iter().skip_while(|arg| *arg != "-P").nth(1);
        let work = if args.iter().any(is_other_work) {
            script.map(|it| path::split(it).1)
        } else {
            Some("cmake")
        };
        return work.filter(is_generator).map(str::to_owned);
    }
    let is_interpreter =
        INTERPRETERS.contains(&programs[1].trim_end_matches(|c: char| !c.is_alphabetic()));
    let mut names = programs.into_iter().chain(script(args).filter(|_| is_interpreter));
    names.find(is_generator).map(str::to_owned)
}

/// The name of the script or module that an interpreter with these arguments runs.
fn script(args: &[String]) -> Option<&str> {
    let position = args.iter().position(|arg| !arg.starts_with('-'))?;
    match position.checked_sub(1).map(|before| args[before].as_str()) {
        Some("-m") => args[position].rsplit('.').next(),
        Some(option) if option.ends_with('c') => None,
        _ => Some(path::split(&args[position]).1),
    }
}

/// Does what a call of the generator `name` asks.
pub async fn handle(caller: &Caller, name: &str) -> Result<Handled> {
    let title =
        Title { kind: "generate".to_owned(), gpu: None, subject: subject(name, &caller.args) };
    if run(caller, &title).await? {
        return Ok(Handled::Exited(0));
    }
    let title = Title { kind: "uncached-generate".to_owned(), ..title };
    Ok(Handled::InPlace { title, args: caller.args.clone() })
}

/// The call as a job with no input, unless a job could not be started as its caller has been.
pub fn job(caller: &Caller, title: Title) -> Option<Job> {
    // A job has the usual umask, its program's own name, and no way to fakeroot's daemon.
    let (name, args) = caller.args.split_first()?;
    let has_own_name = path::split(name).1 == path::split(&caller.program).1;
    if caller.umask != 0o022 || !has_own_name || caller.env.contains_key("FAKEROOTKEY") {
        return None;
    }
    // A script may use the very path that it was started by.
    let is_path = name.contains('/') && path::join(&caller.cwd, name) == caller.program;
    let program = if is_path { name } else { &caller.program };
    let args = [program].into_iter().chain(args).cloned().collect();
    Some(Job { title, args, env: environment::for_generator(&caller.env), ..Job::default() })
}

/// Returns false if the call must run in place.
async fn run(caller: &Caller, title: &Title) -> Result<bool> {
    let Some(mut job) = job(caller, title.clone()) else { return Ok(false) };
    job.input = caller.input().await?;
    let Some(finished) = caller.run(job).await? else { return Ok(false) };
    // It may have failed for lack of something that only its caller has, such as a server on a socket.
    if finished.status != 0 {
        caller.give_up(Uncacheable::Failed);
        return Ok(false);
    }
    let is_delivered = caller.deliver_generated(finished).await?;
    if !is_delivered {
        caller.give_up(Uncacheable::SharedFile);
    }
    Ok(is_delivered)
}

/// The generator's name, and that of the first file among its arguments.
fn subject(name: &str, args: &[String]) -> String {
    let is_file =
        |arg: &&str| arg.contains('.') && !arg.starts_with(['-', '.']) && !arg.ends_with(name);
    let mut names =
        args.iter().skip(1).filter(|arg| !arg.starts_with('-')).map(|arg| path::split(arg).1);
    names.find(is_file).map_or(name.to_owned(), |file| format!("{name} {file}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn knows_a_generator_however_it_is_started() {
        let named = ["gen.py", "cmake", "make.cmake"].map(String::from);
        for (real_path, line, expected) in [
            ("/src/gen.py", "./gen.py a", Some("gen.py")),
            ("/usr/bin/python3.13", "python3 -u /src/gen.py", Some("gen.py")),
            (
                "/usr/bin/python3.13",
                "python3 -m Tensile.TensileCreateLibrary",
                Some("TensileCreateLibrary"),
            ),
            ("/usr/bin/python3.13", "python3 other.py gen.py", None),
            ("/usr/bin/dash", "sh -ec gen.py", None),
            ("/usr/bin/cat", "cat gen.py", None),
            ("/usr/bin/perl", "perl /usr/bin/hipify-perl a.cu", Some("hipify-perl")),
            ("/usr/bin/.cmake-wrapped", "cmake -B build --install-prefix /usr", Some("cmake")),
            ("/usr/bin/cmake", "cmake --build build", None),
            ("/usr/bin/cmake", "cmake -E copy a b", None),
            ("/usr/bin/cmake", "cmake -DA=1 -P make.cmake", Some("make.cmake")),
            ("/usr/bin/cmake", "cmake -P other.cmake", None),
        ] {
            let args: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(
                super::name(&named, [&args[0], real_path], &args).as_deref(),
                expected,
                "{line}"
            );
        }
    }
}
