//! `gc`, `fsck`, `fetch` and `info`, and the layers of settings.

mod fetch;
mod fsck;
mod gc;
mod info;
mod trim;

use std::path::PathBuf;

use crate::harness::{Run, Workspace};

/// Expects each of `phrases` on standard output.
#[track_caller]
fn says(run: Run, phrases: &[&str]) -> Run {
    for phrase in phrases {
        assert!(run.stdout.contains(phrase), "`{phrase}` is not in:\n{}", run.stdout);
    }
    run
}

/// The blob whose only line is `line`.
fn blob_holding(ws: &Workspace, line: &str) -> PathBuf {
    ws.path(
        ws.shell(&format!("find ../store/v1/blobs -type f -size -40c | xargs grep -lx '{line}'")),
    )
}

/// Every blob, layout, log and record of the store, with its size.
fn listing(ws: &Workspace) -> String {
    ws.shell("cd ../store/v1; find . -type f ! -name 'index*' -printf '%p %s\\n' | sort")
}

/// `//:a`, `//:b` and `//:c` each make 4 MiB of their own.
fn three_large_targets() -> Workspace {
    let ws = Workspace::new();
    for name in ["a", "b", "c"] {
        let fill = format!("(echo {name}; head -c 4194000 /dev/zero) > $OUT/large");
        ws.genrule(name, &[], &fill);
    }
    ws
}

fn mebibytes(ws: &Workspace) -> u64 {
    ws.shell("du -sm --apparent-size ../store | cut -f 1").parse().unwrap()
}

/// Makes all that the store holds look `age` old.
fn age(ws: &Workspace, age: &str) {
    ws.shell(&format!("find ../store -exec touch -h -d '{age} ago' {{}} +"));
}
