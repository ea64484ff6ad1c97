//! Building twice, and sampling a cache.

use super::says;
use crate::harness::Workspace;

/// `cmd` in an action between two sound ones.
fn chain(cmd: &str) -> Workspace {
    let ws = Workspace::new();
    for applet in ["date", "nproc", "xargs"] {
        ws.symlink(format!("tools/root/usr/bin/{applet}"), "busybox");
    }
    ws.genrule("before", &[], "cd $OUT; touch a b c d e");
    ws.genrule("suspect", &[":before"], cmd);
    ws.genrule("after", &[":suspect"], "cp -r $SRCS $OUT");
    ws
}

#[test]
fn each_planted_fault_is_traced_to_its_action() {
    let faults = [
        "date +%s > $OUT/x",
        "head -c 8 /dev/urandom > $OUT/x",
        "find $SRCS > $OUT/x",
        "cd /tmp; touch 1 2; find . > $OUT/x",
        "nproc > $OUT/x",
        // One job ends in the order of the list, and more in the order of their times.
        "echo 3 0 | xargs -n 1 -P $HBUILD_JOBS sh -c 'sleep $0; echo $0 >> $OUT/x'",
    ];
    std::thread::scope(|scope| {
        for cmd in faults {
            scope.spawn(move || {
                let phrases =
                    ["The first action that differs: //:suspect genrule", "//:after: differs"];
                let run = says(chain(cmd).run("verify :after -j 2"), 1, &phrases);
                assert!(!run.stdout.contains("Also differs"), "{cmd}: {}", run.stdout);
                run.exits(1, &["Failed after"]);
            });
        }
    });
}

#[test]
fn a_sound_build_is_identical_and_uses_no_cached_result() {
    let ws = chain(
        "cd /tmp; i=0; while [ $i -lt 3000 ]; do : > $i; i=$((i + 1)); done; find . | sort > $OUT/x",
    );
    let built = ws.build(":after");
    let run = says(ws.run("verify :after"), 0, &["//:after: identical"]);
    assert_eq!((run.ran("genrule"), run.digest("//:after")), (6, built.digest("//:after")));

    let ws = chain("date +%s > $OUT/log");
    ws.genrule("unharmed", &[":suspect"], "touch $OUT/x");
    let run =
        ws.run("verify :unharmed").exits(0, &["//:suspect genrule differs", "does not reach"]);
    assert!(!run.stderr.contains("Built"), "{}", run.stderr);
}

/// A target with a sound compile and one that holds the time.
fn compiling() -> Workspace {
    let ws = Workspace::new().with_c_compiler();
    // Under this name the compiler is caught.
    ws.shell("mv tools/root/usr/bin/cc tools/root/usr/bin/gcc");
    ws.write("good.c", "int good;");
    ws.write("clock.c", "char when[] = __TIME__;");
    ws.genrule(
        "app",
        &["good.c", "clock.c"],
        "gcc -c good.c -o $OUT/a.o; gcc -c clock.c -o $OUT/b.o",
    );
    ws
}

#[test]
fn a_fault_in_a_compiler_step_is_traced_to_that_step() {
    says(
        compiling().run("verify :app"),
        1,
        &["first action that differs: //:app host-compile clock.c"],
    );
}

#[test]
fn a_sample_reruns_outer_and_nested_actions() {
    let ws = chain("cp -r $SRCS $OUT");
    says(ws.run("verify :after --sample 2"), 0, &["nothing was checked"]);
    let run =
        says(ws.run("verify :after --sample 2"), 0, &["Reran 2 cached actions: all identical"]);
    assert_eq!(run.report().actions.iter().filter(|action| action.status == "ran").count(), 2);

    let ws = compiling();
    ws.build(":app");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let phrases = ["//:app genrule: identical", "good.c: identical", "clock.c: differs"];
    says(ws.run("verify :app --sample 9"), 1, &phrases);
}
