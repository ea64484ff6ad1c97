//! Reads which links a package's scripts would ask `update-alternatives` for, without running them.
//!
//! Only plain words, and variables that the script sets to plain words, are understood. That covers
//! what debhelper generates, and what the compilers, awks, BLAS and MPI packages write by hand.

use std::collections::BTreeMap;

/// One package's offer for a name such as `cc`.
#[derive(Debug, PartialEq, Eq)]
pub struct Alternative {
    pub priority: i64,
    /// The first is the main one, and the others follow it.
    pub links: Vec<Link>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Link {
    pub at: String,
    /// Its name in `/etc/alternatives`.
    pub name: String,
    pub target: String,
}

pub fn offered(script: &str) -> Vec<Alternative> {
    if !script.contains("update-alternatives") {
        return Vec::new();
    }
    let mut variables = BTreeMap::new();
    let mut offers = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let words: Vec<_> = words
            .map(|word| expand(&word.trim_end_matches(';').replace(['"', '\''], ""), &variables))
            .collect();
        if let [word] = &words[..]
            && let Some((name, value)) = word.split_once('=')
        {
            variables.insert(name.to_owned(), value.to_owned());
        }
        for call in words.split(|word| word.ends_with("update-alternatives")).skip(1) {
            offers.extend(parse(call));
        }
    }
    offers
}

fn parse(arguments: &[String]) -> Option<Alternative> {
    let plain = |path: &String| {
        path.starts_with('/') && !path.contains(['$', '`', '*']) && !path.contains("..")
    };
    let link = |words: &[String]| {
        let usable =
            plain(&words[1]) && plain(&words[3]) && hbuild_core::tree::path::is_name(&words[2]);
        usable.then(|| Link {
            at: words[1].clone(),
            name: words[2].clone(),
            target: words[3].clone(),
        })
    };
    let install = arguments.windows(5).find(|words| words[0] == "--install")?;
    let followers = arguments.windows(4).filter(|words| words[0] == "--slave").filter_map(link);
    Some(Alternative {
        priority: install[4].parse().unwrap_or(0),
        links: [link(install)?].into_iter().chain(followers).collect(),
    })
}

/// Replaces `$name` and `${name}`. An unknown variable stays as it is.
fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|braced| braced.split_once('}'))
            .unwrap_or(piece.split_at(end));
        match variables.get(name).filter(|value| expanded.len() + value.len() < 4096) {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}
