//! Runs the rule of each needed target once, after those of its dependencies.
//!
//! The walk keeps its own stack, so a chain of dependencies can be of any length. What a rule
//! returns is frozen before another rule sees it, so no result depends on the order of the walk.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use hbuild_core::{Error, Op, Result, suggest};
use starlark::environment::{FrozenModule, Module};
use starlark::values::structs::AllocStruct;
use starlark::values::{FrozenHeap, FrozenValue, Value};

use crate::custom_rules;
use crate::label::join;
use crate::loader::Loader;
use crate::prelude::PreludeFile;
use crate::primitives::Context;
use crate::resolve::{Resolved, Resolver, check_overlap};
use crate::session::{Phase, Scope, Session};
use crate::values::{
    Artifact, Declaration, DevelopInfo, Reference, ReleaseInfo, RunInfo, Target, TestInfo,
};
use crate::workspace::{MIRROR, OUTPUTS};
use crate::{Analysis, Label, Pattern, diagnostic};

pub fn run(
    session: Rc<Session>,
    prelude: &[PreludeFile],
    patterns: &[Pattern],
) -> Result<Analysis> {
    let loader = Loader::new(session.clone(), prelude)?;
    let resolver = Resolver { loader: &loader, workspace: &session.workspace };
    let mut walk = Walk {
        session: &session,
        resolver,
        done: HashMap::new(),
        sources: HashMap::new(),
        heaps: Vec::new(),
    };
    walk.check_overrides()?;
    let mut targets = Vec::new();
    let requested = walk.resolver.patterns(patterns)?;
    for target in &requested {
        walk.visit(target)?;
        targets.push((target.label.clone(), walk.done[&target.label].output.0));
    }
    let overlap = check_overlap(requested.iter().map(|target| &**target)).err();
    let mut analysis = Analysis { targets, overlap, ..session.analysis.take() };
    for Declaration { label, schema, .. } in requested.iter().map(|target| &**target) {
        if schema.is_toolchain
            && !patterns.iter().any(|it| matches!(it, Pattern::Target(named) if named == label))
        {
            analysis.toolchains.insert(label.clone());
        }
        for info in walk.done[label].providers.iter().map(|info| info.to_value()) {
            if let Some(TestInfo(test)) = TestInfo::from_value(info) {
                analysis.tests.insert(label.clone(), test.clone());
            } else if let Some(ReleaseInfo(identity)) = ReleaseInfo::from_value(info) {
                analysis.releases.insert(label.clone(), identity.clone());
            } else if let Some(RunInfo(program)) = RunInfo::from_value(info) {
                analysis.programs.insert(label.clone(), program.clone());
            } else if let Some(DevelopInfo(develop)) = DevelopInfo::from_value(info) {
                analysis.build_folders.insert(label.clone(), develop.clone());
            }
        }
    }
    analysis.messages.extend(walk.warnings());
    analysis.options_read = session.asked.take();
    analysis.inputs = session.workspace.inputs();
    tracing::debug!(requested = requested.len(), analysed = walk.done.len(), "analysis finished");
    Ok(analysis)
}

struct Walk<'a> {
    session: &'a Rc<Session>,
    resolver: Resolver<'a>,
    done: HashMap<Label, Target>,
    sources: HashMap<String, Artifact>,
    /// The providers in `done` point into these.
    heaps: Vec<FrozenModule>,
}

/// A target whose dependencies are being visited.
struct Frame {
    target: Rc<Declaration>,
    /// What its references name, in the order of [`Declaration::references`].
    inputs: Vec<Resolved>,
    visited: usize,
}

impl Walk<'_> {
    fn visit(&mut self, root: &Rc<Declaration>) -> Result<()> {
        if self.done.contains_key(&root.label) {
            return Ok(());
        }
        let mut stack = vec![self.enter(root)?];
        let mut entered = HashSet::from([root.label.clone()]);
        while let Some(mut frame) = stack.pop() {
            let Some(input) = frame.inputs.get(frame.visited) else {
                let target = self
                    .evaluate(&frame)
                    .map_err(|error| error.with_label(&frame.target.label.to_string()))?;
                self.done.insert(frame.target.label.clone(), target);
                continue;
            };
            let next = match input {
                Resolved::Target(next, _) if !self.done.contains_key(&next.label) => {
                    Some(next.clone())
                }
                _ => None,
            };
            frame.visited += 1;
            stack.push(frame);
            if let Some(next) = next {
                if !entered.insert(next.label.clone()) {
                    return Err(cycle(&stack, &next));
                }
                stack.push(self.enter(&next)?);
            }
        }
        Ok(())
    }

    fn enter(&self, target: &Rc<Declaration>) -> Result<Frame> {
        let resolve = |reference: &Reference| self.resolver.reference(reference, target);
        let inputs = target.references().into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
        check_overlap(inputs.iter().filter_map(|input| match input {
            Resolved::Target(target, _) => Some(&**target),
            Resolved::Source(_) => None,
        }))?;
        Ok(Frame { target: target.clone(), inputs, visited: 0 })
    }

    /// Runs the rule of a target whose dependencies are done.
    fn evaluate(&mut self, frame: &Frame) -> Result<Target> {
        let Declaration { label, place, .. } = &*frame.target;
        let finished = |output, providers| Target {
            label: label.to_string(),
            path: format!("{MIRROR}/{OUTPUTS}/{}", label.path()),
            is_folder: true,
            output,
            providers,
        };
        if let Some(folder) = self.session.options.overrides.get(label) {
            let source = self.session.workspace.checkout(folder.clone());
            return Ok(finished(self.session.add(label, Op::Source(source)), Vec::new()));
        }
        let inputs: Vec<_> = frame.inputs.iter().map(|input| self.input(label, input)).collect();
        let scope = Scope { session: self.session.clone(), phase: Phase::Rule(label.clone()) };
        let frozen = Module::with_temp_heap(|module| {
            let context = context(&frame.target, inputs, module.frozen_heap()).to_value();
            let implementation = frame.target.implementation.to_value();
            let returned = scope.evaluate(&label.to_string(), Some(place), &module, |eval| {
                eval.eval_function(implementation, &[context], &[])
            })?;
            module.set_extra_value(returned);
            module.freeze().map_err(|cause| {
                diagnostic::at(Error::input(starlark::Error::from(cause).to_string()), place)
            })
        })?;
        let returned = frozen.extra_value().map_or(Value::new_none(), FrozenValue::to_value);
        let (output, providers) =
            frame.target.unpack_result(returned).map_err(|error| diagnostic::at(error, place))?;
        self.heaps.push(frozen);
        let output = match frame.target.schema.is_standard {
            true => output,
            false => custom_rules::with_gpu_check(self.session, label, output)?,
        };
        Ok(finished(output, providers))
    }

    fn input(&mut self, user: &Label, input: &Resolved) -> Target {
        let session = self.session;
        match input {
            Resolved::Source(path) => {
                let read = || session.add(user, Op::Source(session.workspace.source(path)));
                let output = *self.sources.entry(path.clone()).or_insert_with(read);
                Target::of_source(&session.workspace, path, output)
            }
            Resolved::Target(target, inside) if inside.is_empty() => {
                self.done[&target.label].clone()
            }
            Resolved::Target(target, inside) => {
                let whole = &self.done[&target.label];
                let output = session.add(user, Op::Select(whole.output.0, inside.clone()));
                Target {
                    label: join(&whole.label, inside),
                    path: join(&whole.path, inside),
                    is_folder: false,
                    output,
                    providers: Vec::new(),
                }
            }
        }
    }

    fn check_overrides(&self) -> Result<()> {
        for (label, folder) in &self.session.options.overrides {
            let refused = |error: Error| error.context(format!("cannot override `{label}`"));
            let target = self.resolver.target(label).map_err(refused)?;
            if !target.schema.overridable {
                let rule = target.schema.name();
                let error =
                    Error::input(format!("it is made by `{rule}`, which fetches no source"));
                return Err(refused(error)
                    .with_hint("name the `fetch` or `git` target that it is built from"));
            }
            if !folder.is_dir() {
                return Err(refused(Error::input(format!("{} is not a folder", folder.display()))));
            }
        }
        Ok(())
    }

    /// Options that had no effect.
    fn warnings(&self) -> Vec<String> {
        let options = &self.session.options;
        let asked = self.session.asked.borrow();
        let unread = options.defines.keys().filter(|name| !asked.contains(*name)).map(|name| {
            let similar = suggest(name, asked.iter().map(String::as_str))
                .map(|similar| format!("; did you mean `{similar}`?"));
            format!("warning: no recipe read `-D {name}`{}", similar.unwrap_or_default())
        });
        let unused = options.overrides.keys().filter(|label| !self.done.contains_key(label));
        let unused = unused
            .map(|it| format!("warning: `{it}` is overridden, but these targets do not use it"));
        unread.chain(unused).collect()
    }
}

fn context(target: &Declaration, inputs: Vec<Target>, heap: &FrozenHeap) -> FrozenValue {
    let mut inputs = inputs.into_iter();
    let values: Vec<_> = target.values.iter().map(|value| value.alloc(heap, &mut inputs)).collect();
    let attr =
        heap.alloc(AllocStruct(target.schema.attributes.keys().map(String::as_str).zip(values)));
    heap.alloc(Context { label: target.label.clone(), attr })
}

fn cycle(stack: &[Frame], again: &Declaration) -> Error {
    const ENDS: usize = 10;
    let around =
        stack.iter().map(|frame| &frame.target.label).skip_while(|label| **label != again.label);
    let mut chain: Vec<_> = around.chain([&again.label]).map(Label::to_string).collect();
    if chain.len() > 3 * ENDS {
        chain.splice(ENDS..chain.len() - ENDS, [format!("({} more)", chain.len() - 2 * ENDS)]);
    }
    let error = Error::input(format!("dependency cycle: {}", chain.join(" -> ")))
        .with_hint("remove one of these dependencies");
    diagnostic::at(error, stack.last().map_or(&again.place, |frame| &frame.target.place))
}
