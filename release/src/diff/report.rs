//! The result of a comparison, as text and as JSON. Every string in it is safe for a terminal.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::names;

/// The version of the JSON forms.
pub(super) const VERSION: u32 = 1;

/// Whether two things, A and B, are the same, and where they are not.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    version: u32,
    same: bool,
    complete: bool,
    causes: BTreeSet<Cause>,
    findings: Vec<Finding>,
}

/// One difference, or a note on what was left out.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The way to it, from the outside in.
    pub(super) location: Vec<Step>,
    pub(super) change: Change,
    /// What differs, in words.
    pub(super) summary: String,
    /// What A has there, and what B has.
    pub(super) values: Option<[String; 2]>,
    /// What it looks like the result of.
    pub(super) causes: BTreeSet<Cause>,
}

/// One level of a location.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Step {
    pub(super) kind: Level,
    /// Its name. That of a symbol is demangled.
    pub(super) name: String,
}

/// What a [`Step`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Level {
    /// A member of a folder, an archive or an image.
    File,
    /// A section of an ELF file.
    Section,
    /// One of several fat binaries in a section, counted from 1.
    Bundle,
    /// The code object for a GPU target.
    Target,
    /// A GPU kernel.
    Kernel,
    /// Any other function.
    Function,
    Variable,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Change {
    /// The bytes differ.
    Content,
    /// Only A has it.
    Removed,
    /// Only B has it.
    Added,
    /// A time, an owner, a mode or the like differs.
    Metadata,
    /// Both have the same things in another order.
    Order,
    /// The same content is compressed or laid out in another way.
    Encoding,
    /// One side is malformed or past a limit, so only bytes were compared.
    Unreadable,
    /// The comparison left something out here.
    Cut,
}

/// The usual reasons for which two builds differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Cause {
    /// A date or a time.
    TimeStamp,
    /// An absolute path.
    Path,
    /// The order of files, lines or symbols.
    Ordering,
    /// A hash of the binary or of its debug file, which follows any other change.
    BuildId,
    /// The name of a compiler's temporary file.
    TemporaryName,
    /// The id that a HIP or CUDA compiler gives a compilation unit.
    UnitId,
    /// A compressor, or its settings.
    Compression,
}

impl Comparison {
    /// Without `findings`, the two are the same.
    pub(super) fn new(findings: Vec<Finding>) -> Self {
        let is_gap = |finding: &Finding| matches!(finding.change, Change::Cut | Change::Unreadable);
        Self {
            version: VERSION,
            same: findings.is_empty(),
            complete: !findings.iter().any(is_gap),
            causes: findings.iter().flat_map(|finding| finding.causes.iter().copied()).collect(),
            findings,
        }
    }

    /// Whether the two are the same, byte for byte.
    pub fn is_same(&self) -> bool {
        self.same
    }

    /// The differences. Two things that differ have at least one.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether a limit on time or on findings left something out.
    pub fn is_cut(&self) -> bool {
        self.findings.iter().any(|finding| finding.change == Change::Cut)
    }
}

impl Finding {
    pub(super) fn new(change: Change, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self { location: Vec::new(), change, summary, values: None, causes: BTreeSet::new() }
    }

    pub(super) fn metadata(summary: impl Into<String>, values: [String; 2]) -> Self {
        Self::new(Change::Metadata, summary).with_values(values)
    }

    pub(super) fn with_values(self, values: [String; 2]) -> Self {
        Self { values: Some(values), ..self }
    }

    pub(super) fn with_causes(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.causes.extend(causes);
        self
    }
}

impl Step {
    pub(super) fn new(kind: Level, name: impl AsRef<[u8]>) -> Self {
        Self { kind, name: names::shown(name.as_ref()) }
    }
}

/// The findings, without a final newline.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.same {
            return f.write_str("The two are the same.");
        }
        let mut lines = Vec::new();
        for group in self.findings.chunk_by(|a, b| a.location == b.location) {
            let location = &group[0].location;
            lines.push(if location.is_empty() { "(top)".into() } else { join(location, " > ") });
            for Finding { summary, values, causes, .. } in group {
                lines.push(match causes.is_empty() {
                    true => format!("  {summary}"),
                    false => format!("  {summary} [{}]", join(causes, ", ")),
                });
                if let Some([a, b]) = values {
                    lines.push(format!("    A: {a}\n    B: {b}"));
                }
            }
        }
        if !self.causes.is_empty() {
            lines.push(format!("Likely causes: {}.", join(&self.causes, ", ")));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Level::File => "",
            Level::Section => "section ",
            Level::Bundle => "bundle ",
            Level::Target => "target ",
            Level::Kernel => "kernel ",
            Level::Function => "function ",
            Level::Variable => "variable ",
        };
        write!(f, "{kind}{}", self.name)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TimeStamp => "time stamp",
            Self::Path => "path",
            Self::Ordering => "ordering",
            Self::BuildId => "build id",
            Self::TemporaryName => "temporary name",
            Self::UnitId => "compilation unit id",
            Self::Compression => "compression",
        })
    }
}

pub(super) fn join(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
