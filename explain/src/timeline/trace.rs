//! A build in the JSON trace format that Perfetto reads.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Rows, critical_path};
use crate::build_log::{BuildLog, LoggedStep, StepStatus};

/// One process for the actions and one for the work, with a thread for each row. Hits are instants.
pub fn trace(log: &BuildLog) -> Value {
    let critical: BTreeSet<_> = critical_path(log).iter().map(|(step, _)| step.id).collect();
    let event = |step: &LoggedStep, pid: usize, tid: usize| {
        let ran_remotely = step.status == StepStatus::Ran && step.worker.is_some();
        json!({
            "name": step.title(),
            "cat": step.kind,
            "ph": if step.status.is_miss() { "X" } else { "i" },
            "ts": step.start_ms * 1000,
            "dur": step.wall_ms * 1000,
            "pid": pid,
            "tid": tid,
            "args": {
                "id": step.id,
                "parent": step.parent,
                "needs": step.needs,
                "label": step.label,
                "gpu": step.gpu,
                "status": if ran_remotely { "remote-ran" } else { step.status.word() },
                "worker": step.worker,
                "cpu_ms": step.cpu_ms,
                "peak_rss_bytes": step.peak_rss_bytes,
                "critical": critical.contains(&step.id),
            },
        })
    };
    let Rows { waiting, working } = Rows::new(log);
    let hits = vec![log.steps.iter().filter(|step| !step.status.is_miss()).collect()];
    let groups = [("Actions", waiting), ("Work", working), ("Cache hits", hits)];
    let mut events = Vec::new();
    let mut tid = groups.len();
    for (pid, (name, rows)) in (1..).zip(groups) {
        events.push(json!({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}}));
        for row in rows {
            tid += 1;
            events.extend(row.into_iter().map(|step| event(step, pid, tid)));
        }
    }
    json!({ "displayTimeUnit": "ms", "traceEvents": events })
}
