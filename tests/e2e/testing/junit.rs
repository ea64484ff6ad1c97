//! The JUnit file, as Python's XML parser reads it.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{sh_test, verdicts};
use crate::harness::{Workspace, processes_named};

const USUAL: &str = "hbuild-out/tests:junit.xml";
const READER: &str = "
import json, sys, xml.etree.ElementTree as tree
root = tree.parse(sys.argv[1]).getroot()
cases = {}
for case in root.findall('testsuite/testcase'):
    [inner] = case
    about = dict(inner.attrib, tag=inner.tag, text=inner.text, time=float(case.get('time')))
    cases[case.get('classname') + ':' + case.get('name')] = about
totals = [int(root.get(name)) for name in ['tests', 'failures', 'errors', 'skipped']]
print(json.dumps(dict(cases, totals=totals)))
";

fn parse(ws: &Workspace, file: &str) -> Value {
    ws.write("read.py", READER);
    serde_json::from_str(&ws.shell(&format!("python3 read.py {file}"))).unwrap()
}

#[test]
fn every_ending_and_any_output_make_valid_xml() {
    let ws = Workspace::new();
    let mut bytes: Vec<u8> = (0..=255).collect();
    bytes.extend("\n]]> <a b=\"&amp;\"> \u{fffe}\u{ffff} é \x1b[31mred\n".bytes());
    ws.write("bytes", bytes);
    ws.genrule("broken", &[], "echo no such header; false");
    sh_test(&ws, "<&\"é>", r#"srcs = ["bytes"]"#, "cat bytes; sleep 0.1");
    sh_test(
        &ws,
        "loud",
        "",
        "echo first; head -c 5000000 /dev/urandom; printf '\\n\\033P\\nlast\\n'; false",
    );
    sh_test(&ws, "orphan", r#"srcs = [":broken"]"#, "true");
    sh_test(&ws, "skipped", r#"gpu = "amd""#, "false");
    let test = |args| ws.start_under(&["HIP_VISIBLE_DEVICES="], args, |command| command).finish();

    let run = test("test //...").exits(1, &["no such header", "1 not run"]);
    assert_eq!(verdicts(&run)[1..], ["FAIL //:loud", "ERROR //:orphan", "SKIP //:skipped"]);
    let xml = parse(&ws, USUAL);
    let text = |name: &str, field: &str| xml[name][field].as_str().unwrap();
    assert_eq!(xml["totals"], json!([4, 1, 1, 1]));
    assert_eq!(
        ["//:loud", "//:orphan", "//:skipped"].map(|name| text(name, "tag")),
        ["failure", "error", "skipped"]
    );
    assert!(text("//:<&\"é>", "text").ends_with("]]> <a b=\"&amp;\"> \\u{fffe}\\u{ffff} é red"));
    assert!(xml["//:<&\"é>"]["time"].as_f64().unwrap() >= 0.1);
    let loud = text("//:loud", "text");
    assert!(loud.starts_with("first\n") && loud.ends_with("\nlast") && loud.len() < 500_000);
    assert!(text("//:orphan", "message").starts_with("//:broken: genrule failed"));
    assert_eq!(text("//:orphan", "text"), "no such header");
    assert!(text("//:skipped", "message").contains("GPU"));

    test("test //... --junit again.xml").exits(1, &[]);
    assert_eq!(parse(&ws, "again.xml")["//:<&\"é>"]["text"], xml["//:<&\"é>"]["text"]);
}

#[test]
fn a_run_that_ends_early_leaves_no_earlier_results() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    sh_test(&ws, "endless", "", &format!("{sleeper} || true"));
    let mut running = ws.start("test //...");
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    running.signal(Signal::INT);
    running.finish().exits(130, &[]);
    assert_eq!(parse(&ws, USUAL)["totals"], json!([1, 0, 1, 0]));
    ws.run("test :misspelt").exits(2, &[]);
    assert_eq!(parse(&ws, USUAL)["totals"], json!([0, 0, 0, 0]));
}
