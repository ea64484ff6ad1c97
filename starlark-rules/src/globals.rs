//! Evaluates a prelude, which gives the names that build files see.

use std::collections::HashMap;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use starlark::environment::{FrozenModule, Globals};
use starlark::eval::ReturnFileLoader;
use starlark::syntax::AstModule;

use crate::prelude::{FOLDER, PreludeFile};
use crate::session::Session;
use crate::syntax::{self, DIALECT};
use crate::{diagnostic, primitives};

/// Checking a file's depth costs time, so it is done only for a prelude that came with provenance.
fn parse(file: &PreludeFile) -> Result<AstModule> {
    let path = format!("{FOLDER}{}", file.name);
    if !file.is_built_in() {
        return syntax::parse(&path, file.source.clone());
    }
    AstModule::parse(&path, file.source.clone(), &DIALECT)
        .map_err(|it| diagnostic::explain(&it, None))
}

/// The primitives with the public names of `files`, and the module of each file.
pub fn evaluate_prelude(
    session: &Rc<Session>,
    files: &[PreludeFile],
) -> Result<(Globals, Vec<FrozenModule>)> {
    let primitives = primitives::globals(&session.options).build();
    let mut globals = primitives::globals(&session.options);
    let mut modules = Vec::<FrozenModule>::new();
    for file in files {
        let earlier: HashMap<_, _> = files.iter().map(|file| &*file.name).zip(&modules).collect();
        let module = session.evaluate_library(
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
    use crate::{BuildOptions, prelude};

    #[test]
    fn prelude_passes_the_type_checker_and_the_linter() {
        let globals = primitives::globals(&BuildOptions::default()).build();
        let names = globals.names().map(|name| name.as_str().to_owned()).collect();
        let mut interfaces = HashMap::new();
        let mut problems = Vec::new();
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
