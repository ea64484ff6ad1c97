//! Finds out what a host allows by really running something.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::embedded::INIT;
use crate::{
    Bind, Confinement, Ending, Error, Grants, Mechanism, Root, Spec, Streams, landlock_abi,
    run_with, wait_for_spawns,
};

/// Which sandbox the user has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The first that works, of namespaces and translation.
    #[default]
    Auto,
    /// Namespaces, with Landlock if the kernel has it.
    Namespaces,
    /// Translation.
    Landlock,
}

/// A way of using the sandbox, always with [`Spec::trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// [`Confinement::Root`].
    Root(Mechanism),
    /// [`Confinement::Host`].
    Host,
}

/// The mechanism that uses namespaces on this kernel. They may still be refused.
pub fn with_namespaces() -> Mechanism {
    landlock_abi().map_or(Mechanism::NamespacesAlone, |_| Mechanism::Namespaces)
}

/// The mechanism that `mode` means on this host. It is tried in `scratch`.
pub fn choose(mode: Mode, scratch: &Path) -> Result<Mechanism, Error> {
    let attempt = |mechanism| probe(Feature::Root(mechanism), scratch).map(|()| mechanism);
    let namespaces = with_namespaces();
    match mode {
        Mode::Namespaces => attempt(namespaces),
        Mode::Landlock => attempt(Mechanism::Translation),
        Mode::Auto => attempt(namespaces).or_else(|first| match attempt(Mechanism::Translation) {
            Err(second @ Error::Refused { .. }) => Err(Error::NoSandbox(Box::new([first, second]))),
            other => other,
        }),
    }
}

/// Runs a small program with `feature`, from a temporary folder made in `scratch`.
pub fn probe(feature: Feature, scratch: &Path) -> Result<(), Error> {
    let folder = tempfile::tempdir_in(scratch)?;
    let [layer, work] = ["layer", "work"].map(|name| folder.path().join(name));
    for path in [&layer, &work] {
        fs::create_dir(path)?;
    }
    fs::write(work.join("true"), INIT)?;
    fs::set_permissions(work.join("true"), Permissions::from_mode(0o755))?;
    wait_for_spawns();

    let (cwd, confinement) = match feature {
        Feature::Host => {
            (work.clone(), Confinement::Host { readable: Vec::new(), writable: vec![work] })
        }
        Feature::Root(mechanism) => {
            let root = Root {
                mechanism,
                scratch: folder.path().to_owned(),
                layers: vec![layer],
                writable: vec![Bind { source: work, target: "/work".into() }],
                intercepts: false,
            };
            ("/work".into(), Confinement::Root(root))
        }
    };
    let spec = Spec {
        program: "./true".into(),
        args: vec!["true".into()],
        env: Vec::new(),
        cwd,
        confinement,
        streams: Streams::Merged,
        timeout: None,
        trace: true,
    };
    let (stop, _keep_running) = io::pipe()?;
    match run_with(&spec, &Grants::default(), stop.as_fd(), &mut Vec::new()) {
        Ok(outcome) if outcome.ending == Ending::Exited(0) => Ok(()),
        Ok(outcome) => {
            Err(io::Error::other(format!("a trial program ended as {:?}", outcome.ending)).into())
        }
        Err(Error::Exec { cause, .. }) => {
            let message = format!(
                "cannot run a program from {} (is it mounted noexec?): {cause}",
                scratch.display()
            );
            Err(io::Error::new(cause.kind(), message).into())
        }
        Err(error) => Err(error),
    }
}
