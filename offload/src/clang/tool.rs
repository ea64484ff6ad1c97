//! One command of a driver's plan: what it writes, what sort of step it is, and the fixed
//! names that replace its random temporary ones.

use std::collections::{BTreeMap, HashMap};

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

use crate::steps::TEMPORARY;

#[derive(Debug)]
pub struct Tool {
    pub args: Vec<String>,
    /// The files that it is told to write, temporary ones too.
    pub outputs: Vec<String>,
}

impl Tool {
    pub fn new(args: Vec<String>) -> Option<Self> {
        let mut outputs = Vec::new();
        for pair in args.windows(2) {
            if matches!(pair[0].as_str(), "-o" | "-dependency-file") {
                outputs.push(pair[1].clone());
            }
            outputs.extend(pair[1].strip_prefix("-output=").map(str::to_owned));
        }
        // Each argument must name at most one temporary file, at its end.
        args.iter().all(|arg| arg.matches(TEMPORARY).count() < 2).then_some(Self { args, outputs })
    }

    pub fn temporary_inputs(&self) -> impl Iterator<Item = &str> {
        self.temporaries().filter(|file| !self.outputs.iter().any(|output| output == file))
    }

    /// Its outputs that the caller keeps, but for a dependency file, which every pass writes.
    pub fn kept_products(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().filter(|output| {
            temporary(output).is_none() && self.value_of("-dependency-file") != Some(output)
        })
    }

    /// The assembly file that the driver would have written for it, which embeds a fat binary.
    pub fn script(&self) -> Option<&str> {
        self.temporaries().find(|file| file.ends_with(".mcin"))
    }

    /// The source of a compile.
    pub fn source(&self) -> Option<&str> {
        self.args.last().filter(|_| self.has("-cc1")).map(String::as_str)
    }

    /// Fixed paths for its temporary files and for `extra` ones. They depend on nothing outside
    /// this command, so its key is the same whatever other targets the call has.
    pub fn fixed_names<'a>(
        &'a self,
        extra: impl Iterator<Item = &'a str>,
    ) -> BTreeMap<&'a str, String> {
        let mut names = BTreeMap::new();
        let mut uses = HashMap::new();
        for file in self.temporaries().chain(extra) {
            names.entry(file).or_insert_with(|| {
                let name = without_random_parts(path::split(file).1);
                let count: &mut u32 = uses.entry(name.clone()).or_default();
                *count += 1;
                format!("/tmp/hbuild{count}-{name}")
            });
        }
        names
    }

    /// Its title in progress and reports, where `subject` is that of the whole call.
    pub fn title(&self, subject: &str) -> Title {
        let program = self.args.first().map_or("", |program| path::split(program).1);
        let (kind, gpu) = if self.has("-fcuda-is-device") {
            let features = self.values_of("-target-feature");
            ("device-compile", self.value_of("-target-cpu").map(|it| target_id(it, features)))
        } else if self.has("-cc1") || self.has("-cc1as") {
            ("host-compile", None)
        } else if self.has("elf64_amdgpu") {
            let features =
                self.after("-plugin-opt=-mattr=").into_iter().flat_map(|list| list.split(','));
            ("device-link", self.after("-plugin-opt=mcpu=").map(|it| target_id(it, features)))
        } else if self.has("-unbundle") {
            ("unbundle", None)
        } else if program.starts_with("clang-offload-") || self.script().is_some() {
            ("bundle", None)
        } else if program == "clang-linker-wrapper" {
            ("whole-link", None)
        } else {
            ("link", None)
        };
        let file = self.source().or(self.after("-input=").filter(|_| kind == "unbundle"));
        let subject = file.map_or(subject, |file| path::split(file).1).to_owned();
        Title { kind: kind.to_owned(), gpu, subject }
    }

    fn temporaries(&self) -> impl Iterator<Item = &str> {
        self.args.iter().filter_map(|arg| temporary(arg))
    }

    fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    fn value_of(&self, option: &'static str) -> Option<&str> {
        self.values_of(option).next()
    }

    fn values_of(&self, option: &'static str) -> impl Iterator<Item = &str> + Clone {
        self.args.windows(2).filter(move |pair| pair[0] == option).map(|pair| pair[1].as_str())
    }

    fn after(&self, prefix: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(prefix))
    }
}

/// The temporary file that an argument ends with.
pub fn temporary(arg: &str) -> Option<&str> {
    arg.find(TEMPORARY).map(|start| &arg[start..])
}

/// `a-gfx90a-3ff722-5fc2a9.o` becomes `a-gfx90a.o`.
fn without_random_parts(name: &str) -> String {
    let (mut stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    while let Some((rest, part)) = stem.rsplit_once('-')
        && part.len() == 6
        && part.chars().all(|c| c.is_ascii_hexdigit())
    {
        stem = rest;
    }
    format!("{stem}{extension}")
}

/// The target as users write it, such as `gfx90a:sramecc+:xnack-`.
fn target_id<'a>(processor: &str, features: impl Iterator<Item = &'a str> + Clone) -> String {
    let mut id = processor.to_owned();
    for name in ["sramecc", "xnack"] {
        let sign = features.clone().filter_map(|feature| feature.strip_suffix(name)).last();
        id.extend(sign.map(|sign| format!(":{name}{sign}")));
    }
    id
}
