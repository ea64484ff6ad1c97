//! The logs of one workspace: files of zstd over JSON, named `TIME-TARGETS-busy` or `-idle`.
//!
//! No build depends on them, so one that cannot be read counts as missing.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hbuild_core::{DigestFunction, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::BuildLog;

/// How many logs stay for each list of targets: of builds that ran something, and of the rest.
const KEPT: [(&str, usize); 2] = [("busy", 8), ("idle", 1)];
/// Far more than a million steps take.
const MOST_BYTES: u64 = 1 << 30;
/// A fast level of zstd, since every build waits for its log to be written.
const ZSTD_LEVEL: i32 = -7;

/// The folder of the store that holds one workspace's logs.
#[derive(Clone)]
pub struct LogStore(pub(super) PathBuf);

/// A log that is read when it is first asked for.
pub struct StoredLog(PathBuf, OnceCell<Option<BuildLog>>);

impl LogStore {
    /// That of the workspace whose root is `workspace`.
    pub fn new(store: &Store, workspace: &Path) -> Self {
        Self(store.journal_folder(workspace))
    }

    /// The newest first.
    pub fn logs(&self) -> Vec<StoredLog> {
        self.names().into_iter().map(|name| StoredLog(self.0.join(name), OnceCell::new())).collect()
    }

    /// Writes `log`, and removes the oldest ones of the same targets.
    pub fn add(&self, log: &BuildLog) -> io::Result<()> {
        let targets = DigestFunction::Blake3.hash(log.targets.join("\n").as_bytes());
        let is_idle = !log.steps.iter().any(|step| step.status.is_miss());
        let (sort, kept) = KEPT[usize::from(is_idle)];
        let ending = format!("-{:.8}-{sort}", targets.to_string());
        let names = self.names();
        // A clock that was set back must not put this one behind older ones.
        let latest = names.first().and_then(|name| name.split('-').next()?.parse::<u128>().ok());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.write(&format!("{:020}{ending}", now.max(latest.unwrap_or(0) + 1)), log)?;
        for old in names.iter().filter(|name| name.ends_with(&ending)).skip(kept - 1) {
            // Another build may have removed it first.
            let _ = fs::remove_file(self.0.join(old));
        }
        Ok(())
    }

    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        fs_err::create_dir_all(&self.0)?;
        let temporary = self.0.join(format!("draft-{}", std::process::id()));
        let written = fs_err::File::create(&temporary)
            .and_then(|file| pack(value, ZSTD_LEVEL, file).map(drop));
        let placed = written.and_then(|()| fs_err::rename(&temporary, self.0.join(name)));
        placed.inspect_err(|_| _ = fs::remove_file(&temporary))
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        unpack(File::open(self.0.join(name)).ok()?)
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.starts_with(|c: char| c.is_ascii_digit()))
            .collect();
        names.sort_by(|a, b| b.cmp(a));
        names
    }
}

impl StoredLog {
    pub(crate) fn get(&self) -> Option<&BuildLog> {
        let read = || unpack(File::open(&self.0).ok()?).filter(BuildLog::is_valid);
        self.1.get_or_init(read).as_ref()
    }
}

impl From<BuildLog> for StoredLog {
    fn from(log: BuildLog) -> Self {
        Self(PathBuf::new(), Some(log).into())
    }
}

pub(super) fn pack<W: io::Write>(value: &impl Serialize, level: i32, into: W) -> io::Result<W> {
    let mut writer = BufWriter::with_capacity(1 << 16, zstd::Encoder::new(into, level)?);
    serde_json::to_writer(&mut writer, value)?;
    writer.into_inner()?.finish()
}

pub(super) fn unpack<T: DeserializeOwned>(packed: impl Read) -> Option<T> {
    let mut json = Vec::new();
    zstd::Decoder::new(packed).ok()?.take(MOST_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
