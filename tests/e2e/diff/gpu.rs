//! The way from a package down to a kernel.

use serde_json::json;

use super::samples::{MARK, NVCC, ROCM_5, ROCM_7, Samples, folder};
use super::{differs, json};
use crate::harness::Workspace;

const BOTH: &str = "gfx1030 gfx90a:xnack-";
const KERNEL: &str = "kernel void one::marked<int>(int*)";

/// Expects these names of targets in `file`, and returns their sizes.
#[track_caller]
fn holds(workspace: &Workspace, file: &str, names: &str) -> Vec<u64> {
    let found = json(workspace, &format!("inspect {file}"), 0);
    let targets = found["targets"].as_array().unwrap().iter();
    let found: Vec<_> = targets.clone().map(|target| target["name"].as_str().unwrap()).collect();
    assert_eq!(found.join(" "), names, "{file}");
    targets.map(|target| target["code_size"].as_u64().unwrap()).collect()
}

fn finds_hip_targets(samples: &Samples) -> Workspace {
    let workspace = folder(samples);
    let (one, two) = (holds(&workspace, "one.o", BOTH), holds(&workspace, "two.o", "gfx1030"));
    for linked in ["lib.so", "lib.a"] {
        assert_eq!(holds(&workspace, linked, BOTH), [one[0] + two[0], one[1]]);
    }
    holds(&workspace, "rdc.o", BOTH);
    holds(&workspace, "bundle.hipfb", BOTH);
    let size = samples["code.hsaco"].len() as u64;
    assert_eq!(holds(&workspace, "code.hsaco", "gfx90a:xnack-"), [size]);
    workspace
}

#[test]
fn inspect_reads_all_that_rocm_5_writes() {
    finds_hip_targets(&ROCM_5);
}

#[test]
fn inspect_reads_all_that_rocm_7_writes() {
    let workspace = finds_hip_targets(&ROCM_7);
    assert!(ROCM_7["compressed.so"].windows(4).any(|bytes| bytes == b"CCOB"));
    for file in ["compressed.o", "compressed.so", "compressed-rdc.o", "new-driver.o"] {
        holds(&workspace, file, BOTH);
    }
}

#[test]
fn inspect_reads_all_that_nvcc_writes() {
    let workspace = folder(&NVCC);
    let sizes = holds(&workspace, "plain.fatbin", "compute_80 sm_80");
    for file in ["lz4.fatbin", "zstd.o"] {
        assert_eq!(holds(&workspace, file, "compute_80 sm_80")[1], sizes[1], "{file}");
    }
    holds(&workspace, "rdc.o", "compute_80 sm_80");
    assert_eq!(holds(&workspace, "code.cubin", "sm_90a"), [NVCC["code.cubin"].len() as u64]);
    holds(&workspace, "specific.fatbin", "sm_90a");
}

#[test]
fn inspect_looks_through_packages_and_names_what_it_cannot_read() {
    let workspace = folder(&ROCM_5);
    workspace.write("cut.so", &ROCM_5["lib.so"][..9000]);
    workspace.shell(
        "echo 2.0 >debian-binary; tar -czf data.tar.gz lib.so lib.a debian-binary
        ar rc p.deb debian-binary data.tar.gz; tar -cf bad.tar cut.so one.o
        head -c 500 data.tar.gz >cut.tar.gz; head -c 3000 bad.tar >cut.tar",
    );
    let text = workspace.build("inspect p.deb").stdout;
    assert!(text.starts_with("data.tar.gz > lib.so\n  gfx1030 "), "{text}");
    assert!(text.contains("Total of 2 files") && text.contains("4 code objects"), "{text}");
    assert_eq!(workspace.build("inspect debian-binary").stdout, "No GPU code.\n");
    for file in ["cut.so", "cut.tar.gz", "cut.tar"] {
        workspace.run(&format!("inspect {file}")).exits(2, &[file, "truncated"]);
    }
    let run = workspace.run("inspect bad.tar").exits(2, &["cut.so: truncated"]);
    assert!(run.stdout.starts_with("one.o\n"), "{}", run.stdout);
}

#[test]
fn one_flipped_byte_names_file_target_and_kernel() {
    for samples in [&*ROCM_5, &*ROCM_7] {
        let workspace = super::anywhere();
        let mut library = samples["lib.so"].clone();
        workspace.write("a/lib/lib.so", &library);
        // A bundle lists its targets by name, so the first mark is gfx1030's.
        let at = library.windows(4).position(|bytes| bytes == MARK).unwrap();
        library[at] ^= 1;
        workspace.write("b/lib/lib.so", library);
        workspace.shell("for x in a b; do tar -C $x --mtime=@0 --zstd -cf $x.tar.zst lib; done");
        let way = "lib/lib.so > section .hip_fatbin > bundle 1 > target gfx1030 > section .text";
        differs(
            &workspace,
            "a.tar.zst b.tar.zst",
            &[&format!("{way} > {KERNEL}\n  1 byte differs")],
        );
        let found = json(&workspace, "diff a b", 1);
        assert_eq!((&found["same"], &found["complete"]), (&json!(false), &json!(true)));
        let [finding] = &found["findings"].as_array().unwrap()[..] else { panic!("{found}") };
        assert_eq!(finding["location"][3], json!({"kind": "target", "name": "gfx1030"}));
    }
}

#[test]
fn compressed_code_is_compared_down_to_the_kernel() {
    let workspace = folder(&ROCM_7);
    let text = differs(&workspace, "compressed.o changed.o", &["[compilation unit id]"]);
    for target in BOTH.split(' ') {
        assert!(text.contains(&format!("target {target} > section .text > {KERNEL}\n")), "{text}");
    }
    assert!(!text.contains("kernel one::plain"), "{text}");

    let workspace = folder(&NVCC);
    let in_ptx = format!("target compute_80 > {KERNEL}\n");
    let in_cubin = format!("target sm_80 > section .text._ZN3one6markedIiEEvPT_ > {KERNEL}\n");
    differs(&workspace, "lz4.fatbin changed.fatbin", &[&in_ptx, &in_cubin]);
    differs(
        &workspace,
        "lz4.fatbin plain.fatbin",
        &["target sm_80\n  the same content is compressed"],
    );
}

#[test]
fn a_missing_target_and_another_link_order_are_named() {
    let workspace = folder(&ROCM_5);
    differs(&workspace, "one.o two.o", &["target gfx90a:xnack-\n  only in A"]);
    differs(&workspace, "lib.so swapped.so", &["bundles are in another order", "[build id]"]);
}
