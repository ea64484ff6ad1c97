//! The standard rules, which are compiled into the program, and the names that build files see.

use std::collections::HashMap;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use starlark::codemap::FileSpan;
use starlark::environment::{FrozenModule, Globals};
use starlark::eval::ReturnFileLoader;
use starlark::syntax::AstModule;

use crate::limits::DIALECT;
use crate::session::Session;
use crate::{diagnostic, loader, primitives};

/// No path in a workspace starts like this.
const FOLDER: &str = "/prelude/";

struct File {
    name: &'static str,
    source: &'static str,
    /// What build files can use without a `load`.
    public: &'static [&'static str],
}

macro_rules! file {
    ($name:literal $(, $public:literal)*) => {
        File { name: $name, source: include_str!(concat!("../prelude/", $name)), public: &[$($public),*] }
    };
}

/// Each file loads only those before it.
const FILES: &[File] = &[
    file!("providers.star", "provider", "ToolchainInfo", "InstallInfo", "LayerInfo", "ContentInfo"),
    file!("gpus.star", "gencode"),
    file!("environment.star"),
    file!("sources.star", "fetch", "git", "patch"),
    file!(
        "toolchain.star",
        "apt_source",
        "apt_packages",
        "conda_packages",
        "oci_image",
        "toolchain"
    ),
    file!("rocm.star", "rocm_toolchain"),
    file!("cuda.star", "cuda_toolchain"),
    file!("genrule.star", "genrule"),
    file!("test.star", "sh_test"),
    file!("recipe.star"),
    file!("cmake.star", "cmake"),
    file!("make.star", "make", "autotools"),
    file!("compile.star"),
    file!(
        "cc.star",
        "CcInfo",
        "cc_library",
        "cc_binary",
        "cc_test",
        "hip_library",
        "hip_binary",
        "hip_test",
        "cuda_library",
        "cuda_binary",
        "cuda_test"
    ),
    file!("strip.star"),
    file!("release.star", "release"),
];

/// Whether `place` is in the prelude.
pub fn holds(place: &FileSpan) -> bool {
    place.filename().starts_with(FOLDER)
}

impl File {
    fn parse(&self) -> Result<AstModule> {
        AstModule::parse(&format!("{FOLDER}{}", self.name), self.source.to_owned(), &DIALECT)
            .map_err(|cause| diagnostic::explain(&cause, None))
    }
}

/// The primitives, and the prelude's public names.
pub fn globals(session: &Rc<Session>) -> Result<Globals> {
    let (primitives, mut globals) =
        (primitives::globals(&session.options).build(), primitives::globals(&session.options));
    let mut modules = Vec::<FrozenModule>::new();
    for file in FILES {
        let earlier: HashMap<_, _> = FILES.iter().map(|file| file.name).zip(&modules).collect();
        let module = loader::evaluate_library(
            session,
            file.name,
            file.parse()?,
            &primitives,
            &ReturnFileLoader { modules: &earlier },
        )?;
        globals.frozen_heap().add_reference(module.frozen_heap());
        for name in file.public {
            let value = module.get(name).ok().and_then(|value| value.value().unpack_frozen());
            globals.set(
                name,
                value.ok_or_else(|| {
                    Error::host(format!("the prelude's {} lacks `{name}`", file.name))
                })?,
            );
        }
        modules.push(module);
    }
    Ok(globals.build())
}

#[cfg(test)]
mod tests {
    use starlark::analysis::AstModuleLint;
    use starlark::typing::AstModuleTypecheck;

    use super::*;
    use crate::BuildOptions;

    #[test]
    fn prelude_passes_the_type_checker_and_the_linter() {
        let globals = primitives::globals(&BuildOptions::default()).build();
        let names = globals.names().map(|name| name.as_str().to_owned()).collect();
        let (mut interfaces, mut problems) = (HashMap::new(), Vec::new());
        for file in FILES {
            let ast = file.parse().unwrap();
            problems.extend(ast.lint(Some(&names)).iter().map(ToString::to_string));
            let (errors, _, interface, _) = ast.typecheck(&globals, &interfaces);
            problems.extend(errors.iter().map(ToString::to_string));
            interfaces.insert(file.name.to_owned(), interface);
        }
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }
}
