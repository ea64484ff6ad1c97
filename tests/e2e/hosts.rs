//! Hosts that are unfit: they refuse a part of the sandbox, or their disk is full. Each is
//! simulated for one hbuild process alone.

use crate::harness::{Host, Run, Server, User, Workspace, with_failing_calls};

const NO_NAMESPACES: [&str; 6] = [
    "unshare",
    "--user",
    "--map-root-user",
    "sh",
    "-ec",
    r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$0" "$@""#,
];

/// Runs hbuild where a `sysctl` forbids namespaces, and not a seccomp filter.
fn without_namespaces(ws: &Workspace, args: &str) -> Run {
    ws.start_under(&NO_NAMESPACES, args, |command| command).finish()
}

fn pinned_and_unpinned() -> Workspace {
    let ws = Workspace::new();
    ws.genrule("pinned", &[], "touch $OUT/x");
    ws.declare("genrule(name = 'unpinned', cmd = 'touch $OUT/x')");
    ws
}

#[test]
fn doctor_passes_a_fit_host_even_outside_a_workspace() {
    for user in [User::Root, User::Ordinary] {
        let ws = Workspace::bare().run_by(user);
        std::fs::remove_file(ws.path("hbuild.toml")).unwrap();
        let run = ws.build("doctor");
        assert_eq!(run.stdout.matches(" ok: ").count(), 3, "{}", run.stdout);
    }
}

#[test]
fn each_host_gets_its_sandbox_by_itself_and_all_share_their_results() {
    let mut digests = Vec::new();
    for (host, name, note) in [
        (Host::Ordinary, "namespaces+landlock", None),
        (Host::NoLandlock, "namespaces", Some("namespaces alone")),
        (Host::NoNamespaces, "landlock", Some("refuses namespaces")),
    ] {
        let ws = pinned_and_unpinned().on(host);
        let run = ws.build(":pinned");
        assert_eq!(run.report().sandbox.as_deref(), Some(name));
        let notes: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("note:")).collect();
        assert_eq!(notes.len(), note.iter().len(), "{}", run.stderr);
        assert!(note.is_none_or(|note| notes[0].contains(note)), "{}", run.stderr);
        assert!(ws.build("doctor").stdout.ends_with(&format!("sandbox     {name}\n")));
        ws.run(":unpinned").exits(2, &["no toolchain", "--sandbox=landlock"]);
        digests.push(run.digest("//:pinned").to_owned());

        ws.declare("# Another BUILD file, so that the result is looked up by its key.");
        assert_eq!(ws.on(Host::Ordinary).build(":pinned").count("genrule", None, "cached"), 1);
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn a_sandbox_that_is_asked_for_is_never_swapped_for_another() {
    let ws = pinned_and_unpinned();
    let advice = ["sysctl -w user.max_user_namespaces="];
    without_namespaces(&ws, "doctor --sandbox=namespaces").exits(3, &advice);
    without_namespaces(&ws, ":pinned --sandbox=namespaces").exits(3, &advice);
    assert!(!ws.path("hbuild-out/pinned").exists());
    let run = without_namespaces(&ws, ":pinned :unpinned --sandbox=landlock").succeeds();
    assert_eq!((run.ran("genrule"), run.stderr.contains("note:")), (2, false));
    ws.with_empty_store()
        .on(Host::NoLandlock)
        .run(":pinned --sandbox=landlock")
        .exits(3, &["lsm="]);
}

#[test]
fn a_host_with_no_sandbox_stops_before_it_downloads_anything() {
    let ws = Workspace::new().on(Host::NoLandlock);
    ws.write(ws.outside("served/data"), "served");
    let server = Server::start(ws.outside("served"));
    let sum = ws.shell("sha256sum ../served/data");
    ws.declare(&format!(
        "fetch(name = 'data', urls = ['{}/data'], sha256 = '{}', extract = False)",
        server.url(),
        &sum[..64]
    ));
    ws.genrule("x", &[":data"], "true");
    for args in [":x", "doctor"] {
        without_namespaces(&ws, args)
            .exits(3, &["allows no sandbox", "max_user_namespaces=", "lsm="]);
    }
    assert_eq!(server.connections(), 0);
    without_namespaces(&ws, "fetch :x").succeeds();
    assert_eq!(server.connections(), 1);
}

/// ZFS before 2.2 and many FUSE filesystems take no flag in `renameat2`.
#[test]
fn compiles_are_cached_on_a_disk_that_cannot_rename_without_replacing() {
    let ws = Workspace::new().with_c_compiler();
    ws.genrule("x", &[], "cd $OUT; echo 'int x;' > a.c; cc -c a.c");
    let run = with_failing_calls(&[libc::SYS_renameat2], libc::EINVAL, || ws.build(":x"));
    let kinds: Vec<_> = run.report().actions.iter().map(|action| action.kind.as_str()).collect();
    assert!(kinds.iter().any(|kind| kind.ends_with("compile")), "{kinds:?}");
    assert!(!kinds.iter().any(|kind| kind.starts_with("uncached")), "{kinds:?}");
}

/// Runs `script` with the store on a small disk of its own, and hbuild's command line in `$@`.
fn on_small_disk(ws: &Workspace, options: &str, script: &str, args: &str) -> Run {
    let mount = format!("mkdir -p $HBUILD_STORE; mount -t tmpfs -o {options} none $HBUILD_STORE");
    let script = format!("{mount}\n{script}");
    let wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", &script, "sh"];
    ws.start_under(&wrapper, args, |command| command).finish()
}

#[test]
fn a_full_disk_is_named_and_a_rerun_works() {
    // The first overflows the disk itself. The second fits once, but not again in the store.
    for mebibytes in [64, 20] {
        let ws = Workspace::new();
        ws.genrule("big", &[], &format!("dd if=/dev/zero of=$OUT/big bs=1M count={mebibytes}"));
        let script = r#""$@" 2> first || echo "exit $?" >> first
            find $HBUILD_STORE -type f -size +4M > partial
            mount -o remount,size=256m $HBUILD_STORE
            exec "$@""#;
        assert_eq!(on_small_disk(&ws, "size=40m", script, ":big").succeeds().ran("genrule"), 1);
        let first = ws.read("first");
        for phrase in ["error: //:big", "No space left", "--store DIR", "\nexit "] {
            assert!(first.contains(phrase), "{first}");
        }
        assert_eq!(ws.read("partial"), "");
        assert_eq!(ws.path("hbuild-out/big/big").metadata().unwrap().len(), mebibytes << 20);
    }
}

#[test]
fn doctor_notices_a_store_where_programs_cannot_run() {
    let run = on_small_disk(&Workspace::bare(), "noexec", r#"exec "$@""#, "doctor");
    assert!(run.exits(3, &["--store DIR"]).stdout.contains("noexec"));
}

#[test]
fn a_store_that_cannot_be_made_names_the_flag() {
    let ws = pinned_and_unpinned();
    ws.run(":pinned --store BUILD/store").exits(3, &["cannot open the store", "--store DIR"]);
}
