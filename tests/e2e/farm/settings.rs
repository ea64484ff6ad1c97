//! An executor that is named wrongly, or is not needed.

use super::RemoteExecutor;
use crate::harness::Workspace;
use crate::remote::Cache;

#[test]
fn what_is_no_executor_is_named_and_a_cached_build_asks_none() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "touch $OUT/x");
    let mut cache = Cache::start(&ws, "");
    let build = format!(":x --executor {}", cache.url());
    ws.run(":x --executor http://localhost:1").exits(2, &["--executor", "write grpc://"]);
    ws.run(&build).exits(3, &["runs no actions", "--remote"]);
    cache.kill();
    ws.run(&build).exits(3, &["does not answer", "--local-fallback"]);
    assert_eq!(ws.build(&format!("{build} --offline")).ran("genrule"), 1);
    assert!(!ws.build(&build).stderr.contains("warning"));

    ws.genrule("y", &[], "touch $OUT/y");
    let variables = [("HBUILD_EXECUTOR", cache.url()), ("HBUILD_LOCAL_FALLBACK", "1".into())];
    let run = ws.start_under(&[], ":y", |command| command.envs(variables)).finish();
    let run = run.exits(0, &["building here instead", "1 step fell back"]);
    assert_eq!(run.ran("genrule"), 1);
}

#[test]
fn a_worker_that_cannot_keep_a_store_says_so() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "touch $OUT/x");
    let farm = RemoteExecutor::casd(&ws);
    let run = ws.run(&farm.on(":x --worker-store /proc/none"));
    run.exits(3, &["cannot use /proc/none", "--worker-store"]);
}
