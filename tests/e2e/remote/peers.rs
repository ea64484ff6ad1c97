//! Other people's clients with our server, and our client with another's server.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::server_binary;
use super::{Cache, Fleet, HIT, check_noise, declare_noise};
use crate::harness::Workspace;

/// A pinned third-party program, which is installed if need be.
pub fn tool(name: &str) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/tool");
    let ended = Command::new(script).arg(name).output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap().trim_end().into()
}

#[test]
fn hbuild_gets_hits_from_buildbox_casd() {
    let ws = Workspace::new().with_c_compiler();
    let cache = Cache::launch(&ws, tool("buildbox-casd"), |command, folder, address| {
        command.arg(format!("--bind={address}")).arg("--quota-high=1G").arg(folder);
    });
    let fleet = Fleet { ws, cache };
    let public = fleet.key("a");
    declare_noise(&fleet.ws, "big", 6 << 20);
    fleet.ws.write("a.c", "int a;");
    fleet.ws.genrule("x", &["a.c"], "mkdir $OUT/lib; cc -c $SRCS -o $OUT/lib/a.o");
    let in_blake3 = fleet.build("a", ":x :big --offline").report().outputs.clone();

    let first = fleet.build("a", ":x :big --signing-key ../a.pem");
    assert_eq!((first.ran("genrule"), &first.report().outputs), (2, &in_blake3));
    assert!(fleet.ws.outside("runner-a/v1/blobs/sha256").is_dir());
    assert_eq!(fleet.build("a", ":x :big --offline").ran("genrule"), 0);
    for (runner, trust) in [("b", String::new()), ("c", format!("--trusted-key {public}"))] {
        let second = fleet.build(runner, &format!(":x :big {trust}"));
        assert_eq!((second.labels("ran"), &second.report().outputs), (vec![], &in_blake3));
        check_noise(&fleet.ws, "big");
    }

    fleet.ws.write("BUILD", fleet.ws.read("BUILD").replace("mkdir", "mkdir -p"));
    let edited = fleet.build("d", ":x");
    assert_eq!((edited.ran("genrule"), edited.count("host-compile", None, HIT)), (1, 1));
    assert_eq!(edited.digest("//:x"), in_blake3["//:x"]);

    // Provenance is the same under either function, though the hits came without their files.
    fleet.ws.declare("release(name = 'pkg', src = ':x', version = '1')");
    let provenance = |runner, flags: &str| {
        let run = fleet.build(runner, &format!(":pkg {flags}"));
        (fleet.ws.shell("cat hbuild-out/pkg/*.json"), run.ran("package"))
    };
    let (expected, _) = provenance("a", "--offline");
    assert!(provenance("d", "") == (expected.clone(), 1) && provenance("e", "") == (expected, 0));

    // While the server is down, the store goes on in that server's digest function.
    let mut fleet = fleet;
    fleet.cache.kill();
    assert_eq!(fleet.build_with("d", ":x", &[], 1).ran("genrule"), 0);
}

#[test]
fn ccache_gets_hits_from_the_server() {
    let fleet = Fleet::of(Workspace::bare(), "");
    fleet.ws.write("a.c", "int a(void) { return 1; }\n");
    let (ccache, port) = (tool("ccache"), fleet.cache.port());
    let compile = |runner: &str| {
        fleet.ws.shell(&format!(
            "export CCACHE_DIR=../{runner} CCACHE_CONFIGPATH=/dev/null
            export CCACHE_REMOTE_STORAGE='http://127.0.0.1:{port}/ccache|layout=bazel'
            '{0}' cc -c a.c -o {runner}.o; '{0}' --print-stats",
            ccache.display()
        ))
    };
    for (runner, hits) in [("a", 0), ("b", 1)] {
        let counters = compile(runner);
        for expected in [&*format!("remote_storage_hit\t{hits}"), "remote_storage_error\t0"] {
            assert!(counters.lines().any(|line| line == expected), "{counters}");
        }
    }
    fleet.ws.shell("cmp a.o b.o");
}

#[test]
fn bazel_gets_hits_from_the_server_by_every_way() {
    let ws = Workspace::new();
    ws.write(
        "bazel/BUILD",
        "load(':rules.bzl', 'noise')\nplatform(name = 'host')\nnoise(name = 'x')",
    );
    ws.write(
        "bazel/rules.bzl",
        r#"def _noise(ctx):
    folder = ctx.actions.declare_directory("folder")
    files = [ctx.actions.declare_file(name) for name in ["small", "large"]]
    script = "head -c 99 /dev/urandom > $1; head -c 6M /dev/urandom > $2; date +%N > $3/file"
    ctx.actions.run(
        executable = "/bin/sh",
        arguments = ["-ec", script, "sh"] + [output.path for output in files + [folder]],
        outputs = files + [folder],
        env = {"PATH": "/usr/bin:/bin"},
    )
    return [DefaultInfo(files = depset(files + [folder]))]

noise = rule(_noise)
"#,
    );
    // Its own network keeps Bazel from any registry, and its own processes end with the script.
    let ended = Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc", "bash"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/remote/bazel.sh"))
        .args([tool("bazel"), server_binary(), ws.path("tools/root/usr/bin/ip")])
        .current_dir(ws.path("bazel"))
        .env_clear()
        .envs([("PATH", Path::new("/usr/bin:/bin")), ("HOME", &ws.root)])
        .output()
        .unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    for way in ["http", "sha256", "blake3"] {
        let [first, second] = [1, 2].map(|build| ws.read(format!("{way}-{build}.log")));
        assert!(first.contains("1 local") && !first.contains("WARNING"), "{first}");
        assert!(second.contains("1 remote cache hit") && !second.contains("WARNING"), "{second}");
        ws.shell(&format!("test -s {way}-1/large; diff -r {way}-1 {way}-2"));
    }
}
