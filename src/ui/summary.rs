//! The closing lines of a build: what ran and what was cached, by kind and GPU target.

use std::collections::BTreeMap;
use std::time::Duration;

use hbuild_core::Status;
use hbuild_explain::build_log::INTERRUPTED;

use super::{style, test_results, text};
use crate::report::{Action, Record};

#[derive(Default)]
struct Tally {
    ran: usize,
    remote_ran: usize,
    cached: usize,
    remote_cached: usize,
    failed: usize,
}

impl Tally {
    fn add(&mut self, action: &Action) {
        match action.status {
            Status::Ran => self.ran += 1,
            Status::RemoteRan => self.remote_ran += 1,
            Status::Cached => self.cached += 1,
            Status::RemoteCached => self.remote_cached += 1,
            Status::Failed => self.failed += 1,
        }
    }
}

/// `is_build` is false for a command such as `verify`, whose verdict a last "Built" would drown out.
pub fn summary(record: &Record, is_build: bool, exit_status: u8, wall: Duration) -> String {
    let mut total = Tally::default();
    let mut rows = BTreeMap::<_, Tally>::new();
    for action in &record.actions {
        total.add(action);
        rows.entry((&action.kind, &action.gpu)).or_default().add(action);
    }
    let mut lines = Vec::new();
    if total.ran + total.remote_ran + total.failed > 0 {
        let name = |kind: &str, gpu: &Option<String>| match gpu {
            Some(gpu) => text::line(&format!("{kind} {gpu}")),
            None => text::line(kind),
        };
        lines = table(rows.iter().map(|((kind, gpu), tally)| (name(kind, gpu), tally)).collect());
    }
    for (prefix, remark) in
        [("whole-", "could not be split by GPU target"), ("uncached-", "ran whole and uncached")]
    {
        let mut by_reason = BTreeMap::<_, usize>::new();
        for action in record.actions.iter().filter(|action| action.kind.starts_with(prefix)) {
            *by_reason.entry(&action.place.uncached).or_default() += 1;
        }
        for (reason, calls) in by_reason {
            let note = style().yellow().bold().apply_to("note:");
            let subject = if calls == 1 { "it" } else { "each" };
            let why = reason.as_ref().map(|it| format!(": {subject} {it}")).unwrap_or_default();
            lines.push(format!("{note} {} {remark}{why}", text::count(calls, "compiler call")));
        }
    }
    let fell_back = record.actions.iter().filter(|action| action.place.fell_back.is_some()).count();
    if fell_back > 0 {
        let note = style().yellow().bold().apply_to("note:");
        let steps = text::count(fell_back, "step");
        lines.push(format!("{note} {steps} fell back to this machine; `--report` says why"));
    }
    let warning = style().yellow().bold().apply_to("warning:");
    lines.extend(record.warnings.iter().map(|it| format!("{warning} {}", text::line(it))));
    lines.push(headline(record, &total, is_build, exit_status, wall));
    if !record.tests.is_empty() {
        lines.push(format!(
            "{} {}",
            style().bold().apply_to("Tests:"),
            test_results::tally(&record.tests)
        ));
    }
    lines.join("\n")
}

fn table(rows: Vec<(String, &Tally)>) -> Vec<String> {
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let any = |count: fn(&Tally) -> usize| rows.iter().any(|(_, tally)| count(tally) > 0);
    let shown = [
        true,
        any(|tally| tally.remote_ran),
        true,
        any(|tally| tally.remote_cached),
        any(|tally| tally.failed),
    ];
    let row = |name: &str, cells: [String; 5]| {
        let cells = cells.iter().zip(shown).filter(|(_, shown)| *shown);
        cells.fold(format!("  {name:width$}"), |row, (cell, _)| format!("{row} {cell:>7}"))
    };
    let heading = row("", ["ran", "farm", "cached", "remote", "failed"].map(str::to_owned));
    let body =
        rows.iter().map(|(name, Tally { ran, remote_ran, cached, remote_cached, failed })| {
            row(name, [ran, remote_ran, cached, remote_cached, failed].map(usize::to_string))
        });
    [style().dim().apply_to(heading).to_string()].into_iter().chain(body).collect()
}

fn headline(
    record: &Record,
    total: &Tally,
    is_build: bool,
    exit_status: u8,
    wall: Duration,
) -> String {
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
    line += &format!(": {} ran, {} cached", text::count(total.ran, "action"), total.cached);
    if total.remote_ran > 0 {
        line += &format!(", {} ran on the farm", total.remote_ran);
    }
    if total.remote_cached > 0 {
        line += &format!(", {} from the remote cache", total.remote_cached);
    }
    // A build can succeed over failed steps, such as configure's trials. The table has those.
    if exit_status != 0 && total.failed > 0 {
        line += &format!(", {} failed", total.failed);
    }
    line + &traffic(record.bytes_downloaded, record.bytes_uploaded)
}

/// The bytes that were moved, as the end of a line.
pub(super) fn traffic(downloaded: u64, uploaded: u64) -> String {
    let ways = [(downloaded, "downloaded"), (uploaded, "uploaded")];
    let used = ways.into_iter().filter(|(bytes, _)| *bytes > 0);
    used.map(|(bytes, way)| format!(", {} {way}", text::bytes(bytes))).collect()
}

#[cfg(test)]
mod tests {
    use hbuild_core::{Step, Usage};

    use super::*;

    #[test]
    fn device_work_is_counted_per_target_and_whole_calls_are_noted() {
        let action = |(kind, gpu, status): (&str, Option<&str>, Status)| {
            let step = Step { gpu: gpu.map(str::to_owned), ..Step::new("//:x".into(), kind, "") };
            Action::new(&step, status, Usage::default())
        };
        let actions = [
            ("device-compile", Some("gfx90a"), Status::Cached),
            ("device-compile", Some("gfx1030"), Status::Ran),
            ("device-compile", Some("gfx90a"), Status::Cached),
            ("uncached-link", None, Status::Ran),
            ("whole-compile", None, Status::Cached),
        ];
        let outputs = [("//:x".to_owned(), String::new())].into();
        let record = Record { outputs, actions: actions.map(action).into(), ..Record::default() };
        let expected = "                             ran  cached
  device-compile gfx1030       1       0
  device-compile gfx90a        0       2
  uncached-link                1       0
  whole-compile                0       1
note: 1 compiler call could not be split by GPU target
note: 1 compiler call ran whole and uncached
Built 1 target in 1 min 05 s: 2 actions ran, 3 cached";
        assert_eq!(text::block(&summary(&record, true, 0, Duration::from_secs(65))), expected);
    }
}
