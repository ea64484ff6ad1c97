//! Rebuilding after upstream has gone.

use super::{Recipient, declare_release, says};
use crate::harness::{Server, Workspace};

#[test]
fn a_vendor_folder_stands_in_for_every_download() {
    let ws = Workspace::new();
    let commit = ws.shell(
        "git() { command git -c user.name=T -c user.email=t@test -c protocol.file.allow=always \"$@\"; }
        mkdir ../up; cd ../up; git init -q inner; git init -q outer; echo served > file.txt
        cd inner; echo inner > file; git add .; git commit -qm inner
        cd ../outer; git commit -q --allow-empty -m first
        git submodule -q add ../inner sub; git commit -qam outer; git rev-parse HEAD",
    );
    let (server, sha256) =
        (Server::start(ws.outside("up")), ws.shell("sha256sum ../up/file.txt | cut -c -64"));
    ws.declare(&format!(
        "git(name = 'code', urls = [{:?}], commit = {commit:?})",
        ws.outside("up/outer")
    ));
    ws.declare(&format!(
        "fetch(name = 'file', urls = ['{}/file.txt'], sha256 = {sha256:?})",
        server.url()
    ));
    ws.genrule("app", &[":code", ":file"], "cp -r $SRCS $OUT");
    declare_release(&ws, "");
    let built = ws.build(":pkg");
    let recipient = Recipient::of(&ws);
    recipient.verify("").exits(3, &["hbuild vendor"]);

    let bundle = recipient.ws.path(format!("{}.vendor", recipient.package));
    ws.build(&format!("vendor :pkg -o {}", bundle.display()));
    ws.shell("rm -rf ../up");
    let asked = server.connections();
    says(
        recipient.verify("--offline"),
        0,
        &[&format!("gitCommit:{commit}"), &sha256, ": identical"],
    );
    // The holder of a package can bundle it again, and a checkout can build from that.
    recipient.ws.build(&format!(
        "vendor {} --offline --vendor {} -o copy",
        recipient.package,
        bundle.display()
    ));
    let (ws, copy) = (ws.with_empty_store(), recipient.ws.path("copy"));
    let again = ws.build(&format!(":pkg --offline --vendor {}", copy.display()));
    assert_eq!((again.digest("//:pkg"), server.connections()), (built.digest("//:pkg"), asked));

    for damage in [format!("sha256/{sha256}"), format!("git/{commit}.pack")] {
        recipient.ws.shell(&format!("cp -r copy/. {0}; echo bad > {0}/{damage}", bundle.display()));
        recipient.verify("--offline").exits(3, &["is damaged", "cannot rebuild"]);
    }
    ws.run("vendor :pkg -o tools").exits(2, &["tools is not a vendor folder"]);
}
