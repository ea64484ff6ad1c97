//! The store's SQLite index: results, and what merely saves time (stamps, hints and history).

mod sharing;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

use super::lock;
use crate::sharing::Origin;
use crate::{Digest, DigestFunction, Error, Result};

/// What takes an index of each version to the next. A new one has version 0.
const MIGRATIONS: [&str; 2] = [FIRST_TABLES, sharing::TABLES];
const FIRST_TABLES: &str = "
    BEGIN;
    CREATE TABLE results (
        function TEXT, action BLOB, result BLOB NOT NULL, origin TEXT NOT NULL, created INTEGER NOT NULL,
        PRIMARY KEY (function, action)) WITHOUT ROWID;
    CREATE TABLE stamps (
        function TEXT, path BLOB, stamp BLOB NOT NULL, hash BLOB NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (function, path)) WITHOUT ROWID;
    CREATE TABLE hints (command BLOB, hash BLOB, size INTEGER NOT NULL, UNIQUE (command, hash));
    CREATE TABLE history (name TEXT PRIMARY KEY, wall_ms INTEGER NOT NULL, peak_rss INTEGER NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = 1;
    COMMIT;";
/// How many different lists of paths are kept for one nested command.
pub const HINTS: usize = 16;

/// What a step cost when it last ran.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    pub wall: Duration,
    pub peak_rss: u64,
}

pub(crate) struct Index {
    connection: Mutex<Connection>,
    path: PathBuf,
}

impl Index {
    /// The caller must keep other processes from opening it at the same time.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let connect = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(120))?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
            let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            for migration in MIGRATIONS.iter().skip(version as usize) {
                connection.execute_batch(migration)?;
            }
            Ok((connection, version))
        };
        let (connection, version) = connect().map_err(|cause| failure(path, &cause))?;
        if version > MIGRATIONS.len() as i64 {
            return Err(Error::host(format!("{} was written by a newer hbuild", path.display()))
                .with_hint("upgrade hbuild, or use another store with `--store DIR`"));
        }
        Ok(Self { connection: Mutex::new(connection), path: path.to_owned() })
    }

    /// The encoded result of `action`.
    pub fn result(
        &self,
        function: DigestFunction,
        action: Digest,
    ) -> Result<Option<(Vec<u8>, Origin)>> {
        let query = "SELECT result, origin FROM results WHERE function = ? AND action = ?";
        self.get(query, params![function.name(), action.hash], |row| {
            Ok((row.get(0)?, Origin::parse(row.get_ref(1)?.as_str()?)))
        })
    }

    pub fn put_result(
        &self,
        function: DigestFunction,
        action: Digest,
        result: &[u8],
        origin: &Origin,
    ) -> Result<()> {
        let query = "REPLACE INTO results VALUES (?, ?, ?, ?, unixepoch())";
        self.put(query, params![function.name(), action.hash, result, origin.to_string()])
    }

    /// The digest that `path` had when it last bore `stamp`.
    pub(super) fn stamped(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
    ) -> Result<Option<Digest>> {
        let query = "SELECT hash, size FROM stamps WHERE function = ? AND path = ? AND stamp = ?";
        self.get(query, params![function.name(), path.as_os_str().as_bytes(), stamp], digest)
    }

    pub(super) fn put_stamp(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
        digest: Digest,
    ) -> Result<()> {
        let values = params![
            function.name(),
            path.as_os_str().as_bytes(),
            stamp,
            digest.hash,
            digest.size as i64
        ];
        self.put("REPLACE INTO stamps VALUES (?, ?, ?, ?, ?)", values)
    }

    /// The lists of paths that `command` has used, the latest first.
    pub fn hints(&self, command: Digest) -> Result<Vec<Digest>> {
        let query = "SELECT hash, size FROM hints WHERE command = ? ORDER BY rowid DESC";
        self.with(|connection| {
            connection.prepare_cached(query)?.query_map([command.hash], digest)?.collect()
        })
    }

    pub fn put_hint(&self, command: Digest, paths: Digest) -> Result<()> {
        self.put(
            "REPLACE INTO hints VALUES (?, ?, ?)",
            params![command.hash, paths.hash, paths.size as i64],
        )?;
        let oldest = "DELETE FROM hints WHERE rowid IN
            (SELECT rowid FROM hints WHERE command = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        self.put(oldest, params![command.hash, HINTS as i64])
    }

    pub fn history(&self, name: &str) -> Result<Option<History>> {
        self.get("SELECT wall_ms, peak_rss FROM history WHERE name = ?", [name], |row| {
            let (wall, peak): (i64, i64) = (row.get(0)?, row.get(1)?);
            Ok(History { wall: Duration::from_millis(wall as u64), peak_rss: peak as u64 })
        })
    }

    pub fn put_history(&self, name: &str, history: History) -> Result<()> {
        self.put(
            "REPLACE INTO history VALUES (?, ?, ?)",
            params![name, history.wall.as_millis() as i64, history.peak_rss as i64],
        )
    }

    fn get<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.with(|connection| connection.prepare_cached(query)?.query_row(values, read).optional())
    }

    fn put(&self, query: &str, values: impl Params) -> Result<()> {
        self.with(|connection| connection.prepare_cached(query)?.execute(values).map(drop))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&lock(&self.connection)).map_err(|cause| failure(&self.path, &cause))
    }
}

fn digest(row: &Row<'_>) -> rusqlite::Result<Digest> {
    Ok(Digest { hash: row.get(0)?, size: row.get::<_, i64>(1)? as u64 })
}

fn failure(path: &Path, cause: &rusqlite::Error) -> Error {
    let message = format!("{}: {cause}", path.display());
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => {
            std::io::Error::new(std::io::ErrorKind::StorageFull, message).into()
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::host(message)
            .with_hint(format!(
                "remove {}*; that forgets cached results and nothing else",
                path.display()
            )),
        _ => Error::host(message),
    }
}
