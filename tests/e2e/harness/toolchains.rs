//! Real toolchains from the machine's Debian mirror, and from conda-forge.
//!
//! Mirrors drop superseded packages, so each test run locks them afresh, once. They are unpacked
//! into a store below Cargo's target folder, which later runs find again.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::Workspace;

const APPLETS: &str = "cat chmod cp cut dd echo env false find grep head hostname httpd id ip ln \
    ls mkdir mkfifo mount mv nc readlink rm sed setsid sh sleep sort stat tail touch tr true wc wget";

static BUSYBOX: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let workspace = Workspace::bare().with_shared_store();
    workspace.declare(r#"apt_packages(name = "busybox", packages = ["busybox-static"])"#);
    workspace.build("lock");
    workspace.build("//:busybox");
    fs_err::read(workspace.path("hbuild-out/busybox/usr/bin/busybox")).unwrap()
});

/// The Tiny C Compiler and the libraries that it loads, by their paths in a toolchain.
static TINY_C: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let workspace = Workspace::bare().with_shared_store();
    workspace.declare(r#"apt_packages(name = "tcc", packages = ["tcc"])"#);
    workspace.build("lock");
    workspace.build("//:tcc");
    let libraries = workspace.shell("ls hbuild-out/tcc/usr/lib/*-linux-gnu/*.so.*");
    let read = |path: &str| fs_err::read(workspace.path(path)).unwrap();
    let mut files = vec![("usr/bin/cc".to_owned(), read("hbuild-out/tcc/usr/bin/tcc"))];
    for path in libraries.lines() {
        let name = path.rsplit('/').next().unwrap();
        if ["ld-", "libc.", "libm."].iter().any(|start| name.starts_with(start)) {
            files.push((format!("usr/lib/{name}"), read(path)));
        }
    }
    files
});

pub fn add_c_compiler(workspace: &Workspace) {
    for (path, content) in &*TINY_C {
        workspace.write(format!("tools/root/{path}"), content);
        workspace.chmod(format!("tools/root/{path}"), 0o755);
    }
    workspace.symlink("tools/root/lib", "usr/lib");
    workspace.symlink("tools/root/lib64", "usr/lib");
}

/// Adds `//tools:sh`, as source files, so that it needs no network in any store.
pub fn add_shell(workspace: &Workspace) {
    workspace.write("tools/BUILD", r#"toolchain(name = "sh", layers = ["root"])"#);
    workspace.write("tools/root/usr/bin/busybox", &*BUSYBOX);
    workspace.chmod("tools/root/usr/bin/busybox", 0o755);
    workspace.symlink("tools/root/bin", "usr/bin");
    for applet in APPLETS.split(' ') {
        workspace.symlink(format!("tools/root/usr/bin/{applet}"), "busybox");
    }
}

pub fn add_rocm(workspace: &Workspace, versions: &[&str]) {
    static LOCKS: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let rule = |version| format!("rocm_toolchain(name = {version:?}, version = {version:?})\n");
    let rules: String = versions.iter().map(rule).collect();
    let lock = LOCKS.lock().unwrap().entry(rules.clone()).or_default().clone();
    let lock = lock.get_or_init(|| {
        let first = Workspace::bare().with_shared_store();
        first.write("rocm/BUILD", &rules);
        first.build("lock");
        for version in versions {
            first.declare(&format!(
                r#"genrule(name = "{version}", toolchain = "//rocm:{version}", cmd = "true")"#
            ));
            first.build(&format!("//:{version}"));
        }
        first.read("hbuild.lock")
    });
    workspace.write("rocm/BUILD", &rules);
    add_pins(workspace, lock);
}

pub fn add_cuda(workspace: &Workspace) {
    const RULE: &str = r#"cuda_toolchain(name = "cuda", version = "13.0")"#;
    static LOCK: LazyLock<String> = LazyLock::new(|| {
        let first = Workspace::bare().with_shared_store();
        first.declare(RULE);
        first.build("lock");
        first.declare(r#"genrule(name = "first", toolchain = ":cuda", cmd = "true")"#);
        first.build("//:first");
        first.read("hbuild.lock")
    });
    workspace.declare(RULE);
    add_pins(workspace, &LOCK);
}

/// Adds the entries of `lock` to the workspace's own.
fn add_pins(workspace: &Workspace, lock: &str) {
    let entries = &lock[lock.find("\n[[").unwrap()..];
    match fs_err::read_to_string(workspace.path("hbuild.lock")) {
        Ok(earlier) => workspace.write("hbuild.lock", earlier + entries),
        Err(_) => workspace.write("hbuild.lock", lock),
    }
}
