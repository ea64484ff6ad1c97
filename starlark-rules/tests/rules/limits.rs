//! Build files that are huge, or that never end.

use crate::workspace::{Workspace, assert_holds, assert_refused};

#[test]
fn endless_loops_and_recursion_are_stopped() {
    assert_refused(
        "def f():\n    for _ in range(20000000):\n        pass\nf()",
        &["BUILD:2:", "loop that never ends"],
    );
    assert_refused("def f():\n    f()\nf()", &["BUILD:2:5", "recursion"]);
}

#[test]
fn huge_values_are_refused() {
    assert_refused("x = 'x' * 1000000 * 1000000", &["BUILD:1:5", "memory"]);
    assert_refused("x = list(range(2000000000))", &["BUILD:1:10", "2000000000 elements"]);
    assert_refused("x = 2000000000 * [0]", &["BUILD:1:5", "memory"]);
    assert_refused(
        "s = 'x' * 300000; x = [s + str(i) for i in range(1000000)]",
        &["BUILD:1:", "memory"],
    );
    assert_refused(
        "x = []\nx.append(x)\napt_packages(name = 'x', packages = [], sources = x)",
        &["BUILD:3:", "nests"],
    );
}

/// Each of these is stopped at its first request. One that grew first would count against the
/// memory of the other tests in this process.
#[test]
fn one_operation_cannot_ask_for_any_amount_of_memory() {
    for build in [
        "x = 'abcdefgh'\nx *= 2000000000",
        "x = [1]\nx *= 2000000000",
        "x = 2000000000\nx *= 'abcdefgh'",
        "x = {'a': [1]}\nx['a'] *= 2000000000",
    ] {
        assert_refused(build, &["BUILD: evaluation", "memory"]);
    }
}

#[test]
fn the_bounded_operations_keep_their_meaning() {
    let build =
        "print(2 * 3, 'ab' * 2, 2 * [0], list(range(2)), list(range(1, 3)), list(range(5, 0, -2)))";
    let messages = Workspace::new(&[("BUILD", build)]).analyze("//...").messages;
    assert_eq!(messages, ["6 abab [0, 0] [0, 1] [1, 2] [5, 3, 1]"]);
}

#[test]
fn deep_nesting_works_or_is_refused() {
    let shapes = |n: usize| {
        let elif = format!("if 0:\n  pass\n{}", "elif 0:\n  pass\n".repeat(n));
        [
            format!("{}{}", "[".repeat(n), "]".repeat(n)),
            format!("1{}", " + 1".repeat(n)),
            format!("{}1", "-".repeat(n)),
            elif,
        ]
    };
    for build in shapes(2000) {
        assert!(Workspace::new(&[("BUILD", &build)]).labels("//...").is_empty());
    }
    for build in shapes(100_000) {
        assert_refused(&build, &["BUILD:", "nests too deeply"]);
    }
}

#[test]
fn long_chains_work() {
    // A debug build takes many times as long over a standard rule.
    let rule = "def _link(ctx):\n    \
        return [DefaultInfo(ctx.actions.run(['true'], inputs = ctx.attr.srcs))]\n\
        link = rule(_link, {'srcs': attr.label_list()})";
    let build = "load(':link.star', 'link')\n\
        [link(name = str(i), srcs = [':%d' % (i - 1)] if i else []) for i in range(3000)]";
    let workspace = Workspace::new(&[("BUILD", build), ("link.star", rule)]);
    assert_eq!(workspace.runs("//:2999").len(), 3000);
}

#[test]
fn long_cycles_are_shortened() {
    let build = "[genrule(name = str(i), cmd = '', srcs = [':%d' % ((i + 1) % 5000)]) for i in range(5000)]";
    assert_holds(
        &Workspace::new(&[("BUILD", build)]).error("//:0"),
        &["//:9 -> (4981 more) -> //:4991"],
    );
}
