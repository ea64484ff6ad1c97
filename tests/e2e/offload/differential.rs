//! Generated calls leave the same files, messages and status as under `--no-offload`, whether they
//! run or are hits. Set `HBUILD_TEST_SEED` to try other calls, and `HBUILD_TEST_CALLS` for more.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{on_both_versions, scripted, set_script};

on_both_versions!(generated_calls_match);

/// A part of a call: the shell commands before it, and its own words.
type Part = (&'static str, &'static str);

/// With its own id, a HIP call has the stock compiler's bytes.
const COMPILERS: [Part; 5] = [
    ("", "gcc -x c"),
    ("", "g++ -x c++"),
    ("ln -s $(command -v clang) cc", "./cc -x c"),
    ("", "clang++ -x hip -nogpuinc -nogpulib -cuid=k --offload-arch=gfx90a"),
    ("", "clang++ -x hip -nogpuinc -nogpulib -cuid=k --offload-arch=gfx90a,gfx1030 -fgpu-rdc"),
];
const STAGES: [Part; 5] = [("", "-c"), ("", "-c"), ("", "-S"), ("", "-E"), ("", "-shared -fPIC")];
const SOURCES: [Part; 11] = [
    ("", "$S/a.c"),
    ("cp $S/a.c .", "a.c"),
    ("cp $S/a.c 'a b.c'", "'a b.c'"),
    ("ln -s $S link", "link/a.c"),
    ("cp $S/a.c /dev/shm", "/dev/shm/a.c"),
    ("exec 5<$S/a.c", "/dev/fd/5"),
    ("exec <$S/a.c", "-"),
    (
        "{ cat $S/a.c; echo 'const char *at = __TIMESTAMP__;'; } >t.c; touch -d 2015-01-01 t.c",
        "t.c",
    ),
    ("{ cat $S/a.c; echo '#error on purpose'; } >bad.c", "bad.c"),
    ("{ cat $S/a.c; echo '#warning on purpose'; } >odd.c", "odd.c"),
    ("", "missing.c"),
];
const OUTPUTS: [Part; 9] = [
    ("", ""),
    ("", "-o out"),
    ("mkdir sub", "-o sub/../out"),
    ("echo old >out", "-o out"),
    ("echo old >out; ln out other", "-o out"),
    ("echo old >out; exec 4<out", "-o out"),
    ("ln -s real out", "-o out"),
    ("install -m 600 /dev/null out", "-o out"),
    ("", "-o /dev/shm/out"),
];
const EXTRAS: [Part; 13] = [
    ("", "-O2"),
    ("", "-g"),
    ("", "-MD"),
    ("exec 3>deps", "-MMD -MF /dev/fd/3"),
    ("echo earlier >appended; export DEPENDENCIES_OUTPUT=appended", ""),
    ("umask 027", ""),
    ("mkdir -p env; echo '+ 2' >env/more.h; export CPATH=env", ""),
    (
        "export ELF_PACKAGE_METADATA='{\"name\":\"a\"}' GCC_COLORS=error=33",
        "-fdiagnostics-color=always",
    ),
    ("echo '-DEXTRA=\"+ 3\"' >flags", "@flags"),
    ("cp -p $S/once.h same.h", "-include $S/once.h -include same.h"),
    ("cp $S/once.h new.h; touch -d 2015-01-01 new.h", "-include $S/once.h -include new.h"),
    ("cp $S/once.h first.h; ln first.h second.h", "-include first.h -include second.h"),
    ("export TMPDIR=/dev/shm", ""),
];

const SOURCE: &str = "#include <token.h>
int value(int i) { return token[i]
#if __has_include(<more.h>)
#include <more.h>
#endif
#ifdef EXTRA
EXTRA
#endif
#ifdef TWICE
+ 4
#endif
; }\n";
const ONCE: &str = "#pragma once\n#ifdef SEEN\n#define TWICE\n#endif\n#define SEEN\n";

/// The shell commands of one call. They keep all that can be seen of it in the current folder.
fn call() -> impl Strategy<Value = String> {
    let main =
        [select(&COMPILERS[..]), select(&STAGES[..]), select(&SOURCES[..]), select(&OUTPUTS[..])];
    (main, subsequence(&EXTRAS[..], 0..4)).prop_map(|(main, extras)| {
        let (before, words): (Vec<_>, Vec<_>) = main.into_iter().chain(extras).unzip();
        format!(
            "exec 4</dev/null\n{}\n{} -I$S >stdout 2>stderr && echo 0 >status || echo $? >status
            cat <&4 >opened; find /dev/shm -type f -exec mv {{}} . ';'; find . -type l -name cc -o -name link | xargs rm -f
            sed -i -E 's,/(tmp|dev/shm)/[^ :]*,TEMPORARY,g' stderr; find . -type f -printf '%p %m %n\\n' | sort >/tmp/files; mv /tmp/files .",
            before.join("\n"),
            words.join(" ")
        )
    })
}

fn generated_calls_match(version: &str) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let seed = number("HBUILD_TEST_SEED", 1) * 2 + u64::from(version == "7.2");
    let mut random =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let calls: Vec<_> = (0..number("HBUILD_TEST_CALLS", 40))
        .map(|_| call().new_tree(&mut random).unwrap().current())
        .collect();

    let workspace = scripted(version, "");
    workspace.write("src/a.c", SOURCE);
    workspace.write("src/once.h", ONCE);
    for (number, call) in calls.iter().enumerate() {
        workspace.write(format!("src/calls/{number}"), call);
    }
    let script = "export S; for call in $(ls $S/calls); do mkdir $call; (cd $call; sh -e $S/calls/$call); done";
    let rule = |comment: &str| {
        set_script(&workspace, version, &format!("{script} # {comment}"));
    };
    rule("first");
    workspace.build("//:x --no-offload");
    workspace.shell("cp -a hbuild-out/x ../stock");
    let statuses = workspace.shell("cat ../stock/*/status");
    assert!(statuses.contains('0') && statuses.contains('1'), "{statuses}");

    for (round, status) in [("first", "ran"), ("second", "cached")] {
        rule(round);
        // Without `-k`, it depends on timing which of several steps that fail gives the call's messages.
        let run = workspace.build("//:x -k");
        assert!(run.count("host-compile", None, status) > 0, "no compile {status}");
        for (number, call) in calls.iter().enumerate() {
            let differences = workspace.shell(&format!(
                "diff -r --no-dereference ../stock/{number} hbuild-out/x/{number} || true"
            ));
            assert_eq!(differences, "", "in the {round} round, of\n{call}");
        }
    }
}
