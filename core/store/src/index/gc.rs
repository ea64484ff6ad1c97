//! The queries that go through the whole index, to trim it or to check it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Row, params};

use super::repair::beside;
use super::{FILE, Index, ResultRow, digest};
use crate::action::ActionResult;
use crate::{Digest, DigestFunction, Entry, Result, lock};

/// A row of the results.
pub struct Record {
    pub function: DigestFunction,
    pub action: [u8; 32],
    /// Its outputs and what it printed, or nothing if the row was altered.
    pub entries: Option<Vec<Entry>>,
    /// If not, it came from a remote cache, and its files are fetched only when they are needed.
    pub is_local: bool,
    /// Whether its only output is `out`, as that of each task is.
    pub is_shaped_like_a_task: bool,
}

impl Index {
    /// The files that the index of the store at `root` consists of.
    pub(crate) fn files(root: &Path) -> [PathBuf; 3] {
        ["", "-wal", "-shm"].map(|suffix| beside(&root.join(FILE), suffix))
    }

    pub(crate) fn records(&self) -> Result<Vec<Record>> {
        self.all("SELECT function, action, result, origin, created FROM results", |row| {
            let action = row.get(1)?;
            let found = ResultRow { result: row.get(2)?, origin: row.get(3)? };
            let is_sound = row.get::<_, i64>(4)? == found.checksum(&action);
            let result = ActionResult::decode(&found.result, "/").filter(|_| is_sound);
            Ok(Record {
                function: function(row, 0)?,
                action,
                is_shaped_like_a_task: result
                    .as_ref()
                    .is_some_and(|it| it.outputs.keys().eq(["/out"])),
                entries: result.map(|result| result.entries().collect()),
                is_local: found.origin.split(' ').any(|word| word == "local"),
            })
        })
    }

    /// Each folder that a tree was exported to. Only their stamps are digests.
    pub(crate) fn exports(&self) -> Result<Vec<(PathBuf, Digest)>> {
        self.all("SELECT hash, size, path FROM stamps WHERE length(stamp) = 32", |row| {
            Ok((OsStr::from_bytes(row.get_ref(2)?.as_blob()?).into(), digest(row)?))
        })
    }

    pub(crate) fn remove_results(&self, actions: &[(DigestFunction, [u8; 32])]) -> Result<()> {
        self.with(|connection| {
            let transaction = connection.unchecked_transaction()?;
            for table in ["results", "parts"] {
                let query = format!("DELETE FROM {table} WHERE function = ? AND action = ?");
                let mut query = connection.prepare_cached(&query)?;
                for (function, action) in actions {
                    query.execute(params![function.name(), action])?;
                }
            }
            transaction.commit()
        })
    }

    /// Removes the rows about blobs that are gone, and about `outputs` that are.
    pub(crate) fn prune(
        &self,
        is_gone: impl Fn(&[u8; 32]) -> bool,
        outputs: &[PathBuf],
    ) -> Result<()> {
        // A stamp with no bytes holds a tree's other name, which is no blob.
        let about_blobs = [("hints", "1"), ("chunks", "1"), ("stamps", "length(stamp) > 32")];
        let mut removals = String::new();
        let mut names: Vec<_> =
            outputs.iter().map(|it| it.as_os_str().as_bytes().to_vec()).collect();
        for (table, condition) in about_blobs {
            let query = format!("SELECT DISTINCT hash FROM {table} WHERE {condition}");
            let hashes = self.all(&query, |row| row.get::<_, [u8; 32]>(0))?;
            names.extend(hashes.into_iter().filter(&is_gone).map(Vec::from));
            removals += &format!("DELETE FROM {table} WHERE {condition} AND hash IN gone;");
        }
        self.with(|connection| {
            connection.execute_batch("PRAGMA temp_store = MEMORY")?;
            let transaction = connection.unchecked_transaction()?;
            connection.execute_batch("CREATE TEMP TABLE gone (name BLOB PRIMARY KEY)")?;
            let mut insert = connection.prepare("INSERT OR IGNORE INTO gone VALUES (?)")?;
            names.iter().try_for_each(|name| insert.execute([name]).map(drop))?;
            transaction.commit()?;
            connection.execute_batch(&removals)?;
            connection.execute_batch(
                "DELETE FROM stamps WHERE path IN gone;
                DELETE FROM sent WHERE action NOT IN (SELECT action FROM results);
                DROP TABLE gone;",
            )
        })
    }

    /// Gives free pages back to the disk, unless a build is in the way or there is no room for it.
    pub(crate) fn shrink(&self) {
        let connection = &lock(&self.link).connection;
        let count = |what| connection.pragma_query_value(None, what, |row| row.get::<_, i64>(0));
        let _ = connection.busy_timeout(Duration::from_millis(100));
        if count("freelist_count").unwrap_or(0) * 4 > count("page_count").unwrap_or(i64::MAX) {
            let _ = connection.execute_batch("VACUUM");
        }
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    /// Reads every page and every kind of row. Damage is treated as in any other query.
    pub(crate) fn check(&self) -> Result<()> {
        let verdict = self.all("PRAGMA integrity_check(1)", |row| row.get::<_, String>(0))?;
        if verdict != ["ok"] {
            let first = verdict.iter().filter_map(|text| text.lines().last()).next();
            self.repair(&mut lock(&self.link), first.unwrap_or_default().to_owned())?;
        }
        for table in ["stamps", "hints", "chunks"] {
            self.all(&format!("SELECT hash, size FROM {table}"), |row| digest(row).map(drop))?;
        }
        Ok(())
    }

    fn all<T>(
        &self,
        query: &str,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(|connection| connection.prepare(query)?.query_map([], &read)?.collect())
    }
}

fn function(row: &Row<'_>, column: usize) -> rusqlite::Result<DigestFunction> {
    let name = row.get_ref(column)?.as_str()?;
    DigestFunction::named(name).ok_or(rusqlite::types::FromSqlError::InvalidType.into())
}
