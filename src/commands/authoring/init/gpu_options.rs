//! Finds the option that turns a project's GPU code on, among those that its build system lists.

use serde_json::Value;

use super::systems::System;

/// Words that an option's name may have besides the vendor's and the project's own.
const NEUTRAL: [&str; 8] =
    ["BACKEND", "BUILD", "ENABLE", "ENABLED", "GPU", "SUPPORT", "USE", "WITH"];
/// First words that are not a project's name.
const NO_PROJECT: [&str; 9] =
    ["CMAKE", "DISABLE", "FORCE", "NO", "SKIP", "STATIC", "SYSTEM", "TEST", "WITHOUT"];

/// The values that turn a switch on, each with its opposite.
const OFF: [(&str, &str); 5] =
    [("1", "0"), ("ON", "OFF"), ("enabled", "disabled"), ("true", "false"), ("yes", "no")];

/// An option of a project.
pub struct ProjectOption {
    /// For `configure`, it starts with `--`.
    pub name: String,
    pub value: String,
    pub kind: OptionKind,
}

pub enum OptionKind {
    /// It is on with this value.
    Switch(&'static str),
    /// It takes the folder of a toolkit.
    Folder,
    Choice(Vec<String>),
}

/// The words of a name, in capitals.
pub fn words_of(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_uppercase).collect()
}

/// The options in `listing`, which is CMake's cache, Meson's JSON or the help of `configure`.
pub fn parse(system: System, listing: &str) -> Vec<ProjectOption> {
    match system {
        System::Python => {
            parse(if listing.starts_with('[') { System::Meson } else { System::Cmake }, listing)
        }
        System::Cmake => listing.lines().filter_map(|line| of_cmake(line, listing)).collect(),
        System::Meson => {
            let json =
                listing.lines().find_map(|line| serde_json::from_str::<Vec<Value>>(line).ok());
            json.iter().flatten().filter_map(of_meson).collect()
        }
        _ => listing.lines().filter_map(of_configure).collect(),
    }
}

fn of_cmake(line: &str, cache: &str) -> Option<ProjectOption> {
    let (declared, value) = line.split_once('=').filter(|_| !line.starts_with(['#', '/']))?;
    let (name, kind) = match declared.split_once(':')? {
        (name, "BOOL") => (name, OptionKind::Switch("ON")),
        (name, "STRING") => {
            let choices =
                cache.split_once(&format!("\n{name}-STRINGS:INTERNAL="))?.1.lines().next()?;
            (name, OptionKind::Choice(choices.split(';').map(str::to_owned).collect()))
        }
        _ => return None,
    };
    Some(ProjectOption { name: name.to_owned(), value: value.to_owned(), kind })
}

fn of_meson(option: &Value) -> Option<ProjectOption> {
    let name =
        option["name"].as_str().filter(|it| option["section"] == "user" && !it.contains(':'))?;
    let choices = option["choices"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let choices = Vec::from_iter(choices.map(str::to_owned));
    let kind = match option["type"].as_str()? {
        "boolean" => OptionKind::Switch("true"),
        _ if choices.iter().any(|choice| choice == "enabled") => OptionKind::Switch("enabled"),
        _ => OptionKind::Choice(choices),
    };
    let value = option["value"].as_str().map_or(option["value"].to_string(), str::to_owned);
    Some(ProjectOption { name: name.to_owned(), value, kind })
}

fn of_configure(line: &str) -> Option<ProjectOption> {
    let usage = line.split_whitespace().next()?;
    let name = usage.split(['=', '[']).next()?;
    let kind = match name.split('-').nth(2).filter(|_| name.starts_with("--"))? {
        "with" if usage.contains('=') => OptionKind::Folder,
        "with" | "enable" => OptionKind::Switch(""),
        _ => return None,
    };
    Some(ProjectOption { name: name.to_owned(), value: "no".to_owned(), kind })
}

/// The names and values that make the project build for the vendor whose words are `vendor`, and whose toolkit
/// is in `toolkit`. There are none if it does so already.
pub fn turn_on(options: &[ProjectOption], vendor: &[&str], toolkit: &str) -> Vec<(String, String)> {
    let is_vendor = |word: &str| vendor.iter().any(|it| it.eq_ignore_ascii_case(word));
    let mut switches = Vec::new();
    let mut choices = Vec::new();
    for ProjectOption { name, value, kind } in options {
        let on = match kind {
            OptionKind::Switch(on) => on,
            OptionKind::Folder => toolkit,
            OptionKind::Choice(all) => {
                let choice =
                    all.iter().find(|choice| is_vendor(choice)).filter(|_| !is_vendor(value));
                choices.extend(choice.map(|choice| (name.clone(), choice.clone())));
                continue;
            }
        };
        let all = words_of(name);
        let words =
            Vec::from_iter(all.iter().map(String::as_str).filter(|it| !NEUTRAL.contains(it)));
        let is_project = |word: &str| all[0] == word && !NO_PROJECT.contains(&word);
        let has_gpu = all.iter().any(|word| word == "GPU");
        // One that names the vendor is better than one for any GPU.
        let rank = match words[..] {
            [only] if is_vendor(only) => 0,
            [project, last] if is_project(project) && is_vendor(last) => 1,
            [] if has_gpu => 2,
            [project] if has_gpu && is_project(project) && !["CUDA", "HIP"].contains(&project) => 2,
            _ => continue,
        };
        switches.push((rank, is_on(value), name.clone(), on.to_owned()));
    }
    switches.sort_by_key(|(rank, is_on, name, _)| (*rank, !is_on, name.len()));
    // `configure` often needs both `--enable-cuda` and `--with-cuda`.
    let count =
        if switches.first().is_some_and(|(_, _, name, _)| name.starts_with("--")) { 2 } else { 1 };
    let best = switches.first().map(|(rank, ..)| *rank);
    let switches =
        switches.into_iter().take(count).filter(|(rank, is_on, ..)| Some(*rank) == best && !is_on);
    switches.map(|(_, _, name, value)| (name, value)).chain(choices.into_iter().take(1)).collect()
}

/// The names and values that keep a project from building for the processor of this machine.
pub fn turn_native_off(options: &[ProjectOption]) -> Vec<(String, String)> {
    let off = |option: &ProjectOption| {
        let OptionKind::Switch(on) = option.kind else { return None };
        let (_, off) = OFF.iter().find(|(it, _)| *it == on)?;
        let is_native = words_of(&option.name).iter().any(|word| word == "NATIVE");
        (is_native && is_on(&option.value)).then(|| (option.name.clone(), off.to_string()))
    };
    options.iter().filter_map(off).collect()
}

fn is_on(value: &str) -> bool {
    OFF.iter().any(|(on, _)| on.eq_ignore_ascii_case(value))
}

/// For a project that stops because its user has not chosen among its back ends: the variable that its `failure`
/// names, and the vendor's among the back ends that its `log` lists.
pub fn required_choice(failure: &str, log: &str, vendor: &[&str]) -> Option<(String, String)> {
    let message = failure.split_once("(message): ")?.1;
    let signs = ["unspecified", "not specified", "not set", "not defined", "must be", "required"];
    let mut words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_variable = |word: &&str| {
        word.len() > 2 && !word.contains(char::is_lowercase) && !vendor.contains(word)
    };
    let name =
        words.find(is_variable).filter(|_| signs.iter().any(|sign| message.contains(sign)))?;
    let lists = log.lines().filter(|line| line.contains([';', ',', '|']));
    let mut listed = lists.flat_map(|line| line.split([';', ',', '|', ' ', '\'', '"']));
    let choice = listed.find(|word| vendor.iter().any(|it| it.eq_ignore_ascii_case(word)))?;
    Some((name.to_owned(), choice.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plainest_option_of_the_vendor_is_turned_on() {
        let meson = r#"[{"name": "gpu", "section": "user", "type": "combo", "value": "auto", "choices": ["enabled", "auto"]},
            {"name": "sub:cuda", "section": "user", "type": "boolean", "value": false}]"#.replace('\n', "");
        for (system, listing, expected) in [
            (
                System::Cmake,
                "X_CUDA_GRAPHS:BOOL=OFF\nX_NO_CUDA:BOOL=OFF\nX_HIP:BOOL=OFF\nX_WITH_CUDA:BOOL=OFF",
                "X_WITH_CUDA=ON",
            ),
            (System::Cmake, "USE_GPU:BOOL=OFF\nX_CUDA:BOOL=on\nY_CUDA:BOOL=OFF", ""),
            (
                System::Cmake,
                "DISABLE_CUDA:BOOL=OFF\nBUILD_CUDA_TESTS:BOOL=OFF\nBUILD_TESTS:BOOL=OFF",
                "",
            ),
            (
                System::Cmake,
                "RUNTIME:STRING=HIP\nRUNTIME-STRINGS:INTERNAL=HIP;Cuda",
                "RUNTIME=Cuda",
            ),
            (System::Meson, &meson, "gpu=enabled"),
            (
                System::Autotools,
                "  --enable-cuda  Do\n  --with-cuda[=DIR] Where\n  --with-cuda-include=DIR\n  --enable-gpu\n  CUDA",
                "--with-cuda=/cuda --enable-cuda=",
            ),
        ] {
            let found = turn_on(&parse(system, listing), &["CUDA"], "/cuda");
            let found = Vec::from_iter(found.iter().map(|(name, value)| format!("{name}={value}")));
            assert_eq!(found.join(" "), expected, "{listing}");
        }
    }

    #[test]
    fn a_build_for_this_machine_is_turned_off() {
        let options =
            parse(System::Cmake, "X_NATIVE:BOOL=ON\nALTERNATIVE:BOOL=ON\nY_NATIVE:BOOL=OFF");
        assert_eq!(turn_native_off(&options), [("X_NATIVE".into(), "OFF".into())]);
    }

    #[test]
    fn a_choice_that_a_project_insists_on_is_taken_from_its_list() {
        let failure = "CMake Error at CMakeLists.txt:9 (message): No back end: BACK_END is not set";
        let log = "-- The HIP compiler is there\n-- Back ends: serial;hip;cuda";
        assert_eq!(
            required_choice(failure, log, &["HIP"]),
            Some(("BACK_END".into(), "hip".into()))
        );
        assert_eq!(required_choice(failure, "-- Back ends: serial;omp", &["HIP"]), None);
    }
}
