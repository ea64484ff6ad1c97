//! The JSON report.

use crate::harness::Workspace;

#[test]
fn the_report_holds_digests_and_costs() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "dd if=/dev/urandom of=/dev/null bs=32M count=1");
    let run = ws.build(":x");
    let (report, hash) = (run.report(), run.digest("//:x").strip_prefix("blake3:").unwrap());
    assert!(hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit()));
    assert_eq!((report.version, report.bytes_downloaded, report.bytes_uploaded), (1, 0, 0));
    let action = report.actions.iter().find(|action| action.kind == "genrule").unwrap();
    assert_eq!((&*action.label, &*action.status, &action.gpu), ("//:x", "ran", &None));
    assert!(action.cpu_ms > 0 && action.peak_rss_bytes >= 32 << 20, "{action:?}");
    assert!((1..=report.wall_ms).contains(&action.wall_ms));
    assert!(report.cpu_ms > 0 && report.peak_rss_bytes > 1 << 20);
}

#[test]
fn a_build_that_fails_at_any_stage_has_a_report() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "false");
    for (args, status) in [(":x", 1), (":y", 2), (":x --gfx native", 2)] {
        let run = ws.run(args).exits(status, &[]);
        assert_eq!((run.report().exit_status, run.report().outputs.len()), (status, 0));
    }
}

#[test]
fn a_report_that_cannot_be_written_stops_the_build_before_it_starts() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    ws.run(":x --report missing/report.json").exits(2, &["cannot write the report", "missing/"]);
    assert!(!ws.store.exists());
    ws.run(":x --report /dev/full").exits(3, &["cannot write the report"]);
}

#[test]
fn a_report_can_have_standard_output_to_itself() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    let report: serde_json::Value =
        serde_json::from_str(&ws.build(":x --report -").stdout).unwrap();
    assert!(report["outputs"]["//:x"].is_string());
}
