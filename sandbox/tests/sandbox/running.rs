//! Starting, tracing and intercepting commands.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use hbuild_sandbox::{
    Access, Call, Ending, Error, Feature, Grants, HostVariation, Inherited, Mechanism, Observer,
    Reply, Spec, Start, Streams,
};

use crate::fixture::{MECHANISMS, Root, in_each_root, printed, run};

#[test]
fn this_host_offers_every_feature() {
    for feature in MECHANISMS.map(Feature::Root).into_iter().chain([Feature::Host]) {
        hbuild_sandbox::probe(feature, &std::env::temp_dir()).unwrap();
    }
}

#[test]
fn reports_how_the_command_ended() {
    in_each_root(|root| {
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
    });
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
    in_each_root(|root| {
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
    });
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

fn served(root: &Root, script: &str, reply: fn(&Call) -> Reply) -> String {
    let mut server = Server(Vec::new(), reply);
    run(&root.shell(script), &mut server).unwrap();
    String::from_utf8(server.0).unwrap()
}

#[test]
fn the_shim_passes_a_call_on_and_takes_its_status() {
    in_each_root(|root| {
        let printed =
            served(root, "A=b=c tool '' 'x y' <&-; echo $?; ../bin/link", |_| Reply::Exit(42));
        let expected = r#""/bin/tool" "/work" ["tool", "", "x y"] Some("b=c")
42
"../bin/link" "/work" ["../bin/link"] None
"#;
        assert_eq!(printed, expected);
    });
}

#[test]
fn the_shim_can_run_the_real_program_with_all_that_it_inherited() {
    let reply = |call: &Call| Reply::Run {
        program: call.program.clone().into(),
        args: ["name", "-c", "echo $0 $A $(umask) >&5; exit 3"].map(Into::into).into(),
    };
    in_each_root(|root| {
        let printed = served(root, "umask 027; A=b tool 5>&1 >/dev/null; echo $?", reply);
        assert_eq!(printed, "name b 0027\n3\n");
    });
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
    in_each_root(|root| {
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
    });
}

#[test]
fn a_reversed_listing_loses_no_entry_to_signals() {
    in_each_root(|root| {
        root.compile("lister", "lister", "");
        fs::create_dir(root.path("work/many")).unwrap();
        (0..498).for_each(|name| fs::write(root.path(&format!("work/many/{name}")), "").unwrap());

        let grants = Grants { variation: Some(HostVariation { cpus: 1 }), ..Grants::default() };
        let (stop, _keep_running) = io::pipe().unwrap();
        let mut output = Vec::new();
        hbuild_sandbox::run_with(&root.shell("lister"), &grants, stop.as_fd(), &mut output)
            .unwrap();
        assert_eq!(String::from_utf8(output).unwrap(), (300 * 500).to_string());
    });
}

/// As dash does, the program has a handler of `SIGCHLD` that lets calls fail with `EINTR`.
#[test]
fn the_end_of_a_child_fails_no_traced_call() {
    in_each_root(|root| {
        root.compile("checker", "checker", "");
        assert_eq!(printed(&Spec { trace: true, ..root.shell("checker") }), "0");
    });
}

#[test]
fn a_caught_script_reaches_the_shim_as_the_kernel_would_start_it() {
    in_each_root(|root| {
        root.prepare("printf '#!/bin/sh -e\\n' > layer/bin/tool");
        let printed = served(root, "link x", |_| Reply::Exit(0));
        assert_eq!(
            printed,
            "\"/bin/link\" \"/work\" [\"/bin/sh\", \"-e\", \"/bin/link\", \"x\"] None\n"
        );
    });
}

/// gnulib's configure does this to try `getcwd`.
#[test]
fn a_folder_too_deep_to_name_ends_the_trace_or_the_command() {
    struct Untraced(bool);
    impl Observer for Untraced {
        fn output(&mut self, _: &[u8]) -> io::Result<()> {
            Ok(())
        }
        fn allows_untraced(&mut self) -> bool {
            self.0 = true;
            true
        }
    }
    in_each_root(|root| {
        root.compile("dig", "dig", "");
        let mut untraced = Untraced(false);
        let outcome = run(&Spec { trace: true, ..root.shell("dig") }, &mut untraced);
        match root.mechanism {
            Mechanism::Translation => assert!(matches!(outcome, Err(Error::NeedsNamespaces(_)))),
            _ => assert_eq!((outcome.unwrap().ending, untraced.0), (Ending::Exited(0), true)),
        }
    });
}
