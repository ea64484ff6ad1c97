//! The values of attributes, as plain data that outlives the `BUILD` file's heap.

use std::fmt;

use hbuild_core::Result;
use starlark::values::dict::AllocDict;
use starlark::values::{FrozenHeap, FrozenValue};

use super::Target;
use crate::{Label, workspace};

/// A label or a path in an attribute. What it names is found only if its target is needed.
#[derive(Clone, Debug)]
pub struct Reference {
    /// As it was written.
    pub text: String,
    pub label: Option<Label>,
    /// The path in the workspace, should it name a source.
    pub path: String,
}

impl Reference {
    pub fn parse(text: &str, package: &str) -> Result<Self> {
        let label = (text.starts_with("//") || text.starts_with(':'))
            .then(|| Label::parse(text, package))
            .transpose()?;
        let path = label
            .as_ref()
            .map_or_else(|| workspace::locate(package, text), |label| Ok(label.path()))?;
        Ok(Self { text: text.to_owned(), label, path })
    }
}

#[derive(Clone, Debug)]
pub enum Data {
    None,
    Bool(bool),
    Int(i32),
    String(String),
    Reference(Box<Reference>),
    List(Vec<Data>),
    Dict(Vec<(String, Data)>),
}

impl Data {
    /// Adds its references to `found`, in order.
    pub fn collect_references<'a>(&'a self, found: &mut Vec<&'a Reference>) {
        match self {
            Self::Reference(reference) => found.push(reference),
            Self::List(items) => items.iter().for_each(|item| item.collect_references(found)),
            Self::Dict(entries) => {
                entries.iter().for_each(|(_, item)| item.collect_references(found))
            }
            Self::None | Self::Bool(_) | Self::Int(_) | Self::String(_) => {}
        }
    }

    /// Its Starlark value. `targets` holds what its references name, in their order.
    pub fn alloc(
        &self,
        heap: &FrozenHeap,
        targets: &mut dyn Iterator<Item = Target>,
    ) -> FrozenValue {
        match self {
            Self::None => FrozenValue::new_none(),
            Self::Bool(value) => FrozenValue::new_bool(*value),
            Self::Int(value) => heap.alloc(*value),
            Self::String(value) => heap.alloc(value.as_str()),
            Self::Reference(_) => {
                targets.next().map_or(FrozenValue::new_none(), |target| heap.alloc(target))
            }
            Self::List(items) => {
                heap.alloc(items.iter().map(|item| item.alloc(heap, targets)).collect::<Vec<_>>())
            }
            Self::Dict(entries) => {
                let entries =
                    entries.iter().map(|(key, it)| (key.as_str(), it.alloc(heap, targets)));
                heap.alloc(AllocDict(Vec::from_iter(entries)))
            }
        }
    }
}

/// As a build file would have it.
impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::String(text) => write!(f, "{text:?}"),
            Self::Reference(reference) => write!(f, "{:?}", reference.text),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Dict(entries) => {
                let entries = entries.iter().map(|(key, item)| format!("{key:?}: {item}"));
                write!(f, "{{{}}}", Vec::from_iter(entries).join(", "))
            }
        }
    }
}
