//! `hbuild fsck`: says what is damaged in the store, and what was done about it.

use std::path::Path;

use hbuild_core::gc::{self, Findings, Flaw, Mode};
use hbuild_core::{Result, text};

use super::Outcome;
use crate::settings::Settings;
use crate::ui;

/// How many flaws of one kind get a line. One lost file can spoil thousands of results.
const SHOWN: usize = 10;

pub fn run(settings: &Settings) -> Result<Outcome> {
    let flags = &settings.flags;
    let folder = settings.store_folder()?;
    let mode = if flags.dry_run { Mode::DryRun } else { Mode::Act };
    let Findings { blobs, bytes, results, toolchains, mut flaws } =
        gc::check(&folder, settings.engine.jobs, mode)?;
    flaws.sort();
    for alike in flaws.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b)) {
        for (what, remedy) in alike.iter().take(SHOWN).map(describe) {
            ui::data(&ui::line(&if flags.dry_run { what } else { format!("{what}; {remedy}") }));
        }
        if alike.len() > SHOWN {
            ui::data(&format!("and {} more of that kind", alike.len() - SHOWN));
        }
    }
    let verdict = match (ui::count(flaws.len(), "flaw"), flags.dry_run) {
        _ if flaws.is_empty() => "no damage".to_owned(),
        (flaws, true) => format!("{flaws}, which `hbuild fsck` would repair"),
        (flaws, false) => format!("repaired {flaws}; builds make again what was lost"),
    };
    ui::data(&format!(
        "Checked {} ({}), {} and {} in {}: {verdict}",
        ui::count(blobs, "blob"),
        ui::bytes(bytes),
        ui::count(results, "result"),
        ui::count(toolchains, "unpacked toolchain"),
        folder.display(),
    ));
    Ok(Outcome::of_comparison(flags.dry_run && !flaws.is_empty()))
}

/// What is wrong, and what a repair does.
fn describe(flaw: &Flaw) -> (String, &'static str) {
    let name = |path: &Path| text::encode(path);
    match flaw {
        Flaw::Index(damage) => {
            (format!("the index is damaged ({damage})"), "replaced it, with what could be saved")
        }
        Flaw::Blob(path) => {
            (format!("{} has other content than its name says", name(path)), "removed it")
        }
        Flaw::Stray(path) => (format!("{} is no blob", name(path)), "removed it"),
        Flaw::Altered(action) => {
            (format!("the result of action {action:.16} was altered"), "forgot it")
        }
        Flaw::Incomplete { action, blob } => {
            (format!("the result of action {action:.16} lacks the blob {blob:.16}"), "forgot it")
        }
        Flaw::Toolchain(path) => (
            format!("{} is not as its toolchain has it", name(path)),
            "the next build unpacks that again",
        ),
    }
}
