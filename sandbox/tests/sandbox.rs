//! The sandbox on its own, over a root that holds the host's shell and its libraries.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use hbuild_sandbox::{
    Access, Bind, Call, Confinement, Ending, Error, Feature, Namespaces, Observer, Outcome, Spec,
    Streams,
};

struct Root(tempfile::TempDir);

impl Root {
    fn new() -> Self {
        // Mount options give these characters a meaning.
        let root = Self(tempfile::Builder::new().prefix("a:b, c").tempdir().unwrap());
        let libraries =
            String::from_utf8(Command::new("ldd").arg("/bin/sh").output().unwrap().stdout).unwrap();
        for file in
            libraries.split_whitespace().filter(|word| word.starts_with('/')).chain(["/bin/sh"])
        {
            let copy = root.path("layer").join(&file[1..]);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        fs::write(root.path("layer/bin/tool"), "").unwrap();
        fs::create_dir(root.path("work")).unwrap();
        fs::create_dir(root.path("staging")).unwrap();
        hbuild_sandbox::wait_for_spawns();
        root
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Spec {
        Spec {
            program: "sh".into(),
            args: ["sh", "-c", script].map(Into::into).into(),
            env: vec![("PATH".into(), "/missing:/bin".into())],
            cwd: "/work".into(),
            confinement: Confinement::Namespaces(Namespaces {
                staging: self.path("staging"),
                layers: vec![self.path("layer")],
                writable: vec![Bind { source: self.path("work"), target: "/work".into() }],
                intercepted: vec!["/bin/tool".into()],
            }),
            streams: Streams::Merged,
            timeout: None,
            trace: false,
        }
    }
}

fn run(spec: &Spec, observer: &mut dyn Observer) -> Result<Outcome, Error> {
    let (stop, _keep_running) = io::pipe().unwrap();
    hbuild_sandbox::run(spec, stop.as_fd(), observer)
}

fn printed(spec: &Spec) -> String {
    let mut output = Vec::new();
    run(spec, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn this_host_offers_every_feature() {
    for feature in [Feature::Namespaces, Feature::Tracing, Feature::Landlock] {
        hbuild_sandbox::probe(feature, &std::env::temp_dir()).unwrap();
    }
}

#[test]
fn only_the_spec_is_visible_and_only_its_folders_are_writable() {
    let root = Root::new();
    let script = "echo /etc* /usr/bin* /dev/*; echo kept > f; echo > /bin/x; echo > /proc/sys/kernel/hostname; echo done > /dev/stdout";
    let output = printed(&root.shell(script));
    assert!(
        output.starts_with("/etc* /usr/bin* /dev/fd /dev/full /dev/hbuild-job /dev/null "),
        "{output}"
    );
    assert_eq!(output.matches("Read-only file system").count(), 2, "{output}");
    assert!(output.ends_with("done\n"), "{output}");
    assert_eq!(fs::read_to_string(root.path("work/f")).unwrap(), "kept\n");
}

#[test]
fn reports_how_the_command_ended() {
    let root = Root::new();
    let ending = |spec: &Spec| run(spec, &mut Vec::new()).unwrap().ending;
    assert_eq!(ending(&root.shell("exit 7")), Ending::Exited(7));
    assert_eq!(ending(&root.shell("kill -PIPE $$")), Ending::Killed(13));
    let endless =
        Spec { timeout: Some(Duration::from_millis(100)), ..root.shell("while :; do :; done") };
    assert_eq!(ending(&endless), Ending::TimedOut);
    let missing = run(&Spec { program: "absent".into(), ..root.shell("") }, &mut Vec::new());
    assert!(
        matches!(missing, Err(Error::Exec { cause, .. }) if cause.kind() == io::ErrorKind::NotFound)
    );
}

#[test]
fn a_tracer_can_supply_a_file_just_in_time() {
    struct Supplier(PathBuf, Vec<(PathBuf, Access)>, Vec<u8>);
    impl Observer for Supplier {
        fn output(&mut self, data: &[u8]) -> io::Result<()> {
            self.2.output(data)
        }
        fn access(&mut self, path: &Path, access: Access) -> io::Result<()> {
            self.1.push((path.to_owned(), access));
            if path == Path::new("/work/late") { fs::write(&self.0, "arrived\n") } else { Ok(()) }
        }
    }
    let root = Root::new();
    let mut supplier = Supplier(root.path("work/late"), Vec::new(), Vec::new());
    let script = "read word < late; echo $word; test -e ../absent; : > made; : /bin/*";
    run(&Spec { trace: true, ..root.shell(script) }, &mut supplier).unwrap();
    assert_eq!(supplier.2, b"arrived\n");
    let expected = [
        ("/bin/sh", Access::Execute),
        ("/work/../absent", Access::Inspect),
        ("/work/made", Access::Create),
        ("/bin", Access::List),
    ];
    for (path, access) in expected {
        assert!(supplier.1.contains(&(path.into(), access)), "{path} in {:?}", supplier.1);
    }
}

#[test]
fn the_shim_passes_a_call_on_and_takes_its_status() {
    struct Server(Vec<u8>);
    impl Observer for Server {
        fn output(&mut self, data: &[u8]) -> io::Result<()> {
            self.0.output(data)
        }
        fn listen(&mut self, listener: UnixListener) {
            thread::spawn(move || {
                let mut connection = listener.accept().unwrap().0;
                let Call { program, cwd, args, env, streams: [_, output, _] } =
                    Call::receive(&connection).unwrap();
                let value = env.iter().find(|(name, _)| name == "A").map(|(_, value)| value);
                writeln!(fs::File::from(output), "{program:?} {cwd:?} {args:?} {value:?}").unwrap();
                connection.write_all(&[42]).unwrap();
            });
        }
    }
    let (root, mut server) = (Root::new(), Server(Vec::new()));
    run(&root.shell("A=b=c tool '' 'x y' <&-; echo $?"), &mut server).unwrap();
    let expected = "\"/bin/tool\" \"/work\" [\"tool\", \"\", \"x y\"] Some(\"b=c\")\n42\n";
    assert_eq!(String::from_utf8(server.0).unwrap(), expected);
}
