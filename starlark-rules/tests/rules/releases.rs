//! What `release` refuses before anything is built, and what it calls its packages.

use hbuild_core::Op;

use crate::workspace::{Workspace, assert_refused};

fn build(format: &str, attributes: &str) -> String {
    let version = if attributes.contains("version =") { "" } else { "version = '1.0'," };
    format!(
        "genrule(name = 'My_tool', cmd = '')\n\
         release(name = 'p', src = ':My_tool', format = '{format}', {version}\n{attributes})"
    )
}

fn file_names(format: &str, attributes: &str) -> Vec<String> {
    let analysis = Workspace::new(&[("BUILD", &build(format, attributes))]).analyze("//:p");
    let parts = analysis.graph.needed_by([analysis.targets[0].1]);
    let name = |node| match analysis.graph.op(node) {
        Op::Task(task, _) if task.kind() == "package" => Some(task.subject()),
        _ => None,
    };
    parts.into_iter().filter_map(name).collect()
}

#[test]
fn packages_are_named_as_their_formats_have_it() {
    let stripped = "version = '2:1.0', strip = True, toolchain = ':My_tool'";
    assert_eq!(file_names("tar.zst", ""), ["My_tool-1.0-x86_64.tar.zst"]);
    assert_eq!(file_names("oci", "package_name = 'x'"), ["x-1.0-x86_64.oci"]);
    assert_eq!(
        file_names("deb", stripped),
        ["my-tool_1.0_amd64.deb", "my-tool-dbgsym_1.0_amd64.deb"]
    );
    assert_eq!(
        file_names("rpm", stripped),
        ["My_tool-1.0-1.x86_64.rpm", "My_tool-debuginfo-1.0-1.x86_64.rpm"]
    );
    assert_eq!(
        file_names("pkg.tar.zst", stripped),
        ["My_tool-2:1.0-1-x86_64.pkg.tar.zst", "My_tool-debug-2:1.0-1-x86_64.pkg.tar.zst"]
    );
}

#[test]
fn mistakes_are_shown_at_their_attribute() {
    for (format, attribute, phrase) in [
        ("deb", "version = 'v1'", "no version for a Debian package"),
        ("deb", "version = '1.0-'", "[EPOCH:]VERSION"),
        ("deb", "package_name = 'Tool'", "small letter"),
        ("deb", "depends = ['libc6>=2.36']", "libc6 (>= 2.36)"),
        ("deb", "depends = ['a, b']", "one in each item"),
        ("deb", "provides = ['a (>= 1)']", "takes only ="),
        ("deb", "conflicts = ['a | b']", "Only `depends`"),
        ("deb", "maintainer = 'me\\nEssential: yes'", "line break"),
        ("deb", "description = 'a\\rEssential: yes'", "line break"),
        ("deb", "depends = ['a\\n']", "line break"),
        ("deb", "base = ':My_tool'", "only an image"),
        ("rpm", "version = '1.0-1-2'", "no version for an RPM package"),
        ("rpm", "depends = ['glibc>=2.28']", "between spaces"),
        ("rpm", "depends = ['(a or)']", "one in each item"),
        ("rpm", "provides = ['a >= 1']", "takes only ="),
        ("rpm", "conflicts = ['(a or b)']", "Only `depends`"),
        ("rpm", "external_libraries = ['lib[']", "is no pattern"),
        ("pkg.tar.zst", "version = '1.0-rc1'", "RELEASE like 1"),
        ("pkg.tar.zst", "depends = ['glibc (>= 2.36)']", "glibc>=2.36"),
        ("pkg.tar.zst", "license = 'MIT\\nreplaces = glibc'", "line break"),
        ("tar.zst", "version = '../1'", "no version"),
        ("tar.zst", "package_name = 'a' * 101", "longer than 100 bytes"),
        ("tar.zst", "url = 'example.org'", "no URL"),
        ("tar.zst", "prefix = 'usr'", "absolute"),
        ("tar.zst", "gpus = 'gfx90a'", "list of strings"),
        ("tar.zst", "gpus = ['90']", "sm_80"),
        ("tar.zst", "gpu_exempt = ['[']", "no pattern"),
        ("tar.zst", "strip = True", "binutils"),
        ("oci", "env = {'A=B': ''}", "variable's name"),
    ] {
        assert_refused(&build(format, attribute), &["BUILD:3:1", phrase]);
    }
    assert_refused(&build("pkg.tar.zstd", ""), &["did you mean `pkg.tar.zst`"]);
}
