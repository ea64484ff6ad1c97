//! `hbuild init`. The tutorial builds what it writes for CMake and HIP.

use crate::harness::Workspace;

/// A folder with `files`, which is no workspace yet.
fn project(files: &[(&str, &str)]) -> Workspace {
    let ws = Workspace::bare();
    fs_err::remove_file(ws.path("hbuild.toml")).unwrap();
    files.iter().for_each(|(path, text)| ws.write(path, text));
    ws
}

#[test]
fn a_used_tree_builds_afresh_and_hbuilds_own_files_rebuild_nothing() {
    let makefile = "APP := greet\n.PHONY: all\nall: $(APP)\n$(APP): src/main.o\n\t$(CC) -o $@ $^\n";
    let source = "#include <stdio.h>\nint main() { puts(\"new\"); }\n";
    let ws = project(&[
        ("my démo/Makefile", makefile),
        ("my démo/src/main.c", source),
        ("my démo/src/main.o", "\x7fELF stale"),
        ("my démo/greet", "\x7fELF stale"),
    ])
    .with_shared_store();
    let init = ws.start_under(&[], "init", |command| command.arg("my démo")).finish();
    init.exits(0, &["without GPU code", "in that folder: `hbuild :my-démo`"]);
    let hbuild = |args| {
        ws.start_under(&[], args, |it| it.current_dir(ws.path("my démo"))).finish().succeeds()
    };
    hbuild("lock");
    hbuild(":my-démo");
    assert!(fs_err::read(ws.path("my démo/hbuild-out/my-démo/usr/bin/greet")).unwrap().len() > 999);

    // An action with any of these among its inputs would now be new to every store.
    for file in ["BUILD", "hbuild.toml", "hbuild.lock"] {
        let path = format!("my démo/{file}");
        ws.write(&path, format!("{}\n# {}\n", ws.read(&path), ws.token));
    }
    assert_eq!(hbuild(":my-démo").labels("ran"), [""; 0]);
    ws.write("my démo/src/main.c", source.replace("new", &ws.token));
    assert_eq!(hbuild(":my-démo").ran("build"), 1);
}

#[test]
fn init_tells_build_systems_and_languages_and_reads_presets() {
    let rocm = "\u{feff}PROJECT (\"blas\" CXX)\r\n# find_package(MPI REQUIRED)\r\n\
        find_package(hip REQUIRED)\r\nfind_package(rocblas REQUIRED)\r\nfind_package(Odd REQUIRED)";
    let cuda = "app: a.cu\n\tnvcc a.cu -lcublas -lz\ninstall:\n";
    let recursive = "default: src.build\n%.build:\n\t$(MAKE) -C $*\n";
    let both =
        [("CMakeLists.txt", ""), ("Makefile", recursive), ("src/a.cu", "#include \"nccl.h\"")];
    let presets = r#"{"configurePresets": [
        {"name": "base", "hidden": true, "inherits": "cuda", "cacheVariables": {"A": "base", "B": true, "CMAKE_CXX_COMPILER": "x"}},
        {"name": "cuda-win", "cacheVariables": {"A": "windows"}},
        {"name": "cuda", "inherits": ["base"], "cacheVariables": {"A": {"value": "${sourceDir}/a"}, "C": "$env{C}"}},
        {"name": "lean", "cacheVariables": {"CMAKE_BUILD_TYPE": "MinSizeRel"}}]}"#;
    let with_presets = [both[0], both[2], ("CMakePresets.json", presets)];
    let cases: [(&[_], _, &[_]); _] = [
        (&both, "init --rocm 7.1.1", &[r#"version = "7.1.1""#]),
        (
            &[
                ("CMakeLists.txt", "project(${SKBUILD_PROJECT_NAME} CUDA)"),
                (
                    "pyproject.toml",
                    "project.requires-python = '>= 3.13, <4'\n[build-system]\nbuild-backend = 'scikit_build_core.build'
                    requires = ['Scikit_Build-Core[pyproject] (>= 0.10)', 'cmake', 'torch', 'a; os_name == \"nt\"']",
                ),
            ],
            "init -D FAST=ON",
            &[
                r#"build_requires = ["pytorch", "scikit-build-core>=0.10"]"#,
                r#"config_settings = {"cmake.define.FAST": options.get("FAST", "ON")}"#,
                r#"glibc = "2.28""#,
                r#"python = "3.13""#,
            ],
        ),
        (&both, "init", &["\ncmake(", "`hbuild init --build-system make`"]),
        (
            &both,
            "init --build-system make -D MPI=1",
            &["\nmake(", "take_binaries", r#"variables = {"MPI": options.get("MPI", "1")}"#],
        ),
        (
            &with_presets,
            "init",
            &[
                "{\n        \"A\": \"/build/source/a\",\n        \"B\": \"ON\",\n        \"CMAKE_BUILD_TYPE",
                "preset cuda",
            ],
        ),
        (
            &with_presets,
            "init --preset lean",
            &[r#"options.get("CMAKE_BUILD_TYPE", "MinSizeRel")"#],
        ),
        (
            &[("a/meson.build", "project('m', 'cuda')"), ("b/k.hip", "")],
            "init --subdir a",
            &["meson(\n    name = \"m\"", r#"subdir = "a""#, r#"["meson"]"#, "CUDA 13.0"],
        ),
        (
            &[both[0], ("pyproject.toml", "project.name = 'own'\n[build-system]\nbuild-backend = 'scikit_build_core.setuptools.build_meta'")],
            "init -D FAST=ON",
            &["python_wheel(\n    name = \"own\"", r#""CMAKE_ARGS": " ".join(["-DFAST=" + options.get("FAST", "ON")])"#],
        ),
        (&[both[0], ("pyproject.toml", "[tool.ruff]")], "init", &["a CMake project"]),
        (
            &[("CMakeLists.txt", rocm), ("Makefile", ""), ("out [1]/CMakeCache.txt", "")],
            "init --gfx GFX1030;gfx90a",
            &[
                "cmake(\n    name = \"blas\"",
                "take_binaries = True",
                r#""out \\[1\\]""#,
                r#"gfx = ["gfx1030", "gfx90a"]"#,
            ],
        ),
        (&[("Makefile", cuda), ("a.cu", "")], "init", &["\nmake(", r#"sm = ["80"]"#]),
        (&[("Makefile", cuda)], "init --rocm 5.7", &[r#"version = "5.7""#, r#"gfx = ["gfx90a"]"#]),
        (
            &[("configure.ac", "AC_INIT([tool], [1])"), ("vendor/notes/BUILD", "")],
            "init",
            &[
                "`hbuild lock :tool`",
                "autotools(\n    name = \"tool\"",
                "\"automake\"",
                "`hbuild :tool`",
            ],
        ),
    ];
    for (files, args, phrases) in cases {
        let ws = project(files);
        let all = ws.build(&format!("{args} --no-configure")).stderr
            + &ws.read("BUILD")
            + &ws.read("hbuild.toml");
        phrases.iter().for_each(|phrase| assert!(all.contains(phrase), "{phrase}\n{all}"));
        assert!(ws.build("query").stdout.contains("//:tools\n"));
    }
}

#[test]
fn init_asks_meson_for_its_gpu_option_and_its_packages() {
    let ws = project(&[
        ("meson.options", "option('with_cuda', type: 'feature', value: 'disabled')"),
        (
            "meson.build",
            "project('demo', 'cpp')
if add_languages('cuda', native: false, required: get_option('with_cuda'))
  version = vcs_tag(input: 'version.h.in', output: 'version.h', command: ['git', 'describe', '--tags'])
  demo = executable('demo', 'main.cu', version, dependencies: dependency('zlib'), install: true)
  test('version', demo)
endif",
        ),
        ("version.h.in", "#define VERSION \"@VCS_TAG@\"\n"),
    ])
    .with_shared_store();
    let source = "#include <cstdio>\n#include <bzlib.h>\n#include \"version.h\"\n#ifdef MPI\n#include <mpi.h>\n#endif
        __global__ void kernel(long *p) { *p = TOKEN; }\nint main() { puts(VERSION); }\n";
    ws.write("main.cu", source.replace("TOKEN", &ws.token[8..]));
    ws.shell("git init -q; git add .; git -c user.name=T -c user.email=t@test commit -qm a; git tag v4.2");
    ws.run("init --sm 90").exits(0, &["Setting with_cuda=enabled", "Next: `hbuild :demo`"]);
    let build_file = ws.read("BUILD");
    assert!(
        build_file.contains(r#"packages = ["libbz2-dev", "meson", "zlib1g-dev"]"#),
        "{build_file}"
    );
    assert!(!build_file.contains("build_inside"), "{build_file}");
    let run = ws.build("run :demo");
    assert_eq!(run.stdout, "v4.2\n");
    assert!(ws.build("inspect hbuild-out/demo/usr/bin/demo").stdout.contains("sm_90"));
    assert!(ws.build("test :demo").stderr.contains("passed"));
}

#[test]
fn init_builds_inside_a_project_that_takes_the_parent_folder_for_its_sources() {
    let meson = "project('m')
custom_target(output: 'm', command: ['cp', '../text', '@OUTPUT@'], install: true, install_dir: 'bin')";
    let cmake = "cmake_minimum_required(VERSION 3.20)\nproject(c CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ..)\nadd_executable(c main.cpp)";
    let ws = project(&[
        ("m/lib/meson.build", meson),
        ("c/CMakeLists.txt", cmake),
        ("c/main.cpp", "int main() { return 7; }"),
    ])
    .with_shared_store();
    ws.write("m/lib/text", &ws.token);
    ws.write("hbuild.toml", "");
    for arguments in ["c", "m --subdir lib"] {
        ws.run(&format!("init --cuda 13.0 {arguments}")).exits(0, &["Setting build_inside"]);
    }
    ws.run("run //c").exits(7, &[]);
    ws.build("//m");
    assert_eq!(ws.output("m/m/usr/bin/m"), ws.token);
    ws.write("m/lib/text", "edited");
    ws.build("develop //m -- ninja");
    assert_eq!(ws.build("develop //m -- cat m").stdout, "edited");
    assert_eq!(ws.shell("ls m/lib | xargs"), "meson.build text");
}

#[test]
fn init_writes_nothing_over_a_file_or_for_what_it_does_not_know() {
    let ws = project(&[("notes.txt", ""), ("lib/CMakeLists.txt", "project(x HIP)")]);
    ws.run("init")
        .exits(2, &["has no CMakeLists.txt", "`--subdir` with a folder that has one: lib"]);
    ws.run("init nowhere").exits(2, &["there is no folder nowhere"]);
    ws.run("init lib --gfx gfx90z").exits(2, &["gfx90z"]);
    ws.run("init lib --rocm 7.1").exits(2, &["one of AMD's releases"]);
    ws.run("init lib --preset x").exits(2, &["has no configure preset `x`"]);
    ws.run("init lib --subdir ..").exits(2, &["must be a folder inside"]);
    ws.run("init lib --dry-run").exits(2, &["no dry run"]);
    assert_eq!(ws.shell("find . -type f | sort"), "./lib/CMakeLists.txt\n./notes.txt");

    ws.write("hbuild.toml", "# mine");
    ws.run("init lib --offline")
        .exits(0, &["BUILD may lack packages", "`hbuild lock`, then `hbuild :x --gfx gfx90a`"]);
    assert!(!ws.path("lib/hbuild.toml").exists());
    ws.write("lib/BUILD", "# mine");
    ws.run("init lib").exits(2, &["lib/BUILD exists"]);
    assert_eq!(ws.read("lib/BUILD") + &ws.read("hbuild.toml"), "# mine# mine");
}

#[test]
fn a_folder_keeps_all_that_is_not_excluded() {
    let ws = Workspace::new();
    for file in [
        "a.c",
        "a.o",
        "sub/BUILD",
        "sub/b.o",
        "obj/c.o",
        "build/x",
        "kept/build",
        "cache/CACHEDIR.TAG",
    ] {
        ws.write(format!("src/{file}"), "");
    }
    ws.symlink("src/link", "kept");
    ws.shell("mkdir src/empty");
    ws.declare(
        r#"folder(name = "f", path = "src", exclude = ["**/*.o", "build"])
release(name = "pkg", src = ":f", version = "1")
folder(name = "wrong", path = ":f")"#,
    );
    ws.build(":f :pkg");
    let kept = ws.shell("cd hbuild-out/f; find . | LC_ALL=C sort | xargs; readlink link");
    assert_eq!(kept, ". ./a.c ./empty ./kept ./kept/build ./link ./sub ./sub/BUILD\nkept");
    let package = ws.shell("ls hbuild-out/pkg/*.zst");
    assert_eq!(ws.shell(&format!("tar tf {package} | wc -l")), "7");
    ws.build(&format!("verify {package} --against ."));
    ws.run(":wrong").exits(2, &["`//:f` is not a folder of the workspace"]);
}
