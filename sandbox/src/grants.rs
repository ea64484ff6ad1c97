//! What a private root is given of the host beyond its spec, such as a GPU.
//!
//! With the default, which grants nothing, a sandbox is exactly what its spec describes.

use std::path::PathBuf;

use rustix::process::{Pid, Signal};

use crate::{Bind, HostVariation};

/// Parts of the host to show. A target below a writable folder must exist there.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Device nodes that can be read, written and controlled, at their own paths.
    pub devices: Vec<PathBuf>,
    /// Files and folders that can be read.
    pub readable: Vec<Bind>,
    /// Folders that can also be written, with all that is mounted in them.
    pub writable: Vec<Bind>,
    /// Whether processes can write their own files in `/proc`, as drivers do to name their threads.
    /// The rest of `/proc` stays read-only.
    pub process_files: bool,
    /// Whether streams that are files or terminals can be opened again, as `/dev/stdout` and its kin.
    pub streams: bool,
    /// The pseudo-terminal that the command's input is, if it is to control that. It is then `/dev/tty` too.
    /// It must not be the user's own, into which the command could type.
    pub terminal: Option<PathBuf>,
    /// How the host is to look, if not as it is.
    pub variation: Option<HostVariation>,
}

/// The process group of a running command. Do not use it once the sandbox has ended.
#[derive(Clone, Copy, Debug)]
pub struct Group(pub(crate) Pid);

impl Group {
    /// Signals the command and its children, as a terminal would.
    pub fn signal(self, signal: Signal) {
        // This fails only when they have already gone.
        let _ = rustix::process::kill_process_group(self.0, signal);
    }
}
