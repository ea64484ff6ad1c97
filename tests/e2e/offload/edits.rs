//! After any sequence of edits, an incremental build equals a clean one, with the real compilers.
//!
//! The clean build runs the stock compilers under `--no-offload`, so it shares no cached step with
//! the incremental one. Set `HBUILD_TEST_SEED` to try other sequences.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{scripted, set_script};
use crate::harness::Workspace;

const HEADERS: [&str; 6] =
    ["first/a.h", "second/a.h", "first/b.h", "generated/b.h", "generated/c.h", "second/c.h"];
const FLAGS: [&str; 4] = ["-O1", "-O2 -g", "-O1 -DEXTRA=7", "-O1 -fgpu-rdc"];
const TARGETS: [&str; 3] = ["gfx90a", "gfx1030", "gfx90a,gfx1030"];

#[derive(Clone, Debug)]
enum Edit {
    Write(&'static str, u8),
    Remove(&'static str),
    Source(&'static str, u8),
    Flags(&'static str),
    Targets(&'static str),
}

fn edit() -> impl Strategy<Value = Edit> {
    use prop::sample::select;
    prop_oneof![
        4 => (select(&HEADERS[..]), 0..3u8).prop_map(|(file, value)| Edit::Write(file, value)),
        2 => select(&HEADERS[..]).prop_map(Edit::Remove),
        2 => (select(&["kernel.hip", "host.c"][..]), 0..3u8).prop_map(|(file, value)| Edit::Source(file, value)),
        1 => select(&FLAGS[..]).prop_map(Edit::Flags),
        1 => select(&TARGETS[..]).prop_map(Edit::Targets),
    ]
}

/// Which headers a source looks for depends on its version and on the pass.
fn write_source(workspace: &Workspace, file: &str, version: u8) {
    let optional =
        |name| format!("#if __has_include(<{name}.h>)\n+\n#include <{name}.h>\n#endif\n");
    let [a, b, c] = ["a", "b", "c"].map(optional);
    let device = if file.ends_with(".hip") { "__attribute__((host, device, used))" } else { "" };
    let text = format!(
        "#include \"token.h\"\n{device} int {}(int i) {{ return token[i] + {version}\n{a}\
         #if defined __gfx1030__ || {version} == 1\n{b}#elif !defined __HIP_DEVICE_COMPILE__\n{c}#endif\n\
         #ifdef EXTRA\n+ EXTRA\n#endif\n; }}\n",
        &file[..4]
    );
    workspace.write(format!("src/{file}"), text);
}

fn check(edits: &[Edit]) {
    let workspace = scripted("7.2", "");
    workspace.write("src/generated/keep", "");
    ["kernel.hip", "host.c"].iter().for_each(|file| write_source(&workspace, file, 0));
    let (mut flags, mut targets) = (FLAGS[0], TARGETS[2]);
    for edit in edits {
        match *edit {
            Edit::Write(file, value) => {
                workspace.write(format!("src/{file}"), format!("{value}\n"))
            }
            Edit::Remove(file) => _ = std::fs::remove_file(workspace.path("src").join(file)),
            Edit::Source(file, version) => write_source(&workspace, file, version),
            Edit::Flags(new) => flags = new,
            Edit::Targets(new) => targets = new,
        }
        // `-nogpuinc` keeps each compile to a fraction of a second.
        let script = format!(
            "cp -r $S/generated .; I=\"-I$S/first -Igenerated -I$S/second -fPIC\"
            HIP='/opt/rocm/llvm/bin/clang++ --offload-arch={targets} {flags} -nogpulib'
            $HIP $I -nogpuinc -cuid=k -c $S/kernel.hip; gcc $I {} -c $S/host.c
            $HIP --hip-link -shared kernel.o host.o -o both.so",
            flags.replace("-fgpu-rdc", "")
        );
        set_script(&workspace, "7.2", &script);
        let (incremental, clean) = (workspace.build("//:x"), workspace.build("//:x --no-offload"));
        assert_eq!(incremental.digest("//:x"), clean.digest("//:x"), "after {edit:?}");
    }
}

#[test]
fn an_incremental_build_equals_a_clean_one() {
    let seed = std::env::var("HBUILD_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let config = Config {
        cases: 2,
        max_shrink_iters: 8,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let sequences = prop::collection::vec(edit(), 14);
    TestRunner::new(config)
        .run(&sequences, |edits| {
            check(&edits);
            Ok(())
        })
        .unwrap();
}
