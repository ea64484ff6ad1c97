//! `pacman_packages`, over a repository that the real `repo-add` made.

use super::with_makepkg;
use crate::harness::{Server, Workspace};

#[test]
fn packages_resolve_pin_and_become_a_toolchain() {
    let (maker, ws) = (with_makepkg(), Workspace::new());
    maker.shell(&format!("cp -a '{}' shell", ws.path("tools/root").display()));
    for (name, version, more) in [
        ("shell", "1.37-1", "provides = ['sh']"),
        ("tool", "2:1.0-1", "depends = ['sh', 'data>=1.10', 'docs']"),
        ("data", "1.10-3", ""),
        ("docs", "1-1", ""),
        ("rival", "1-1", "conflicts = ['data']"),
        ("needy", "1-1", "depends = ['data>=2']"),
    ] {
        maker.write(format!("{name}/usr/share/{name}"), name);
        maker.declare(&format!(
            "release(name = '{name}-pkg', src = '{name}', version = '{version}', format = 'pkg.tar.zst', {more})"
        ));
    }
    maker.declare(
        r#"genrule(name = "repo", toolchain = ":tools", srcs = [":%s-pkg" % n for n in "shell tool data docs rival needy".split()],
            cmd = """cd $OUT; mkdir core extra; for s in $SRCS; do cp $s/*.zst extra; done; mv extra/shell* core
                for r in core extra; do repo-add -q $r/$r.db.tar.gz $r/*.zst; done""")"#,
    );
    maker.build(":repo");
    let server = Server::start(maker.path("hbuild-out/repo"));
    ws.write("hbuild.toml", format!("mirrors.arch = '{}'", server.url()));
    let declare = |packages: &str| {
        let rules = format!(
            "pacman_packages(name = 'arch', packages = {packages}, exclude = ['docs'], server = 'mirror://arch/$repo')
toolchain(name = 'system', layers = [':arch'])
genrule(name = 'x', toolchain = ':system', cmd = 'ls -A / /usr/share > $OUT/x')"
        );
        ws.write("BUILD", rules);
    };
    for (packages, phrases) in [
        ("['tol']", ["no repository has `tol`", "did you mean `tool`?"]),
        ("['needy']", ["`data>=2`, which needy 1-1 needs", "there is only data 1.10-3"]),
        ("['tool', 'rival']", ["rival 1-1", "data 1.10-3 conflict"]),
    ] {
        declare(packages);
        ws.run("lock").exits(2, &phrases);
    }
    declare("['tool']");
    ws.run(":x").exits(2, &["hbuild lock"]);
    assert!(ws.build("lock").stdout.contains("pinned 3 packages"));
    assert!(!ws.read("hbuild.lock").contains("127.0.0.1"));
    ws.build(":x");
    let listing = ws.output("x/x");
    assert!(
        listing.ends_with("/usr/share:\ndata\nshell\ntool\n") && !listing.contains(".PKGINFO"),
        "{listing}"
    );

    maker.shell("for f in hbuild-out/repo/extra/data*; do echo >> $f; done");
    ws.with_empty_store().run(":x").exits(3, &["does not match its sha256"]);
}
