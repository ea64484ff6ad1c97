//! The closing lines of a build: what ran and what was cached, by kind and GPU target, and what came
//! of each test.

use std::collections::BTreeMap;
use std::time::Duration;

use hbuild_core::Status;
use hbuild_explain::build_log::INTERRUPTED;

use super::{style, text};
use crate::report::{Record, TestCase, TestStatus};

const COLUMNS: [(Status, &str); 5] = [
    (Status::Ran, "ran"),
    (Status::RemoteRan, "farm"),
    (Status::Cached, "cached"),
    (Status::RemoteCached, "remote"),
    (Status::Failed, "failed"),
];

/// How many causes of whole calls are named. Each may be another file.
const MOST_CAUSES: usize = 5;

/// `is_build` is false for a command such as `verify`, whose verdict a last "Built" would drown out.
pub fn summary(record: &Record, is_build: bool, exit_status: u8, wall: Duration) -> String {
    let hits = count(record, Status::Cached) + count(record, Status::RemoteCached);
    let mut lines = if hits < record.actions.len() { table(record) } else { Vec::new() };
    let note = style().yellow().bold().apply_to("note:");
    let calls = whole_calls(record).into_iter().chain(uncached_calls(record));
    lines.extend(calls.map(|remark| format!("{note} {}", text::line(&remark))));
    let fell_back = record.actions.iter().filter(|action| action.place.fell_back.is_some()).count();
    if fell_back > 0 {
        let steps = text::count(fell_back, "step");
        lines.push(format!("{note} {steps} fell back to this machine; `--report` says why"));
    }
    for (label, counts) in &record.warnings_elsewhere {
        let warnings = text::count(counts.values().sum(), "compiler warning");
        let label = text::line(label);
        lines.push(format!(
            "{note} {warnings} in fetched or generated files: see `hbuild log {label}`"
        ));
    }
    let warning = style().yellow().bold().apply_to("warning:");
    lines.extend(record.warnings.iter().map(|it| format!("{warning} {}", text::line(it))));
    lines.push(headline(record, is_build, exit_status, wall));
    if !record.tests.is_empty() {
        lines.push(format!("{} {}", style().bold().apply_to("Tests:"), tally(&record.tests)));
    }
    lines.join("\n")
}

/// A remark for each flag or file that kept calls from being split, the most frequent first.
fn whole_calls(record: &Record) -> Vec<String> {
    let remark = |calls: usize, cause: &str| {
        let calls = text::count(calls, "compiler call");
        format!("{calls} could not be split by GPU target because of {cause}")
    };
    let mut causes: Vec<_> = record.whole_calls.iter().collect();
    causes.sort_by_key(|(_, calls)| std::cmp::Reverse(**calls));
    let (named, rest) = causes.split_at(causes.len().min(MOST_CAUSES));
    let others: usize = rest.iter().map(|(_, calls)| **calls).sum();
    let others = (others > 0).then(|| remark(others, "other flags or files"));
    named.iter().map(|(cause, calls)| remark(**calls, cause)).chain(others).collect()
}

/// A remark for each reason why calls ran in place, with a file that caused it.
fn uncached_calls(record: &Record) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for action in record.actions.iter().filter(|action| action.kind.starts_with("uncached-")) {
        by_reason.entry(&action.place.uncached).or_default().push(&action.place.culprit);
    }
    let remark = |(reason, culprits): (&Option<String>, Vec<&Option<String>>)| {
        let (who, lead) = if culprits.len() == 1 { ("it", "") } else { ("each", "such as ") };
        let why = reason.as_ref().map(|it| format!(": {who} {it}")).unwrap_or_default();
        let file = culprits.iter().copied().flatten().min();
        let file = file.map(|file| format!(" ({lead}`{file}`)")).unwrap_or_default();
        let calls = text::count(culprits.len(), "compiler call");
        format!("{calls} ran whole and uncached{why}{file}")
    };
    by_reason.into_iter().map(remark).collect()
}

fn count(record: &Record, status: Status) -> usize {
    record.actions.iter().filter(|action| action.status == status).count()
}

fn table(record: &Record) -> Vec<String> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for action in &record.actions {
        rows.entry((&action.kind, &action.gpu)).or_default().push(action.status);
    }
    let name = |&(kind, gpu): &(&String, &Option<String>)| match gpu {
        Some(gpu) => text::line(&format!("{kind} {gpu}")),
        None => text::line(kind),
    };
    let width = rows.keys().map(|key| name(key).chars().count()).max().unwrap_or(0);
    let mut heading = format!("  {:width$}", "");
    let mut lines: Vec<_> = rows.keys().map(|key| format!("  {:width$}", name(key))).collect();
    for (status, title) in COLUMNS {
        if matches!(status, Status::Ran | Status::Cached) || count(record, status) > 0 {
            heading += &format!(" {title:>7}");
            for (line, statuses) in lines.iter_mut().zip(rows.values()) {
                *line += &format!(" {:>7}", statuses.iter().filter(|it| **it == status).count());
            }
        }
    }
    lines.insert(0, style().dim().apply_to(heading).to_string());
    lines
}

fn headline(record: &Record, is_build: bool, exit_status: u8, wall: Duration) -> String {
    let [ran, remote_ran, cached, remote_cached, failed] = COLUMNS.map(|it| count(record, it.0));
    let targets = text::count(record.outputs.len(), "target");
    let wall = text::duration(wall);
    let mut line = match exit_status {
        0 if !is_build => format!("{} in {wall}", style().bold().apply_to("Finished")),
        0 if !record.tests.is_empty() => {
            format!("{} in {wall}", style().green().bold().apply_to("Tested"))
        }
        0 => format!("{} {targets} in {wall}", style().green().bold().apply_to("Built")),
        INTERRUPTED => format!("{} after {wall}", style().yellow().bold().apply_to("Stopped")),
        _ => format!("{} after {wall}", style().red().bold().apply_to("Failed")),
    };
    line += &format!(": {} ran, {cached} cached", text::count(ran, "action"));
    if remote_ran > 0 {
        line += &format!(", {remote_ran} ran on the farm");
    }
    if remote_cached > 0 {
        line += &format!(", {remote_cached} from the remote cache");
    }
    // A build can succeed over failed steps, such as configure's trials. The table has those.
    if exit_status != 0 && failed > 0 {
        line += &format!(", {failed} failed");
    }
    line + &traffic(record.bytes_downloaded, record.bytes_uploaded)
}

/// The bytes that were moved, as the end of a line.
pub(super) fn traffic(downloaded: u64, uploaded: u64) -> String {
    let ways = [(downloaded, "downloaded"), (uploaded, "uploaded")];
    let used = ways.into_iter().filter(|(bytes, _)| *bytes > 0);
    used.map(|(bytes, way)| format!(", {} {way}", text::bytes(bytes))).collect()
}

/// A line for a test, and one below it for each of its cases.
pub fn test_lines(label: &str, test: &TestCase) -> String {
    let line = |name: &str, status, wall_ms, message: &str| {
        let time = text::duration(Duration::from_millis(wall_ms));
        let (word, remark) = match status {
            TestStatus::Passed if test.cached => ("PASS ", "cached"),
            TestStatus::Passed => ("PASS ", time.as_str()),
            TestStatus::Failed => ("FAIL ", time.as_str()),
            TestStatus::Skipped => ("SKIP ", message),
            TestStatus::Error => ("ERROR", message),
        };
        text::line(&format!("{word} {name} ({remark})"))
    };
    let mut lines = line(label, test.status, test.wall_ms, &test.message);
    lines.extend(test.device.as_ref().map(|device| format!(" on {}", text::line(device))));
    for case in &test.cases {
        lines += &format!("\n  {}", line(&case.name, case.status, case.wall_ms, &case.message));
    }
    lines
}

/// Such as `3 passed, 1 skipped`, and the same for ctest's tests.
fn tally(tests: &BTreeMap<String, TestCase>) -> String {
    let words = [
        (TestStatus::Passed, "passed"),
        (TestStatus::Failed, "failed"),
        (TestStatus::Skipped, "skipped"),
        (TestStatus::Error, "not run"),
    ];
    let tally = |all: Vec<TestStatus>| {
        let part = |(status, word)| {
            let count = all.iter().filter(|it| **it == status).count();
            (count > 0).then(|| format!("{count} {word}"))
        };
        words.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
    };
    let targets = tally(tests.values().map(|test| test.status).collect());
    match tally(tests.values().flat_map(|test| &test.cases).map(|case| case.status).collect()) {
        cases if cases.is_empty() => targets,
        cases => format!("{targets}; in ctest, {cases}"),
    }
}

#[cfg(test)]
mod tests {
    use hbuild_core::{Step, Usage};

    use super::*;
    use crate::report::{Action, Place};

    #[test]
    fn device_work_is_counted_per_target_and_whole_calls_are_noted() {
        let action = |(kind, gpu, status): (&str, Option<&str>, Status)| {
            let step = Step { gpu: gpu.map(str::to_owned), ..Step::new("//:x".into(), kind, "") };
            Action::new(&step, status, Usage::default(), Place::default())
        };
        let actions = [
            ("device-compile", Some("gfx90a"), Status::Cached),
            ("device-compile", Some("gfx1030"), Status::Ran),
            ("device-compile", Some("gfx90a"), Status::Cached),
            ("uncached-link", None, Status::Ran),
            ("whole-compile", None, Status::Cached),
        ];
        let outputs = [("//:x".to_owned(), String::new())].into();
        let whole_calls = [("`-save-temps`".to_owned(), 1)].into();
        let actions = actions.map(action).into();
        let record = Record { outputs, actions, whole_calls, ..Record::default() };
        let expected = "                             ran  cached
  device-compile gfx1030       1       0
  device-compile gfx90a        0       2
  uncached-link                1       0
  whole-compile                0       1
note: 1 compiler call could not be split by GPU target because of `-save-temps`
note: 1 compiler call ran whole and uncached
Built 1 target in 1 min 05 s: 2 actions ran, 3 cached";
        assert_eq!(text::block(&summary(&record, true, 0, Duration::from_secs(65))), expected);
    }
}
