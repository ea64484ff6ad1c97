//! `hbuild verify`: rebuilds a package, builds a target twice, or reruns a sample of cached actions.

mod package;
mod papers;
mod sample;
mod twice;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::tree::Mode;
use hbuild_core::{Digest, DigestFunction, Entry, Error, Result, Scratch, Store, TreeEditor};
use hbuild_release::diff;

use super::Outcome;
use crate::args::Flags;
use crate::release::Yielded;
use crate::ui::{self, Progress};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A package to rebuild, or targets to build twice
    #[arg(value_name = "PACKAGE|LABEL", required = true)]
    what: Vec<PathBuf>,
    /// The package's provenance [default: PACKAGE.intoto.json]
    #[arg(long, value_name = "FILE")]
    provenance: Option<PathBuf>,
    /// Require the package's recipe to be that of this checkout
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// Write the verdict on the package to FILE, signed with --signing-key
    #[arg(long, value_name = "FILE")]
    attest: Option<PathBuf>,
    /// Put the rebuilt package in DIR, which must not exist
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Only rerun N of the targets' cached actions, and N of the compiler steps in those
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["provenance", "against", "attest", "keep"])]
    sample: Option<u32>,
}

pub async fn run(flags: Flags, args: Args, progress: Arc<Progress>) -> Result<Outcome> {
    let Args { provenance, against, attest, keep, .. } = &args;
    let is_for_package = [provenance, against, attest, keep].iter().any(|flag| flag.is_some());
    match (Subject::of(&args.what)?, args.sample) {
        (Subject::Package(path), None) => package::run(flags, args, path, progress).await,
        (Subject::Package(_), Some(_)) => {
            Err(Error::input("`--sample` takes labels, not a package")
                .with_hint("a package is always rebuilt whole"))
        }
        (Subject::Labels(_), _) if is_for_package => Err(Error::input(
            "`--provenance`, `--against`, `--attest` and `--keep` take a package, not a label",
        )
        .with_hint("name the package's file, which a build leaves in hbuild-out")),
        (Subject::Labels(labels), Some(count)) => {
            sample::run(flags, labels, count as usize, progress).await
        }
        (Subject::Labels(labels), None) => twice::run(flags, labels, progress).await,
    }
}

/// What a command that takes either was given.
pub enum Subject {
    Package(PathBuf),
    Labels(Vec<String>),
}

impl Subject {
    pub fn of(words: &[PathBuf]) -> Result<Self> {
        let is_package = |word: &PathBuf| word.is_file() || word.join("oci-layout").is_file();
        let is_label = |text: &str| {
            text.starts_with("//")
                || text.contains(':')
                || text.ends_with("...")
                || !text.contains('.')
        };
        let label = |word: &PathBuf| match word.to_str() {
            _ if is_package(word) => Err(Error::input("only one package can be given at a time")),
            Some(text) if is_label(text) => Ok(text.to_owned()),
            _ => Err(Error::input(format!("there is no package at {}", word.display()))
                .with_hint("name a package's file, or a target such as //pkg:name")),
        };
        match words {
            [word] if is_package(word) => Ok(Self::Package(word.components().collect())),
            _ => words.iter().map(label).collect::<Result<_>>().map(Self::Labels),
        }
    }
}

/// An empty store inside another, which goes away with this.
pub struct Fresh {
    pub store: Arc<Store>,
    _folder: Scratch,
}

impl Fresh {
    pub fn new(outer: &Store) -> Result<Self> {
        Self::with(outer, Ok)
    }

    fn with(outer: &Store, set_up: impl FnOnce(Store) -> Result<Store>) -> Result<Self> {
        let folder = outer.scratch()?;
        let store = set_up(Store::open(folder.path(), DigestFunction::Blake3)?)?;
        Ok(Self { store: Arc::new(store), _folder: folder })
    }
}

/// Shows how the outputs of two runs of one action differ. Each is given with its store.
fn show_difference(runs: [(&Store, &Yielded); 2], progress: &Progress) -> Result<()> {
    let scratch = runs[0].0.scratch()?;
    let folders = ["first", "second"].map(|name| scratch.path().join(name));
    let mut modes = Vec::new();
    for ((store, run), folder) in runs.into_iter().zip(&folders) {
        let tree = tree_of(store, run)?;
        if !store.fetch(&Entry::Dir(tree))? {
            progress.print("  The cache does not have the files to compare.");
            return Ok(());
        }
        store.export(tree, folder)?;
        modes.push(modes_in(store, tree)?);
    }
    let comparison = diff::compare(&folders[0], &folders[1])?;
    // Of the modes in folders, that compares only the executable bits.
    let mut pairs = modes[0].iter().filter_map(|(at, first)| Some((at, first, modes[1].get(at)?)));
    match pairs.find(|(_, first, second)| first != second).filter(|_| comparison.is_same()) {
        Some((at, first, second)) => {
            progress.print(&format!("  {}: mode {first:o}, then {second:o}", ui::line(at)));
        }
        None => show_comparison(&comparison, progress),
    }
    Ok(())
}

/// The mode of each file and folder in `tree`, by its path.
fn modes_in(store: &Store, tree: Digest) -> Result<BTreeMap<String, u32>> {
    let mut modes = BTreeMap::new();
    store.walk(tree, &mut |at, entry| {
        let bits = match *entry {
            Entry::File { mode, executable, .. } => Mode::file_bits(mode, executable),
            Entry::Dir(folder) => Mode::folder_bits(store.directory(folder)?.mode),
            Entry::Symlink(_) => return Ok(()),
        };
        modes.insert(at.to_owned(), bits);
        Ok(())
    })?;
    Ok(modes)
}

fn tree_of(store: &Store, run: &Yielded) -> Result<Digest> {
    if let [Entry::Dir(tree)] = run.outputs.values().collect::<Vec<_>>()[..] {
        return Ok(*tree);
    }
    let mut tree = TreeEditor::new(store);
    run.outputs.iter().try_for_each(|(at, entry)| tree.insert(at, entry.clone()))?;
    tree.finish()
}

fn show_comparison(comparison: &diff::Comparison, progress: &Progress) {
    comparison.to_string().lines().for_each(|line| progress.print(&format!("  {line}")));
}

fn name(action: &Yielded) -> String {
    ui::describe(&action.step)
}

fn verdict(differs: bool) -> Result<Outcome> {
    Ok(Outcome { differs, ..Outcome::default() })
}
