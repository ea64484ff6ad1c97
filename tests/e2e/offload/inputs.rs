//! Inputs that dependency lists miss. Each test changes one, and sees the program change.

use super::{compiles, scripted};
use crate::harness::Workspace;

/// Sources are compiled where they are, and also from a copy that the build can change.
const PLACES: [&str; 2] = ["", "cp -r $S copy; S=$PWD/copy"];

/// Builds `main.c` with `flags` in both places, and expects its output before and after `edit`.
#[track_caller]
fn notices(
    flags: &str,
    files: &[(&str, &str)],
    edit: impl Fn(&Workspace),
    [before, after]: [&str; 2],
) {
    for place in PLACES {
        let workspace = scripted(
            "5.7",
            &format!(
                "ls $S; {place}\ngcc -c $S/main.c {flags}; gcc main.o {flags} -o main; ./main > said"
            ),
        );
        let (main, others) = files.split_first().unwrap();
        workspace.write("src/main.c", format!("#include <stdio.h>\n#include \"token.h\"\n{}\nint main() {{ {}; return !token[0]; }}\n", main.0, main.1));
        others.iter().for_each(|(file, content)| workspace.write(format!("src/{file}"), content));
        workspace.build("//:x");
        assert_eq!(workspace.output("x/said"), before);

        workspace.write("src/unrelated.h", "");
        let unrelated = workspace.build("//:x");
        assert_eq!(
            (unrelated.ran("genrule"), compiles(&unrelated), unrelated.ran("link")),
            (1, 0, 0)
        );

        edit(&workspace);
        workspace.build("//:x");
        assert_eq!(workspace.output("x/said"), after, "{place}");
    }
}

#[test]
fn a_header_that_is_only_tested_for() {
    let main = (
        "#if __has_include(\"maybe.h\")\n#define WORD \"yes\"\n#else\n#define WORD \"no\"\n#endif",
        "printf(WORD)",
    );
    notices("", &[main], |workspace| workspace.write("src/maybe.h", ""), ["no", "yes"]);
}

#[test]
fn a_header_that_shadows_the_toolchains() {
    let main = ("#include <sysexits.h>", "printf(\"%d\", EX_USAGE)");
    let shadow = |workspace: &Workspace| {
        workspace.write("src/new/folder/sysexits.h", "#define EX_USAGE 1\n")
    };
    notices("-I$S/new/folder", &[main], shadow, ["64", "1"]);
}

#[test]
fn a_file_that_the_assembler_embeds() {
    let main = (
        r#"__asm__(".section .rodata\nblob: .incbin \"blob\"\n.byte 0\n.text"); extern char blob[];"#,
        "fputs(blob, stdout)",
    );
    notices(
        "-Wa,-I$S",
        &[main, ("blob", "old")],
        |workspace| workspace.write("src/blob", "new"),
        ["old", "new"],
    );
}

#[test]
fn a_library_that_shadows_the_toolchains() {
    let main = ("extern char mark __attribute__((weak));", "printf(&mark ? \"ours\" : \"stock\")");
    let shadow = |workspace: &Workspace| workspace.write("src/libm.so", "mark = main;\n");
    notices("-L$S -lm", &[main], shadow, ["stock", "ours"]);
}

#[test]
fn a_symlink_that_is_turned() {
    let files = [
        (
            "#if __has_include(\"link/../word.h\")\n#include \"link/../word.h\"\n#else\n#define WORD \"none\"\n#endif",
            "printf(WORD)",
        ),
        ("a/b/empty", ""),
        ("a/word.h", "#define WORD \"a\"\n"),
    ];
    notices("", &files, |workspace| workspace.symlink("src/link", "a/b"), ["none", "a"]);
}

#[test]
fn a_response_file() {
    let edit = |workspace: &Workspace| workspace.write("src/flags", "-DWORD='\"new word\"'\r\n");
    notices(
        "@$S/flags",
        &[("", "printf(WORD)"), ("flags", "-DWORD='\"old\"'")],
        edit,
        ["old", "new word"],
    );
}

/// The first result was recorded with a list of paths that the second source does not cover.
#[test]
fn an_older_list_of_paths_proves_nothing() {
    let workspace = scripted("5.7", "gcc -E -P $S/a.c -o said");
    let asks = "#include \"token.h\"\n#if __has_include(\"maybe.h\")\nfound\n#endif\n";
    for (source, header, found) in
        [(asks, false, false), ("#include \"token.h\"\n", false, false), (asks, true, true)]
    {
        workspace.write("src/a.c", source);
        if header {
            workspace.write("src/maybe.h", "");
        }
        workspace.build("//:x");
        assert_eq!(workspace.output("x/said").contains("found"), found);
    }
}

#[test]
fn a_header_that_one_gpu_target_alone_includes() {
    let workspace =
        scripted("7.2", "hipcc --offload-arch=gfx90a --offload-arch=gfx1030 -fgpu-rdc -c $S/a.hip");
    workspace.write(
        "src/a.hip",
        "#include \"token.h\"\n#ifdef __gfx1030__\n#include \"only.h\"\n#endif\n",
    );
    workspace.write("src/only.h", "__attribute__((device)) int f() { return 1; }\n");
    let before = workspace.build("//:x");
    workspace.write("src/only.h", "__attribute__((device)) int f() { return 2; }\n");
    let after = workspace.build("//:x");
    assert_eq!((compiles(&after), after.count("device-compile", Some("gfx1030"), "ran")), (1, 1));
    assert_ne!(after.digest("//:x"), before.digest("//:x"));
}

#[test]
fn a_file_reached_by_a_way_that_the_call_itself_made() {
    for way in ["ln -s $S /tmp/way; cat /tmp/way/word", "mkdir /tmp/way; cat /tmp/way/../..$S/word"]
    {
        let workspace =
            scripted("5.7", &format!("gcc -wrapper \"/bin/sh,-c,{way}\" -E $S/token.h > said"));
        for word in ["old", "new"] {
            workspace.write("src/word", word);
            workspace.build("//:x");
            assert_eq!(workspace.output("x/said"), word);
        }
    }
}
