//! `rule`, and the declarations that calling a rule makes.
//!
//! A call only checks and records its attributes. The implementation runs if the target is needed.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use allocative::Allocative;
use hbuild_core::{Error, Result};
use starlark::any::ProvidesStaticType;
use starlark::codemap::FileSpan;
use starlark::docs::{
    DocFunction, DocItem, DocMember, DocParam, DocParams, DocReturn, DocString, DocStringKind,
};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::typing::Ty;
use starlark::values::dict::UnpackDictEntries;
use starlark::values::list::ListRef;
use starlark::values::record::Record;
use starlark::values::typing::StarlarkCallable;
use starlark::values::{
    Freeze, FreezeResult, Freezer, FrozenValue, NoSerialize, StarlarkValue, Trace, Value,
    starlark_value,
};

use super::attr::Attribute;
use super::commands::{RunInfo, TestInfo};
use super::data::{Data, Reference};
use super::packaging::ReleaseInfo;
use super::values::{Artifact, DefaultInfo};
use crate::Label;
use crate::diagnostic::{self, Raised, raise, with_choices};
use crate::prelude;
use crate::session::Scope;

/// All of a rule but its implementation.
#[derive(Debug)]
pub struct Schema {
    name: OnceLock<String>,
    pub attributes: BTreeMap<String, Attribute>,
    /// Whether `--override-source` can replace its output.
    pub overridable: bool,
    /// Whether the prelude defines it, and not the workspace.
    pub is_standard: bool,
    doc: Option<String>,
}

impl Schema {
    /// A rule `_NAME_rule` goes by the name of the function `NAME` that calls it.
    pub fn name(&self) -> &str {
        let name = self.name.get().map_or("rule", String::as_str);
        name.strip_prefix('_').and_then(|name| name.strip_suffix("_rule")).unwrap_or(name)
    }

    /// The rule as a function. An attribute without `doc` is left out.
    fn documentation(&self) -> DocFunction {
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
    fn bind(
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
        let value = |(name, attribute): (&String, &Attribute)| match given
            .get(name.as_str())
            .filter(|value| !value.is_none())
        {
            Some(value) => attribute.coerce(*value, package).map_err(|error| {
                about(name, error.context(format!("`{name}` of `{}`", self.name())))
            }),
            None => attribute.default.clone().ok_or_else(|| lacks(name)),
        };
        Ok((label, self.attributes.iter().map(value).collect::<Result<_, _>>()?))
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
                || RunInfo::from_value(*info).is_some()
                || ReleaseInfo::from_value(*info).is_some()
        };
        if let Some(other) = infos.iter().find(|info| !is_provider(info)) {
            return Err(wrong(&format!(
                "returned a value of type {} as a provider",
                other.get_type()
            )));
        }
        match infos.iter().filter_map(DefaultInfo::from_value).collect::<Vec<_>>()[..] {
            [info] => Ok((info.0, infos.iter().filter_map(Value::unpack_frozen).collect())),
            _ => Err(wrong("must return exactly one `DefaultInfo`")),
        }
    }
}

/// A rule while its file is still being evaluated.
#[derive(Debug, Trace, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
struct NewRule<'v> {
    implementation: Value<'v>,
    #[trace(static)]
    schema: Arc<Schema>,
}

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
struct Rule {
    implementation: FrozenValue,
    schema: Arc<Schema>,
}

impl Freeze for NewRule<'_> {
    type Frozen = Rule;

    fn freeze(self, freezer: &Freezer) -> FreezeResult<Rule> {
        Ok(Rule { implementation: self.implementation.freeze(freezer)?, schema: self.schema })
    }
}

impl fmt::Display for NewRule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.schema.name())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.schema.name())
    }
}

#[starlark_value(type = "Rule")]
impl<'v> StarlarkValue<'v> for NewRule<'v> {
    fn export_as(&self, name: &str, _: &mut Evaluator<'v, '_, '_>) -> starlark::Result<()> {
        self.schema.name.get_or_init(|| name.to_owned());
        Ok(())
    }

    fn invoke(
        &self,
        _: Value<'v>,
        _: &Arguments<'v, '_>,
        _: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let error = Error::input(format!("`{self}` is called in the file that defines it"));
        Err(raise(error.with_hint(
            "define rules at the top level of a `.star` file, and `load` them in a BUILD file",
        )))
    }
}

#[starlark_value(type = "Rule")]
impl<'v> StarlarkValue<'v> for Rule {
    fn documentation(&self) -> DocItem {
        DocItem::Member(DocMember::Function(self.schema.documentation()))
    }

    fn invoke(
        &self,
        _: Value<'v>,
        arguments: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let scope = Scope::of(eval)?;
        let declarations = scope.declarations(self.schema.name())?;
        if arguments.no_positional_args(eval.heap()).is_err() {
            let error = Error::input(format!("`{self}` takes only named arguments"));
            return Err(raise(error.with_hint(format!("write `{self}(name = \"...\", ...)`"))));
        }
        let given = arguments
            .names_map()?
            .into_iter()
            .map(|(name, value)| (name.as_str(), value))
            .collect();
        let (label, values) = self.schema.bind(&given, scope.package())?;
        if let Some(first) = declarations.borrow().get(label.name()) {
            let error = Error::input(format!("`{label}` is declared twice"));
            return Err(raise(error.with_hint(format!(
                "rename it, or the first at {}",
                diagnostic::position(&first.place)
            ))));
        }
        let place = eval.call_stack().frames.into_iter().find_map(|frame| frame.location);
        let place = place.ok_or_else(|| {
            raise(Error::input(format!("`{self}` must be called from a BUILD file")))
        })?;
        let (schema, implementation) = (self.schema.clone(), self.implementation);
        declarations.borrow_mut().insert(
            label.name().to_owned(),
            Rc::new(Declaration { label, place, schema, implementation, values }),
        );
        Ok(Value::new_none())
    }
}

#[starlark_module]
pub fn register(builder: &mut GlobalsBuilder) {
    /// Defines a kind of target.
    fn rule<'v>(
        implementation: StarlarkCallable<'v>,
        #[starlark(default = UnpackDictEntries::default())] attrs: UnpackDictEntries<
            String,
            &'v Attribute,
        >,
        #[starlark(require = named, default = false)] overridable: bool,
        #[starlark(require = named)] doc: Option<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let attributes: BTreeMap<_, _> =
            attrs.entries.into_iter().map(|(name, attribute)| (name, attribute.clone())).collect();
        if attributes.contains_key("name") {
            return Err(raise(
                Error::input("every rule has the attribute `name` already")
                    .with_hint("read it as `ctx.name`"),
            ));
        }
        let doc = doc.map(str::to_owned);
        let is_standard = eval.call_stack_top_location().is_some_and(|it| prelude::holds(&it));
        let schema =
            Arc::new(Schema { name: OnceLock::new(), attributes, overridable, is_standard, doc });
        Ok(eval.heap().alloc_complex(NewRule { implementation: implementation.0, schema }))
    }
}
