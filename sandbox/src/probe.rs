//! Finds out what a host allows by really running something.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{
    Bind, Confinement, Ending, Error, Grants, INIT, Namespaces, Spec, Streams, run_with,
    wait_for_spawns,
};

/// A way of using the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// [`Confinement::Namespaces`].
    Namespaces,
    /// [`Spec::trace`], inside namespaces.
    Tracing,
    /// [`Confinement::Landlock`], with [`Spec::trace`].
    Landlock,
}

/// Runs a small program with `feature`, from a temporary folder made in `scratch`.
pub fn probe(feature: Feature, scratch: &Path) -> Result<(), Error> {
    let folder = tempfile::tempdir_in(scratch)?;
    let [staging, layer, work] = ["staging", "layer", "work"].map(|name| folder.path().join(name));
    for path in [&staging, &layer, &work] {
        fs::create_dir(path)?;
    }
    fs::write(work.join("true"), INIT)?;
    fs::set_permissions(work.join("true"), Permissions::from_mode(0o755))?;
    wait_for_spawns();

    let (cwd, confinement) = if feature == Feature::Landlock {
        (work.clone(), Confinement::Landlock { readable: Vec::new(), writable: vec![work] })
    } else {
        let writable = vec![Bind { source: work, target: "/work".into() }];
        let root = Namespaces { staging, layers: vec![layer], writable, intercepts: false };
        ("/work".into(), Confinement::Namespaces(root))
    };
    let spec = Spec {
        program: "./true".into(),
        args: vec!["true".into()],
        env: Vec::new(),
        cwd,
        confinement,
        streams: Streams::Merged,
        timeout: None,
        trace: feature != Feature::Namespaces,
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
