//! Relations between packages, such as `libc6 (>= 2.38)`.

use std::fmt;

use debversion::Version;

/// A package name, and perhaps a bound on its version.
#[derive(Clone, Debug)]
pub struct Relation {
    /// It keeps the qualifier of a foreign architecture, so that no package matches it.
    pub name: String,
    pub bound: Option<(&'static str, Version)>,
}

impl Relation {
    pub fn parse(text: &str, architecture: &str) -> Option<Self> {
        let (name, bound) =
            text.split_once('(').map_or((text, None), |(name, bound)| (name, Some(bound)));
        let name = match name.trim().split_once(':') {
            Some((name, qualifier)) if ["any", "native", architecture].contains(&qualifier) => name,
            _ => name.trim(),
        };
        let bound = match bound {
            Some(bound) => {
                let bound = bound.trim().strip_suffix(')')?;
                let operator = ["<<", "<=", ">=", ">>", "=", "<", ">"]
                    .into_iter()
                    .find(|operator| bound.starts_with(operator))?;
                Some((operator, bound[operator.len()..].trim().parse().ok()?))
            }
            None => None,
        };
        let valid = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._:".contains(&byte));
        valid.then(|| Self { name: name.to_owned(), bound })
    }

    /// Reads a field such as `Depends`: groups between commas, alternatives between bars.
    pub fn parse_groups(field: &str, architecture: &str) -> Option<Vec<Vec<Self>>> {
        let groups = field.split(',').filter(|group| !group.trim().is_empty());
        groups
            .map(|group| group.split('|').map(|text| Self::parse(text, architecture)).collect())
            .collect()
    }

    /// Whether `version` is within the bound. A name that is provided without a version meets no bound.
    pub fn allows(&self, version: Option<&Version>) -> bool {
        let Some((operator, limit)) = &self.bound else { return true };
        version.is_some_and(|version| match *operator {
            "<<" => version < limit,
            // To dpkg, the obsolete single signs include equality.
            "<=" | "<" => version <= limit,
            ">=" | ">" => version >= limit,
            ">>" => version > limit,
            _ => version == limit,
        })
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bound {
            Some((operator, version)) => write!(f, "{} ({operator} {version})", self.name),
            None => f.write_str(&self.name),
        }
    }
}
