//! Compiles in folders with random names.

use super::{ran, with_script};

#[test]
fn a_random_folder_reaches_neither_keys_nor_objects() {
    let ws = with_script(
        "cat notes >/dev/null
        for d in $(mktemp -d) $(mktemp -d $OUT/build-XXXXXX) $(python3 -c 'import tempfile; print(tempfile.mkdtemp())'); do
            cp k.hip a.c $d; n=$((n + 1))
            hipcc -g -c $d/k.hip -o $OUT/k$n.o
            (cd $d; cc -g -MD -S $d/a.c; grep -q $d/a.c a.d; cc -c a.s -o $OUT/a$n.o)
            rm -r $d
        done",
        "",
    );
    ws.write(
        "src/k.hip",
        "#include <hip/hip_runtime.h>\n__global__ void k(const char **p) { *p = __FILE__; }\n",
    );
    ws.write("src/a.c", "const char *file = __FILE__;\n");
    ws.write("src/notes", "one");
    let first = ws.build(":p --gfx gfx90a");
    ws.write("src/notes", "two");
    let second = ws.build(":p --gfx gfx90a");
    assert_eq!(ran(&second), "genrule");
    assert_eq!(first.digest("//:p"), second.digest("//:p"));
}

#[test]
fn sources_that_differ_only_in_their_own_headers_keep_their_kernels_apart() {
    let ws = with_script(
        "for n in 1 2; do
            d=$(mktemp -d); cp k.hip $d; echo \"#define LAUNCH launch$n\" >$d/name.h
            hipcc -fgpu-rdc -fPIC -c $d/k.hip -o $d/k.o; mv $d/k.o /tmp/k$n.o
        done
        strings /tmp/k1.o /tmp/k2.o | grep -oE 'value.static.[0-9a-f]{12}' | sort -u | wc -l >$OUT/names",
        "",
    );
    ws.write(
        "src/k.hip",
        "#include <hip/hip_runtime.h>\n#include \"name.h\"\nstatic __device__ int value;
        void LAUNCH(int *p) { (void)hipMemcpyToSymbol(value, p, 4); }\n",
    );
    ws.build(":p --gfx gfx90a");
    assert_eq!(ws.output("p/names"), "2\n");
}

#[test]
fn a_path_that_a_program_needs_stays_real() {
    let ws = with_script(
        r#"d=$(mktemp -d); cp *.c $d; echo found >$d/data
        cc -shared -fPIC -DDATA=\"$d/data\" $d/lib.c -o $d/libl.so
        cc $d/main.c -L$d -ll -Wl,-rpath,$d -o $d/a; cc $d/main.c $d/libl.so -o $d/b
        { $d/a; $d/b; } >$OUT/said"#,
        "",
    );
    ws.write(
        "src/lib.c",
        "#include <stdio.h>\nvoid say(void) { putchar(getc(fopen(DATA, \"r\"))); }\n",
    );
    ws.write("src/main.c", "void say(void);\nint main(void) { say(); }\n");
    ws.build(":p");
    assert_eq!(ws.output("p/said"), "ff");
}
