//! A worker gives the bytes that this machine would, and they go where its own would.

use super::{AWAY, RemoteExecutor, build_here};
use crate::harness::Workspace;
use crate::offload::{library, unsplit};
use crate::remote::Cache;

#[test]
fn a_hip_cmake_project_builds_on_the_farm_to_the_digest_of_a_local_build() {
    const LIB: &str = "//:lib --gfx gfx90a,gfx1030";
    let ws = library("5.7");
    let generate = "file(WRITE ${CMAKE_BINARY_DIR}/made/factor.h \"#define FACTOR 7\\n\")
        target_include_directories(lib PRIVATE ${CMAKE_BINARY_DIR}/made)\n";
    ws.write("src/CMakeLists.txt", ws.read("src/CMakeLists.txt") + generate);
    let kernel = ws.read("src/kernel.cpp").replace("*p = ", "*p = FACTOR * ");
    ws.write("src/kernel.cpp", format!("#include <factor.h>\n{kernel}"));
    let farm = RemoteExecutor::casd(&ws);

    let away = ws.build(&farm.on(&format!("{LIB} --profile ../trace.json")));
    for gpu in ["gfx90a", "gfx1030"] {
        assert_eq!(away.count("device-compile", Some(gpu), AWAY), 2);
        assert_eq!(away.count("device-link", Some(gpu), AWAY), 1);
    }
    let device =
        || away.report().actions.iter().filter(|action| action.kind.starts_with("device-"));
    assert!(device().all(|it| it.status == AWAY && it.cpu_ms > 0 && it.peak_rss_bytes > 0));
    assert_eq!((away.count("host-compile", None, AWAY), unsplit(&away)), (2, vec![]));
    let worker = device().next().unwrap().worker.clone().unwrap();
    assert!(away.stderr.contains(&format!(" on {worker})")), "{}", away.stderr);
    assert!(ws.read("../trace.json").contains(&format!(r#""worker":"{worker}""#)));

    ws.write("src/host.cpp", ws.read("src/host.cpp").replace(" 1\"", " 2\""));
    let edited = ws.build(&farm.on(LIB));
    assert_eq!(edited.count("host-compile", None, AWAY), 1);
    assert!(away.report().bytes_uploaded > 100 << 20 && edited.report().bytes_uploaded < 1 << 20);
    assert!(ws.build("why //:lib").stdout.contains(&format!("ran on {worker}")));

    let here = build_here(&ws, LIB);
    assert_eq!((here.ran("device-compile"), here.ran("device-link")), (4, 2));
    assert_eq!(here.digest("//:lib"), edited.digest("//:lib"));
}

#[test]
fn a_plain_action_sees_the_same_sandbox_and_its_failure_is_final() {
    let ws = Workspace::new();
    let farm = RemoteExecutor::casd(&ws);
    ws.write("src/a b/é.txt", "text");
    let look = "(id; hostname; env | grep -v JOBS | sort; stat -c '%n %a %Y' $(find src /usr -type f)) \
        > $OUT/seen || true; cp -r src $OUT; ln -s /nowhere $OUT/link; mkdir $OUT/empty; \
        head -c 5000000 /dev/zero > $OUT/large; echo said";
    ws.genrule("x", &["src"], look);
    ws.genrule("y", &[":x"], "cp -a $SRCS/. $OUT; chmod +x $OUT/seen");
    let away = ws.build(&farm.on(":y"));
    assert_eq!(away.count("genrule", None, AWAY), 2);
    assert!(ws.build("log //:x").stdout.contains("said"));
    let here = build_here(&ws, ":y");
    assert_eq!((here.ran("genrule"), here.digest("//:y")), (2, away.digest("//:y")));

    ws.genrule("bad", &[], "echo evidence; exit 7");
    let before = farm.runs();
    let failed = ws.run(&farm.on(":bad --local-fallback")).exits(1, &["status 7", "evidence"]);
    assert!(failed.report().actions.iter().any(|it| it.status == "failed" && it.worker.is_some()));
    assert_eq!(farm.runs(), before + 1);
}

#[test]
fn modes_go_to_a_worker_and_come_back() {
    let ws = Workspace::new();
    crate::modes::declare_installer(&ws);
    ws.genrule("seen", &[":g"], "cd $SRCS; stat -c %a etc/private etc/private/key >$OUT/modes");
    let farm = RemoteExecutor::casd(&ws);
    crate::modes::assert_packed_modes(&ws, |label| {
        let run = ws.build(&farm.on(&format!("{label} :seen")));
        assert_eq!(run.count("genrule", None, AWAY), 2);
    });
    assert_eq!(ws.output("seen/modes"), "700\n600\n");
}

#[test]
fn a_wrong_guess_at_a_compiles_inputs_is_caught_and_a_compile_error_is_final() {
    let ws = Workspace::new().with_c_compiler();
    let farm = RemoteExecutor::casd(&ws);
    // No snapshot holds the generated file, so the first run succeeds with the source's.
    ws.write("src/late/value.json", "int value = 1;\n");
    ws.write("src/a.c", "#include <value.json>\n");
    let script = "mkdir /tmp/early; echo 'int value = 2;' > /tmp/early/value.json
        cc -I/tmp/early -Isrc/late -c src/a.c -o $OUT/a.o; echo $HBUILD_JOBS >&2";
    ws.genrule("x", &["src"], script);
    ws.genrule("warm", &["src"], "cc -Isrc/late -c src/a.c -o $OUT/a.o");
    ws.build(&farm.on(":warm"));

    let before = farm.runs();
    let away = ws.build(&farm.on(":x --remote-jobs 500"));
    assert_eq!((away.count("host-compile", None, AWAY), farm.runs()), (1, before + 2));
    assert!(ws.build("log //:x").stdout.contains("500"));
    let here = build_here(&ws, ":x");
    assert_eq!((here.ran("host-compile"), here.digest("//:x")), (1, away.digest("//:x")));

    ws.write("src/a.c", "int broken = ;\n");
    let before = farm.runs();
    ws.run(&farm.on(":warm --local-fallback")).exits(1, &["host-compile of src/a.c", "expected"]);
    assert_eq!(farm.runs(), before + 1);
}

#[test]
fn results_reach_the_cache_and_are_signed_only_for_a_trusted_executor() {
    let ws = Workspace::new().with_c_compiler();
    let (farm, cache) = (RemoteExecutor::casd(&ws), Cache::start(&ws, ""));
    ws.write(ws.outside("ci.pub"), ws.build("key generate ../ci.pem").stdout);
    ws.genrule("x", &["a.c"], "mkdir -p $OUT/usr/lib; cc -c $SRCS -o $OUT/usr/lib/a.o");
    ws.declare(r#"release(name = "pkg", src = ":x", version = "1", format = "tar.zst")"#);
    let is_signed = || ws.shell("cat hbuild-out/pkg/*.intoto.json").contains("\"signatures\":");
    let mut stores = 0..;
    let mut read = |flags: &str| {
        let store = stores.next().unwrap();
        let run = ws.build(&format!(":x --remote {} --store ../s{store} {flags}", cache.url()));
        run.count("genrule", None, "remote-cached")
    };
    let sign = format!(":pkg --remote {} --signing-key ../ci.pem", cache.url());
    let strict = "--trusted-key ../ci.pub --remote-read-only";

    ws.write("a.c", "int untrusted;");
    ws.run(&farm.on(&format!("{sign} {strict}"))).exits(2, &["--executor-trusted"]);
    let away = ws.run(&farm.on(&sign)).exits(0, &["//:pkg is not signed"]);
    assert_eq!((away.count("host-compile", None, AWAY), is_signed()), (1, false));
    // Nor does a later build without the executor vouch for them.
    ws.run(&sign).exits(0, &["//:pkg is not signed"]);
    assert_eq!((read(""), read(strict)), (1, 0));

    ws.write("a.c", "int trusted;");
    let away = ws.build(&farm.on(&format!("{sign} --executor-trusted")));
    assert_eq!((away.count("host-compile", None, AWAY), is_signed()), (1, true));
    assert_eq!(read(strict), 1);
}
