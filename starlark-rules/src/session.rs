//! What the primitives can reach while Starlark runs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Error, NodeId, Op, Result};
use hbuild_toolchains::{FetchedCommit, Fetcher, Lock, Revision};
use starlark::PrintHandler;
use starlark::any::ProvidesStaticType;
use starlark::codemap::FileSpan;
use starlark::environment::{FrozenModule, Globals, Module};
use starlark::eval::{Evaluator, FileLoader};
use starlark::syntax::AstModule;

use crate::diagnostic::{self, raise};
use crate::folders::{Folders, Request};
use crate::limits::Meter;
use crate::package::Packager;
use crate::values::{Artifact, Declaration};
use crate::watchdog::{self, Activity};
use crate::workspace::Workspace;
use crate::{Analysis, BuildOptions, Label, Services};

/// The state of one analysis.
pub struct Session {
    pub workspace: Workspace,
    pub options: BuildOptions,
    pub fetcher: Arc<Fetcher>,
    pub lock: Arc<Lock>,
    pub packager: &'static dyn Packager,
    /// The result so far.
    pub analysis: RefCell<Analysis>,
    /// The `-D` names that build files have asked for.
    pub asked: RefCell<BTreeSet<String>>,
    pub folders: RefCell<Folders>,
    /// The commits that are fetched, each by the node that yields its files.
    pub commits: RefCell<HashMap<NodeId, FetchedCommit>>,
    /// The folders that have been asked about, each with its commit if it is the top of a checkout.
    pub checkouts: RefCell<HashMap<String, Option<Revision>>>,
    activity: Activity,
}

impl Session {
    /// Runs `work` in a new session, on a thread that the [watchdog] supervises.
    pub fn run<T: Send + 'static>(
        workspace: Workspace,
        options: BuildOptions,
        Services { fetcher, lock, packager }: Services,
        work: impl FnOnce(Rc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        watchdog::supervise(move |activity| {
            work(Rc::new(Self {
                workspace,
                options,
                fetcher,
                lock,
                packager,
                analysis: RefCell::default(),
                asked: RefCell::default(),
                folders: RefCell::default(),
                commits: RefCell::default(),
                checkouts: RefCell::default(),
                activity,
            }))
        })
    }

    /// Evaluates a `.star` file, and freezes what it defines.
    pub fn evaluate_library(
        self: &Rc<Self>,
        file: &str,
        ast: AstModule,
        globals: &Globals,
        imports: &dyn FileLoader,
    ) -> Result<FrozenModule> {
        let scope =
            Scope { session: self.clone(), phase: Phase::Library(path::split(file).0.to_owned()) };
        Module::with_temp_heap(|module| {
            scope.evaluate_file(&module, file, ast, globals, imports)?;
            module
                .freeze()
                .map_err(|cause| Error::input(format!("{file}: {}", starlark::Error::from(cause))))
        })
    }

    /// Adds a node on behalf of a target.
    pub fn add(&self, label: &Label, op: Op) -> Artifact {
        Artifact(self.analysis.borrow_mut().graph.add(label.to_string().into(), op))
    }
}

impl PrintHandler for Session {
    fn println(&self, text: &str) -> starlark::Result<()> {
        self.analysis.borrow_mut().messages.push(text.to_owned());
        Ok(())
    }
}

/// The targets of a package, by name.
pub type Declarations = BTreeMap<String, Rc<Declaration>>;

/// What is being evaluated.
pub enum Phase {
    /// A `.star` file in this folder.
    Library(String),
    /// The `BUILD` file of this package.
    Package(String, Rc<RefCell<Declarations>>),
    /// The rule of this target.
    Rule(Label),
}

/// One evaluation.
#[derive(ProvidesStaticType)]
pub struct Scope {
    pub session: Rc<Session>,
    pub phase: Phase,
}

impl Scope {
    /// The scope that `eval` runs in.
    pub fn of<'a>(eval: &Evaluator<'_, 'a, '_>) -> starlark::Result<&'a Self> {
        eval.extra
            .and_then(|extra| extra.downcast_ref())
            .ok_or_else(|| raise(Error::input("this can only be called during analysis")))
    }

    /// Gives `work` an evaluator for `module` that is bounded and knows this scope.
    /// `name` is the file or the target, and `place` is a target's declaration.
    pub fn evaluate<'v, 'a, T>(
        &'a self,
        name: &str,
        place: Option<&FileSpan>,
        module: &'a Module<'v>,
        work: impl FnOnce(&mut Evaluator<'v, 'a, '_>) -> starlark::Result<T>,
    ) -> Result<T> {
        let mut eval = Evaluator::new(module);
        let meter = Rc::new(Meter::default());
        meter.attach(&mut eval)?;
        eval.extra = Some(self);
        eval.set_print_handler(&*self.session);
        let outer = self.session.activity.begin(name.to_owned());
        let result = work(&mut eval);
        if !outer.is_empty() {
            self.session.activity.begin(outer);
        }
        result.map_err(|cause| {
            let error = match meter.exceeded() {
                Some(limit) => diagnostic::locate(limit, None, &cause, place),
                None => diagnostic::explain(&cause, place),
            };
            if error.output.is_some() { error } else { error.context(name) }
        })
    }

    /// Evaluates the statements of `file` into `module`.
    pub fn evaluate_file(
        &self,
        module: &Module,
        file: &str,
        ast: AstModule,
        globals: &Globals,
        imports: &dyn FileLoader,
    ) -> Result<()> {
        tracing::debug!(file, "evaluating");
        self.evaluate(file, None, module, |eval| {
            eval.set_loader(imports);
            eval.eval_module(ast, globals).map(drop)
        })
    }

    /// The folder that relative paths and labels start in.
    pub fn package(&self) -> &str {
        match &self.phase {
            Phase::Library(package) | Phase::Package(package, _) => package,
            Phase::Rule(label) => label.package(),
        }
    }

    /// The declarations of the `BUILD` file that is being read. `what` needs there to be one.
    pub fn declarations(&self, what: &str) -> starlark::Result<&RefCell<Declarations>> {
        if let Phase::Package(_, declarations) = &self.phase {
            return Ok(declarations);
        }
        let error = Error::input(format!("`{what}` can only be called while a BUILD file is read"));
        let hint = "call it from a BUILD file, or from a function that a BUILD file calls";
        Err(raise(error.with_hint(hint)))
    }

    /// The target whose rule is running.
    pub fn target(&self) -> starlark::Result<&Label> {
        match &self.phase {
            Phase::Rule(label) => Ok(label),
            _ => Err(raise(Error::input("only a rule's implementation can make actions"))),
        }
    }

    /// Adds the node of a source folder that loses some of its files.
    pub fn add_folder(&self, request: Request) -> starlark::Result<Artifact> {
        let Session { workspace, analysis, folders, .. } = &*self.session;
        let label = self.target()?.to_string().into();
        let graph = &mut analysis.borrow_mut().graph;
        folders.borrow_mut().without(workspace, graph, label, request).map(Artifact).map_err(raise)
    }

    /// The node of `tree` as a layer of a root filesystem, which keeps what git ignores.
    pub fn layer(&self, tree: &Artifact) -> starlark::Result<NodeId> {
        let Session { workspace, analysis, folders, .. } = &*self.session;
        let graph = &mut analysis.borrow_mut().graph;
        folders.borrow_mut().as_layer(workspace, graph, tree.0).map_err(raise)
    }

    /// Adds a node for the target whose rule is running.
    pub fn add(&self, op: Op) -> starlark::Result<Artifact> {
        Ok(self.session.add(self.target()?, op))
    }
}
