//! The attributes that a rule takes, and a target that has been declared with them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hbuild_core::{Error, Result};
use starlark::codemap::FileSpan;
use starlark::docs::{DocFunction, DocParam, DocParams, DocReturn, DocString, DocStringKind};
use starlark::typing::Ty;
use starlark::values::list::ListRef;
use starlark::values::record::Record;
use starlark::values::{FrozenValue, Value};

use super::data::{Data, Reference};
use super::{Artifact, Attribute, DefaultInfo, DevelopInfo, ReleaseInfo, RunInfo, TestInfo};
use crate::Label;
use crate::diagnostic::{Raised, with_choices};

/// All of a rule but its implementation.
#[derive(Debug)]
pub struct Schema {
    /// Set when the rule is assigned to a global variable.
    pub name: OnceLock<String>,
    pub attributes: BTreeMap<String, Attribute>,
    /// Whether `--override-source` can replace its output.
    pub overridable: bool,
    /// Whether its output is a toolchain or a layer for one, which is too large to copy out unasked.
    pub is_toolchain: bool,
    /// Whether the prelude defines it, and not the workspace.
    pub is_standard: bool,
    pub doc: Option<String>,
}

impl Schema {
    /// A rule `_NAME_rule` goes by the name of the function `NAME` that calls it.
    pub fn name(&self) -> &str {
        let name = self.name.get().map_or("rule", String::as_str);
        name.strip_prefix('_').and_then(|name| name.strip_suffix("_rule")).unwrap_or(name)
    }

    /// The rule as a function. An attribute without `doc` is left out.
    pub fn documentation(&self) -> DocFunction {
        let name = DocParam {
            name: "name".to_owned(),
            docs: None,
            typ: Ty::string(),
            default_value: None,
        };
        let attributes = self.attributes.iter().map(|(name, it)| it.documentation(name));
        let mut named_only = vec![name];
        named_only.extend(attributes.filter(|attribute| attribute.docs.is_some()));
        named_only.sort_by_key(|attribute| attribute.default_value.is_some());
        let parse = |doc| DocString::from_docstring(DocStringKind::Starlark, doc);
        DocFunction {
            docs: self.doc.as_deref().and_then(parse),
            params: DocParams { named_only, ..DocParams::default() },
            ret: DocReturn { docs: None, typ: Ty::none() },
        }
    }

    /// Checks the arguments of a call, and returns them in the order of `attributes`.
    pub fn bind(
        &self,
        given: &BTreeMap<&str, Value>,
        package: &str,
    ) -> Result<(Label, Vec<Data>), Raised> {
        let about = |name: &str, error: Error| Raised::InCall(error, Some(name.to_owned()));
        let known = std::iter::once("name").chain(self.attributes.keys().map(String::as_str));
        if let Some(name) =
            given.keys().find(|name| **name != "name" && !self.attributes.contains_key(**name))
        {
            let error = Error::input(format!("`{}` has no attribute `{name}`", self.name()));
            return Err(about(name, with_choices(error, name, "its attributes", known)));
        }
        let lacks = |name: &str| {
            let error = Error::input(format!("`{}` needs the attribute `{name}`", self.name()));
            let docs = self.attributes.get(name).and_then(|it| it.documentation(name).docs);
            let meaning = docs.map(|docs| format!(". {}", docs.summary)).unwrap_or_default();
            about(name, error.with_hint(format!("add `{name} = ...`{meaning}")))
        };
        let name = given.get("name").ok_or_else(|| lacks("name"))?.unpack_str();
        let name = name.ok_or_else(|| about("name", Error::input("`name` must be a string")))?;
        let label = Label::new(package, name).map_err(|error| about("name", error))?;
        let mut values = Vec::new();
        for (name, attribute) in &self.attributes {
            let refused =
                |it: Error| about(name, it.context(format!("`{name}` of `{}`", self.name())));
            values.push(match given.get(name.as_str()).filter(|value| !value.is_none()) {
                Some(value) => attribute.kind.coerce(*value, package).map_err(refused)?,
                None => attribute.default.clone().ok_or_else(|| lacks(name))?,
            });
        }
        Ok((label, values))
    }
}

/// A target, as its `BUILD` file declares it.
pub struct Declaration {
    pub label: Label,
    /// The call in the `BUILD` file.
    pub place: FileSpan,
    pub schema: Arc<Schema>,
    /// It lives in a module that the loader keeps.
    pub implementation: FrozenValue,
    /// In the order of the schema's attributes.
    pub values: Vec<Data>,
}

impl Declaration {
    /// The labels and paths in its attributes, in order.
    pub fn references(&self) -> Vec<&Reference> {
        let mut found = Vec::new();
        self.values.iter().for_each(|value| value.collect_references(&mut found));
        found
    }

    /// The output and the providers in the frozen value that its implementation returned.
    pub fn unpack_result(&self, returned: Value) -> Result<(Artifact, Vec<FrozenValue>)> {
        let wrong = |problem: &str| {
            Error::input(format!("the implementation of `{}` {problem}", self.schema.name()))
                .with_hint("return a list of `DefaultInfo(output = ...)` and any other providers")
        };
        let infos = ListRef::from_value(returned)
            .ok_or_else(|| wrong(&format!("returned a value of type {}", returned.get_type())))?;
        let is_provider = |info: &Value| {
            Record::from_value(*info).is_some()
                || DefaultInfo::from_value(*info).is_some()
                || TestInfo::from_value(*info).is_some()
                || DevelopInfo::from_value(*info).is_some()
                || RunInfo::from_value(*info).is_some()
                || ReleaseInfo::from_value(*info).is_some()
        };
        if let Some(other) = infos.iter().find(|info| !is_provider(info)) {
            let kind = other.get_type();
            return Err(wrong(&format!("returned a value of type {kind} as a provider")));
        }
        match infos.iter().filter_map(DefaultInfo::from_value).collect::<Vec<_>>()[..] {
            [info] => Ok((info.0, infos.iter().filter_map(Value::unpack_frozen).collect())),
            _ => Err(wrong("must return exactly one `DefaultInfo`")),
        }
    }
}
