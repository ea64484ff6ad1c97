//! `hbuild verify`: rebuilds a package, builds a target twice, or reruns a sample of cached actions.

mod package;
mod sample;
mod twice;

use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{ActionCache, Error, Result};
use hbuild_release::verify::{self, StepOutputs};

use super::{Context, Outcome};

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

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let Args { provenance, against, attest, keep, .. } = &args;
    let is_for_package = [provenance, against, attest, keep].iter().any(|flag| flag.is_some());
    match (Subject::of(&args.what)?, args.sample) {
        (Subject::Package(path), None) => package::run(cx, args, path).await,
        (Subject::Package(_), Some(_)) => {
            Err(Error::input("`--sample` takes labels, not a package")
                .with_hint("a package is always rebuilt whole"))
        }
        (Subject::Labels(_), _) if is_for_package => Err(Error::input(
            "`--provenance`, `--against`, `--attest` and `--keep` take a package, not a label",
        )
        .with_hint("name the package's file, which a build leaves in hbuild-out")),
        (Subject::Labels(labels), Some(count)) => sample::run(cx, labels, count as usize).await,
        (Subject::Labels(labels), None) => twice::run(cx, labels).await,
    }
}

/// What `verify` or `vendor` was given.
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

/// Shows how the outputs of two runs of one step differ. Each is in the cache at its position.
async fn show_difference(
    cx: &Context,
    caches: [&Arc<ActionCache>; 2],
    runs: [&StepOutputs; 2],
) -> Result<()> {
    for (cache, run) in caches.into_iter().zip(runs) {
        for entry in run.outputs.values() {
            if !cache.fetch(entry).await? {
                cx.print("  The cache does not have the files to compare.");
                return Ok(());
            }
        }
    }
    let stores = caches.map(|cache| cache.store().clone());
    let runs = runs.map(StepOutputs::clone);
    cx.blocking(move |cx| {
        let stores = stores.each_ref().map(Arc::as_ref);
        verify::show_difference(stores, runs.each_ref(), &|line| cx.print_line(line))
    })
    .await
}

fn identical_or_differs(is_identical: bool) -> &'static str {
    if is_identical { "identical" } else { "differs" }
}
