//! Split output equals the stock compiler's, byte for byte. `--no-offload` runs the stock compiler.

use std::fs;

use super::{KERNEL, on_both_versions, scripted, unsplit};
use crate::harness::{Run, Workspace};

on_both_versions!(
    whole_programs_match,
    relocatable_code_matches,
    side_files_and_verbose_messages_match,
    each_source_gets_its_own_id
);

pub const TARGETS: &str = "--offload-arch=gfx90a:xnack+ --offload-arch=gfx1030";

pub fn with_sources(version: &str, script: &str) -> Workspace {
    let workspace = scripted(version, script);
    let header = "#include <hip/hip_runtime.h>\n#include \"token.h\"\n";
    let main = "static __device__ int count;
        __device__ int twice(int);
        __global__ void kernel(int *p) { *p = twice(++count) + token[*p]; }
        int main(int argc, char **) { if (argc > 1) kernel<<<1, 1>>>(nullptr); }";
    let twice =
        "static __device__ int count; __device__ int twice(int x) { return 2 * x + ++count; }
        __global__ void other(int *p) { *p = twice(token[*p]); }";
    workspace.write("src/main.hip", format!("{header}{main}\n"));
    workspace.write("src/twice.hip", format!("{header}{twice}\n"));
    workspace
}

#[track_caller]
pub fn build_both_ways(workspace: &Workspace) -> Run {
    let files = || {
        let entries = fs::read_dir(workspace.path("hbuild-out/x")).unwrap().map(Result::unwrap);
        let mut files: Vec<_> =
            entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect();
        files.sort();
        files
    };
    let stock = workspace.build("//:x --no-offload");
    assert_eq!((stock.ran("genrule"), stock.ran("device-compile")), (1, 0));
    let expected = files();
    let split = workspace.build("//:x");
    for (ours, theirs) in files().iter().zip(&expected) {
        assert!(ours == theirs, "{:?} differs from the stock compiler's {:?}", ours.0, theirs.0);
    }
    assert_eq!(split.digest("//:x"), stock.digest("//:x"));
    assert!(!split.stderr.contains("could not be split"), "{}", split.stderr);
    assert_eq!(unsplit(&split), [""; 0]);
    split
}

fn whole_programs_match(version: &str) {
    let newer =
        if version == "7.2" { "--offload-compress --offload-arch=gfx11-generic" } else { "" };
    let script = format!(
        "hipcc {TARGETS} -cuid=a -g -c $S/twice.hip -o 'with space.o' -MD -MF twice.d
        printf '%s\\n' -DTEXT='\"a b\"' {TARGETS} {newer} > flags
        hipcc --offload-arch=gfx1030 @flags -cuid=b -shared -fPIC $S/twice.hip -o one-call.so"
    );
    let split = build_both_ways(&with_sources(version, &script));
    for kind in ["device-compile", "device-link"] {
        assert_eq!(split.count(kind, Some("gfx90a:xnack+"), "ran"), 2);
        assert_eq!(split.count(kind, Some("gfx1030"), "ran"), 2);
        assert_eq!(split.count(kind, Some("gfx11-generic"), "ran"), usize::from(version == "7.2"));
    }
    assert_eq!(split.ran("host-compile"), 2);
}

fn relocatable_code_matches(version: &str) {
    let newer = if version == "7.2" { "--offload-compress" } else { "" };
    let script = format!(
        "F='{TARGETS} -fgpu-rdc -fPIC {newer}'
        hipcc $F -cuid=a -g -c $S/main.hip -o main.o -MD
        hipcc $F -cuid=b -c $S/twice.hip -o twice.o
        ar rcsD libtwice.a twice.o
        hipcc $F -shared main.o twice.o -o objects.so
        hipcc $F main.o -L. -ltwice -o archive
        ./archive"
    );
    let split = build_both_ways(&with_sources(version, &script));
    assert_eq!(
        (split.ran("device-compile"), split.ran("host-compile"), split.ran("link")),
        (4, 2, 2)
    );
    assert_eq!(split.count("device-link", Some("gfx1030"), "ran"), 2);
}

/// Under `-fgpu-rdc` the stock compiler links no device code in a compile, and so puts the name of no
/// temporary file into the split debug information.
fn side_files_and_verbose_messages_match(version: &str) {
    let script = format!(
        "C=\"clang++ -nogpuinc -nogpulib {TARGETS} -cuid=a -c $S/k.hip\"
        $C -fgpu-rdc -g -gsplit-dwarf -o split.o; test -s split.dwo
        $C -ftime-trace -o traced.o; grep -q traceEvents traced.json; truncate -s 0 *.json
        $C -v '-DTEXT=a $b' -o verbose.o 2>said; sed -i -E 's,/tmp/[^ ]*,TEMPORARY,g' said"
    );
    let workspace = scripted(version, &script);
    workspace.write("src/k.hip", KERNEL);
    let split = build_both_ways(&workspace);
    assert_eq!((split.ran("device-compile"), split.ran("host-compile")), (6, 3));
    assert_eq!(workspace.output("x/said").matches(" -cc1 -triple ").count(), 3);
}

/// With one id, the two sources' static kernels would clash.
fn each_source_gets_its_own_id(version: &str) {
    let script = "hipcc --offload-arch=gfx90a -fgpu-rdc $S/main.hip $S/twice.hip -o program
        ./program; grep -ao '_ZL3ownv.intern.[0-9a-f]*' program | sort -u > kernels";
    let workspace = with_sources(version, script);
    for name in ["main", "twice"] {
        let file = format!("src/{name}.hip");
        let kernel =
            format!("static __global__ void own() {{}} void {name}_own() {{ own<<<1, 1>>>(); }}");
        workspace.write(&file, workspace.read(&file) + &kernel);
    }
    let split = workspace.build("//:x");
    assert_eq!((split.ran("device-compile"), unsplit(&split).len()), (2, 0));
    assert_eq!(workspace.output("x/kernels").lines().count(), 2);
}
