//! The kinds of attributes, and the checks of their values.

use std::fmt;

use allocative::Allocative;
use hbuild_core::{Error, Result};
use starlark::any::ProvidesStaticType;
use starlark::docs::{DocParam, DocString, DocStringKind};
use starlark::starlark_simple_value;
use starlark::typing::Ty;
use starlark::values::dict::DictRef;
use starlark::values::list::ListRef;
use starlark::values::tuple::TupleRef;
use starlark::values::type_repr::StarlarkTypeRepr;
use starlark::values::{NoSerialize, StarlarkValue, Value, starlark_value};

use super::Target;
use super::data::{Data, Reference};
use crate::diagnostic::with_choices;

/// A list can hold itself, so plain data needs a bound.
pub const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub enum Kind {
    Bool,
    Int,
    /// One of these, or any if there are none.
    String(Vec<String>),
    Label,
    List(Box<Kind>),
    Dict(Box<Kind>),
    /// Plain data that may nest this deep.
    Data(usize),
}

impl Kind {
    /// Checks a value that a target in `package` gives.
    pub fn coerce(&self, value: Value, package: &str) -> Result<Data> {
        let mismatch = || {
            let given = format!("{} {}", value.get_type(), brief(value));
            let error = Error::input(format!("expected {}, not {given}", self.noun()));
            match self {
                Self::List(_) if value.unpack_str().is_some() => {
                    error.with_hint(format!("write [{}]", brief(value)))
                }
                Self::String(_) | Self::Label if value.get_type() == "list" => {
                    error.with_hint("give one, without the brackets")
                }
                Self::Dict(_) => error.with_hint("write {\"NAME\": \"value\"}"),
                Self::String(_) if matches!(value.get_type(), "int" | "float" | "bool") => {
                    error.with_hint("put it in quotes")
                }
                _ => error,
            }
        };
        match self {
            Self::Bool => value.unpack_bool().map(Data::Bool).ok_or_else(mismatch),
            Self::Int => value.unpack_i32().map(Data::Int).ok_or_else(mismatch),
            Self::String(choices) => match value.unpack_str().ok_or_else(mismatch)? {
                text if choices.is_empty() || choices.iter().any(|choice| choice == text) => {
                    Ok(Data::String(text.to_owned()))
                }
                text => {
                    let error = Error::input(format!("{text:?} is not one of {choices:?}"));
                    let choices = choices.iter().map(String::as_str);
                    Err(with_choices(error, text, "the choices", choices))
                }
            },
            Self::Label => Ok(Data::Reference(
                Reference::parse(value.unpack_str().ok_or_else(mismatch)?, package)?.into(),
            )),
            Self::List(kind) => {
                let items = ListRef::from_value(value)
                    .map(ListRef::content)
                    .or(TupleRef::from_value(value).map(TupleRef::content));
                let items = items.ok_or_else(mismatch)?.iter().map(|it| kind.coerce(*it, package));
                Ok(Data::List(items.collect::<Result<_>>()?))
            }
            Self::Dict(kind) => {
                let entry = |(key, item): (Value, Value)| {
                    let key = key.unpack_str().ok_or_else(|| {
                        Error::input(format!("the key {} is not a string", brief(key)))
                    })?;
                    let item = kind.coerce(item, package);
                    Ok((key.to_owned(), item.map_err(|it| it.context(format!("at {key:?}")))?))
                };
                let entries = DictRef::from_value(value).ok_or_else(mismatch)?;
                Ok(Data::Dict(entries.iter().map(entry).collect::<Result<_>>()?))
            }
            Self::Data(0) => Err(Error::input(format!("it nests more than {MAX_DEPTH} deep"))),
            Self::Data(depth) => match value.get_type() {
                "NoneType" => Ok(Data::None),
                "bool" => Self::Bool.coerce(value, package),
                "int" => Self::Int.coerce(value, package),
                "string" => Self::String(Vec::new()).coerce(value, package),
                "list" | "tuple" => Self::List(Self::Data(depth - 1).into()).coerce(value, package),
                "dict" => Self::Dict(Self::Data(depth - 1).into()).coerce(value, package),
                _ => Err(mismatch()),
            },
        }
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Bool => "True or False",
            Self::Int => "a 32-bit integer",
            Self::String(_) => "a string",
            Self::Label => "a label or a path",
            Self::List(_) => "a list",
            Self::Dict(_) => "a dict",
            Self::Data(_) => "plain data",
        }
    }

    fn ty(&self) -> Ty {
        match self {
            Self::Bool => Ty::bool(),
            Self::Int => Ty::int(),
            Self::String(_) => Ty::string(),
            Self::Label => Target::starlark_type_repr(),
            Self::List(kind) => Ty::list(kind.ty()),
            Self::Dict(kind) => Ty::dict(Ty::string(), kind.ty()),
            Self::Data(_) => Ty::any(),
        }
    }

    pub fn empty(&self) -> Data {
        match self {
            Self::Bool => Data::Bool(false),
            Self::Int => Data::Int(0),
            Self::String(_) => Data::String(String::new()),
            Self::Label | Self::Data(_) => Data::None,
            Self::List(_) => Data::List(Vec::new()),
            Self::Dict(_) => Data::Dict(Vec::new()),
        }
    }
}

fn brief(value: Value) -> String {
    const LONGEST: usize = 60;
    let text = value.to_repr();
    text.char_indices().nth(LONGEST).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

/// The description of one attribute of a rule.
#[derive(Clone, Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct Attribute {
    pub kind: Kind,
    /// A mandatory attribute has none.
    pub default: Option<Data>,
    pub doc: Option<String>,
}

starlark_simple_value!(Attribute);

impl Attribute {
    /// The attribute, documented as the parameter `name` of its rule.
    pub fn documentation(&self, name: &str) -> DocParam {
        let choices = match &self.kind {
            Kind::String(choices) if !choices.is_empty() => {
                let quoted: Vec<_> = choices.iter().map(|choice| format!("`{choice:?}`")).collect();
                format!(" One of {}.", quoted.join(", "))
            }
            _ => String::new(),
        };
        let text = self.doc.as_ref().map(|doc| format!("{doc}{choices}"));
        DocParam {
            name: name.to_owned(),
            docs: text.and_then(|text| DocString::from_docstring(DocStringKind::Starlark, &text)),
            typ: self.kind.ty(),
            default_value: self.default.as_ref().map(Data::to_string),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<attribute that takes {}>", self.kind.noun())
    }
}

#[starlark_value(type = "Attribute")]
impl<'v> StarlarkValue<'v> for Attribute {}
