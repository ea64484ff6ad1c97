//! The one kind of action, and its result.
//!
//! An action's key is the digest of its REAPI encoding. It holds the content of the inputs and
//! nothing of the host, so equal keys mean equal work on any machine.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::tree::{Mode, path};
use crate::{Digest, DigestFunction, Entry, reapi, text};

/// The salt of every key but a download's. Raise it whenever the sandbox, the split or a built-in
/// task can give other bytes for the same action.
pub const BEHAVIOUR_VERSION: u32 = 3;
/// The salt of the keys of downloads and git commits. It must never change: upstream may be gone,
/// and a store or a server may hold the only copy.
const PINNED_SALT: u32 = 1;

/// What to run. Paths are absolute, as the action sees them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Command {
    /// The program and its arguments.
    pub args: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub cwd: String,
    /// The paths that it is expected to write.
    pub outputs: BTreeSet<String>,
    /// How it is run, where that can change the result. These are REAPI's platform properties.
    pub properties: BTreeMap<String, String>,
    /// The wall time that it may take.
    pub timeout: Option<Duration>,
    /// Whether it only fetches what it names by hash. Its key then stays the same in every release.
    pub is_pinned: bool,
}

impl Command {
    /// The key of the action that runs this command with the tree `root` as its filesystem.
    pub fn key(&self, function: DigestFunction, root: Digest) -> Digest {
        function.hash(&self.encode(function, root)[1])
    }

    /// The `Command` message, and the `Action` message that names it.
    pub(crate) fn encode(&self, function: DigestFunction, root: Digest) -> [Vec<u8>; 2] {
        let salt = if self.is_pinned { PINNED_SALT } else { BEHAVIOUR_VERSION };
        let pairs = |map: &BTreeMap<String, String>| {
            map.iter()
                .map(|(name, value)| reapi::Pair { name: name.clone(), value: value.clone() })
                .collect()
        };
        let outputs: BTreeSet<_> =
            self.outputs.iter().map(|output| path::relative(&self.cwd, output)).collect();
        let command = reapi::Command {
            arguments: self.args.clone(),
            environment_variables: pairs(&self.env),
            platform: None,
            working_directory: self.cwd.trim_start_matches('/').to_owned(),
            output_paths: outputs.into_iter().collect(),
        }
        .encode_to_vec();
        let duration = |time: Duration| reapi::Duration {
            seconds: time.as_secs() as i64,
            nanos: time.subsec_nanos() as i32,
        };
        let action = reapi::Action {
            command_digest: Some(function.hash(&command).into()),
            input_root_digest: Some(root.into()),
            timeout: self.timeout.map(duration),
            do_not_cache: false,
            salt: format!("hbuild {salt}").into_bytes(),
            platform: Some(reapi::Properties { properties: pairs(&self.properties) }),
        };
        [command, action.encode_to_vec()]
    }
}

/// An action, read back from the very messages that its key is the digest of.
#[derive(Clone, Debug)]
pub struct StoredAction {
    /// What it runs.
    pub command: Command,
    /// The digest of the `Command` message.
    pub command_digest: Digest,
    /// Its input tree.
    pub root: Digest,
    /// Names the behaviour version.
    pub salt: String,
}

impl StoredAction {
    /// Gives nothing if `read` lacks one of the messages, or they are malformed.
    pub fn load(key: Digest, read: impl Fn(Digest) -> Option<Vec<u8>>) -> Option<Self> {
        let action = reapi::Action::decode(&*read(key)?).ok()?;
        let command_digest = reapi::digest(action.command_digest)?;
        let command = reapi::Command::decode(&*read(command_digest)?).ok()?;
        let map =
            |pairs: Vec<reapi::Pair>| pairs.into_iter().map(|it| (it.name, it.value)).collect();
        let cwd = format!("/{}", command.working_directory);
        let outputs = command.output_paths.iter();
        let timeout = |time: reapi::Duration| {
            Duration::from_secs(time.seconds.max(0) as u64)
                + Duration::from_nanos(time.nanos.max(0) as u64)
        };
        let command = Command {
            outputs: outputs.map(|output| path::normalize(&path::join(&cwd, output))).collect(),
            args: command.arguments,
            env: map(command.environment_variables),
            cwd,
            properties: map(action.platform.unwrap_or_default().properties),
            timeout: action.timeout.map(timeout),
            is_pinned: false,
        };
        let root = reapi::digest(action.input_root_digest)?;
        let salt = text::from_bytes(&action.salt);
        Some(Self { command, command_digest, root, salt })
    }
}

/// What a successful action produced.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct ActionResult {
    /// Its outputs, by absolute path.
    pub outputs: BTreeMap<String, Entry>,
    /// What it printed, if anything. Unless the action is nested, this holds its errors too.
    pub stdout: Option<Digest>,
    /// What a nested action printed as errors.
    pub stderr: Option<Digest>,
}

impl ActionResult {
    /// Its outputs and what it printed.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let logs = [self.stdout, self.stderr].into_iter().flatten();
        self.outputs.values().cloned().chain(logs.map(|log| Entry::file(log, false)))
    }

    /// The REAPI message, whose paths are relative to the working directory `cwd`.
    pub fn encode(&self, cwd: &str) -> Vec<u8> {
        let mut message = reapi::ActionResult {
            stdout_digest: self.stdout.map(Into::into),
            stderr_digest: self.stderr.map(Into::into),
            ..Default::default()
        };
        for (output, entry) in &self.outputs {
            let path = path::relative(cwd, output);
            match entry {
                &Entry::File { digest, executable, mode, generation } => {
                    message.output_files.push(reapi::OutputFile {
                        path,
                        digest: Some(digest.into()),
                        is_executable: executable,
                        node_properties: reapi::NodeProperties::new(
                            mode.map(Mode::bits),
                            generation,
                        ),
                    })
                }
                &Entry::Dir(digest) => {
                    message.output_directories.push(reapi::OutputDirectory {
                        path,
                        tree_digest: None,
                        root_directory_digest: Some(digest.into()),
                    });
                }
                Entry::Symlink(target) => message
                    .output_symlinks
                    .push(reapi::Symlink { name: path, target: target.clone() }),
            }
        }
        message.encode_to_vec()
    }

    /// The reverse of `encode`. Malformed data gives nothing.
    pub fn decode(data: &[u8], cwd: &str) -> Option<Self> {
        let message = reapi::ActionResult::decode(data).ok()?;
        let mut outputs = BTreeMap::new();
        let mut add =
            |output: &str, entry| outputs.insert(path::normalize(&path::join(cwd, output)), entry);
        for file in message.output_files {
            let digest = reapi::digest(file.digest)?;
            add(&file.path, Entry::from_node(digest, file.is_executable, file.node_properties));
        }
        for folder in message.output_directories {
            add(&folder.path, Entry::Dir(reapi::digest(folder.root_directory_digest)?));
        }
        for link in message.output_symlinks {
            add(&link.name, Entry::Symlink(link.target));
        }
        Some(Self {
            outputs,
            stdout: reapi::digest(message.stdout_digest),
            stderr: reapi::digest(message.stderr_digest),
        })
    }
}

/// How much of a result goes to a remote cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadPolicy {
    /// All of it.
    Whole,
    /// Its folders, which name its files, but not the files. That is enough to compute the keys of
    /// the actions that use it. It suits a large tree that is quick to make from shared downloads.
    Outline,
    /// None of it.
    Never,
}

/// Names a result, with all that is needed to upload it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResultId {
    /// The key of its action.
    pub key: Digest,
    /// How much of it is uploaded.
    pub upload: UploadPolicy,
    /// How another build finds it, if it is a nested step's.
    pub manifest: Option<ManifestEntry>,
}

/// One entry of a manifest. As in ccache, a manifest lists the sets of paths that a command has
/// used, so that its inputs can be found without running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManifestEntry {
    /// The manifest's key: that of the command with no input tree.
    pub key: Digest,
    /// The blob that lists the paths.
    pub paths: Digest,
}
