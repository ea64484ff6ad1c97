//! Tells, without looking at any file, whether a source may have changed.

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hbuild_exec::events::Listener;
use hbuild_store::lock;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

/// A write counts once its file is closed. A build log among the sources would otherwise be a change for each line.
const CHANGES: WatchFlags = WatchFlags::ATTRIB
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);

/// Watches the folders that sources have been read from.
pub struct Edits {
    inotify: Result<OwnedFd, Errno>,
    /// The folders that have been given to it since the last change.
    watched: Mutex<HashSet<PathBuf>>,
    listener: Arc<dyn Listener>,
}

impl Edits {
    /// `listener` is warned if the host allows too few watches.
    pub fn new(listener: Arc<dyn Listener>) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Self { inotify, watched: Mutex::default(), listener }
    }

    /// Makes changes to the entries of `folder` count from now on.
    pub(crate) fn watch(&self, folder: &Path) {
        if lock(&self.watched).insert(folder.to_owned())
            && let Err(Errno::NOSPC | Errno::MFILE) = self
                .inotify
                .as_ref()
                .map_err(|cause| *cause)
                .and_then(|it| inotify::add_watch(it, folder, CHANGES))
        {
            self.listener.warn(
                "the limits in /proc/sys/fs/inotify are too low to watch the sources, so edits reach \
                 the build folder only when `hbuild develop` starts",
            );
        }
    }

    /// Whether anything has changed since the last call. The sources must then be read again.
    pub(crate) fn take(&self) -> bool {
        let Ok(inotify) = &self.inotify else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut has_changed = false;
        while events.next().is_ok() {
            has_changed = true;
        }
        if has_changed {
            // A folder may have been replaced by another of its name.
            lock(&self.watched).clear();
        }
        has_changed
    }
}
