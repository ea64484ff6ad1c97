//! Builds hold the store to its limit, with nobody running `gc`.

use super::fetch::upstream;
use super::{age, listing, mebibytes, says, three_large_targets};
use crate::harness::{Run, Workspace};

fn build_within(ws: &Workspace, size: &str, args: &str) -> Run {
    ws.start_under(&[], args, |command| command.env("HBUILD_MAX_SIZE", size)).finish().succeeds()
}

#[test]
fn a_build_that_passes_the_limit_removes_what_was_used_longest_ago() {
    let ws = three_large_targets();
    assert!(!ws.build(":a :b").stderr.contains("Trimmed"));
    let limit = mebibytes(&ws) + 2;
    ws.shell("rm -r hbuild-out");
    age(&ws, "1 hour");
    assert_eq!(ws.build(":b").ran("genrule"), 0);
    let run = build_within(&ws, &format!("{limit}M"), ":c").exits(0, &["Trimmed the store by"]);
    assert!(mebibytes(&ws) <= limit && !run.stderr.contains("warning"), "{}", run.stderr);
    says(ws.build("fsck"), &["no damage"]);
    assert_eq!(ws.build(":a :b :c").labels("ran"), ["//:a"]);
}

#[test]
fn nothing_goes_after_a_no_op_or_with_the_limit_off() {
    let ws = three_large_targets();
    ws.build(":a");
    ws.shell("rm -r hbuild-out");
    build_within(&ws, "off", ":b");
    build_within(&ws, "0", ":c");
    ws.build(":c");
    let blobs = || listing(&ws).matches("./blobs/").count();
    let before = blobs();
    build_within(&ws, "1M", ":c");
    assert_eq!(blobs(), before);
    assert!(ws.build(":a :b :c").labels("ran").is_empty());
}

#[test]
fn downloads_commits_and_the_build_itself_outlast_any_limit() {
    let ws = three_large_targets();
    let (server, sha256, commit) = upstream(&ws);
    let url = server.url();
    let repository = ws.outside("up/outer");
    ws.declare(&format!("fetch(name = 'lib', urls = ['{url}/lib.tar.gz'], sha256 = {sha256:?})"));
    ws.declare(&format!("git(name = 'code', urls = [{repository:?}], commit = {commit:?})"));
    ws.genrule("top", &[":b"], "wc -c $SRCS/large > $OUT/size");
    ws.build(":lib :code :a");
    ws.shell("rm -rf ../up hbuild-out");

    build_within(&ws, "1M", ":top").exits(0, &["Trimmed", "above its limit", "`hbuild gc`"]);
    assert!(ws.build(":top :b").labels("ran").is_empty());
    let run = ws.build(":lib :code :a --offline");
    assert_eq!(["genrule", "unpack", "fetch", "git"].map(|kind| run.ran(kind)), [1, 1, 0, 0]);
    assert_eq!(ws.output("code/sub/file"), "inner\n");

    ws.shell("rm -r hbuild-out");
    ws.build("gc --max-size 0");
    ws.run(":lib --offline").exits(3, &["offline"]);
}

#[test]
fn by_default_the_store_takes_half_of_a_small_disk() {
    let ws = three_large_targets();
    let script = r#"mkdir $HBUILD_STORE; mount -t tmpfs -o size=28m none $HBUILD_STORE
        for target in :a :b; do "$@" $target; rm -r hbuild-out; done
        "$@" info > shown; exec "$@" :c"#;
    let wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script, "sh"];
    ws.start_under(&wrapper, "", |command| command).finish().exits(0, &["Trimmed the store by"]);
    assert_eq!(ws.shell("grep max-size shown | tr -s ' '"), "max-size 14.0 MiB default");
}
