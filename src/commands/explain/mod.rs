//! The commands that say what a build did, and why. They read its journal.

use std::sync::Arc;

use hbuild_core::Result;

use super::Outcome;
use crate::args::Flags;
use crate::ui::Progress;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {}

pub async fn run(_flags: Flags, command: Command, _progress: Arc<Progress>) -> Result<Outcome> {
    match command {}
}
