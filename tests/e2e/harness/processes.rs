//! Watches for the processes of a test's own actions.

use std::time::{Duration, Instant};

use rustix::process::Pid;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "what the test waits for never happened");
        // Polling must not take the processor from what it waits for.
        std::thread::sleep((start.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// The live processes whose arguments are exactly the words of `command`, which should hold a
/// workspace's token.
pub fn processes_named(command: &str) -> Vec<Pid> {
    let wanted = format!("{}\0", command.replace(' ', "\0"));
    let matching = std::fs::read_dir("/proc").unwrap().flatten().filter(|process| {
        std::fs::read(process.path().join("cmdline")).is_ok_and(|args| args == wanted.as_bytes())
    });
    matching
        .filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
        .collect()
}
