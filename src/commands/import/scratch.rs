//! The throwaway workspace in whose sandbox the PKGBUILD runs, on a toolchain that has only makepkg.

use std::path::Path;
use std::sync::Arc;

use hbuild_core::{Error, Listener, Result};
use hbuild_release::package::Packaging;
use hbuild_starlark_rules::{Analysis, BuildOptions, Pattern, Services, analyze};
use hbuild_toolchains::{Fetcher, Lock, LockOptions, Request, update_lock};

use crate::workspace::{LOCK_FILE, MARKER};

const DESCRIBING: &str = r#"
apt_packages(name = "packages", packages = ["makepkg", "bash", "coreutils", "dash", "grep", "libc-bin", "mawk", "sed"])
toolchain(name = "makepkg", layers = [":packages"])
pkgbuild(name = "import", src = "recipe/PKGBUILD", toolchain = ":makepkg")
"#;
/// The largest file beside a PKGBUILD that its top level can read.
const MAX_COPIED: u64 = 1 << 20;

pub struct Scratch {
    pub folder: hbuild_core::Scratch,
    pub fetcher: Arc<Fetcher>,
}

impl Scratch {
    /// Copies `file` and its small neighbours here, and locks the toolchain.
    pub fn prepare(&self, file: &Path, listener: &dyn Listener) -> Result<Analysis> {
        let root = self.folder.path();
        let recipe = self.folder.path().join("recipe");
        fs_err::create_dir(&recipe)?;
        for neighbour in fs_err::read_dir(file.parent().unwrap_or(file))? {
            let neighbour = neighbour?;
            let is_wanted = |it: std::fs::Metadata| it.is_file() && it.len() <= MAX_COPIED;
            if neighbour.metadata().is_ok_and(is_wanted) && neighbour.file_name() != MARKER {
                // One that cannot be read is missed only if the PKGBUILD asks for it.
                _ = fs_err::read(neighbour.path())
                    .map(|it| fs_err::write(recipe.join(neighbour.file_name()), it));
            }
        }
        fs_err::write(recipe.join("PKGBUILD"), fs_err::read(file)?)?;
        let requests = self.analyze(DESCRIBING)?.requests;
        let options = LockOptions::default();
        update_lock(&root.join(LOCK_FILE), &self.fetcher, &requests, options, listener)?;
        self.analyze(DESCRIBING)
    }

    /// What a `makepkg_toolchain` with these attributes asks of the lock.
    pub fn request(&self, attributes: &str) -> Result<Request> {
        let mut analysis = self.analyze(&format!("makepkg_toolchain(name = 't', {attributes})"))?;
        let request = analysis.requests.pop().map(|(_, request)| request);
        request.ok_or_else(|| Error::host("makepkg_toolchain asked for no packages"))
    }

    fn analyze(&self, build_file: &str) -> Result<Analysis> {
        fs_err::write(self.folder.path().join("BUILD"), build_file)?;
        let options =
            BuildOptions { architecture: std::env::consts::ARCH.into(), ..Default::default() };
        analyze_all(self.folder.path(), &options, &self.fetcher)
    }
}

pub fn analyze_all(
    root: &Path,
    options: &BuildOptions,
    fetcher: &Arc<Fetcher>,
) -> Result<Analysis> {
    let lock = Arc::new(Lock::load(&root.join(LOCK_FILE))?);
    let services = Services { fetcher: fetcher.clone(), lock, packager: &Packaging };
    analyze(root, &[Pattern::parse("//...", "")?], options, services)
}
