//! A workspace in a temporary folder.

use std::collections::BTreeSet;
use std::path::Path;

use hbuild_core::{Error, ErrorKind, Op, Result, Run};
use hbuild_starlark_rules::{Analysis, BuildOptions, Pattern, Services, analyze};
use hbuild_toolchains::Lock;
use tempfile::TempDir;

pub struct Workspace {
    folder: TempDir,
    pub options: BuildOptions,
}

impl Workspace {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let options = BuildOptions {
            gfx: vec!["gfx90a".into()],
            architecture: "x86_64".into(),
            ..BuildOptions::default()
        };
        let workspace = Self { folder: TempDir::new().unwrap(), options };
        files.iter().for_each(|(path, content)| workspace.write(path, content));
        workspace
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn try_analyze(&self, pattern: &str) -> Result<Analysis> {
        analyze(
            self.root(),
            &[Pattern::parse(pattern, "")?],
            &self.options,
            Services::for_reading(),
        )
    }

    #[track_caller]
    pub fn analyze(&self, pattern: &str) -> Analysis {
        self.try_analyze(pattern).map_err(|error| render(&error)).unwrap()
    }

    /// Analyzes with the pins of its `hbuild.lock`.
    pub fn analyze_locked(&self, pattern: &str) -> Analysis {
        let lock = Lock::load(&self.root().join("hbuild.lock")).unwrap().into();
        let services = Services { lock, ..Services::for_reading() };
        let patterns = [Pattern::parse(pattern, "").unwrap()];
        analyze(self.root(), &patterns, &self.options, services).unwrap()
    }

    pub fn labels(&self, pattern: &str) -> Vec<String> {
        self.analyze(pattern).targets.iter().map(|(label, _)| label.to_string()).collect()
    }

    /// The commands that `pattern` needs, each after its inputs.
    pub fn runs(&self, pattern: &str) -> Vec<Run> {
        let Analysis { graph, targets, .. } = self.analyze(pattern);
        let mut needed = BTreeSet::new();
        let mut pending = targets.iter().map(|(_, node)| *node).collect::<Vec<_>>();
        while let Some(node) = pending.pop() {
            if needed.insert(node) {
                pending.extend(graph.op(node).inputs());
            }
        }
        needed
            .into_iter()
            .filter_map(|node| {
                if let Op::Run(run) = graph.op(node) { Some(Run::clone(run)) } else { None }
            })
            .collect()
    }

    /// The message, excerpt and hint of the error that `pattern` must give.
    #[track_caller]
    pub fn error(&self, pattern: &str) -> String {
        let error = self.try_analyze(pattern).err().expect("analysis should fail");
        assert_eq!(error.kind, ErrorKind::Input, "{error}");
        render(&error)
    }
}

fn render(error: &Error) -> String {
    format!(
        "{error}\n{}hint: {}",
        error.output.as_deref().unwrap_or_default(),
        error.hint.as_deref().unwrap_or_default()
    )
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Checks the error that a root `BUILD` file gives.
#[track_caller]
pub fn assert_refused(build: &str, parts: &[&str]) {
    assert_holds(&Workspace::new(&[("BUILD", build), ("main.c", "")]).error("//..."), parts);
}
