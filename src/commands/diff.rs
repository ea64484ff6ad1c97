//! `hbuild diff`.

use hbuild_core::Result;

use super::Outcome;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Outcome> {
    Ok(Outcome::default())
}
