//! `hbuild lsp`: gives the language server each workspace's settings, as a build would have them.

use std::path::{Path, PathBuf};

use hbuild_core::Result;
use hbuild_starlark_rules::{BuildOptions, Host, serve};

use crate::args::Flags;
use crate::settings::Settings;
use crate::workspace::Workspace;

struct Invocation(Flags);

impl Host for Invocation {
    fn workspace(&self, folder: &Path) -> Result<(PathBuf, BuildOptions)> {
        let workspace = Workspace::at(folder)?;
        let options = Settings::gather(&self.0, &workspace)?.build;
        Ok((workspace.root, options))
    }
}

pub fn run(flags: Flags) -> Result<()> {
    serve(Invocation(flags))
}
