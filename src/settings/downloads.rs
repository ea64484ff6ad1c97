//! The settings of downloads: hbuild's own, and where apt, pacman, conda and Docker keep those that
//! hbuild follows. Their files are read only when a download needs them.

use std::env::home_dir;
use std::path::PathBuf;

use super::{Layers, SettingOrigin, path_variable};

impl Layers {
    pub fn downloads(&self) -> hbuild_toolchains::Settings {
        let mirrors_only = self.mirrors_only();
        let given = |name| std::env::var(name).ok().filter(|alias: &String| !alias.is_empty());
        let docker = path_variable("DOCKER_CONFIG").or_else(|| Some(home_dir()?.join(".docker")));
        hbuild_toolchains::Settings {
            offline: self.offline().value,
            mirrors_only: mirrors_only.value,
            users_mirrors_only: mirrors_only.value
                && mirrors_only.origin != SettingOrigin::Workspace,
            mirrors: self.user.mirrors.clone(),
            workspace_mirrors: self.workspace.mirrors.clone(),
            workspace: self.root.clone(),
            apt_config: Some("/etc/apt".into()),
            pacman_mirrors: Some("/etc/pacman.d/mirrorlist".into()),
            conda_config: conda_files(),
            conda_alias: given("CONDA_CHANNEL_ALIAS").or_else(|| given("MAMBA_CHANNEL_ALIAS")),
            docker_config: docker.map(|folder| folder.join("config.json")),
        }
    }
}

/// The strongest comes first.
fn conda_files() -> Vec<PathBuf> {
    let home = home_dir();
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
