//! Lists of GPU targets, in one spelling and one order, so that equal lists give equal keys.
//!
//! A name of a finished generation of GPUs is known or is a typo, and is refused at once. One of a
//! generation that still grows is left to the toolchain's compiler, which may be newer than hbuild.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{Error, Result, suggest};

/// The processors of clang 22, with gfx940 and gfx941 from clang 17. The last is portable SPIR-V.
const PROCESSORS: &str = "gfx600 gfx601 gfx602 gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 \
    gfx802 gfx803 gfx805 gfx810 gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx940 \
    gfx941 gfx942 gfx950 gfx1010 gfx1011 gfx1012 gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 \
    gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 \
    gfx1201 gfx1250 gfx1251 gfx9-generic gfx9-4-generic gfx10-1-generic gfx10-3-generic \
    gfx11-generic gfx12-generic amdgcnspirv";
const FEATURES: [&str; 2] = ["sramecc", "xnack"];
/// NVIDIA's architectures before Blackwell, which is 100.
const EARLY_SM: &str = "20 21 30 32 35 37 50 52 53 60 61 62 70 72 75 80 86 87 88 89 90 90a";

/// Target ids such as `gfx90a:xnack+`, whose processors are known, new or among `extra`.
pub fn gfx_list(lists: &[String], extra: &[String]) -> Result<Vec<String>> {
    let known: Vec<_> = PROCESSORS.split(' ').chain(extra.iter().map(String::as_str)).collect();
    let mut targets = BTreeSet::new();
    let mut first_of = BTreeMap::new();
    for word in words(lists)? {
        let mut parts = word.split(':');
        let processor = parts.next().unwrap_or_default();
        if !known.contains(&processor) && !could_be_new(processor) {
            return Err(unknown_processor(processor, &known));
        }
        let features = features(&word, parts)?;
        if processor == "amdgcnspirv" && !features.is_empty() {
            return Err(Error::input(format!("`{word}` has features, which SPIR-V cannot have"))
                .with_hint(
                    "write `amdgcnspirv`; the runtime compiles it for the GPU as it is set up",
                ));
        }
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

/// Whether `processor` is well formed, and of gfx95x, of gfx115x or of a later generation.
fn could_be_new(processor: &str) -> bool {
    let Some(name) = processor.strip_prefix("gfx") else { return false };
    match name.strip_suffix("-generic").map_or(name.as_bytes(), str::as_bytes) {
        [b'1', b'1'..=b'9'] | [b'1', b'1'..=b'9', b'-', b'0'..=b'9'] => name.ends_with("-generic"),
        _ if name.ends_with("-generic") => false,
        [b'9', b'5', step]
        | [b'1', b'1', b'5'..=b'9', step]
        | [b'1', b'2'..=b'9', b'0'..=b'9', step] => step.is_ascii_hexdigit(),
        _ => false,
    }
}

/// Processors whose names follow no pattern that hbuild knows.
pub fn new_gfx_list(lists: &[String]) -> Result<Vec<String>> {
    let words = words(lists)?;
    match words.iter().find(|word| !word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')) {
        Some(word) => Err(Error::input(format!("`{word}` is not the name of a processor"))
            .with_hint("name it without features, as in gfx1300")),
        None => Ok(words),
    }
}

/// What is asked of one architecture. In CMake's spelling, `90` is plain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Code {
    /// Machine code, and PTX where a build adds that by itself.
    Plain,
    /// Machine code alone.
    Real,
    /// PTX alone.
    Virtual,
}

/// Architectures as CMake spells them: `80`, `100f`, `90a-real` or `90-virtual`. They may also be typed
/// as nvcc's `sm_80` and `compute_90`, or as PyTorch's `8.0` and `9.0+PTX`.
pub fn sm_list(lists: &[String]) -> Result<Vec<String>> {
    // Among names of one length, the order of text is that of numbers.
    let mut asked = BTreeMap::<(usize, String), BTreeSet<Code>>::new();
    for word in words(lists)? {
        let (name, codes) = architecture(&word)?;
        let digits = name.trim_end_matches(['a', 'f']).len();
        asked.entry((digits, name)).or_default().extend(codes);
    }
    let has_machine_code = |name: &str| {
        asked.iter().any(|(key, codes)| key.1 == name && codes.first() != Some(&Code::Virtual))
    };
    let mut targets = Vec::new();
    for ((_, name), codes) in &asked {
        let plain =
            name.strip_suffix('f').filter(|it| has_machine_code(it) && has_machine_code(name));
        if let Some(plain) = plain {
            return Err(Error::input(format!("`{plain}` and `{name}` cannot be built together"))
                .with_hint(format!(
                    "nvcc gives both one name; `{name}` runs wherever `{plain}` does"
                )));
        }
        if codes.contains(&Code::Virtual) {
            targets.extend(has_machine_code(name).then(|| format!("{name}-real")));
            targets.push(format!("{name}-virtual"));
        } else {
            targets.push(if codes.contains(&Code::Plain) {
                name.clone()
            } else {
                format!("{name}-real")
            });
        }
    }
    Ok(targets)
}

/// The architecture that `word` names, such as `90a`, and the code that it asks for.
fn architecture(word: &str) -> Result<(String, &'static [Code])> {
    let (name, codes): (_, &[Code]) = if let Some(name) = word.strip_suffix("-real") {
        (name, &[Code::Real])
    } else if let Some(name) = word.strip_suffix("-virtual").or(word.strip_prefix("compute_")) {
        (name, &[Code::Virtual])
    } else if let Some(name) = word.strip_suffix("+ptx") {
        (name, &[Code::Real, Code::Virtual])
    } else {
        (word, &[Code::Plain])
    };
    let name = name.strip_prefix("sm").unwrap_or(name).trim_start_matches('_').replace('.', "");
    let is_late = matches!(
        name.as_bytes(),
        [b'1', b'0'..=b'9', b'0'..=b'9'] | [b'1', b'0'..=b'9', b'0'..=b'9', b'a' | b'f']
    );
    if is_late || EARLY_SM.split(' ').any(|known| known == name) {
        return Ok((name, codes));
    }
    let known = format!(
        "targets are {EARLY_SM}, then 100, 100a, 100f and so on, each perhaps with `-real` or `-virtual`"
    );
    let hint = match suggest(&name, EARLY_SM.split(' ')) {
        _ if word.starts_with("gfx") || word.starts_with("amd") => "AMD targets belong in `--gfx`".to_owned(),
        _ if word.starts_with("all") => "name the targets, so that outputs can be checked for them; `nvcc --list-gpu-code` shows a compiler's".to_owned(),
        Some(similar) => format!("did you mean `{similar}`? The {known}"),
        None => format!("the {known}"),
    };
    Err(Error::input(format!("unknown GPU target `{word}`")).with_hint(hint))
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
    const NEWER: &str = "a processor that hbuild does not know goes in `extra_gfx` in hbuild.toml";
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
    fn the_spellings_of_cmake_nvcc_and_pytorch_give_cmake_s() {
        for (typed, expected) in [
            ("sm_100f 90a-real;90-virtual,100a", "90-virtual 90a-real 100a 100f"),
            ("compute_75 8.6+PTX 12.0f", "75-virtual 86-real 86-virtual 120f"),
            ("90 90-real 80 80-virtual", "80-real 80-virtual 90"),
            ("100-virtual 100f", "100-virtual 100f"),
        ] {
            let targets = sm_list(&[typed.into()]).unwrap();
            assert_eq!(targets.join(" "), expected);
            assert_eq!(sm_list(&targets).unwrap(), targets);
        }
        for wrong in ["90f", "80a", "900", "1000", "90-rael", "100x", "all-major", "100,100f-real"]
        {
            assert!(sm_list(&[wrong.into()]).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_generation_that_still_grows_is_left_to_the_compiler() {
        assert_eq!(
            gfx("amdgcnspirv gfx1170 gfx1310 gfx12-5-generic gfx13-generic").unwrap().len(),
            5
        );
        assert_eq!(sm_list(&["107f".into()]).unwrap(), ["107f"]);
        for wrong in [
            "gfx943",
            "gfx1130",
            "gfx12",
            "gfx12000",
            "gfx1200-generic",
            "amdgcnspriv",
            "amdgcnspirv:xnack+",
        ] {
            assert!(gfx(wrong).is_err(), "{wrong}");
        }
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
