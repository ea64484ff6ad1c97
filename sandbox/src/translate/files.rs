//! What a translating sandbox keeps on the host while it runs, where one in namespaces mounts a tmpfs.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use libc::sock_filter;
use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use super::processes::Family;
use super::rules;
use super::view::{Rights, View};
use crate::proc_file::own_link;
use crate::setup::{Op, c_string};
use crate::top_layer::{self, Node};
use crate::{Error, Grants, Root};

/// The top layer, `/dev/shm`, the shim's socket, and the table of mounts that uses them.
pub struct Files {
    pub(super) view: View,
    /// A random number that the command never sees. See [`rules`].
    pub(super) secret: u64,
    scratch: TempDir,
    /// The scratch folder, whose own path may be too long for a socket's address.
    handle: OwnedFd,
}

impl Files {
    pub fn new(root: &Root, grants: &Grants) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new().permissions(private).tempdir_in(&root.scratch)?;
        let top = scratch.path().join("top");
        write_top_layer(&top, root, grants)?;
        let shared_memory = scratch.path().join("shm");
        fs::create_dir(&shared_memory)?;
        fs::set_permissions(&shared_memory, Permissions::from_mode(0o1777))?;

        let mut view = View::new([&top].into_iter().chain(&root.layers))?;
        view.mount("/proc".as_ref(), "/proc".as_ref(), Rights::Proc)?;
        view.mount(&shared_memory, "/dev/shm".as_ref(), Rights::Write)?;
        for bind in root.writable.iter().chain(&grants.writable) {
            view.mount(&bind.source, &bind.target, Rights::Write)?;
        }
        for bind in &grants.readable {
            view.mount(&bind.source, &bind.target, Rights::Read)?;
        }
        for device in top_layer::devices(grants) {
            view.mount(device, device, Rights::Read)?;
        }
        let secret = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        let handle =
            rustix::fs::open(scratch.path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { view, secret, scratch, handle })
    }

    /// The host folder that holds them.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Where the sandbox's folder `inside` is on the host.
    pub fn host_folder(&self, inside: &Path) -> io::Result<PathBuf> {
        let nobody = Family { init: 0 };
        let found = self.view.find(nobody.asker(0), inside, true).and_then(|it| it.existing());
        found.map(|place| place.host_path()).map_err(|cause| {
            let message = format!("cannot enter {} in the sandbox: {cause}", inside.display());
            io::Error::new(cause.kind(), message)
        })
    }

    /// The start of the sandbox's filter.
    pub fn rules(&self) -> Vec<sock_filter> {
        rules::rules(self.secret)
    }

    /// Opens the socket that the shim calls. It is a file, since any user of the host could call an
    /// abstract one.
    pub fn listen_to_shim(&self) -> Result<OwnedFd, Error> {
        let socket = UnixListener::bind(self.shim_socket())?;
        rustix::net::sockopt::set_socket_passcred(&socket, true)?;
        Ok(socket.into())
    }

    pub(super) fn shim_socket(&self) -> PathBuf {
        Path::new(&own_link(&self.handle)).join("shim")
    }
}

fn write_top_layer(top: &Path, root: &Root, grants: &Grants) -> io::Result<()> {
    let mut made = Vec::new();
    for (inside, node) in top_layer::nodes(root, grants) {
        let path = top.join(inside.strip_prefix("/").unwrap_or(inside));
        match node {
            Node::Folder => fs::create_dir(&path)?,
            Node::File(content) => fs::write(&path, content)?,
            Node::Symlink(target) => std::os::unix::fs::symlink(target, &path)?,
        }
        if !matches!(node, Node::Symlink(_)) {
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        }
        made.push(path);
    }
    made.into_iter().try_for_each(|path| Op::FixTime(c_string(path)?).apply())
}
