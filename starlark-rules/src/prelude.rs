//! The standard rules, which are compiled into the program, and the names that build files see.

use std::collections::HashMap;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use serde::{Deserialize, Serialize};
use starlark::codemap::FileSpan;
use starlark::environment::{FrozenModule, Globals};
use starlark::eval::ReturnFileLoader;
use starlark::syntax::AstModule;

use crate::limits::{self, DIALECT};
use crate::session::Session;
use crate::{diagnostic, loader, primitives};

/// No path in a workspace starts like this.
pub const FOLDER: &str = "/prelude/";

/// A file of standard rules. Each can load those before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreludeFile {
    /// What others load it as.
    pub name: String,
    /// What build files can use without a `load`.
    pub public: Vec<String>,
    /// Its Starlark.
    pub source: String,
}

macro_rules! file {
    ($name:literal $(, $public:literal)*) => {
        ($name, include_str!(concat!("../prelude/", $name)), &[$($public),*])
    };
}

/// The name, source and public names of each file. Each loads only those before it.
const FILES: &[(&str, &str, &[&str])] = &[
    file!("providers.star", "provider", "ToolchainInfo", "InstallInfo", "LayerInfo", "ContentInfo"),
    file!("gpus.star", "gencode"),
    file!("shell.star"),
    file!("environment.star"),
    file!("checks.star"),
    file!("products.star"),
    file!("sources.star", "folder", "fetch", "git", "patch"),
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
    file!("defines.star"),
    file!("warnings.star"),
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
    file!("arch.star", "MAKEPKG", "makepkg_toolchain", "pacman_packages"),
    file!("amendments.star"),
    file!("pkginfo.star"),
    file!("retarget.star"),
    file!("makepkg.star"),
    file!("pkgbuild.star", "pkgbuild"),
];

/// Whether `place` is in the prelude.
pub fn holds(place: &FileSpan) -> bool {
    place.filename().starts_with(FOLDER)
}

/// The standard rules of this version.
pub fn prelude() -> Vec<PreludeFile> {
    let file = |(name, source, public): &(&str, &str, &[&str])| PreludeFile {
        name: name.to_string(),
        public: public.iter().map(ToString::to_string).collect(),
        source: source.to_string(),
    };
    FILES.iter().map(file).collect()
}

/// Only a file that is not our own is held to the limits of build files, which cost time.
fn parse(PreludeFile { name, source, .. }: &PreludeFile) -> Result<AstModule> {
    let path = format!("{FOLDER}{name}");
    if !FILES.iter().any(|(_, own, _)| own == source) {
        return limits::parse(&path, source.clone());
    }
    AstModule::parse(&path, source.clone(), &DIALECT).map_err(|it| diagnostic::explain(&it, None))
}

/// The primitives, and the public names of `files`.
pub fn globals(session: &Rc<Session>, files: &[PreludeFile]) -> Result<Globals> {
    evaluate(session, files).map(|(globals, _)| globals)
}

/// Does as [`globals`], and also returns the module of each file.
pub fn evaluate(
    session: &Rc<Session>,
    files: &[PreludeFile],
) -> Result<(Globals, Vec<FrozenModule>)> {
    let (primitives, mut globals) =
        (primitives::globals(&session.options).build(), primitives::globals(&session.options));
    let mut modules = Vec::<FrozenModule>::new();
    for file in files {
        let earlier: HashMap<_, _> = files.iter().map(|file| &*file.name).zip(&modules).collect();
        let module = loader::evaluate_library(
            session,
            &file.name,
            parse(file)?,
            &primitives,
            &ReturnFileLoader { modules: &earlier },
        )?;
        globals.frozen_heap().add_reference(module.frozen_heap());
        for name in &file.public {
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
    Ok((globals.build(), modules))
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
        for file in prelude() {
            let ast = parse(&file).unwrap();
            problems.extend(ast.lint(Some(&names)).iter().map(ToString::to_string));
            let (errors, _, interface, _) = ast.typecheck(&globals, &interfaces);
            problems.extend(errors.iter().map(ToString::to_string));
            interfaces.insert(file.name, interface);
        }
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }
}
