//! `hbuild inspect`: lists the GPU targets in a binary, a package or a folder.

use std::path::PathBuf;
use std::time::Duration;

use hbuild_core::{Error, Result};
use hbuild_release::diff::{Inventory, TargetSize, inspect};

use super::Outcome;
use crate::settings::values::seconds;
use crate::ui;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A binary, a package or a folder
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "600")]
    timeout: Duration,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let inventory = inspect(&args.file, args.timeout)?;
    if args.json {
        ui::data(&serde_json::to_string_pretty(&inventory).map_err(std::io::Error::from)?);
    } else {
        show(&inventory);
    }
    let errors = inventory.unreadable.into_iter().map(|member| {
        Error::input(member).with_hint("the list lacks any GPU code that this member has")
    });
    Ok(Outcome { errors: errors.collect(), ..Outcome::default() })
}

fn show(inventory: &Inventory) {
    let width = inventory.targets.iter().map(|target| target.name.len()).max().unwrap_or(0);
    let table = |indent: &str, targets: &[TargetSize]| {
        for TargetSize { name, code_size, code_objects } in targets {
            let objects = ui::count(*code_objects as usize, "code object");
            ui::data(&format!("{indent}{name:width$}  {:>10}  {objects}", ui::bytes(*code_size)));
        }
    };
    for file in &inventory.files {
        if file.path.is_empty() {
            table("", &file.targets);
        } else {
            ui::data(&file.path.join(" > "));
            table("  ", &file.targets);
        }
    }
    match (inventory.files.len(), inventory.files_omitted) {
        (0, _) if inventory.unreadable.is_empty() => ui::data("No GPU code."),
        (0 | 1, _) => {}
        (files, omitted) => {
            ui::data(&match omitted {
                0 => format!("Total of {files} files"),
                _ => format!("Total of these {files} files, and {omitted} that are not shown"),
            });
            table("  ", &inventory.targets);
        }
    }
}
