//! A small root, and ways to run commands in it.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use hbuild_sandbox::{
    Bind, Confinement, Error, Grants, Mechanism, Observer, Outcome, Spec, Streams,
};

pub const MECHANISMS: [Mechanism; 3] =
    [Mechanism::Namespaces, Mechanism::NamespacesAlone, Mechanism::Translation];

/// Runs `test` in a new root for each mechanism.
#[expect(clippy::print_stdout, reason = "a failing test then shows which case failed")]
pub fn in_each_root(test: impl Fn(&Root)) {
    for mechanism in MECHANISMS {
        println!("with {mechanism:?}");
        test(&Root::new(mechanism));
    }
}

/// The layers `upper` and `layer`, and the writable folders `work` and `tmp`.
pub struct Root {
    folder: tempfile::TempDir,
    pub mechanism: Mechanism,
}

impl Root {
    pub fn new(mechanism: Mechanism) -> Self {
        // Mount options give these characters a meaning.
        let folder = tempfile::Builder::new().prefix("a:b, c").tempdir().unwrap();
        let root = Self { folder, mechanism };
        let libraries =
            String::from_utf8(Command::new("ldd").arg("/bin/sh").output().unwrap().stdout).unwrap();
        for file in
            libraries.split_whitespace().filter(|word| word.starts_with('/')).chain(["/bin/sh"])
        {
            let copy = root.path("layer").join(&file[1..]);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        fs::copy("/bin/sh", root.path("layer/bin/tool")).unwrap();
        std::os::unix::fs::symlink("/bin/../bin/tool", root.path("layer/bin/link")).unwrap();
        for folder in ["upper", "work", "tmp", "scratch"] {
            fs::create_dir(root.path(folder)).unwrap();
        }
        hbuild_sandbox::wait_for_spawns();
        root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs the host's shell beside the root's folders.
    pub fn prepare(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(self.path("")).status();
        assert!(status.unwrap().success(), "{script}");
    }

    /// Compiles `programs/SOURCE.c` to `/bin/NAME`.
    pub fn compile(&self, source: &str, name: &str, flags: &str) {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/programs");
        self.prepare(&format!("cc -w -pthread {flags} '{folder}/{source}.c' -o layer/bin/{name}"));
    }

    pub fn shell(&self, script: &str) -> Spec {
        let bind = |name: &str| Bind { source: self.path(name), target: format!("/{name}").into() };
        Spec {
            program: "sh".into(),
            args: ["sh", "-c", script].map(Into::into).into(),
            env: vec![("PATH".into(), "/missing:/bin".into())],
            cwd: "/work".into(),
            confinement: Confinement::Root(hbuild_sandbox::Root {
                mechanism: self.mechanism,
                scratch: self.path("scratch"),
                layers: vec![self.path("upper"), self.path("layer")],
                writable: vec![bind("work"), bind("tmp")],
                intercepts: true,
            }),
            streams: Streams::Merged,
            timeout: None,
            trace: false,
        }
    }
}

pub fn run(spec: &Spec, observer: &mut dyn Observer) -> Result<Outcome, Error> {
    let (stop, _keep_running) = io::pipe().unwrap();
    hbuild_sandbox::run_with(spec, &Grants::default(), stop.as_fd(), observer)
}

pub fn printed(spec: &Spec) -> String {
    let mut output = Vec::new();
    run(spec, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}
