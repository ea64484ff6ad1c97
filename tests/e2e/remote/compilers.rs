//! Real CMake projects on runners that have only the cache in reach.

use rustix::process::Signal;

use super::{Fleet, Gate, HIT};
use crate::harness::{Run, Running, Server, Workspace, wait_until};
use crate::offload::{compiles, library};

impl Fleet {
    /// Starts hbuild in the workspace's own store, where the toolchain is already unpacked.
    fn start_seasoned(&self, args: &str) -> Running {
        self.ws.start(&format!("{args} --remote {}", self.cache.url()))
    }

    /// Runs `finish` on a runner whose downloads would all go to a proxy that serves nothing.
    #[track_caller]
    fn cut_off(&self, runner: &str, args: &str, finish: impl FnOnce(Running) -> Run) -> Run {
        let proxy = Server::start(self.ws.outside("nothing"));
        let url = proxy.url();
        let proxies = [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", "127.0.0.1")];
        let run = finish(self.start(runner, args, &proxies)).succeeds();
        assert_eq!(proxy.connections(), 0);
        run
    }

    fn disk_use(&self, path: &str) -> u64 {
        self.ws.shell(&format!("du -sb {path} | cut -f 1")).parse().unwrap()
    }
}

#[test]
fn a_second_runner_builds_nothing_and_a_third_only_its_new_gpu() {
    let fleet = Fleet::of(library("5.7"), "");
    let a = fleet.start_seasoned("//:lib --gfx gfx90a").finish().succeeds();
    assert_eq!(a.ran("device-compile"), 2);

    let b = fleet.cut_off("b", "//:lib --gfx gfx90a", Running::finish);
    assert_eq!((b.digest("//:lib"), b.labels("ran")), (a.digest("//:lib"), vec![]));
    assert_eq!(b.count("build", None, HIT), 1);
    // The outline of the toolchain is all that comes beside the output. Its files take gigabytes.
    let downloaded = b.report().bytes_downloaded;
    assert!(downloaded < fleet.disk_use("hbuild-out") + (2 << 20), "{downloaded}");
    assert!(fleet.disk_use("../runner-b") < 32 << 20);

    let both = "//:lib --gfx gfx90a,gfx1030";
    let c = fleet.cut_off("c", both, Running::finish);
    for (kind, steps) in [("device-compile", 2), ("device-link", 1)] {
        assert_eq!(c.count(kind, Some("gfx90a"), HIT), steps);
        assert_eq!((c.count(kind, Some("gfx1030"), "ran"), c.ran(kind)), (steps, steps));
    }
    assert_eq!(compiles(&c), 2);
    assert_eq!(c.digest("//:lib"), fleet.ws.build(both).digest("//:lib"));
}

#[test]
fn a_killed_build_resumes_on_a_runner_with_an_empty_store() {
    let fleet = Fleet::of(Workspace::bare().with_shared_store(), "");
    let (ws, gate) = (&fleet.ws, Gate::new(&fleet.ws));
    ws.declare(
        "apt_packages(name = 'debs', packages = ['cmake', 'coreutils', 'dash', 'gcc', 'libc6-dev', 'make'])
toolchain(name = 'gcc', layers = [':debs'])
cmake(name = 'lib', src = 'src', toolchain = ':gcc')",
    );
    for n in 0..40 {
        let part = if n < 25 { "early" } else { "late" };
        ws.write(format!("src/{part}/{n}.c"), format!("char *f{n} = \"{}\";\n", ws.token));
    }
    let project = "cmake_minimum_required(VERSION 3.21)
        project(lib LANGUAGES C)
        foreach(part early late)
            file(GLOB sources ${part}/*.c)
            add_library(${part} OBJECT ${sources})
        endforeach()
        add_custom_target(gate COMMAND GATE)
        add_dependencies(gate early)
        add_dependencies(late gate)
        add_library(lib $<TARGET_OBJECTS:early> $<TARGET_OBJECTS:late>)
        install(TARGETS lib DESTINATION lib)\n";
    ws.write("src/CMakeLists.txt", project.replace("GATE", &gate.command()));
    ws.build("lock");

    let mut killed = fleet.start_seasoned("//:lib");
    killed.wait_for(|_| gate.is_reached());
    fleet.cache.wait_for_quiet();
    killed.signal(Signal::KILL);
    assert_eq!(killed.finish().status, None);
    wait_until(|| !gate.is_reached());

    let resumed = fleet.cut_off("b", "//:lib", |running| gate.pass(running, || ()));
    assert_eq!((resumed.count("host-compile", None, HIT), resumed.ran("host-compile")), (25, 15));
    let unbroken = gate.pass(ws.start("//:lib --no-offload"), || ());
    assert_eq!(resumed.digest("//:lib"), unbroken.digest("//:lib"));
}
