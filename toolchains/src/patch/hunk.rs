//! Applies hunks to a file's content. A hunk may have moved, but each of its lines must match.

/// Which versions of the file have a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
    Both,
}

pub struct Line {
    pub side: Side,
    /// With its newline, if it has one.
    pub text: Vec<u8>,
}

pub struct Hunk {
    pub old_start: usize,
    pub new_start: usize,
    /// Where it is in the patch.
    pub line: usize,
    pub lines: Vec<Line>,
}

/// A hunk that matches nowhere in the file.
pub struct FailedHunk {
    /// Its position among the hunks.
    pub hunk: usize,
    /// Whether the file has the hunk's result instead.
    pub applied: bool,
    /// Where the file comes nearest to the hunk, the first line that differs.
    pub difference: Option<String>,
}

pub fn apply(content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>, FailedHunk> {
    let file: Vec<_> = content.split_inclusive(|&byte| byte == b'\n').collect();
    let mut result = Vec::with_capacity(content.len());
    let mut done = 0;
    let mut offset = 0;
    let all_crlf = file.iter().all(|line| split_ending(line).1 != b"\n");
    for (position, hunk) in hunks.iter().enumerate() {
        // A hunk with no old lines matches anywhere, so it says nothing about line ends.
        let telling = !(all_crlf && hunk.side(Side::Old).is_empty());
        let exact = hunk.find(&file, Side::Old, done, offset, |a, b| a == b).filter(|_| telling);
        let Some(start) = exact.or_else(|| hunk.find(&file, Side::Old, done, offset, alike)) else {
            let applied = !hunk.side(Side::New).is_empty()
                && hunk.find(&file, Side::New, 0, 0, alike).is_some();
            return Err(FailedHunk { hunk: position, applied, difference: hunk.difference(&file) });
        };
        // Where the patch and the file end their lines differently, the file's way is kept.
        let model = file
            .get(start)
            .filter(|line| line.ends_with(b"\n"))
            .or(file.first())
            .filter(|_| exact.is_none());
        let ending = model.map(|line| split_ending(line).1).filter(|ending| !ending.is_empty());
        result.extend(file[done..start].concat());
        (done, offset) = (start, start as isize - hunk.stated(Side::Old) as isize);
        for line in &hunk.lines {
            match (line.side, ending, split_ending(&line.text)) {
                (Side::Old, ..) => {}
                (Side::Both, ..) => result.extend(file[done]),
                (Side::New, Some(ending), (body, [_, ..])) => {
                    result.extend(body.iter().chain(ending))
                }
                (Side::New, ..) => result.extend(&line.text),
            }
            done += usize::from(line.side != Side::New);
        }
    }
    result.extend(file[done..].concat());
    Ok(result)
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line).len())
}

/// Equal but for LF against CRLF.
fn alike(a: &[u8], b: &[u8]) -> bool {
    let (a, a_end) = split_ending(a);
    let (b, b_end) = split_ending(b);
    a == b && a_end.is_empty() == b_end.is_empty()
}

impl Hunk {
    fn side(&self, side: Side) -> Vec<&[u8]> {
        self.lines
            .iter()
            .filter(|line| line.side == side || line.side == Side::Both)
            .map(|line| &line.text[..])
            .collect()
    }

    /// Where the header puts one side, counting from zero. An empty side names the line before it.
    fn stated(&self, side: Side) -> usize {
        let start = if side == Side::Old { self.old_start } else { self.new_start };
        start.saturating_sub((!self.side(side).is_empty()).into())
    }

    /// The place of one side in `file` that is nearest to the stated one, and not before `from`.
    fn find(
        &self,
        file: &[&[u8]],
        side: Side,
        from: usize,
        offset: isize,
        same: fn(&[u8], &[u8]) -> bool,
    ) -> Option<usize> {
        let lines = self.side(side);
        let expected = self.stated(side).saturating_add_signed(offset);
        let last = file.len().checked_sub(lines.len())?;
        if lines.is_empty() {
            return Some(expected).filter(|start| (from..=last).contains(start));
        }
        // Context on one side only means that the file ends on the other. So does a missing newline.
        let [before, after] = [self.lines.first(), self.lines.last()]
            .map(|line| line.is_some_and(|line| line.side == Side::Both));
        let at_start = !before && after && self.old_start <= 1;
        let at_end =
            (before && !after) || self.lines.iter().any(|line| !line.text.ends_with(b"\n"));
        let fits = |&start: &usize| {
            (!at_start || start == 0)
                && (!at_end || start == last)
                && lines.iter().zip(&file[start..]).all(|(a, b)| same(a, b))
        };
        let middle = expected.min(last).max(from);
        let later = (middle..=last).find(fits);
        let earlier = (from..middle.min(last + 1)).rfind(fits);
        later.into_iter().chain(earlier).min_by_key(|start| start.abs_diff(expected))
    }

    fn difference(&self, file: &[&[u8]]) -> Option<String> {
        let lines = self.side(Side::Old);
        let stated = self.stated(Side::Old);
        let agreeing = |start: usize| {
            lines.iter().zip(&file[start..]).take(50).filter(|(a, b)| alike(a, b)).count()
        };
        let start = (0..file.len())
            .max_by_key(|&start| (agreeing(start), std::cmp::Reverse(start.abs_diff(stated))))?;
        let (number, (ours, theirs)) =
            (start + 1..).zip(lines.iter().zip(&file[start..])).find(|(_, (a, b))| !alike(a, b))?;
        let [ours, theirs] = [ours, theirs]
            .map(|line| format!("{:?}", String::from_utf8_lossy(&line[..line.len().min(200)])));
        Some(format!(
            "at line {number}, the patch expects {ours}\nat line {number}, but the file has  {theirs}\n"
        ))
    }
}
