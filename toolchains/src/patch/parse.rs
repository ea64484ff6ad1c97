//! Reads unified diffs, plain or git's. Text between them, such as a mail's, is passed over.

use std::os::unix::ffi::OsStrExt;

use hbuild_core::{Error, Result, text};

use super::hunk::{Hunk, Line, Side};

/// What a patch does to one file. Names are as the patch writes them.
#[derive(Default)]
pub struct Change {
    /// `None` if the file is new.
    pub old: Option<String>,
    /// `None` if the file is deleted.
    pub new: Option<String>,
    /// A deletion that shows in another way: `diff -N` dates the file to 1970, and git leaves
    /// out the content of a binary one.
    pub dated_absent: bool,
    pub kind: ChangeKind,
    /// git's mode for the result.
    pub mode: Option<u32>,
    /// Which mail of a mailbox it is in.
    pub commit: usize,
    pub hunks: Vec<Hunk>,
}

/// How the new name relates to the old.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ChangeKind {
    /// Both stand for one file.
    #[default]
    Same,
    Renamed,
    Copied,
}

struct Parser<'a> {
    lines: Vec<&'a [u8]>,
    next: usize,
}

pub fn parse(patch: &[u8]) -> Result<Vec<Change>> {
    let patch = patch.strip_prefix("\u{feff}".as_bytes()).unwrap_or(patch);
    // This is what `git diff > FILE` writes in Windows PowerShell.
    if patch.starts_with(b"\xff\xfe") || patch.starts_with(b"\xfe\xff") {
        return Err(Error::input("it is saved as UTF-16")
            .with_hint("save it as UTF-8, or make it with `git diff --output=FILE`"));
    }
    let mut parser =
        Parser { lines: patch.split_inclusive(|&byte| byte == b'\n').collect(), next: 0 };
    let mut changes = Vec::new();
    let mut commit = 0;
    while let Some(line) = parser.peek(0) {
        if line.starts_with("diff --git ") || parser.at_names() {
            changes.push(Change { commit, ..parser.change()? });
        } else if line.starts_with("@@ -") && !changes.is_empty() {
            return Err(parser.malformed("this hunk follows no file header; the line counts of the hunk before it may be wrong"));
        } else if line.starts_with("Binary files ") && line.ends_with(" differ") {
            return Err(parser.binary());
        } else {
            commit += usize::from(line.starts_with("From "));
            parser.next += 1;
        }
    }
    if parser.lines.len() == 1 && patch.windows(5).any(|piece| piece == b"\r+++ ") {
        return Err(Error::input("its lines end in carriage returns alone")
            .with_hint("save it with LF or CRLF line ends"));
    } else if changes.is_empty() {
        return Err(Error::input("it holds no unified diff")
            .with_hint("make it with `git diff`, `git format-patch` or `diff -ruN`"));
    }
    Ok(changes)
}

impl Parser<'_> {
    /// A coming line as text, without its end.
    fn peek(&self, ahead: usize) -> Option<String> {
        let line = text::from_bytes(self.lines.get(self.next + ahead)?);
        Some(line.trim_end_matches(['\r', '\n']).to_owned())
    }

    fn starts(&self, ahead: usize, with: &str) -> bool {
        self.lines.get(self.next + ahead).is_some_and(|line| line.starts_with(with.as_bytes()))
    }

    fn at_names(&self) -> bool {
        self.starts(0, "--- ") && self.starts(1, "+++ ")
    }

    fn malformed(&self, why: &str) -> Error {
        Error::input(format!("line {}: {why}", self.lines.len().min(self.next + 1)))
    }

    fn binary(&self) -> Error {
        self.malformed("changes to binary files are not supported")
            .with_hint("add the file with a genrule instead")
    }

    fn change(&mut self) -> Result<Change> {
        let mut change = Change::default();
        let is_git = self.starts(0, "diff --git ");
        if is_git {
            self.git_header(&mut change)?;
        }
        if self.at_names() {
            let [old, new] =
                [0, 1].map(|ahead| self.peek(ahead).unwrap_or_default()[4..].to_owned());
            let [old_absent, new_absent] = [&old, &new]
                .map(|field| field.contains("\t1970-01-01 ") || field.contains("\t1969-12-31 "));
            change.dated_absent = new_absent && !old_absent;
            if change.kind == ChangeKind::Same {
                [change.old, change.new] =
                    [old, new].map(|field| Some(name(&field)).filter(|name| name != "/dev/null"));
            }
            self.next += 2;
            if old_absent && !new_absent && self.starts(0, "@@ -0,0 ") {
                change.old = None;
            }
            if !self.starts(0, "@@ -") {
                return Err(self.malformed("a hunk should start here"));
            }
        }
        if change.old.is_none() && change.new.is_none() {
            return Err(self.malformed("the header before this line names no file"));
        }
        while self.starts(0, "@@ -") {
            change.hunks.push(self.hunk()?);
            // Some editors and tools leave empty lines between hunks.
            let blank = (0..)
                .take_while(|&ahead| self.peek(ahead).is_some_and(|line| line.is_empty()))
                .count();
            self.next += blank;
            // Dropping the rest of a miscounted hunk would apply half of it. `--` starts a header or a signature.
            if blank == 0 && (self.starts(0, "+") || (self.starts(0, "-") && !self.starts(0, "--")))
            {
                return Err(self.malformed("the hunk has more lines than its header says"));
            }
        }
        Ok(change)
    }

    fn git_header(&mut self, change: &mut Change) -> Result<()> {
        (change.old, change.new) =
            git_names(&self.peek(0).unwrap_or_default()["diff --git ".len()..]).unzip();
        self.next += 1;
        while let Some(line) = self.peek(0) {
            let mode = || {
                u32::from_str_radix(line.rsplit(' ').next().unwrap_or_default(), 8)
                    .map_err(|_| self.malformed("a bad mode"))
            };
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["new", "mode", _] => change.mode = Some(mode()?),
                ["new", "file", _] => (change.old, change.mode) = (None, Some(mode()?)),
                ["deleted", "file", _] => change.new = None,
                // These names lack the first folder that all others have.
                [verb @ ("rename" | "copy"), "from", from] => {
                    change.kind =
                        if verb == "copy" { ChangeKind::Copied } else { ChangeKind::Renamed };
                    change.old = Some(with_prefix(change.old.take(), &name(from), "a/"));
                }
                ["rename" | "copy", "to", to] => {
                    change.new = Some(with_prefix(change.new.take(), &name(to), "b/"))
                }
                ["GIT", "binary", _] | ["Binary", "files", _] if change.new.is_some() => {
                    return Err(self.binary());
                }
                ["GIT", "binary", _] | ["Binary", "files", _] => change.dated_absent = true,
                ["old", "mode", _] | ["index" | "similarity" | "dissimilarity", ..] => {}
                _ => break,
            }
            if line.ends_with(" 160000") {
                return Err(self.malformed("a patch cannot change a submodule"));
            }
            self.next += 1;
        }
        Ok(())
    }

    fn hunk(&mut self) -> Result<Hunk> {
        let header = self.peek(0).unwrap_or_default();
        let mut ranges = header.split(' ').skip(1).zip(['-', '+']).map(|(range, sign)| {
            let range = range.strip_prefix(sign)?;
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            Some((start.parse::<u32>().ok()? as usize, count.parse::<u32>().ok()?))
        });
        let (Some(Some((old_start, mut old))), Some(Some((new_start, mut new)))) =
            (ranges.next(), ranges.next())
        else {
            return Err(self.malformed("a bad hunk header"));
        };
        // A header that ends in CRLF shows that the whole patch was converted on its way here.
        let converted = self.lines[self.next].ends_with(b"\r\n");
        let mut hunk = Hunk { old_start, new_start, line: self.next + 1, lines: Vec::new() };
        self.next += 1;
        while old > 0 || new > 0 {
            let short = || self.malformed("the hunk has fewer lines than its header says");
            let raw = self.lines.get(self.next).ok_or_else(short)?;
            let raw = raw.strip_suffix(b"\n").unwrap_or(raw);
            let (side, content) = match raw.strip_suffix(b"\r").filter(|_| converted).unwrap_or(raw)
            {
                [b' ', content @ ..] => (Side::Both, content),
                [b'-', content @ ..] => (Side::Old, content),
                [b'+', content @ ..] => (Side::New, content),
                // Mailers and editors drop the space before an empty line, or before a tab.
                content @ ([] | [b'\r'] | [b'\t', ..]) => (Side::Both, content),
                _ => return Err(short()),
            };
            old = old.checked_sub((side != Side::New).into()).ok_or_else(short)?;
            new = new.checked_sub((side != Side::Old).into()).ok_or_else(short)?;
            let unended = self.starts(1, "\\");
            hunk.lines
                .push(Line { side, text: [content, if unended { b"" } else { b"\n" }].concat() });
            self.next += 1 + usize::from(unended);
        }
        Ok(hunk)
    }
}

/// The two names of a `diff --git` line. Where they hold spaces and differ, later lines give them.
fn git_names(both: &str) -> Option<(String, String)> {
    let splits: Vec<_> =
        both.match_indices(' ').map(|(at, _)| (name(&both[..at]), name(&both[at + 1..]))).collect();
    let tail = |name: &str| name.split_once('/').map_or(name, |(_, tail)| tail).to_owned();
    splits
        .iter()
        .find(|(old, new)| tail(old) == tail(new))
        .or(splits.first().filter(|_| splits.len() == 1))
        .cloned()
}

fn with_prefix(whole: Option<String>, name: &str, usual: &str) -> String {
    whole.filter(|whole| whole.ends_with(name)).unwrap_or_else(|| format!("{usual}{name}"))
}

/// The name at the start of `field`: quoted as in C, or up to a tab or a date.
fn name(field: &str) -> String {
    let Some(quoted) = field.strip_prefix('"') else {
        let is_date = |rest: &str| {
            rest.get(..11).is_some_and(|day| day.replace(|c: char| c.is_ascii_digit(), "") == "-- ")
        };
        let date =
            || field.match_indices(' ').map(|(at, _)| at).find(|at| is_date(&field[at + 1..]));
        return field[..field.find('\t').or_else(date).unwrap_or(field.len())]
            .trim_end_matches(' ')
            .to_owned();
    };
    let quoted = text::decode(quoted);
    let mut bytes = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, size) = match *rest {
            [] | [b'"', ..] => return text::from_bytes(&bytes),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => {
                let escape = b"abtnvfr".iter().position(|&known| known == letter);
                (escape.map_or(letter, |at| 7 + at as u8), 2)
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[size..];
    }
}
