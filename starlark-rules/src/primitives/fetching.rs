//! The part of `ctx.actions` that brings pinned sources and toolchains into the graph.

use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;
use std::slice::SliceIndex;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Error, Graph, Material, NodeId, Op, Result};
use hbuild_toolchains::{
    self as toolchains, AptRequest, AptSource, CondaLayout, CondaRequest, OciLayout, OciRequest,
    Request,
};
use starlark::collections::SmallMap;
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::DictRef;
use starlark::values::none::NoneOr;
use starlark::values::structs::AllocStruct;
use starlark::values::{UnpackValue, Value};

use super::actions::Actions;
use super::{Dict, List};
use crate::diagnostic::raise;
use crate::session::Scope;
use crate::values::{Artifact, Target};
use crate::workspace;

/// A package, as `installed` gives it.
type Package = AllocStruct<[(&'static str, String); 4]>;

fn field<'v, T: UnpackValue<'v>>(source: Value<'v>, name: &str) -> Result<T> {
    let value = DictRef::from_value(source).and_then(|fields| fields.get_str(name));
    value.and_then(|value| T::unpack_value(value).ok().flatten()).ok_or_else(|| {
        Error::input(format!("an apt source lacks a valid `{name}`"))
            .with_hint("make each source with `apt_source(...)`")
    })
}

/// Reads what the prelude's `apt_source` returns.
fn apt_source(source: Value, scope: &Scope) -> Result<AptSource> {
    let read =
        |path: String| scope.session.workspace.read(&workspace::locate(scope.package(), &path)?);
    Ok(AptSource {
        url: field(source, "url")?,
        suite: field(source, "suite")?,
        components: field::<List<String>>(source, "components")?.items,
        priority: field(source, "priority")?,
        only_sources: field::<List<String>>(source, "only_sources")?.items,
        keyring: field::<NoneOr<String>>(source, "keyring")?.into_option().map(read).transpose()?,
        check_valid_until: field(source, "check_valid_until")?,
        // The preludes of earlier releases give neither of these.
        published_key: field(source, "published_key")
            .ok()
            .map(|(url, fingerprint)| toolchains::PublishedKey { url, fingerprint }),
        is_unsigned: field(source, "unsigned").unwrap_or(false),
    })
}

/// Notes what `ctx.actions.METHOD` needs from the lock.
pub fn require_pins(scope: &Scope, method: &str, request: Request) -> starlark::Result<()> {
    let label = scope.target()?.to_string();
    let mut analysis = scope.session.analysis.borrow_mut();
    // A target's requests are made one after the other.
    let mut own = analysis.requests.iter().rev().take_while(|(other, _)| *other == label);
    if own.clone().any(|(_, earlier)| *earlier == request) {
        return Ok(());
    }
    if own.any(|(_, earlier)| discriminant(earlier) == discriminant(&request)) {
        return Err(raise(Error::input(format!(
            "a target can call `ctx.actions.{method}` only once, as the lock pins packages by label"
        ))));
    }
    analysis.requests.push((label, request));
    Ok(())
}

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields the file with this hash, from the first URL that serves it.
    fn download(
        #[starlark(this)] _this: &Actions,
        urls: List<String>,
        sha256: &str,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let task =
            toolchains::download(&scope.session.fetcher, urls.items, sha256).map_err(raise)?;
        scope.add(Op::Task(task, Vec::new()))
    }

    /// Yields an archive's content without a sole top folder. Any other file is put at `name`.
    fn unpack(
        #[starlark(this)] _this: &Actions,
        archive: &Artifact,
        name: &str,
        #[starlark(require = named, default = false)] lfs_pointers: bool,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Task(toolchains::unpack(name, lfs_pointers), vec![archive.0]))
    }

    /// Yields the files of a commit.
    fn git(
        #[starlark(this)] _this: &Actions,
        urls: List<String>,
        commit: &str,
        #[starlark(require = named, default = true)] submodules: bool,
        #[starlark(require = named, default = false)] lfs_pointers: bool,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let urls = urls.items;
        let task =
            toolchains::git(&session.fetcher, urls.clone(), commit, submodules, lfs_pointers);
        let files = scope.add(Op::Task(task.map_err(raise)?, Vec::new()))?;
        let label = scope.target()?.to_string();
        let commit = toolchains::FetchedCommit { label, urls, commit: commit.to_ascii_lowercase() };
        session.commits.borrow_mut().insert(files.0, commit);
        Ok(files)
    }

    /// Yields a folder with patches applied in order. Each has a name for messages.
    fn patch<'v>(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        patches: List<(String, &'v Artifact)>,
        #[starlark(require = named, default = 1)] strip: i32,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let strip =
            usize::try_from(strip).map_err(|_| raise(Error::input("`strip` is negative")))?;
        let inputs =
            std::iter::once(folder.0).chain(patches.items.iter().map(|(_, file)| file.0)).collect();
        let names = patches.items.into_iter().map(|(name, _)| name).collect();
        Scope::of(eval)?.add(Op::Task(toolchains::patch(names, strip), inputs))
    }

    /// Yields a root filesystem made of these folders. The first of them loses the paths in `omit`.
    fn toolchain<'v>(
        #[starlark(this)] _this: &Actions,
        layers: List<&'v Artifact>,
        #[starlark(require = named, default = List::default())] omit: List<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let layers = layers.items.iter().map(|layer| scope.layer(layer));
        let layers = layers.collect::<starlark::Result<_>>()?;
        scope.add(Op::Task(toolchains::toolchain(omit.items), layers))
    }

    /// Yields these packages and all that they need, as the lock pins them for this target.
    fn apt<'v>(
        #[starlark(this)] _this: &Actions,
        sources: List<Value<'v>>,
        packages: List<String>,
        #[starlark(require = named, default = List::default())] exclude: List<String>,
        #[starlark(require = named, default = Dict::default())] series: Dict<String>,
        #[starlark(require = named, default = List::default())] extras: List<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.to_string();
        let sources = sources.items.into_iter().map(|source| apt_source(source, scope));
        let request = AptRequest {
            architecture: session.options.architecture.clone(),
            sources: sources.collect::<Result<_>>().map_err(raise)?,
            packages: packages.items,
            exclude: exclude.items,
            series: series.entries.into_iter().collect(),
            extras: extras.items,
        };
        let task = toolchains::apt_packages(&session.fetcher, &session.lock, &label, &request)
            .map_err(raise)?;
        require_pins(scope, "apt", Request::Apt(request))?;
        scope.add(Op::Task(task, Vec::new()))
    }

    /// Yields a root with these conda packages at `prefix`, as the lock pins them for this target.
    fn conda(
        #[starlark(this)] _this: &Actions,
        channels: List<String>,
        packages: List<String>,
        #[starlark(require = named)] prefix: String,
        #[starlark(require = named, default = List::default())] exclude: List<String>,
        #[starlark(require = named, default = List::default())] omit: List<String>,
        #[starlark(require = named, default = List::default())] link_in_usr: List<String>,
        #[starlark(require = named, default = List::default())] only: List<String>,
        #[starlark(require = named, default = List::default())] without: List<String>,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.to_string();
        let request = CondaRequest {
            architecture: session.options.architecture.clone(),
            channels: channels.items,
            packages: packages.items,
            exclude: exclude.items,
        };
        let layout = CondaLayout {
            prefix,
            omit: omit.items,
            link_in_usr: link_in_usr.items,
            only: only.items,
            without: without.items,
        };
        let task =
            toolchains::conda_packages(&session.fetcher, &session.lock, &label, &request, layout)
                .map_err(raise)?;
        require_pins(scope, "conda", Request::Conda(request))?;
        scope.add(Op::Task(task, Vec::new()))
    }

    /// The pinned packages in a folder, each as its `kind` (`apt`, `conda` or `pacman`), `name`,
    /// `version` and `file`. What the lock does not pin yet is left out.
    fn installed(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Vec<Package>> {
        let graph = &Scope::of(eval)?.session.analysis.borrow().graph;
        let mut packages = BTreeSet::new();
        for node in parts_of(graph, folder.0, "toolchain", ..) {
            let Op::Task(task, _) = graph.op(node) else { continue };
            if ["apt", "conda", "pacman"].contains(&task.kind()) {
                let materials = task.materials().into_iter().flatten();
                packages.extend(materials.map(|(package, _)| (task.kind(), package)));
            }
        }
        let describe = |(kind, Material { name, version, location, .. }): (&str, _)| {
            let file = path::split(&location).1.to_owned();
            let kind = kind.to_owned();
            AllocStruct([("kind", kind), ("name", name), ("version", version), ("file", file)])
        };
        Ok(packages.into_iter().map(describe).collect())
    }

    /// Whether files of the workspace or of an override are in it, patched or not.
    fn is_local(
        #[starlark(this)] _this: &Actions,
        artifact: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<bool> {
        let graph = &Scope::of(eval)?.session.analysis.borrow().graph;
        // Only the first input of a `patch` task is the source. The others are the patches.
        let parts = parts_of(graph, artifact.0, "patch", ..1);
        Ok(parts.into_iter().any(|part| matches!(graph.op(part), Op::Source(_))))
    }

    /// The files and the environment of an image in a registry, as the lock pins it for this target.
    fn image(
        #[starlark(this)] _this: &Actions,
        image: String,
        eval: &mut Evaluator,
    ) -> starlark::Result<(Artifact, SmallMap<String, String>)> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let label = scope.target()?.to_string();
        let request = OciRequest { architecture: session.options.architecture.clone(), image };
        let (task, env) = toolchains::oci_image(&session.fetcher, &session.lock, &label, &request)
            .map_err(raise)?;
        require_pins(scope, "image", Request::Oci(request))?;
        Ok((scope.add(Op::Task(task, Vec::new()))?, env.into_iter().collect()))
    }

    /// The files of an image in an OCI layout and, if that is a source folder, its environment.
    fn image_in(
        #[starlark(this)] _this: &Actions,
        layout: &Target,
        #[starlark(require = named, default = "")] tag: &str,
        eval: &mut Evaluator,
    ) -> starlark::Result<(Artifact, SmallMap<String, String>)> {
        let scope = Scope::of(eval)?;
        let session = &scope.session;
        let task =
            OciLayout { architecture: session.options.architecture.clone(), tag: tag.to_owned() };
        let read = |file: &str| {
            let at: Vec<_> = path::components(&layout.label).chain([file]).collect();
            session.workspace.read(&at.join("/"))
        };
        // The task reports what is wrong with a layout, and only if a build needs it.
        let is_source = !layout.label.starts_with("//");
        let env = is_source.then(|| task.env(&read).ok()).flatten().unwrap_or_default();
        Ok((scope.add(Op::Task(Arc::new(task), vec![layout.output.0]))?, env.into_iter().collect()))
    }
}

/// The nodes whose files make up `node`. It looks through merges and selections, and through tasks of
/// `kind` to their inputs at the positions `kept`. A command or any other task is itself a part.
pub fn parts_of(
    graph: &Graph,
    node: NodeId,
    kind: &str,
    kept: impl SliceIndex<[NodeId], Output = [NodeId]> + Copy,
) -> Vec<NodeId> {
    let mut pending = vec![node];
    let mut parts = Vec::new();
    let mut seen = HashSet::new();
    while let Some(node) = pending.pop() {
        match graph.op(node) {
            _ if !seen.insert(node) => {}
            Op::Merge(merged) => pending.extend(merged.iter().map(|(_, part)| *part)),
            Op::Select(folder, _) | Op::CopyModes([folder, _]) => pending.push(*folder),
            Op::Task(task, inputs) if task.kind() == kind => pending.extend(&inputs[kept]),
            _ => parts.push(node),
        }
    }
    parts
}
