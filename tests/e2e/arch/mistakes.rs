//! PKGBUILDs that are saved oddly, are wrong, or reach out of the sandbox.

use super::{member, package, recipe, with_makepkg};
use crate::harness::Server;

const EMPTY: &str = "package() { echo \"$pkgver\" > \"$pkgdir/version\"; }";

#[test]
fn crlf_and_a_byte_order_mark_change_only_the_recorded_hash() {
    let ws = with_makepkg();
    recipe(&ws, "app", EMPTY, "");
    let (file, info) = (package("app", "app-1.0-1"), ".PKGINFO");
    ws.build("//app");
    let plain = member(&ws, &file, info);
    ws.write("app/PKGBUILD", format!("\u{feff}{}", ws.read("app/PKGBUILD").replace('\n', "\r\n")));
    ws.build("//app");
    assert_eq!([member(&ws, &file, info), member(&ws, &file, "version")], [&plain, "1.0"]);
    let hash = ws.shell("sha256sum app/PKGBUILD | cut -c -64");
    assert!(member(&ws, &file, ".BUILDINFO").contains(&hash));
}

#[test]
fn each_mistake_is_named() {
    let ws = with_makepkg();
    ws.write(ws.outside("up/file.txt"), &ws.token);
    ws.write(ws.outside("secret"), "2.0");
    let server = Server::start(ws.outside("up"));
    let (url, secret) = (server.url(), ws.outside("secret").display().to_string());
    let actual = ws.shell("sha256sum ../up/file.txt | cut -c -64");

    // These stop `hbuild lock`, since they are in the top level.
    let in_sandbox = "runs in the sandbox too";
    for (body, status, phrases) in [
        ("build() { if true; }".to_owned(), 1, ["PKGBUILD: line 6", "syntax error"]),
        (format!("_version=$(cat {secret})"), 1, [&secret, in_sandbox]),
        (format!("_version=$(curl {url}/file.txt)"), 1, ["curl: command not found", in_sandbox]),
        (
            format!("_version=$(cat < /dev/tcp/127.0.0.1/{})", server.port),
            1,
            ["refused", in_sandbox],
        ),
        (
            "source=(svn+https://x.invalid/y) md5sums=(SKIP)".into(),
            2,
            ["cannot fetch", "replace_sources"],
        ),
    ] {
        recipe(&ws, "app", &format!("{body}\n{EMPTY}"), "");
        ws.run("lock").exits(status, &phrases);
    }
    assert_eq!(server.connections(), 0);

    for (body, status, phrases) in [
        (
            format!("source=({url}/file.txt) sha256sums=({:064})", 7),
            3,
            ["does not match its sha256", &actual],
        ),
        (
            format!("source=({url}/file.txt) md5sums=({:032})", 7),
            1,
            ["file.txt ... FAILED", "validity check"],
        ),
    ] {
        recipe(&ws, "app", &format!("{body}\n{EMPTY}"), "");
        ws.build("lock");
        ws.run("//app").exits(status, &phrases);
    }
}

#[test]
fn a_git_source_with_files_in_lfs_is_refused_until_a_git_target_replaces_it() {
    let ws = with_makepkg();
    let commit = crate::lfs::upstream(&ws);
    let url = ws.outside("up");
    let body = format!(
        "source=(git+file://{}#commit={commit}) md5sums=(SKIP)\n\
         package() {{ cp up/gpu/kernel.co \"$pkgdir/file\"; }}",
        url.display()
    );
    recipe(&ws, "app", &body, "");
    ws.build("lock");
    ws.run("//app").exits(2, &["`gpu/kernel.co` in Git LFS", "replace_sources"]);

    ws.declare(&format!("git(name = 'up', urls = [{url:?}], commit = {commit:?})"));
    recipe(&ws, "app", &body, "replace_sources = {'up': '//:up'}");
    ws.build("lock");
    ws.build("//app");
    assert_eq!(member(&ws, &package("app", "app-1.0-1"), "file"), ws.token);
}
