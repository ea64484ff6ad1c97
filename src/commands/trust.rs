//! `hbuild trust`: allows the `[remote]` table of this workspace, or takes that back.

use hbuild_core::Result;

use crate::args::Flags;
use crate::settings::remote::{self, Table};
use crate::settings::{Layers, Origin, allowed};
use crate::ui::Progress;
use crate::workspace::{MARKER, Workspace};

pub fn run(flags: &Flags, revoke: bool, progress: &Progress) -> Result<()> {
    let workspace = Workspace::find()?;
    let root = workspace.root.display();
    if revoke {
        progress.say(&match allowed::revoke(&workspace.root)? {
            true => format!("The [remote] of {root} is no longer allowed"),
            false => format!("The [remote] of {root} was not allowed"),
        });
        return Ok(());
    }
    let table = Layers::read(flags, Some(&workspace))?.workspace.remote;
    if table == Table::default() {
        progress.say(&format!("{MARKER} has no [remote], so there is nothing to allow"));
        return Ok(());
    }
    let address = remote::parse(table.url.as_deref().unwrap_or_default(), Origin::Workspace)?;
    allowed::allow(&table, &workspace.root)?;
    progress.say(&format!("Allowed the [remote] of {root}, until it changes"));
    if let Some(address) = address {
        progress.say(&format!("Builds there use the cache {}", address.value));
    }
    Ok(())
}
