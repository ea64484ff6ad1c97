//! Unusual compiler calls, and calls that fail.

use super::{compiles, scripted, set_script, unsplit};

const PROGRAM: &str = "#include \"token.h\"\nint main() { return !token[0]; }\n";

#[test]
fn what_no_key_can_describe_runs_uncached() {
    let script = "mkfifo fifo.c; cat $S/a.c > fifo.c & gcc -I$S fifo.c -o fed; ./fed; rm fifo.c
        mkdir tools; printf '#!/bin/sh\\ntouch used\\nexec /usr/bin/as \"$@\"\\n' > tools/as; chmod +x tools/as
        gcc -Btools/ -c $S/a.c; test -e used";
    let workspace = scripted("5.7", script);
    workspace.write("src/a.c", PROGRAM);
    let run = workspace.build("//:x -j 1");
    for file in ["special file (`/build/out/fifo.c`)", "toolchain (`/build/out/tools/as`)"] {
        assert!(run.stderr.contains(file), "{}", run.stderr);
    }
    assert_eq!(unsplit(&run), ["uncached-compile"; 2]);
}

#[test]
fn files_that_a_call_writes_on_the_side_are_cached_too() {
    let script =
        "gcc -g -gsplit-dwarf -Wall -c $S/a.c -Wp,-MD,deps 2> warnings; gcc a.o -Wl,-Map=map";
    let workspace = scripted("5.7", script);
    workspace.write("src/a.c", format!("{PROGRAM}static int unused;\n"));
    let first = workspace.build("//:x");
    assert!(workspace.output("x/warnings").contains("unused"));
    assert_eq!(workspace.shell("ls hbuild-out/x | xargs"), "a.dwo a.o a.out deps map warnings");
    set_script(&workspace, "5.7", &format!("{script} # again"));
    let second = workspace.build("//:x");
    assert_eq!(
        (compiles(&second), second.ran("link"), second.digest("//:x")),
        (0, 0, first.digest("//:x"))
    );
}

#[test]
fn a_job_count_is_dropped_and_an_unsplittable_call_is_counted() {
    let script = |jobs| {
        format!(
            "export HIPCC_COMPILE_FLAGS_APPEND='--offload-arch=gfx90a -parallel-jobs={jobs}'\nhipcc -c $S/a.hip; hipcc -g -grecord-command-line -c $S/a.hip -o b.o"
        )
    };
    let workspace = scripted("7.2", &script(2));
    workspace.write("src/a.hip", PROGRAM);
    let first =
        workspace.build("//:x").exits(0, &["by GPU target because of `-grecord-command-line`"]);
    assert_eq!((first.ran("device-compile"), unsplit(&first)), (1, vec!["whole-compile"]));
    set_script(&workspace, "7.2", &script(64));
    assert_eq!(compiles(&workspace.build("//:x")), 0);
}

#[test]
fn gpu_assembly_is_reported_under_its_target() {
    let script = "F='-target amdgcn-amd-amdhsa -mcpu=gfx90a:xnack-'
        clang $F -x assembler -c $S/k.txt -o k.o; clang $F k.o -o k.co";
    let workspace = scripted("5.7", script);
    workspace.write("src/k.txt", format!("s_endpgm\n.ascii \"{}\"\n", workspace.token));
    let run = workspace.build("//:x");
    for kind in ["device-compile", "device-link"] {
        assert_eq!(run.count(kind, Some("gfx90a:xnack-"), "ran"), 1, "{kind}");
    }
}

/// GCC runs a `make` of its own to generate the code, beside the jobserver's FIFO in `/tmp`.
#[test]
fn a_link_with_lto_is_cached_under_a_jobserver() {
    let script = "make -j2 -f $S/Makefile S=$S 2>said; ./auto; ./served; rm a.o";
    let workspace = scripted("5.7", script);
    workspace.write("src/a.c", format!("{PROGRAM}int other(void) {{ return 1; }}\n"));
    let makefile = "all: auto served
a.o: ; gcc -flto=auto -c $S/a.c
auto: a.o; gcc -flto-partition=max a.o -o $@
served: a.o; +gcc -flto=jobserver -flto-partition=max a.o -o $@\n";
    workspace.write("src/Makefile", makefile);
    let first = workspace.build("//:x");
    assert_eq!((first.ran("link"), unsplit(&first).len()), (2, 0));
    assert_eq!(workspace.output("x/said"), "");

    set_script(&workspace, "5.7", &format!("touch /tmp/other other; {script}; rm other"));
    let second = workspace.build("//:x");
    assert_eq!((second.ran("genrule"), second.ran("link")), (1, 0));
    assert_eq!(workspace.build("//:x --no-offload").digest("//:x"), second.digest("//:x"));
}

#[test]
fn a_command_line_beyond_the_kernels_limit_is_split() {
    let script = "for i in $(seq 2500); do echo -DA$i=$(printf %01000d 0); done > flags
        hipcc --offload-arch=gfx90a @flags -c $S/a.hip";
    let workspace = scripted("7.2", script);
    workspace.write("src/a.hip", format!("{PROGRAM}int last = A2500;\n"));
    let run = workspace.build("//:x");
    assert_eq!((run.ran("device-compile"), unsplit(&run).len()), (1, 0));
}

#[test]
fn the_builders_own_hardware_is_refused() {
    let workspace = scripted("5.7", "gcc -march=native -c $S/a.c");
    workspace.write("src/a.c", PROGRAM);
    workspace
        .run("//:x")
        .exits(1, &["`-march=native` would make the result depend on this machine"]);
    set_script(&workspace, "5.7", "hipcc --offload-arch=native -x hip -c $S/a.c");
    workspace.run("//:x").exits(1, &["`--offload-arch=native`", "--gfx"]);
}

#[test]
fn a_failure_names_its_step_and_target_and_keep_going_keeps_the_compiles_before_it() {
    let script =
        "hipcc --offload-arch=gfx90a --offload-arch=gfx1030 -c $S/a.hip || { seq 1000; exit 1; }";
    let workspace = scripted("5.7", script);
    workspace.write(
        "src/a.hip",
        format!("{PROGRAM}#ifdef __gfx90a__\n#error not on this one\n#endif\n"),
    );
    for status_of_the_other in ["ran", "cached"] {
        let run = workspace.run("//:x -k").exits(
            1,
            &["device-compile of src/a.hip for gfx90a", "error: not on this one", ".log"],
        );
        assert_eq!(run.count("device-compile", Some("gfx90a"), "failed"), 1);
        assert_eq!(run.count("device-compile", Some("gfx1030"), status_of_the_other), 1);
    }
}

#[test]
fn a_compile_cannot_be_made_to_write_outside_the_sandbox() {
    let workspace = scripted("5.7", "");
    workspace.write(workspace.outside("host/keep"), "");
    let script = format!(
        "ln -s '{}' link; gcc -c $S/a.c -o link/a.o || gcc -c $S/a.c -o $S/a.o || true",
        workspace.outside("host").display()
    );
    set_script(&workspace, "5.7", &script);
    workspace.write("src/a.c", PROGRAM);
    assert_eq!(workspace.build("//:x").count("host-compile", None, "failed"), 2);
    assert!(!workspace.outside("host/a.o").exists());
}

/// In place of the compiler proper, each call runs a script that prints when it began and ended.
#[test]
fn inner_builds_share_one_job_limit() {
    let script = "for i in 1 2 3 4 5 6; do gcc -wrapper /bin/sh,-c,'date +%s%N; sleep 0.3; date +%s%N' -DI=$i$(cksum < $S/token.h | tr -d ' ') -S $S/a.c > $i & done; wait";
    let workspace = scripted("5.7", script);
    workspace.write("src/a.c", PROGRAM);
    assert_eq!(compiles(&workspace.build("//:x -j 2")), 6);
    let span = |index| {
        workspace.output(&format!("x/{index}")).lines().map(|time| time.parse().unwrap()).collect()
    };
    let spans: Vec<Vec<u64>> = (1..=6).map(span).collect();
    let at_once = |time| spans.iter().filter(|span| (span[0]..span[1]).contains(&time)).count();
    assert!(spans.iter().all(|span| at_once(span[0]) <= 2), "{spans:?}");
}

#[test]
fn a_link_that_overflows_names_each_targets_size() {
    let script = "hipcc --offload-arch=gfx90a --offload-arch=gfx1030 -fgpu-rdc $S/a.hip";
    let workspace = scripted("5.7", script);
    let arrays = "char a[2000000000], b[2000000000], c[2000000000];\nint f(int i) { return a[i] + b[i] + c[i]; }";
    workspace.write("src/a.hip", format!("{PROGRAM}{arrays}\n"));
    let phrases =
        ["too large to link", "device code for gfx1030: ", "device code for gfx90a: ", "`--gfx`"];
    workspace.run("//:x").exits(1, &phrases);
    assert_eq!(compiles(&workspace.run("//:x").exits(1, &phrases)), 0);
}
