//! Chooses the system that a PKGBUILD is built on, by what the indexes of each candidate have.

use std::collections::BTreeSet;

use hbuild_core::{Error, Listener, Result};
use hbuild_toolchains::{Request, apt_offers, pacman_offers};

use super::mapping::{Debian, Needs, Table};
use super::scratch::Scratch;

/// The newest CUDA of which conda-forge has every part.
pub const CUDA: &str = "13.2";
const NEW_ROCM: Rocm = Rocm { version: "7.2", llvm: "-22" };
const OLD_ROCM: Rocm = Rocm { version: "5.7", llvm: "-17" };

#[derive(Default)]
struct Rocm {
    version: &'static str,
    /// What ends the names of its LLVM packages.
    llvm: &'static str,
}

/// Whose packages make the toolchain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Distro {
    Arch,
    Debian,
}

pub struct System {
    pub distro: Distro,
    /// The version of ROCm to add to Debian, or nothing.
    pub rocm: &'static str,
    pub needs: Needs,
}

impl System {
    /// The system of `distro` for the build dependencies `names`.
    pub fn choose(
        distro: Distro,
        names: &BTreeSet<&str>,
        table: &Table,
        scratch: &Scratch,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let unexpected = || Error::host("makepkg_toolchain asked for other packages than expected");
        if distro == Distro::Arch {
            let Request::Pacman(request) = scratch.request("distro = 'arch'")? else {
                return Err(unexpected());
            };
            let offered = pacman_offers(&scratch.fetcher, &request, listener)?;
            return Ok(Self { distro, rocm: "", needs: table.on_arch(names, &offered) });
        }
        let on_debian = |Rocm { version: rocm, llvm }| {
            let Request::Apt(request) = scratch.request(&format!("rocm = '{rocm}'"))? else {
                return Err(unexpected());
            };
            let offers = &apt_offers(&scratch.fetcher, &request, listener)?;
            Ok(Self { distro, rocm, needs: table.on_debian(names, &Debian { offers, llvm }) })
        };
        match (table.brings(names, "@rocm"), table.brings(names, "@cuda")) {
            (false, _) => on_debian(Rocm::default()),
            (true, false) => on_debian(NEW_ROCM),
            // 5.7 is on the Debian release that CUDA supports, so 7.2 is taken only if it has more.
            (true, true) => {
                let old = on_debian(OLD_ROCM)?;
                if old.needs.unmapped.is_empty() {
                    return Ok(old);
                }
                let new = on_debian(NEW_ROCM)?;
                Ok(if new.needs.unmapped.len() < old.needs.unmapped.len() { new } else { old })
            }
        }
    }
}
