//! The interface through which a running sandbox reports to its caller.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::{Access, Group, Inherited};

/// A program that a process is about to start.
#[derive(Clone, Copy, Debug)]
pub struct Start<'a> {
    /// The absolute path that it is started by.
    pub path: &'a Path,
    /// That path without symlinks.
    pub real_path: &'a Path,
    /// Its first arguments, starting with its name.
    pub args: &'a [OsString],
}

/// Receives the events of a running sandbox. An error from any method ends the sandbox.
pub trait Observer {
    /// Called once the sandbox is set up.
    fn started(&mut self, _group: Group) {}

    /// Takes a piece of the command's output.
    fn output(&mut self, data: &[u8]) -> io::Result<()>;

    /// Takes a piece of the command's error stream, under [`crate::Streams::Separate`].
    fn errors(&mut self, data: &[u8]) -> io::Result<()> {
        self.output(data)
    }

    /// Called with each absolute path that a `thread` of a traced command is about to use. It may
    /// hold symlinks and `..`.
    fn access(&mut self, _thread: u32, _path: &Path, _access: Access) -> io::Result<()> {
        Ok(())
    }

    /// Called when a command is about to use paths that cannot be reported, as a 32-bit program
    /// does. Unless it returns true, the system call fails.
    fn allows_untraced(&mut self) -> bool {
        false
    }

    /// Called before each program starts, in a sandbox that intercepts. It waits meanwhile.
    fn before_start(&mut self) {}

    /// Whether the shim is to be started in place of a program, in a sandbox that intercepts.
    fn intercepts(&self, _start: Start<'_>) -> bool {
        false
    }

    /// Called with the arguments of each program that a traced command has started.
    fn command(&mut self, _args: &[OsString]) {}

    /// Called when a traced command has used something that it expects of its caller.
    fn inherited(&mut self, _what: Inherited) {}

    /// Takes the socket on which calls of intercepted programs arrive.
    fn listen(&mut self, _listener: UnixListener) {}

    /// Whether the observer has seen enough, and the sandbox should be stopped.
    fn is_done(&self) -> bool {
        false
    }
}

/// Collects the output.
impl Observer for Vec<u8> {
    fn output(&mut self, data: &[u8]) -> io::Result<()> {
        self.extend_from_slice(data);
        Ok(())
    }
}
