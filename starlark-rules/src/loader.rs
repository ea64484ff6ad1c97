//! Evaluates `BUILD` and `.star` files, each once and only when it is needed.
//!
//! A loader keeps every module that it made, as declarations point into their heaps.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use starlark::environment::{FrozenModule, Globals, Module};
use starlark::eval::FileLoader;

use crate::diagnostic::{Raised, raise};
use crate::globals::evaluate_prelude;
use crate::label::join;
use crate::prelude::PreludeFile;
use crate::session::{Declarations, Phase, Scope, Session};
use crate::workspace::{self, BUILD_FILE};
use crate::{Label, syntax};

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
        let scope = Scope {
            session: self.session.clone(),
            phase: Phase::Package(package.to_owned(), declarations.clone()),
        };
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
            return Err(Error::input(format!(
                "cannot load `{file}`: only `.star` files can be loaded"
            )));
        }
        let loading = self.loading.borrow();
        if let Some(start) = loading.iter().position(|outer| *outer == file) {
            return Err(Error::input(format!(
                "load cycle: {} -> {file}",
                loading[start..].join(" -> ")
            ))
            .with_hint("move what these files share into one that loads neither"));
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
        let module = self.session.evaluate_library(
            &file,
            ast,
            &self.globals,
            &Imports { loader: self, folder },
        )?;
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
