//! Configures the project in the sandbox, and mends the new `BUILD` file by what its build system says.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Digest, ErrorKind, Result, Store};
use hbuild_explain::hints;
use hbuild_starlark_rules::Label;
use hbuild_toolchains::{Lock, Need, Standing};

use super::build_file::{BuildFile, Toolchain};
use super::gpu_options::{self, required_choice};
use super::includes::{NVIDIAS_MACROS, is_source};
use super::makefile::Makefile;
use super::survey::Survey;
use super::systems::System;
use crate::commands::lock::Pinner;
use crate::commands::project::BuildRequest;
use crate::commands::trial::Findings;
use crate::commands::{Context, missing};

/// A build system stops at the first package that it lacks, so each may take one more run.
const MOST_RUNS: usize = 40;

pub struct Configurer {
    /// Has the settings of the new workspace.
    pub cx: Context,
    pub survey: Arc<Survey>,
    /// Where `draft` is written.
    pub path: PathBuf,
    pub draft: BuildFile,
    /// Whether the user has named the version of CUDA.
    pub keeps_version: bool,
}

impl Configurer {
    /// Tells whether all is pinned. Where it cannot go on, the notes say why, and the file is the last that could
    /// be locked.
    pub async fn run(&mut self) -> Result<bool> {
        let labels = [format!(":{}", self.draft.name)];
        let settings = &self.cx.settings;
        let mut request = BuildRequest::read(settings, &labels, settings.local_copies()?)?;
        request.typed.clear();
        let label = request.workspace.label(&labels[0])?;
        let mut locked = self.draft.clone();
        for _ in 0..MOST_RUNS {
            let pinner =
                Pinner::new(&self.cx, request.clone(), Lock::load(&request.workspace.lock_file())?)
                    .await?;
            let step = async {
                pinner.pin_toolchains().await?;
                locked = self.draft.clone();
                self.mend(&pinner, &label).await
            };
            match step.await {
                Ok(false) => return Ok(true),
                Ok(true) => fs_err::write(&self.path, self.draft.render())?,
                Err(error) if error.kind == ErrorKind::Stopped => return Err(error),
                Err(error) => {
                    self.draft = locked;
                    fs_err::write(&self.path, self.draft.render())?;
                    let hint =
                        error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
                    self.draft.notes.push(format!(
                        "BUILD may lack packages and options: {}{hint}",
                        error.message
                    ));
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Runs one trial, and tells whether that has changed the draft.
    async fn mend(&mut self, pinner: &Pinner, label: &Label) -> Result<bool> {
        let Some((store, toolchain)) = pinner.toolchain_of(label).await? else { return Ok(false) };
        let (findings, _) = pinner.configure(label).await?;
        if findings.looks_above && !self.draft.build_inside {
            self.cx.say("Setting build_inside, as the project takes `..` to be its sources");
            self.draft.build_inside = true;
            return Ok(true);
        }
        let failure = findings.failure();
        let has_option = self.set_options(&findings);
        if self.draft.python.as_mut().is_some_and(|python| python.add_missing(&findings.log)) {
            return Ok(true);
        }
        let needs = match failure {
            Some(_) => hints::needs_in(&findings.log),
            None if has_option => Vec::new(),
            None => self.needs_of_plan(&findings, &store, toolchain)?,
        };
        if self.add_packages(label, needs).await? || has_option {
            return Ok(true);
        }
        if let Some(failure) = failure {
            let choice = required_choice(&failure, &findings.log, self.draft.toolchain.words());
            if self.set(Vec::from_iter(choice)) {
                return Ok(true);
            }
            self.draft.notes.push(format!("the project cannot be configured yet: {failure}"));
            return Ok(false);
        }
        self.check_gpu_code(&findings)
    }

    /// Turns the GPU on, and a build for this machine, which hbuild refuses, off.
    fn set_options(&mut self, findings: &Findings) -> bool {
        let BuildFile { system, toolchain, .. } = &self.draft;
        let options = match system {
            System::Make => Makefile::read(&self.survey.top).options(),
            _ => gpu_options::parse(*system, &findings.options),
        };
        let mut values = match toolchain {
            Toolchain::Host => Vec::new(),
            _ => gpu_options::turn_on(&options, toolchain.words(), toolchain.home()),
        };
        if findings.plan.contains("=native") {
            values.extend(gpu_options::turn_native_off(&options));
        }
        self.set(values)
    }

    /// Sets those of the project's options that have no value yet, and tells whether there were any.
    fn set(&mut self, mut options: Vec<(String, String)>) -> bool {
        options.retain(|(name, _)| !self.draft.options.contains_key(name));
        for (name, value) in &options {
            self.cx.say(format!("Setting {name}={value}").trim_end_matches('='));
        }
        self.draft.options.extend(options.clone());
        !options.is_empty()
    }

    /// The headers, libraries and programs that the build would ask for, and that `toolchain` has nowhere.
    fn needs_of_plan(
        &self,
        findings: &Findings,
        store: &Store,
        toolchain: Digest,
    ) -> Result<Vec<Need>> {
        let mut headers = self.headers(findings);
        let libraries = findings.plan.iter().filter_map(|word| word.strip_prefix("-l"));
        let mut libraries = BTreeSet::from_iter(libraries.map(str::to_owned));
        // The project may make a library itself, which its build files then name without `-l`.
        libraries.retain(|name| !self.survey.all.contains(&format!("lib{name}.")));
        store.walk(toolchain, &mut |at, _| {
            at.match_indices('/').for_each(|(slash, _)| _ = headers.remove(&at[slash + 1..]));
            let library = at
                .rsplit_once("/lib")
                .and_then(|(_, it)| it.strip_suffix(".so").or(it.strip_suffix(".a")));
            library.map(|name| libraries.remove(name));
            Ok(())
        })?;
        let mut needs = Vec::from_iter(headers.into_iter().map(Need::Header));
        needs.extend(libraries.into_iter().map(Need::Library));
        for program in findings.programs() {
            if store.resolve(toolchain, program)?.found.is_none() {
                needs.push(Need::Program(program.to_owned()));
            }
        }
        Ok(needs)
    }

    /// The outside headers of the sources that the build would compile, or else of all.
    fn headers(&self, findings: &Findings) -> BTreeSet<String> {
        let Survey { files, project, .. } = &*self.survey;
        let is_amd = matches!(self.draft.toolchain, Toolchain::Rocm(_));
        let undefined = if is_amd { &NVIDIAS_MACROS[..] } else { &[] };
        match names_sources(findings) {
            true => files.outside_headers(findings.plan.iter().map(String::as_str), undefined),
            false => files.outside_headers(files.sources(project), undefined),
        }
    }

    /// Tells whether any was added.
    async fn add_packages(&mut self, label: &Label, needs: Vec<Need>) -> Result<bool> {
        if needs.is_empty() {
            return Ok(false);
        }
        let own = label.to_string();
        let label = own.clone();
        let found = self.cx.blocking(move |cx| missing::look_up(cx, &label, &needs)).await?;
        let mut has_added = false;
        for missing::Finding { need, provider } in found {
            let Some((provider, attribute)) = provider? else { continue };
            match provider.standing {
                Standing::Available => {}
                Standing::OtherCuda(version) if !self.keeps_version => {
                    self.cx.say(&format!("Choosing CUDA {version}, which has {need}"));
                    self.draft.toolchain = Toolchain::Cuda(version);
                    self.keeps_version = true;
                }
                _ => continue,
            }
            // A wheel has conda packages of its own, but libraries belong in its toolchain.
            let attribute = if provider.label == own { "conda_packages" } else { attribute };
            if self.draft.packages.entry(attribute).or_default().insert(provider.package.clone()) {
                self.cx.say(&format!("Adding {}, for {need}", provider.package));
                has_added = true;
            }
        }
        Ok(has_added)
    }

    /// Looks at what a project that has been configured would compile. Tells whether the draft has changed.
    fn check_gpu_code(&mut self, findings: &Findings) -> Result<bool> {
        let options = self.cx.settings.build_options()?;
        let wanted = match self.draft.toolchain {
            Toolchain::Rocm(_) => options.gfx,
            Toolchain::Cuda(_) => options.sm.iter().map(|sm| format!("sm_{sm}")).collect(),
            Toolchain::Host => return Ok(false),
        };
        if findings.has_gpu_code() {
            let is_wanted =
                |gpu: &str| wanted.iter().any(|it| it.starts_with(&gpu.replace("compute_", "sm_")));
            let has_own_list = !findings.gpus().all(is_wanted) && !self.draft.force_gpus;
            if has_own_list {
                self.cx.say("Setting force_gpus, as the project has its own list of GPUs");
                self.draft.force_gpus = true;
            }
            return Ok(has_own_list);
        }
        if !names_sources(findings) && !matches!(self.draft.system, System::Cmake | System::Meson) {
            return Ok(false);
        }
        // Such a project leaves it to its user to choose a compiler that takes C++ for HIP.
        let headers = self.headers(findings);
        let needs_hipcc =
            self.draft.system == System::Cmake && headers.contains("hip/hip_runtime.h");
        if needs_hipcc && self.set(vec![("CMAKE_CXX_COMPILER".to_owned(), "hipcc".to_owned())]) {
            return Ok(true);
        }
        self.draft.notes.push(
            "no option was found that turns GPU code on, and the project would compile none: set its option in BUILD".into(),
        );
        Ok(false)
    }
}

/// A dry run shows nothing of setuptools, or of a make that a recipe starts by its plain name.
fn names_sources(findings: &Findings) -> bool {
    findings.plan.iter().any(|word| is_source(word))
}
