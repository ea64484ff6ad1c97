//! Evaluates the prelude, and then `BUILD` and `.star` files, each once and only when it is needed.
//!
//! A loader keeps every module that it made, as declarations point into their heaps.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use starlark::environment::{FrozenModule, Globals, Module};
use starlark::eval::{FileLoader, ReturnFileLoader};
use starlark::syntax::AstModule;

use crate::diagnostic::{self, Raised, raise};
use crate::label::join;
use crate::prelude::{FOLDER, PreludeFile};
use crate::session::{Declarations, Phase, Scope, Session};
use crate::syntax::{self, DIALECT};
use crate::workspace::{self, BUILD_FILE};
use crate::{Label, prelude, primitives};

const MAX_LOAD_DEPTH: usize = 1000;

pub struct Loader {
    session: Rc<Session>,
    globals: Globals,
    libraries: RefCell<HashMap<String, FrozenModule>>,
    /// The `.star` files that are being evaluated, outermost first.
    loading: RefCell<Vec<String>>,
    packages: RefCell<HashMap<String, Rc<Declarations>>>,
}

impl Loader {
    pub fn new(session: Rc<Session>, prelude: &[PreludeFile]) -> Result<Self> {
        let (globals, _) = evaluate_prelude(&session, prelude)?;
        Ok(Self {
            session,
            globals,
            libraries: RefCell::default(),
            loading: RefCell::default(),
            packages: RefCell::default(),
        })
    }

    /// The targets of `package`, or nothing if it has no `BUILD` file.
    pub fn package(&self, package: &str) -> Result<Option<Rc<Declarations>>> {
        if let Some(known) = self.packages.borrow().get(package) {
            return Ok(Some(known.clone()));
        }
        if !self.session.workspace.is_package(package) {
            return Ok(None);
        }
        let file = join(package, BUILD_FILE);
        let ast = syntax::parse(&file, self.session.workspace.read_text(&file)?)?;
        let declarations = Rc::new(RefCell::default());
        let phase = Phase::Package(package.to_owned(), declarations.clone());
        let scope = Scope { session: self.session.clone(), phase };
        let imports = Imports { loader: self, folder: package };
        Module::with_temp_heap(|module| {
            scope.evaluate_file(&module, &file, ast, &self.globals, &imports)
        })?;
        let declarations: Rc<Declarations> = Rc::new(declarations.take());
        self.packages.borrow_mut().insert(package.to_owned(), declarations.clone());
        Ok(Some(declarations))
    }

    /// The file that a `load` in `folder` names.
    fn find(&self, folder: &str, text: &str) -> Result<String> {
        let file = locate(folder, text)?;
        if !file.ends_with(".star") {
            let message = format!("cannot load `{file}`: only `.star` files can be loaded");
            return Err(Error::input(message));
        }
        let loading = self.loading.borrow();
        if let Some(start) = loading.iter().position(|outer| *outer == file) {
            let error =
                Error::input(format!("load cycle: {} -> {file}", loading[start..].join(" -> ")));
            return Err(error.with_hint("move what these files share into one that loads neither"));
        }
        if loading.len() >= MAX_LOAD_DEPTH {
            return Err(Error::input(format!("loads nest more than {MAX_LOAD_DEPTH} deep")));
        }
        Ok(file)
    }

    /// Evaluates `text` as the `.star` file `file`.
    pub fn library(&self, file: String, text: String) -> Result<FrozenModule> {
        let ast = syntax::parse(&file, text)?;
        let folder = path::split(&file).0;
        self.loading.borrow_mut().push(file.clone());
        let imports = Imports { loader: self, folder };
        let module = self.session.evaluate_library(&file, ast, &self.globals, &imports)?;
        self.loading.borrow_mut().pop();
        self.libraries.borrow_mut().insert(file, module.clone());
        Ok(module)
    }
}

/// The workspace's path for a label or path that a file in `folder` names.
pub fn locate(folder: &str, text: &str) -> Result<String> {
    match text.starts_with("//") || text.starts_with([':', '@']) {
        true => workspace::locate("", &Label::parse(text, folder)?.path()),
        false => workspace::locate(folder, text),
    }
}

/// Serves the `load` statements of a file in `folder`.
struct Imports<'a> {
    loader: &'a Loader,
    folder: &'a str,
}

impl FileLoader for Imports<'_> {
    fn load(&self, text: &str) -> starlark::Result<FrozenModule> {
        let file = self.loader.find(self.folder, text).map_err(raise)?;
        if let Some(module) = self.loader.libraries.borrow().get(&file) {
            return Ok(module.clone());
        }
        let text = self.loader.session.workspace.read_text(&file).map_err(raise)?;
        Ok(self.loader.library(file, text).map_err(Raised::Placed)?)
    }
}

/// Checking a file's depth costs time, so it is skipped for the files that are `built_in`. Others
/// came with provenance.
fn parse_prelude(file: &PreludeFile, built_in: &[PreludeFile]) -> Result<AstModule> {
    let path = format!("{FOLDER}{}", file.name);
    let source = file.source.clone();
    if built_in.iter().all(|own| own.source != source) {
        return syntax::parse(&path, source);
    }
    AstModule::parse(&path, source, &DIALECT).map_err(|it| diagnostic::explain(&it, None))
}

/// The primitives with the public names of `files`, and the module of each file.
pub fn evaluate_prelude(
    session: &Rc<Session>,
    files: &[PreludeFile],
) -> Result<(Globals, Vec<FrozenModule>)> {
    let primitives = primitives::globals(&session.options).build();
    let mut globals = primitives::globals(&session.options);
    let built_in = prelude();
    let mut modules = Vec::<FrozenModule>::new();
    for file in files {
        let earlier: HashMap<_, _> = files.iter().map(|file| &*file.name).zip(&modules).collect();
        let imports = ReturnFileLoader { modules: &earlier };
        let ast = parse_prelude(file, &built_in)?;
        let module = session.evaluate_library(&file.name, ast, &primitives, &imports)?;
        globals.frozen_heap().add_reference(module.frozen_heap());
        for name in &file.public {
            let value = module.get(name).ok().and_then(|value| value.value().unpack_frozen());
            let lacks = || Error::host(format!("the prelude's {} lacks `{name}`", file.name));
            globals.set(name, value.ok_or_else(lacks)?);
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
        let mut interfaces = HashMap::new();
        let mut problems = Vec::new();
        for file in prelude() {
            let ast = parse_prelude(&file, &prelude()).unwrap();
            problems.extend(ast.lint(Some(&names)).iter().map(ToString::to_string));
            let (errors, _, interface, _) = ast.typecheck(&globals, &interfaces);
            problems.extend(errors.iter().map(ToString::to_string));
            interfaces.insert(file.name, interface);
        }
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }
}
