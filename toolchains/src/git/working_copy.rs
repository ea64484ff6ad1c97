//! A git checkout on this machine, and the commit that it is at.
//!
//! It may be a stranger's, whose configuration can name programs for git to start. So git is asked only
//! about commits, refs and the index, with all that could start one turned off. The files themselves
//! are compared with the index here, since git would run their filters.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix_index::entry::{Flags, Mode};
use hbuild_core::{Digest, DigestFunction, Result, read_git_index};
use sha2::{Digest as _, Sha256};

use super::Revision;
use super::repository::{git_in, not_started};

/// A folder that has a `.git`.
pub struct WorkingCopy {
    top: PathBuf,
    /// Has its `HEAD` and its index.
    own: PathBuf,
    /// Has its refs and objects. A linked worktree shares it with others.
    common: PathBuf,
}

impl WorkingCopy {
    /// The one whose top folder is `top`, which holds no symlink. There is none if its `.git` leads to some other
    /// repository of the host, whose tags are no stranger's business.
    pub fn at(top: &Path) -> Option<Self> {
        let link = top.join(".git");
        let named_in = |file: &Path, start: &[u8]| {
            let text = std::fs::read(Some(file).filter(|it| it.is_file())?).ok()?;
            let name = std::ffi::OsStr::from_bytes(text.trim_ascii_end().strip_prefix(start)?);
            file.parent()?.join(name).canonicalize().ok()
        };
        let own = named_in(&link, b"gitdir: ").or_else(|| link.canonicalize().ok())?;
        let common = named_in(&own.join("commondir"), b"").unwrap_or_else(|| own.clone());
        let is_worktree =
            named_in(&own.join("gitdir"), b"") == Some(link) && own.starts_with(&common);
        let is_submodule =
            top.ancestors().any(|above| common.starts_with(above.join(".git/modules")));
        let is_ours = common.starts_with(top) || is_worktree || is_submodule;
        (is_ours && own.join("HEAD").is_file()).then(|| Self { top: top.to_owned(), own, common })
    }

    /// Changes whenever [`Self::revision`] may. It starts no program.
    pub fn fingerprint(&self) -> Digest {
        let own = ["HEAD", "index", "reftable"].map(|name| self.own.join(name));
        let mut pending = Vec::from(own);
        pending.extend(["packed-refs", "shallow", "reftable"].map(|name| self.common.join(name)));
        let mut stamps = Vec::new();
        // git replaces a ref by renaming, which changes the time of its folder.
        let mut folders = Vec::from(["refs/heads", "refs/tags"].map(|name| self.common.join(name)));
        while let Some(folder) = folders.pop() {
            let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
            let inner = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(inner.map(|entry| entry.path()));
            pending.push(folder);
        }
        for path in pending {
            stamps.push(path.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())));
        }
        DigestFunction::Blake3.hash(format!("{:?}", (stamps, self.has_edits())).as_bytes())
    }

    /// There is none before the first commit.
    pub fn revision(&self) -> Result<Option<Revision>> {
        let git = |arguments: &[&str]| {
            let mut git = git_in(&self.own, &[&["-c", "core.fsmonitor=false"], arguments].concat());
            // A partial clone would fetch what it lacks.
            git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_OPTIONAL_LOCKS", "0");
            let output = git.output().map_err(not_started)?;
            Ok(output.status.success().then_some(output.stdout))
        };
        let revision = match Revision::read(git, "HEAD") {
            Ok(Some(revision)) => revision,
            Ok(None) => return Ok(None),
            // Most builds never ask, and need no git.
            Err(_) => {
                return Ok(Some(Revision::lacking("", "this machine has no git: install it")));
            }
        };
        let staged =
            ["diff-index", "--cached", "--quiet", "--ignore-submodules=dirty", "HEAD", "--"];
        let is_dirty = self.has_edits() || git(&staged)?.is_none();
        Ok(Some(if is_dirty { revision.dirty() } else { revision }))
    }

    /// Whether a tracked file is not as the index has it. Modes and submodules do not count.
    fn has_edits(&self) -> bool {
        let Ok(Some(index)) = read_git_index(&self.own) else { return false };
        let written = index.timestamp().unix_seconds();
        index.entries().iter().any(|entry| {
            let is_skipped = entry.flags.intersects(Flags::SKIP_WORKTREE | Flags::ASSUME_VALID);
            if is_skipped || entry.mode == Mode::COMMIT {
                return false;
            }
            let path = self.top.join(std::ffi::OsStr::from_bytes(entry.path(&index)));
            let Ok(now) = path.symlink_metadata() else { return true };
            let stat = &entry.stat;
            let has_its_size = now.size() as u32 == stat.size;
            let has_its_time = (now.mtime(), now.mtime_nsec())
                == (stat.mtime.secs.into(), stat.mtime.nsecs.into());
            // A file that is as new as the index may have changed in the same instant.
            if has_its_size && has_its_time && now.mtime() < written {
                return false;
            }
            // git notes a size of 0 where it cannot vouch for the file.
            !(has_its_size || stat.size == 0) || !is_checkout_of(&path, &now, &entry.id)
        })
    }
}

/// Whether the file at `path` is the blob `id`: as it is, with other line ends, or through Git LFS.
fn is_checkout_of(path: &Path, about: &std::fs::Metadata, id: &gix_index::hash::oid) -> bool {
    let content = match about.is_file() {
        true => std::fs::read(path),
        false => std::fs::read_link(path).map(|it| it.into_os_string().into_encoded_bytes()),
    };
    let Ok(content) = content else { return false };
    let is_blob = |bytes: &[u8]| {
        let mut hasher = gix_index::hash::hasher(id.kind());
        hasher.update(format!("blob {}\0", bytes.len()).as_bytes());
        hasher.update(bytes);
        hasher.try_finalize().is_ok_and(|hash| *hash == *id)
    };
    let pointer = || {
        let sha256 = const_hex::encode(Sha256::digest(&content));
        format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {}\n",
            content.len()
        )
    };
    is_blob(&content)
        || is_blob(String::from_utf8_lossy(&content).replace("\r\n", "\n").as_bytes())
        || is_blob(pointer().as_bytes())
}
