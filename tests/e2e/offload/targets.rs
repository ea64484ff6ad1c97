//! What is reused in an unmodified CMake project.

use rustix::process::Signal;

use super::{compiles, library, on_both_versions, scripted, unsplit, write_host};
use crate::harness::processes_named;

on_both_versions!(only_what_changed_is_built, a_killed_build_resumes);

fn only_what_changed_is_built(version: &str) {
    let workspace = library(version);
    let first = workspace.build("//:lib --gfx gfx90a");
    assert_eq!(
        (first.count("device-compile", Some("gfx90a"), "ran"), first.ran("device-link")),
        (2, 1)
    );
    assert_eq!(unsplit(&first), [""; 0]);

    let more = workspace.build("//:lib --gfx gfx90a,gfx1030");
    for (kind, steps) in [("device-compile", 2), ("device-link", 1)] {
        assert_eq!(more.count(kind, Some("gfx90a"), "cached"), steps);
        assert_eq!((more.count(kind, Some("gfx1030"), "ran"), more.ran(kind)), (steps, steps));
    }
    assert_eq!(more.ran("host-compile"), 0);

    let other = workspace.build("//:lib --gfx gfx1030");
    assert_eq!((other.ran("build"), compiles(&other), other.ran("device-link")), (1, 0, 0));

    write_host(&workspace, 2);
    let patched = workspace.build("//:lib --gfx gfx90a,gfx1030");
    assert_eq!(
        (patched.ran("host-compile"), patched.ran("device-link"), patched.ran("link")),
        (1, 0, 1)
    );
    assert_ne!(patched.digest("//:lib"), more.digest("//:lib"));
    assert_eq!((patched.ran("configure"), patched.ran("probe")), (0, 0));
}

fn a_killed_build_resumes(version: &str) {
    // The script lingers between its compiles until the test ends that wait.
    let script = "hipcc --offload-arch=gfx90a -c $S/a.hip; sleep $(cat $S/wait) || true; hipcc --offload-arch=gfx90a -c $S/b.hip";
    let workspace = scripted(version, script);
    for name in ["a", "b"] {
        workspace.write(
            format!("src/{name}.hip"),
            "#include \"token.h\"\nconst char *text() { return token; }\n",
        );
    }
    workspace.write("src/wait", &workspace.token);
    let waiting = || processes_named(&format!("sleep {}", workspace.token));

    let mut killed = workspace.start("//:x");
    killed.wait_for(|_| !waiting().is_empty());
    killed.signal(Signal::KILL);
    assert_eq!(killed.finish().status, None);
    crate::harness::wait_until(|| waiting().is_empty());

    let mut again = workspace.start("//:x");
    again.wait_for(|_| {
        waiting()
            .into_iter()
            .any(|sleep| rustix::process::kill_process(sleep, Signal::TERM).is_ok())
    });
    let resumed = again.finish().succeeds();
    for kind in ["device-compile", "host-compile"] {
        assert_eq!((resumed.count(kind, None, "cached"), resumed.ran(kind)), (1, 1));
    }
}
