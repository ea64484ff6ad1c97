//! Calls that only ask the compiler a question.

use super::{ran, with_script};

#[test]
fn questions_on_standard_input_are_cached_with_their_refusals() {
    let ws = with_script(
        "cat notes >/dev/null; cd /tmp
        for word in s_endpgm v_no_such_instruction s_nop\\ 0; do
            echo $word | clang++ -x assembler -target amdgcn-amdhsa -mcpu=gfx90a - 2>>$OUT/said && echo yes || echo no $?
        done >$OUT/answers
        echo 'int a;' >a.c; { cc -x c -c - -o $OUT/a.o; cat; } <a.c >$OUT/rest",
        "",
    );
    ws.write("src/notes", "one");
    let stock = ws.build(":p --no-offload").digest("//:p").to_owned();
    assert_eq!(ws.output("p/answers"), "yes\nno 1\nyes\n");
    let first = ws.build(":p");
    assert_eq!((first.ran("probe"), first.labels("failed")), (3, vec![]));
    ws.write("src/notes", "two");
    let second = ws.build(":p");
    assert_eq!((ran(&second).as_str(), second.ran("probe")), ("genrule", 0));
    assert_eq!([first.digest("//:p"), second.digest("//:p")], [stock.as_str(); 2]);
}

/// A manifest holds 16 lists of paths, and configure has one command for hundreds of sources.
#[test]
fn one_command_can_ask_any_number_of_questions() {
    let ws = with_script(
        "cat notes >/dev/null; headers=$PWD/include; cd /tmp
        for n in $(seq 20); do
            echo \"#include <h$n.h>\" >conftest.c; rm -f conftest.o
            cc -I$headers -c conftest.c -o conftest.o 2>/dev/null && echo $n || true
        done >$OUT/found",
        "",
    );
    ws.shell("mkdir src/include; : >src/include/h3.h; echo one >src/notes");
    assert_eq!(ws.build(":p").ran("probe"), 20);
    ws.write("src/include/h7.h", "");
    assert_eq!(ws.build(":p").ran("probe"), 1);
    assert_eq!(ws.output("p/found"), "3\n7\n");
}

#[test]
fn a_failed_compile_that_is_no_probe_is_not_cached() {
    let ws = with_script("cat notes; ! cc -c bad.c -o $OUT/bad.o", "");
    ws.write("src/bad.c", "#error no\n");
    for notes in ["one", "two"] {
        ws.write("src/notes", notes);
        assert_eq!(ws.build(":p").count("host-compile", None, "failed"), 1);
    }
}
