//! The layer that a private root has above those of its spec: a place for each mount, and `/dev`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::spec::SHIM;
use crate::{Grants, Root, SHIM_LINK, embedded};

/// The devices that every sandbox has.
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Files and folders have the mode 755, and everything has the time [`crate::EPOCH`].
pub enum Node<'a> {
    Folder,
    File(&'static [u8]),
    Symlink(&'a Path),
}

pub fn devices(grants: &Grants) -> impl Iterator<Item = &Path> {
    DEVICES
        .iter()
        .map(Path::new)
        .chain(grants.devices.iter().chain(&grants.terminal).map(PathBuf::as_path))
}

/// All that is in it, by absolute path. A folder comes before what it holds.
pub fn nodes<'a>(root: &'a Root, grants: &'a Grants) -> BTreeMap<&'a Path, Node<'a>> {
    let mut nodes = BTreeMap::new();
    let mut add = |path: &'a Path, node| {
        nodes.extend(path.ancestors().skip(1).map(|folder| (folder, Node::Folder)));
        nodes.insert(path, node);
    };
    for bind in &grants.readable {
        add(&bind.target, if bind.source.is_dir() { Node::Folder } else { Node::File(b"") });
    }
    root.writable.iter().chain(&grants.writable).for_each(|bind| add(&bind.target, Node::Folder));
    ["/proc", "/dev/shm"].into_iter().for_each(|path| add(path.as_ref(), Node::Folder));
    devices(grants).for_each(|device| add(device, Node::File(b"")));
    LINKS.into_iter().for_each(|(path, target)| add(path.as_ref(), Node::Symlink(target.as_ref())));
    grants.terminal.iter().for_each(|terminal| add("/dev/tty".as_ref(), Node::Symlink(terminal)));
    if root.intercepts {
        add(SHIM.as_ref(), Node::File(embedded::SHIM));
        add(SHIM_LINK.as_ref(), Node::Symlink(SHIM.as_ref()));
    }
    nodes
}
