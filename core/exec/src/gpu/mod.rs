//! Finds the host's GPUs, and what a sandbox needs of the host to use them.
//!
//! Only tests and programs that the user runs get a GPU. No other action does, so none can build
//! for the machine that it happens to run on.

mod amd;
mod libraries;
mod nvidia;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use hbuild_sandbox::{Bind, Grants};

use hbuild_store::{Digest, Entry, Result, Store, text};

/// What both vendors' runtimes read to learn how processors, memory and buses are laid out.
const TOPOLOGY: [&str; 3] = ["/sys/bus/pci", "/sys/class/pci_bus", "/sys/devices/system"];

/// A maker of GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// AMD, through ROCm.
    Amd,
    /// NVIDIA, through CUDA.
    Nvidia,
}

/// The usable GPUs of one vendor.
pub struct Gpu {
    /// Their models and their driver's version.
    pub description: String,
    /// The caller's variables that choose among them.
    pub env: BTreeMap<String, String>,
    devices: Vec<PathBuf>,
    /// Folders of `/sys` besides the topology.
    folders: &'static [&'static str],
    /// The driver's libraries, by the names that programs load.
    libraries: BTreeMap<String, PathBuf>,
}

impl Gpu {
    /// Looks at the host. The error says why it has no such GPU to offer.
    pub fn find(vendor: Vendor) -> Result<Self, String> {
        match vendor {
            Vendor::Amd => amd::find(),
            Vendor::Nvidia => nvidia::find(),
        }
    }

    /// Adds it to the `grants` of a sandbox whose filesystem is `root`.
    pub fn grant(&self, store: &Store, root: Digest, grants: &mut Grants) -> Result<()> {
        grants.process_files = true;
        grants.devices.extend(self.devices.iter().cloned());
        let named = TOPOLOGY.iter().chain(self.folders).map(PathBuf::from);
        for folder in named.filter(|folder| folder.is_dir()).chain(pci_roots()) {
            if grants.readable.iter().all(|bind| bind.target != folder) {
                grants.readable.push(Bind { source: folder.clone(), target: folder });
            }
        }
        for folder in library_folders(store, root)? {
            grants.readable.extend(self.libraries.iter().map(|(name, file)| Bind {
                source: file.clone(),
                target: Path::new(&text::decode(&folder)).join(name),
            }));
        }
        Ok(())
    }
}

/// The folders of `root` that a loader searches by itself. There the driver hides any that the
/// toolchain has, and needs no variable, which would change the keys of a check step's compiles.
fn library_folders(store: &Store, root: Digest) -> Result<BTreeSet<String>> {
    let mut folders = BTreeSet::new();
    for folder in libraries::system_folders() {
        if let Some((real, Entry::Dir(_))) = store.resolve(root, &folder)?.found {
            folders.insert(real);
        }
    }
    if folders.is_empty() {
        folders.insert("/usr/lib".to_owned());
    }
    Ok(folders)
}

/// The folders that the links in `/sys/bus/pci` lead into.
fn pci_roots() -> BTreeSet<PathBuf> {
    let root = |link: PathBuf| {
        let device = link.canonicalize().ok()?;
        let roots = device.ancestors().filter(|folder| name(folder).starts_with("pci"));
        roots.last().filter(|root| root.starts_with("/sys/devices")).map(Path::to_owned)
    };
    list("/sys/bus/pci/devices").into_iter().filter_map(root).collect()
}

/// The caller's values of `choosers`, which each pick some of `count` GPUs, and of `others`.
fn choice(
    choosers: &[&str],
    others: &[&str],
    count: usize,
) -> Result<BTreeMap<String, String>, String> {
    let set = |name: &&str| Some(((*name).to_owned(), text::encode(std::env::var_os(name)?)));
    match choosers.iter().filter_map(set).find(|(_, list)| !picks_any(list, count)) {
        Some((name, list)) => Err(format!("{name}={list:?} hides every GPU")),
        None => Ok(choosers.iter().chain(others).filter_map(set).collect()),
    }
}

/// A runtime reads such a list up to the first entry that names no GPU.
fn picks_any(list: &str, count: usize) -> bool {
    let first = list.split(',').next().unwrap_or_default().trim();
    first.parse().is_ok_and(|index: usize| index < count)
        || first.starts_with("GPU-")
        || first.starts_with("MIG-")
}

/// `path`, if it is a device that this user can open.
fn usable(path: impl Into<PathBuf>) -> Result<PathBuf, String> {
    let path = path.into();
    match fs::OpenOptions::new().read(true).write(true).open(&path) {
        Ok(_) if is_device(&path) => Ok(path),
        Ok(_) => Err(format!("{} is not a device", path.display())),
        Err(cause) => Err(format!("cannot open {}: {cause}", path.display())),
    }
}

fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_char_device())
}

/// What is in a folder, sorted. One that cannot be read is empty.
fn list(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

/// The rest of the line of `text` that starts with `key`.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}
