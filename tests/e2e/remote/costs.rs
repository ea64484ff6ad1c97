//! What steps cost, from one runner to the next.

use super::Fleet;
use crate::scheduling::expect_at_once;

#[test]
fn a_fresh_runner_admits_steps_by_the_memory_that_another_saw() {
    let fleet = Fleet::new();
    let (ws, sleeper) = (&fleet.ws, format!("sleep 9999.{}", fleet.ws.token));
    (0..4)
        .for_each(|n| ws.genrule(&format!("n{n}"), &["script"], &format!("sh $SRCS || echo {n}")));
    ws.write("script", "dd if=/dev/zero of=/dev/null bs=200M count=1");
    fleet.start("a", "//:all -j 1", &[]).finish().succeeds();
    ws.write("script", &sleeper);
    expect_at_once(fleet.start("b", "//:all -j 4 --memory 500M", &[]), &sleeper, 2, 4);
}
