//! What an action installs keeps its mode, all the way into a package.

use crate::harness::{User, Workspace};

/// Each mode, with the path that gets it. Inner paths come first.
const MODES: [(&str, &str); 10] = [
    ("600", "etc/private/key"),
    ("700", "etc/private"),
    ("444", "share/frozen/text"),
    ("555", "share/frozen"),
    ("2755", "bin/set-group"),
    ("4111", "bin/set-user"),
    ("755", "bin/plain"),
    ("1777", "var/spool"),
    ("2775", "var/shared"),
    ("0", "var/closed"),
];

/// Declares `//:g`, which installs [`MODES`].
pub fn declare_installer(ws: &Workspace) {
    let chmods = MODES.map(|(mode, path)| format!("chmod {mode} {path}")).join("; ");
    let files = "etc/private/key share/frozen/text bin/set-group bin/set-user bin/plain";
    let folders = "etc/private share/frozen bin var/spool var/shared var/closed";
    ws.genrule(
        "g",
        &[],
        &format!("cd $OUT; mkdir -p {folders}; touch {files}; {chmods}; chmod 700 ."),
    );
}

/// The lines `MODE PATH` of the tar archive that `command` prints.
fn listing(ws: &Workspace, command: &str) -> Vec<String> {
    let python = "import sys, tarfile
for member in tarfile.open(fileobj=sys.stdin.buffer, mode='r|*'):
    print('%o' % member.mode, member.name.removeprefix('./'))";
    ws.shell(&format!("{command} | python3 -c \"{python}\"")).lines().map(str::to_owned).collect()
}

/// That of the `tar.zst` or pacman package of `target`.
fn zstd_listing(ws: &Workspace, target: &str) -> Vec<String> {
    let package = ws.shell(&format!("ls hbuild-out/{target}/*.zst | grep -v debug"));
    let plain = zstd::decode_all(fs_err::File::open(ws.path(package)).unwrap()).unwrap();
    ws.write("../plain.tar", plain);
    listing(ws, "cat ../plain.tar")
}

#[track_caller]
fn assert_modes(listing: &[String], prefix: &str) {
    for (mode, path) in MODES {
        assert!(listing.contains(&format!("{mode} {prefix}{path}")), "{mode} {path}: {listing:#?}");
    }
}

/// Checks the modes of `//:g`, which must be built, by packing it here.
pub fn assert_packed_modes(ws: &Workspace, build: impl FnOnce(&str)) {
    ws.declare("release(name = 'packed', src = ':g', version = '1')");
    build(":packed");
    assert_modes(&zstd_listing(ws, "packed"), "");
}

#[test]
fn every_format_keeps_modes_and_verifies() {
    let ws = Workspace::new().run_by(User::Ordinary);
    declare_installer(&ws);
    // There is nothing to strip, so these are only looked for.
    for tool in ["objcopy", "readelf"] {
        ws.write(format!("binutils/usr/local/bin/{tool}"), "");
        ws.chmod(format!("binutils/usr/local/bin/{tool}"), 0o755);
    }
    ws.declare(
        "toolchain(name = 'stripper', layers = ['//tools:sh', 'binutils'])
about = dict(src = ':g', version = '1', maintainer = 'A <a@example.org>')
release(name = 'tar', prefix = '/usr', **about)
release(name = 'stripped', strip = True, toolchain = ':stripper', **about)
release(name = 'arch', format = 'pkg.tar.zst', **about)
release(name = 'deb', format = 'deb', **about)
release(name = 'oci', format = 'oci', **about)
release(name = 'part', src = ':g/etc/private', prefix = '/srv/keys', version = '1')",
    );
    ws.build(":tar :stripped :arch :deb :oci :part");
    let tar = zstd_listing(&ws, "tar");
    assert_modes(&tar, "usr/");
    assert_eq!(tar[0], "755 usr", "the mode of $OUT is not the prefix's");
    assert_modes(&zstd_listing(&ws, "stripped"), "");
    assert_modes(&zstd_listing(&ws, "arch"), "");
    let mtree = ws.shell("tar -xOf ../plain.tar .MTREE | gzip -d");
    assert!(mtree.contains("./etc/private/key time=946684800.0 mode=600 "), "{mtree}");
    assert_modes(&listing(&ws, "dpkg-deb --fsys-tarfile hbuild-out/deb/*.deb"), "");
    let layer =
        "for f in hbuild-out/oci/*.oci/blobs/sha256/*; do gzip -dc $f 2>/dev/null || :; done";
    assert_modes(&listing(&ws, layer), "");
    assert_eq!(zstd_listing(&ws, "part"), ["755 srv", "700 srv/keys", "600 srv/keys/key"]);
    ws.build("verify hbuild-out/tar/g-1-x86_64.tar.zst");
}

#[test]
fn an_image_keeps_the_modes_of_its_bases_folders() {
    let ws = Workspace::new();
    declare_installer(&ws);
    ws.genrule("top", &[], "cd $OUT; mkdir -p var/spool etc/private; chmod 750 etc/private");
    ws.declare("release(name = 'oci', format = 'oci', src = ':top', base = ':g', version = '1')");
    ws.build(":oci");
    let blobs =
        ws.shell("for f in hbuild-out/oci/*.oci/blobs/sha256/*; do ! gzip -t $f || echo $f; done");
    let layers = blobs.lines().map(|blob| listing(&ws, &format!("cat {blob}")));
    let upper = layers.min_by_key(Vec::len).unwrap();
    assert_eq!(upper, ["755 etc", "750 etc/private", "755 var", "1777 var/spool"]);
}

#[test]
fn later_actions_see_modes_and_outputs_are_never_set_id() {
    let ws = Workspace::new().run_by(User::Ordinary);
    declare_installer(&ws);
    let stat =
        "stat -c %a etc/private etc/private/key share/frozen bin/set-group var/spool | xargs";
    ws.genrule("seen", &[":g"], &format!("cd $SRCS; {stat} >$OUT/modes"));
    ws.build(":g :seen");
    assert_eq!(ws.output("seen/modes"), "700 600 555 2755 1777\n");
    assert_eq!(ws.shell(&format!("cd hbuild-out/g; {stat}")), "700 600 755 755 1777");
}

#[test]
fn building_twice_names_a_mode_that_differs() {
    let ws = Workspace::new();
    // The second build has half the jobs.
    ws.genrule("x", &[], "touch $OUT/file; chmod 60$HBUILD_JOBS $OUT/file");
    let run = ws.run("verify :x -j 2 --no-offload").exits(1, &[]);
    assert!(run.stdout.contains("file: mode 602, then 601"), "{}", run.stdout);
}

#[test]
fn no_mode_of_the_host_reaches_an_output() {
    let build = |prepare: &str, umask: &str| {
        let ws = Workspace::new();
        ws.write("in/text", "");
        ws.genrule("x", &["in"], "cp -a $SRCS $OUT/in; mkdir $OUT/new; touch $OUT/new/file");
        ws.shell(&format!("mkdir ../store; {prepare}"));
        let wrapper = ["sh", "-c", &format!("umask {umask}; exec \"$@\""), "sh"];
        ws.start_under(&wrapper, ":x", |command| command)
            .finish()
            .succeeds()
            .digest("//:x")
            .to_owned()
    };
    // Each entry is a tag, permissions and an id: for the owner, the group and all others.
    let open_acl = r#"python3 -c "import os, struct
entries = b''.join(struct.pack('<HHi', tag, 7, -1) for tag in (1, 4, 32))
os.setxattr('../store', 'system.posix_acl_default', struct.pack('<I', 2) + entries)""#;
    let usual = build(":", "022");
    assert_eq!(build("chmod -R go= in", "077"), usual);
    assert_eq!(build("chmod -R g+w in; chmod g+s ../store", "002"), usual);
    assert_eq!(build(open_acl, "022"), usual);
}
