//! Where the store keeps what builds leave for their explanation, and for each other.

use std::path::{Path, PathBuf};

use super::Store;
use crate::{Digest, DigestFunction, Result};

impl Store {
    /// The folder for the journals of the workspace at `root`. It may not exist yet.
    pub fn journal_folder(&self, root: &Path) -> PathBuf {
        self.root.join("journal").join(short_hash(root.as_os_str().as_encoded_bytes()))
    }

    /// Where the whole output of the failed action `key` is kept.
    pub fn log_path(&self, key: Digest) -> Result<PathBuf> {
        let folder = self.root.join("logs");
        fs_err::create_dir_all(&folder)?;
        Ok(folder.join(format!("{:.16}.log", key.to_string())))
    }

    /// The file that a test locks while it has the GPUs.
    pub fn gpu_lock(&self) -> PathBuf {
        self.root.join("gpu.lock")
    }

    /// Where the files of the latest failure of the step called `name` are kept.
    pub fn failure_folder(&self, name: &str) -> PathBuf {
        self.root.join("failed").join(short_hash(name.as_bytes()))
    }

    /// Where `hbuild develop` keeps the build folder called `name`.
    pub fn build_folder(&self, name: &str) -> PathBuf {
        self.root.join("develop").join(short_hash(name.as_bytes()))
    }

    /// The empty file that stands while the last run of the test `key` here was no pass.
    ///
    /// `gc` leaves these alone, since the pass that one outdates may lie in any remote cache.
    pub fn failed_test_mark(&self, key: Digest) -> PathBuf {
        self.root.join("failed-tests.1").join(format!("{:.32}", key.to_string()))
    }

    /// The file in which a process locks one byte for each action that it is running.
    pub fn action_locks(&self) -> PathBuf {
        self.root.join("actions.lock")
    }
}

fn short_hash(data: &[u8]) -> String {
    format!("{:.16}", DigestFunction::Blake3.hash(data).to_string())
}
