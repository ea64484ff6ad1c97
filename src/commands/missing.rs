//! From a failed step to the packages that would mend it, and to the lines of BUILD files that ask for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{ActionCache, Error, ErrorKind, Op, Result, Trust};
use hbuild_explain::hints;
use hbuild_starlark_rules::{Analysis, Follow, query};
use hbuild_toolchains::{FileLists, Lock, Need, Provider, Request, Standing};

use super::Context;
use super::project::BuildRequest;

/// How long a failed build waits for file lists. A download would wait ten minutes for a busy server.
const PATIENCE: Duration = Duration::from_secs(90);
/// The user is told of a search that takes longer than this.
const QUIET: Duration = Duration::from_secs(2);
/// How many needs of one step are looked up.
const MAX_NEEDS: usize = 20;

/// What the repositories of a toolchain say of one need.
pub struct Finding {
    pub need: Need,
    /// The package, if one has it, and the attribute of its target that takes such packages.
    pub provider: Result<Option<(Provider, &'static str)>>,
}

impl Finding {
    /// The label, the attribute and the package, if adding one would meet the need.
    pub fn addition(&self) -> Option<(&str, &'static str, &str)> {
        let (provider, attribute) = self.provider.as_ref().ok()?.as_ref()?;
        let is_available = provider.standing == Standing::Available;
        is_available.then_some((&provider.label, attribute, &provider.package))
    }
}

/// Looks `needs` up for the toolchain of the target `label`, or for that target if it is a toolchain.
/// It blocks. There are no findings for a toolchain whose repositories have no file lists.
pub fn look_up(cx: &Context, label: &str, needs: &[Need]) -> Result<Vec<Finding>> {
    let request =
        BuildRequest::read(&cx.settings, &[label.to_owned()], cx.settings.local_copies()?)?;
    // The failed target need not read every `-D` that the command's other targets do.
    let request = BuildRequest { typed: BTreeSet::new(), ..request };
    let layers = layers(request.analyze()?, label);
    if layers.is_empty() {
        return Ok(Vec::new());
    }
    let lock = Lock::parse(request.lock.as_deref(), &request.workspace.lock_file())?;
    let store =
        cx.store.get().cloned().map_or_else(|| cx.settings.open_store().map(Arc::new), Ok)?;
    let cache = ActionCache::new(store, Trust::default());
    // Neither the downloads nor their warnings are part of the build that has ended.
    let mut lists = FileLists::new(&request.fetcher, &cache, &());
    let mut find = |need: &Need| {
        let Some(provider) = lists.provider(need, &layers, &lock)? else { return Ok(None) };
        let attribute = attribute(&request, &provider)?;
        Ok(Some((provider, attribute)))
    };
    Ok(needs.iter().map(|need| Finding { need: need.clone(), provider: find(need) }).collect())
}

/// Gives each failed step that lacked a file a hint that names its package. Whatever goes wrong
/// here, the errors are otherwise as they were.
pub async fn add_hints(cx: &Context, errors: &mut [Error]) {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    for error in errors.iter_mut().filter(|it| it.kind == ErrorKind::Failed && it.hint.is_none()) {
        let failed = error.clone();
        let search = cx.blocking(move |cx| {
            let root = &cx.settings.workspace()?.root;
            let mut needs = hints::needs(&failed);
            needs.truncate(MAX_NEEDS);
            // A file of the workspace wants a line in `srcs`, and no package.
            needs.retain(|need| hints::in_workspace(root, need).is_none());
            match failed.label.as_deref().filter(|_| !needs.is_empty()) {
                Some(label) => look_up(cx, label, &needs).map(|findings| hint(&findings)),
                None => Ok(String::new()),
            }
        });
        let mut search = std::pin::pin!(search);
        let found = match tokio::time::timeout(QUIET, &mut search).await {
            Ok(found) => Ok(found),
            Err(_) => {
                cx.say("Looking for what was missing in the repositories' file lists");
                tokio::time::timeout_at(deadline, search).await
            }
        };
        match found {
            Ok(Ok(hint)) if !hint.is_empty() => *error = error.clone().with_hint(hint),
            Ok(Ok(_)) => {}
            Ok(Err(cause)) => tracing::debug!(%cause, "no package was looked up"),
            Err(_) => {
                return cx
                    .warn("no package is named, as the repositories' file lists are slow to come");
            }
        }
    }
}

/// The requests that make up the toolchains of `label`'s commands, and whose repositories have lists.
fn layers(analysis: Analysis, label: &str) -> Vec<(String, Request)> {
    let Analysis { graph, targets, tests, mut requests, .. } = analysis;
    let goals = || targets.iter().map(|(_, node)| *node);
    let own = graph.needed_by(goals()).into_iter().filter(|node| &**graph.label(*node) == label);
    let runs =
        own.filter_map(|node| if let Op::Run(run) = graph.op(node) { Some(&**run) } else { None });
    let runs = Vec::from_iter(runs.chain(tests.values().map(|test| &test.run)));
    let nodes = match runs.is_empty() {
        true => graph.needed_by(goals()),
        false => graph.needed_by(runs.iter().filter_map(|run| run.toolchain)),
    };
    let labels = BTreeSet::from_iter(nodes.into_iter().map(|node| &**graph.label(node)));
    requests.retain(|(label, request)| labels.contains(&**label) && FileLists::covers(request));
    requests
}

/// A toolchain takes Debian's packages in `packages` and conda's beside them. The rule
/// `conda_packages` takes only one kind.
fn attribute(request: &BuildRequest, provider: &Provider) -> Result<&'static str> {
    let BuildRequest { workspace, options, .. } = request;
    let patterns = workspace.patterns(std::slice::from_ref(&provider.label))?;
    let declared = query(&workspace.root, &patterns, options, Follow::Dependencies, 0)?;
    let has_both = declared.iter().all(|target| target.rule != "conda_packages");
    Ok(if provider.is_conda && has_both { "conda_packages" } else { "packages" })
}

fn hint(findings: &[Finding]) -> String {
    let mut additions = BTreeMap::<&str, BTreeMap<&str, BTreeSet<&str>>>::new();
    for (label, attribute, package) in findings.iter().filter_map(Finding::addition) {
        additions.entry(label).or_default().entry(attribute).or_default().insert(package);
    }
    let mut lines = Vec::from_iter(findings.iter().map(sentence));
    for (label, attributes) in additions {
        lines.push(format!("add to {label}, and run `hbuild lock`"));
        for (attribute, packages) in attributes {
            lines.push(format!("  {attribute} = {:?}", Vec::from_iter(packages)));
        }
    }
    let failure = findings.iter().find_map(|finding| finding.provider.as_ref().err());
    lines.extend(
        failure.map(|it| format!("its repositories' file lists are not at hand: {}", it.message)),
    );
    lines.join("\n")
}

fn sentence(Finding { need, provider }: &Finding) -> String {
    let Provider { package, folder, standing, .. } = match provider {
        Ok(Some((provider, _))) => provider,
        Ok(None) => {
            return format!("the toolchain has no {need}, and none was found in its repositories");
        }
        Err(_) => return format!("the toolchain has no {need}"),
    };
    let place = folder.as_ref().map(|it| format!(", in {it}")).unwrap_or_default();
    match standing {
        Standing::Available => format!("the toolchain has no {need}; {package} has it{place}"),
        Standing::Installed => {
            format!(
                "the toolchain has {need} from {package}{place}, so the build looks in the wrong place or for another version"
            )
        }
        Standing::OtherCuda(version) => format!(
            "the toolchain has no {need}; {package} has it, but not for this `version` of CUDA: its newest build is for {version}"
        ),
    }
}
