//! Reads which links a package's scripts would ask `update-alternatives` for, without running them.
//!
//! Only plain words, variables that the script sets to plain words, and loops over an array of them are
//! understood. That covers what debhelper generates, and what the compilers, awks, BLAS, MPI and AMD's
//! packages write by hand.

use std::collections::BTreeMap;

const PROGRAM: &str = "update-alternatives";
/// The most values that a loop is followed for.
const MAX_ITEMS: usize = 256;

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
    if !script.contains(PROGRAM) {
        return Vec::new();
    }
    let mut variables = BTreeMap::new();
    let mut arrays = BTreeMap::new();
    // The variable of the loop that the script is in, and its values.
    let mut repeated: Option<(String, Vec<String>)> = None;
    let mut offers = Vec::new();
    let script = script.replace("\\\n", " ");
    let mut lines = script.lines();
    while let Some(line) = lines.next() {
        if let Some((name, first)) = line.trim().split_once("=(")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let mut items = Vec::new();
            for line in [first].into_iter().chain(lines.by_ref()) {
                items.extend(words_of(line.split(')').next().unwrap_or_default(), &variables));
                if line.contains(')') {
                    break;
                }
            }
            items.truncate(MAX_ITEMS);
            arrays.insert(format!("${{{name}[@]}}"), items);
            continue;
        }
        let words = words_of(line, &variables);
        match &words[..] {
            [word] if let Some((name, value)) = word.split_once('=') => {
                variables.insert(name.to_owned(), value.to_owned());
            }
            [keyword, name, _, list, ..] if keyword == "for" => {
                repeated = arrays.get(list).map(|items| (name.clone(), items.clone()));
            }
            _ => {}
        }
        match &repeated {
            Some((name, items)) if line.contains(PROGRAM) => {
                for item in items {
                    variables.insert(name.clone(), item.clone());
                    offers.extend(calls(&words_of(line, &variables)));
                }
                variables.remove(name);
            }
            _ => offers.extend(calls(&words)),
        }
        if words.last().is_some_and(|word| word == "done") {
            repeated = None;
        }
    }
    offers
}

fn words_of(line: &str, variables: &BTreeMap<String, String>) -> Vec<String> {
    let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
    let word = |word: &str| expand(&word.trim_end_matches(';').replace(['"', '\''], ""), variables);
    words.map(word).collect()
}

fn calls(words: &[String]) -> impl Iterator<Item = Alternative> {
    words.split(|word| word.ends_with(PROGRAM)).skip(1).filter_map(parse)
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
