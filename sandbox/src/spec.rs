//! The description of one confined command.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

/// The user and group id of every process in a private root.
pub const USER_ID: u32 = 1000;
pub(crate) const HOST_NAME: &str = "hbuild";
pub(crate) const DOMAIN_NAME: &str = "(none)";
/// The time, in seconds since 1970, of the files that the sandbox itself makes: 2000-01-01.
pub const EPOCH: i64 = 946_684_800;

/// A command and everything that it may see.
#[derive(Debug)]
pub struct Spec {
    /// The file to run. A name without a slash is looked up in the `PATH` of `env`.
    pub program: OsString,
    /// The arguments, starting with the program's name.
    pub args: Vec<OsString>,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The working directory, as the command sees it.
    pub cwd: PathBuf,
    /// What hides the host.
    pub confinement: Confinement,
    /// Where the standard streams lead.
    pub streams: Streams,
    /// The wall time after which every process is killed.
    pub timeout: Option<Duration>,
    /// Whether to pause at each use of a path, until the observer has been told of it.
    pub trace: bool,
}

impl Spec {
    /// Its root, if the supervisor is to translate its paths.
    pub(crate) fn translated_root(&self) -> Option<&Root> {
        match &self.confinement {
            Confinement::Root(root) if root.mechanism == Mechanism::Translation => Some(root),
            _ => None,
        }
    }

    /// Whether the shim can stand in for programs.
    pub(crate) fn intercepts(&self) -> bool {
        matches!(&self.confinement, Confinement::Root(root) if root.intercepts)
    }
}

/// The two kinds of sandbox.
#[derive(Clone, Debug)]
pub enum Confinement {
    /// A private root, processes and network.
    Root(Root),
    /// The host's own filesystem, restricted by Landlock, and no sockets at all.
    Host {
        /// Paths that can be read and run. Those that do not exist are left out.
        readable: Vec<PathBuf>,
        /// Folders that can also be written.
        writable: Vec<PathBuf>,
    },
}

/// How a private root is made. A command sees the same files, paths and user in each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// Namespaces, with Landlock inside.
    Namespaces,
    /// Namespaces, on a kernel without Landlock.
    NamespacesAlone,
    /// Landlock and seccomp. The supervisor answers each system call that names a path or a user.
    Translation,
}

impl Mechanism {
    /// What reports call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces+landlock",
            Self::NamespacesAlone => "namespaces",
            Self::Translation => "landlock",
        }
    }
}

/// A private root. `/proc` and `/dev` are added to it.
#[derive(Clone, Debug)]
pub struct Root {
    /// What makes it.
    pub mechanism: Mechanism,
    /// A host folder in which the sandbox may keep files while it runs. Sandboxes can share one.
    pub scratch: PathBuf,
    /// Host folders that together make the read-only root. Earlier ones hide later ones.
    pub layers: Vec<PathBuf>,
    /// The only places that can be written.
    pub writable: Vec<Bind>,
    /// Whether the observer is [asked](crate::Observer::intercepts) about each program that starts.
    /// If it says so, the shim starts instead, and sends a [`Call`](crate::Call) to the observer's listener.
    pub intercepts: bool,
}

/// The shim, in each sandbox that intercepts any program. Its first argument is the path that the
/// program was started by, and the program's own arguments follow.
pub(crate) const SHIM: &str = "/dev/hbuild-call";
/// A link to the shim, through which a build wraps a job that is not a compiler call.
pub const SHIM_LINK: &str = "/dev/hbuild-job";

/// A host folder that appears inside the sandbox.
#[derive(Clone, Debug)]
pub struct Bind {
    /// The folder on the host.
    pub source: PathBuf,
    /// Its absolute path inside.
    pub target: PathBuf,
}

/// Where a command's standard streams lead.
#[derive(Debug)]
pub enum Streams {
    /// No input. Output and errors both reach the observer as output, in order.
    Merged,
    /// Output and errors reach the observer apart, and the input is this file. Without one it is an
    /// empty line, and the observer is told if the command [reads it](crate::Inherited::Input).
    Separate(Option<OwnedFd>),
    /// These files, as input, output and errors.
    Given([OwnedFd; 3]),
}
