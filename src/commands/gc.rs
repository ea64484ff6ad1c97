//! `hbuild gc`, and the trim that follows a build: hold the store to its limits, and say what went.
//!
//! With `--remote file://`, `hbuild gc` trims that cache's folder instead.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hbuild_core::gc::{self, Account, Kind, Limits, Mode, Tally};
use hbuild_core::{Error, Result};
use hbuild_remote::Address;

use super::{Context, Outcome};
use crate::settings::{SettingOrigin, remote, values};
use crate::ui;

const KINDS: [(Kind, &str); 7] = [
    (Kind::Result, "results"),
    (Kind::Blob, "blobs"),
    (Kind::Toolchain, "unpacked toolchains"),
    (Kind::Failure, "failed actions"),
    (Kind::BuildFolder, "build folders"),
    (Kind::Log, "logs"),
    (Kind::Journal, "build journals"),
];

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Keep at most this much, such as 50G [env: HBUILD_MAX_SIZE]
    #[arg(long, value_name = "SIZE", value_parser = values::size_or_zero)]
    max_size: Option<u64>,
    /// Keep only what was used this lately, such as 12h or 2w [env: HBUILD_MAX_AGE] [default: 30d,
    /// if there is no size either]
    #[arg(long, value_name = "AGE", value_parser = values::age)]
    max_age: Option<Duration>,
}

pub fn run(cx: &Context, args: &Args) -> Result<Outcome> {
    let flags = &cx.settings.flags;
    // Only the flag counts: in CI, HBUILD_REMOTE is set for every command.
    let url = flags.remote.as_deref().unwrap_or_default();
    match remote::parse(url, SettingOrigin::Flag("remote"))?.map(|chosen| chosen.value) {
        Some(Address::Folder(folder)) => return trim_cache(&folder, args, flags.dry_run),
        Some(Address::Http(_) | Address::Bucket(_)) => {
            return Err(Error::input("`gc --remote` trims only a cache that is a folder").with_hint(
                "write file:///FOLDER, or leave `--remote` out to trim the store; a server or a \
                 bucket has limits of its own",
            ));
        }
        // A script may give every command the same gRPC server, which trims itself.
        Some(Address::Grpc(_)) | None => {}
    }
    let mut layers = cx.settings.user_layers()?.clone();
    layers.flags.max_size = args.max_size.map(Some);
    layers.flags.max_age = args.max_age;
    let limits = Limits {
        size: layers.max_size().and_then(|size| size.value),
        age: layers.max_age().map(|age| age.value),
    };
    let folder = layers.store()?.value;
    let mode = if flags.dry_run { Mode::DryRun } else { Mode::Act };
    let account = gc::collect(&folder, limits, mode)?;
    warn_of_repairs(cx, &account);

    let bounds = [limits.size.map(ui::bytes), limits.age.map(values::spell_age)];
    let bounds = bounds.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    ui::data(&format!("{}, held to {bounds}", folder.display()));
    table(&account, flags.dry_run).iter().for_each(|row| ui::data(row.trim_end()));
    let freed = account.freed();
    let left = account.left();
    let free = if flags.dry_run { "Would free" } else { "Freed" };
    let take = if flags.dry_run { "would take" } else { "takes" };
    ui::data(&format!("{free} {}; the store {take} {}", ui::bytes(freed), ui::bytes(left)));
    if limits.size.is_some_and(|size| left > size && size > 0) {
        let builds = match account.builds {
            0 => String::new(),
            count => format!(", or is in use by {}", ui::count(count, "running build")),
        };
        cx.warn(&format!(
            "the store stays above its limit: the rest is its index, or is still in some \
             workspace's hbuild-out{builds}"
        ));
    }
    Ok(Outcome::default())
}

fn trim_cache(folder: &Path, args: &Args, is_dry_run: bool) -> Result<Outcome> {
    let (Some(max_size), None) = (args.max_size, args.max_age) else {
        return Err(Error::input("a cache's folder is trimmed to a size, and not to an age")
            .with_hint("pass only `--max-size`, as in `--max-size 5G`"));
    };
    let trimmed = hbuild_remote::trim_folder(folder, max_size, is_dry_run)?;
    let (free, take) = if is_dry_run { ("Would free", "would take") } else { ("Freed", "takes") };
    ui::data(&format!("{}, held to {}", folder.display(), ui::bytes(max_size)));
    ui::data(&format!(
        "{free} {} in {}; the cache {take} {}",
        ui::bytes(trimmed.freed),
        ui::count(trimmed.removed, "file"),
        ui::bytes(trimmed.left)
    ));
    Ok(Outcome::default())
}

/// Holds the store that a build has used to its limits. The build is no worse if this fails.
pub async fn trim(cx: &Context) {
    let Some(store) = cx.store.get().cloned() else { return };
    let trimmed = cx.blocking(move |cx| {
        let limits = cx.settings.user_layers()?.limits_after_builds()?;
        gc::trim(&store, limits)?.inspect(|account| tell_of_trim(cx, account, limits));
        Ok(())
    });
    if let Err(error) = trimmed.await {
        cx.warn(&format!("the store was not trimmed: {}", error.message));
    }
}

fn tell_of_trim(cx: &Context, account: &Account, limits: Limits) {
    warn_of_repairs(cx, account);
    let left = ui::bytes(account.left());
    if account.freed() > 0 {
        cx.say(&format!("Trimmed the store by {}; it takes {left}", ui::bytes(account.freed())));
    }
    if let Some(limit) = limits.size.filter(|limit| account.left() > *limit) {
        cx.warn(&format!(
            "the store takes {left}, above its limit of {}, as it keeps downloads, current outputs \
             and all that running builds use; raise `max-size`, or remove old downloads with `hbuild gc`",
            ui::bytes(limit)
        ));
    }
}

fn warn_of_repairs(cx: &Context, account: &Account) {
    if let Some(damage) = account.repairs.first() {
        cx.warn(&format!("the store's index was damaged ({damage}) and has been replaced"));
    }
}

fn table(account: &Account, is_dry_run: bool) -> Vec<String> {
    let cells = |tallies: &BTreeMap<Kind, Tally>, kind| {
        let Tally { count, bytes } = tallies.get(&kind).copied().unwrap_or_default();
        format!("{count:>9} {:>10}", if bytes == 0 { String::new() } else { ui::bytes(bytes) })
    };
    let is_there =
        |kind: &Kind| account.removed.contains_key(kind) || account.kept.contains_key(kind);
    let mut rows = Vec::new();
    for (kind, name) in KINDS.into_iter().filter(|(kind, _)| is_there(kind)) {
        let removed = cells(&account.removed, kind);
        rows.push(format!("{name:<20}{removed} {}", cells(&account.kept, kind)));
    }
    if !rows.is_empty() {
        let gone = if is_dry_run { "would go" } else { "removed" };
        rows.insert(0, format!("{:20}{gone:>9} {:10} {:>9}", "", "", "kept"));
    }
    rows
}
