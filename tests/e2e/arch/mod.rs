//! PKGBUILDs under the real makepkg, and pacman repositories.

mod debian;
mod develop;
mod gpus;
mod import;
mod metadata;
mod mistakes;
mod recipes;
mod repositories;
mod sources;
mod system;

use std::sync::LazyLock;

use crate::harness::Workspace;

const TOOLS: &str = "makepkg_toolchain(name = 'tools', packages = ['pacman-package-manager'])";

/// A workspace in the shared store with `//:tools`, locked.
fn with_makepkg() -> Workspace {
    static LOCK: LazyLock<String> = LazyLock::new(|| {
        let first = Workspace::bare().with_shared_store();
        first.declare(TOOLS);
        first.declare("genrule(name = 'first', toolchain = ':tools', cmd = 'true')");
        first.build("lock");
        first.build(":first");
        first.read("hbuild.lock")
    });
    let ws = Workspace::bare().with_shared_store();
    ws.declare(TOOLS);
    ws.write("hbuild.lock", &*LOCK);
    ws
}

/// Writes `//NAME`: a PKGBUILD with `body`, and its rule with the attributes `more`.
fn recipe(ws: &Workspace, name: &str, body: &str, more: &str) {
    let head =
        format!("pkgname={name}\npkgver=1.0\npkgrel=1\narch=(x86_64 aarch64)\nlicense=(MIT)\n");
    ws.write(format!("{name}/PKGBUILD"), head + body + "\n");
    ws.write(
        format!("{name}/BUILD"),
        format!("pkgbuild(name = {name:?}, toolchain = '//:tools', {more})"),
    );
}

/// The file of a package of `//TARGET`.
fn package(target: &str, name_and_version: &str) -> String {
    format!(
        "hbuild-out/{target}/{target}/{name_and_version}-{}.pkg.tar.zst",
        std::env::consts::ARCH
    )
}

fn member(ws: &Workspace, package: &str, path: &str) -> String {
    ws.shell(&format!("tar --zstd -xOf {package} {path}"))
}

fn edit(ws: &Workspace, file: &str, from: &str, to: &str) {
    assert!(ws.read(file).contains(from), "{file} lacks {from}");
    ws.write(file, ws.read(file).replace(from, to));
}
