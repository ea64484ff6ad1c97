//! `hbuild doctor`: runs a program in each kind of sandbox, on the disk where builds would.

use hbuild_core::{Error, Result, SandboxChoice};
use hbuild_sandbox::{Feature, Mechanism, landlock_abi, probe, with_namespaces};

use crate::settings::Settings;
use crate::ui;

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
    for (name, feature) in [
        ("namespaces", Feature::Root(with_namespaces())),
        ("landlock", Feature::Root(Mechanism::Translation)),
        ("host tools", Feature::Host),
    ] {
        match probe(feature, scratch.path()).map_err(Error::from) {
            Ok(()) => row(name, "ok: a program ran in it"),
            Err(error) => {
                row(name, &format!("unusable: {error}"));
                error.hint.iter().for_each(|fix| row("", &format!("to allow it: {fix}")));
            }
        }
    }
    match SandboxChoice::new(settings.engine.sandbox).mechanism(&store, &()) {
        Ok(mechanism) => row("sandbox", mechanism.name()),
        Err(error) if error.hint.is_some() => return Err(error),
        Err(error) => {
            return Err(error.with_hint("try a store on another disk, with `--store DIR`"));
        }
    }
    Ok(())
}
