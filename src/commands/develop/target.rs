//! From a label to its open build folder.

use std::sync::Arc;

use hbuild_core::{
    BuildFiles, CachedAnalysis, Develop, DevelopSession, Edits, Error, Goal, Graph, Result,
};
use hbuild_starlark_rules::{Analysis, Label};

use crate::commands::analysis_cache::{AnalysisKey, Header};
use crate::commands::project::BuildRequest;
use crate::commands::{Context, blocking};
use crate::settings::cache::Access;

pub struct Target {
    pub cx: Context,
    pub request: BuildRequest,
    pub label: Label,
}

impl Target {
    /// Opens its build folder, which starts over if it `is_cleaned`.
    pub async fn open(
        self: Arc<Self>,
        is_cleaned: bool,
        may_use_cache: bool,
    ) -> Result<DevelopSession, Vec<Error>> {
        let Self { cx, request, label } = &*self;
        let options = cx.settings.engine.clone();
        let edits = Arc::new(Edits::new(cx.events.clone()));
        let prepare = async {
            let settings = cx.cache_settings(Access::ReadWrite).await?;
            let key =
                AnalysisKey::of("develop", request, &options).filter(|_| settings.is_private());
            cx.use_executor(&settings).await?;
            let cache = cx.open_cache(settings).await?;
            let store = cache.store().clone();
            let this = self.clone();
            let edits = edits.clone();
            let analyze = move || {
                let root = &this.request.workspace.root;
                let cached = key
                    .as_ref()
                    .filter(|_| may_use_cache)
                    .and_then(|key| key.load(root, &store, Some(&edits)));
                Ok((key, cached.map_or_else(|| this.analyze_for_cache(), Ok)?))
            };
            Ok((cache, blocking(analyze).await?))
        };
        let (cache, (key, (header, mut analysis))) = prepare.await.map_err(|error| vec![error])?;
        header.messages.iter().for_each(|message| cx.say(message));
        let develop = header.develop.clone().ok_or_else(|| vec![self.has_no_folder()])?;

        let store = cache.store().clone();
        let name =
            (&request.workspace.root, label, &request.options, options.offload, store.function());
        let folder = store.build_folder(&format!("{name:?}"));
        let parts = cx.engine_parts(&cache, options, cx.events.clone());
        let (session, is_worth_saving) =
            DevelopSession::open(parts, edits, &mut analysis, develop, folder, is_cleaned).await?;
        if let Some(key) = key.filter(|_| is_worth_saving) {
            // Without it, the next start only takes longer.
            let _ = blocking(move || key.save(&header, &analysis, &store)).await;
        }
        Ok(session)
    }

    fn analyze_for_cache(&self) -> Result<(Header, CachedAnalysis)> {
        let Analysis { mut graph, mut build_folders, inputs, messages, .. } =
            self.request.analyze()?;
        let develop = build_folders.remove(&self.label);
        let label = self.label.to_string();
        let runtime = |develop: &Develop| graph.add_runtime(label.into(), &develop.command);
        let goal = develop.as_ref().map(runtime).map(|node| Goal { node, export: None });
        let header = Header { inputs, messages, develop, ..Header::default() };
        Ok((header, CachedAnalysis::new(Arc::new(graph), Vec::from_iter(goal))))
    }

    fn has_no_folder(&self) -> Error {
        Error::input(format!("`{}` has no build folder", self.label))
            .with_hint("name one `cmake`, `make`, `autotools`, `pkgbuild` or `genrule` target")
    }
}

impl BuildFiles for Target {
    fn analyze(&self) -> Result<(Graph, Develop)> {
        let Analysis { graph, mut build_folders, .. } = self.request.analyze()?;
        Ok((graph, build_folders.remove(&self.label).ok_or_else(|| self.has_no_folder())?))
    }

    fn out_of_step(&self, cause: &Error) {
        self.cx
            .events
            .terminal
            .aside(&format!("an edit has not reached the build folder: {cause}"));
    }
}
