//! What a [trial](hbuild_starlark_rules::Trial) of a project's configure step has found.

use std::collections::BTreeSet;

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Result, Store};

pub struct Findings {
    pub has_passed: bool,
    /// What the step printed.
    pub log: String,
    /// In the build system's own format: CMake's cache, Meson's JSON, or the help of `configure`.
    pub options: String,
    /// A line for each download that CMake was asked for.
    pub downloads: String,
    /// Words of the commands that the build would run: the paths of sources and of the vendors'
    /// programs, `-l` options, GPU compilers and their targets.
    pub plan: BTreeSet<String>,
    /// Whether the project expects its sources in the parent of its build folder.
    pub looks_above: bool,
}

impl Findings {
    pub fn read(store: &Store, outcome: Digest) -> Result<Self> {
        let text = |name: &str| -> Result<_> {
            let Some(Entry::File { digest, .. }) = store.entry_at(outcome, name)? else {
                return Ok(String::new());
            };
            Ok(String::from_utf8_lossy(&store.read(digest)?).into_owned())
        };
        Ok(Self {
            has_passed: text("status")?.trim() == "0",
            log: text("log")?,
            options: text("options")?,
            downloads: text("downloads")?,
            plan: text("plan")?.lines().map(|word| word.trim().to_owned()).collect(),
            looks_above: !text("above")?.is_empty(),
        })
    }

    /// The GPU targets that the plan names.
    pub fn gpus(&self) -> impl Iterator<Item = &str> {
        let is_gpu = |word: &&str| {
            !word.contains('.') && ["gfx", "sm_", "compute_"].iter().any(|it| word.starts_with(it))
        };
        self.plan.iter().map(String::as_str).filter(is_gpu)
    }

    /// The programs that the plan runs from a vendor's folder, by their paths.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let folders = ["/opt/rocm/bin", "/usr/local/cuda/bin"];
        self.plan.iter().map(String::as_str).filter(move |it| folders.contains(&path::split(it).0))
    }

    pub fn has_gpu_code(&self) -> bool {
        let signs = ["hipcc", "nvcc", "-x hip", "-xhip", "-x cu", "-xcu"];
        let has_source =
            self.plan.iter().any(|word| word.ends_with(".cu") || word.ends_with(".hip"));
        has_source
            || self.gpus().next().is_some()
            || self.plan.iter().any(|word| signs.contains(&path::split(word).1))
    }

    /// The step's first error on one line, if it has failed.
    pub fn failure(&self) -> Option<String> {
        let signs = ["CMake Error", "ERROR: ", "configure: error: "];
        let mut lines =
            self.log.lines().skip_while(|line| !signs.iter().any(|it| line.contains(it)));
        let first = lines.next().or(self.log.lines().last()).unwrap_or_default();
        // CMake's message is the indented paragraph that follows.
        let rest = lines
            .skip_while(|line| line.trim().is_empty())
            .take_while(|line| line.starts_with("  "));
        let words = [first].into_iter().chain(rest.take(4)).flat_map(str::split_whitespace);
        (!self.has_passed).then(|| words.collect::<Vec<_>>().join(" "))
    }
}
