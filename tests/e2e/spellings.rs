//! Files give the same result however an editor saved them, and wherever they lie.

use std::path::Path;

use crate::harness::Workspace;

const STAR: &str = "def step(name, srcs, cmd):\n    genrule(\n        name = name,\n        \
    toolchain = \"//tools:sh\",\n        srcs = srcs,\n        cmd = cmd,\n    )\n";
/// A string of several lines and a continued line are where a carriage return would show.
const BUILD: &str = r#"# Grüße
load("//:rules.star", "step")
patch(name = "patched", src = "lib", patches = ["fix.patch"])
word = options.get("word") + \
    ",".join(options.gfx)
step("x", [":patched"], """
cp $SRCS/* $OUT
echo '%s' \\
  > $OUT/word
""" % word)
"#;
const SETTINGS: &str = "gfx = [\n  'gfx90a',\n]\n[defines]\nword = \"\"\"\nä\nb\"\"\"\n";
const PATCH: &str = "--- a/main.c\n+++ b/main.c\n@@ -1,3 +1,3 @@\n first\n \n-second\n+patched\n";

type Spelling = fn(&str) -> String;

const SPELLINGS: [(&str, Spelling); 4] = [
    ("CRLF", |text| text.replace('\n', "\r\n")),
    ("a BOM", |text| format!("\u{feff}{text}")),
    ("no last newline", |text| text.trim_end_matches('\n').to_owned()),
    ("all three", |text| format!("\u{feff}{}", text.trim_end_matches('\n').replace('\n', "\r\n"))),
];
const FILES: [(&str, &str); 4] =
    [("BUILD", BUILD), ("rules.star", STAR), ("hbuild.toml", SETTINGS), ("fix.patch", PATCH)];

fn project() -> Workspace {
    let ws = Workspace::new();
    ws.write("lib/main.c", "first\n\nsecond\n");
    FILES.iter().for_each(|(path, text)| ws.write(path, text));
    ws
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn line_ends_and_a_bom_change_no_key() {
    let ws = project();
    ws.build(":x");
    assert_eq!(
        [ws.output("x/main.c"), ws.output("x/word")],
        ["first\n\npatched\n", "ä\nbgfx90a\n"]
    );
    for (name, spell) in SPELLINGS {
        FILES.iter().for_each(|(path, text)| ws.write(path, spell(text)));
        assert_eq!(ws.build(":x").ran("genrule"), 0, "{name}");
    }
}

#[test]
fn other_encodings_and_line_ends_are_refused_by_name() {
    let ws = project();
    for (path, text) in FILES.into_iter().chain([("hbuild.lock", "version = 1\n")]) {
        ws.write(path, utf16(text));
        ws.run(":x").exits(2, &[path, "UTF-8"]);
        ws.write(path, text);
    }
    ws.write("fix.patch", PATCH.replace('\n', "\r"));
    ws.run(":x").exits(2, &["fix.patch", "carriage returns"]);
}

#[test]
fn a_lock_keeps_its_pins_and_its_spelling() {
    let ws = Workspace::bare().with_shared_store();
    ws.declare("apt_packages(name = 'shell', packages = ['busybox-static'])");
    ws.build("lock");
    let (lock, first) = (ws.read("hbuild.lock"), ws.build(":shell"));
    let lock = SPELLINGS[3].1(&lock);
    ws.write("hbuild.lock", &lock);
    assert_eq!(ws.build(":shell --offline").digest("//:shell"), first.digest("//:shell"));
    ws.run("lock --offline").exits(0, &["up to date"]);
    assert_eq!(ws.read("hbuild.lock"), lock);
}

#[test]
fn the_workspace_the_store_and_a_package_can_have_any_name() {
    let plain = project();
    let expected = plain.build(":x");
    let mut ws = project().with_c_compiler();
    let root = ws.outside("My Projects, v2: größe 中文 (copy) $x");
    std::fs::rename(&ws.root, &root).unwrap();
    (ws.store, ws.root) = (ws.outside("a store, too: é\\ 'x'"), root);
    assert_eq!(ws.build(":x").digest("//:x"), expected.digest("//:x"));

    let package = Path::new("my lib/größe");
    for path in ["BUILD", "fix.patch", "lib/main.c"] {
        ws.write(package.join(path), ws.read(path));
    }
    let build =
        ws.read(package.join("BUILD")) + "step('c', ['é.c'], 'cc -c \"$SRCS\" -o $OUT/a.o')";
    ws.write(package.join("BUILD"), build);
    ws.write(package.join("é.c"), "int a;");
    let run =
        ws.start_under(&[], "", |command| command.arg("//my lib/größe:all")).finish().succeeds();
    assert_eq!(run.digest("//my lib/größe:x"), expected.digest("//:x"));
    assert_eq!(run.ran("host-compile"), 1);
    assert_eq!(ws.output("my lib/größe/x/main.c"), "first\n\npatched\n");
    ws.build("gc --max-size 0");
    assert!(ws.build("fsck").stdout.contains("no damage"));
}
