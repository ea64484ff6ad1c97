//! Remembers which workspaces' `[remote]` tables the user has allowed with `hbuild trust`.
//!
//! Each workspace has one file beside the user's settings, which no checkout and no restored store
//! can supply. It describes the table and the files that the table names, so any edit revokes it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hbuild_core::{DigestFunction, Error, Result, text};
use serde_json::json;

use super::file::RemoteTable;
use super::{keys, user_file};

pub fn is_allowed(table: &RemoteTable, root: &Path) -> bool {
    let recorded = record_path(root).ok().and_then(|path| std::fs::read_to_string(path).ok());
    recorded.is_some_and(|recorded| describe(table, root).is_ok_and(|now| now == recorded))
}

pub fn allow(table: &RemoteTable, root: &Path) -> Result<()> {
    let description = describe(table, root)?;
    let path = record_path(root)?;
    let write = || -> io::Result<()> {
        let folder = path.with_file_name("");
        fs_err::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(description.as_bytes())?;
        Ok(file.persist(&path).map(drop)?)
    };
    write().map_err(cannot_record)
}

/// Tells whether anything was allowed.
pub fn revoke(root: &Path) -> Result<bool> {
    match fs_err::remove_file(record_path(root)?) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(cannot_record(cause)),
    }
}

fn record_path(root: &Path) -> Result<PathBuf> {
    let settings = user_file().ok_or_else(|| cannot_record("there is no home folder"))?;
    let name = DigestFunction::Blake3.hash(root.as_os_str().as_encoded_bytes());
    Ok(settings.with_file_name("trusted").join(format!("{name}.json")))
}

fn describe(table: &RemoteTable, root: &Path) -> Result<String> {
    let read_ca = |path: &PathBuf| keys::read(path).map_err(|error| error.context(path.display()));
    let ca = table.ca.as_ref().map(read_ca).transpose()?;
    let keys = table.trusted_keys.as_ref().map(|it| keys::trusted(it, root)).transpose()?;
    let description = json!({
        "ca": ca,
        "read-only": table.read_only,
        "timeout": table.timeout.map(|timeout| timeout.as_secs()),
        "trusted-keys": keys.map(|keys| Vec::from_iter(keys.iter().map(ToString::to_string))),
        "url": table.url,
        "workspace": text::encode(root),
    });
    Ok(format!("{description:#}\n"))
}

fn cannot_record(cause: impl std::fmt::Display) -> Error {
    Error::host(format!("cannot record which workspaces you trust: {cause}")).with_hint(
        "set XDG_CONFIG_HOME to a folder that you can write, or name the cache in HBUILD_REMOTE",
    )
}
