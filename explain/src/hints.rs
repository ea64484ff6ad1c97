//! Missing-input hints. Tells from a failed action's output which tool, header or library its
//! sandbox lacked, and which line of a BUILD file would add it.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, text};

use crate::build_log::{BuildLog, LoggedStep, StepStatus};

/// How many names of the workspace are searched for a missing file.
const SEARCHED: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Missing<'a> {
    Tool(&'a str),
    Header(&'a str),
    Library(&'a str),
    Network(Option<&'a str>),
}

/// `error`, with hints on what was missing and on how to look into the failure. A missing tool is
/// looked for in `host_path`, the user's `PATH`.
pub fn add(error: Error, log: &BuildLog, workspace: &Path, host_path: &OsStr) -> Error {
    let is_its =
        |step: &&LoggedStep| step.status == StepStatus::Failed && step.failure_log() == error.log;
    let Some(step) = log.steps.iter().find(is_its).filter(|_| error.log.is_some()) else {
        return error;
    };
    let output = text::from_bytes(error.output.as_deref().unwrap_or_default().as_bytes());
    let hint = match (missing(&console::strip_ansi_codes(&output)), error.hint.clone()) {
        (Some(Missing::Network(url)), _) => Some(network(url, step)),
        (Some(missing), None) => file(missing, step, log, workspace, host_path),
        (_, hint) => hint,
    };
    let shell = format!("`hbuild shell {}` opens the sandbox of the step that failed", step.label);
    error.with_hint(Vec::from_iter(hint.into_iter().chain([shell])).join("\n"))
}

fn missing(output: &str) -> Option<Missing<'_>> {
    const NETWORK: [&str; 7] = [
        "Could not resolve host",
        "Couldn't resolve host",
        "Network is unreachable",
        "Name or service not known",
        "bad address",
        "name resolution",
        "unable to resolve host",
    ];
    if NETWORK.iter().any(|sign| output.contains(sign)) {
        let words = output.split(|c: char| c.is_whitespace() || "'\"`<>".contains(c));
        let mut urls =
            words.filter(|word| word.starts_with("https://") || word.starts_with("http://"));
        let url = urls.next().map(|url| url.trim_end_matches([':', '.', ',']));
        return Some(Missing::Network(url));
    }
    let header = output.lines().find_map(|line| {
        let forms = [
            ("fatal error: '", "' file not found"),
            ("fatal error: ", ": No such file"),
            ("include file '", "' not found"),
        ];
        forms.iter().find_map(|(start, end)| Some(line.split_once(start)?.1.split_once(end)?.0))
    });
    let library = output.lines().find_map(|line| {
        let starts = ["cannot find -l", "unable to find library -l"];
        let (_, rest) = starts.iter().find_map(|start| line.split_once(start))?;
        rest.split([':', ' ']).next()
    });
    // Scripts try many programs that they can do without, so only the last lines count.
    let tool = output.lines().rev().take(6).find_map(|line| {
        let is_starter = line.starts_with("make") || line.contains("env: ");
        let endings = [": not found", ": command not found"].into_iter();
        let mut endings = endings.chain(is_starter.then_some(": No such file or directory"));
        let name = endings.find_map(|end| line.strip_suffix(end))?.rsplit([' ', ':']).next()?;
        Some(name.trim_matches(['\'', '"', '\u{2018}', '\u{2019}']))
    });
    let found =
        header.map(Missing::Header).or(library.map(Missing::Library)).or(tool.map(Missing::Tool));
    found.filter(|it| !matches!(it, Missing::Tool("") | Missing::Header("") | Missing::Library("")))
}

fn network(url: Option<&str>, step: &LoggedStep) -> String {
    format!(
        "actions have no network: declare the download with `fetch`, and add it to the `{}` of {}\n  \
        fetch(name = \"download\", urls = [{:?}], sha256 = \"...\")",
        attribute(step),
        step.label,
        url.unwrap_or("https://...")
    )
}

fn file(
    missing: Missing,
    step: &LoggedStep,
    log: &BuildLog,
    workspace: &Path,
    host_path: &OsStr,
) -> Option<String> {
    let (name, guess, on_host) = match missing {
        Missing::Tool(name) => {
            let package = name.rsplit('/').next().unwrap_or(name).to_owned();
            let folders = std::env::split_paths(host_path).filter(|_| !name.starts_with('.'));
            (name.to_owned(), package, folders.map(|folder| folder.join(name)).collect())
        }
        Missing::Header(name) => {
            let stem = name.split(['/', '.']).next().unwrap_or(name);
            (name.to_owned(), format!("lib{stem}-dev"), on_host("include", name))
        }
        Missing::Library(name) => {
            let file = format!("lib{name}.so");
            (file.clone(), format!("lib{name}-dev"), on_host("lib", &file))
        }
        Missing::Network(_) => return None,
    };

    let is_bare_tool = matches!(missing, Missing::Tool(name) if !name.contains('/'));
    if let Some(path) = in_workspace(workspace, &name).filter(|_| !is_bare_tool) {
        // If it is an input already, the fault lies in a search path.
        if log.sources.keys().any(|source| path.starts_with(text::decode(source))) {
            return None;
        }
        let package = step.label.trim_start_matches('/').split(':').next().unwrap_or_default();
        let path = text::encode(path.strip_prefix(package).ok()?);
        return Some(format!(
            "`{name}` is in the workspace, but an action sees only its inputs; add it to {}\n  {} = [{path:?}]",
            step.label,
            attribute(step)
        ));
    }

    let toolchain =
        log.needs(step).find(|need| step.toolchain.is_some_and(|it| need.outputs == [it]))?;
    let on_host = on_host.into_iter().find(|path: &PathBuf| path.is_file());
    let owner = on_host.as_deref().and_then(owner);
    let state = match on_host {
        Some(_) => {
            format!("`{name}` is on this machine, but an action sees only its toolchain and inputs")
        }
        None => format!("the toolchain has no `{name}`"),
    };
    let doubt = if owner.is_some() { "" } else { ", whose name is a guess here," };
    let label = &toolchain.label;
    let package = owner.unwrap_or(guess);
    let packages =
        log.needs(toolchain).find(|layer| layer.pins.iter().any(|pin| !pin.version.is_empty()));
    Some(match packages {
        Some(layer) => format!(
            "{state}; add its package{doubt} to {}, and run `hbuild lock`\n  packages = [{package:?}]",
            layer.label
        ),
        None => format!(
            "{state}; add its package{doubt} to the `layers` of {label}, and run `hbuild lock`\n  \
            apt_packages(name = \"more\", packages = [{package:?}])"
        ),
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

/// The nearest file of the workspace whose path ends with `name`.
fn in_workspace(root: &Path, name: &str) -> Option<PathBuf> {
    let name = name.strip_prefix("/build/workspace/").unwrap_or(name);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_tools_words_are_understood() {
        for (output, expected) in [
            ("/bin/sh: 1: bison: not found", Missing::Tool("bison")),
            ("./x.sh: line 3: flex: command not found", Missing::Tool("flex")),
            (
                "make[1]: xxd: No such file or directory\nmake: *** [all] Error 127",
                Missing::Tool("xxd"),
            ),
            (
                "/usr/bin/env: \u{2018}python\u{2019}: No such file or directory",
                Missing::Tool("python"),
            ),
            ("a.c:1:10: fatal error: numa.h: No such file or directory", Missing::Header("numa.h")),
            ("a.hip:1:10: fatal error: 'fmt/core.h' file not found", Missing::Header("fmt/core.h")),
            ("ld: cannot find -lz: No such file or directory", Missing::Library("z")),
            ("ld.lld: error: unable to find library -lnuma", Missing::Library("numa")),
            (
                "fatal: unable to access 'https://example.org/a.git/': Could not resolve host",
                Missing::Network(Some("https://example.org/a.git/")),
            ),
        ] {
            assert_eq!(missing(output), Some(expected), "{output}");
        }
        assert_eq!(
            missing("checking for gawk... not found\ncat: a: No such file or directory"),
            None
        );
    }
}
