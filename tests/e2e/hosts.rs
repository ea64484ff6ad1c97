//! Hosts that are unfit: they refuse a part of the sandbox, or their disk is full. Each is
//! simulated for one hbuild process alone.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::{Run, User, Workspace};

const NO_NAMESPACES: [&str; 6] = [
    "unshare",
    "--user",
    "--map-root-user",
    "sh",
    "-ec",
    r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$0" "$@""#,
];

fn without_namespaces(ws: &Workspace, args: &str) -> Run {
    ws.start_under(&NO_NAMESPACES, args, |command| command).finish()
}

/// Runs `work` on a thread whose children see a kernel without Landlock.
fn without_landlock(work: impl FnOnce() + Send) {
    let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let (absent, machine) = (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH);
    let filter =
        SeccompFilter::new(calls, SeccompAction::Allow, absent, machine.try_into().unwrap());
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            work();
        });
    });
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
fn a_host_without_namespaces_is_told_the_fix_and_the_fallback() {
    let ws = pinned_and_unpinned();
    let advice = ["sysctl -w user.max_user_namespaces=", "--sandbox=landlock"];
    without_namespaces(&ws, "doctor").exits(3, &advice);
    without_namespaces(&ws, ":pinned").exits(3, &advice);
    assert!(!ws.path("hbuild-out/pinned").exists());
    without_namespaces(&ws, "doctor --sandbox=landlock").succeeds();
    assert_eq!(
        without_namespaces(&ws, ":unpinned --sandbox=landlock").succeeds().ran("genrule"),
        1
    );
}

#[test]
fn a_host_without_landlock_gets_no_sandbox_at_all() {
    let ws = pinned_and_unpinned();
    without_landlock(|| {
        ws.run(":pinned").exits(3, &["Landlock", "lsm="]);
        for args in ["doctor", "doctor --sandbox=landlock", ":unpinned --sandbox=landlock"] {
            without_namespaces(&ws, args).exits(3, &["lsm="]);
        }
    });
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
