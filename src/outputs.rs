//! Decides where each target's output goes, and makes sure that no symlink leads it elsewhere.
//!
//! An earlier output can hold symlinks to anywhere, and a later target's folder can lie below it.
//! So each folder above an output is made a real one before anything is written.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Listener, NodeId, Result, text};
use hbuild_starlark_rules::Label;

const FOLDER: &str = "hbuild-out";
const IGNORE_FILE: &str = ".gitignore";

/// Where the output of `label` goes, in the workspace at `root`.
pub fn folder(root: &Path, label: &Label) -> PathBuf {
    root.join(FOLDER).join(text::decode(&label.path()))
}

/// Makes the folders above the outputs of `targets`, none of which may overlap.
pub fn prepare(
    root: &Path,
    targets: &[(Label, NodeId)],
    store: &Path,
    listener: &dyn Listener,
) -> Result<()> {
    let top = root.join(FOLDER);
    let mut above = BTreeSet::new();
    for (label, _) in targets {
        let folder = folder(root, label);
        if folder.starts_with(top.join(IGNORE_FILE)) {
            return Err(Error::input(format!("the output of {label} has no place in {FOLDER}"))
                .with_hint("rename the target"));
        }
        above.extend(
            folder.ancestors().skip(1).filter(|it| it.starts_with(&top)).map(PathBuf::from),
        );
    }
    if store.starts_with(&top) {
        return Err(Error::input(format!("the store {} lies among the outputs", store.display()))
            .with_hint(format!("choose one outside {FOLDER} with `--store DIR`")));
    }
    make_top(&top, listener)?;
    above.iter().try_for_each(|folder| make_real_folder(folder))
}

/// A place among the outputs for hbuild's own use, with no file or link there. `name` must hold a
/// colon, as no target's does.
pub fn own_file(root: &Path, name: &str, listener: &dyn Listener) -> Result<PathBuf> {
    let top = root.join(FOLDER);
    make_top(&top, listener)?;
    let _ = std::fs::remove_file(top.join(name));
    Ok(top.join(name))
}

fn make_top(top: &Path, listener: &dyn Listener) -> Result<()> {
    match top.symlink_metadata() {
        Ok(found) if found.is_symlink() => listener.warn(&format!(
            "{FOLDER} was a symlink and is now a folder; what it led to is untouched"
        )),
        Ok(found) if !found.is_dir() => {
            return Err(Error::input(format!("{} is not a folder", top.display()))
                .with_hint("move it away: outputs go there"));
        }
        _ => {}
    }
    make_real_folder(top)?;
    match fs_err::File::create_new(top.join(IGNORE_FILE)) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
        file => Ok(file?.write_all(b"*\n")?),
    }
}

/// Another hbuild may be doing the same, so only the state at the end counts.
fn make_real_folder(path: &Path) -> Result<()> {
    let is_real = || path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if is_real() {
        return Ok(());
    }
    let _ = std::fs::remove_file(path);
    match fs_err::create_dir(path) {
        Err(cause) if !is_real() => Err(Error::host(cause.to_string())
            .with_hint(format!("outputs go to {FOLDER} in the workspace, which must be writable"))),
        _ => Ok(()),
    }
}
