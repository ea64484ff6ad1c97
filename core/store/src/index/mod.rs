//! The store's SQLite index: results, and what merely saves time (stamps, manifests and costs).

mod gc;
mod remote;
mod repair;
mod results;
mod stamps;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

pub(crate) use self::gc::Record;
use self::repair::{Link, beside, is_damage};
pub use self::results::ResultRow;
use crate::action::ManifestEntry;
use crate::files::{is_nearly_full, lock_folder};
use crate::{Digest, Error, ErrorKind, Result, lock};

const FILE: &str = "index.sqlite";
const VERSION: i64 = 2;
/// `results` has row ids, since without them a row of over 1 KiB takes a page of its own. `hints`
/// holds the manifests.
const SCHEMA: &str = "
    CREATE TABLE results (
        function TEXT, action BLOB, result BLOB NOT NULL, origin TEXT NOT NULL, created INTEGER NOT NULL,
        PRIMARY KEY (function, action));
    CREATE TABLE stamps (
        function TEXT, path BLOB, stamp BLOB NOT NULL, hash BLOB NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (function, path)) WITHOUT ROWID;
    CREATE TABLE hints (command BLOB, hash BLOB, size INTEGER NOT NULL, UNIQUE (command, hash));
    CREATE TABLE history (name TEXT PRIMARY KEY, wall_ms INTEGER NOT NULL, peak_rss INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE caches (name TEXT PRIMARY KEY, function TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE sent (cache TEXT, action BLOB, time INTEGER NOT NULL, PRIMARY KEY (cache, action)) WITHOUT ROWID;
    CREATE TABLE parts (function TEXT, action BLOB, parts BLOB NOT NULL, PRIMARY KEY (function, action));
    CREATE TABLE chunks (
        function TEXT, chunk BLOB, hash BLOB NOT NULL, size INTEGER NOT NULL, start INTEGER NOT NULL,
        PRIMARY KEY (function, chunk)) WITHOUT ROWID;";
/// The bytes of log that stay when the index is closed. The next process reads them all.
const MOST_LOG_LEFT: u64 = 4 << 20;
/// How many different lists of paths a manifest holds.
pub const MANIFEST_ENTRIES: usize = 16;

/// What a step cost when it last ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Its wall time.
    pub wall: Duration,
    /// The most bytes that it held.
    pub peak_rss: u64,
}

/// An open index.
pub struct Index {
    link: Mutex<Link>,
    pending_stamps: Mutex<stamps::Pending>,
    path: PathBuf,
    /// What was wrong each time that it was replaced. Without this list, damage is an error.
    repairs: Option<Mutex<Vec<String>>>,
}

impl Index {
    /// Opens the index of the store at `root`, whose lock the caller must hold.
    pub(crate) fn open(root: &Path, may_repair: bool) -> Result<Self> {
        let path = root.join(FILE);
        let (link, repairs) = match Link::open(&path)? {
            Ok(link) => (link, Vec::new()),
            Err(damage) if may_repair => (Link::replace(&path)?, vec![damage]),
            Err(damage) => return Err(damaged(&path, &damage)),
        };
        let repairs = may_repair.then(|| Mutex::new(repairs));
        Ok(Self { link: Mutex::new(link), pending_stamps: Mutex::default(), path, repairs })
    }

    /// What was wrong with the index each time that it was replaced, since the last call.
    pub fn take_repairs(&self) -> Vec<String> {
        self.repairs.as_ref().map_or_else(Vec::new, |repairs| std::mem::take(&mut lock(repairs)))
    }

    /// The lists of paths in the manifest `key`, the latest first.
    pub fn manifest(&self, key: Digest) -> Result<Vec<Digest>> {
        let query = "SELECT hash, size FROM hints WHERE command = ? ORDER BY rowid DESC";
        self.with(|connection| {
            connection.prepare_cached(query)?.query_map([key.hash], digest)?.collect()
        })
    }

    /// Puts a list of paths at the head of its manifest.
    pub fn add_to_manifest(&self, ManifestEntry { key, paths }: ManifestEntry) -> Result<()> {
        self.put(
            "REPLACE INTO hints VALUES (?, ?, ?)",
            params![key.hash, paths.hash, paths.size as i64],
        )?;
        let oldest = "DELETE FROM hints WHERE rowid IN
            (SELECT rowid FROM hints WHERE command = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        self.put(oldest, params![key.hash, MANIFEST_ENTRIES as i64])
    }

    /// What the step called `name` cost when it last ran here.
    pub fn cost(&self, name: &str) -> Result<Option<Cost>> {
        self.get("SELECT wall_ms, peak_rss FROM history WHERE name = ?", [name], |row| {
            let (wall, peak): (i64, i64) = (row.get(0)?, row.get(1)?);
            Ok(Cost { wall: Duration::from_millis(wall as u64), peak_rss: peak as u64 })
        })
    }

    /// Records what the step called `name` has cost.
    pub fn put_cost(&self, name: &str, cost: Cost) -> Result<()> {
        self.put(
            "REPLACE INTO history VALUES (?, ?, ?)",
            params![name, cost.wall.as_millis() as i64, cost.peak_rss as i64],
        )
    }

    fn get<T>(
        &self,
        query: &str,
        values: impl Params + Copy,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.with(|connection| {
            connection.prepare_cached(query)?.query_row(values, &read).optional()
        })
    }

    fn put(&self, query: &str, values: impl Params + Copy) -> Result<()> {
        self.with(|connection| connection.prepare_cached(query)?.execute(values).map(drop))
    }

    /// Does `work`, and if that meets damage, does it again on a sound index.
    fn with<T>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut link = lock(&self.link);
        match work(&link.connection) {
            Err(cause) if is_damage(&self.path, &cause) => {
                self.repair(&mut link, cause.to_string())?;
                work(&link.connection)
            }
            done => done,
        }
        .map_err(|cause| failure(&self.path, &cause))
    }

    fn repair(&self, link: &mut Link, damage: String) -> Result<()> {
        let Some(repairs) = &self.repairs else { return Err(damaged(&self.path, &damage)) };
        let _alone = lock_folder(self.path.parent().unwrap_or(&self.path))?;
        // Another process may have been first.
        *link = match link.is_at(&self.path) {
            true => Link::replace(&self.path)?,
            false => Link::open(&self.path)?.or_else(|_| Link::replace(&self.path))?,
        };
        lock(repairs).push(damage);
        Ok(())
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        let _ = self.flush_stamps();
        // Folding the log in and starting another both flush the disk, which can take seconds
        // behind all that a build has written.
        if beside(&self.path, "-wal").metadata().is_ok_and(|log| log.len() <= MOST_LOG_LEFT) {
            let _ =
                lock(&self.link).connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

fn digest(row: &Row<'_>) -> rusqlite::Result<Digest> {
    Ok(Digest { hash: row.get(0)?, size: row.get::<_, i64>(1)? as u64 })
}

fn damaged(path: &Path, damage: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("{} is damaged: {damage}", path.display()))
        .with_hint("`hbuild fsck` repairs it, and so does the next build")
}

fn failure(path: &Path, cause: &rusqlite::Error) -> Error {
    let is_full = match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => true,
        // This is how it fails to make room for its log.
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
            path.parent().is_some_and(is_nearly_full)
        }
        _ => false,
    };
    if is_full {
        let message = format!("{}: No space left on device", path.display());
        return std::io::Error::new(std::io::ErrorKind::StorageFull, message).into();
    }
    Error::host(format!("{}: {cause}", path.display()))
}
