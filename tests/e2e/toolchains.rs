//! `hbuild lock`, and real toolchains from the machine's Debian mirror.

use crate::harness::Workspace;

#[test]
fn only_the_lock_command_writes_the_lock() {
    let ws = Workspace::bare().with_shared_store();
    ws.declare(
        "apt_packages(name = 'tools', packages = [options.get('package', 'busybox-static')])",
    );
    ws.run(":tools").exits(2, &["hbuild lock"]);
    assert!(!ws.path("hbuild.lock").exists());
    assert!(ws.build("lock").stdout.contains("//:tools"));
    let lock = ws.read("hbuild.lock");
    assert!(
        lock.contains("busybox-static") && !lock.contains("http:") && !lock.contains("https:"),
        "{lock}"
    );
    ws.build(":tools");
    ws.run(":tools -D package=dash").exits(2, &["hbuild lock"]);
    ws.run("lock --offline").exits(0, &["up to date"]);
    assert_eq!(ws.read("hbuild.lock"), lock);

    ws.write("BUILD", "");
    ws.write("other/BUILD", "toolchain(name = 'none', layers = [])");
    ws.build("lock //other/...");
    assert_eq!(ws.read("hbuild.lock"), lock);
    ws.build("lock");
    assert!(!ws.read("hbuild.lock").contains("busybox-static"));
}

#[test]
fn both_rocm_versions_stand_side_by_side() {
    let ws = Workspace::bare().with_rocm(&["5.7", "7.2"]);
    for version in ["5.7", "7.2"] {
        let cmd = format!("/opt/rocm/bin/hipcc --version > $OUT/version # {}", ws.token);
        ws.declare(&format!(
            "genrule(name = '{version}', toolchain = '//rocm:{version}', cmd = '{cmd}')"
        ));
    }
    ws.build("//:all --offline");
    assert!(ws.output("5.7/version").contains("HIP version: 5.7"));
    assert!(ws.output("7.2/version").contains("HIP version: 7.2"));
}

#[test]
fn each_architecture_has_its_pins_and_only_an_update_replaces_one() {
    let ws = Workspace::bare();
    ws.declare("apt_packages(name = 'tools', packages = ['busybox-static'])");
    ws.build("lock --arch x86_64");
    ws.build("lock --arch aarch64");
    let lock = ws.read("hbuild.lock");
    assert!(lock.contains("_amd64.deb") && lock.contains("_arm64.deb"), "{lock}");

    ws.write("hbuild.lock", lock.replace("_arm64.deb", "_gone.deb"));
    ws.run(":tools --arch aarch64").exits(3, &["has left every mirror", "hbuild lock --update"]);
    ws.build("lock --update --arch aarch64");
    assert_eq!(ws.read("hbuild.lock"), lock);
}
