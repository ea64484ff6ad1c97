//! A command cannot tell translation from namespaces. The kernel's own answers are the reference.

use std::fs;

use hbuild_sandbox::{Error, Mechanism, Spec};

use crate::fixture::{Root, printed, run};

/// Gives what `script` printed in a root that `prepare` has filled, which must be the same in both.
fn same(prepare: impl Fn(&Root), script: &str) -> String {
    let [real, translated] = [Mechanism::Namespaces, Mechanism::Translation].map(|mechanism| {
        let root = Root::new(mechanism);
        prepare(&root);
        let output = printed(&root.shell(script));
        assert_eq!(fs::read_dir(root.path("scratch")).unwrap().count(), 0);
        output
    });
    let pairs = real.lines().zip(translated.lines());
    let differences: Vec<_> =
        pairs.filter(|(real, translated)| real != translated).take(20).collect();
    assert!(differences.is_empty(), "{differences:#?}");
    assert_eq!(real, translated);
    real
}

/// `HBUILD_FUZZ_RUNS` sets the number of seeds.
#[test]
fn random_calls_on_paths_get_the_kernels_answers() {
    let prepare = |root: &Root| {
        root.compile("paths", "paths", "");
        root.prepare(
            "mkdir -p layer/data/a/a layer/data/b/a upper/data/a/b upper/data/d
            echo lower | tee layer/data/a/c layer/data/a/b layer/data/d > layer/data/a/d
            echo upper one | tee upper/data/a/c > upper/data/b
            ln -s /work/a layer/data/c; ln -s ../a upper/data/d/a; ln -s b upper/data/d/b",
        );
    };
    for seed in 0..std::env::var("HBUILD_FUZZ_RUNS").map_or(4, |runs| runs.parse().unwrap()) {
        let output = same(prepare, &format!("paths {seed}"));
        assert!(output.contains("\n1499: ") && output.matches(": ok").count() > 100, "{output}");
    }
}

#[test]
fn programs_users_descriptors_sockets_and_signals_work_as_in_namespaces() {
    let prepare = |root: &Root| {
        root.compile("calls", "calls", "");
        root.compile("calls", "fixed", "-no-pie");
        root.compile("calls", "static", "-static");
        root.prepare(
            r"mkdir layer/data layer/many upper/many; cd layer/bin
            printf '#! /bin/calls  one  argument \n' > script; printf '#!/bin/script' > outer
            printf '#!/bin/absent\n' > orphan; echo echo > text; chmod +x script outer orphan text
            cp calls plain; chmod -x plain
            cd ../many; seq 1000 | xargs touch; cd ../../upper/many; seq 500 2000 | xargs touch",
        );
    };
    let output = same(prepare, "calls");
    for line in [
        "[/bin/calls][one  argument][/bin/script][/bin/outer][a b][] is /bin/calls",
        "[from a thread][x]",
        "1000 1000 1000 1000 1000 on hbuild (none)",
        "4004 entries",
        "word, then 0",
        "the end",
    ] {
        assert!(output.contains(line), "{line} in:\n{output}");
    }
}

/// A failed call could send a configure script down another path than it takes in namespaces.
#[test]
fn what_cannot_be_translated_stops_a_command_whose_result_would_be_cached() {
    let root = Root::new(Mechanism::Translation);
    let mut header = b"\x7fELF\x01".to_vec();
    header.resize(52, 0);
    header[18] = if cfg!(target_arch = "x86_64") { 3 } else { 40 };
    fs::write(root.path("work/old"), header).unwrap();
    root.prepare("chmod +x work/old");
    let script = "./old || echo went on";
    let stopped = run(&Spec { trace: true, ..root.shell(script) }, &mut Vec::new());
    assert!(matches!(stopped, Err(Error::NeedsNamespaces("run a 32-bit program"))), "{stopped:?}");
    assert!(printed(&root.shell(script)).ends_with("not permitted\nwent on\n"));
}
