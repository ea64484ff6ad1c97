//! Archives, folders and images: the verdict, the causes and the limits.

use std::fs;

use super::{anywhere, differs, json};

#[test]
fn the_verdict_follows_the_bytes() {
    let workspace = anywhere();
    workspace.write("a/x", "some text\n".repeat(999));
    workspace.shell(
        "ln -s x a/link; cp -R a b; touch -d @1 b/x; tar -cf t a; cp t u
        gzip -n1 <t >1.gz; gzip -n9 <t >9.gz; xz <t >t.xz; gzip -k t; touch -d @1 u; gzip -k u
        cp t padded; head -c 512 /dev/zero >>padded; mkfifo pipe",
    );
    assert!(workspace.build("diff t u").stdout.contains("are the same"));
    assert_eq!(json(&workspace, "diff a b", 0)["same"], true);
    differs(&workspace, "1.gz 9.gz", &["compressed in another way [compression]"]);
    differs(&workspace, "t t.xz", &["[compression]"]);
    differs(&workspace, "t.gz u.gz", &["gzip header differs [time stamp]"]);
    differs(&workspace, "t padded", &["the members are the same, but not headers or padding"]);
    differs(&workspace, "a a/x", &["A: a folder"]);
    workspace.shell("tar -C a -cf a.tar x link");
    differs(&workspace, "a a.tar", &["ordering"]);
    for (change, words) in [("ln -sf y b/link", "link differs"), ("chmod +x b/x", "executable bit")]
    {
        workspace.shell(&format!("rm -r b; cp -R a b; {change}"));
        differs(&workspace, "a b", &[words]);
    }
    workspace.run("diff a missing").exits(2, &["cannot read missing"]);
    workspace.run("diff pipe t").exits(2, &["cannot read pipe"]);
}

#[test]
fn members_and_their_causes_are_named() {
    let workspace = anywhere();
    for (name, a, b) in [
        ("date", "built Jan  5 2024 10:00:00", "built Jan  5 2024 10:00:07"),
        ("flags", "-I/home/ann/src", "-I/build/src"),
        ("list", "one\ntwo\n", "two\none\n"),
        (
            "stub",
            "\0\x01tmpxft_000001a2_00000000-6_k.cpp\0",
            "\0\x01tmpxft_000004f7_00000000-6_k.cpp\0",
        ),
    ] {
        workspace.write(format!("a/{name}"), a);
        workspace.write(format!("b/{name}"), b);
    }
    workspace.shell(
        "echo >a/old; echo >b/new; chmod 600 b/date; touch -d 2001-01-01 a/*
        (cd a; set -- date flags list stub old; tar -cf ../a.tar $@; ar rcU ../a.a $@; zip -q ../a.zip $@)
        (cd b; set -- flags date list stub new; tar -cf ../b.tar $@; ar rcU ../b.a $@; zip -q ../b.zip $@)",
    );
    for format in ["tar", "a", "zip"] {
        let phrases = [
            "old\n  only in A",
            "new\n  only in B",
            "files are in another order",
            "mode differs",
            "time differs, here and in 3 other files [time stamp]",
            "at offset 0x19 [time stamp]",
            "[path]\n    A: \"-I/home/ann/src\"\n    B: \"-I/build/src\"",
            "[ordering]\n    A: \"one\"",
            "[temporary name]",
        ];
        differs(&workspace, &format!("a.{format} b.{format}"), &phrases);
    }
}

#[test]
fn layers_are_paired_through_the_manifest() {
    let workspace = anywhere();
    workspace.shell(
        r#"blob() { sum=$(sha256sum <$1 | cut -c-64); mv $1 blobs/sha256/$sum; echo "{\"digest\":\"sha256:$sum\"}"; }
        layer() { echo $2 >$1; tar --mtime=@0 -czf layer $1; rm $1; blob layer; }
        for x in a b; do (
            mkdir -p $x/blobs/sha256; cd $x; echo {} | tee oci-layout >config
            echo "{\"config\":$(blob config),\"layers\":[$(layer base same),$(layer app $x)]}" >manifest
            echo "{\"manifests\":[$(blob manifest)]}" >index.json
            tar --mtime=@0 -cf ../$x.tar .
        ) done"#,
    );
    for args in ["a b", "a.tar b.tar"] {
        let text = differs(&workspace, args, &["layer 2 > app\n  1 byte differs"]);
        assert!(!text.contains("only in") && !text.contains("layer 1"), "{text}");
    }
}

#[test]
fn malformed_members_are_compared_as_bytes_and_names_are_only_shown() {
    let workspace = anywhere();
    for side in ["a", "b"] {
        workspace.write(format!("{side}/lib.so"), format!("\x7fELF\x02\x01\x01{side}"));
        workspace.write(format!("{side}/x\x1b[2J\ny"), side);
        workspace.shell(&format!("tar -C {side} -P --transform 's,^./x,../x,' -cf {side}.tar ."));
    }
    let phrases = ["A cannot be opened: truncated", "at offset 0x7", r"../x\u{1b}[2J\ny"];
    differs(&workspace, "a.tar b.tar", &phrases);
    assert_eq!(json(&workspace, "diff a.tar b.tar", 1)["complete"], false);
    let beside =
        fs::read_dir(workspace.outside("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!beside.into_iter().any(|name| name.as_encoded_bytes().starts_with(b"x")));
}

#[test]
fn limits_cut_the_report_and_keep_the_verdict() {
    let workspace = anywhere();
    for number in 0..300 {
        workspace.write(format!("a/{number}"), "a");
        workspace.write(format!("b/{number}"), "b");
    }
    let text = differs(&workspace, "a b", &["files that differ: 200 more, not shown"]);
    assert!(text.lines().count() < 500);
    assert_eq!(json(&workspace, "diff a b --limit 300", 1)["complete"], true);

    workspace.shell("for x in a b; do cp $x/1 $x.gz; for _ in $(seq 20); do gzip -n <$x.gz >t; mv t $x.gz; done; done");
    differs(&workspace, "a.gz b.gz", &["nested more than 16 deep"]);
    workspace.run("inspect a.gz").exits(2, &["nested more than 16 deep"]);

    let verdict = hbuild_release::diff::Equality::of(&workspace.path("a"), &workspace.path("b"));
    let no_time = hbuild_release::diff::Limits { time: Default::default(), findings: 100 };
    let cut = verdict.unwrap().explain(no_time);
    assert!(!cut.is_same() && cut.is_cut() && cut.to_string().contains("time limit"), "{cut}");
}

#[test]
fn diffoscope_gets_both_paths_or_a_hint_is_given() {
    let workspace = anywhere();
    workspace.write("-a", "a");
    workspace.write("b", "b");
    let path = format!("PATH={}", workspace.path("bin").display());
    let run = || workspace.start_under(&[&path], "diff --diffoscope -- -a b", |c| c).finish();
    run().exits(1, &["diffoscope is not on PATH"]);
    workspace.symlink("bin/diffoscope", "/bin/cmp");
    let (text, root) = (run().exits(1, &[]).stdout, workspace.root.display());
    assert!(text.contains(&format!("{root}/-a {root}/b differ")), "{text}");
}
