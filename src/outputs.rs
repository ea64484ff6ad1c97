//! Decides where each target's output goes, and makes sure that no symlink leads it elsewhere.
//!
//! An earlier output can hold symlinks to anywhere, and a later target's folder can lie below it.
//! So each folder above an output is made a real one before anything is written.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Listener, Result, text};
use hbuild_starlark_rules::Label;

const FOLDER: &str = "hbuild-out";
const JUNIT_FILE: &str = "tests:junit.xml";
const IGNORE_FILE: &str = ".gitignore";

/// The folder for each of `labels`, in their order. None of them may overlap. The folders
/// above them exist on return.
pub fn prepare(
    root: &Path,
    labels: &[&Label],
    store: &Path,
    listener: &dyn Listener,
) -> Result<Vec<PathBuf>> {
    let places = labels.iter().map(|label| place(label)).collect::<Result<Vec<_>>>()?;
    let top = root.join(FOLDER);
    if store.starts_with(&top) {
        return Err(Error::input(format!("the store {} lies among the outputs", store.display()))
            .with_hint(format!("choose one outside {FOLDER} with `--store DIR`")));
    }
    make_top(&top, listener)?;
    let mut parents: Vec<_> = places.iter().filter_map(|place| place.parent()).collect();
    parents.dedup_by_key(|parent| parent.as_os_str());
    let above: BTreeSet<_> = parents.into_iter().flat_map(Path::ancestors).collect();
    above.into_iter().skip(1).try_for_each(|folder| make_real_folder(&top.join(folder)))?;
    let in_top = |place: &PathBuf| {
        let mut path = PathBuf::with_capacity(top.as_os_str().len() + 1 + place.as_os_str().len());
        path.extend([&top, place]);
        path
    };
    Ok(places.iter().map(in_top).collect())
}

/// The usual place of the JUnit file, with nothing there.
pub fn junit(root: &Path, listener: &dyn Listener) -> Result<PathBuf> {
    own_file(root, JUNIT_FILE, listener)
}

/// A place among the outputs for hbuild's own use, with no file or link there. `name` must hold a
/// colon, as no target's does.
pub fn own_file(root: &Path, name: &str, listener: &dyn Listener) -> Result<PathBuf> {
    let top = root.join(FOLDER);
    make_top(&top, listener)?;
    let _ = std::fs::remove_file(top.join(name));
    Ok(top.join(name))
}

fn place(label: &Label) -> Result<PathBuf> {
    let place = PathBuf::from(text::decode(&label.path()));
    if place.starts_with(IGNORE_FILE) {
        return Err(Error::input(format!("the output of {label} has no place in {FOLDER}"))
            .with_hint("rename the target"));
    }
    Ok(place)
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
