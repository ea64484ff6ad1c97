//! Words the BUILD file for a PKGBUILD.

use std::collections::BTreeSet;
use std::path::Path;

use hbuild_core::Result;
use hbuild_toolchains::Srcinfo;

use super::system::{CUDA, Distro, System};
use crate::commands::authoring::starlark::{call, list, quoted};

const ON_DEBIAN: &str = "\
# These are Debian's packages, so the result links against Debian's libraries.
# For a package to install on Arch, use `hbuild import --distro arch`.
";

/// The text for the PKGBUILD `file`, whose target is `name`.
pub fn render(name: &str, file: &Path, info: &Srcinfo, system: &System) -> Result<String> {
    let needs = &system.needs;
    let tools = format!("{name}-tools");
    let text = |key, value: &str| (!value.is_empty()).then(|| (key, quoted(value)));
    let words = |key, set: &BTreeSet<String>| (!set.is_empty()).then(|| (key, list(set, "    ")));
    let toolchain = [
        words("conda_packages", &needs.conda_packages),
        text("cuda", if needs.has_cuda { CUDA } else { "" }),
        text("distro", if system.distro == Distro::Arch { "arch" } else { "" }),
        words("packages", &needs.packages),
        text("rocm", if needs.has_rocm { system.rocm } else { "" }),
    ];
    let src = file.file_name().unwrap_or_default().to_string_lossy();
    let provides = info.provided().into_iter().filter(|it| *it != name).map(str::to_owned);
    let rule = [
        text("src", if src == "PKGBUILD" { "" } else { &src }),
        other_files(file, info)?.map(|files| ("srcs", list(files, "    "))),
        Some(("mapped", list(&needs.mapped, "    "))),
        words("provides", &provides.collect()),
        text("toolchain", &format!(":{tools}")),
        words("waived", &needs.waived),
        words("deps", &needs.recipes),
    ];
    let unmapped = Vec::from_iter(needs.unmapped.iter().map(String::as_str)).join(", ");
    Ok([
        if system.distro == Distro::Debian { ON_DEBIAN } else { "" },
        &call("makepkg_toolchain", &tools, toolchain.into_iter().flatten()),
        "\n# A build dependency that is neither `mapped` nor `waived` stops the build.\n",
        &if unmapped.is_empty() { String::new() } else { format!("# Not mapped: {unmapped}\n") },
        &call("pkgbuild", name, rule.into_iter().flatten()),
    ]
    .concat())
}

/// The files beside the PKGBUILD that it may read, though makepkg does not give them to it. There
/// is no telling which those are if it uses `$startdir`, or sources a script by a computed name.
fn other_files(file: &Path, info: &Srcinfo) -> Result<Option<BTreeSet<String>>> {
    let text = String::from_utf8_lossy(&fs_err::read(file)?).into_owned();
    let code = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.starts_with('#')));
    let is_sourcing = |line: &str| line.starts_with("source ") || line.starts_with(". ");
    if code.iter().any(|it| it.contains("startdir") || is_sourcing(it) && it.contains(['$', '*'])) {
        return Ok(None);
    }
    let mut files = BTreeSet::new();
    let sources = info.local_files();
    for neighbour in fs_err::read_dir(file.parent().unwrap_or(file))? {
        let path = neighbour?.path();
        let Some(name) = path.file_name().and_then(|it| it.to_str()) else { continue };
        let has_name = |line: &&&str| {
            line.split(|c: char| c.is_whitespace() || "\"'/<>();".contains(c)).any(|it| it == name)
        };
        let is_read = |line: &&str| is_sourcing(line) || !sources.contains(name);
        if path != file && path.is_file() && code.iter().filter(has_name).any(is_read) {
            files.insert(name.to_owned());
        }
    }
    Ok(Some(files))
}
