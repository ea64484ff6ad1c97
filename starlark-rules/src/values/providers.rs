//! The providers that hbuild itself looks for in what a rule returns.

use std::fmt;

use allocative::Allocative;
use hbuild_core::Test;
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

/// What `hbuild test` runs.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct TestInfo(pub Test);

starlark_simple_value!(TestInfo);

impl fmt::Display for TestInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TestInfo(...)")
    }
}

#[starlark_value(type = "TestInfo")]
impl<'v> StarlarkValue<'v> for TestInfo {}

/// What `hbuild run` runs.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct RunInfo(pub Program);

starlark_simple_value!(RunInfo);

impl fmt::Display for RunInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RunInfo(...)")
    }
}

#[starlark_value(type = "RunInfo")]
impl<'v> StarlarkValue<'v> for RunInfo {}

/// Marks a target's output as packages.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub struct ReleaseInfo(pub Identity);

starlark_simple_value!(ReleaseInfo);

impl fmt::Display for ReleaseInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReleaseInfo(name = {:?}, version = {:?})", self.0.name, self.0.version)
    }
}

#[starlark_value(type = "ReleaseInfo")]
impl<'v> StarlarkValue<'v> for ReleaseInfo {}
