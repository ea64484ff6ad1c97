//! Fixed names for the random folders of a call, so that they spoil neither its key nor its outputs.
//!
//! A job sees the fixed name, and it stays in what the job records of its own paths, such as debug
//! information and `__FILE__`. Messages and dependency files get the real name back.

use hbuild_core::Result;
use hbuild_core::nested::{Aliases, Caller};
use hbuild_core::tree::path;

/// `mkdtemp` fills in six characters.
const SHORTEST: usize = 6;
/// With these, a path goes into the output for the program to use when it runs. Each is a part of an argument.
const FOR_RUN_TIME: [&str; 4] = ["-rpath", "-Wl,-R", "-soname", "-dynamic-linker"];
/// With these, the output holds the call's own paths for later use: to write a profile beside the
/// object, or to check the sources of a precompiled header or a module.
const OWN_PATHS: [&str; 7] = [
    "-coverage",
    "-fprofile-",
    "-fcs-profile-",
    "-fmodule",
    "-header",
    "-emit-pch",
    "--precompile",
];

/// The aliases for a call of `caller` with `args`.
pub async fn aliases(caller: &Caller, args: &[String]) -> Result<Aliases> {
    let mut aliases = of_cmake_trial(&caller.cwd, args);
    if !aliases.is_empty() {
        return Ok(aliases);
    }
    let mut folders = Vec::new();
    let words = args.iter().flat_map(|arg| paths_in(arg)).map(|word| path::join(&caller.cwd, word));
    for word in [caller.cwd.clone()].into_iter().chain(words).map(|it| path::normalize(&it)) {
        for end in word.match_indices('/').map(|(end, _)| end).chain([word.len()]) {
            if path::split(&word[..end]).1.len() >= SHORTEST
                && !folders.iter().any(|it| *it == word[..end])
            {
                folders.push(word[..end].to_owned());
            }
        }
    }
    let modes = caller.with_store(|_| {
        folders.iter().map(|it| caller.folder_mode(it)).collect::<Result<Vec<_>>>()
    });
    let mut count = 0;
    for (folder, mode) in folders.iter().zip(modes.await?) {
        let variables = caller.env.iter().filter(|(name, _)| *name != "OLDPWD");
        if mode.is_some_and(|mode| is_random(folder, mode, caller.umask))
            && can_be_renamed(folder, &caller.cwd, args)
            && variables.into_iter().all(|(_, value)| names_only(folder, "/", value))
        {
            count += 1;
            aliases.add(path::split(folder).1, &format!("hbuild-{count}-tmp"));
        }
    }
    Ok(aliases)
}

/// Fixed names for the random folder and program of a CMake trial compile.
fn of_cmake_trial(cwd: &str, args: &[String]) -> Aliases {
    let mut aliases = Aliases::default();
    if !cwd.contains("/CMakeFiles/CMakeScratch/") && !cwd.contains("/CMakeFiles/CMakeTmp") {
        return aliases;
    }
    for (prefix, fixed) in [("TryCompile-", "TryCompile-hbuild"), ("cmTC_", "cmTC_trial")] {
        let found = [cwd].into_iter().chain(args.iter().map(String::as_str)).find_map(|text| {
            let name = text[text.find(prefix)?..].get(..fixed.len())?;
            name[prefix.len()..].chars().all(|c| c.is_ascii_alphanumeric()).then_some(name)
        });
        if let Some(random) = found {
            aliases.add(random, fixed);
        }
    }
    aliases
}

/// The parts of an argument that may be paths, as in `-I/a` or `--sysroot=/a`.
fn paths_in(arg: &str) -> impl Iterator<Item = &str> {
    let parts = arg.split(['=', ',', '@', ':', ' ']);
    parts.filter_map(|part| match part.strip_prefix('-') {
        Some(option) => option
            .get(1..)
            .filter(|_| option.starts_with(['I', 'L', 'o']))
            .or(part.find('/').map(|at| &part[at..])),
        None => Some(part),
    })
}

/// Whether a folder with this mode was made to be temporary. `mkdtemp` and its kin in every language
/// close it to others, which says nothing if the umask does so too. Rust's `tempfile` leaves it open.
fn is_random(folder: &str, mode: u32, umask: u32) -> bool {
    let (parent, name) = path::split(folder);
    let is_closed = mode == 0o700 && (umask & 0o077 != 0o077 || parent == "/tmp");
    is_closed || name.strip_prefix(".tmp").is_some_and(|rest| rest.len() == SHORTEST)
}

/// Whether the call does the same if `folder` has another name, but for the paths that it records.
fn can_be_renamed(folder: &str, cwd: &str, args: &[String]) -> bool {
    let name = path::split(folder).1;
    let mut before = "";
    args.iter().all(|arg| {
        let option = std::mem::replace(&mut before, arg);
        let is_macro = option == "-D" || arg.starts_with("-D") || arg.starts_with("-Wp,");
        // The loader looks for a library that has no soname by the path that the linker was given.
        let is_library = option != "-o" && (arg.ends_with(".so") || arg.contains(".so."));
        let is_for_run_time = option == "-Xlinker"
            || FOR_RUN_TIME.iter().any(|it| arg.contains(it) || option.ends_with(it));
        let is_header = [".gch", ".pch"].iter().any(|it| arg.ends_with(it));
        let holds_own_paths =
            is_header || OWN_PATHS.iter().any(|it| arg.contains(it) && !arg.contains('/'));
        let is_needed = arg.contains(name)
            && (is_macro || is_library || is_for_run_time || arg.contains("-fprofile-"));
        !is_needed && !holds_own_paths && names_only(folder, cwd, arg)
    })
}

/// Whether the name of `folder` stands for that folder wherever it is in `text`.
fn names_only(folder: &str, cwd: &str, text: &str) -> bool {
    let name = path::split(folder).1;
    let leads_there = |word: &&str| {
        let end = word.find(name).map(|at| at + name.len());
        end.is_some_and(|end| {
            path::normalize(&path::join(cwd, &word[..end])) == folder
                && (word[end..].is_empty() || word[end..].starts_with('/'))
        })
    };
    !text.contains(name) || paths_in(text).filter(leads_there).count() == text.matches(name).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_name_where_a_program_would_need_it() {
        for (cwd, line, expected) in [
            ("/build", "-c /tmp/x-a1b2c3/a.c -I/tmp/x-a1b2c3 -o /tmp/x-a1b2c3/a.o", true),
            ("/tmp", "-c x-a1b2c3/a.c -Ix-a1b2c3/include -isystem/tmp/x-a1b2c3", true),
            ("/tmp/x-a1b2c3", "-g -c a.c -ffile-prefix-map=/tmp/x-a1b2c3=.", true),
            ("/build", "-shared a.o -o /tmp/x-a1b2c3/liba.so", true),
            ("/build", "-c a.c -DDATA=\"/tmp/x-a1b2c3\"", false),
            ("/build", "-c a.c -D DATA=/tmp/x-a1b2c3", false),
            ("/build", "a.o -Wl,-rpath,/tmp/x-a1b2c3", false),
            ("/build", "a.o -Wl,-rpath -Wl,/tmp/x-a1b2c3", false),
            ("/build", "a.o /tmp/x-a1b2c3/liba.so", false),
            ("/tmp/x-a1b2c3", "-c a.c --coverage", false),
            ("/build", "-c /tmp/x-a1b2c3/a.c -o x-a1b2c3.o", false),
            ("/build", "-c /tmp/x-a1b2c3/a.c -I/usr/x-a1b2c3", false),
        ] {
            let args: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(can_be_renamed("/tmp/x-a1b2c3", cwd, &args), expected, "{line}");
        }
    }
}
