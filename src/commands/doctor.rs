//! `hbuild doctor`: runs a program in each kind of sandbox, on the disk where builds would.

use hbuild_core::{Error, Result};
use hbuild_sandbox::{Feature, landlock_abi, probe};

use crate::settings::{Flags, Sandbox, Settings};
use crate::ui;

const FEATURES: [(Feature, &str, &str); 3] = [
    (Feature::Namespaces, "namespaces", "the default sandbox"),
    (Feature::Tracing, "tracing", "caching of compiler calls"),
    (Feature::Landlock, "landlock", "`--sandbox=landlock`"),
];

pub fn run(settings: &Settings) -> Result<()> {
    let row = |name: &str, value: &str| ui::data(&format!("{name:<11} {value}"));
    let store = settings.open_store()?;
    let disk = rustix::fs::statvfs(store.folder())?;
    let free = ui::bytes(disk.f_bavail.saturating_mul(disk.f_frsize));
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let machine = system.machine().to_string_lossy();
    let landlock = landlock_abi().map_or("no Landlock".into(), |abi| format!("Landlock ABI {abi}"));
    row("hbuild", env!("CARGO_PKG_VERSION"));
    row("kernel", &format!("Linux {release} on {machine}, {landlock}"));
    let jobs = ui::count(settings.engine.jobs, "job");
    row("budget", &format!("{jobs}, {} of memory", ui::bytes(settings.engine.memory)));
    row("store", &format!("{} ({free} free)", store.folder().display()));

    let scratch = store.scratch()?;
    let mut verdict = Ok(());
    for (feature, name, purpose) in FEATURES {
        let Err(cause) = probe(feature, scratch.path()) else {
            row(name, &format!("ok: {purpose} works"));
            continue;
        };
        let error = Error::from(cause);
        row(name, &format!("unusable: {error}"));
        if is_needed(feature, &settings.flags) {
            let fix =
                error.hint.as_deref().unwrap_or("try a store on another disk, with `--store DIR`");
            let error = Error::host(format!("{purpose} does not work here")).with_hint(fix);
            verdict = verdict.and(Err(error));
        } else if let Some(fix) = &error.hint {
            row("", &format!("for {purpose}: {fix}"));
        }
    }
    verdict
}

fn is_needed(feature: Feature, flags: &Flags) -> bool {
    match feature {
        Feature::Namespaces => flags.sandbox == Sandbox::Namespaces,
        Feature::Tracing => flags.sandbox == Sandbox::Namespaces && !flags.no_offload,
        Feature::Landlock => flags.sandbox == Sandbox::Landlock,
    }
}
