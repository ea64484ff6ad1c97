//! What a healthy cache gives a runner, and what a runner gives it.

use super::{Cache, Fleet, HIT, UNIQUE, check_noise, declare_noise, genrules};
use crate::harness::{Server, Workspace};

#[test]
fn a_full_hit_downloads_the_output_and_no_intermediate() {
    let fleet = Fleet::new();
    declare_noise(&fleet.ws, "big", 4 << 20);
    fleet.ws.genrule("top", &[":big"], "head -c 1000000 $SRCS/noise > $OUT/part");
    let first = fleet.build("a", ":top").exits(0, &[" uploaded"]);
    assert!(first.report().bytes_uploaded > 5_000_000);

    let second = fleet.build("b", ":top").exits(0, &["from the remote cache", " downloaded"]);
    assert_eq!((second.count("genrule", None, HIT), second.labels("ran")), (2, vec![]));
    assert_eq!(second.digest("//:top"), first.digest("//:top"));
    assert_eq!(fleet.ws.path("hbuild-out/top/part").metadata().unwrap().len(), 1_000_000);
    assert!((1_000_000..1_200_000).contains(&second.report().bytes_downloaded));
    assert_eq!(second.report().bytes_uploaded, 0);

    let again = fleet.build("b", ":top");
    assert_eq!((again.labels("ran"), again.report().bytes_uploaded), (vec![], 0));
    assert!(again.report().bytes_downloaded < 10_000);

    assert_eq!(fleet.build("b", ":big").ran("genrule"), 0);
    check_noise(&fleet.ws, "big");
}

#[test]
fn a_hit_whose_files_were_never_downloaded_is_rebuilt_without_the_cache() {
    let fleet = Fleet::new();
    declare_noise(&fleet.ws, "big", 1 << 20);
    fleet.ws.genrule("top", &[":big"], "wc -c < $SRCS/noise > $OUT/size");
    fleet.build("a", ":top");
    fleet.build("b", ":top");
    assert_eq!(fleet.build("b", ":top --offline").ran("genrule"), 0);
    assert_eq!(fleet.build("b", ":big --offline").ran("genrule"), 1);
    check_noise(&fleet.ws, "big");
}

#[test]
fn a_hit_keeps_unusual_modes() {
    let fleet = Fleet::new();
    crate::modes::declare_installer(&fleet.ws);
    fleet.build("a", ":g");
    crate::modes::assert_packed_modes(&fleet.ws, |label| {
        assert_eq!(fleet.build("b", label).count("genrule", None, HIT), 1);
    });
}

#[test]
fn a_hit_keeps_modes_links_empty_folders_and_odd_names() {
    let fleet = Fleet::new();
    let script = "cd $OUT; mkdir -p empty d/d; echo x > d/d/run; chmod +x d/d/run; : > nothing
        ln -s d/d/run link; ln -s /opt/rocm absolute; echo y > 'é b'; echo z > $(echo -e '\\xff')";
    fleet.ws.genrule("x", &[], script);
    let first = fleet.build("a", ":x");
    fleet.ws.shell("mv hbuild-out/x ../built");
    let second = fleet.build("b", ":x");
    assert_eq!((second.ran("genrule"), second.digest("//:x")), (0, first.digest("//:x")));
    fleet.ws.shell("diff -r --no-dereference ../built hbuild-out/x; test -x hbuild-out/x/link");
}

#[test]
fn a_fetched_source_comes_from_the_cache_when_its_mirror_has_lost_it() {
    let fleet = Fleet::new();
    let ws = &fleet.ws;
    ws.write(ws.outside("lib/main.c"), "source");
    let sha256 = ws.shell("cd ..; tar -czf lib.tar.gz lib; sha256sum < lib.tar.gz | cut -c -64");
    let mirror = Server::start(ws.outside(""));
    ws.write("hbuild.toml", format!("mirrors.test = '{}'", mirror.url()));
    ws.declare(&format!(
        "fetch(name = 'src', urls = ['mirror://test/lib.tar.gz'], sha256 = '{sha256}')"
    ));
    ws.genrule("x", &[":src"], "cp $SRCS/main.c $OUT");
    fleet.build("a", ":src");
    ws.shell("rm ../lib.tar.gz");
    fleet.build("b", ":x");
    assert_eq!((ws.output("x/main.c").as_str(), mirror.connections()), ("source", 1));
}

#[test]
fn what_was_built_without_the_cache_is_uploaded_by_a_later_build() {
    let fleet = Fleet::of(Workspace::new().with_c_compiler(), "");
    fleet.ws.write("a.c", "int a;");
    fleet.ws.genrule("x", &["a.c"], "cc -c $SRCS -o $OUT/a.o");
    let alone = fleet.build("a", ":x --remote=");
    assert_eq!((alone.ran("host-compile"), alone.report().bytes_uploaded), (1, 0));
    let later = fleet.build("a", ":x");
    assert!(later.labels("ran").is_empty() && later.report().bytes_uploaded > 0);
    assert_eq!(fleet.build("b", ":x").count("genrule", None, HIT), 1);

    fleet.ws.write("BUILD", "");
    fleet.ws.genrule("x", &["a.c"], "true; cc -c $SRCS -o $OUT/a.o");
    let edited = fleet.build("c", ":x");
    assert_eq!((edited.ran("genrule"), edited.count("host-compile", None, HIT)), (1, 1));
}

#[test]
fn each_cache_and_each_instance_gets_its_own_copy() {
    let fleet = Fleet::new();
    let other = Cache::start(&fleet.ws, "");
    fleet.ws.genrule("x", &[], UNIQUE);
    let first = fleet.build("a", ":x");
    for (name, url) in [("cache", other.url()), ("instance", fleet.cache.url() + "/team/b")] {
        let args = format!(":x --remote {url}");
        let before = fleet.build(&format!("{name}-1"), &format!("{args} --remote-read-only"));
        assert_eq!(before.ran("genrule"), 1);
        fleet.build("a", &args);
        assert_eq!(fleet.build(&format!("{name}-2"), &args).digest("//:x"), first.digest("//:x"));
    }
}

#[test]
fn a_read_only_runner_takes_results_and_gives_none() {
    let fleet = Fleet::new();
    ["x", "y"].iter().for_each(|name| fleet.ws.genrule(name, &[], &format!("{UNIQUE} # {name}")));
    fleet.build("a", ":x");
    let reader = fleet.build("b", ":x :y --remote-read-only");
    assert_eq!((genrules(&reader, HIT), genrules(&reader, "ran")), (vec!["//:x"], vec!["//:y"]));
    assert_eq!(reader.report().bytes_uploaded, 0);
    assert_eq!(fleet.build("c", ":y").ran("genrule"), 1);
}

#[test]
fn failures_and_landlock_results_stay_local() {
    let fleet = Fleet::new();
    fleet.ws.genrule("bad", &[], "touch $OUT/half; false");
    fleet.ws.declare("genrule(name = 'host', cmd = 'echo made > $OUT/x')");
    for runner in ["a", "b"] {
        let failed = fleet.start(runner, ":bad", &[]).finish().exits(1, &[]);
        assert_eq!(failed.count("genrule", None, "failed"), 1);
        let weak = fleet.build_with(runner, ":host --sandbox=landlock", &[], 1);
        assert_eq!((weak.ran("genrule"), weak.report().bytes_uploaded), (1, 0));
    }
}

#[test]
fn a_failed_build_shares_what_it_finished() {
    let fleet = Fleet::new();
    fleet.ws.genrule("good", &[], UNIQUE);
    fleet.ws.genrule("bad", &[":good"], "false");
    fleet.start("a", ":bad", &[]).finish().exits(1, &[]);
    assert_eq!(fleet.build("b", ":good").count("genrule", None, HIT), 1);
}

#[test]
fn a_sample_audits_the_remote_cache_and_leaves_it_alone() {
    let fleet = Fleet::new();
    fleet.ws.genrule("x", &[], UNIQUE);
    fleet.build("a", ":x");
    // The runner's own result is the same as the cache's, and would hide it.
    for runner in ["a", "b"] {
        let run = fleet.start(runner, "verify :x --sample 5", &[]).finish().exits(1, &[]);
        assert!(run.stdout.contains("//:x genrule: differs"), "{}", run.stdout);
        assert_eq!((run.count("genrule", None, HIT), run.report().bytes_uploaded), (1, 0));
    }
}
