//! With the host's own tools, a result counts only while the files that it read are as they were.

use crate::harness::{Run, User, Workspace};

/// Runs hbuild in a mount namespace whose `/opt` is the folder `opt` beside the workspace.
fn with_own_opt(ws: &Workspace, args: &str) -> Run {
    let script = r#"mount --bind ../opt /opt; exec "$@""#;
    let wrapper = ["unshare", "--mount", "sh", "-ec", script, "sh"];
    ws.start_under(&wrapper, &format!("{args} --sandbox=landlock"), |command| command).finish()
}

#[test]
fn a_change_to_anything_that_was_read_or_looked_for_is_seen() {
    let ws = Workspace::bare().run_by(User::Root);
    ws.shell(
        r"mkdir -p ../opt/sdk/1/include ../opt/sdk/2/include ../opt/sdk/plugins; cd ../opt/sdk
        echo one >1/include/v.h; echo other >2/include/v.h; ln -s 1 current; echo unread >1/README
        cp /bin/echo shell; printf '#!/opt/sdk/shell\n' >tool; chmod +x tool",
    );
    let cmd =
        "cd /opt/sdk; echo $(cat early.h || cat current/include/v.h; ls plugins; ./tool) >$OUT/x";
    ws.declare(&format!("genrule(name = 'x', cmd = {cmd:?})"));
    for (edit, ran, expected) in [
        (":", 1, "one ./tool"),
        ("echo new >1/README; touch unrelated", 0, "one ./tool"),
        (
            "touch -r 1/include/v.h t; echo two >1/include/v.h; touch -r t 1/include/v.h",
            1,
            "two ./tool",
        ),
        ("ln -sfn 2 current", 1, "other ./tool"),
        ("echo early >early.h", 1, "early ./tool"),
        ("touch plugins/p", 1, "early p ./tool"),
        ("cp /bin/true shell", 1, "early p"),
        (":", 0, "early p"),
    ] {
        ws.shell(&format!("cd ../opt/sdk; {edit}"));
        let run = with_own_opt(&ws, ":x").succeeds();
        assert_eq!((run.ran("genrule"), ws.output("x/x").trim()), (ran, expected), "{edit}");
        if edit.starts_with("ln") {
            assert!(ws.build("why :x").stdout.contains("a file of the host changed"));
        }
    }
}

#[test]
fn a_pass_does_not_outlive_the_files_that_the_test_read() {
    let ws = Workspace::bare().run_by(User::Root);
    ws.write("../opt/verdict", "good");
    ws.declare("sh_test(name = 't', cmd = 'grep good /opt/verdict')");
    assert_eq!(with_own_opt(&ws, "test :t").succeeds().ran("test"), 1);
    assert_eq!(with_own_opt(&ws, "test :t").succeeds().ran("test"), 0);
    ws.write("../opt/verdict", "evil");
    with_own_opt(&ws, "test :t").exits(1, &[]);
}
