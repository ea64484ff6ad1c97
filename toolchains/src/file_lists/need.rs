//! What a build can lack, and which paths of a package would meet that need.

use std::fmt;

use hbuild_core::tree::path;

use super::list::FileList;

/// Something that a step looked for in vain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// As `#include` names it.
    Header(String),
    /// As `-l` names it, or the whole name of its file.
    Library(String),
    /// A name on the `PATH`, or a path.
    Program(String),
    /// As CMake's `find_package` or Meson's `dependency` names it.
    Package(String),
    /// A module of pkg-config.
    PkgConfig(String),
    /// As Python's `import` names it.
    PythonModule(String),
}

/// Debian's usual package for a need whose file no list shows, since a script links it to one of
/// several alternatives, or whose files are named unlike it. The needs are in lower case.
pub const USUAL: [(&str, &str); 12] = [
    ("awk", "mawk"),
    ("blas cblas cblas.h lapack openblas", "libopenblas-dev"),
    ("aclocal automake", "automake"),
    ("bzip2 bz2", "libbz2-dev"),
    ("cc", "gcc"),
    ("c++", "g++"),
    ("f77 f95", "gfortran"),
    ("mpi mpi.h mpi-c mpi-cxx mpi_cxx mpic++ mpicc mpicxx mpif90 mpifort ompi", "libopenmpi-dev"),
    ("mpiexec mpirun", "openmpi-bin"),
    ("python.h python3 python pythonlibs", "python3-dev"),
    ("which", "debianutils"),
    ("yacc", "bison"),
];

/// A file that would meet a need.
pub struct Match<'a> {
    pub path: &'a str,
    pub package: &'a str,
    /// The folder that the build must be told to search, if tools do not by themselves.
    pub folder: Option<&'a str>,
}

impl Need {
    /// Its name, without its kind.
    pub fn name(&self) -> &str {
        let (Self::Header(name)
        | Self::Library(name)
        | Self::Program(name)
        | Self::Package(name)
        | Self::PkgConfig(name)
        | Self::PythonModule(name)) = self;
        name
    }

    /// Its entry in [`USUAL`].
    pub(crate) fn usual_package(&self) -> Option<&'static str> {
        let name = self.name().to_lowercase();
        let (_, package) = USUAL.iter().find(|(needs, _)| needs.split(' ').any(|it| it == name))?;
        // The programs `python` and `bzip2` are not in the packages of their libraries.
        let is_program = matches!(self, Self::Program(_));
        (is_program != package.ends_with("-dev") || name.starts_with("mpi")).then_some(package)
    }

    /// The files of `list` that would meet it.
    pub(crate) fn matches<'a>(&self, list: &'a FileList) -> Vec<Match<'a>> {
        match self {
            Self::Header(name) => headers(list, name),
            Self::Library(name) => libraries(list, name),
            Self::Program(name) => {
                let (folder, name) = path::split(name);
                let absolute = folder.strip_prefix('/').map(usual_form);
                let is_system_path = folder.is_empty() || absolute.is_some_and(is_program_folder);
                in_folders(list, name, |it| is_system_path && is_program_folder(it))
            }
            Self::PkgConfig(name) => in_folders(list, &format!("{name}.pc"), is_pkg_config_folder),
            Self::PythonModule(name) => {
                let name = name.replace('.', "/");
                let files = [format!("{name}/__init__.py"), format!("{name}.py")];
                let is_site = |folder: &str| folder == "lib/python3/dist-packages";
                files.iter().flat_map(|file| in_folders(list, file, is_site)).collect()
            }
            // A package with no file for CMake is found by a module, which looks for one of the others.
            Self::Package(name) => {
                let name = name.to_lowercase();
                let mut ways =
                    [cmake_files, pkg_config_files, libraries, header_named, program_named]
                        .into_iter();
                ways.find_map(|way| Some(way(list, &name)).filter(|it| !it.is_empty()))
                    .unwrap_or_default()
            }
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(name) if !is_library_file(name) => write!(f, "`lib{name}.so`"),
            Self::Header(name) | Self::Library(name) | Self::Program(name) => write!(f, "`{name}`"),
            Self::Package(name) => write!(f, "package `{name}`"),
            Self::PkgConfig(name) => write!(f, "pkg-config module `{name}`"),
            Self::PythonModule(name) => write!(f, "Python module `{name}`"),
        }
    }
}

/// Whether some need could match `path`. A list holds no other files.
pub fn is_sought(path: &str) -> bool {
    let (folder, name) = path::split(path);
    let folder = usual_form(folder);
    if let Some(below) = folder.strip_prefix("lib/python3/dist-packages") {
        return name.ends_with(".py") && below.matches('/').count() < 3;
    }
    path::components(folder).next() == Some("include")
        || is_program_folder(folder)
        || is_library_folder(folder) && is_library_file(name)
        || name.ends_with(".pc")
        || name.ends_with("onfig.cmake")
}

/// `folder` below the prefix that tools search it in: `/usr`, a vendor's, CUDA's folder for a CPU, or LLVM's own.
fn usual_form(folder: &str) -> &str {
    let after = |start: &str| Some(folder.strip_prefix(start)?.split_once('/')?.1);
    // Clang's own headers are in lib/clang/VERSION/include.
    let in_llvm = after("usr/lib/llvm-").map(|rest| match rest.strip_prefix("lib/clang/") {
        Some(own) => own.split_once('/').map_or(rest, |(_, rest)| rest),
        None => rest,
    });
    let prefixes = ["opt/rocm/llvm/", "opt/rocm/", "usr/local/cuda/", "usr/"];
    let in_prefix = prefixes.iter().find_map(|prefix| folder.strip_prefix(prefix));
    in_llvm.or(after("targets/")).or(after("opt/rocm-")).or(in_prefix).unwrap_or(folder)
}

/// What follows `start` and Debian's folder for the CPU, if there is one, in `folder`.
fn below<'a>(start: &str, folder: &'a str) -> Option<&'a str> {
    let rest = folder.strip_prefix(start)?;
    let mut own = ["/x86_64-linux-gnu", "/aarch64-linux-gnu"].into_iter();
    Some(own.find_map(|own| rest.strip_prefix(own)).unwrap_or(rest))
}

fn is_program_folder(folder: &str) -> bool {
    folder == "bin" || folder == "sbin"
}

fn is_library_folder(folder: &str) -> bool {
    matches!(below("lib", folder), Some("" | "/stubs"))
}

fn is_pkg_config_folder(folder: &str) -> bool {
    below("lib", folder) == Some("/pkgconfig") || folder == "share/pkgconfig"
}

fn is_library_file(name: &str) -> bool {
    name.ends_with(".so") || name.ends_with(".a") || name.contains(".so.")
}

/// The files `FOLDER/name` whose folder, in its usual form, is searched.
fn in_folders<'a>(
    list: &'a FileList,
    name: &str,
    is_searched: impl Fn(&str) -> bool,
) -> Vec<Match<'a>> {
    let ending = format!("/{name}");
    let mut files = list.files(&ending);
    files.retain(|(path, _)| is_searched(usual_form(&path[..path.len() - ending.len()])));
    files.into_iter().map(|(path, package)| Match { path, package, folder: None }).collect()
}

fn libraries<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    let files = match is_library_file(name) {
        true => vec![name.to_owned()],
        false => vec![format!("lib{name}.so"), format!("lib{name}.a")],
    };
    let mut found = files.iter().map(|file| in_folders(list, file, is_library_folder));
    found.find(|matches| !matches.is_empty()).unwrap_or_default()
}

fn headers<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    let is_searched = |folder: &str| matches!(below("include", folder), Some("" | "/cccl"));
    let found = in_folders(list, name, is_searched);
    if !found.is_empty() {
        return found;
    }
    // Many libraries have a `config.h` or a `zlib.h` in their own folder. So one in a deeper folder
    // counts only if the package is named for it, as libeigen3-dev is for eigen3/Eigen/Core.
    let stem = name.split(['/', '.']).next().unwrap_or(name).to_lowercase();
    let is_named_for_it = |package: &str| {
        let version = package.trim_start_matches("lib").strip_prefix(&stem);
        let version = version.and_then(|rest| rest.strip_suffix("-dev"));
        version.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || ".-".contains(c)))
    };
    let mut found = in_folders(list, name, |folder| folder.starts_with("include/"));
    found.retain(|it| is_named_for_it(it.package));
    found.iter_mut().for_each(|it| it.folder = Some(&it.path[..it.path.len() - name.len() - 1]));
    found
}

fn header_named<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    headers(list, &format!("{name}.h"))
}

/// A tool such as Bison, whose package has its name.
fn program_named<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    let mut found = in_folders(list, name, is_program_folder);
    found.retain(|it| it.package == name);
    found
}

fn cmake_files<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    let names = [format!("{name}config.cmake"), format!("{name}-config.cmake")];
    // CMake looks in lib/cmake/NAME*, lib/NAME*, lib/NAME*/cmake and the same below share.
    let is_searched = |folder: &str| {
        let rest = below("lib", folder).or(folder.strip_prefix("share")).unwrap_or_default();
        rest.trim_start_matches("/cmake").to_lowercase().starts_with(&format!("/{name}"))
    };
    in_any_case(list, "onfig.cmake", &names, is_searched)
}

fn pkg_config_files<'a>(list: &'a FileList, name: &str) -> Vec<Match<'a>> {
    in_any_case(list, ".pc", &[format!("{name}.pc"), format!("lib{name}.pc")], is_pkg_config_folder)
}

/// Does as [`in_folders`], for `names` that share an `ending` and may be written with capitals.
fn in_any_case<'a>(
    list: &'a FileList,
    ending: &str,
    names: &[String],
    is_searched: impl Fn(&str) -> bool,
) -> Vec<Match<'a>> {
    let mut files = list.files(ending);
    files.retain(|(path, _)| {
        let (folder, name) = path::split(path);
        names.iter().any(|it| it.eq_ignore_ascii_case(name)) && is_searched(usual_form(folder))
    });
    files.into_iter().map(|(path, package)| Match { path, package, folder: None }).collect()
}
