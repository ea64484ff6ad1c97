//! `rule`, and the declarations that calling a rule makes.
//!
//! A call only checks and records its attributes. The implementation runs if the target is needed.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use allocative::Allocative;
use hbuild_core::Error;
use starlark::any::ProvidesStaticType;
use starlark::docs::{DocItem, DocMember};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::values::typing::StarlarkCallable;
use starlark::values::{
    Freeze, FreezeResult, Freezer, FrozenValue, NoSerialize, StarlarkValue, Trace, Value,
    starlark_value,
};

use super::Dict;
use crate::diagnostic::{self, raise};
use crate::prelude;
use crate::session::Scope;
use crate::values::{Attribute, Declaration, Schema};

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
        let named = arguments.names_map()?.into_iter();
        let given = named.map(|(name, value)| (name.as_str(), value)).collect();
        let (label, values) = self.schema.bind(&given, scope.package())?;
        if let Some(first) = declarations.borrow().get(label.name()) {
            let error = Error::input(format!("`{label}` is declared twice"));
            let first = diagnostic::position(&first.place);
            return Err(raise(error.with_hint(format!("rename it, or the first at {first}"))));
        }
        let place = eval.call_stack().frames.into_iter().find_map(|frame| frame.location);
        let place = place.ok_or_else(|| {
            raise(Error::input(format!("`{self}` must be called from a BUILD file")))
        })?;
        let schema = self.schema.clone();
        let implementation = self.implementation;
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
        #[starlark(default = Dict::default())] attrs: Dict<&'v Attribute>,
        #[starlark(require = named, default = false)] overridable: bool,
        #[starlark(require = named, default = false)] is_toolchain: bool,
        #[starlark(require = named)] doc: Option<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let attributes: BTreeMap<_, _> =
            attrs.entries.into_iter().map(|(name, attribute)| (name, attribute.clone())).collect();
        if attributes.contains_key("name") {
            let error = Error::input("every rule has the attribute `name` already");
            return Err(raise(error.with_hint("read it as `ctx.name`")));
        }
        let doc = doc.map(str::to_owned);
        let is_standard = eval.call_stack_top_location().is_some_and(|it| prelude::holds(&it));
        let schema = Arc::new(Schema {
            name: OnceLock::new(),
            attributes,
            overridable,
            is_toolchain,
            is_standard,
            doc,
        });
        Ok(eval.heap().alloc_complex(NewRule { implementation: implementation.0, schema }))
    }
}
