//! Looks at a source tree: its build system, its languages, and the build folders in it.

use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result, text};

use super::includes::Files;
use super::systems::System;
use super::text::{calls, code};

const MAX_ENTRIES: usize = 1_000_000;

pub struct Survey {
    /// The folder that has the top build file.
    pub project: PathBuf,
    pub system: System,
    /// Those that the project has besides, unless the user has chosen.
    pub other_systems: Vec<System>,
    /// The top build file, and all of them, without comments.
    pub top: String,
    pub all: String,
    pub files: Files,
    pub has_hip: bool,
    pub has_cuda: bool,
    /// Whether a folder below has a `BUILD` file, which is most likely Bazel's.
    pub has_packages: bool,
    /// What CMake or Meson has configured, by their paths from the top.
    pub built: Vec<String>,
}

impl Survey {
    /// Of the source tree `folder`, whose part `project` is to be built.
    pub fn of(folder: &Path, project: PathBuf, chosen: Option<System>) -> Result<Self> {
        let (system, top, other_systems) = System::choose(&project, chosen)?;
        let mut survey = Self {
            top: code(&project.join(top)),
            project,
            system,
            other_systems,
            all: String::new(),
            files: Files::default(),
            has_hip: false,
            has_cuda: false,
            has_packages: false,
            built: Vec::new(),
        };
        survey.walk(folder)?;
        survey.built.sort();
        let squeezed: String = survey.all.to_lowercase().split_whitespace().collect();
        let mentions = |signs: &[&str]| signs.iter().any(|sign| squeezed.contains(sign));
        let languages =
            ["project", "enable_language", "add_languages"].map(|it| calls(&survey.all, it));
        let languages = Vec::from_iter(languages.into_iter().flatten().flatten());
        let hip = languages.contains(&"HIP");
        let cuda = languages.contains(&"CUDA") || languages.contains(&"cuda");
        survey.has_hip |= hip || mentions(&["hipcc", "find_package(hip", "hip::"]);
        survey.has_cuda |= cuda || mentions(&["nvcc", "find_package(cuda", "cuda::"]);
        Ok(survey)
    }

    fn walk(&mut self, top: &Path) -> Result<()> {
        let unreadable = |cause: std::io::Error| Error::input(cause.to_string());
        let mut pending = vec![top.to_owned()];
        let mut count = 0;
        while let Some(folder) = pending.pop() {
            let entries = fs_err::read_dir(folder).map_err(unreadable)?;
            let mut entries = entries.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
            entries.sort_by_key(fs_err::DirEntry::file_name);
            count += entries.len();
            if count > MAX_ENTRIES {
                let message = format!("{} holds more than a million files", top.display());
                return Err(Error::input(message).with_hint("name one project's folder"));
            }
            for entry in entries {
                let path = entry.path();
                let kind = entry.file_type().map_err(unreadable)?;
                let name = text::encode(entry.file_name());
                let is_built = if [".git", "hbuild-out"].contains(&name.as_str()) {
                    false
                } else if kind.is_dir() {
                    let is_built = name == "CMakeFiles"
                        || ["CMakeCache.txt", "meson-private"]
                            .iter()
                            .any(|it| path.join(it).exists());
                    pending.extend((!is_built).then(|| path.clone()));
                    is_built
                } else {
                    kind.is_file() && self.look_at(&path, &name)
                };
                if is_built {
                    self.built.push(text::encode(path.strip_prefix(top).unwrap_or(&path)));
                }
            }
        }
        Ok(())
    }

    /// Returns whether it is the cache of a CMake build.
    fn look_at(&mut self, path: &Path, name: &str) -> bool {
        self.has_packages |= name == "BUILD";
        self.files.add(name, path);
        if path.starts_with(&self.project) {
            self.has_hip |= name.ends_with(".hip");
            self.has_cuda |= name.ends_with(".cu");
            if self.system.reads(name) {
                self.all += &code(path);
            }
        }
        name == "CMakeCache.txt"
    }
}
