//! Makes packages of a tree.
//!
//! A package's bytes follow from the tree and the [`Metadata`] alone: not from the clock, the user,
//! the number of cores or the store's digest function. If a change here or in a library alters
//! them, `BEHAVIOUR_VERSION` must rise.

mod archive;
mod deb;
mod gpus;
mod linking;
mod oci;
mod owners;
mod pacman;
mod rpm;
mod shlibdeps;
mod systems;
#[cfg(test)]
mod tests;
mod wheel;

use std::collections::BTreeSet;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Result, Task, TaskContext};
pub use hbuild_starlark_rules::package::Identity;
use hbuild_starlark_rules::package::{Checked, Format, Gpus, Libraries, Metadata, Packager};

use self::archive::Packer;
pub use self::gpus::GpuCheck;
pub(crate) use self::oci::CREATED;
use self::owners::LibraryOwners;
pub(crate) use self::pacman::pacman_identity;
use self::systems::{System, is_driver};
use self::wheel::Wheel;
pub(crate) use self::wheel::wheel_identity;

/// The [`Packager`] of every analysis whose graph is built.
pub struct Packaging;

impl Packager for Packaging {
    fn package(&self, metadata: Metadata, gpus: Gpus) -> Arc<dyn Task> {
        Arc::new(Package { metadata, gpus })
    }

    fn wheel(&self, architecture: String, libraries: Libraries, gpus: Gpus) -> Arc<dyn Task> {
        Arc::new(Wheel { architecture, libraries, gpus })
    }

    fn library_owners(&self, apt: Vec<Arc<dyn Task>>) -> Arc<dyn Task> {
        Arc::new(LibraryOwners { apt })
    }

    fn gpu_check(&self, gpus: Gpus, checked: Checked) -> Arc<dyn Task> {
        Arc::new(GpuCheck { gpus, checked })
    }
}

/// A task that makes one package of its first input, a tree that stands for `/`. A second folder is
/// an image's lower layer, or for a deb what [`LibraryOwners`] yields. Files among the inputs list
/// the compiler calls that made the tree, for the error about a missing GPU target.
struct Package {
    metadata: Metadata,
    gpus: Gpus,
}

impl Package {
    fn pack(&self, packer: &Packer, tree: Digest, second: Option<Digest>) -> Result<Entry> {
        let members = packer.members(tree)?;
        let Metadata { format, architecture, libraries, .. } = &self.metadata;
        let derives = libraries.derive && matches!(format, Format::Deb | Format::Rpm);
        let binaries = match derives || libraries.glibc.is_some() {
            true => linking::binaries(packer, &members, architecture)?,
            false => Vec::new(),
        };
        let names = members.iter().filter(|member| !matches!(member.entry, Entry::Dir(_)));
        let own: BTreeSet<_> = names.map(|member| path::split(&member.path).1).collect();
        let is_own = |library: &str| own.contains(library);
        if let Some(glibc) = libraries.glibc {
            System::with_glibc(glibc).require(&binaries, &is_own)?;
        }
        let mut metadata = self.metadata.clone();
        let mut warnings = Vec::new();
        if derives {
            let external = libraries.external_names().map_err(|invalid| invalid.error)?;
            let needs_package = |it: &str| !is_own(it) && !is_driver(it) && !external.is_match(it);
            let loads = linking::loads(&binaries).filter(|load| needs_package(load.library));
            if *format == Format::Deb {
                warnings = shlibdeps::derive(packer.store, second, loads, &mut metadata)?;
            } else {
                rpm::derive(&binaries, loads, &mut metadata);
            }
        }
        let file = |digest| Entry::file(digest, false);
        let package = match format {
            Format::Tar => file(packer.tar_zst(&members, "")?),
            Format::Pacman => file(pacman::pack(packer, &metadata, &members)?),
            Format::Deb => file(deb::pack(packer, &metadata, members)?),
            Format::Oci => Entry::Dir(oci::pack(packer, &metadata, tree, second)?),
            Format::Rpm => file(rpm::pack(packer, &metadata, &members)?),
        };
        packer.result(&metadata.file_name(), package, &warnings)
    }
}

impl Task for Package {
    fn kind(&self) -> &'static str {
        "package"
    }

    fn subject(&self) -> String {
        self.metadata.file_name()
    }

    fn key(&self) -> Result<Vec<String>> {
        let fields = serde_json::to_string(&(&self.metadata, &self.gpus));
        Ok(vec!["v2".to_owned(), fields.map_err(std::io::Error::from)?])
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let packer = Packer { store: context.store(), check_stopped: &|| context.check_stopped() };
        let named = |error: Error| error.context(format_args!("cannot make {}", self.subject()));
        let (tree, second, calls) = match inputs {
            [Entry::Dir(tree), Entry::Dir(second), calls @ ..] => (*tree, Some(*second), calls),
            [Entry::Dir(tree), calls @ ..] => (*tree, None, calls),
            _ => return Err(named(Error::input("only a folder can be packed"))),
        };
        let check = GpuCheck { gpus: self.gpus.clone(), checked: Checked::Packages };
        check.require(&packer, &packer.members(tree).map_err(named)?, calls).map_err(named)?;
        self.pack(&packer, tree, second).map_err(named)
    }
}
