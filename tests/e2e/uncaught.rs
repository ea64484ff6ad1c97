//! Jobs that are no compiler calls draw on the budget too.

use crate::harness::Workspace;
use crate::scheduling::end_in_turn;

/// A CMake project whose custom targets all run `command`, with their names for `${name}`.
pub fn generators(names: &str, command: &str) -> String {
    format!(
        "cmake_minimum_required(VERSION 3.21)
        project(generators NONE)
        foreach(name {names})
          add_custom_target(${{name}} ALL COMMAND sh -c \"{command}\" VERBATIM)
        endforeach()
        install(DIRECTORY ${{CMAKE_BINARY_DIR}}/ DESTINATION . FILES_MATCHING PATTERN *.o)
        install(FILES CMakeLists.txt DESTINATION .)\n"
    )
}

fn with_project(project: String) -> Workspace {
    let ws = Workspace::bare().with_cuda();
    ws.declare(r#"cmake(name = "x", src = "src", toolchain = ":cuda")"#);
    ws.write("src/CMakeLists.txt", project);
    ws.write("src/a.c", format!("char text[] = \"{}\";\n", ws.token));
    ws
}

#[test]
fn the_custom_commands_of_two_projects_share_the_cores() {
    let ws = with_project(generators("a b c d e", "sleep $SECONDS_TO_SLEEP || true"));
    let seconds = format!("9999.{}", ws.token);
    for name in ["y", "z"] {
        ws.declare(&format!(
            r#"cmake(name = "{name}", src = "src", toolchain = ":cuda", prefix = "/{name}",
                env = {{"SECONDS_TO_SLEEP": "{seconds}"}})"#
        ));
    }
    let run = end_in_turn(ws.start(":y :z -j 3"), &format!("sleep {seconds}"), 3, 10);
    assert_eq!(run.ran("build"), 2);
}

#[test]
fn a_custom_command_needs_no_core_while_it_waits_for_a_compiler() {
    // Each ends only once all have begun.
    let all_begun =
        "until test -e a.open -a -e b.open -a -e c.open -a -e d.open; do sleep 0.1; done";
    let command = format!("touch ${{name}}.open; {all_begun} | gcc -x c -E -");
    // The build reads the token, so that no earlier run's result in the shared store can answer it.
    let ws = with_project(generators("a b c d", &format!("cat $SRC/a.c; {command}")));
    assert_eq!(ws.build(":x -j 2").ran("build"), 1);
}

#[test]
fn custom_commands_that_compile_under_one_lock_hold_nothing_up() {
    let compile = "gcc -c $SRC/a.c -o ${name}";
    let command =
        format!("{compile}1.o; until mkdir lock; do sleep 0.1; done; {compile}2.o && rmdir lock");
    for jobs in [1, 2] {
        let ws = with_project(generators("a b c d", &command));
        assert_eq!(ws.build(&format!(":x -j {jobs}")).ran("host-compile"), 8);
    }
}

#[test]
fn a_job_lends_its_core_to_its_own_jobs_and_frees_it_when_killed() {
    let ws = Workspace::bare().with_cuda();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.write(
        "script",
        format!(
            "sh -c '/dev/hbuild-job; kill -9 $$'
            /dev/hbuild-job; /dev/hbuild-job
            for n in 1 2 3; do (/dev/hbuild-job && exec {sleeper}) & done; wait"
        ),
    );
    ws.declare(r#"genrule(name = "x", srcs = ["script"], toolchain = ":cuda", cmd = "sh $SRCS")"#);
    assert_eq!(end_in_turn(ws.start(":x -j 1"), &sleeper, 1, 3).ran("genrule"), 1);
}
