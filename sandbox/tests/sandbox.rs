//! The sandbox on its own, over a root that holds the host's shell and its libraries.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use hbuild_sandbox::{
    Access, Bind, Call, Confinement, Ending, Error, Feature, Grants, HostVariation, Inherited,
    Mechanism, Observer, Outcome, Reply, Spec, Start, Streams,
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
        fs::copy("/bin/sh", root.path("layer/bin/tool")).unwrap();
        std::os::unix::fs::symlink("/bin/../bin/tool", root.path("layer/bin/link")).unwrap();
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
            confinement: Confinement::Root(hbuild_sandbox::Root {
                mechanism: Mechanism::Translation,
                scratch: self.path("staging"),
                layers: vec![self.path("layer")],
                writable: vec![Bind { source: self.path("work"), target: "/work".into() }],
                intercepts: true,
            }),
            streams: Streams::Merged,
            timeout: None,
            trace: false,
        }
    }
}

fn run(spec: &Spec, observer: &mut dyn Observer) -> Result<Outcome, Error> {
    let (stop, _keep_running) = io::pipe().unwrap();
    hbuild_sandbox::run_with(spec, &Grants::default(), stop.as_fd(), observer)
}

fn printed(spec: &Spec) -> String {
    let mut output = Vec::new();
    run(spec, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn this_host_offers_every_feature() {
    for feature in [Feature::Root(Mechanism::Translation), Feature::Host] {
        hbuild_sandbox::probe(feature, &std::env::temp_dir()).unwrap();
    }
}

#[test]
fn only_the_spec_is_visible_and_only_its_folders_are_writable() {
    let root = Root::new();
    let script = "echo /etc* /usr/bin* /dev/*; echo kept > f; echo > /bin/x; echo > /proc/sys/kernel/hostname; echo done > /dev/stdout";
    let output = printed(&root.shell(script));
    assert!(
        output.starts_with(
            "/etc* /usr/bin* /dev/fd /dev/full /dev/hbuild-call /dev/hbuild-job /dev/null "
        ),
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
        fn access(&mut self, _: u32, path: &Path, access: Access) -> io::Result<()> {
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
        ("/work/../absent", Access::Stat),
        ("/work/made", Access::Create),
        ("/bin", Access::List),
    ];
    for (path, access) in expected {
        assert!(supplier.1.contains(&(path.into(), access)), "{path} in {:?}", supplier.1);
    }
}

/// Answers each call with `reply`, after printing it on the caller's output.
struct Server(Vec<u8>, fn(&Call) -> Reply);

impl Observer for Server {
    fn output(&mut self, data: &[u8]) -> io::Result<()> {
        self.0.output(data)
    }

    fn intercepts(&self, start: Start<'_>) -> bool {
        start.real_path == Path::new("/bin/tool")
    }

    fn listen(&mut self, listener: UnixListener) {
        let reply = self.1;
        thread::spawn(move || {
            for connection in listener.incoming() {
                let mut connection = connection.unwrap();
                let call = Call::receive(&connection).unwrap();
                let reply = reply(&call).encode();
                let Call { program, cwd, args, env, streams: [_, output, _], .. } = call;
                let value = env.iter().find(|(name, _)| name == "A").map(|(_, value)| value);
                writeln!(fs::File::from(output), "{program:?} {cwd:?} {args:?} {value:?}").unwrap();
                connection.write_all(&reply).unwrap();
                let _status = connection.read(&mut [0]).unwrap();
            }
        });
    }
}

fn served(script: &str, reply: fn(&Call) -> Reply) -> String {
    let root = Root::new();
    let mut server = Server(Vec::new(), reply);
    run(&root.shell(script), &mut server).unwrap();
    String::from_utf8(server.0).unwrap()
}

#[test]
fn the_shim_passes_a_call_on_and_takes_its_status() {
    let printed = served("A=b=c tool '' 'x y' <&-; echo $?; ../bin/link", |_| Reply::Exit(42));
    let expected = r#""/bin/tool" "/work" ["tool", "", "x y"] Some("b=c")
42
"../bin/link" "/work" ["../bin/link"] None
"#;
    assert_eq!(printed, expected);
}

#[test]
fn the_shim_can_run_the_real_program_with_all_that_it_inherited() {
    let reply = |call: &Call| Reply::Run {
        program: call.program.clone().into(),
        args: ["name", "-c", "echo $0 $A $(umask) >&5; exit 3"].map(Into::into).into(),
    };
    let printed = served("umask 027; A=b tool 5>&1 >/dev/null; echo $?", reply);
    assert_eq!(printed, "name b 0027\n3\n");
}

#[test]
fn a_tracer_hears_what_a_command_expects_to_inherit() {
    struct Heard(Vec<Inherited>);
    impl Observer for Heard {
        fn output(&mut self, _: &[u8]) -> io::Result<()> {
            Ok(())
        }
        fn inherited(&mut self, what: Inherited) {
            self.0.push(what);
        }
    }
    let root = Root::new();
    for (script, expected) in [
        ("echo word 3>own >&3; read word <own", &[][..]),
        ("read word", &[Inherited::Input]),
        ("echo word >&7", &[Inherited::Descriptor]),
    ] {
        let mut heard = Heard(Vec::new());
        let spec = Spec { trace: true, streams: Streams::Separate(None), ..root.shell(script) };
        run(&spec, &mut heard).unwrap();
        assert_eq!(heard.0, expected, "{script}");
    }
}

#[test]
fn a_reversed_listing_loses_no_entry_to_signals() {
    const LISTER: &str = r#"
        #include <dirent.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/time.h>
        static void tick(int signal) {}
        int main(void) {
            sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
            long entries = 0;
            for (int round = 0; round < 300; round++) {
                DIR *folder = opendir("many");
                while (readdir(folder)) entries++;
                closedir(folder);
            }
            printf("%ld", entries);
        }"#;
    let root = Root::new();
    fs::write(root.path("lister.c"), LISTER).unwrap();
    let mut compile = Command::new("cc");
    compile.arg(root.path("lister.c")).arg("-o").arg(root.path("work/lister"));
    assert!(compile.status().unwrap().success());
    fs::create_dir(root.path("work/many")).unwrap();
    (0..498).for_each(|name| fs::write(root.path(&format!("work/many/{name}")), "").unwrap());

    let grants = Grants { variation: Some(HostVariation { cpus: 1 }), ..Grants::default() };
    let (stop, _keep_running) = io::pipe().unwrap();
    let mut output = Vec::new();
    hbuild_sandbox::run_with(&root.shell("./lister"), &grants, stop.as_fd(), &mut output).unwrap();
    assert_eq!(String::from_utf8(output).unwrap(), (300 * 500).to_string());
}

/// As dash does, the program has a handler of `SIGCHLD` that lets calls fail with `EINTR`.
#[test]
fn the_end_of_a_child_fails_no_traced_call() {
    const CHECKER: &str = r#"
        #include <signal.h>
        #include <stdio.h>
        #include <sys/stat.h>
        #include <unistd.h>
        static void note(int signal) {}
        int main(void) {
            sigaction(SIGCHLD, &(struct sigaction){.sa_handler = note}, 0);
            if (fork() == 0) for (;;) { kill(getppid(), SIGCHLD); usleep(20); }
            int failures = 0;
            for (int round = 0; round < 20000; round++) failures += stat(".", &(struct stat){0}) != 0;
            printf("%d", failures);
        }"#;
    let root = Root::new();
    fs::write(root.path("checker.c"), CHECKER).unwrap();
    let mut compile = Command::new("cc");
    compile.arg(root.path("checker.c")).arg("-o").arg(root.path("work/checker"));
    assert!(compile.status().unwrap().success());
    assert_eq!(printed(&Spec { trace: true, ..root.shell("./checker") }), "0");
}
