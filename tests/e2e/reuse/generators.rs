//! The programs that `cache_programs` names.

use super::{ran, with_script};
use crate::harness::Workspace;

/// A workspace whose `script` can call `./gen.py`, which has this `body`.
fn with_generator(script: &str, body: &str) -> Workspace {
    let ws =
        with_script(&format!("cat notes >/dev/null\n{script}"), r#"cache_programs = ["gen.py"]"#);
    ws.write("src/gen.py", format!("#!/usr/bin/env python3\nimport os, subprocess, sys\n{body}\n"));
    ws.chmod("src/gen.py", 0o755);
    ws.write("src/notes", "");
    ws
}

/// Builds after an edit that only the outer command reads.
fn again(ws: &Workspace) -> String {
    ws.shell("echo >>src/notes");
    ran(&ws.build(":p --gfx gfx90a"))
}

#[test]
fn a_generator_sees_its_modules_listings_variables_and_input() {
    let ws = with_generator(
        "WORD=$(cat word) ./gen.py <input >$OUT/direct; WORD=x python3 gen.py <input >$OUT/interpreted",
        "import module\nprint(module.NAME, *os.listdir('listed'), os.environ['WORD'], sys.stdin.read())",
    );
    ws.shell("cd src; mkdir listed; : >listed/a; echo 'NAME = 1' >module.py; printf w >word; printf i >input");
    assert_eq!(again(&ws), "generate generate genrule");
    assert_eq!(again(&ws), "genrule");
    assert_eq!(ran(&ws.build(":p --gfx gfx1030")), "");
    for (edit, printed) in [
        ("echo 'NAME = 2' >module.py", "2 a w i\n"),
        ("mv listed/a listed/b", "2 b w i\n"),
        ("printf v >word", "2 b v i\n"),
        ("printf j >input", "2 b v j\n"),
    ] {
        ws.shell(&format!("cd src; {edit}"));
        again(&ws);
        assert_eq!(ws.output("p/direct"), printed);
    }
}

#[test]
fn a_generators_compiles_are_split_and_cached_on_one_core() {
    let ws = with_generator(
        "./gen.py",
        "import multiprocessing, tempfile
multiprocessing.Lock()
with tempfile.TemporaryDirectory() as folder:
    open(folder + '/k.hip', 'w').write(open('k.in').read())
    subprocess.run(['hipcc', '-I' + os.getcwd(), '-c', 'k.hip', '-o', os.environ['OUT'] + '/k.o'], cwd=folder, check=True)
print(open('comment').read())",
    );
    ws.write(
        "src/k.in",
        "#include <hip/hip_runtime.h>\n#include <n.h>\n__global__ void k(int *p) { *p = N; }\n",
    );
    ws.write("src/n.h", "#define N 1\n");
    ws.write("src/comment", "one");
    let first = ws.build(":p --gfx gfx90a -j 1");
    assert_eq!(ran(&first), "bundle device-compile device-link generate genrule host-compile");
    assert_eq!(again(&ws), "genrule");

    ws.write("src/comment", "two");
    assert_eq!(again(&ws), "generate genrule");
    ws.write("src/n.h", "#define N 2\n");
    assert_ne!(ws.build(":p --gfx gfx90a").digest("//:p"), first.digest("//:p"));
    let both = ws.build(":p --gfx gfx90a,gfx1030");
    assert_eq!(
        (both.ran("device-compile"), both.count("device-compile", Some("gfx1030"), "ran")),
        (1, 1)
    );
}

#[test]
fn a_cached_generator_leaves_what_the_real_one_would() {
    let ws = with_generator(
        "printf 'a\\nb\\n' | while read line; do ./gen.py $line; done
        cd $OUT; find . -mindepth 1 -printf '%p %y %m %l\\n' | sort >/tmp/all; cat */link/data >>/tmp/all; mv /tmp/all .",
        "top = os.environ['OUT'] + '/' + sys.argv[1]
os.makedirs(top + '/empty')
os.symlink(os.getcwd(), top + '/link')
open(top + '/copy', 'a').write(open(top + '/empty/../link/data').read())
os.chmod(top + '/copy', 0o464)",
    );
    ws.write("src/data", "one");
    let stock = ws.build(":p --no-offload").digest("//:p").to_owned();
    assert_eq!(again(&ws), "generate generate genrule");
    assert_eq!(again(&ws), "genrule");
    assert_eq!(ws.build(":p").digest("//:p"), stock);
    ws.write("src/data", "two");
    again(&ws);
    assert_eq!(ws.output("p/b/copy"), "two");
}

#[test]
fn a_generator_that_goes_by_times_is_not_fooled() {
    let ws = with_generator(
        "cd /tmp; echo new >in; echo old >out
        touch -d 2020-01-02 out; touch -d 2020-01-01 in; $OLDPWD/gen.py; cp out $OUT/kept
        touch -d 2020-01-03 in; $OLDPWD/gen.py; cp out $OUT/remade",
        "if os.stat('in').st_mtime > os.stat('out').st_mtime: open('out', 'w').write(open('in').read())",
    );
    again(&ws);
    assert_eq!([ws.output("p/kept"), ws.output("p/remade")], ["old\n", "new\n"]);
}

#[test]
fn what_no_key_describes_runs_in_place_with_its_compiles_cached() {
    let ws = with_generator(
        "touch /tmp/old; ./gen.py; [ ! -e /tmp/old ]; ./gen.py fail || echo $? >$OUT/status",
        "if sys.argv[1:]: sys.exit(7)
os.remove('/tmp/old')
subprocess.run(['cc', '-c', 'a.c', '-o', os.environ['OUT'] + '/a.o'], check=True)",
    );
    ws.write("src/a.c", "int a;");
    ws.build(":p -j 1");
    let second = ws.build(":p --gfx gfx90a -j 1");
    assert_eq!(
        second.ran("uncached-generate") + second.count("uncached-generate", None, "failed"),
        2
    );
    assert_eq!(second.ran("host-compile"), 0);
    assert_eq!(ws.output("p/status"), "7\n");
}

#[test]
fn hipccs_cached_command_is_the_one_that_it_would_run() {
    let ws = with_script(
        "cat notes >/dev/null; export HIPCC_VERBOSE=1 HIPCC_COMPILE_FLAGS_APPEND=-D$(cat word)
        hipcc --hipcc-func-supp --cuda-host-only -E -P -c a.hip >$OUT/said
        hipcc -c missing.hip >/dev/null 2>$OUT/errors || echo $? >$OUT/status",
        "",
    );
    ws.write("src/a.hip", "WORD\n");
    ws.write("src/notes", "");
    for word in ["WORD=one", "WORD=two"] {
        ws.write("src/word", word);
        let stock = ws.build(":p --gfx gfx90a --no-offload").digest("//:p").to_owned();
        assert_eq!(ws.build(":p --gfx gfx90a").digest("//:p"), stock);
    }
    ws.shell("echo >>src/notes");
    // The script would have asked Clang for its version.
    let second = ws.build(":p --gfx gfx90a");
    assert_eq!(
        (second.ran("genrule"), second.ran("scan"), second.count("probe", None, "cached")),
        (1, 0, 0)
    );
}

#[test]
fn a_path_is_no_name_of_a_program() {
    let ws = Workspace::new();
    ws.declare(r#"genrule(name = "t", toolchain = "//tools:sh", cmd = "true", cache_programs = ["src/gen.py"])"#);
    ws.run(":t").exits(2, &["is not the name of a program", "without a folder"]);
}
