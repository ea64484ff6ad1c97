//! Opens the index, and replaces one that is damaged.
//!
//! A damaged file is never written again. A new one takes its name, with the rows that could be
//! read; a process that still has the old one open moves over when it meets the damage itself.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, ErrorCode, Row, params_from_iter};

use super::{SCHEMA, VERSION, failure};
use crate::{Error, Result};

/// No format will get this far, so a version beyond it is damage.
const LAST_VERSION: i64 = 63;
/// What is worth saving, and safe though it may be garbled: a result has a checksum, and the rest
/// is checked when it is used, or is only a guess. Stamps of 32 bytes are those of outputs.
const SALVAGE: [(&str, &str); 5] = [
    ("results", "1"),
    ("parts", "1"),
    ("hints", "1"),
    ("history", "1"),
    ("stamps", "length(stamp) = 32"),
];

/// Removes the saved rows that could not be read back, which would count as damage again.
const DROP_MALFORMED: &str = "
    DELETE FROM results WHERE function NOT IN ('blake3', 'sha256') OR length(action) != 32 OR
        typeof(action) || typeof(result) || typeof(origin) || typeof(created) != 'blobblobtextinteger';
    DELETE FROM parts WHERE typeof(parts) != 'blob';
    DELETE FROM hints WHERE length(hash) IS NOT 32 OR typeof(hash) || typeof(size) != 'blobinteger';
    DELETE FROM history WHERE typeof(wall_ms) || typeof(peak_rss) != 'integerinteger';
    DELETE FROM stamps WHERE function NOT IN ('blake3', 'sha256') OR length(hash) != 32 OR
        typeof(path) || typeof(hash) || typeof(size) != 'blobblobinteger';";

/// A connection, and the inode of the file that it has open.
pub struct Link {
    pub connection: Connection,
    inode: Option<u64>,
}

impl Link {
    /// Gives what is wrong with the file if it is damaged. The caller must hold the store's lock.
    pub fn open(path: &Path) -> Result<Result<Self, String>> {
        match path.metadata() {
            Ok(file) if file.len() == 0 => return Ok(Err("it is empty".to_owned())),
            Ok(_) => {}
            Err(_) => create(path, None)?,
        }
        let connect = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(120))?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
            // Every lookup waits while a checkpoint flushes the disk, so the log may reach 32 MiB.
            connection.execute_batch("PRAGMA wal_autocheckpoint = 8192")?;
            let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            Ok((connection, version))
        };
        match connect() {
            Ok((connection, VERSION)) => Ok(Ok(Self { connection, inode: inode(path) })),
            Ok((_, version)) if (VERSION..=LAST_VERSION).contains(&version) => {
                Err(Error::host(format!("{} was written by a newer hbuild", path.display()))
                    .with_hint("upgrade hbuild, or use another store with `--store DIR`"))
            }
            Ok((_, version)) => Ok(Err(format!("its version is {version}"))),
            Err(cause) if is_damage(path, &cause) => Ok(Err(cause.to_string())),
            Err(cause) => Err(failure(path, &cause)),
        }
    }

    /// Whether its file is still the one at `path`.
    pub fn is_at(&self, path: &Path) -> bool {
        self.inode == inode(path)
    }

    /// Puts a sound index in the place of the damaged one. The caller must hold the store's lock.
    pub fn replace(path: &Path) -> Result<Self> {
        create(path, Connection::open(path).ok())?;
        Self::open(path)?.map_err(|damage| Error::host(format!("{}: {damage}", path.display())))
    }
}

/// Whether the file's content is to blame. hbuild's queries are fixed, so a missing table or a
/// value of the wrong type is damage too.
pub fn is_damage(path: &Path, cause: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    match cause.sqlite_error_code() {
        None | Some(DatabaseCorrupt | NotADatabase | Unknown) => true,
        Some(ConstraintViolation | TypeMismatch | TooBig) => true,
        // A byte of the header can say so.
        Some(ReadOnly) => rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok(),
        Some(_) => false,
    }
}

/// Makes a new index at `path`, with what can be read of `old`.
fn create(path: &Path, old: Option<Connection>) -> Result<()> {
    let new = beside(path, ".new");
    let _ = std::fs::remove_file(&new);
    let fill = || {
        let index = Connection::open(&new)?;
        index.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;")?;
        index
            .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"))?;
        old.map_or(Ok(()), |old| salvage(&old, &index))
    };
    fill().map_err(|cause| failure(path, &cause))?;
    // In this order, no file ever meets the log of another.
    for suffix in ["", "-wal", "-shm"] {
        let _ = std::fs::remove_file(beside(path, suffix));
    }
    Ok(fs_err::rename(new, path)?)
}

fn salvage(old: &Connection, new: &Connection) -> rusqlite::Result<()> {
    // This lets SQLite read a file that is shorter than its header says.
    let _ = old.execute_batch("PRAGMA writable_schema = ON");
    let transaction = new.unchecked_transaction()?;
    for (table, condition) in SALVAGE {
        // Damage ends a scan, so one comes from each side.
        for order in ["", "ORDER BY 1 DESC, 2 DESC"] {
            let query = format!("SELECT * FROM {table} WHERE {condition} {order}");
            let Ok(mut query) = old.prepare(&query) else { continue };
            let width = query.column_count();
            let places = vec!["?"; width].join(", ");
            let insert = format!("INSERT OR IGNORE INTO {table} VALUES ({places})");
            let (Ok(mut insert), Ok(mut rows)) = (new.prepare(&insert), query.query([])) else {
                continue;
            };
            while let Ok(Some(row)) = rows.next() {
                let values = (0..width).map(|column| value(row, column));
                if let Some(values) = values.collect::<Option<Vec<Value>>>() {
                    insert.execute(params_from_iter(values))?;
                }
            }
        }
    }
    new.execute_batch(DROP_MALFORMED)?;
    transaction.commit()
}

fn value(row: &Row<'_>, column: usize) -> Option<Value> {
    match row.get_ref(column).ok()? {
        ValueRef::Integer(number) => Some(number.into()),
        ValueRef::Text(text) => Some(str::from_utf8(text).ok()?.to_owned().into()),
        ValueRef::Blob(data) => Some(data.to_vec().into()),
        ValueRef::Null | ValueRef::Real(_) => None,
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
