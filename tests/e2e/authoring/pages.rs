//! The manual's pages, as input for tests.

use std::path::{Path, PathBuf};

pub fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)
}

/// The language and the text of each fenced block.
pub fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs_err::read_to_string(path(page)).unwrap();
    let fenced = text.split("\n```").skip(1).step_by(2);
    let parts = fenced.map(|block| block.split_once('\n').unwrap());
    parts.map(|(language, text)| (language.to_owned(), format!("{text}\n"))).collect()
}

/// Expects the lines of `shown` among those of `output`, in order. `…` stands for any text.
#[track_caller]
pub fn assert_shows(output: &str, shown: &str) {
    let mut lines = output.lines();
    for pattern in shown.lines() {
        let found = lines.any(|line| matches(pattern, line));
        assert!(found, "the page shows `{pattern}`, which is not in:\n{output}");
    }
}

fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, more)) = pattern.split_once('…') else { return pattern == line };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| matches(more, rest)))
    })
}
