//! `hbuild trust`: allows the `[remote]` table of this workspace, or takes that back.

use hbuild_core::Result;

use super::Context;
use crate::settings::{RemoteTable, SettingOrigin, allowed, remote};
use crate::workspace::MARKER;

pub fn run(cx: &Context, revoke: bool) -> Result<()> {
    let workspace = cx.settings.workspace()?;
    let root = workspace.root.display();
    if revoke {
        cx.say(&match allowed::revoke(&workspace.root)? {
            true => format!("The [remote] of {root} is no longer allowed"),
            false => format!("The [remote] of {root} was not allowed"),
        });
        return Ok(());
    }
    let table = &cx.settings.layers()?.workspace.remote;
    if *table == RemoteTable::default() {
        cx.say(&format!("{MARKER} has no [remote], so there is nothing to allow"));
        return Ok(());
    }
    let address =
        remote::parse(table.url.as_deref().unwrap_or_default(), SettingOrigin::Workspace)?;
    allowed::allow(table, &workspace.root)?;
    cx.say(&format!("Allowed the [remote] of {root}, until it changes"));
    if let Some(address) = address {
        cx.say(&format!("Builds there use the cache {}", address.value));
    }
    Ok(())
}
