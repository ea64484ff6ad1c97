//! The values that rules work with, and that analysis keeps. All are immutable.

mod attribute;
mod data;
mod declaration;
mod providers;

use std::fmt;
use std::hash::Hash;

use allocative::Allocative;
use hbuild_core::{Error, NodeId};
use starlark::any::ProvidesStaticType;
use starlark::collections::StarlarkHasher;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::values::typing::TypeCompiled;
use starlark::values::{FrozenValue, Heap, NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{methods_static, starlark_module, starlark_simple_value};

pub use self::attribute::{Attribute, Kind, MAX_DEPTH};
pub use self::data::Reference;
pub use self::declaration::{Declaration, Schema};
pub use self::providers::{DefaultInfo, DevelopInfo, ReleaseInfo, RunInfo, TestInfo};
use crate::diagnostic::raise;
use crate::label::join;
use crate::workspace::{MIRROR, Workspace};

/// A file, symlink or folder that the build can make. Rules cannot look inside.
#[derive(Clone, Copy, Debug, PartialEq, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct Artifact(pub NodeId);

starlark_simple_value!(Artifact);

/// The node's number is not shown. It depends on unrelated targets, and a rule could put it in a key.
impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<artifact>")
    }
}

#[starlark_value(type = "Artifact")]
impl<'v> StarlarkValue<'v> for Artifact {
    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(Self::from_value(other) == Some(self))
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        self.0.hash(hasher);
        Ok(())
    }
}

/// What a label or a source's path stands for in an attribute.
#[derive(Clone, Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct Target {
    /// For a source, its path in the workspace.
    pub label: String,
    /// Its usual place in the sandbox.
    pub path: String,
    /// Whether it is known to be a folder.
    pub is_folder: bool,
    pub output: Artifact,
    pub providers: Vec<FrozenValue>,
}

starlark_simple_value!(Target);
methods_static!(TARGET = target_members);

impl Target {
    /// The file or folder at `path` of the workspace, which `output` reads.
    pub fn of_source(workspace: &Workspace, path: &str, output: Artifact) -> Self {
        let label = path.to_owned();
        let is_folder = workspace.is_folder(path);
        Self { label, path: join(MIRROR, path), is_folder, output, providers: Vec::new() }
    }

    fn provided<'v>(
        &self,
        provider: Value<'v>,
        heap: Heap<'v>,
    ) -> starlark::Result<Option<Value<'v>>> {
        let provider = TypeCompiled::new(provider, heap)?;
        Ok(self.providers.iter().map(|info| info.to_value()).find(|info| provider.matches(*info)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

#[starlark_value(type = "Target")]
impl<'v> StarlarkValue<'v> for Target {
    fn get_methods() -> Option<&'static Methods> {
        Some(TARGET.methods())
    }

    fn at(&self, provider: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        if let Some(info) = self.provided(provider, heap)? {
            return Ok(info);
        }
        let provider = TypeCompiled::new(provider, heap)?;
        let error = Error::input(format!("`{self}` does not provide {provider}"));
        Err(raise(error.with_hint("`target.get(Provider)` gives None in place of this error")))
    }

    fn is_in(&self, provider: Value<'v>) -> starlark::Result<bool> {
        let Some(provider) = provider.unpack_frozen() else { return Ok(false) };
        Heap::temp(|heap| Ok(self.provided(provider.to_value(), heap)?.is_some()))
    }
}

#[starlark_module]
fn target_members(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn label(this: &Target) -> starlark::Result<String> {
        Ok(this.label.clone())
    }

    #[starlark(attribute)]
    fn path(this: &Target) -> starlark::Result<String> {
        Ok(this.path.clone())
    }

    #[starlark(attribute)]
    fn is_folder(this: &Target) -> starlark::Result<bool> {
        Ok(this.is_folder)
    }

    #[starlark(attribute)]
    fn output(this: &Target) -> starlark::Result<Artifact> {
        Ok(this.output)
    }

    /// What it provides of this kind, or None.
    fn get<'v>(
        this: &Target,
        #[starlark(require = pos)] provider: Value<'v>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        Ok(this.provided(provider, heap)?.unwrap_or(Value::new_none()))
    }
}
