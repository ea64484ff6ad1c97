//! The providers that hbuild itself looks for in what a rule returns.

use std::fmt;

use allocative::Allocative;
use hbuild_core::{Develop, Test};
use starlark::any::ProvidesStaticType;
use starlark::starlark_simple_value;
use starlark::values::{Heap, NoSerialize, StarlarkValue, Value, starlark_value};

use super::Artifact;
use crate::Program;
use crate::package::Identity;

/// The provider that every rule returns: the folder that is its target's output.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct DefaultInfo(pub Artifact);

starlark_simple_value!(DefaultInfo);

impl fmt::Display for DefaultInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DefaultInfo(output = {})", self.0)
    }
}

#[starlark_value(type = "DefaultInfo")]
impl<'v> StarlarkValue<'v> for DefaultInfo {
    fn get_attr(&self, name: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        (name == "output").then(|| heap.alloc(self.0))
    }
}

/// Defines a provider that wraps a Rust value, which Starlark cannot look into.
macro_rules! opaque {
    ($name:ident($inner:ty), $type:tt, |$this:pat_param| $($shown:tt)*) => {
        #[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
        #[allocative(skip)]
        pub struct $name(pub $inner);

        starlark_simple_value!($name);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = &self.0;
                write!(f, "{}({})", $type, format_args!($($shown)*))
            }
        }

        #[starlark_value(type = $type)]
        impl<'v> StarlarkValue<'v> for $name {}
    };
}

// What `hbuild test`, `develop` and `run` start, and the mark of an output that is packages.
opaque!(TestInfo(Test), "TestInfo", |_| "...");
opaque!(DevelopInfo(Develop), "DevelopInfo", |_| "...");
opaque!(RunInfo(Program), "RunInfo", |_| "...");
opaque!(
    ReleaseInfo(Identity),
    "ReleaseInfo",
    |it| "name = {:?}, version = {:?}",
    it.name,
    it.version
);
