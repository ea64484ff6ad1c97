//! What the actions of a running build have printed so far, for `hbuild log` in another terminal.
//!
//! A build holds a folder `running-*` among its workspace's logs locked. There, `labels` lists its
//! targets, and each action that prints has a file named after its id: a line of JSON that describes the
//! step, and then its output. Readers lock `labels`, which keeps the folder for them. No build depends on
//! these files, so an error in writing them is ignored.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use hbuild_core::{Event, Listener, Result, Step, StepEvent, lock};

use super::{LogStore, LoggedStep};

const PREFIX: &str = "running-";
const LABELS: &str = "labels";
/// How many bytes are read at once. A longer line comes in pieces.
const PIECE: usize = 1 << 20;

/// The reader of events that writes them.
#[derive(Default)]
pub struct LiveLogs {
    /// Where the build's logs go, and all its targets. Commands that leave no log do not set it.
    pub build: OnceLock<(LogStore, Vec<String>)>,
    /// It is made when the first action starts, so a build that has only hits pays nothing.
    folder: Mutex<Option<Folder>>,
}

struct Folder {
    path: PathBuf,
    /// By id, the files of the actions that are running.
    files: BTreeMap<u64, File>,
    _lock: File,
}

impl LiveLogs {
    /// Tells readers that the build has ended, and removes what none of them is reading.
    pub fn end(&self) {
        let folder = lock(&self.folder).take();
        if let Some((logs, _)) = self.build.get().filter(|_| folder.is_some()) {
            drop(folder);
            for folder in logs.running_folders().into_iter().filter(|folder| has_ended(folder)) {
                if !File::open(folder.join(LABELS)).is_ok_and(|labels| labels.try_lock().is_err()) {
                    let _ = fs::remove_dir_all(folder);
                }
            }
        }
    }
}

impl Listener for LiveLogs {
    fn on(&self, event: Event<'_>) {
        let (Event::Step(step @ Step { parent: None, .. }, event), Some((logs, labels))) =
            (event, self.build.get())
        else {
            return;
        };
        match (event, &mut *lock(&self.folder)) {
            (StepEvent::Started, folder @ None) => *folder = Folder::new(logs, labels).ok(),
            (StepEvent::Output(data), Some(folder)) => _ = folder.append(step, data),
            (StepEvent::Finished(..), Some(folder)) => _ = folder.files.remove(&step.id),
            _ => {}
        }
    }
}

impl Folder {
    fn new(logs: &LogStore, labels: &[String]) -> io::Result<Self> {
        fs::create_dir_all(&logs.0)?;
        // Under its final name, a folder that is not locked yet would look like one that has ended.
        let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(&logs.0)?;
        let lock = File::open(&draft)?;
        lock.lock()?;
        fs::write(draft.path().join(LABELS), labels.join("\n"))?;
        let name = draft.path().file_name().unwrap_or_default().to_string_lossy();
        let path = logs.0.join(name.replace("draft-", PREFIX));
        fs::rename(&draft, &path)?;
        Ok(Self { path, files: BTreeMap::new(), _lock: lock })
    }

    fn append(&mut self, step: &Step, data: &[u8]) -> io::Result<()> {
        if let Some(file) = self.files.get_mut(&step.id) {
            return file.write_all(data);
        }
        let mut file = File::create(self.path.join(step.id.to_string()))?;
        file.write_all(&[&serde_json::to_vec(&LoggedStep::from(step))?[..], b"\n", data].concat())?;
        self.files.insert(step.id, file);
        Ok(())
    }
}

/// A build of another process, and how much of its output has been read.
pub struct RunningBuild {
    folder: PathBuf,
    /// By id, each action that has printed, and the position in its file.
    actions: BTreeMap<u64, (LoggedStep, u64)>,
    _labels: File,
}

impl LogStore {
    /// A build that is running now, and has a target that is `wanted`.
    pub fn running(&self, wanted: impl Fn(&str) -> bool) -> Option<RunningBuild> {
        self.running_folders().into_iter().find_map(|folder| {
            let labels = File::open(folder.join(LABELS)).ok()?;
            labels.lock_shared().ok()?;
            let has_one = io::read_to_string(&labels).ok()?.lines().any(&wanted);
            (has_one && !has_ended(&folder)).then(|| RunningBuild {
                folder,
                actions: BTreeMap::new(),
                _labels: labels,
            })
        })
    }

    fn running_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let running =
            entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        running.map(|entry| entry.path()).collect()
    }
}

impl RunningBuild {
    /// Whether it will print no more.
    pub fn has_ended(&self) -> bool {
        has_ended(&self.folder)
    }

    /// Gives `show` the whole lines that the actions which are `wanted` have printed since the last call.
    /// If this `is_last`, it also gives a line that has not ended.
    pub fn read(
        &mut self,
        wanted: impl Fn(&LoggedStep) -> bool,
        is_last: bool,
        mut show: impl FnMut(&LoggedStep, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.find_new_actions()?;
        let mut buffer = vec![0; PIECE];
        for (id, (step, position)) in self.actions.iter_mut().filter(|(_, it)| wanted(&it.0)) {
            let file = fs_err::File::open(self.folder.join(id.to_string()))?;
            loop {
                let size = file.file().read_at(&mut buffer, *position)?;
                let lines = buffer[..size].iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
                let Some(end @ 1..) = lines.or((is_last || size == PIECE).then_some(size)) else {
                    break;
                };
                show(step, &buffer[..end])?;
                *position += end as u64;
            }
        }
        Ok(())
    }

    fn find_new_actions(&mut self) -> Result<()> {
        for entry in fs_err::read_dir(&self.folder)? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(id) = id.filter(|id| !self.actions.contains_key(id)) else { continue };
            let mut line = Vec::new();
            BufReader::new(fs_err::File::open(entry.path())?).read_until(b'\n', &mut line)?;
            if let Some(Ok(step)) = line.strip_suffix(b"\n").map(serde_json::from_slice) {
                self.actions.insert(id, (step, line.len() as u64));
            }
        }
        Ok(())
    }
}

fn has_ended(folder: &Path) -> bool {
    !File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
