//! `pacman_packages`, over repositories that the real `repo-add` and GnuPG made.

use super::with_makepkg;
use crate::harness::{Server, Workspace};

/// Shell functions. `key NAME` makes a key, `pack NAME VERSION [LINE...]` makes a package of the
/// folder `/tmp/NAME`, and `publish REPOSITORY SIGNER NAME...` signs packages and adds them.
pub const PUBLISHING: &str = r#"
gpg() { command gpg --quiet --batch --yes --passphrase '' --pinentry-mode loopback "$@"; }
key() { gpg --quick-generate-key "$1" ed25519 sign never; }
fingerprint() { gpg --with-colons --list-keys "=$1" | awk -F: '$1 == "fpr" { print $10; exit }'; }
pack() (
    mkdir -p /tmp/$1; cd /tmp/$1; file=/tmp/$1-$2-any.pkg.tar.zst
    printf '%s\n' "pkgname = $1" "pkgver = $2" 'arch = any' > .PKGINFO; shift 2; printf '%s\n' "$@" >> .PKGINFO
    bsdtar -cf - .PKGINFO $(ls) | zstd -q -1 > $file
)
publish() {
    repository=$1 signer=$2 folder=$OUT/$1/os/$(uname -m); shift 2; mkdir -p $folder
    for name; do
        file=$(basename /tmp/$name-[0-9]*.zst); mv /tmp/$file $folder
        [ $signer = - ] || gpg --local-user "=$signer" --detach-sign $folder/$file
        repo-add -q $folder/$repository.db.tar.gz $folder/$file
    done
}
key owner; gpg --armor --export =owner > $OUT/owner.asc
"#;

/// `owner` signs a keyring in Arch's form, by which only `packager` may sign.
const REPOSITORIES: &str = r#"
for name in main1 main2 main3 packager newcomer former stranger; do key $name; done
for main in main1 main2 main3; do
    for name in packager former newcomer; do
        [ $main$name = main3newcomer ] || gpg --local-user =$main --quick-sign-key $(fingerprint $name)
    done
done
keys=/tmp/archlinux-keyring/usr/share/pacman/keyrings; mkdir -p $keys
gpg --armor --export =main1 =main2 =main3 =packager =newcomer =former > $keys/archlinux.gpg
for main in main1 main2 main3; do echo $(fingerprint $main):4:; done > $keys/archlinux-trusted
fingerprint former > $keys/archlinux-revoked

cp -a "$1" /tmp/shell
for name in shell tool data; do mkdir -p /tmp/$name/usr/share; echo $name > /tmp/$name/usr/share/$name; done
pack shell 1.37-1 'provides = sh'
pack tool 2:1.0-1 'depend = sh' 'depend = data>=1.10' 'depend = docs'
pack data 1.10-3
pack rival 1-1 'conflict = data'
pack needy 1-1 'depend = data>=2'
for name in archlinux-keyring docs by-newcomer by-former by-stranger by-nobody swapped; do pack $name 1-1; done
publish core owner archlinux-keyring shell
publish extra packager tool data docs rival needy swapped
for name in newcomer former stranger; do publish extra $name by-$name; done
publish extra - by-nobody
cd $OUT/extra/os/*; cp docs*.sig swapped*.sig
"#;

/// A workspace with a mirror of those repositories, and the workspace that holds its files.
fn with_mirror() -> (Workspace, Workspace, Server) {
    let (maker, ws) = (with_makepkg(), Workspace::new());
    maker.shell(&format!("cp -a '{}' shell", ws.path("tools/root").display()));
    maker.declare(&format!(
        "genrule(name = 'repo', toolchain = ':tools', srcs = ['shell'], cmd = {:?})",
        [PUBLISHING, REPOSITORIES].concat()
    ));
    maker.build(":repo");
    let server = Server::start(maker.path("hbuild-out/repo"));
    let mirrors = format!("[mirrors]\narch = '{0}'\narch-archive = '{0}/archive'", server.url());
    ws.write("hbuild.toml", mirrors);
    ws.write("owner.asc", maker.output("repo/owner.asc"));
    (ws, maker, server)
}

fn declare(ws: &Workspace, packages: &str) {
    let rules = format!(
        "pacman_packages(name = 'arch', packages = {packages}, exclude = ['docs'], keyring = 'owner.asc')
toolchain(name = 'system', layers = [':arch'])
genrule(name = 'x', toolchain = ':system', cmd = 'ls -A / /usr/share > $OUT/x')"
    );
    ws.write("BUILD", rules);
}

#[test]
fn packages_resolve_pin_and_become_a_toolchain() {
    let (ws, maker, _server) = with_mirror();
    for (packages, phrases) in [
        ("['tol']", ["no repository has `tol`", "did you mean `tool`?"]),
        ("['needy']", ["`data>=2`, which needy 1-1 needs", "there is only data 1.10-3"]),
        ("['tool', 'rival']", ["rival 1-1", "data 1.10-3 conflict"]),
    ] {
        declare(&ws, packages);
        ws.run("lock").exits(2, &phrases);
    }
    declare(&ws, "['tool']");
    ws.run(":x").exits(2, &["hbuild lock"]);
    assert!(ws.build("lock").stdout.contains("pinned 3 packages"));
    assert!(!ws.read("hbuild.lock").contains("127.0.0.1"));
    ws.build(":x --offline");
    let listing = ws.output("x/x");
    assert!(
        listing.ends_with("/usr/share:\ndata\nshell\ntool\n") && !listing.contains(".PKGINFO"),
        "{listing}"
    );

    // The mirror moves on, and the archive keeps the pinned files.
    maker.shell("cd hbuild-out/repo; mkdir -p archive/packages/t/tool; mv extra/os/*/tool* archive/packages/t/tool");
    let ws = ws.with_empty_store();
    ws.build(":x");
    maker.shell("for f in hbuild-out/repo/extra/os/*/data*; do echo >> $f; done");
    ws.with_empty_store().run(":x").exits(3, &["does not match its sha256"]);
}

#[test]
fn only_packages_that_a_packager_has_signed_are_pinned() {
    let (ws, _maker, _server) = with_mirror();
    for (package, phrase) in [
        ("by-newcomer", "which 2 of Arch's main keys certify"),
        ("by-former", "which Arch has revoked"),
        ("by-stranger", "signed by no key in the keyring"),
        ("by-nobody", "has no signature"),
        ("swapped", "does not match the content"),
    ] {
        declare(&ws, &format!("['tool', '{package}']"));
        ws.run("lock").exits(3, &[package, phrase]);
        assert!(!ws.path("hbuild.lock").exists());
    }
    declare(&ws, "['by-nobody'], unsigned = ['extra']");
    ws.build("lock");

    // Without `keyring`, the repository's own keyring counts only if Arch's real keys have signed it.
    ws.write("BUILD", "pacman_packages(name = 'arch', packages = ['data'])");
    ws.run("lock").exits(3, &["archlinux-keyring 1-1", "signed by no key in the keyring"]);
}
