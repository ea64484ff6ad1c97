//! What an earlier build left in a local source is made again, and what an archive ships is not.

use crate::harness::{Server, Workspace};

/// Each product is made of `in.txt`, by another kind of rule.
const MAKEFILE: &str = r#".SILENT:
VPATH = far
all: plain no-inputs with\ space twice found.out header.out included.out newer libx.a folder Makefile
	echo $(firstword $(MAKEFILE_LIST)) >first
	mkdir once && $(MAKE) -Csub
plain: OWN = variable
plain: in.txt ; cat $^ >$@
no-inputs: ; cp in.txt $@
with\ space: in.txt ; cp $< "$@"
twice:: in.txt ; cp $< $@
%.out: %.in ; cp $< $@
newer: in.txt ; cp $? $@
libx.a: in.txt ; ar rc $@ $^
folder: ; mkdir folder
made.h: in.txt ; cp $< $@
header.out: ; cp made.h $@
include header.d rules.mk
header.d: ; echo 'header.out header.d: made.h' >$@
rules.mk: ; echo 'included.out: in.txt ; cp $$< $$@' >$@
Makefile: Makefile.in ; false
Makefile.in: Makefile.am ; false
"#;

const STALE: &str =
    "plain,no-inputs,with space,twice,far/found.out,made.h,header.out,included.out,newer,sub/deep";

/// A project in which `a.out` is older than `a.in`.
fn write_used_project(ws: &Workspace, folder: &str) {
    let makefile = "a.out: a.in\n\tcp $< $@\n";
    for (name, text) in [("Makefile", makefile), ("a.in", "new"), ("a.out", "old")] {
        ws.write(format!("{folder}/{name}"), text);
    }
    ws.write(format!("{folder}/token"), &ws.token);
}

#[test]
fn every_kind_of_rule_runs_again_but_those_that_make_the_makefile() {
    let ws = Workspace::bare().with_cuda();
    ws.declare(
        r#"make(name = "x", src = "src", toolchain = ":cuda", outputs = {"*": ""}, prefix = "/",
            variables = {"TEXT": "two\nlines"})"#,
    );
    ws.write("src/Makefile", MAKEFILE);
    ws.write("src/sub/Makefile", "deep: ../in.txt\n\tcp $< $@\n");
    ws.write("src/header.d", "header.out header.d: made.h\n");
    for source in ["in.txt", "far/found.in", "Makefile.in", "Makefile.am", "folder/kept"] {
        ws.write(format!("src/{source}"), &ws.token);
    }
    STALE.split(',').for_each(|product| ws.write(format!("src/{product}"), "old"));
    ws.shell("cd src; ar rc libx.a plain");

    ws.build(":x");
    for product in STALE.split(',').map(|product| product.trim_start_matches("far/")) {
        assert_eq!(ws.output(&format!("x/{product}")), ws.token, "{product}");
    }
    assert_eq!(ws.shell("ar t hbuild-out/x/libx.a"), "in.txt");
    assert_eq!(ws.output("x/first"), "Makefile\n");
}

#[test]
fn a_source_is_local_unless_it_is_pinned() {
    let ws = Workspace::bare().with_cuda();
    write_used_project(&ws, "src");
    ws.write("src/configure", "#!/bin/sh\n");
    ws.write("fix.patch", "--- /dev/null\n+++ b/added\n@@ -0,0 +1 @@\n+added\n");
    let sum = ws.shell("mkdir ../up; tar -cf ../up/a.tar src; sha256sum ../up/a.tar | cut -c -64");
    let server = Server::start(ws.outside("up"));
    ws.declare(&format!(
        r#"A = {{"toolchain": ":cuda", "outputs": {{"a.out": ""}}, "prefix": "/"}}
fetch(name = "archive", urls = ["{}/a.tar"], sha256 = "{sum}")
patch(name = "patched-archive", src = ":archive", patches = ["fix.patch"])
folder(name = "part", path = "src", exclude = ["configure"])
patch(name = "patched-folder", src = ":part", patches = ["fix.patch"])
make(name = "pinned", src = ":patched-archive", **A)
make(name = "patched", src = ":patched-folder", **A)
make(name = "kept", src = "src", prebuilt = ["*.out"], **A)
autotools(name = "configured", src = "src", **A)
genrule(name = "copied", srcs = ["src"], toolchain = ":cuda", cmd = "cp -r $1/. $OUT; cd $OUT; touch a.out; make")"#,
        server.url()
    ));
    ws.build(":pinned :patched :kept :configured :copied");
    let made = |name: &str| ws.output(&format!("{name}/a.out"));
    assert_eq!(["pinned", "kept"].map(made), ["old"; 2]);
    assert_eq!(["patched", "configured", "copied"].map(made), ["new"; 3]);
    ws.build(":pinned --override-source //:archive=src");
    assert_eq!(made("pinned"), "new");
}

#[test]
fn a_product_that_cannot_be_made_again_is_named() {
    let ws = Workspace::bare().with_cuda();
    write_used_project(&ws, "src");
    ws.declare(
        r#"make(name = "read-only", src = "other", data = ["src"], toolchain = ":cuda",
            variables = {"THERE": "$(location src)"})"#,
    );
    ws.write("other/Makefile", "all:\n\t$(MAKE) -C $(THERE)\n");
    ws.run(":read-only").exits(1, &["remaking a.out", "`prebuilt`"]);
}

#[test]
fn cmake_installs_the_last_of_two_files_with_one_name() {
    let ws = Workspace::bare().with_cuda();
    ws.declare(r#"cmake(name = "x", src = "src", toolchain = ":cuda")"#);
    ws.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(x NONE)
        install(FILES generic/config.h DESTINATION include)
        install(FILES amd/config.h DESTINATION include)\n",
    );
    ws.write("src/generic/config.h", "generic");
    ws.write("src/amd/config.h", &ws.token);
    ws.build(":x");
    assert_eq!(ws.output("x/usr/include/config.h"), ws.token);
}

#[test]
fn a_link_that_the_build_makes_to_a_source_is_no_product() {
    let ws = Workspace::bare().with_cuda();
    ws.declare(r#"make(name = "x", src = "src", toolchain = ":cuda")"#);
    ws.write("src/page", &ws.token);
    ws.write("src/Makefile", "alias:\n\tln -s page $@\ninstall: alias\n\tcp alias $(DESTDIR)\n");
    ws.build(":x");
    assert_eq!(ws.output("x/alias"), ws.token);
}
