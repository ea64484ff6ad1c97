//! The functions and types that Rust gives to Starlark. Users get the same ones as the prelude.
//!
//! `hbuild verify` evaluates the preludes of earlier releases, so what those call must stay.

#![allow(clippy::too_many_arguments, reason = "in Starlark they are named")]

mod actions;
mod arch;
mod attr;
mod fetching;
mod layers;
mod packaging;
mod projects;
mod providers;
mod rule;

use hbuild_core::Error;
use starlark::environment::{GlobalsBuilder, LibraryExtension};
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::dict::UnpackDictEntries;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneOr;
use starlark::values::starlark_value_as_type::StarlarkValueAsType;
use starlark::values::tuple::UnpackTuple;
use starlark::values::typing::StarlarkNever;

pub use self::actions::Context;
use crate::diagnostic::{Raised, raise};
use crate::session::Scope;
use crate::values::{Artifact, Target};
use crate::{BuildOptions, limits};

type List<T> = UnpackListOrTuple<T>;
type Dict<T> = UnpackDictEntries<String, T>;

/// Standard Starlark and the primitives.
pub fn globals(options: &BuildOptions) -> GlobalsBuilder {
    use LibraryExtension::{
        Filter, Json, Map, Partial, Print, RecordType, SetType, StructType, Typing,
    };
    let extensions = [Filter, Json, Map, Partial, Print, RecordType, SetType, StructType, Typing];
    let mut builder = GlobalsBuilder::extended_by(&extensions)
        .with(functions)
        .with(limits::register)
        .with(rule::register)
        .with(providers::register)
        .with_namespace("attr", attr::register);
    builder.namespace("options", |builder| {
        builder.set("gfx", options.gfx.clone());
        builder.set("sm", options.sm.clone());
        builder.set("architecture", options.architecture.as_str());
        defines(builder);
    });
    builder.set("Artifact", StarlarkValueAsType::<Artifact>::new());
    builder.set("Context", StarlarkValueAsType::<Context>::new());
    builder.set("Target", StarlarkValueAsType::<Target>::new());
    builder
}

/// An error with a hint that may be empty.
fn input_error(message: String, hint: &str) -> Error {
    if hint.is_empty() { Error::input(message) } else { Error::input(message).with_hint(hint) }
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    /// The package's files that match, sorted.
    fn glob(
        include: List<String>,
        #[starlark(default = List::default())] exclude: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Vec<String>> {
        let scope = Scope::of(eval)?;
        scope.declarations("glob")?;
        crate::glob::glob(&scope.session.workspace, scope.package(), &include.items, &exclude.items)
            .map_err(raise)
    }

    /// Stops with an error. `attr` names the attribute to point at.
    fn fail(
        #[starlark(args)] words: UnpackTuple<Value>,
        #[starlark(require = named, default = "")] hint: &str,
        #[starlark(require = named)] attr: Option<String>,
    ) -> starlark::Result<StarlarkNever> {
        let words: Vec<_> = words.items.into_iter().map(Value::to_str).collect();
        Err(Raised::InCall(input_error(words.join(" "), hint), attr).into())
    }
}

#[starlark_module]
fn defines(builder: &mut GlobalsBuilder) {
    /// The value of `-D NAME=VALUE`.
    fn get<'v>(
        name: &str,
        #[starlark(default = NoneOr::None)] default: NoneOr<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let session = &Scope::of(eval)?.session;
        session.asked.borrow_mut().insert(name.to_owned());
        let given =
            session.options.defines.get(name).map(|value| eval.heap().alloc(value.as_str()));
        Ok(given.or(default.into_option()).unwrap_or(Value::new_none()))
    }
}
