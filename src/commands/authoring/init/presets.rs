//! Takes the cache variables of one of a project's CMake presets.

use std::collections::BTreeMap;
use std::path::Path;

use hbuild_core::{Error, Result};
use serde_json::Value;

use super::gpu_options::words_of;
use super::text::start_of;

const FILE: &str = "CMakePresets.json";
const MAX_SIZE: u64 = 4 << 20;
/// Presets can inherit from themselves, and files can include themselves.
const MAX_DEPTH: usize = 8;
/// The rule sets the variables that have one of these in their names, from the toolchain and the flags.
const THE_RULES: [&str; 5] =
    ["_COMPILER", "_ARCHITECTURES", "GPU_TARGETS", "CMAKE_INSTALL_PREFIX", "CMAKE_MAKE_PROGRAM"];
/// A preset with one of these in its name is not taken unasked.
const NOT_FOR_US: [&str; 8] = ["CI", "DEBUG", "DEV", "MACOS", "MSVC", "TEST", "WIN", "WINDOWS"];

pub struct Preset {
    pub name: String,
    pub variables: BTreeMap<String, String>,
}

/// The preset `asked` of the project in `folder`. By default it is one whose name has a word of `vendor`, or else
/// `release` or `default`. A build sees the folder at `seen_at`.
pub fn choose(
    folder: &Path,
    seen_at: &str,
    asked: Option<&str>,
    vendor: &[&str],
) -> Result<Option<Preset>> {
    let mut all = Vec::new();
    read(&folder.join(FILE), &mut all, 0);
    let visible = all.iter().filter(|preset| preset["hidden"] != true);
    let names = Vec::from_iter(visible.filter_map(|preset| preset["name"].as_str()));
    let name = match asked {
        Some(name) if names.contains(&name) => name,
        Some(name) => {
            let hint = match names.is_empty() {
                true => "leave `--preset` out".to_owned(),
                false => format!("it has {}", names.join(", ")),
            };
            return Err(
                Error::input(format!("{FILE} has no configure preset `{name}`")).with_hint(hint)
            );
        }
        None => {
            let has = |name: &str, wanted: &[&str]| {
                words_of(name).iter().any(|it| wanted.contains(&it.as_str()))
            };
            let usable = || names.iter().copied().filter(|name| !has(name, &NOT_FOR_US));
            let for_gpu = usable().filter(|name| has(name, vendor)).min_by_key(|name| name.len());
            let plain =
                || usable().find(|name| ["release", "default"].contains(&&*name.to_lowercase()));
            let Some(name) = for_gpu.or_else(plain) else { return Ok(None) };
            name
        }
    };
    let mut values = BTreeMap::new();
    collect(&all, name, &mut values, 0);
    let variable = |(name, value): (&String, &Value)| {
        let text = match value.get("value").unwrap_or(value) {
            Value::Bool(is_on) => if *is_on { "ON" } else { "OFF" }.to_owned(),
            other => other.as_str()?.replace("${sourceDir}", seen_at),
        };
        // Any other macro stands for something of the host.
        let is_ours = text.contains('$') || THE_RULES.iter().any(|part| name.contains(part));
        (!is_ours && (asked.is_some() || name != "CMAKE_BUILD_TYPE")).then(|| (name.clone(), text))
    };
    Ok(Some(Preset {
        name: name.to_owned(),
        variables: values.into_iter().filter_map(variable).collect(),
    }))
}

/// CMake says what is wrong with a file that cannot be read.
fn read(file: &Path, presets: &mut Vec<Value>, depth: usize) {
    let Ok(json) = serde_json::from_str::<Value>(&start_of(file, MAX_SIZE)) else { return };
    presets.extend(json["configurePresets"].as_array().into_iter().flatten().cloned());
    let included = json["include"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_inside = |name: &&str| !name.starts_with('/') && !name.contains("..");
    for name in included.filter(is_inside).take(MAX_DEPTH).filter(|_| depth < 2) {
        read(&file.with_file_name(name), presets, depth + 1);
    }
}

/// A preset's own values win, and then those of the first that it inherits from.
fn collect<'a>(
    all: &'a [Value],
    name: &str,
    values: &mut BTreeMap<&'a String, &'a Value>,
    depth: usize,
) {
    let Some(preset) = all.iter().find(|it| it["name"] == name).filter(|_| depth < MAX_DEPTH)
    else {
        return;
    };
    for (name, value) in preset["cacheVariables"].as_object().into_iter().flatten() {
        values.entry(name).or_insert(value);
    }
    let parents = preset["inherits"]
        .as_array()
        .map_or(std::slice::from_ref(&preset["inherits"]), Vec::as_slice);
    for parent in parents.iter().filter_map(Value::as_str).take(MAX_DEPTH) {
        collect(all, parent, values, depth + 1);
    }
}
