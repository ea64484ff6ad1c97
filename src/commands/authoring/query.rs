//! `hbuild query`: lists targets and their dependencies, for people, scripts and Graphviz.

use std::collections::BTreeSet;

use hbuild_core::Result;
use hbuild_starlark_rules::{Declared, Follow, Label, query};
use serde_json::json;

use crate::settings::Settings;
use crate::ui;

const JSON_VERSION: u32 = 1;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Also list the targets that they need
    #[arg(long, group = "direction")]
    deps: bool,
    /// Also list the targets of the workspace that need them
    #[arg(long, group = "direction")]
    rdeps: bool,
    /// Go at most N steps from them
    #[arg(long, value_name = "N", requires = "direction")]
    depth: Option<usize>,
    /// How to print them
    #[arg(long, default_value = "text")]
    format: Format,
    /// Targets, such as //pkg:name, :name or //pkg/...
    #[arg(value_name = "LABEL", default_value = "//...")]
    labels: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    /// One label a line
    Text,
    /// Each target's label, rule, position, deps and sources
    Json,
    /// A graph for Graphviz
    #[value(alias = "graphviz")]
    Dot,
}

pub fn run(settings: &Settings, args: &Args) -> Result<String> {
    let workspace = settings.workspace()?;
    let options = settings.build_options()?;
    let follow = if args.rdeps { Follow::Dependents } else { Follow::Dependencies };
    let depth = if args.deps || args.rdeps { args.depth.unwrap_or(usize::MAX) } else { 0 };
    let patterns = workspace.patterns(&args.labels)?;
    let targets = query(&workspace.root, &patterns, &options, follow, depth)?;
    Ok(match args.format {
        Format::Text => targets.iter().map(|it| ui::line(&it.label.to_string()) + "\n").collect(),
        Format::Json => as_json(&targets),
        Format::Dot => as_dot(&targets),
    })
}

fn as_json(targets: &[Declared]) -> String {
    let target = |target: &Declared| {
        json!({
            "label": target.label.to_string(),
            "rule": target.rule,
            "position": target.position,
            "deps": Vec::from_iter(target.deps.iter().map(Label::to_string)),
            "sources": target.sources,
        })
    };
    let targets = Vec::from_iter(targets.iter().map(target));
    format!("{:#}\n", json!({ "version": JSON_VERSION, "targets": targets }))
}

/// An arrow leads to what is needed. Only listed targets appear.
fn as_dot(targets: &[Declared]) -> String {
    // Graphviz reads entities, and escapes such as `\N`, inside quotes.
    let escaped = |text: &str| {
        ui::line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    let listed: BTreeSet<_> = targets.iter().map(|target| &target.label).collect();
    let mut graph = "digraph targets {\n  node [shape=box];\n".to_owned();
    for Declared { label, rule, deps, .. } in targets {
        let name = escaped(&label.to_string());
        graph += &format!("  \"{name}\" [label=\"{name}\\n{}\"];\n", escaped(rule));
        for dep in deps.iter().filter(|dep| listed.contains(dep)) {
            graph += &format!("  \"{name}\" -> \"{}\";\n", escaped(&dep.to_string()));
        }
    }
    graph + "}\n"
}
