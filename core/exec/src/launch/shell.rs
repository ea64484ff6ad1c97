//! Sets a past step's sandbox up again, for the user to look around in.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hbuild_sandbox::{Grants, Mechanism, Streams};
use rustix::fs::Timespec;

use hbuild_store::action::{Command, StoredAction};
use hbuild_store::materialize::MtimeClass;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, Result, Store, text};

use super::{Launch, own_streams, shell_in};
use crate::live_folder::{Existing, LiveFolder};
use crate::observed::is_placeholder;
use crate::root::{ExecRoot, Toolchain};

/// A step of an earlier build.
#[derive(Clone, Debug)]
pub struct PastStep {
    /// The key of the action.
    pub action: Digest,
    /// The key of one of its nested steps, if that is the one.
    pub nested: Option<Digest>,
    /// The action's toolchain.
    pub toolchain: Option<Digest>,
    /// Where its files were kept when it failed.
    pub files: Option<PathBuf>,
}

impl PastStep {
    /// The script that runs the step's command, as the sandbox sees it.
    pub const SCRIPT: &str = "/tmp/hbuild-step";

    /// Sets `args`, or else a shell, up with the step's files, folder and environment, and `env`.
    /// It also tells whether the files are as the failure left them, or only the inputs.
    pub fn enter(
        &self,
        store: Arc<Store>,
        mechanism: Mechanism,
        args: Vec<OsString>,
        env: &[(String, String)],
    ) -> Result<(Launch, bool)> {
        let load = |key| {
            StoredAction::load(key, |digest| store.read(digest).ok()).ok_or_else(|| {
                Error::host("the store no longer holds this step").with_hint("build it again")
            })
        };
        let outer = load(self.action)?;
        let step = self.nested.map_or_else(|| Ok(outer.clone()), load)?;
        let writable = outer.command.properties.get("hbuild.writable").into_iter();
        let writable: Vec<_> = writable.flat_map(|all| all.lines()).map(str::to_owned).collect();
        let toolchain = self
            .toolchain
            .map(|tree| Toolchain::materialize(&store, tree, Duration::ZERO))
            .transpose()?;
        let kept = self.files.clone().zip(toolchain.clone()).and_then(|(folder, toolchain)| {
            ExecRoot::reopen(folder, self.action, toolchain, writable.clone())
        });
        let (root, lock): (_, Option<File>) = match kept {
            Some((root, lock)) => (root, Some(lock)),
            None => {
                let root = ExecRoot::new(&store, outer.root, toolchain, writable);
                let hint = "build the target without a remote cache, which brings its inputs here";
                (root.map_err(|error| error.with_hint(hint))?, None)
            }
        };

        let live = LiveFolder::new(&root.host("/"))?;
        if self.nested.is_some() {
            add_missing(&store, &live, step.root, &root.writable)?;
        }
        let script = script(&step.command, |word| root.translate(word));
        let script = Entry::file(store.put_bytes(script.as_encoded_bytes())?, true);
        live.place(&store, Self::SCRIPT, &script, None, Existing::Replace)??;

        let mut command = Command { timeout: None, ..step.command };
        command.env.extend(env.iter().cloned());
        command.args = match args.is_empty() {
            true => shell_in(&store, outer.root)?,
            false => args.iter().map(text::encode).collect(),
        };
        let spec = root.spec(mechanism, &command, &root.host("/"), Streams::Given(own_streams()?));
        let grants = Grants { streams: true, ..Grants::default() };
        let is_kept = lock.is_some();
        Ok((Launch { spec, grants, _held: (root, store, lock) }, is_kept))
    }
}

/// Adds what a nested step read in writable folders and its caller lacks: the files that passed
/// between the steps of one call, and any that the build has since removed.
fn add_missing(store: &Store, live: &LiveFolder, root: Digest, writable: &[String]) -> Result<()> {
    for folder in writable {
        let Some(Entry::Dir(tree)) = store.entry_at(root, folder)? else { continue };
        store.walk(tree, &mut |inner, entry| {
            let at = path::join(folder, inner);
            // What is in the way is the build's own, and stays.
            let time = Timespec { tv_sec: MtimeClass::Work.seconds(entry), tv_nsec: 0 };
            let place = |existing| live.place(store, &at, entry, Some(time), existing);
            match entry {
                _ if is_placeholder(entry) => {}
                Entry::Dir(_) => drop(live.make_folder(&at)),
                _ if at.starts_with("/tmp/") => _ = place(Existing::Replace)?,
                _ if live.locate(&at).is_err() => _ = place(Existing::Keep)?,
                _ => {}
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn script(command: &Command, translate: impl Fn(&str) -> OsString) -> OsString {
    let quote = |word: &String| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
        match text::encode(translate(word)) {
            word if !word.is_empty() && word.chars().all(is_plain) => word,
            word => text::shell_quoted(&word),
        }
    };
    let words: Vec<_> = command.args.iter().map(quote).collect();
    let text = format!("#!/bin/sh\ncd {} || exit\nexec {}\n", quote(&command.cwd), words.join(" "));
    text::decode(&text)
}
