//! `hbuild lsp`: gives the language server each workspace's settings, as a build would have them.

use std::path::{Path, PathBuf};

use hbuild_core::Result;
use hbuild_starlark_rules::{BuildOptions, Host, serve};

use crate::settings::{Flags, Settings};
use crate::workspace::Workspace;

struct Invocation(Flags);

impl Host for Invocation {
    fn workspace(&self, folder: &Path) -> Result<(PathBuf, BuildOptions)> {
        // The files can be edited while the server runs, so they are read each time.
        let settings = Settings::resolve(self.0.clone()).in_workspace(Workspace::at(folder));
        Ok((settings.workspace()?.root.clone(), settings.build_options()?))
    }
}

pub fn run(flags: Flags) -> Result<()> {
    serve(Invocation(flags))
}
