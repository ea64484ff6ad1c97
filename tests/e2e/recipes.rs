//! The `make` and `autotools` rules, on projects that do what real ones do.

use crate::cuda::{device_steps, sources};
use crate::harness::{Server, Workspace};
use crate::offload::{compiles, unsplit};
use crate::scheduling::end_in_turn;

/// A workspace whose target `//:x` is a Makefile that only has recipes for the shell.
fn with_makefile(attributes: &str, makefile: &str) -> Workspace {
    let workspace = Workspace::bare().with_cuda();
    workspace
        .declare(&format!(r#"make(name = "x", src = "src", toolchain = ":cuda", {attributes})"#));
    workspace.write("src/Makefile", makefile);
    workspace
}

#[test]
fn a_recursive_makefile_builds_beside_its_source() {
    let workspace = sources(Workspace::bare().with_cuda());
    workspace.declare(
        r#"make(name = "nccl", src = "nccl", toolchain = ":cuda")
patch(name = "src-patched", src = "src", patches = ["other.patch"] if options.architecture == "other" else [])
make(
    name = "tests", src = ":src-patched", toolchain = ":cuda", deps = [":nccl"], data = ["second tree"],
    supported_sm = ["80", "90"], outputs = {"../build/*_mpi": "bin", "../build/*.o": "lib"},
    variables = {"MPI": "1", "NAME_SUFFIX": "_mpi", "SECOND": "$(location second tree)"},
)"#,
    );
    workspace.write(
        "nccl/Makefile",
        "all:\ninstall:\n\tinstall -D -m644 nccl.h $(DESTDIR)$(PREFIX)/include/nccl.h\n",
    );
    workspace.write("nccl/nccl.h", "#define NCCL_MINOR 29\n");
    workspace.write(
        "second tree/lto.c",
        format!("const char *text(void) {{ return \"{}\"; }}\n", workspace.token),
    );
    workspace.write("src/Makefile", "all:\n\t$(MAKE) -C inner BUILD=$(abspath ../build)\n");
    workspace.write(
        "src/inner/Makefile",
        "MINOR := $(shell sed -n 's/.*NCCL_MINOR //p' /usr/include/nccl.h)
all: $(if $(filter 1,$(MPI)),$(BUILD)/test$(MINOR)$(NAME_SUFFIX))
$(BUILD)/test%: FORCE
\tmkdir -p $(BUILD); echo \"// $$(git describe 2>/dev/null)\" >$(BUILD)/version.h
\tpython3 generate.py $(BUILD)/kernel.o $(NVCC_GENCODE)
\tgcc -flto -c '$(SECOND)/lto.c' -o $(BUILD)/lto.o
\tnvcc $(NVCC_GENCODE) -include $(BUILD)/version.h ../main.cu $(BUILD)/*.o -o $@
FORCE:\n",
    );
    workspace.write(
        "src/inner/generate.py",
        "import subprocess, sys\nsubprocess.check_call(['/usr/local/cuda/bin/nvcc', '-c', '../kernel.cu', '-o'] + sys.argv[1:])\n",
    );

    let first = workspace.run("//:tests --sm 75,80").exits(0, &["//:tests does not support 75"]);
    assert_eq!([device_steps(&first, "sm_75"), device_steps(&first, "sm_80")], [[0, 0], [4, 0]]);
    assert_eq!(unsplit(&first), [""; 0]);
    assert!(workspace.path("hbuild-out/tests/usr/bin/test29_mpi").is_file());

    workspace.write("src/README", "");
    let again = workspace.build("//:tests --sm 75,80");
    assert_eq!((again.ran("build"), compiles(&again)), (1, 0));
    workspace.run("//:tests --sm 75").exits(2, &["does not support 75", "--sm 80,90"]);
}

#[test]
fn link_time_objects_hold_no_random_number() {
    let workspace = with_makefile(
        r#"outputs = {"a.o": ""}, env = {"LD_UNUSED": options.get("n")}"#,
        "a.o: CFLAGS = -flto\na.o:\n",
    );
    workspace.write(
        "src/a.c",
        format!("const char *text(void) {{ return \"{}\"; }}\n", workspace.token),
    );
    let [first, second] = ["//:x -D n=1", "//:x -D n=2"].map(|args| workspace.build(args));
    assert_eq!((second.ran("host-compile"), second.digest("//:x")), (1, first.digest("//:x")));
}

#[test]
fn the_jobs_of_two_makes_share_the_cores() {
    let workspace = with_makefile(r#"outputs = {"Makefile": ""}"#, "");
    workspace.declare(
        r#"make(name = "y", src = "src", toolchain = ":cuda", outputs = {"Makefile": "y"})"#,
    );
    let sleeper = format!("sleep 9999.{}", workspace.token);
    let makefile = format!("all:\n\t$(MAKE) a b c d e\na b c d e:\n\t-@{sleeper}\n");
    workspace.write("src/Makefile", makefile);
    assert_eq!(end_in_turn(workspace.start(":x :y -j 3"), &sleeper, 3, 10).ran("build"), 2);
}

#[test]
fn jobs_that_wait_for_a_compiler_or_for_each_other_hold_nothing_up() {
    // Each of the first five ends only once all have begun. The rest compile under one lock.
    let workspace = with_makefile(
        r#"outputs = {"*.locked": ""}"#,
        "all: 1.locked 2.locked 3.locked 4.locked
1.locked 2.locked 3.locked 4.locked: 1.open 2.open 3.open 4.open 5.open
\tuntil mkdir lock; do sleep 0.1; done; gcc -c a.c -o $@; rmdir lock
%.open:
\ttouch $@; until [ $$(ls *.open | wc -l) = 5 ]; do sleep 0.1; done | gcc -x c -E -\n",
    );
    workspace.write("src/a.c", format!("char text[] = \"{}\";\n", workspace.token));
    assert_eq!(workspace.build(":x -j 2").ran("host-compile"), 4);
}

#[test]
fn variables_and_names_stay_text() {
    let workspace = with_makefile(
        r#"prefix = "/opt/it's", variables = {"TEXT": "a'b \"c\" ; `d`"}, outputs = {"with space*": "a folder"}"#,
        "all:\n\tprintf %s \"$$TEXT\" >'with space.txt'\n",
    );
    workspace.build("//:x");
    assert_eq!(workspace.output("x/opt/it's/a folder/with space.txt"), "a'b \"c\" ; `d`");
}

#[test]
fn a_build_that_leaves_nothing_says_what_to_do() {
    with_makefile("", "all:\ninstall:\n\tmkdir -p $(DESTDIR)/usr/bin\n")
        .run("//:x")
        .exits(1, &["nothing was installed", "`outputs`"]);
    with_makefile(r#"outputs = {"bin/*": "bin"}"#, "all:\n")
        .run("//:x")
        .exits(1, &["nothing that matches `bin/*`"]);
    with_makefile(r#"variables = {"A": "$(location :b)"}"#, "")
        .run("//:x")
        .exits(2, &["add \":b\" to `data`"]);
}

#[test]
fn take_binaries_takes_what_was_built_unless_the_project_installs() {
    let makefile = "all:\n\tmkdir -p ../build/sub; cp tool.sh ../build/app; touch a.o ../build/sub/libx.so.0\n";
    let workspace = with_makefile("take_binaries = True", makefile);
    workspace.write("src/tool.sh", "");
    workspace.chmod("src/tool.sh", 0o755);
    let files = || workspace.shell("cd hbuild-out/x; find . -type f | sort | xargs");
    workspace.build("//:x");
    assert_eq!(files(), "./usr/bin/app ./usr/lib/libx.so.0");
    workspace.write("src/Makefile", format!("{makefile}install:\n\ttouch $(DESTDIR)/own\n"));
    workspace.build("//:x");
    assert_eq!(files(), "./own");
}

#[test]
fn a_patch_makes_a_shipped_generated_file_stale() {
    let workspace = Workspace::bare().with_cuda();
    workspace.declare(
        r#"patch(name = "patched", src = ":archive", patches = ["fix.patch"])
autotools(name = "x", src = ":patched", toolchain = ":cuda", outputs = {"*.out": ""}, prefix = "/")"#,
    );
    workspace.write("src/configure", "#!/bin/sh\ndate +%N >config.log; cp Makefile.in Makefile\n");
    workspace.write(
        "src/Makefile.in",
        "all: a.out b.out\n%.out: %.in\n\tcp $< $@\nMakefile: a.in\n\tfalse\n",
    );
    for (name, content) in
        [("a.in", "old\n"), ("a.out", "old\n"), ("b.in", "source\n"), ("b.out", "shipped\n")]
    {
        workspace.write(format!("src/{name}"), content);
    }
    workspace.write("src/token", &workspace.token);
    workspace.write("fix.patch", "--- a/a.in\n+++ b/a.in\n@@ -1 +1 @@\n-old\n+new\n");
    let sum =
        workspace.shell("mkdir ../up; tar -cf ../up/a.tar src; sha256sum ../up/a.tar | cut -c -64");
    let server = Server::start(workspace.outside("up"));
    let url = server.url();
    workspace
        .declare(&format!("fetch(name = 'archive', urls = ['{url}/a.tar'], sha256 = '{sum}')"));
    workspace.build("//:x");
    assert_eq!([workspace.output("x/a.out"), workspace.output("x/b.out")], ["new\n", "shipped\n"]);
}

#[test]
fn a_libtool_project_uses_both_vendors_compilers() {
    let workspace = sources(Workspace::bare().with_shared_store());
    workspace.declare(
        r#"rocm_toolchain(name = "rocm", version = "5.7", packages = ["autoconf", "automake", "libtool"])
cuda_toolchain(name = "cuda", version = "13.0")
toolchain(name = "both", layers = [":rocm", ":cuda"], env = {"CC": "gcc"})
autotools(
    name = "lib", src = "src", toolchain = ":both", configure_args = ["--disable-static"], env = {"CFLAGS": ""},
    post_configure = "sed -i 's/ -shared / -shared -Wl,-rpath,edited-libtool /' libtool",
)"#,
    );
    workspace.write("src/autogen.sh", "#!/bin/sh\nautoreconf --install\n");
    workspace.write(
        "src/configure.ac",
        "AC_INIT([both], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT\nAC_CHECK_HEADERS([absent.h], [], [AC_MSG_WARN([no absent.h])])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    );
    workspace.write(
        "src/Makefile.am",
        "lib_LTLIBRARIES = libboth.la
libboth_la_SOURCES = host.c kernel.cu amd.hip
.cu.lo:\n\tsh device.sh $@ nvcc $(NVCC_GENCODE) -Xcompiler -fPIC $<
.hip.lo:\n\tsh device.sh $@ /opt/rocm/bin/hipcc -fPIC $<\n",
    );
    workspace.write(
        "src/device.sh",
        r#"lo=$1; shift; object=.libs/${lo%.lo}.o; mkdir -p .libs
        "$@" -c -o $object || exit
        printf '%s\n' "$(./libtool --version | sed 's/^libtool/# Generated by libtool/; q')" "pic_object='$object'" non_pic_object=none >$lo"#,
    );
    workspace.write("src/host.c", "int host(void) { return 1; }\n");
    let kernel = format!("__global__ void amd(double *p) {{ *p = {}.0; }}", workspace.token);
    workspace.write("src/amd.hip", format!("#include <hip/hip_runtime.h>\n{kernel}\n"));
    workspace.build("lock");

    let first = workspace.build("//:lib --gfx gfx90a --sm 80");
    assert_eq!((unsplit(&first), first.labels("failed")), (vec![], vec![]));
    assert!(first.stderr.contains("warning: //:lib: configure: no absent.h"), "{}", first.stderr);
    let more = workspace.build("//:lib --gfx gfx90a,gfx1030 --sm 80,90");
    let steps = ["gfx90a", "gfx1030", "sm_80", "sm_90"].map(|gpu| device_steps(&more, gpu));
    assert_eq!(steps, [[0, 1], [1, 0], [0, 2], [2, 0]]);
    for text in
        ["amdhsa--gfx90a", "amdhsa--gfx1030", "-arch sm_80", "-arch sm_90", "edited-libtool"]
    {
        workspace.shell(&format!("grep -aq -e '{text}' hbuild-out/lib/usr/lib/libboth.so"));
    }
}
