//! Lists of GPU targets, in one spelling and one order, so that equal lists give equal keys.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{Error, Result, suggest};

/// The processors of clang 22, with gfx940 and gfx941 from clang 17.
const PROCESSORS: &str = "gfx600 gfx601 gfx602 gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 \
    gfx802 gfx803 gfx805 gfx810 gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx940 \
    gfx941 gfx942 gfx950 gfx1010 gfx1011 gfx1012 gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 \
    gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 \
    gfx1201 gfx1250 gfx1251 gfx9-generic gfx9-4-generic gfx10-1-generic gfx10-3-generic \
    gfx11-generic gfx12-generic";
const FEATURES: [&str; 2] = ["sramecc", "xnack"];
/// The architectures of clang 22.
const SM: &str = "20 21 30 32 35 37 50 52 53 60 61 62 70 72 75 80 86 87 88 89 90 90a 100 100a \
    100f 101 101a 101f 103 103a 103f 110 110a 110f 120 120a 120f 121 121a 121f";

/// Target ids such as `gfx90a:xnack+`, whose processors are known or among `extra`.
pub fn gfx_list(lists: &[String], extra: &[String]) -> Result<Vec<String>> {
    let known: Vec<_> = PROCESSORS.split(' ').chain(extra.iter().map(String::as_str)).collect();
    let mut targets = BTreeSet::new();
    let mut first_of = BTreeMap::new();
    for word in words(lists)? {
        let mut parts = word.split(':');
        let processor = parts.next().unwrap_or_default();
        if !known.contains(&processor) {
            return Err(unknown_processor(processor, &known));
        }
        let features = features(&word, parts)?;
        let id = features
            .iter()
            .fold(processor.to_owned(), |id, (name, sign)| format!("{id}:{name}{sign}"));
        // The runtime could not choose between them, so clang refuses the pair too.
        let names: Vec<_> = features.into_keys().collect();
        let (other, its_names) =
            first_of.entry(processor.to_owned()).or_insert((id.clone(), names.clone()));
        if *its_names != names {
            return Err(Error::input(format!("`{other}` and `{id}` cannot be built together"))
                .with_hint("name a feature in every target of a processor, or in none"));
        }
        targets.insert(id);
    }
    Ok(targets.into_iter().collect())
}

/// Processors that are newer than the known ones.
pub fn new_gfx_list(lists: &[String]) -> Result<Vec<String>> {
    let words = words(lists)?;
    match words.iter().find(|word| !word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')) {
        Some(word) => Err(Error::input(format!("`{word}` is not the name of a processor"))
            .with_hint("name it without features, as in gfx1300")),
        None => Ok(words),
    }
}

/// Architectures such as `80` and `90a`, which may also be typed as `sm_80` or `8.0`.
pub fn sm_list(lists: &[String]) -> Result<Vec<String>> {
    let position = |word: &String| {
        let number =
            word.strip_prefix("sm").unwrap_or(word).trim_start_matches('_').replace('.', "");
        SM.split(' ').enumerate().find(|(_, known)| *known == number).ok_or_else(|| {
            let hint = match suggest(&number, SM.split(' ')) {
                _ if word.starts_with("gfx") => "AMD targets belong in `--gfx`".to_owned(),
                Some(known) => format!("did you mean `{known}`? The known ones are {SM}"),
                None => format!("the known ones are {SM}"),
            };
            Error::input(format!("unknown GPU target `{word}`")).with_hint(hint)
        })
    };
    let sorted = words(lists)?.iter().map(position).collect::<Result<BTreeSet<_>>>()?;
    Ok(sorted.into_iter().map(|(_, known)| known.to_owned()).collect())
}

fn words(lists: &[String]) -> Result<Vec<String>> {
    let words =
        lists.iter().flat_map(|list| list.split(|c: char| c.is_whitespace() || ",;".contains(c)));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect();
    if words.iter().any(|word| word == "native") {
        return Err(Error::input("`native` would make the output depend on this machine's GPU")
            .with_hint("name the targets; `rocminfo` or `nvidia-smi --query-gpu=compute_cap --format=csv` shows yours"));
    }
    Ok(words)
}

/// The sign of each feature of `target`, in the order that clang writes them.
fn features<'a>(
    target: &str,
    typed: impl Iterator<Item = &'a str>,
) -> Result<BTreeMap<&'static str, char>> {
    let mut features = BTreeMap::new();
    for feature in typed {
        let known = FEATURES.into_iter().find_map(|name| match feature.strip_prefix(name)? {
            "+" => Some((name, '+')),
            "-" => Some((name, '-')),
            _ => None,
        });
        let Some((name, sign)) = known else {
            return Err(Error::input(format!("unknown feature `{feature}` in `{target}`"))
                .with_hint("the features are xnack+, xnack-, sramecc+ and sramecc-"));
        };
        if features.insert(name, sign).is_some_and(|other| other != sign) {
            return Err(Error::input(format!("`{target}` turns {name} both on and off"))
                .with_hint("write two targets"));
        }
    }
    Ok(features)
}

fn unknown_processor(typed: &str, known: &[&str]) -> Error {
    const NEWER: &str = "a processor newer than hbuild goes in `extra_gfx` in hbuild.toml";
    let spelt = if typed.starts_with(|c: char| c.is_ascii_digit()) {
        format!("gfx{typed}")
    } else {
        typed.to_owned()
    };
    // Many names are one edit apart, so one with the same characters is the best guess.
    let letters = |name: &str| {
        let mut letters: Vec<_> = name.replace('o', "0").chars().collect();
        letters.sort_unstable();
        letters
    };
    let shuffled = known.iter().copied().filter(|name| letters(name) == letters(&spelt));
    let hint = match suggest(&spelt, shuffled).or_else(|| suggest(&spelt, known.iter().copied())) {
        _ if typed.starts_with("sm") => "NVIDIA targets belong in `--sm`".to_owned(),
        Some(similar) => format!("did you mean `{similar}`? If not, {NEWER}"),
        None => format!("targets look like gfx90a, gfx90a:xnack+ or gfx11-generic; {NEWER}"),
    };
    Error::input(format!("unknown GPU target `{typed}`")).with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gfx(list: &str) -> Result<Vec<String>> {
        gfx_list(&[list.to_owned()], &[])
    }

    #[test]
    fn every_spelling_of_a_list_gives_the_same_targets() {
        let expected = ["gfx1030", "gfx11-generic", "gfx90a:sramecc-:xnack+"];
        assert_eq!(gfx("gfx90a:sramecc-:xnack+,gfx11-generic,gfx1030").unwrap(), expected);
        assert_eq!(
            gfx(" GFX1030; gfx11-generic gfx90A:xnack+:sramecc-,,gfx1030;").unwrap(),
            expected
        );
        assert_eq!(sm_list(&["100;SM_80 9.0a,80".into()]).unwrap(), ["80", "90a", "100"]);
    }

    #[test]
    fn mistakes_get_a_fitting_hint() {
        for (list, hint) in [
            ("gfx9a0", "`gfx90a`"),
            ("gfx9O8", "`gfx908`"),
            ("90a", "`gfx90a`"),
            ("gfx1030,native", "name the targets"),
            ("sm_80", "--sm"),
            ("gfx90a:xnack", "xnack+"),
            ("gfx90a:xnack+:xnack-", "two targets"),
            ("gfx90a,gfx90a:xnack+", "every target"),
        ] {
            assert!(gfx(list).unwrap_err().hint.as_ref().unwrap().contains(hint), "{list}");
        }
        assert_eq!(gfx("gfx90a:xnack+,gfx90a:xnack-").unwrap().len(), 2);
        assert!(sm_list(&["81".into()]).is_err());
    }
}
