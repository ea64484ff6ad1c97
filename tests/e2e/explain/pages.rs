//! The trace and the HTML page.

use crate::harness::Workspace;

const NAME: &str = "<img src=x>&'";

fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.genrule(&NAME.replace(' ', "_"), &[], "sleep 0.1");
    ws.genrule("last", &[&format!(":{}", NAME.replace(' ', "_"))], "sleep 0.1");
    ws
}

#[test]
fn the_trace_has_each_step_in_its_order() {
    let ws = workspace();
    ws.run(":last --profile missing/trace.json").exits(2, &["cannot write the trace"]);
    ws.build(":last --profile trace.json");
    let trace: serde_json::Value = serde_json::from_str(&ws.read("trace.json")).unwrap();
    let events =
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["cat"] == "genrule");
    let spans: Vec<_> =
        events.map(|it| ["ts", "dur"].map(|key| it[key].as_u64().unwrap())).collect();
    let [[start, length], [next, _]] = spans[..] else { panic!("{trace}") };
    assert!(length >= 100_000 && start + length <= next + 1000, "{spans:?}");
}

#[test]
fn the_page_stands_alone_and_keeps_names_as_text() {
    let ws = workspace();
    ws.build(":last");
    assert_eq!(ws.build("report").stdout, "hbuild-out/build:report.html\n");
    let page = ws.output("build:report.html");
    assert!(page.contains("//:&lt;img_src=x&gt;&amp;&#39; genrule") && !page.contains("<img"));
    assert!(!page.contains("<script") && !page.contains("http://") && !page.contains("https://"));
    let critical = &page[page.find("Critical path").unwrap()..page.find("By GPU target").unwrap()];
    assert_eq!(critical.matches(" genrule<td>").count(), 2, "{critical}");
    assert!(page.contains("<b>nothing like it was built in this workspace before</b>"));
}

#[test]
fn an_actions_own_time_counts_and_its_bar_has_its_name() {
    let ws = Workspace::new().with_c_compiler();
    ws.write("deep/a.c", "int a;");
    ws.genrule("x", &["deep"], "cc -c deep/a.c -o $OUT/a.o; sleep 1");
    ws.build(":x");
    ws.build("report");
    let page = ws.output("build:report.html");
    assert!(page.contains("<text x=2 y=10>//:x genrule</text>"), "{page}");
    assert!(page.contains("//:x host-compile deep/a.c"), "{page}");
    let row = page.lines().find(|line| line.starts_with("<tr><td>genrule<td>")).unwrap();
    assert!(row.split("<td>").nth(6).unwrap().ends_with(" s"), "{row}");
}
