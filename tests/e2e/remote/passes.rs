//! Passes of tests travel through the cache, and failures do not.

use super::{Fleet, HIT};

#[test]
fn a_second_runner_repeats_only_the_tests_that_failed() {
    let fleet = Fleet::new();
    for (name, cmd) in [("good", "echo all is well"), ("bad", "false")] {
        fleet.ws.declare(&format!(
            r#"sh_test(name = {name:?}, toolchain = "//tools:sh", cmd = {cmd:?})"#
        ));
    }
    assert_eq!(fleet.start("a", "test //...", &[]).finish().exits(1, &[]).ran("test"), 1);
    let second = fleet.start("b", "test //...", &[]).finish().exits(1, &[]);
    assert_eq!([HIT, "failed"].map(|status| second.count("test", None, status)), [1, 1]);
    assert!(fleet.ws.output("tests:junit.xml").contains("all is well"));
    assert_eq!(fleet.build("b", "test --rerun :good").ran("test"), 1);
}
