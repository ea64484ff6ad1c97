//! The commands that the standard rules make.

use hbuild_core::{Op, Run};
use hbuild_toolchains::Request;

use crate::workspace::{Workspace, assert_holds};

const ROCM: &str = "rocm_toolchain(name = 'rocm', version = '5.7')\n";

fn paths(run: &Run) -> Vec<&str> {
    run.inputs.iter().map(|(path, _)| path.as_str()).collect()
}

#[test]
fn genrule_mirrors_the_workspace() {
    let build = "genrule(name = 'y', cmd = '')\ngenrule(name = 'x', cmd = 'cat $SRCS', srcs = ['b', '../a', ':y', ':y/file'], toolchain = '.')";
    let runs = Workspace::new(&[("p/BUILD", build), ("p/b", ""), ("a", "")]).runs("//p:x");
    let expected = ["p/b", "a", "hbuild-out/p/y", "hbuild-out/p/y/file"]
        .map(|path| format!("/build/workspace/{path}"));
    assert_eq!(paths(&runs[1]), expected);
    assert_eq!(runs[1].args[4..], expected);
    assert_eq!(runs[1].cwd, "/build/workspace/p");
    assert_eq!(
        runs.iter()
            .map(|run| run.offload.as_ref().map(|offload| &*offload.namespace))
            .collect::<Vec<_>>(),
        [None, Some("p:x")]
    );
}

#[test]
fn cmake_configures_then_builds_with_its_dependencies() {
    let build = "cmake(name = 'a', src = 's', toolchain = ':rocm', prefix = '/opt/a')\n\
                 cmake(name = 'b', src = 's', toolchain = ':rocm', deps = [':a'])\n\
                 cmake(name = 'c', src = 's', toolchain = ':rocm', deps = [':b'], defines = {'X': \"it's $HOME\"}, post_install = 'last')";
    let mut workspace =
        Workspace::new(&[("BUILD", &format!("{ROCM}{build}")), ("s/CMakeLists.txt", "")]);
    workspace.options.gfx.insert(0, "gfx1030".into());
    let [.., configure, build] = &workspace.runs("//:c")[..] else {
        panic!("two actions are expected")
    };
    assert_eq!((&*configure.kind, &*build.kind), ("configure", "build"));
    let inputs: Vec<_> = paths(build).into_iter().filter(|it| !it.contains("hbuild")).collect();
    assert_eq!(inputs, ["/", "/", "/build", "/build/downloads"]);
    assert!(configure.env["CMAKE_PREFIX_PATH"].starts_with("/opt/a:"));
    assert!(configure.offload.as_ref().unwrap().probes);
    assert!(configure.env["HBUILD_CMAKE_TARGETS"].contains("-DGPU_TARGETS=gfx1030;gfx90a"));
    assert!(configure.args.contains(&"-DX=it's $HOME".into()), "{:?}", configure.args);
    assert!(build.args.contains(&"last".into()) && !configure.args.contains(&"last".into()));
}

#[test]
fn cmake_commands_do_not_depend_on_the_package() {
    let build = format!("{ROCM}cmake(name = 'c', src = '.', toolchain = ':rocm', namespace = 'c')");
    let workspace = Workspace::new(&[("one/BUILD", &build), ("two/deep/BUILD", &build)]);
    assert_eq!(
        format!("{:?}", workspace.runs("//one:c")),
        format!("{:?}", workspace.runs("//two/deep:c"))
    );
}

#[test]
fn libraries_link_before_what_they_need() {
    let build = "hip_library(name = 'base', srcs = ['k.hip'], hdrs = ['inc/k.h'], includes = ['inc'], rdc = True, toolchain = ':rocm')\n\
                 cc_library(name = 'mid', srcs = ['m.cc'], deps = [':base'], linkopts = ['-lm'], toolchain = ':rocm')\n\
                 cc_binary(name = 'x', srcs = ['x.c'], deps = [':base', ':mid'], toolchain = ':rocm')";
    let files = [
        ("BUILD", &*format!("{ROCM}{build}")),
        ("k.hip", ""),
        ("inc/k.h", ""),
        ("m.cc", ""),
        ("x.c", ""),
    ];
    let runs = Workspace::new(&files).runs("//:x");
    let [.., object, link] = &runs[..] else { panic!("an object and a link are expected") };
    assert_eq!(paths(object), ["/build/workspace/x.c", "/build/workspace/inc/k.h"]);
    assert!(!format!("{object:?}").contains("gfx"), "host code must not depend on the GPU targets");
    let libraries = "/build/libraries/mid/libmid.a /build/libraries/base/libbase.a -lm";
    assert_holds(&link.args.join(" "), &["--hip-link --offload-arch=gfx90a -fgpu-rdc", libraries]);
}

#[test]
fn without_gfx_hip_rules_can_be_locked_but_not_built() {
    let build = "hip_binary(name = 'x', srcs = ['k.hip'], toolchain = ':rocm')\ncmake(name = 'c', src = '.', toolchain = ':rocm')";
    let mut workspace = Workspace::new(&[("BUILD", &format!("{ROCM}{build}")), ("k.hip", "")]);
    workspace.options.gfx.clear();
    let analysis = workspace.analyze("//:x");
    assert_eq!(analysis.requests[0].0, "//:rocm");
    let Op::Task(task, _) = analysis.graph.op(analysis.targets[0].1) else {
        panic!("a failing task is expected")
    };
    assert_holds(task.key().unwrap_err().hint.as_ref().unwrap(), &["--gfx", "hbuild.toml"]);
    assert!(!workspace.runs("//:c")[0].args.join(" ").contains("GPU_TARGETS"));
}

#[test]
fn apt_sources_reach_the_request() {
    let build = "apt_packages(name = 'p', packages = ['dash'], sources = [apt_source('sid', priority = 7, keyring = 'key.asc')])";
    let analysis = Workspace::new(&[("t/BUILD", build), ("t/key.asc", "key")]).analyze("//t:p");
    let Request::Apt(request) = &analysis.requests[0].1 else { panic!("apt is expected") };
    let source = &request.sources[0];
    assert_eq!(
        (&*source.suite, source.priority, source.keyring.as_deref()),
        ("sid", 7, Some(&b"key"[..]))
    );
}

#[test]
fn rocm_toolchain_bounds_the_packages_that_it_is_given_no_version_for() {
    let build = "rocm_toolchain(name = 'x', version = '7.2', packages = ['librccl-dev/sid', 'librocfft-dev (<< 7)'])";
    let analysis = Workspace::new(&[("BUILD", build)]).analyze("//:x");
    let Request::Apt(request) = &analysis.requests[0].1 else { panic!("apt is expected") };
    let names = ["hipcc", "libamdhip64-dev", "librocblas-dev", "librccl-dev", "librocfft-dev"];
    let series = names.map(|name| request.series.get(name).map(String::as_str));
    assert_eq!(series, [Some("7.2"), Some("7.2"), Some("7.2"), None, None]);
}

#[test]
fn rocm_s_version_file_names_the_pinned_release() {
    let build = "rocm_toolchain(name = 'rocm-5.7', version = '5.7', packages = ['librocm-smi-dev'])\n\
                 rocm_toolchain(name = 'rocm-7.2', version = '7.2')";
    for (version, release) in [("5.7", "5.7.1\n"), ("7.2", "7.2.4\n")] {
        let workspace = Workspace::new(&[
            ("hbuild.lock", include_str!("../../../examples/hbuild.lock")),
            ("rocm/BUILD", build),
        ]);
        let analysis = workspace.analyze_locked(&format!("//rocm:rocm-{version}"));
        let mut pending = vec![analysis.targets[0].1];
        let mut texts = Vec::new();
        while let Some(node) = pending.pop() {
            pending.extend(analysis.graph.op(node).inputs());
            if let Op::Text { content, .. } = analysis.graph.op(node) {
                texts.push(content.as_str());
            }
        }
        assert_eq!(texts, [release]);
    }
}
