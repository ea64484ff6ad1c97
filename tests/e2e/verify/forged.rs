//! Recipes that are not what they claim to be.

use serde_json::json;

use super::{Recipient, recipe, releasing, says};
use crate::harness::{Server, Workspace};

#[test]
fn a_recipe_that_carries_its_output_fails_against_the_checkout() {
    let honest = releasing("cp $SRCS $OUT");
    honest.write("hbuild.toml", "defines.FAST = 'no'");
    honest.declare("options.get('FAST')");
    let against = format!("--against {}", honest.root.display());
    honest.build(":pkg");
    says(Recipient::of(&honest).verify(&against), 0, &[": identical"]);
    honest.build(":pkg -D FAST=yes");
    Recipient::of(&honest).verify(&against).exits(1, &["the option -D FAST differs"]);
    Recipient::of(&honest).verify(&format!("{against} -D FAST=yes")).succeeds();

    let forger = Workspace::new();
    forger.write("payload", [0x7f, 0, 0xff]);
    forger.genrule("app", &["payload"], "cp $SRCS $OUT/note.txt");
    super::declare_release(&forger, "");
    forger.build(":pkg");
    let recipient = Recipient::of(&forger);
    says(recipient.verify(""), 0, &["payload: 3 bytes, BINARY"]);
    let causes =
        ["BUILD differs", "payload is only in the provenance", "note.txt is only in the checkout"];
    recipient.verify(&against).exits(1, &causes);
}

#[test]
fn a_false_bill_of_materials_or_list_of_dependencies_is_a_difference() {
    let ws = Workspace::bare();
    ws.write("../up/note.txt", "a note\n");
    let server = Server::start(ws.outside("up"));
    let sha256 = ws.shell("sha256sum ../up/note.txt | cut -c -64");
    let url = format!("{}/note.txt", server.url());
    ws.declare(&format!("fetch(name = 'app', urls = [{url:?}], sha256 = {sha256:?})"));
    super::declare_release(&ws, "");
    ws.build(":pkg");
    for flags in [String::new(), format!("--against {}", ws.root.display())] {
        let recipient = Recipient::of(&ws);
        says(recipient.verify(&flags), 0, &["Bill of materials: as the recipe gives it"]);
        let sbom = format!("{}.spdx.json", recipient.package);
        recipient.ws.write(&sbom, recipient.ws.read(&sbom).replace(&sha256, &"0".repeat(64)));
        let phrases = [&format!("{sbom} is not the recipe's"), "should be", ": differs"];
        says(recipient.verify(&flags), 1, &phrases);
        recipient.ws.shell(&format!("rm {sbom}"));
        says(recipient.verify(&flags), 0, &["Bill of materials: none"]);

        recipient.edit(|it| {
            it["predicate"]["buildDefinition"]["resolvedDependencies"][0]["uri"] =
                json!("https://reputable.example/note.txt");
        });
        let phrases = ["Listed, but not used", "reputable.example", "Used, but not listed", &url];
        says(recipient.verify(&flags), 1, &phrases);
    }
}

#[test]
fn a_package_is_rebuilt_with_its_own_prelude_unless_a_checkout_is_trusted() {
    let ws = releasing("cp $SRCS $OUT");
    ws.build(":pkg");
    let recipient = Recipient::of(&ws);
    recipient.edit(|provenance| {
        let files =
            &mut provenance["predicate"]["buildDefinition"]["internalParameters"]["prelude"];
        let file = files.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == "genrule.star");
        let source = &mut file.unwrap()["source"];
        *source =
            json!(source.as_str().unwrap().replace("setup + ", "setup + 'touch $OUT/extra; ' + "));
    });
    says(recipient.verify(""), 1, &["the prelude's genrule.star", "NOT this hbuild's", "extra"]);
    recipient.verify(&format!("--against {}", ws.root.display())).succeeds();
}

#[test]
fn a_recipe_reads_and_writes_nothing_of_the_host() {
    let ws = releasing("cp $SRCS $OUT");
    ws.build(":pkg");
    let secret = ws.outside("secret");
    ws.write(&secret, "secret\n");
    let (sha256, secret) =
        (ws.shell("sha256sum ../secret | cut -c -64"), secret.display().to_string());
    let with = |files: serde_json::Value| {
        let recipient = Recipient::of(&ws);
        let mirror = format!("mirrors.local = 'file://{}'", ws.root.display());
        recipient.ws.write(recipient.ws.outside("home/.config/hbuild/config.toml"), mirror);
        recipient.edit(|provenance| {
            for (name, item) in files.as_object().unwrap() {
                recipe(provenance)["files"][name] = item.clone();
            }
        });
        recipient.verify("--sandbox landlock")
    };
    let text = |content: &str| json!({"kind": "text", "content": content});
    let link = |target: &str| json!({"kind": "symlink", "content": target});
    let build = |app: String| json!({"BUILD": text(&format!("{app}\nrelease(name = 'pkg', src = ':app', version = '1')"))});

    with(json!({"note.txt": link(&secret)})).exits(3, &["leaves"]);
    with(json!({"unused": link("../../../../..")})).exits(3, &["leaves"]);
    with(json!({"../escaped": text("x")})).exits(3, &["not a plain path"]);
    with(json!({secret.clone(): text("x")})).exits(3, &["not a plain path"]);
    with(json!({"out": link(ws.outside("").to_str().unwrap()), "out/secret": text("x")}))
        .exits(3, &["out/secret"]);
    for url in [
        format!("file://{secret}"),
        "mirror://local/../secret".into(),
        "mirror://local/%2e%2e/secret".into(),
    ] {
        with(build(format!("fetch(name = 'app', urls = [{url:?}], sha256 = {sha256:?})")))
            .exits(3, &["reads nothing of the host"]);
    }
    with(build(format!("git(name = 'app', urls = [{secret:?}], commit = '{:040}')", 0)))
        .exits(3, &["reads nothing of the host"]);
    with(build("genrule(name = 'app', cmd = 'cp /usr/bin/env $OUT')".into()))
        .exits(3, &["no toolchain"]);
    assert_eq!(ws.read(&secret), "secret\n");
}
