//! pacman's order of versions, and its relations such as `glibc>=2.36`.

use std::cmp::Ordering;

/// A name, with the versions that will do.
#[derive(Clone, Copy)]
pub struct Relation<'a> {
    pub name: &'a str,
    operator: &'a str,
    pub version: &'a str,
}

impl<'a> Relation<'a> {
    pub fn parse(text: &'a str) -> Self {
        let is_operator = |c| "<=>".contains(c);
        let (name, rest) =
            text.trim().split_at(text.trim().find(is_operator).unwrap_or(text.trim().len()));
        let version = rest.trim_start_matches(is_operator);
        Self {
            name: name.trim(),
            operator: &rest[..rest.len() - version.len()],
            version: version.trim(),
        }
    }

    /// `version` is empty for a name that is provided without one.
    pub fn accepts(self, name: &str, version: &str) -> bool {
        let holds = || match compare(version, self.version) {
            Ordering::Less => self.operator.contains('<'),
            Ordering::Equal => self.operator.contains('='),
            Ordering::Greater => self.operator.contains('>'),
        };
        name == self.name && (self.operator.is_empty() || !version.is_empty() && holds())
    }
}

/// A release counts only if both have one.
fn compare(a: &str, b: &str) -> Ordering {
    fn parts(text: &str) -> (&str, &str, Option<&str>) {
        let (epoch, rest) = text.split_once(':').unwrap_or(("0", text));
        rest.rsplit_once('-')
            .map_or((epoch, rest, None), |(version, release)| (epoch, version, Some(release)))
    }
    let a = parts(a);
    let b = parts(b);
    let releases = a.2.zip(b.2).map_or(Ordering::Equal, |(a, b)| compare_part(a, b));
    compare_part(a.0, b.0).then(compare_part(a.1, b.1)).then(releases)
}

/// Runs of digits and of letters are compared in turn, and digits beat letters.
fn compare_part(mut a: &str, mut b: &str) -> Ordering {
    fn run(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
        text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
    }
    while !a.is_empty() && !b.is_empty() {
        let (gap_a, gap_b);
        (gap_a, a) = run(a, |c| !c.is_ascii_alphanumeric());
        (gap_b, b) = run(b, |c| !c.is_ascii_alphanumeric());
        if a.is_empty() || b.is_empty() {
            break;
        }
        let is_number = a.starts_with(|c: char| c.is_ascii_digit());
        let belongs = |c: char| c.is_ascii_alphanumeric() && c.is_ascii_digit() == is_number;
        let (ours, theirs);
        ((ours, a), (theirs, b)) = (run(a, belongs), run(b, belongs));
        let digits = |text: &str| text.trim_start_matches('0').to_owned();
        let order = match (is_number, theirs.is_empty()) {
            (true, true) => Ordering::Greater,
            (false, true) => Ordering::Less,
            (true, false) => {
                (digits(ours).len(), digits(ours)).cmp(&(digits(theirs).len(), digits(theirs)))
            }
            (false, false) => ours.cmp(theirs),
        };
        match gap_a.len().cmp(&gap_b.len()).then(order) {
            Ordering::Equal => {}
            order => return order,
        }
    }
    // Letters at the end mark a version before the plain one, and anything else one after it.
    let rank =
        |rest: &str| rest.chars().next().map_or(1, |c| if c.is_ascii_alphabetic() { 0 } else { 2 });
    rank(a).cmp(&rank(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_have_pacmans_order() {
        let rising = "1.0a 1.0b 1.0beta 1.0rc 1.0 1.0.a 1.0.1 1.1 1.9-1 1.9-2 1.10 2 1:0.1";
        let rising: Vec<_> = rising.split(' ').collect();
        for (at, a) in rising.iter().enumerate() {
            for (other, b) in rising.iter().enumerate() {
                assert_eq!(compare(a, b), at.cmp(&other), "{a} and {b}");
            }
        }
        assert!(Relation::parse("x=1.9").accepts("x", "1.09-7"));
        assert!(!Relation::parse("x>=1").accepts("x", ""));
    }
}
