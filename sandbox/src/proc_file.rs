//! Reads the files of `/proc/PID` whose lines are `Name: number`, such as `status`.

use std::str::FromStr;

/// The text of one such file.
pub struct ProcFile(String);

impl ProcFile {
    /// Reads `/proc/{process}/{name}`. It is empty if the process has ended.
    pub fn read(process: impl std::fmt::Display, name: &str) -> Self {
        let bytes = std::fs::read(format!("/proc/{process}/{name}")).unwrap_or_default();
        // A process can give itself a name that is not UTF-8.
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The number after `field`, without its unit.
    pub fn number<T: FromStr>(&self, field: &str) -> Option<T> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse().ok()
    }
}
