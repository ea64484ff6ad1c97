//! A build starts where the last one of its command ended, and still sees every change.

use std::fs;
use std::time::Duration;

use crate::harness::{Run, Workspace};

/// `//:top` joins `//:a` and `//:b`, which each copy a source.
fn built() -> Workspace {
    let ws = Workspace::new();
    ws.declare("print('reading')");
    for name in ["a", "b"] {
        ws.write(format!("{name}.txt"), name);
        ws.genrule(name, &[&format!("{name}.txt")], "cat $SRCS > $OUT/text; echo copied");
    }
    ws.genrule("top", &[":a", ":b"], "for d in $SRCS; do cat $d/text; done > $OUT/text");
    ws.build(":all");
    ws
}

/// Without results in the index, only the analysis cache can make a hit.
fn empty_the_index(ws: &Workspace) {
    ws.shell(&format!("rm '{}'/v1/index.sqlite*", ws.store.display()));
}

fn genrules(run: &Run) -> [usize; 2] {
    ["ran", "cached"].map(|status| run.count("genrule", None, status))
}

#[test]
fn only_what_rests_on_an_edit_is_looked_up() {
    let ws = built();
    empty_the_index(&ws);
    let idle = ws.run(":all").exits(0, &["reading"]);
    assert_eq!((genrules(&idle), idle.stdout.lines().count()), ([0, 3], 3));
    assert!(ws.build("log :a").stdout.contains("copied"));

    // An editor that saves by renaming, and leaves a file of its own.
    ws.shell("printf B > b.new; mv b.new b.txt; touch .b.txt.swp");
    assert_eq!(ws.build(":all").labels("ran"), ["//:b", "//:top"]);
    assert_eq!(ws.output("top/text"), "aB");
    assert!(ws.build("why :top").stdout.contains("b.txt"));

    ws.write("hbuild-out/a/text", "spoilt");
    fs::remove_dir_all(ws.path("hbuild-out/top")).unwrap();
    assert_eq!(genrules(&ws.build(":all")), [0, 3]);
    assert_eq!([ws.output("a/text"), ws.output("top/text")], ["a", "aB"]);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_once_stamps_are_trusted() {
    let ws = built();
    ws.write("tree/deep/c.txt", "c");
    ws.genrule("c", &["tree"], "cat $SRCS/deep/* > $OUT/text");
    std::thread::sleep(Duration::from_millis(2100));
    ws.build(":all");
    ws.shell(
        "for f in a.txt tree/deep/c.txt; do touch -r $f ../time; printf X > $f; touch -r ../time $f; done",
    );
    ws.build(":all");
    assert_eq!([ws.output("top/text"), ws.output("c/text")], ["Xb", "X"]);
}

#[test]
fn every_answer_that_analysis_had_is_checked() {
    let ws = Workspace::new();
    let rule = "load('//:word.star', 'WORD')
genrule(name = 'x', toolchain = '//tools:sh', srcs = glob(['*.txt']) + ['named'],
        cmd = 'echo %s %s $SRCS > $OUT/x' % (WORD, options.get('n', '0')))";
    ws.write("lib/BUILD", rule);
    ws.write("word.star", "WORD = 'one'");
    ws.write("lib/named", "");
    let after = |edit: &str, flags: &str| {
        ws.build("//lib/...");
        ws.shell(edit);
        ws.run(&format!("//lib/... {flags}"))
    };
    let says = |run: Run| (run.succeeds(), ws.output("lib/x/x")).1;
    assert!(says(after("sed -i s/one/two/ word.star", "")).starts_with("two 0"));
    assert!(says(after("", "-D n=1")).starts_with("two 1"));
    assert!(says(after("touch lib/new.txt", "")).contains("new.txt"));
    let package = "mkdir lib/sub; cp lib/BUILD lib/named lib/sub";
    assert_eq!(after(package, "").succeeds().report().outputs.len(), 2);
    assert_eq!(after("touch lib/sub/hbuild.toml", "").succeeds().report().outputs.len(), 1);
    after("echo nonsense > hbuild.lock", "").exits(2, &["hbuild.lock"]);
    ws.shell("rm hbuild.lock");
    after("rm lib/named", "").exits(2, &["there is no file or folder `lib/named`"]);
}

#[test]
fn edits_and_their_undoing_are_seen_in_a_large_graph() {
    let ws = built();
    let names: Vec<_> = (0..600).map(|number| format!("many/{number}")).collect();
    for name in &names {
        ws.write(name, "x");
    }
    ws.genrule("wide", &names.iter().map(String::as_str).collect::<Vec<_>>(), ":");
    ws.build(":all");
    for (name, text, joined, ran) in
        [("a", "A", "Ab", 2), ("b", "B", "AB", 2), ("a", "a", "aB", 1), ("b", "b", "ab", 0)]
    {
        ws.write(format!("{name}.txt"), text);
        assert_eq!(genrules(&ws.build(":all")), [ran, 4 - ran]);
        assert_eq!([ws.output(&format!("{name}/text")), ws.output("top/text")], [text, joined]);
    }
}

/// So many sources of one folder are checked by listing it.
#[test]
fn one_of_many_named_sources_is_missed_when_it_goes() {
    let ws = Workspace::new();
    let names: Vec<_> = (10..50).map(|number| format!("many/{number}")).collect();
    for name in &names {
        ws.write(name, "x");
    }
    let srcs: Vec<_> = names.iter().map(String::as_str).collect();
    ws.genrule("all-of-them", &srcs, "find $SRCS -type f | grep /30 > $OUT/found");
    ws.build(":all");
    ws.shell("rm many/30; mkdir many/30; touch many/30/inner");
    ws.build(":all");
    assert!(ws.output("all-of-them/found").contains("30/inner"));
    ws.shell("rm many/40");
    ws.run(":all").exits(2, &["there is no file or folder `many/40`"]);
}

#[test]
fn a_damaged_entry_is_passed_over_and_gc_and_fsck_clear_all() {
    let flip = |ws: &Workspace| {
        let entry = fs::read_dir(ws.store.join("v1/memos.1")).unwrap().next().unwrap().unwrap();
        let mut data = fs::read(entry.path()).unwrap();
        *data.last_mut().unwrap() ^= 1;
        fs::write(entry.path(), data).unwrap();
    };
    let harms: [&dyn Fn(&Workspace); 3] =
        [&flip, &|ws| drop(ws.build("gc")), &|ws| drop(ws.build("fsck"))];
    let ws = built();
    for harm in harms {
        harm(&ws);
        empty_the_index(&ws);
        assert_eq!(genrules(&ws.build(":all")), [3, 0]);
    }
}

#[test]
fn an_entry_does_not_outlast_a_result_that_is_replaced() {
    let ws = Workspace::new();
    ws.genrule("dice", &[], "head -c 16 /dev/urandom | md5sum > $OUT/text");
    ws.build(":dice");
    let first = ws.output("dice/text");
    // The sample is random, so it must be large enough to hold the toolchain too.
    ws.run("verify --sample 9 :dice").exits(1, &[]);
    assert_eq!(genrules(&ws.build(":dice")), [0, 1]);
    assert_ne!(ws.output("dice/text"), first);
}

#[test]
fn a_lost_file_of_a_remembered_result_is_made_again() {
    let ws = built();
    // No source has this text, so reading the sources again does not bring it back.
    ws.genrule("c", &[], "echo $((6 * 7)) > $OUT/text");
    ws.genrule("last", &[":b", ":c"], "for d in $SRCS; do cat $d/text; done > $OUT/text");
    ws.build(":all");
    ws.shell(&format!("rm $(grep -rlx 42 '{}'/v1/blobs)", ws.store.display()));
    ws.write("b.txt", "B");
    assert_eq!(ws.build(":all").labels("ran"), ["//:b", "//:c", "//:last", "//:top"]);
    assert_eq!(ws.output("last/text"), "B42\n");
}
