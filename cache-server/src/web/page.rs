//! The status page. It holds only numbers, never a client's text.

use crate::metrics::Metrics;

pub fn render(metrics: &Metrics) -> String {
    let size = metrics.size_bytes.get() as u64;
    let quota = metrics.quota_bytes.get() as u64;
    let evicted = bytes(metrics.evicted_bytes.get());
    let rows = [
        ("Hit rate", rate(metrics.result_hits.get(), metrics.result_misses.get())),
        ("Blob hit rate", rate(metrics.blob_hits.get(), metrics.blob_misses.get())),
        ("Size", format!("{} of {}", bytes(size), bytes(quota))),
        ("Entries", metrics.entries.get().to_string()),
        ("Evictions", format!("{} ({evicted})", metrics.evictions.get())),
        ("Damaged entries", metrics.damaged_entries.get().to_string()),
        ("Storage errors", metrics.storage_errors.get().to_string()),
        ("Received", bytes(metrics.received_bytes.get())),
        ("Sent", bytes(metrics.sent_bytes.get())),
        ("Connections", metrics.connections.get().to_string()),
    ];
    let rows =
        rows.map(|(name, value)| format!("<tr><th>{name}</th><td>{value}</td></tr>\n")).concat();
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="10">
<title>hbuild-cache</title>
<style>
body {{ font: 1rem/1.6 system-ui; max-width: 30rem; margin: 2rem auto; padding: 0 1rem }}
table, meter {{ width: 100% }} th {{ text-align: left }} td {{ text-align: right }}
</style>
<h1>hbuild-cache {version}</h1>
<meter aria-label="Share of the quota in use" value="{size}" max="{quota}"></meter>
<table>
{rows}</table>
<p>Counts are since the server started. <a href="metrics">Metrics</a></p>
</html>
"#
    )
}

fn rate(hits: u64, misses: u64) -> String {
    match hits + misses {
        0 => "no lookups yet".into(),
        all => format!("{:.1}% ({hits} of {all})", 100.0 * hits as f64 / all as f64),
    }
}

fn bytes(count: u64) -> String {
    match (count.max(1).ilog2() / 10).min(4) {
        0 => format!("{count} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
