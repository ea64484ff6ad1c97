//! The symbol versions that a Linux system offers, by the age of its glibc.
//!
//! A distribution ships the C++ and GCC runtimes of its time. For each glibc, the manylinux policies
//! (PEP 600, as auditwheel applies it) name the oldest of those among the mainstream distributions.

use hbuild_core::{Error, Result};

use super::linking::{Binary, Load, loads};

/// How many symbols an error lists.
const SHOWN: usize = 12;

/// The families of symbol versions that come with a system, besides `GLIBC`.
const FAMILIES: [&str; 5] = ["GLIBCXX", "CXXABI", "GCC", "LIBATOMIC", "ZLIB"];

/// Each manylinux policy: the minor version of its glibc, and the newest version of each family.
const POLICIES: [(u32, [&str; 5]); 14] = [
    (17, ["3.4.19", "1.3.7", "4.8.0", "0", "1.2.5.2"]),
    (24, ["3.4.22", "1.3.10", "4.8.0", "1.2", "1.2.5.2"]),
    (26, ["3.4.22", "1.3.10", "4.8.0", "1.2", "1.2.5.2"]),
    (27, ["3.4.24", "1.3.11", "7.0.0", "1.2", "1.2.9"]),
    (28, ["3.4.24", "1.3.11", "7.0.0", "1.2", "1.2.9"]),
    (31, ["3.4.28", "1.3.12", "7.0.0", "1.2", "1.2.9"]),
    (34, ["3.4.29", "1.3.13", "11.0", "1.2", "1.2.9"]),
    (35, ["3.4.30", "1.3.13", "12.0.0", "1.2", "1.2.9"]),
    (36, ["3.4.30", "1.3.13", "12.0.0", "1.2", "1.2.9"]),
    (37, ["3.4.30", "1.3.13", "12.0.0", "1.2", "1.2.12"]),
    (38, ["3.4.30", "1.3.13", "12.0.0", "1.2", "1.2.12"]),
    (39, ["3.4.33", "1.3.15", "14.0.0", "1.2", "1.2.12"]),
    (40, ["3.4.33", "1.3.15", "14.0.0", "1.2", "1.2.12"]),
    (41, ["3.4.33", "1.3.15", "14.0.0", "1.2", "1.2.12"]),
];

const OF_GLIBC: &str = "libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1 \
    libanl.so.1 libresolv.so.2 libnsl.so.1 libmvec.so.1 ld-linux-x86-64.so.2 ld-linux-aarch64.so.1";
/// The libraries that define the versions of [`FAMILIES`].
const RUNTIMES: &str = "libstdc++.so.6 libgcc_s.so.1 libatomic.so.1 libz.so.1";
/// What else a manylinux wheel may load.
const OF_MANYLINUX: &str = "libexpat.so.1 libGL.so.1 libICE.so.6 libSM.so.6 libX11.so.6 \
    libXext.so.6 libXrender.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0";

fn is_among(library: &str, list: &str) -> bool {
    list.split(' ').any(|name| name == library)
}

/// Whether glibc brings `library`.
pub fn is_of_glibc(library: &str) -> bool {
    is_among(library, OF_GLIBC)
}

/// Whether every system has `library`, with symbol versions that tell its age.
pub fn is_runtime(library: &str) -> bool {
    is_of_glibc(library) || is_among(library, RUNTIMES)
}

/// Whether `library` comes with NVIDIA's driver. That may be installed without any package, or be
/// mounted into a container.
pub fn is_driver(library: &str) -> bool {
    ["libcuda.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so"]
        .iter()
        .any(|start| library.starts_with(start))
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

/// The first glibc that has the symbol version `name`, as in `[2, 34]`.
pub fn glibc_of(name: &str) -> Option<Vec<u32>> {
    match name.strip_prefix("GLIBC_")? {
        "ABI_DT_RELR" => Some(vec![2, 36]),
        version => numbers(version),
    }
}

/// What binaries can count on where they are installed.
#[derive(Clone, Copy)]
pub struct System {
    /// The minor version of its glibc.
    pub glibc: u32,
    /// The newest version of each of [`FAMILIES`].
    newest: [&'static str; 5],
}

impl System {
    /// The manylinux policies, oldest first.
    pub fn policies() -> impl Iterator<Item = Self> {
        POLICIES.into_iter().map(|(glibc, newest)| Self { glibc, newest })
    }

    /// The newest policy whose wheels install on this glibc.
    pub fn policy_for(glibc: u32) -> Self {
        let (glibc, newest) =
            POLICIES.into_iter().rfind(|(own, _)| *own <= glibc).unwrap_or(POLICIES[0]);
        Self { glibc, newest }
    }

    /// A system that has this glibc.
    pub fn with_glibc(glibc: u32) -> Self {
        let mut newest = Self::policy_for(glibc).newest;
        if (28..31).contains(&glibc) {
            // RHEL 8 and Debian 10 have GCC 8's library, which is one version past the policy.
            newest[0] = "3.4.25";
        }
        Self { glibc, newest }
    }

    /// Whether its policy lets a wheel load `library`.
    pub fn has_library(&self, library: &str) -> bool {
        (is_runtime(library) || is_among(library, OF_MANYLINUX))
            && (library != "libmvec.so.1" || self.glibc >= 24)
    }

    fn has_version(&self, name: &str) -> bool {
        let (family, version) = name.split_once('_').unwrap_or_default();
        match FAMILIES.iter().position(|known| *known == family) {
            _ if family == "GLIBC" => glibc_of(name).is_some_and(|it| it <= vec![2, self.glibc]),
            _ if name == "CXXABI_TM_1" => true,
            _ if name == "CXXABI_FLOAT128" => self.glibc >= 24,
            Some(at) => numbers(version).is_some_and(|it| Some(it) <= numbers(self.newest[at])),
            None => true,
        }
    }

    /// Each symbol version that `binaries` need and it lacks, in words. `is_own` tells the libraries
    /// that come with the binaries.
    pub fn lacks(&self, binaries: &[Binary], is_own: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut lines = Vec::new();
        for load in loads(binaries).filter(|it| is_runtime(it.library) && !is_own(it.library)) {
            let Load { binary: Binary { path, .. }, library, versions } = load;
            for version in versions.iter().filter(|version| !self.has_version(version)) {
                let symbols = load.imports().filter(|it| it.version.as_ref() == Some(version));
                let mut symbols: Vec<_> = symbols.map(|it| format!("{}@", it.name)).collect();
                if symbols.is_empty() {
                    symbols.push(String::new());
                }
                let line = |symbol| format!("/{path} needs {symbol}{version} of {library}");
                lines.extend(symbols.iter().map(line));
            }
        }
        lines
    }

    /// Fails if `binaries` would not load on it.
    pub fn require(&self, binaries: &[Binary], is_own: &dyn Fn(&str) -> bool) -> Result<()> {
        let lines = self.lacks(binaries, is_own);
        let Some((first, others)) = lines.split_first() else { return Ok(()) };
        let mut output: String = others.iter().take(SHOWN).map(|it| format!("{it}\n")).collect();
        if others.len() > SHOWN {
            output += &format!("and {} more\n", others.len() - SHOWN);
        }
        let for_runtime = match first.contains("GLIBC_") {
            true => "",
            false => ", link that library statically or put it in the package",
        };
        let message = format!("{first}, which a system with glibc 2.{} may lack", self.glibc);
        Err(Error::input(message).with_output(output).with_hint(format!(
            "build the file, and the static libraries in it, with the compilers of the toolchain \
             that has `glibc`{for_runtime}, or raise `glibc`"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::System;

    #[test]
    fn a_system_has_the_versions_of_its_time() {
        let rhel8 = System::with_glibc(28);
        for name in ["GLIBC_2.2.5", "GLIBC_2.28", "GLIBCXX_3.4", "GLIBCXX_3.4.25", "CXXABI_TM_1"] {
            assert!(rhel8.has_version(name), "{name}");
        }
        let later =
            "GLIBC_2.29 GLIBC_PRIVATE GLIBC_ABI_DT_RELR GLIBCXX_3.4.26 CXXABI_1.3.13 GCC_12.0.0";
        for name in later.split(' ') {
            assert!(!rhel8.has_version(name), "{name}");
        }
        assert!(!System::policy_for(28).has_version("GLIBCXX_3.4.25"));
        assert!(System::with_glibc(36).has_version("GLIBC_ABI_DT_RELR"));
        assert_eq!(System::policy_for(33).glibc, 31);
    }
}
