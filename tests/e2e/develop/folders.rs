//! What a build folder keeps, how edits reach it, and when it starts over.

use std::cmp::Ordering;

use super::Shell;
use crate::harness::{Host, User, Workspace};

/// `//:x` sees the folder `src`, and can write `$OUT`.
fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.write("src/a", "one\n");
    ws.write("src/old/b", "two\n");
    ws.genrule("x", &["src"], "cat src/a >$OUT/a");
    ws
}

#[test]
fn a_folder_lasts_for_its_options_and_toolchain_and_is_no_result() {
    let ws = workspace().run_by(User::Ordinary);
    ws.declare(r#"options.get("mode")"#);
    let kept = |args: &str| ws.develop(args, "ls $OUT; touch $OUT/mine").succeeds().stdout;
    assert_eq!([kept(":x"), kept(":x")], ["", "mine\n"]);
    assert_eq!([kept(":x -D mode=a"), kept(":x --gfx gfx90a"), kept(":x")], ["", "", "mine\n"]);
    ws.build(":x");
    assert_eq!(ws.shell("ls hbuild-out/x"), "a");

    assert_eq!([kept(":x --clean"), kept(":x")], ["", "mine\n"]);
    ws.write("tools/root/usr/share/new", "");
    assert_eq!([kept(":x"), kept(":x")], ["", "mine\n"]);
    assert!(ws.build("gc --max-size 0").stdout.contains("build folders"));
    assert_eq!(kept(":x"), "");

    ws.develop(":x", "echo changed >src/a").exits(1, &["Read-only file system"]);
    assert_eq!(ws.develop(":x", "exit 42").exits(42, &[]).report().exit_status, 42);
    ws.run("develop :x -- absent").exits(2, &["absent", "toolchain"]);
    ws.run("develop //tools:sh").exits(2, &["has no build folder", "`cmake`"]);
}

#[test]
fn edits_reach_a_running_shell_on_every_host() {
    for host in Host::SIMULATED {
        let ws = workspace().on(host);
        let mut shell = Shell::open(&ws, ":x");
        assert_eq!(shell.says("touch $OUT/stamp; cat src/a"), "one\n");
        ws.write("src/a", "ONE\n");
        ws.shell("rm -r src/old; mkdir src/new; echo 'echo ran' >src/new/go; chmod +x src/new/go");
        assert_eq!(shell.says("sh src/new/go; cat src/a; ls src"), "ran\nONE\na\nnew\n");

        // Only what has changed looks new, and a folder that is new is watched too.
        let times = || {
            ws.shell("cd ../store/v1/develop/*/files/build/workspace; stat -c %y src/a src/new/go")
        };
        let before = times();
        ws.write("src/new/go", "echo again\n");
        assert_eq!(shell.says("sh src/new/go"), "again\n");
        let later = times();
        let order = before.lines().zip(later.lines()).map(|(time, later)| later.cmp(time));
        assert_eq!(Vec::from_iter(order), [Ordering::Equal, Ordering::Greater]);

        ws.run("develop :x --clean -- true").exits(2, &["another `hbuild develop` is using it"]);
        ws.build("gc --max-size 0");
        assert_eq!(ws.develop(":x", "ls $OUT").succeeds().stdout, "stamp\n");
        ws.declare("a mistake");
        ws.write("src/a", "lost\n");
        assert_eq!(shell.says("cat src/a"), "ONE\n");
        shell.leave().exits(0, &["an edit has not reached the build folder", "BUILD:2"]);
    }
}

#[test]
fn a_compiler_sees_what_it_would_in_a_real_build() {
    for host in Host::SIMULATED {
        let ws = Workspace::new().with_c_compiler().on(host);
        ws.write("src/a.c", "#include \"deep/a.h\"\nint a = A;\n");
        ws.write("src/deep/a.h", "#define A 1\n");
        let compile = "cc -c src/a.c -o $OUT/a.o";
        ws.genrule("x", &["src"], compile);
        ws.build(":x");
        let by_hand = || {
            let running = ws.start_under(&[], "develop :x -- sh -ec", |it| {
                it.env("TERM", "xterm").arg(compile)
            });
            running.finish().succeeds().ran("host-compile")
        };
        assert_eq!(by_hand(), 0);
        ws.write("src/deep/a.h", "#define A 2\n");
        assert_eq!(by_hand(), 1);
        let plain = ws.build(":x");
        assert_eq!([plain.ran("genrule"), plain.ran("host-compile")], [1, 0]);
        assert_eq!(plain.digest("//:x"), ws.with_empty_store().build(":x").digest("//:x"));
    }
}
