//! Unit ids and seeds, which keep the private symbols of two objects apart.
//!
//! The compilers' own will not do. Clang's id hashes the whole command line, so a new GPU target would
//! change every other target's code. GCC's and nvcc's seeds are random. Ours hash the recipe's
//! namespace, the source, and all arguments but those about targets and job counts.

use hbuild_core::nested::{Aliases, Caller, Job};
use hbuild_core::tree::path;
use hbuild_core::{Entry, Result};
use md5::{Digest, Md5};

use crate::call::Call;
use crate::{steps, targets};

/// Clang's driver takes only one id for a call. It plans with this one, which is then replaced in
/// each command by the id of that command's source.
pub const PLACEHOLDER: &str = "-cuid=hbuild";
/// From this version on, Clang's own id holds a source's path as it was given, and not its real one.
const PATHS_AS_GIVEN: u32 = 20;

/// The argument that gives `source` its id, in `call` of this major `version` of Clang.
///
/// A source counts by its real path and not by its content, or an edit to its host code would change
/// its device code. The exception is a source in a temporary folder, such as one from `mktemp -d`, whose
/// name must not reach the object. Sources at one place in two such folders differ only by content.
pub async fn cuid(
    caller: &Caller,
    aliases: &Aliases,
    call: &Call,
    source: &str,
    version: u32,
) -> Result<String> {
    let place = match caller.find(&aliases.restore(source)).await? {
        Some((real_path, Entry::File { .. }))
            if aliases.hides_a_folder_of(&real_path)
                || version >= PATHS_AS_GIVEN
                    && !source.starts_with('/')
                    && caller.is_temporary(&real_path) =>
        {
            with_own_headers(caller, real_path).await?.join(" ")
        }
        found => found.map(|(real_path, _)| aliases.fix(&real_path)).unwrap_or_default(),
    };
    let edits = caller.env.get("CCC_OVERRIDE_OPTIONS").map_or("", String::as_str);
    let options = call.options().filter(|arg| !targets::is_option(arg));
    Ok(format!("-cuid={}", &hash(caller, [source, &place, edits].into_iter().chain(options))[..16]))
}

/// The digests of the file at `real_path`, and of the headers that it includes from its own folder.
async fn with_own_headers(caller: &Caller, real_path: String) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    let mut pending = vec![real_path];
    while let Some(file) = pending.pop() {
        if let Some((at, Entry::File { digest, .. })) = caller.find(&file).await?
            && !digests.contains(&digest.to_string())
        {
            digests.push(digest.to_string());
            let text = steps::read_text(caller, digest).await?;
            let included = text.lines().filter(|line| line.contains("include"));
            let names = included.filter_map(|line| line.split('"').nth(1));
            pending.extend(names.map(|name| path::join(path::split(&at).0, name)));
        }
    }
    Ok(digests)
}

/// Has `job` see fixed device and inode numbers, after which Clang names OpenMP's kernels. They follow
/// from the namespace and from each file's path and content.
pub fn fix_file_ids(caller: &Caller, job: &mut Job) {
    job.env.insert(hbuild_sandbox::FILE_IDS.to_owned(), caller.offload().namespace.clone());
}

/// The argument that seeds GCC for `source`, unless that cannot be read. GCC names the sections of
/// an object for link-time optimisation by its seed.
pub async fn gcc_seed(
    caller: &Caller,
    aliases: &Aliases,
    source: &str,
    args: &[String],
) -> Result<Option<String>> {
    let content = contents(caller, aliases, [source]).await?;
    let hash = seed(caller, aliases, &content, args);
    Ok((!content.is_empty()).then(|| format!("-frandom-seed=0x{}", &hash[..15])))
}

/// The argument that seeds nvcc for a call with `args`, which name no target. Without it, a source that
/// defines no external symbol has a process id and a time in the names of its others.
pub async fn nvcc_seed(
    caller: &Caller,
    aliases: &Aliases,
    sources: impl IntoIterator<Item = &str>,
    args: &[String],
) -> Result<String> {
    let hash = seed(caller, aliases, &contents(caller, aliases, sources).await?, args);
    Ok(format!("--frandom-seed=0x{}", &hash[..8]))
}

/// The digests of those of `files` that are there.
async fn contents(
    caller: &Caller,
    aliases: &Aliases,
    files: impl IntoIterator<Item = &str>,
) -> Result<Vec<String>> {
    let found = caller.find_all(files.into_iter().map(|it| aliases.restore(it)).collect()).await?;
    let digest = |(_, entry)| match entry {
        Entry::File { digest, .. } => Some(digest.to_string()),
        _ => None,
    };
    Ok(found.into_iter().flatten().filter_map(digest).collect())
}

/// The compiler's random seed differs for every call, and code may rely on that. So this one hashes
/// all that can tell two calls apart: the folder, the sources' content and the arguments.
fn seed(caller: &Caller, aliases: &Aliases, contents: &[String], args: &[String]) -> String {
    let cwd = path::normalize(&aliases.fix(&caller.cwd));
    hash(caller, [&cwd].into_iter().chain(contents).chain(args).map(String::as_str))
}

fn hash<'a>(caller: &'a Caller, parts: impl Iterator<Item = &'a str>) -> String {
    let is_job_count = |arg: &str| {
        let count = ["-flto=", "-flto-jobs="].iter().find_map(|option| arg.strip_prefix(option));
        count.is_some_and(|count| count.parse::<u32>().is_ok())
    };
    let mut hasher = blake3::Hasher::new();
    for part in [caller.offload().namespace.as_str()].into_iter().chain(parts) {
        if !is_job_count(part) {
            hasher.update(part.as_bytes()).update(b"\0");
        }
    }
    hasher.finalize().to_string()
}

/// Newer drivers name a device link's symbols after each source's id, in the assembly that embeds
/// the fat binary. Gives that assembly with the symbols of `arguments` for the placeholder's.
pub fn rename_symbols(script: &str, arguments: &[String]) -> String {
    let Some((first, others)) = arguments.split_first() else { return script.to_owned() };
    let mut script = script.to_owned();
    for prefix in ["__hip_fatbin_", "__hip_gpubin_handle_"] {
        let symbol = |argument: &str| format!("{prefix}{:x}", in_symbol(argument));
        if script.contains(&symbol(PLACEHOLDER)) {
            script = script.replace(&symbol(PLACEHOLDER), &symbol(first));
            for other in others {
                script += &format!("  .globl {0}\n  .set {0},{1}\n", symbol(other), symbol(first));
            }
        }
    }
    script
}

/// The form that an id takes in a symbol: the low half of its MD5.
fn in_symbol(argument: &str) -> u64 {
    u128::from_le_bytes(Md5::digest(argument.trim_start_matches("-cuid=")).into()) as u64
}
