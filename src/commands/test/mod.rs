//! `hbuild test`: from labels to a result for each test.

mod ctest;

use std::collections::{BTreeMap, HashSet};
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Error, ErrorKind, Event, Graph, Listener, NodeId, Op, Options, Result, lock};
use hbuild_starlark_rules::{Analysis, Pattern};

use super::project::goals;
use super::{Context, Outcome, Project};
use crate::report::{TestCase, TestStatus};
use crate::settings::cache::Access;
use crate::{outputs, ui};

const JUNIT_FILE: &str = "tests:junit.xml";
/// The variable in which tests get `--filter`.
const FILTER: &str = "HBUILD_TEST_FILTER";

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Run them though they have passed before
    #[arg(long)]
    rerun: bool,
    /// Run only those of ctest's tests whose names match this regular expression
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    /// Write JUnit XML to FILE [default: hbuild-out/tests:junit.xml]
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Tests, or patterns such as //pkg/... to pick them from
    #[arg(value_name = "LABEL", required = true)]
    pub labels: Vec<String>,
}

pub async fn run(cx: &Context, Args { rerun, filter, junit, labels }: Args) -> Result<Outcome> {
    let load = move |cx: &Context| {
        let usual = || outputs::own_file(&cx.settings.workspace()?.root, JUNIT_FILE, &*cx.events);
        let file = ui::create(&junit.map_or_else(usual, Ok)?, "the JUnit file", "--junit")?;
        cx.events.junit.file.get_or_init(|| file);
        Project::load(cx, &labels)
    };
    let Project { request, analysis } = cx.blocking(load).await?;
    check_choice(&request.patterns, &analysis)?;
    let cache_settings = cx.cache_settings(Access::ReadWrite).await?;
    cx.use_executor(&cache_settings).await?;
    let cache = cx.open_cache(cache_settings).await?;
    let Analysis { mut graph, targets, tests, .. } = analysis;
    request.begin_log(cx, cache.store(), &graph, &targets);

    let mut nodes = Vec::new();
    for (label, mut test) in tests {
        test.run.env.extend(filter.clone().map(|filter| (FILTER.to_owned(), filter)));
        // It counts as not run until it has a result.
        let case = TestCase { message: "hbuild stopped first".to_owned(), ..TestCase::default() };
        lock(&cx.events.junit.tests).insert(label.to_string(), case);
        nodes.push(graph.add(label.to_string().into(), Op::Test(Box::new(test))));
    }
    let graph = Arc::new(graph);
    let options = Options { rerun_tests: rerun, keep_going: true, ..cx.settings.engine.clone() };
    let engine = cx.engine_with(&cache, options, cx.events.clone());
    let mut errors = engine.build(graph.clone(), &goals(nodes.clone())).await.errors;
    cx.events.on(Event::UploadsPending(0));

    for node in nodes {
        explain_not_run(&mut lock(&cx.events.junit.tests), &graph, node, &errors);
    }
    let has_run_any = cx.blocking(move |cx| {
        let mut tests = lock(&cx.events.junit.tests);
        for test in tests.values_mut() {
            if let Some(log) = test.log {
                test.cases = ctest::cases(BufReader::new(cache.store().reader(log)?))?;
            }
        }
        Ok(tests.values().any(|test| test.status != TestStatus::Skipped))
    });
    if let (false, Some(filter)) = (has_run_any.await?, filter) {
        let hint = "it is a regular expression for the names that `hbuild test` lists without it";
        errors.push(Error::input(format!("no test ran with `--filter {filter}`")).with_hint(hint));
    }
    Ok(errors.into())
}

/// If the test at `node` has no result, blames the first error below it that is no failed test.
fn explain_not_run(
    tests: &mut BTreeMap<String, TestCase>,
    graph: &Graph,
    node: NodeId,
    errors: &[Error],
) {
    let has = |label: &str, status| tests.get(label).is_some_and(|it| it.status == status);
    if !has(graph.label(node), TestStatus::Error) {
        return;
    }
    let below = graph.needed_by([node]).into_iter().map(|node| &**graph.label(node));
    let suspects: HashSet<_> = below.filter(|label| !has(label, TestStatus::Failed)).collect();
    let mut causes = errors.iter().filter(|error| error.kind != ErrorKind::Stopped);
    if let Some(cause) =
        causes.find(|it| it.label.as_deref().is_some_and(|it| suspects.contains(it)))
    {
        tests.insert(graph.label(node).to_string(), TestCase::not_run(cause));
    }
}

/// Patterns pick the tests among their targets, but a target that is named must be one.
fn check_choice(patterns: &[Pattern], analysis: &Analysis) -> Result<()> {
    let problem = patterns.iter().find_map(|pattern| match pattern {
        Pattern::Target(label) if !analysis.tests.contains_key(label) => {
            Some(format!("`{label}` is not a test"))
        }
        _ => None,
    });
    let none = || analysis.tests.is_empty().then(|| "none of these targets is a test".to_owned());
    problem.or_else(none).map_or(Ok(()), |problem| {
        Err(Error::input(problem).with_hint(
            "tests are `sh_test`, `cc_test`, `hip_test` and `cuda_test` targets, and the check \
            steps of `cmake`, `make` and `autotools` targets",
        ))
    })
}
