//! The documentation of the standard rules, for editors and for the manual.

use std::path::Path;

use hbuild_core::Result;
use starlark::docs::{DocFunction, DocItem, DocMember, DocModule, DocParam, DocString};
use starlark::environment::FrozenModule;

use crate::loader::evaluate_prelude;
use crate::session::Session;
use crate::workspace::Workspace;
use crate::{BuildOptions, Services, prelude};

/// Every name that a build file has without a `load`.
pub fn names() -> Result<DocModule> {
    let workspace = Workspace::open(Path::new("/"))?;
    Session::run(workspace, BuildOptions::default(), Services::for_reading(), |session| {
        let (globals, modules) = evaluate_prelude(&session, &prelude())?;
        let mut names = globals.documentation();
        for (name, item) in names.members.iter_mut() {
            if let DocItem::Member(DocMember::Function(function)) = item {
                add_forwarded(name, function, &modules);
            }
        }
        Ok(names)
    })
}

/// A macro `NAME` passes its `**kwargs` to the rule `_NAME_rule`, if there is one. This documents
/// the attributes of that rule as parameters of the macro.
fn add_forwarded(name: &str, function: &mut DocFunction, modules: &[FrozenModule]) {
    let private = format!("_{name}_rule");
    let rule = modules.iter().find_map(|module| module.get_any_visibility(&private).ok());
    let rule = rule.map(|(rule, _)| rule.value().documentation());
    let Some(DocItem::Member(DocMember::Function(rule))) = rule else { return };
    let own = &mut function.params.named_only;
    for attribute in rule.params.named_only {
        if own.iter().all(|param| param.name != attribute.name) {
            own.push(attribute);
        }
    }
    own.sort_by_key(|param| {
        (param.default_value.is_some(), param.name != "name", param.name.clone())
    });
    function.params.kwargs = None;
}

/// The standard rules and their helpers as Markdown, in the order of the prelude.
pub fn reference() -> Result<String> {
    let names = names()?;
    let public = prelude().into_iter().flat_map(|file| file.public);
    let functions: Vec<_> = public
        .filter_map(|name| match names.members.get(&name) {
            Some(DocItem::Member(DocMember::Function(function))) => Some((name, function)),
            _ => None,
        })
        .collect();
    let mut page = "| Name | Purpose |\n|---|---|\n".to_owned();
    for (name, function) in &functions {
        let summary = function.docs.as_ref().map_or("", |docs| &docs.summary);
        page += &format!("| [`{name}`](#{name}) | {} |\n", cell(summary));
    }
    for (name, function) in &functions {
        page += &format!("\n## `{name}`\n\n{}\n\n", prose(&function.docs));
        page += "| Attribute | Type | Default | Meaning |\n|---|---|---|---|\n";
        page.extend(function.params.regular_params().filter(|it| it.name != "name").map(row));
    }
    Ok(page)
}

fn row(param: &DocParam) -> String {
    let kind = param.typ.to_string().replace("Target", "label").replace("typing.Any", "any");
    let (name, default) = match param.default_value.as_deref() {
        None => (format!("**`{}`**", param.name), String::new()),
        Some("None" | "[]" | "{}" | "\"\"") => (format!("`{}`", param.name), String::new()),
        // A long default would not fit the table, and the attribute's own text describes it.
        Some(long) if long.len() > 60 => (format!("`{}`", param.name), String::new()),
        Some(value) => (format!("`{}`", param.name), format!("`{}`", cell(value))),
    };
    format!("| {name} | `{}` | {default} | {} |\n", cell(&kind), cell(&prose(&param.docs)))
}

fn prose(docs: &Option<DocString>) -> String {
    let parts = docs.iter().flat_map(|docs| std::iter::once(&docs.summary).chain(&docs.details));
    Vec::from_iter(parts.map(|part| part.trim())).join("\n\n").trim().to_owned()
}

fn cell(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_public_function_and_every_attribute_says_what_it_is_for() {
        let page = reference().unwrap();
        assert!(page.contains("| **`sha256`** | `str` |"), "{page}");
        let silent: Vec<_> = page.lines().filter(|line| line.ends_with("|  |")).collect();
        assert!(silent.is_empty(), "{silent:#?}");

        // An attribute without `doc` has no row at all.
        let sources: String = prelude().into_iter().map(|file| file.source).collect();
        let is_bare = |line: &&str| line.contains("\": attr.") && !line.contains("doc = ");
        let hidden: Vec<_> = sources.lines().filter(is_bare).map(str::trim).collect();
        assert_eq!(
            hidden,
            [r#""replaced": attr.string_list(),"#, r#""replacements": attr.label_list(),"#]
        );
    }
}
