//! A build as one HTML page. It loads nothing and runs no script.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Rows, critical_path, own_times};
use crate::build_log::{BuildLog, INTERRUPTED, LoggedStep, StepStatus};
use crate::text;
use crate::why::Block;

/// How many rows a table of steps or causes has.
const LISTED: usize = 25;
const ROW_HEIGHT: usize = 14;
/// In percent of the build. A narrower bar has no room for a word at any zoom.
const NARROWEST_LABEL: f64 = 0.03;
const ZOOMS: [u32; 4] = [1, 4, 16, 64];
/// For GPU targets, in turn. They stay apart for the common kinds of colour blindness.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#b8ac1f"];
const HOST: &str = "#8a94a0";
const FAILED: &str = "#d52b1e";

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 75rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; padding-left: 0 }
figure { margin: .5rem 0; overflow: auto; max-height: 80vh; border: 1px solid #8884 }
figure > svg { display: block; width: 100% } svg svg { pointer-events: none } svg text { fill: CanvasText; font-size: 11px } svg line { stroke: #8884 }
rect { stroke: Canvas; stroke-width: .25 } rect:hover { stroke: CanvasText; stroke-width: 2 }
rect.critical { stroke: CanvasText; stroke-width: 1 } .waiting { opacity: .45 }
i { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em } label { margin-right: .5rem }
";

/// The page for `log`. `blocks` say why its steps ran.
pub(crate) fn page(log: &BuildLog, blocks: &[Block]) -> String {
    let path = critical_path(log);
    let targets = Vec::from_iter(log.targets.iter().take(3).map(String::as_str)).join(" ");
    let title =
        escape(&format!("hbuild {targets}{}", if log.targets.len() > 3 { " ..." } else { "" }));
    let zooms: String =
        ZOOMS.map(|by| format!("#zoom{by}:checked ~ figure > svg {{ width: {by}00% }}\n")).concat();
    let sections = [
        ("Timeline", timeline(log, &path)),
        ("Why steps ran", causes(blocks)),
        ("Critical path", critical(&path)),
        ("By GPU target", costs(log, "Target", |it| it.gpu.clone().unwrap_or("host".into()))),
        ("By kind", costs(log, "Kind", |step| step.kind.clone())),
        ("Longest steps", longest(log)),
    ];
    let sections =
        sections.map(|(name, body)| format!("<section><h2>{name}</h2>\n{body}</section>\n"));
    format!(
        "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>\n\
        <meta name=viewport content='width=device-width, initial-scale=1'>\n\
        <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
        <title>{title}</title><style>{STYLE}{zooms}</style>\n<h1>{title}</h1>\n{}\n{}",
        headline(log),
        sections.concat()
    )
}

fn headline(log: &BuildLog) -> String {
    let ending = match log.exit_status {
        0 => "Built in",
        INTERRUPTED => "Stopped after",
        _ => "Failed after",
    };
    let hits = log.steps.iter().filter(|step| !step.status.is_miss()).count();
    format!(
        "<p>{ending} {}, with {}. Of {}, {} were cached. Those that ran took {} of CPU.</p>",
        time(log.wall_ms),
        text::count(log.jobs, "job"),
        text::count(log.steps.len(), "step"),
        share(hits, log.steps.len()),
        time(log.steps.iter().map(|step| step.cpu_ms).sum()),
    )
}

fn timeline(log: &BuildLog, path: &[(&LoggedStep, u64)]) -> String {
    let Rows { waiting, working } = Rows::new(log);
    if working.is_empty() && waiting.is_empty() {
        return "<p>Nothing ran.</p>".to_owned();
    }
    let critical: BTreeSet<_> = path.iter().map(|(step, _)| step.id).collect();
    let gpus: BTreeSet<_> = log.steps.iter().filter_map(|step| step.gpu.as_deref()).collect();
    let colours: BTreeMap<_, _> = gpus.into_iter().zip(COLOURS.into_iter().cycle()).collect();
    let percent = |ms: u64| ms as f64 * 100.0 / log.wall_ms.max(1) as f64;

    let height = (waiting.len() + working.len() + 2) * ROW_HEIGHT;
    let mut svg = format!("<svg height={height} role=img aria-label='The steps over time'>\n");
    for tenth in 0..10 {
        let x = tenth * 10;
        let label = time(log.wall_ms * tenth / 10);
        svg += &format!(
            "<line x1='{x}%' x2='{x}%' y2='100%'/><text x='{x}%' dx=3 y=12>{label}</text>\n"
        );
    }
    for (number, row) in waiting.iter().chain(&working).enumerate() {
        for step in row {
            let own = step.gpu.as_deref().map_or(HOST, |gpu| colours[gpu]);
            let class = match critical.contains(&step.id) {
                _ if number < waiting.len() => " class=waiting",
                true => " class=critical",
                false => "",
            };
            let place = format!(
                "x='{:.4}%' width='{:.4}%' y={} height={}",
                percent(step.start_ms),
                percent(step.wall_ms.max(1)),
                number * ROW_HEIGHT + ROW_HEIGHT * 3 / 2,
                ROW_HEIGHT - 2,
            );
            svg += &format!(
                "<rect {place} fill={}{class}><title>{}\n{}{} in {}, {}</title></rect>\n",
                if step.status == StepStatus::Failed { FAILED } else { own },
                escape(&step.title()),
                step.status.word(),
                step.worker.as_ref().map(|it| format!(" on {}", escape(it))).unwrap_or_default(),
                time(step.wall_ms),
                text::bytes(step.peak_rss_bytes),
            );
            // An inner picture cuts the label off at the end of its bar.
            if percent(step.wall_ms) >= NARROWEST_LABEL {
                svg +=
                    &format!("<svg {place}><text x=2 y=10>{}</text></svg>\n", escape(&label(step)));
            }
        }
    }
    let key = colours.into_iter().chain([("host", HOST), ("failed", FAILED)]);
    let key: String = key
        .map(|(name, fill)| format!("<i style='background:{fill}'></i>{}", escape(name)))
        .collect();
    let zooms = ZOOMS.map(|by| {
        let checked = if by == 1 { " checked" } else { "" };
        format!("<input type=radio name=zoom id=zoom{by}{checked}><label for=zoom{by}>{by}&times;</label>")
    });
    format!(
        "Zoom {} {key}<figure>{svg}</svg></figure>\n<p>Pale bars are actions that wait for the steps \
        inside them. Outlined ones are on the critical path. Point at a bar for its figures.</p>",
        zooms.concat()
    )
}

/// A step's name on its bar, with what tells most first.
fn label(step: &LoggedStep) -> String {
    let own = if step.parent.is_some() { step.path() } else { step.label.clone() };
    format!("{own} {}", step.kind_and_gpu())
}

fn causes(blocks: &[Block]) -> String {
    let row = |block: &Block| {
        let causes =
            block.causes.iter().take(LISTED).map(|cause| format!("<b>{}</b>", escape(cause)));
        let parts = block.parts.iter().take(LISTED).map(|part| escape(&part.line(false)));
        let more =
            block.causes.len().checked_sub(LISTED + 1).map(|it| format!("and {} more", it + 1));
        let steps: usize = block.parts.iter().map(|part| part.count()).sum();
        let lines = Vec::from_iter(causes.chain(more).chain(parts)).join("<br>");
        vec![lines, steps.to_string(), time(block.wall_ms)]
    };
    table(&["Cause", "Steps", "Time"], blocks.iter().map(row))
}

fn critical(path: &[(&LoggedStep, u64)]) -> String {
    let total = time(path.iter().map(|(_, ms)| ms).sum());
    // Of a long path, the steps that matter most, still in their order.
    let mut times: Vec<_> = path.iter().map(|(_, ms)| *ms).collect();
    times.sort_unstable_by(|a, b| b.cmp(a));
    let least = times.get(LISTED - 1).copied().unwrap_or(0);
    let rows = path.iter().filter(|(_, ms)| *ms >= least);
    let rows = rows
        .map(|(step, ms)| vec![escape(&step.title()), time(*ms), text::bytes(step.peak_rss_bytes)]);
    format!(
        "<p>This chain of {} takes {total}, however many cores there are.</p>{}",
        text::count(path.len(), "step"),
        table(&["Step", "Time", "Peak memory"], rows)
    )
}

fn costs(log: &BuildLog, heading: &str, group: impl Fn(&LoggedStep) -> String) -> String {
    let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    own_times(log).into_iter().for_each(|it| groups.entry(group(it.0)).or_default().extend([it]));
    let row = |(name, (steps, times)): (String, (Vec<&LoggedStep>, Vec<u64>))| {
        let count = |status| steps.iter().filter(|step| step.status == status).count();
        let local = count(StepStatus::Cached);
        let remote = count(StepStatus::RemoteCached);
        vec![
            escape(&name),
            (steps.len() - local - remote).to_string(),
            local.to_string(),
            remote.to_string(),
            share(local + remote, steps.len()),
            time(times.iter().sum()),
            time(steps.iter().map(|step| step.cpu_ms).sum()),
            text::bytes(steps.iter().map(|step| step.peak_rss_bytes).max().unwrap_or(0)),
        ]
    };
    let headings = [heading, "Ran", "Cached", "Remote", "Hit rate", "Time", "CPU", "Peak memory"];
    table(&headings, groups.into_iter().map(row))
}

fn longest(log: &BuildLog) -> String {
    let mut steps = own_times(log);
    steps.retain(|(step, _)| step.status.is_miss());
    steps.sort_by_key(|(_, ms)| std::cmp::Reverse(*ms));
    let row = |(step, ms): &(&LoggedStep, u64)| {
        let memory = text::bytes(step.peak_rss_bytes);
        vec![escape(&step.title()), time(*ms), time(step.cpu_ms), memory]
    };
    table(&["Step", "Time", "CPU", "Peak memory"], steps.iter().take(LISTED).map(row))
}

/// The cells are HTML already.
fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.map(|cells| format!("<tr><td>{}\n", cells.join("<td>"))).collect();
    let more = match rows.len().saturating_sub(2 * LISTED) {
        0 if rows.is_empty() => return "<p>None.</p>".to_owned(),
        0 => String::new(),
        more => format!("<p>And {more} more.</p>"),
    };
    let rows = rows[..rows.len().min(2 * LISTED)].concat();
    format!("<table><tr><th>{}\n{rows}</table>{more}", headings.join("<th>"))
}

fn time(ms: u64) -> String {
    text::duration(Duration::from_millis(ms))
}

/// It rounds down, so that 100% means all.
fn share(part: usize, whole: usize) -> String {
    format!("{}%", part * 100 / whole.max(1))
}

fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.iter().fold(text::line(text), |text, (sign, entity)| text.replace(sign, entity))
}
