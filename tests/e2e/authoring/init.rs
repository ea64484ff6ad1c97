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
    init.exits(0, &["without GPU code", "`hbuild lock`, then `hbuild :my-démo`"]);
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
fn init_tells_build_systems_languages_and_libraries() {
    let rocm = "\u{feff}PROJECT (\"blas\" CXX)\r\n# find_package(MPI REQUIRED)\r\n\
        find_package(hip REQUIRED)\r\nfind_package(rocblas REQUIRED)\r\nfind_package(Odd REQUIRED)";
    let cuda = "app: a.cu\n\tnvcc a.cu -lcublas -lz\ninstall:\n";
    let recursive = "default: src.build\n%.build:\n\t$(MAKE) -C $*\n";
    let both =
        [("CMakeLists.txt", ""), ("Makefile", recursive), ("src/a.cu", "#include \"nccl.h\"")];
    let cases: [(&[_], _, &[_]); 7] = [
        (&both, "init", &["\ncmake(", "`hbuild init --build-system make`"]),
        (&both, "init --build-system make", &["\nmake(", "take_binaries", r#"["nccl"]"#]),
        (&[both[1], both[2], ("src/nccl.h.in", "")], "init", &["\"tools\",\n    version"]),
        (
            &[("CMakeLists.txt", rocm), ("Makefile", ""), ("out [1]/CMakeCache.txt", "")],
            "init --gfx GFX1030;gfx90a",
            &[
                r#"packages = ["librocblas-dev"]"#,
                "cmake(\n    name = \"blas\"",
                "take_binaries = True",
                r#""out \\[1\\]""#,
                r#"gfx = ["gfx1030", "gfx90a"]"#,
                "may need Odd",
            ],
        ),
        (
            &[("Makefile", cuda), ("a.cu", "")],
            "init",
            &[r#"conda_packages = ["libcublas-dev"]"#, "zlib1g-dev", "\nmake(", r#"sm = ["80"]"#],
        ),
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
        let all = ws.build(args).stderr + &ws.read("BUILD") + &ws.read("hbuild.toml");
        phrases.iter().for_each(|phrase| assert!(all.contains(phrase), "{phrase}\n{all}"));
        assert!(ws.build("query").stdout.contains("//:tools\n"));
    }
}

#[test]
fn init_writes_nothing_over_a_file_or_for_what_it_does_not_know() {
    let ws = project(&[("notes.txt", ""), ("lib/CMakeLists.txt", "project(x HIP)")]);
    ws.run("init").exits(2, &["has no CMakeLists.txt", "/lib has one"]);
    ws.run("init nowhere").exits(2, &["there is no folder nowhere"]);
    ws.run("init lib --gfx gfx90z").exits(2, &["gfx90z"]);
    ws.run("init lib --dry-run").exits(2, &["no dry run"]);
    assert_eq!(ws.shell("find . -type f | sort"), "./lib/CMakeLists.txt\n./notes.txt");

    ws.write("hbuild.toml", "# mine");
    ws.run("init lib").exits(0, &["`hbuild :x --gfx gfx90a`"]);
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
