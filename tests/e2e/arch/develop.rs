//! The build folder of a PKGBUILD.

use super::{edit, recipe, with_makepkg};
use crate::develop::Shell;
use crate::offload::compiles;

#[test]
fn a_recipe_is_entered_where_it_would_start_its_build_tool() {
    let ws = with_makepkg();
    let body = r#"source=(https://h.invalid/app-1.0.tar.gz local.c) sha256sums=(SKIP SKIP)
        prepare() { echo preparing; cp local.c unused.c; }
        build() { export CFLAGS="$CFLAGS -DRECIPES=1"; cd app-1.0; make -C code NAME='a b'; }
        package() { install -D app-1.0/code/app "$pkgdir/usr/bin/app"; }"#;
    recipe(&ws, "app", body, "replace_sources = {'app-1.0.tar.gz': 'checkout'}");
    let makefile = "app: app.o local.o\n\t$(CC) -o $@ $^\n\t@echo $(NAME)\nVPATH = ../..\n";
    ws.write("app/checkout/code/Makefile", makefile);
    ws.write("app/checkout/README", "");
    let main =
        format!("int local(void); int main() {{ return RECIPES + local(); }} // {}\n", ws.token);
    ws.write("app/checkout/code/app.c", main);
    ws.write("app/local.c", format!("int local(void) {{ return 10; }} // {}\n", ws.token));
    ws.build("lock");

    let mut shell = Shell::open(&ws, "//app");
    let mut work = || shell.says("make -s; ./app; echo $? $PWD");
    assert_eq!(work(), "a b\n11 /build/app/src/app-1.0/code\n");
    edit(&ws, "app/checkout/code/app.c", "RECIPES", "2 * RECIPES");
    edit(&ws, "app/local.c", "return 10", "return 20");
    assert_eq!(work(), "a b\n22 /build/app/src/app-1.0/code\n");
    edit(&ws, "app/checkout/code/app.c", "int local", "#warning look\nint local");
    let place = format!("{}:1:2: warning", ws.path("app/checkout/code/app.c").display());
    assert!(work().contains(&place));
    shell.leave().exits(0, &["preparing", "Stopped where the recipe runs: make -C code"]);
    assert_eq!(compiles(&ws.build("//app").exits(0, &[&place])), 0);

    assert!(!ws.develop("//app", "test -e app").succeeds().stderr.contains("preparing"));
    edit(&ws, "app/PKGBUILD", "RECIPES=1", "RECIPES=2");
    ws.develop("//app", "test ! -e app").exits(0, &["preparing"]);
}
