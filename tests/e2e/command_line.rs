//! Commands, labels, settings, and what appears on the screen.

use rustix::process::{Signal, kill_process};

use crate::harness::{Workspace, processes_named};

const TRIVIAL: &str = "genrule(name = 'x', toolchain = '//tools:sh', cmd = 'true')";

/// A workspace whose `//:x` writes down the build's options.
fn showing_options() -> Workspace {
    let ws = Workspace::new();
    ws.declare("seen = [','.join(options.gfx), ','.join(options.sm), options.get('a', '-'), options.get('b', '-')]");
    ws.declare(
        "genrule(name = 'x', toolchain = '//tools:sh', cmd = 'echo %s > $OUT/x' % ' '.join(seen))",
    );
    ws
}

#[test]
fn labels_are_relative_to_the_current_package() {
    let ws = Workspace::new();
    ["a/BUILD", "a/b/BUILD", "c/BUILD"].iter().for_each(|file| ws.write(file, TRIVIAL));
    ws.write("a/src/main.c", "");
    assert_eq!(ws.build("-C a :x").stdout, "hbuild-out/a/x\n");
    assert_eq!(ws.build("build :x -C a/src").stdout, "hbuild-out/a/x\n");
    assert_eq!(ws.build("-C c build //a/...").stdout, "hbuild-out/a/x\nhbuild-out/a/b/x\n");
}

#[test]
fn flags_win_over_the_workspaces_file() {
    let ws = showing_options();
    ws.write(
        "hbuild.toml",
        "\u{feff}gfx = ['gfx90a']\r\nsm = [80]\r\n[defines]\r\na = 1\r\nb = 'file'\r\n",
    );
    ws.build(":x");
    assert_eq!(ws.output("x/x"), "gfx90a 80 1 file\n");
    ws.build("--gfx GFX942;gfx1030 :x -D b=flag --sm sm_90,8.6 --gfx gfx942");
    assert_eq!(ws.output("x/x"), "gfx1030,gfx942 86,90 1 flag\n");
}

#[test]
fn a_bad_gpu_target_is_refused_before_any_work() {
    let ws = showing_options();
    ws.run(":x --gfx gfx9a0").exits(2, &["--gfx", "did you mean `gfx90a`?"]);
    ws.run(":x --gfx native").exits(2, &["this machine's GPU"]);
    ws.run(":x --gfx ,").exits(2, &["names no target"]);
    ws.run(":x --gfx gfx2399").exits(2, &["extra_gfx"]);
    assert!(!ws.store.exists());
    ws.write("hbuild.toml", "extra_gfx = ['gfx2399']");
    ws.build(":x --gfx gfx2399");
}

#[test]
fn the_store_is_the_flags_then_the_environments_then_the_users() {
    let ws = Workspace::new();
    ws.declare(TRIVIAL);
    ws.build(":x --store ../named");
    assert!(ws.outside("named/v1").is_dir() && !ws.store.exists());
    for (cache, store) in
        [(ws.outside("xdg"), "xdg/hbuild/v1"), ("".into(), "home/.cache/hbuild/v1")]
    {
        ws.start_under(&[], ":x", |command| {
            command.env("HBUILD_STORE", "").env("XDG_CACHE_HOME", cache)
        })
        .finish()
        .succeeds();
        assert!(ws.outside(store).is_dir());
    }
}

#[test]
fn mistakes_on_the_command_line_are_bad_input() {
    let ws = Workspace::new();
    ws.declare(TRIVIAL);
    for (args, phrase) in [
        ("", "<LABEL>"),
        (":x --ofline", "--offline"),
        (":x -j 0", "whole number"),
        (":x --memory 16", "give a unit"),
        (":x -D name", "`=`"),
        (":x --sandbox none", "namespaces, landlock"),
        (":x -C missing", "cannot enter missing"),
        (":x -C ..", "no hbuild.toml"),
        ("docter", "did you mean `hbuild doctor`?"),
    ] {
        ws.run(args).exits(2, &[phrase]);
    }
    ws.write("hbuild.toml", "\n[define]");
    ws.run(":x").exits(2, &["hbuild.toml:2", "did you mean `defines`?"]);
}

#[test]
fn plain_output_names_what_ran_and_sums_up() {
    let ws = Workspace::new();
    ws.declare(TRIVIAL);
    let cold = ws.run(":x").exits(0, &["] //:x genrule", "ran  cached\n", "Built 1 target in "]);
    assert!(!cold.stderr.contains(['\x1b', '\r']));
    let warm = ws.run(":x").exits(0, &["0 actions ran"]);
    assert_eq!((warm.stderr.lines().count(), warm.stdout.as_str()), (1, "hbuild-out/x\n"));
}

#[test]
fn a_terminal_shows_running_steps_and_colour_unless_it_is_declined() {
    for (no_color, coloured) in [(None, true), (Some(("NO_COLOR", "1")), false)] {
        let ws = Workspace::new();
        let sleeper = format!("sleep 9999.{}", ws.token);
        ws.genrule("x", &[], &format!("{sleeper} || true"));
        let terminal = ["sh", "-c", r#"script -qefc "$*" /dev/null >&2"#, "sh"];
        let mut running =
            ws.start_under(&terminal, ":x", |command| command.env("TERM", "xterm").envs(no_color));
        running.wait_for(|running| {
            running.stderr().contains("//:x genrule") && !processes_named(&sleeper).is_empty()
        });
        kill_process(processes_named(&sleeper)[0], Signal::TERM).unwrap();
        let screen = running.finish().exits(0, &[" 1 running", "1 target in "]).stderr;
        assert_eq!(screen.contains("\x1b[0m"), coloured, "{screen:?}");
    }
}

#[test]
fn closed_pipes_are_no_reason_to_fail() {
    let ws = Workspace::new();
    ws.declare(TRIVIAL);
    for args in [":x", ":x --report -", "doctor", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        ws.start_under(&[], args, |command| {
            command.stdout(writer.try_clone().unwrap()).stderr(writer)
        })
        .finish()
        .succeeds();
    }
}

#[test]
fn the_log_is_shown_only_when_it_is_asked_for() {
    let ws = Workspace::new();
    ws.declare(TRIVIAL);
    let with = |value: &str| ws.start_under(&[], ":x", |it| it.env("HBUILD_LOG", value)).finish();
    let run = with("debug")
        .exits(0, &["DEBUG hbuild::", ": starting a build", "DEBUG hbuild_core::lifecycle: miss"]);
    assert_eq!(run.stdout, "hbuild-out/x\n");
    for value in ["", "warn", "hbuild_remote=debug"] {
        assert!(!with(value).succeeds().stderr.contains("DEBUG"), "{value}");
    }
    with("verbose").exits(2, &["HBUILD_LOG: `verbose` is neither a level", "`debug`"]);
    with("hbuild_core=loud").exits(2, &["HBUILD_LOG: ", "`debug`"]);
}
