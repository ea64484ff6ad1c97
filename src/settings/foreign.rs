//! Where conda and Docker keep the settings that hbuild follows. The files are read only when a
//! download needs them.

use std::path::PathBuf;

use super::path_variable;

/// The strongest comes first.
pub fn conda_files() -> Vec<PathBuf> {
    let home = std::env::home_dir();
    let config = path_variable("XDG_CONFIG_HOME").or_else(|| Some(home.as_ref()?.join(".config")));
    let within = |folder: Option<PathBuf>| {
        let names = [".mambarc", "condarc", ".condarc"];
        folder.into_iter().flat_map(move |folder| names.map(|name| folder.join(name)))
    };
    let mut files: Vec<_> = ["MAMBARC", "CONDARC"].into_iter().filter_map(path_variable).collect();
    files.extend(within(path_variable("CONDA_PREFIX")));
    files.extend(home.iter().flat_map(|home| [home.join(".mambarc"), home.join(".condarc")]));
    let folders = [
        home.map(|home| home.join(".conda")),
        config.map(|config| config.join("conda")),
        path_variable("CONDA_ROOT"),
        path_variable("MAMBA_ROOT_PREFIX"),
        Some("/var/lib/conda".into()),
        Some("/etc/conda".into()),
    ];
    files.extend(folders.into_iter().flat_map(within));
    files
}

pub fn conda_alias() -> Option<String> {
    let given = |name| std::env::var(name).ok().filter(|alias: &String| !alias.is_empty());
    given("CONDA_CHANNEL_ALIAS").or_else(|| given("MAMBA_CHANNEL_ALIAS"))
}

pub fn docker_file() -> Option<PathBuf> {
    let folder =
        path_variable("DOCKER_CONFIG").or_else(|| Some(std::env::home_dir()?.join(".docker")));
    folder.map(|folder| folder.join("config.json"))
}
