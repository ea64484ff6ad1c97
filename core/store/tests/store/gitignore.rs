//! A source folder holds the files that git does not ignore.

use std::path::PathBuf;
use std::process::Command;

use hbuild_store::{DigestFunction, Entry, ErrorKind, Ignore, Source, Store};

struct Checkout {
    root: PathBuf,
    store: Store,
    _top: tempfile::TempDir,
}

impl Checkout {
    /// One that `script` fills. It has `put FILE...`, which makes files and their folders.
    fn new(script: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().join("checkout");
        fs_err::create_dir(&root).unwrap();
        let store = Store::open(&top.path().join("store"), DigestFunction::Blake3).unwrap();
        let checkout = Self { root, store, _top: top };
        checkout.shell(script);
        checkout
    }

    fn shell(&self, script: &str) -> String {
        let start = r#"put() { for f; do mkdir -p "$(dirname "$f")"; echo x >"$f"; done; }
            git() { command git -c user.name=A -c user.email=a@example.org "$@"; }"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{start}\n{script}")]).current_dir(&self.root);
        let ended =
            shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap()
    }

    fn source(&self, root: &str, path: &str, ignore: Ignore) -> Source {
        Source { exclude: vec![".git".into()], ignore, ..Source::whole(self.root.join(root), path) }
    }

    /// The files and empty folders of a source, sorted and with spaces between them.
    fn leaves(&self, source: &Source) -> String {
        let Entry::Dir(tree) = crate::trees::import_source(&self.store, source).unwrap() else {
            panic!("no folder")
        };
        let mut leaves = Vec::new();
        let mut visit = |at: &str, entry: &Entry| {
            if !matches!(entry, Entry::Dir(inner) if *inner != self.store.empty_tree()) {
                leaves.push(at.to_owned());
            }
            Ok(())
        };
        self.store.walk(tree, &mut visit).unwrap();
        leaves.sort();
        leaves.join(" ")
    }

    fn kept(&self, path: &str) -> String {
        self.leaves(&self.source("", path, Ignore::AsGit))
    }
}

#[test]
fn a_folder_holds_what_git_lists_whatever_the_format_of_its_index() {
    let files = r"printf '\357\273\277*.o\r\n/build/\n.env\n!keep.o\ndocs/**/*.html\n*.{a,b}\n\\#odd\n[\ncaf\351\nlink/\n' >.gitignore
        put a.c a.o keep.o forced.o .env x.a 'x.{a,b}' '#odd' $(printf 'caf\351') obj/only.o docs/a/b.html docs/b.md
        put build/made build/deep/forced build/deep/made build/deep.x sub/build/kept sub/b.o sub/c.o sub/own .venv/bin/python
        printf '!b.o\nown\n' >sub/.gitignore; echo '*' >.venv/.gitignore; ln -s /usr .venv/lib; ln -s sub link
        git add -f forced.o build/deep/forced";
    for (init, change) in [
        ("", ":"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index; put late.o; git add -f late.o"),
        ("--object-format=sha256", ":"),
    ] {
        let checkout = Checkout::new(&format!("git init -q {init}; {files}; {change}"));
        let listed =
            checkout.shell("git ls-files --cached --others --exclude-standard | LC_ALL=C sort");
        assert!(listed.contains("forced.o") && !listed.contains(".env"), "{listed}");
        assert_eq!(checkout.kept(""), listed.trim().replace('\n', " "), "{init} {change}");
    }
}

#[test]
fn only_the_roots_own_ignore_files_count() {
    let checkout = Checkout::new(
        "git init -q; echo a >.git/info/exclude; echo b >global; git config core.excludesFile $PWD/global
        git config core.fsmonitor 'touch ran'; echo c >.gitignore
        put ws/a ws/b ws/c ws/d ws/e ws/sub/f; printf 'd\\ne\\n' >ws/.gitignore; git -c core.fsmonitor= add -f ws/e
        echo f >ws/sub/patterns; ln -s patterns ws/sub/.gitignore; mkdir ws/empty",
    );
    let kept = checkout.leaves(&checkout.source("ws", "", Ignore::AsGit));
    assert_eq!(kept, ".gitignore a b c e empty sub/.gitignore sub/f sub/patterns");
    assert!(!checkout.root.join("ran").exists());
}

#[test]
fn a_named_folder_is_kept_though_it_is_ignored() {
    let checkout =
        Checkout::new(r"printf 'vendor/\n.env\n' >.gitignore; put vendor/lib/a vendor/.env");
    assert_eq!(checkout.kept(""), ".gitignore");
    assert_eq!(checkout.kept("vendor"), "lib/a");
    let named = crate::trees::import_source(
        &checkout.store,
        &checkout.source("", "vendor/.env", Ignore::AsGit),
    );
    assert!(matches!(named, Ok(Entry::File { .. })));
}

#[test]
fn submodules_and_linked_worktrees_have_their_own_index() {
    let checkout = Checkout::new(
        "git init -q ../lib; (cd ../lib; put shipped.o; git add .; git commit -qm a)
        git init -q main; cd main; git -c protocol.file.allow=always submodule -q add ../../lib
        echo '*.o' >.gitignore; git add .; git commit -qm a; put lib/made.o
        git worktree add -q ../linked; cd ../linked; put own.o made.o; git add -f own.o",
    );
    assert_eq!(checkout.kept("main"), ".gitignore .gitmodules lib/shipped.o");
    assert_eq!(checkout.kept("linked"), ".gitignore .gitmodules lib own.o");
}

#[test]
fn an_unpacked_archive_keeps_all_and_a_checkout_does_not() {
    let checkout = Checkout::new("put configure; echo configure >.gitignore");
    let source = checkout.source("", "", Ignore::AsGitInRepository);
    assert_eq!(checkout.leaves(&source), ".gitignore configure");
    checkout.shell("git init -q");
    assert_eq!(checkout.leaves(&source), ".gitignore");
}

#[test]
fn a_damaged_index_and_a_huge_ignore_file_are_named() {
    for (script, name) in [
        ("git init -q; git add -f a.o; truncate -s 40 .git/index", ".git/index"),
        ("git init -q; : >.git/index", ".git/index"),
        ("truncate -s 1G .gitignore", ".gitignore"),
    ] {
        let checkout = Checkout::new(&format!("put a.o; echo '*.o' >.gitignore; {script}"));
        let error =
            crate::trees::import_source(&checkout.store, &checkout.source("", "", Ignore::AsGit))
                .unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.message.contains(name) && error.hint.is_some(), "{error}");
    }
}
