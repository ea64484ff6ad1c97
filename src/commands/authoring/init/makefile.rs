//! Reads enough of a Makefile to tell whether it installs, and else what it makes. Nothing is run.

use std::collections::BTreeMap;

use super::gpu_options::{OptionKind, ProjectOption};

/// Files of GPU code, which a program loads when it runs.
const LOADED: [&str; 5] = [".co", ".cubin", ".fatbin", ".hsaco", ".ptx"];
/// Variables and phony targets can name themselves.
const MAX_DEPTH: usize = 6;
const MAX_LENGTH: usize = 4096;

#[derive(Default)]
pub struct Makefile {
    variables: BTreeMap<String, String>,
    rules: Vec<Rule>,
    includes_others: bool,
}

struct Rule {
    targets: String,
    needs: String,
    has_recipe: bool,
}

impl Makefile {
    /// `code` has no comments.
    pub fn read(code: &str) -> Self {
        let mut file = Self::default();
        for line in code.replace("\\\n", " ").lines() {
            if line.starts_with('\t') {
                file.rules.last_mut().into_iter().for_each(|rule| rule.has_recipe = true);
                continue;
            }
            file.includes_others |= line.starts_with("include ");
            let assignment =
                line.split_once('=').filter(|(name, _)| !name.trim_end_matches(':').contains(':'));
            if let Some((name, value)) = assignment {
                let is_addition = name.ends_with('+');
                let name = name.trim_end_matches([':', '?', '+']).trim();
                let known = file.variables.entry(name.to_owned()).or_default();
                *known = if is_addition { format!("{known} {value}") } else { value.trim().into() };
            } else if let Some((targets, rest)) = line.split_once(':') {
                let needs = rest.split([';', '|']).next().unwrap_or_default();
                file.rules.push(Rule {
                    targets: targets.to_owned(),
                    needs: needs.trim_start_matches(':').to_owned(),
                    has_recipe: rest.contains(';'),
                });
            }
        }
        file
    }

    /// Whether it has an `install` target of its own.
    pub fn installs(&self) -> bool {
        self.rule_for("install").is_some()
    }

    /// Its variables that are switches.
    pub fn options(&self) -> Vec<ProjectOption> {
        let option = |(name, value): (&String, &String)| {
            let on = match value.as_str() {
                "0" | "1" => "1",
                "no" | "yes" => "yes",
                "OFF" | "ON" => "ON",
                _ => return None,
            };
            Some(ProjectOption {
                name: name.clone(),
                value: value.clone(),
                kind: OptionKind::Switch(on),
            })
        };
        self.variables.iter().filter_map(option).collect()
    }

    /// The files that its first target makes, if it has a rule of its own for each, and includes no
    /// file that could say more.
    pub fn products(&self) -> Option<Vec<String>> {
        let mut targets = self.rules.iter().flat_map(|rule| self.words(&rule.targets));
        let first = targets.find(|target| !target.starts_with('.') && !target.contains('%'));
        let mut level = Vec::from_iter(first);
        let mut files = Vec::new();
        for _ in 0..MAX_DEPTH {
            for target in std::mem::take(&mut level) {
                match self.rule_for(&target) {
                    Some(rule) if self.is_phony(&target, rule) => {
                        level.extend(self.words(&rule.needs));
                    }
                    _ if !files.contains(&target) => files.push(target),
                    _ => {}
                }
            }
            level.truncate(MAX_LENGTH);
        }
        let is_known = |file: &String| !file.contains('$') && self.rule_for(file).is_some();
        let is_whole = !self.includes_others && !files.is_empty() && files.iter().all(is_known);
        let needs =
            files.iter().filter_map(|it| self.rule_for(it)).flat_map(|it| self.words(&it.needs));
        let loaded =
            Vec::from_iter(needs.filter(|file| LOADED.iter().any(|end| file.ends_with(end))));
        is_whole.then(|| [files, loaded].concat())
    }

    fn is_phony(&self, target: &str, rule: &Rule) -> bool {
        let declared = self.rules.iter().filter(|rule| rule.targets.trim() == ".PHONY");
        let only_groups = !rule.has_recipe && !self.expand(&rule.needs, 0).contains('.');
        ["all", "default"].contains(&target)
            || only_groups
            || declared.flat_map(|rule| self.words(&rule.needs)).any(|name| name == target)
    }

    fn rule_for(&self, target: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| self.words(&rule.targets).iter().any(|it| it == target))
    }

    fn words(&self, text: &str) -> Vec<String> {
        self.expand(text, 0).split_whitespace().map(str::to_owned).collect()
    }

    /// What is not a plain variable keeps its `$`.
    fn expand(&self, text: &str, depth: usize) -> String {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let reference = part.strip_prefix(['(', '{']).and_then(|it| it.split_once([')', '}']));
            match reference.and_then(|(name, rest)| Some((self.variables.get(name)?, rest))) {
                Some((value, rest)) if depth < MAX_DEPTH && expanded.len() < MAX_LENGTH => {
                    expanded += &(self.expand(value, depth + 1) + rest);
                }
                _ => expanded += &format!("${part}"),
            }
        }
        expanded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_target_leads_to_its_files() {
        for (code, products) in [
            ("app: app.c\n\tcc -o $@ $<\n", &["app"][..]),
            (
                "OUT := bin\nA = $(OUT)/a\nA += b\n.PHONY: go\ngo: $(A) \\\n c\n\techo\n$(A) c: x.c\n\tcc\n",
                &["bin/a", "b", "c"],
            ),
            (
                "%.o: %.c\n\tcc\nall: libs\nlibs: libx.so\n.PHONY: libs\nlibx.so: x.o\n\tcc\n",
                &["libx.so"],
            ),
            ("A = $(A) $(A)\nall: all $(A) $(shell x)\n", &[]),
            ("default: src.build\n%.build:\n\tmake -C $*\n", &[]),
            ("app: app.o k.fatbin\n\tcc\n", &["app", "k.fatbin"]),
            ("include more.mk\napp: app.c\n\tcc\n", &[]),
        ] {
            assert_eq!(Makefile::read(code).products().unwrap_or_default(), products, "{code}");
        }
    }
}
