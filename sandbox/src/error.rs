//! Why a sandbox could not start, and what the host's owner can do about it.

use std::ffi::OsString;
use std::path::Path;
use std::{fmt, fs, io};

/// A kernel facility that the sandbox is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facility {
    /// Unprivileged namespaces, and mounts inside them.
    Namespaces,
    /// An overlay mount inside a user namespace.
    Overlay,
    /// A fresh `/proc`.
    Proc,
    /// Landlock, ABI 2 or later.
    Landlock,
    /// Seccomp filters with a listener, and access to the processes that they pause.
    Seccomp,
}

/// A failure to run a command at all. A command that ran and failed is an outcome, not an error.
#[derive(Debug)]
pub enum Error {
    /// The host refused a part of the sandbox.
    Refused {
        /// What was refused.
        facility: Facility,
        /// The operation that failed.
        step: String,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The sandbox was set up, but its program could not be started.
    Exec {
        /// The program.
        program: OsString,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The command did something, such as to "run a 32-bit program", that works only in namespaces.
    /// Had the call merely failed, the command could have given another result than it does there.
    NeedsNamespaces(&'static str),
    /// Neither namespaces nor translation can be had, for these two reasons.
    NoSandbox(Box<[Error; 2]>),
    /// Anything else.
    Io(io::Error),
}

impl Error {
    /// The host has refused a `step` of the supervisor's.
    pub(crate) fn seccomp(step: &str, cause: io::Error) -> Self {
        Self::Refused { facility: Facility::Seccomp, step: step.to_owned(), cause }
    }

    /// What would make this host accept the sandbox.
    pub fn fix(&self) -> Option<String> {
        let facility = match self {
            Self::Refused { facility, .. } => facility,
            Self::NeedsNamespaces(_) => &Facility::Namespaces,
            Self::NoSandbox(causes) => {
                let fixes: Vec<_> = causes.iter().filter_map(Self::fix).collect();
                return Some(fixes.join(". Or else "));
            }
            Self::Exec { .. } | Self::Io(_) => return None,
        };
        let setting = |name: &str| {
            let value = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
            value.ok().and_then(|value| value.trim().parse().ok())
        };
        let contained =
            ["/.dockerenv", "/run/.containerenv"].iter().any(|path| Path::new(path).exists());
        Some(fix(*facility, &setting, contained))
    }
}

const CONTAINER: &str = "start the container with `--security-opt seccomp=unconfined \
    --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";

fn fix(facility: Facility, setting: &dyn Fn(&str) -> Option<u64>, contained: bool) -> String {
    const SWITCHES: [(&str, u64, u64); 3] = [
        ("user.max_user_namespaces", 0, 15000),
        ("kernel.unprivileged_userns_clone", 0, 1),
        ("kernel.apparmor_restrict_unprivileged_userns", 1, 0),
    ];
    match facility {
        Facility::Namespaces => {
            let switch = SWITCHES.iter().find(|(name, blocks, _)| setting(name) == Some(*blocks));
            let sysctl =
                switch.map(|(name, _, allows)| format!("run `sudo sysctl -w {name}={allows}`"));
            match (sysctl, contained) {
                (Some(sysctl), true) => format!("{sysctl} on the host, and {CONTAINER}"),
                (Some(sysctl), false) => sysctl,
                (None, true) => CONTAINER.to_owned(),
                (None, false) => {
                    format!("allow unprivileged user namespaces; under Docker, {CONTAINER}")
                }
            }
        }
        Facility::Overlay => {
            "use Linux 5.12 or later with overlayfs (`sudo modprobe overlay`), and \
            put the store on a local disk or a volume (`--store DIR`)"
                .to_owned()
        }
        Facility::Proc => {
            format!("parts of /proc are masked, as containers do by default: {CONTAINER}")
        }
        Facility::Landlock => format!(
            "use Linux 5.19 or later, with `landlock` in the `lsm=` boot option; under Docker before 23, {CONTAINER}"
        ),
        Facility::Seccomp => {
            "use a kernel with seccomp filters, outside any debugger or container \
            that intercepts system calls, and set `kernel.yama.ptrace_scope` below 2"
                .to_owned()
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { step, cause, .. } => {
                write!(f, "this host refuses the sandbox: cannot {step}: {cause}")
            }
            Self::Exec { program, cause } => {
                write!(f, "cannot run `{}`: {cause}", program.display())
            }
            Self::NeedsNamespaces(what) => {
                write!(
                    f,
                    "the command tried to {what}, which works only in a sandbox with namespaces"
                )
            }
            Self::NoSandbox(causes) => {
                let [first, second] = causes.each_ref().map(|cause| match cause {
                    Self::Refused { step, cause, .. } => format!("cannot {step}: {cause}"),
                    other => other.to_string(),
                });
                write!(f, "this host allows no sandbox: {first}; and without namespaces, {second}")
            }
            Self::Io(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(cause: rustix::io::Errno) -> Self {
        Self::Io(cause.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_follows_the_host() {
        let ubuntu = |name: &str| name.contains("apparmor").then_some(1);
        let on_ubuntu = fix(Facility::Namespaces, &ubuntu, false);
        assert!(on_ubuntu.contains("kernel.apparmor_restrict_unprivileged_userns=0"));
        assert!(!on_ubuntu.contains("--security-opt"));
        let in_docker = fix(Facility::Namespaces, &|_| None, true);
        assert!(
            in_docker.starts_with("start the container with `--security-opt seccomp=unconfined")
        );
    }
}
