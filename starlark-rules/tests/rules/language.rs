//! What build files and users' own rules can do.

use hbuild_core::Op;
use hbuild_starlark_rules::Label;

use crate::workspace::{Workspace, assert_holds, assert_refused};

const NAMES: &str = r#"
NamesInfo = provider(fields = ["names"])

def _names(ctx: Context) -> list:
    names = [ctx.name] + [name for dep in ctx.attr.deps if NamesInfo in dep for name in dep[NamesInfo].names]
    if ctx.attr.meddle:
        ctx.attr.deps[0][NamesInfo].names.append("extra")
    print(names)
    return [DefaultInfo(output = ctx.actions.merge([("names", ctx.actions.write(" ".join(names)))])), NamesInfo(names = names)]

names = rule(implementation = _names, attrs = {"deps": attr.label_list(), "meddle": attr.bool()})
"#;

#[test]
fn providers_flow_through_dependencies_and_are_frozen() {
    let build = "load('//lib:names.star', 'names')\nnames(name = 'a')\nnames(name = 'b', deps = [':a', 'BUILD'])\n\
                 names(name = 'c', deps = [':a'], meddle = True)";
    let workspace = Workspace::new(&[("lib/names.star", NAMES), ("BUILD", build)]);
    assert_eq!(workspace.analyze("//:b").messages, [r#"["a"]"#, r#"["b", "a"]"#]);
    assert_holds(&workspace.error("//:c"), &["lib/names.star:7:", "Immutable"]);
}

#[test]
fn only_what_is_needed_is_analysed() {
    let build = "genrule(name = 'x', cmd = '')\ngenrule(name = 'y', cmd = '', srcs = ['//broken:z', 'missing'])";
    assert_eq!(Workspace::new(&[("BUILD", build), ("broken/BUILD", "(")]).labels("//:x"), ["//:x"]);
}

#[test]
fn globs_are_sorted_and_stop_at_packages() {
    let build = "print(glob(['**/*.c'], exclude = ['skip/**']))\nprint(glob(['*.c', 'd/*', 'b.c', 'none/*']))";
    let files = [
        "b.c",
        "a b.c",
        "d/e/f.c",
        "d/g.h",
        "skip/x.c",
        "sub/BUILD",
        "sub/x.c",
        "hbuild-out/x.c",
        ".git/x.c",
    ]
    .map(|path| (path, ""));
    let workspace = Workspace::new(&files);
    workspace.write("BUILD", build);
    std::os::unix::fs::symlink(".", workspace.root().join("loop")).unwrap();
    assert_eq!(
        workspace.analyze("//:all").messages,
        [r#"["a b.c", "b.c", "d/e/f.c"]"#, r#"["a b.c", "b.c", "d/g.h"]"#]
    );
    assert_refused("glob(['../*'])", &["BUILD:1:1", "not a glob pattern"]);
}

#[test]
fn options_reach_build_files_and_unread_ones_are_reported() {
    let build = "print(options.gfx, options.sm, options.architecture, options.get('MODE'), options.get('LEVEL', 'low'))";
    let mut workspace = Workspace::new(&[("BUILD", build)]);
    workspace.options.defines =
        [("MODE".into(), "fast".into()), ("LEVL".into(), "9".into())].into();
    let expected = [
        r#"["gfx90a"] [] x86_64 fast low"#,
        "warning: no recipe read `-D LEVL`; did you mean `LEVEL`?",
    ];
    assert_eq!(workspace.analyze("//...").messages, expected);
}

#[test]
fn line_ends_marks_and_scripts_do_not_matter() {
    let build = "genrule(\n    name = 'ядро 核',\n    cmd = '''one\ntwo''',\n)\n";
    let commands = [
        build.to_owned(),
        format!("\u{feff}{}", build.replace('\n', "\r\n")),
        build.replace('\n', "\r"),
    ]
    .map(|build| {
        Workspace::new(&[("my pkg/BUILD", &build)]).runs("//my pkg:ядро 核").remove(0).args
    });
    assert_holds(&commands[0][2], &["one\ntwo"]);
    assert!(commands.iter().all(|args| *args == commands[0]));
}

#[test]
fn an_override_replaces_a_fetch_and_nothing_else() {
    let build = format!(
        "fetch(name = 'src', urls = ['https://example.org/a.tar'], sha256 = '{}')\ngenrule(name = 'x', cmd = '')",
        "0".repeat(64)
    );
    let mut workspace = Workspace::new(&[("BUILD", &build)]);
    let checkout = Workspace::new(&[]);
    let only =
        |label: &str| [(Label::parse(label, "").unwrap(), checkout.root().to_owned())].into();
    workspace.options.overrides = only("//:src");
    let analysis = workspace.analyze("//:src");
    assert!(
        matches!(analysis.graph.op(analysis.targets[0].1), Op::Source(source) if source.root == checkout.root())
    );
    workspace.options.overrides = only("//:x");
    assert_holds(&workspace.error("//:x"), &["cannot override `//:x`", "`genrule`"]);
    workspace.options.overrides = only("//:scr");
    assert_holds(&workspace.error("//:x"), &["did you mean `//:src`?"]);
}
