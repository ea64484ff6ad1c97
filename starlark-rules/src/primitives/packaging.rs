//! `ReleaseInfo`: the provider that marks a target's output as packages.

use std::fmt;

use allocative::Allocative;
use hbuild_release::package::Identity;
use starlark::any::ProvidesStaticType;
use starlark::environment::GlobalsBuilder;
use starlark::values::{NoSerialize, StarlarkValue, starlark_value};
use starlark::{starlark_module, starlark_simple_value};

/// A rule can return it only if `Declaration::unpack_result` counts it as a provider.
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

#[allow(non_snake_case)]
#[starlark_module]
pub fn register(builder: &mut GlobalsBuilder) {
    #[starlark(as_type = ReleaseInfo)]
    fn ReleaseInfo(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] version: String,
        #[starlark(require = named, default = "")] license: &str,
    ) -> starlark::Result<ReleaseInfo> {
        Ok(ReleaseInfo(Identity { name, version, license: license.to_owned() }))
    }
}
