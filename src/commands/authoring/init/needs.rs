//! The packages that give a project the libraries that its build files ask for.

use std::collections::BTreeSet;

use super::build_file::Toolchain;
use super::survey::{Survey, System};

/// Libraries of ROCm that Debian packs as `libNAME-dev`.
const ROCM: &str = "hipblas hipcub hipfft hiprand hipsolver hipsparse rccl rocblas rocfft rocprim \
    rocrand rocsolver rocsparse rocthrust";
/// Libraries of CUDA that conda-forge packs as `libNAME-dev`.
const CUDA: &str = "cublas cufft curand cusolver cusparse";
/// The names of `find_package` and `-l`, in lower case, and their Debian package.
const DEBIAN: [(&str, &str); 15] = [
    ("bison", "bison"),
    ("blas lapack openblas", "libopenblas-dev"),
    ("boost", "libboost-all-dev"),
    ("bzip2 bz2", "libbz2-dev"),
    ("eigen3", "libeigen3-dev"),
    ("flex", "flex"),
    ("fmt", "libfmt-dev"),
    ("git", "git"),
    ("gtest", "libgtest-dev"),
    ("hwloc", "libhwloc-dev"),
    ("mpi", "libopenmpi-dev"),
    ("numa", "libnuma-dev"),
    ("openssl ssl crypto", "libssl-dev"),
    ("zlib z", "zlib1g-dev"),
    ("zstd", "libzstd-dev"),
];
/// What `find_package` finds in a toolchain as it is.
const PRESENT: &str = "cuda cudatoolkit hip openmp perl pkgconfig python python3 pythoninterp rocm \
    rocmcmakebuildtools threads";

#[derive(Default)]
pub struct Needs {
    pub debian: BTreeSet<String>,
    pub conda: BTreeSet<String>,
    /// What CMake requires, and no package is known for.
    pub unknown: BTreeSet<String>,
}

impl Needs {
    pub fn of(survey: &Survey, toolchain: &Toolchain) -> Self {
        let mut needs = Self::default();
        for words in survey.calls("find_package").filter(|words| words.contains(&"REQUIRED")) {
            if !needs.add(words[0], toolchain) && !words[0].contains('$') {
                needs.unknown.insert(words[0].to_owned());
            }
        }
        let words = survey.all.split(|c: char| c.is_whitespace() || "()=\"".contains(c));
        for word in words {
            if let Some(library) = word.strip_prefix("-l").or(word.strip_prefix("CUDA::")) {
                needs.add(library, toolchain);
            }
        }
        // Makefiles often put their libraries together from variables, as in `$(LIBRARIES:%=-l%)`.
        for library in
            ["nccl", "rccl"].into_iter().filter(|it| survey.needs_header(&format!("{it}.h")))
        {
            needs.add(library, toolchain);
        }
        if survey.system == System::Autotools {
            needs.debian.extend(["autoconf", "automake", "libtool"].map(String::from));
        }
        needs.debian.extend(survey.has_fortran.then(|| "gfortran".to_owned()));
        needs
    }

    /// Returns whether the toolchain then has the library.
    fn add(&mut self, library: &str, toolchain: &Toolchain) -> bool {
        let library = library.to_lowercase();
        let is_in = |names: &str| names.split(' ').any(|name| name == library);
        match (toolchain, DEBIAN.iter().find(|(names, _)| is_in(names))) {
            (Toolchain::Rocm(_), _) if is_in(ROCM) => {
                self.debian.insert(format!("lib{library}-dev"))
            }
            (Toolchain::Cuda(_), _) if is_in(CUDA) => {
                self.conda.insert(format!("lib{library}-dev"))
            }
            (Toolchain::Cuda(_), _) if library == "nccl" => self.conda.insert(library),
            (_, Some((_, package))) => self.debian.insert(package.to_string()),
            (_, None) => return is_in(PRESENT),
        };
        true
    }
}
