//! A caught call is the stock call: it has the same surroundings, and leaves the same behind.

use super::{compiles, scripted, set_script, unsplit};
use crate::harness::{Run, Workspace};

/// Runs `script` with the stock compilers and with caught ones. Both must print `expected`.
#[track_caller]
fn prints(script: &str, expected: &str) -> (Workspace, Run) {
    let workspace = scripted("5.7", "");
    set_script(&workspace, "5.7", &printing(&workspace, script));
    let [_, caught] = ["//:x --no-offload", "//:x -j 1"].map(|build| {
        let run = workspace.build(build);
        assert_eq!(workspace.shell("xargs <hbuild-out/x/said"), expected, "{build}");
        run
    });
    (workspace, caught)
}

/// The variable keeps other tests' steps from being hits.
fn printing(workspace: &Workspace, script: &str) -> String {
    format!(
        "export TOKEN={}; cd /tmp; echo 'int v;' >a.c\n{{\n{script}\n}} >$OUT/said",
        workspace.token
    )
}

#[test]
fn a_compilers_file_is_the_compiler() {
    let script = "cp -L /usr/bin/gcc own; ./own -dumpmachine | grep -c linux; ldd /usr/bin/gcc | grep -c libc.so
        sha256sum </usr/bin/gcc >$OUT/sum; gcc -c a.c";
    let (workspace, caught) = prints(script, "1 1");
    assert_eq!(compiles(&caught), 1);
    assert_eq!(caught.digest("//:x"), workspace.build("//:x --no-offload").digest("//:x"));
}

#[test]
fn a_compiler_is_caught_however_it_is_started() {
    let script = r#"ln -s /usr/bin/gcc link; ./link -c a.c -o 1.o; env -i PATH=/usr/bin gcc -DT$TOKEN -c a.c -o 2.o
        python3 -c 'import os, threading; threading.Thread(target=os.execvp, args=("gcc", "gcc -c a.c -o 3.o".split())).start()'
        python3 -c 'import os
try: os.execv("/usr/bin/gcc", ["gcc", "x" * 200000])
except OSError as error: print(error.errno)'
        ls ?.o"#;
    assert_eq!(compiles(&prints(script, "7 1.o 2.o 3.o").1), 3);
}

#[test]
fn a_call_has_its_callers_descriptors() {
    let script = r#"bash -c 'gcc -shared a.c -Wl,--version-script=<(gcc -E -P -x c - <<<"{ local: *; };") -o a.so'; nm -D a.so | grep -c ' v$' || true
        gcc -c a.c -MD -MF /dev/fd/3 3>deps; cut -c -8 deps
        gcc -c a.c -o /dev/stdout >out.o; cmp a.o out.o
        gcc -wrapper /bin/sh,-c,'echo wrapped >&4' -S a.c 4>&1
        echo '#include "/dev/stdin"' >in.c; echo included | gcc -E -P in.c
        echo 'int piped;' | cpp -P"#;
    let (_, caught) = prints(script, "0 a.o: a.c wrapped included int piped;");
    caught.exits(
        0,
        &["ran whole and uncached: each used an inherited descriptor", "read standard input"],
    );
}

#[test]
fn a_descriptor_that_a_call_leaves_alone_does_not_count() {
    let script =
        "gcc -c a.c; rm a.o; gcc -c a.c 3<a.c 5>log; rm a.o; echo unread | gcc -c a.c; cat";
    let (_, caught) = prints(&format!("echo kept | {{ {script}; }}"), "kept");
    assert_eq!((compiles(&caught), caught.count("host-compile", None, "cached")), (1, 2));
}

#[test]
fn a_call_shares_its_callers_memory_folder() {
    let script = "gcc -c a.c -o /dev/shm/a.o; cp a.c /dev/shm/b.c; gcc -c /dev/shm/b.c; ls b.o
        cd /dev/shm; gcc -S b.c; ls";
    prints(script, "b.o a.o b.c b.s");
}

#[test]
fn an_output_is_written_as_the_compiler_writes_it() {
    let script = "echo old >1.i; ln 1.i 2.i; gcc -E -P a.c -o 1.i; cat 2.i
        echo old >a.s; exec 4<a.s; gcc -S a.c; grep -c ^v: <&4
        install -m 600 /dev/null own.i; gcc -E a.c -o own.i; stat -c %a own.i
        gcc -c a.c; gcc -c a.c -o a.o; (umask 027; gcc -shared a.o -o a.so); stat -c %a a.so";
    assert_eq!(unsplit(&prints(script, "int v; 1 600 750").1).len(), 3);
}

#[test]
fn calls_that_append_to_one_file_all_get_their_lines_in() {
    let script = "for i in $(seq 8); do cp a.c $i.c; DEPENDENCIES_OUTPUT=deps gcc -c $i.c & done; wait; grep -c '^.\\.o:' deps";
    assert_eq!(unsplit(&prints(script, "8").1), ["uncached-compile"; 8]);
}

#[test]
fn equal_headers_are_one_just_where_the_compiler_takes_them_so() {
    let script = r#"mkdir x y; printf '#pragma once\nseen\n' >x/h; printf '#include "x/h"\n#include "y/h"\n' >b.c
        count() { gcc -E -P b.c | grep -c seen; clang -E -P b.c | grep -c seen; rm y/h; }
        cp -p x/h y/h; count
        cp x/h y/h; touch -d '1 hour ago' y/h; count
        ln x/h y/h; count"#;
    let (workspace, caught) = prints(script, "1 2 2 2 1 1");
    assert_eq!(unsplit(&caught), [""; 0]);
    // The files have other times and inodes now.
    set_script(&workspace, "5.7", &printing(&workspace, &script.replace("1 hour", "2 hours")));
    assert_eq!(workspace.build("//:x").ran("preprocess"), 0);
    assert_eq!(workspace.shell("xargs <hbuild-out/x/said"), "1 2 2 2 1 1");
}

#[test]
fn a_call_that_records_the_time_of_a_new_file_gets_the_true_one() {
    let script = "echo __TIMESTAMP__ >t.c; for year in 2011 2012; do touch -d $year-06-01 t.c; gcc -E -P t.c | grep -o 20..; done
        echo '#define V 1' >p.h; clang -x c-header p.h -o p.pch; clang -include-pch p.pch -S a.c; echo fresh
        touch -d '1 hour ago' p.h; clang -include-pch p.pch -S a.c 2>&1 | grep -c 'has been modified'";
    let (_, caught) = prints(script, "2011 2012 fresh 1");
    caught.exits(0, &["ran whole and uncached: each used the time of a file"]);
}

#[test]
fn a_precompiled_header_of_sources_is_cached() {
    let script = "clang -x c-header $S/token.h -o p.pch; echo 'const char *t = token;' >b.c; touch -r $S/token.h b.c
        clang -include-pch p.pch -c b.c; ls b.o";
    assert_eq!(unsplit(&prints(script, "b.o").1), [""; 0]);
}

#[test]
fn native_is_refused_wherever_it_comes_from() {
    let calls = [
        "clang --config ./c.cfg -c a.c",
        "clang --config ./c.cfg -x c -c - <a.c",
        "clang --config ./c.cfg --offload-arch=gfx90a -nogpuinc -x hip -c a.c",
        "CCC_OVERRIDE_OPTIONS=+-mtune=native clang -c a.c",
        "gcc -specs=own -c a.c",
        "gcc -Bfound/ -c a.c",
        "gcc -wrapper /bin/sh,-c,'gcc -march=native -S a.c' -S a.c",
        "cpp -march=native a.c",
    ];
    let mut script = "echo -march=native >c.cfg; printf '*self_spec:\\n-march=native\\n' >own
        mkdir found; { gcc -dumpspecs; cat own; } >found/specs; echo >a.c\n"
        .to_owned();
    for (number, call) in calls.iter().enumerate() {
        script += &format!("if {call} 2>{number}; then echo accepted >{number}; fi\n");
    }
    let workspace = scripted("5.7", &script);
    workspace.build("//:x");
    for (number, call) in calls.iter().enumerate() {
        let said = workspace.output(&format!("x/{number}"));
        assert!(
            said.contains("=native` would make the result depend on this machine"),
            "{call}: {said}"
        );
    }
}
