//! The reasons for which a call cannot be a cached job.

use std::fmt;

/// Something that a call does and that no key could describe. Such a call runs in place: in the
/// outer action, as if it had not been caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncacheable {
    /// It reads its standard input.
    Input,
    /// It uses another descriptor that it inherits, as through `/dev/fd/3`.
    Descriptor,
    /// It uses a FIFO, a socket, or a file that cannot be read.
    SpecialFile,
    /// It uses `/dev/shm`, or a way through `/proc` to its caller's files.
    KernelPath,
    /// It appends to a file, or writes one that has other names, other readers or a mode of its own.
    SharedFile,
    /// It records or checks the time of a file that the outer action made.
    FileTime,
    /// It runs a program that is not the toolchain's.
    OwnProgram,
    /// It is a generator, and has failed as a job of its own.
    Failed,
    /// Nothing: the user wants no call cached.
    NoOffload,
    /// Nothing: it is a link in a build folder, for which hashing every object would cost more than it saves.
    ByHand,
    /// Anything else, such as removing a file of its caller's.
    Other,
}

impl Uncacheable {
    /// Whether the call may be waiting for another one, as at the end of a pipe. It must then take
    /// no core, or the other one might never get any.
    pub fn may_wait(self) -> bool {
        matches!(self, Self::Input | Self::Descriptor | Self::SpecialFile | Self::NoOffload)
    }
}

/// What the call did, to follow "it" in a sentence.
impl fmt::Display for Uncacheable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Input => "read standard input",
            Self::Descriptor => "used an inherited descriptor",
            Self::SpecialFile => "used a FIFO or another special file",
            Self::KernelPath => "used a file in /dev or /proc",
            Self::SharedFile => "wrote to a shared file",
            Self::FileTime => "used the time of a file that the build made",
            Self::OwnProgram => "ran a program from outside the toolchain",
            Self::Failed => "failed in a sandbox of its own",
            Self::NoOffload => "ran under `--no-offload`",
            Self::ByHand => "linked in a build folder",
            Self::Other => "did what a cached step cannot",
        })
    }
}
