//! Missing-input hints. Tells from a failed action's output which tool, header or library its
//! sandbox lacked, and which line of a BUILD file would add it.

mod needs;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, text};
use hbuild_starlark_rules::package::is_nvidia;
use hbuild_toolchains::Need;

pub use self::needs::{needs, needs_in};
use crate::build_log::{BuildLog, LoggedStep, StepStatus};

/// How many names of the workspace are searched for a missing file.
const SEARCHED: usize = 50_000;

/// `error`, with hints on what was missing and on how to look into the failure. A hint that it has,
/// such as a package from the repositories' file lists, stays. A missing tool is looked for in
/// `host_path`, the user's `PATH`.
pub fn add(error: Error, log: &BuildLog, workspace: &Path, host_path: &OsStr) -> Error {
    let is_its =
        |step: &&LoggedStep| step.status == StepStatus::Failed && step.failure_log() == error.log;
    let Some(step) = log.steps.iter().find(is_its).filter(|_| error.log.is_some()) else {
        return error;
    };
    let output = console::strip_ansi_codes(error.output.as_deref().unwrap_or_default());
    let hint = network(&output, step)
        .or_else(|| unknown_gpu(&output))
        .or(error.hint.clone())
        .or_else(|| {
            let need = needs(&error).into_iter().next()?;
            match in_workspace(workspace, &need) {
                Some(path) => undeclared(&need, &path, step, log),
                None => not_in_toolchain(&need, step, log, host_path),
            }
        });
    let shell = format!("`hbuild shell {}` opens the sandbox of the step that failed", step.label);
    error.with_hint(Vec::from_iter(hint.into_iter().chain([shell])).join("\n"))
}

/// The hint for a step whose `output` shows that it tried the network.
fn network(output: &str, step: &LoggedStep) -> Option<String> {
    const NETWORK: [&str; 7] = [
        "Could not resolve host",
        "Couldn't resolve host",
        "Network is unreachable",
        "Name or service not known",
        "bad address",
        "name resolution",
        "unable to resolve host",
    ];
    NETWORK.iter().find(|sign| output.contains(*sign))?;
    let mut words = output.split(|c: char| c.is_whitespace() || "'\"`<>".contains(c));
    let url = words.find(|word| word.starts_with("https://") || word.starts_with("http://"));
    Some(format!(
        "actions have no network: declare the download with `fetch`, and add it to the `{}` of {}\n  \
        fetch(name = \"download\", urls = [{:?}], sha256 = \"...\")",
        attribute(step),
        step.label,
        url.map_or("https://...", |url| url.trim_end_matches([':', '.', ',']))
    ))
}

/// The hint for a step whose compiler has refused a GPU target. hbuild lets new names through to it.
fn unknown_gpu(output: &str) -> Option<String> {
    let pattern =
        r"(?:[Uu]nsupported (?:\w+ )?gpu architecture:?|invalid target ID)\s+'?([\w:+-]+)";
    let target = needs::groups(pattern, output).into_iter().next()?;
    let flag = if is_nvidia(&target) { "--sm" } else { "--gfx" };
    Some(format!(
        "the toolchain's compiler does not know `{target}`: check `{flag}` and the project's own list, \
        or choose another `version` of the toolchain"
    ))
}

/// The hint for a file that is at `path` in the workspace.
fn undeclared(need: &Need, path: &Path, step: &LoggedStep, log: &BuildLog) -> Option<String> {
    // If it is an input already, the fault lies in a search path.
    if log.sources.keys().any(|source| path.starts_with(text::decode(source))) {
        return None;
    }
    let package = step.label.trim_start_matches('/').split(':').next().unwrap_or_default();
    let path = text::encode(path.strip_prefix(package).ok()?);
    Some(format!(
        "{need} is in the workspace, but an action sees only its inputs; add it to {}\n  {} = [{path:?}]",
        step.label,
        attribute(step)
    ))
}

/// The hint for a toolchain whose repositories have no file lists, such as an image. It names a
/// package only if that is installed on the host.
fn not_in_toolchain(
    need: &Need,
    step: &LoggedStep,
    log: &BuildLog,
    host_path: &OsStr,
) -> Option<String> {
    let toolchain =
        log.needs(step).find(|need| step.toolchain.is_some_and(|it| need.outputs == [it]))?;
    let on_host = match need {
        Need::Program(name) if !name.starts_with('.') => {
            std::env::split_paths(host_path).map(|folder| folder.join(name)).collect()
        }
        Need::Header(name) => on_host("include", name),
        Need::Library(name) => on_host("lib", &format!("lib{name}.so")),
        _ => Vec::new(),
    };
    let on_host = on_host.into_iter().find(|path| path.is_file());
    let state = match on_host {
        Some(_) => {
            format!("{need} is on this machine, but an action sees only its toolchain and inputs")
        }
        None => format!("the toolchain has no {need}"),
    };
    let label = &toolchain.label;
    let has_packages =
        log.needs(toolchain).any(|it| it.pins.iter().any(|pin| !pin.version.is_empty()));
    Some(match on_host.as_deref().and_then(owner).filter(|_| !has_packages) {
        Some(package) => format!(
            "{state}; add its package to the `layers` of {label}, and run `hbuild lock`\n  \
            apt_packages(name = \"more\", packages = [{package:?}])"
        ),
        None => format!("{state}; add a package that has it to {label}, and run `hbuild lock`"),
    })
}

/// The attribute by which the rule of `step` takes more files.
fn attribute(step: &LoggedStep) -> &'static str {
    match step.kind.as_str() {
        "object" => "hdrs",
        "genrule" | "test" => "srcs",
        _ => "data",
    }
}

/// Where the host could have `name`, in folders called `kind`.
fn on_host(kind: &str, name: &str) -> Vec<PathBuf> {
    let multiarch = format!("/usr/{kind}/{}-linux-gnu", std::env::consts::ARCH);
    let prefixes = ["/usr", "/usr/local", "/opt/rocm", "/opt/cuda", "/usr/local/cuda"];
    let folders = prefixes.iter().map(|prefix| format!("{prefix}/{kind}")).chain([multiarch]);
    folders.map(|folder| Path::new(&folder).join(name)).collect()
}

/// The Debian package that installed `file` on the host. Toolchains are mostly Debian's too.
fn owner(file: &Path) -> Option<String> {
    let real = text::encode(file.canonicalize().ok()?);
    let file = text::encode(file);
    let spellings = [&file, &real].map(|path| path.strip_prefix("/usr").unwrap_or(path));
    let lists = fs::read_dir("/var/lib/dpkg/info").ok()?.flatten().filter_map(|entry| {
        let package =
            entry.file_name().to_str()?.strip_suffix(".list")?.split(':').next()?.to_owned();
        let files = fs::read_to_string(entry.path()).ok()?;
        let has =
            |path: &&str| files.lines().any(|it| it.strip_prefix("/usr").unwrap_or(it) == *path);
        Some((spellings.iter().position(has)?, package))
    });
    lists.min().map(|(_, package)| package)
}

/// The nearest file of the workspace at `root` that could be what a step needs.
pub fn in_workspace(root: &Path, need: &Need) -> Option<PathBuf> {
    let name = match need {
        Need::Header(name) => name.clone(),
        Need::Program(name) if name.contains('/') => name.clone(),
        Need::Library(name) => format!("lib{name}.so"),
        _ => return None,
    };
    let name = name.strip_prefix("/build/workspace/").unwrap_or(&name);
    let name = PathBuf::from(text::decode(name.trim_start_matches("../").trim_start_matches("./")));
    let mut pending = VecDeque::from([PathBuf::new()]);
    for _ in 0..SEARCHED {
        let path = pending.pop_front()?;
        let is_folder = root.join(&path).symlink_metadata().is_ok_and(|it| it.is_dir());
        if !is_folder && path.ends_with(&name) {
            return Some(path);
        }
        if is_folder && !path.ends_with(".git") && !path.ends_with("hbuild-out") {
            let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
            let mut inner: Vec<_> = entries.map(|entry| path.join(entry.file_name())).collect();
            inner.sort();
            pending.extend(inner);
        }
    }
    None
}
