//! `ctx`, the argument of a rule's implementation.

use std::fmt;

use allocative::Allocative;
use starlark::any::ProvidesStaticType;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::values::{FrozenValue, NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{methods_static, starlark_module, starlark_simple_value};

use super::actions::Actions;
use crate::Label;

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct Context {
    pub label: Label,
    pub attr: FrozenValue,
}

starlark_simple_value!(Context);
methods_static!(CONTEXT = context_members);

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<context of {}>", self.label)
    }
}

#[starlark_value(type = "Context")]
impl<'v> StarlarkValue<'v> for Context {
    fn get_methods() -> Option<&'static Methods> {
        Some(CONTEXT.methods())
    }
}

#[starlark_module]
fn context_members(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn name(this: &Context) -> starlark::Result<String> {
        Ok(this.label.name().to_owned())
    }

    #[starlark(attribute)]
    fn package(this: &Context) -> starlark::Result<String> {
        Ok(this.label.package().to_owned())
    }

    #[starlark(attribute)]
    fn label(this: &Context) -> starlark::Result<String> {
        Ok(this.label.to_string())
    }

    #[starlark(attribute)]
    fn attr<'v>(this: &Context) -> starlark::Result<Value<'v>> {
        Ok(this.attr.to_value())
    }

    #[starlark(attribute)]
    fn actions(this: &Context) -> starlark::Result<Actions> {
        let _ = this;
        Ok(Actions)
    }
}
