//! Layers made into a root.

use hbuild_core::ErrorKind::Input;
use hbuild_toolchains::toolchain;

use crate::bench::{Bench, fails};

#[test]
fn links_become_relative_to_where_they_end_up() {
    let bench = Bench::new();
    let base = bench.tree(&["lib -> /usr/lib", "usr/bin/cc=C", "etc/passwd=mine", "top -> /"]);
    let extra = bench.tree(&["lib/x/cc -> /usr/bin/cc", "lib/x/odd -> /../lib/../bin/cc"]);
    let root = bench.run(toolchain(Vec::new()), &[base.clone(), extra.clone()]).unwrap();
    let expected = [
        "etc/group=builder:x:1000:\n",
        "etc/hosts=127.0.0.1 localhost hbuild\n::1 localhost\n",
        "etc/passwd=mine",
        "lib -> usr/lib",
        "top -> .",
        "usr/bin/cc=C",
        "usr/lib/x/cc -> ../../bin/cc",
        "usr/lib/x/odd -> ../../../lib/../bin/cc",
    ];
    assert_eq!(bench.list(&root), expected);
    assert_eq!(bench.resolve(&root, "/lib/x/odd").unwrap(), "/usr/bin/cc");
    assert_eq!(bench.run(toolchain(Vec::new()), &[extra, base]).unwrap(), root);
}

#[test]
fn layers_must_be_folders_that_agree() {
    let bench = Bench::new();
    fails(
        bench.run(toolchain(Vec::new()), &[bench.file("x")]),
        Input,
        &["layer 1", "not a folder"],
    );
    fails(
        bench.run(toolchain(Vec::new()), &[bench.tree(&["a=1"]), bench.tree(&["a=2"])]),
        Input,
        &["layer 2", "`/a`"],
    );
}
