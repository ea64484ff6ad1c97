//! Makes packages of a tree.
//!
//! A package's bytes follow from the tree and the [`Metadata`] alone: not from the clock, the user,
//! the number of cores or the store's digest function. If a change here or in a library alters
//! them, `BEHAVIOUR_VERSION` must rise.

mod archive;
mod deb;
mod gpus;
mod oci;
mod pacman;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use hbuild_core::{Digest, Directory, Entry, Error, Result, Task, TaskContext};
pub use hbuild_starlark_rules::package::Identity;
use hbuild_starlark_rules::package::{Checked, Format, Gpus, Metadata, Packager};

use self::archive::Packer;
pub use self::gpus::GpuCheck;
pub(crate) use self::oci::CREATED;
pub(crate) use self::pacman::pacman_identity;

/// The [`Packager`] of every analysis whose graph is built.
pub struct Packaging;

impl Packager for Packaging {
    fn package(&self, metadata: Metadata, gpus: Gpus) -> Arc<dyn Task> {
        Arc::new(Package { metadata, gpus })
    }

    fn gpu_check(&self, gpus: Gpus, checked: Checked) -> Arc<dyn Task> {
        Arc::new(GpuCheck { gpus, checked })
    }
}

/// A task that yields a folder with one package of its first input, a tree that stands for `/`.
/// An image can take the tree of its lower layer as a second input. Files among the inputs list
/// the compiler calls that made the tree, for the error about a missing GPU target.
struct Package {
    metadata: Metadata,
    gpus: Gpus,
}

impl Package {
    fn pack(&self, packer: &Packer, tree: Digest, base: Option<Digest>) -> Result<Entry> {
        let members = packer.members(tree)?;
        let file = |digest| Entry::file(digest, false);
        let package = match self.metadata.format {
            Format::Tar => file(packer.tar_zst(&members, "")?),
            Format::Pacman => file(pacman::pack(packer, &self.metadata, &members)?),
            Format::Deb => file(deb::pack(packer, &self.metadata, members)?),
            Format::Oci => Entry::Dir(oci::pack(packer, &self.metadata, tree, base)?),
        };
        let folder = Directory::new([(self.metadata.file_name(), package)].into());
        packer.store.put_directory(&folder).map(Entry::Dir)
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
        Ok(vec!["v1".to_owned(), fields.map_err(std::io::Error::from)?])
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let packer = Packer { store: context.store(), check_stopped: &|| context.check_stopped() };
        let named = |error: Error| error.context(format_args!("cannot make {}", self.subject()));
        let (tree, base, calls) = match inputs {
            [Entry::Dir(tree), Entry::Dir(base), calls @ ..] => (*tree, Some(*base), calls),
            [Entry::Dir(tree), calls @ ..] => (*tree, None, calls),
            _ => return Err(named(Error::input("only a folder can be packed"))),
        };
        let check = GpuCheck { gpus: self.gpus.clone(), checked: Checked::Packages };
        check.require(&packer, &packer.members(tree).map_err(named)?, calls).map_err(named)?;
        self.pack(&packer, tree, base).map_err(named)
    }
}
