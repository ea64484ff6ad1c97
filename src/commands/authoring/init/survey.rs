//! Looks at a source tree: its build system, its languages, and CMake's build folders in it.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use hbuild_core::tree::path;
use hbuild_core::{Error, Result, text};

/// Build files are read up to this size.
const MAX_TEXT: u64 = 4 << 20;
/// Sources are read up to this size, for what they include.
const MAX_INCLUDES: u64 = 8 << 10;
const SOURCES: [&str; 9] = ["c", "cc", "cpp", "cu", "cuh", "cxx", "h", "hip", "hpp"];
const MAX_ENTRIES: usize = 1_000_000;
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum System {
    #[default]
    Cmake,
    Autotools,
    Make,
}

impl System {
    /// Those that `folder` has, each with its top file. A Makefile counts last, since
    /// the others write one.
    fn all_of(folder: &Path) -> Vec<(Self, &'static str)> {
        let signs = std::iter::once((Self::Cmake, "CMakeLists.txt"))
            .chain(["configure.ac", "configure"].map(|name| (Self::Autotools, name)))
            .chain(MAKEFILES.map(|name| (Self::Make, name)));
        let mut found = Vec::from_iter(signs.filter(|(_, name)| folder.join(name).is_file()));
        found.dedup_by_key(|(system, _)| *system);
        found
    }

    /// The rule that builds with it.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Cmake => "cmake",
            Self::Autotools => "autotools",
            Self::Make => "make",
        }
    }

    fn reads(self, name: &str) -> bool {
        match self {
            Self::Cmake => name == "CMakeLists.txt" || name.ends_with(".cmake"),
            Self::Autotools => ["configure.ac", "Makefile.am", "Makefile.in"].contains(&name),
            Self::Make => MAKEFILES.contains(&name) || name.ends_with(".mk"),
        }
    }
}

#[derive(Default)]
pub struct Survey {
    pub system: System,
    /// Those that the project has besides, unless the user has chosen.
    pub other_systems: Vec<System>,
    /// The top build file, and all of them, without comments.
    pub top: String,
    pub all: String,
    /// The files that its sources include, and those that it has itself, by their last names.
    included: BTreeSet<String>,
    headers: BTreeSet<String>,
    pub has_hip: bool,
    pub has_cuda: bool,
    pub has_fortran: bool,
    /// Whether a folder below has a `BUILD` file, which is most likely Bazel's.
    pub has_packages: bool,
    /// What CMake has configured, by their paths from the top.
    pub built: Vec<String>,
}

impl Survey {
    pub fn of(folder: &Path, chosen: Option<System>) -> Result<Self> {
        let mut systems = System::all_of(folder);
        systems.retain(|(system, _)| chosen.is_none_or(|chosen| chosen == *system));
        let Some(&(system, top)) = systems.first() else {
            return Err(match chosen {
                Some(system) => {
                    Error::input(format!("{} has no files for {}", folder.display(), system.rule()))
                        .with_hint("name another build system, or none")
                }
                None => unrecognised(folder),
            });
        };
        let is_configured =
            ["CMakeCache.txt", "config.status"].iter().any(|it| folder.join(it).exists());
        let others = systems[1..].iter().map(|(system, _)| *system);
        let other_systems = others.filter(|it| *it != System::Make || !is_configured).collect();
        let top = code(&folder.join(top));
        let mut survey = Self { system, other_systems, top, ..Self::default() };
        survey.walk(folder)?;
        survey.built.sort();
        let squeezed: String = survey.all.to_lowercase().split_whitespace().collect();
        let mentions = |signs: &[&str]| signs.iter().any(|sign| squeezed.contains(sign));
        let languages = survey.calls("project").chain(survey.calls("enable_language"));
        let languages = Vec::from_iter(languages.flatten());
        let hip = languages.contains(&"HIP");
        let cuda = languages.contains(&"CUDA");
        survey.has_hip |= hip || mentions(&["hipcc", "find_package(hip", "hip::"]);
        survey.has_cuda |= cuda || mentions(&["nvcc", "find_package(cuda", "cuda::"]);
        Ok(survey)
    }

    /// The words of each call of a CMake command.
    pub fn calls<'a>(&'a self, command: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
        calls(&self.all, command)
    }

    /// Whether a source includes the header `name`, and the project has none of its own.
    pub fn needs_header(&self, name: &str) -> bool {
        self.included.contains(name) && !self.headers.contains(name)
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
                    let is_built = name == "CMakeFiles" || path.join("CMakeCache.txt").exists();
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
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        self.has_hip |= extension == "hip";
        self.has_cuda |= extension == "cu";
        self.has_fortran |= extension.eq_ignore_ascii_case("f90");
        self.has_packages |= name == "BUILD";
        if name.contains(".h") {
            self.headers.insert(name.trim_end_matches(".in").to_owned());
        }
        if SOURCES.contains(&extension) {
            let start = start_of(path, MAX_INCLUDES);
            let includes = start.lines().filter_map(|line| line.trim().strip_prefix("#include"));
            let files = includes.filter_map(|rest| rest.split(['<', '>', '"']).nth(1));
            self.included.extend(files.map(|file| path::split(file).1.to_owned()));
        }
        if self.system.reads(name) {
            self.all += &code(path);
        }
        name == "CMakeCache.txt"
    }
}

/// The words of each call of `command` in `code`, which is in either case.
pub fn calls<'a>(code: &'a str, command: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    code.match_indices('(').filter_map(move |(at, _)| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let name = code[..at].trim_end().rsplit(|c| !is_name(c)).next()?;
        let inside =
            name.eq_ignore_ascii_case(command).then(|| code[at + 1..].split(')').next())??;
        let words = inside.split(|c: char| c.is_whitespace() || "\",[]".contains(c));
        Some(words.filter(|word| !word.is_empty()).collect())
    })
}

/// A file that cannot be read says nothing here. The build will name it.
fn start_of(path: &Path, length: u64) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(length).read_to_end(&mut bytes));
    // It may be in any encoding, or cut inside a character.
    text::from_file(String::from_utf8_lossy(&bytes).as_bytes()).unwrap_or_default().to_owned()
}

/// A build file without its comments.
fn code(path: &Path) -> String {
    let text = start_of(path, MAX_TEXT);
    let lines = text.lines();
    lines.flat_map(|line| [line.split('#').next().unwrap_or_default(), "\n"]).collect()
}

fn unrecognised(folder: &Path) -> Error {
    let children = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let project =
        children.map(|child| child.path()).filter(|it| !System::all_of(it).is_empty()).min();
    let hint = match project {
        _ if folder.join("PKGBUILD").exists() => "for the PKGBUILD, run `hbuild import`".to_owned(),
        Some(project) => format!("{} has one: name that folder", project.display()),
        None => {
            "write a BUILD file by hand, beside an empty hbuild.toml: `hip_binary`, `cc_binary` \
            and `genrule` need no build system"
                .to_owned()
        }
    };
    let message = "has no CMakeLists.txt, configure.ac, configure or Makefile";
    Error::input(format!("{} {message}, so nothing was written", folder.display())).with_hint(hint)
}
