//! `attr.*`: the functions that describe a rule's attributes.

use hbuild_core::Error;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;

use super::List;
use crate::diagnostic::raise;
use crate::session::Scope;
use crate::values::{Attribute, Kind, MAX_DEPTH};

fn attribute(
    kind: Kind,
    default: Option<Value>,
    mandatory: bool,
    doc: Option<&str>,
    eval: &Evaluator,
) -> starlark::Result<Attribute> {
    let default = match default.filter(|value| !value.is_none()) {
        Some(_) if mandatory => {
            return Err(raise(Error::input("a mandatory attribute cannot have a default")));
        }
        Some(value) => Some(
            kind.coerce(value, Scope::of(eval)?.package())
                .map_err(|error| raise(error.context("`default`")))?,
        ),
        None => (!mandatory).then(|| kind.empty()),
    };
    Ok(Attribute { kind, default, doc: doc.map(str::to_owned) })
}

/// Defines the constructors, which differ only in the kind that they make.
macro_rules! constructors {
    ($($name:ident => $kind:expr,)*) => {
        #[starlark_module]
        pub fn register(builder: &mut GlobalsBuilder) {
            fn string<'v>(
                #[starlark(require = named)] default: Option<Value<'v>>,
                #[starlark(require = named, default = false)] mandatory: bool,
                #[starlark(require = named, default = List::default())] values: List<String>,
                #[starlark(require = named)] doc: Option<&str>,
                eval: &mut Evaluator<'v, '_, '_>,
            ) -> starlark::Result<Attribute> {
                attribute(Kind::String(values.items), default, mandatory, doc, eval)
            }

            $(fn $name<'v>(
                #[starlark(require = named)] default: Option<Value<'v>>,
                #[starlark(require = named, default = false)] mandatory: bool,
                #[starlark(require = named)] doc: Option<&str>,
                eval: &mut Evaluator<'v, '_, '_>,
            ) -> starlark::Result<Attribute> {
                attribute($kind, default, mandatory, doc, eval)
            })*
        }
    };
}

constructors! {
    bool => Kind::Bool,
    int => Kind::Int,
    string_list => Kind::List(Kind::String(Vec::new()).into()),
    string_dict => Kind::Dict(Kind::String(Vec::new()).into()),
    label => Kind::Label,
    label_list => Kind::List(Kind::Label.into()),
    data => Kind::Data(MAX_DEPTH),
}
