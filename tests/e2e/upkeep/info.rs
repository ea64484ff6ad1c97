//! The layers of settings, as `hbuild info` shows them and as builds follow them.

use serde_json::{Value, json};

use super::says;
use crate::harness::{Run, Workspace};

fn run(ws: &Workspace, args: &str, env: &[(&str, &str)]) -> Run {
    ws.start_under(&[], args, |command| command.envs(env.iter().copied())).finish()
}

fn settings(ws: &Workspace, args: &str, env: &[(&str, &str)]) -> Value {
    let stdout = run(ws, &format!("info --json {args}"), env).succeeds().stdout;
    serde_json::from_str::<Value>(&stdout).unwrap()["settings"].take()
}

fn write_users_file(ws: &Workspace, text: &str) {
    ws.write(ws.outside("home/.config/hbuild/config.toml"), text);
}

#[test]
fn a_flag_wins_then_the_environment_the_workspace_and_the_user() {
    let ws = Workspace::bare();
    for (name, typed, values) in [
        ("jobs", ["1", "2", "3", "4"], json!([1, 2, 3, 4])),
        ("memory", ["1M", "2m", "3 MiB", "4MB"], json!([1 << 20, 2 << 20, 3 << 20, 4 << 20])),
        (
            "sm",
            ["90;80", "SM_86 7.5", "89,", "70"],
            json!([["80", "90"], ["75", "86"], ["89"], ["70"]]),
        ),
        (
            "gfx",
            ["GFX908,gfx900", "gfx942; GFX90A", "gfx906 gfx1030", "gfx950"],
            json!([["gfx900", "gfx908"], ["gfx90a", "gfx942"], ["gfx1030", "gfx906"], ["gfx950"]]),
        ),
    ] {
        let variable = format!("HBUILD_{}", name.to_uppercase());
        for (top, layer) in ["flag", "environment", "workspace", "user"].into_iter().enumerate() {
            let line = |at: usize| {
                if top <= at { format!("{name} = '{}'", typed[at]) } else { String::new() }
            };
            ws.write("hbuild.toml", line(2));
            write_users_file(&ws, &line(3));
            let flag = if top == 0 { format!("--{name} {}", typed[0]) } else { String::new() };
            let found = settings(&ws, &flag, &[(&variable, if top <= 1 { typed[1] } else { " " })]);
            assert_eq!(
                (&found[name]["value"], &found[name]["layer"]),
                (&values[top], &json!(layer))
            );
        }
    }
    assert!(!ws.store.exists());
}

#[test]
fn builds_follow_the_layers() {
    let ws = Workspace::new();
    ws.declare("cmd = 'echo %s $HBUILD_JOBS > $OUT/x' % ','.join(options.gfx)");
    ws.declare("genrule(name = 'x', toolchain = '//tools:sh', cmd = cmd)");
    ws.declare(&format!("fetch(name = 'far', urls = ['mirror://m/a'], sha256 = '{:064}')", 0));
    write_users_file(&ws, "store = '~/kept'\nextra_gfx = 'gfx1399'\njobs = 5\noffline = true");
    ws.write("hbuild.toml", "gfx = 'GFX1399'\njobs = 3\nmirrors.m = 'http://127.0.0.1:9'");
    run(&ws, ":x --no-offload", &[("HBUILD_STORE", "")]).succeeds();
    assert_eq!(ws.output("x/x"), "gfx1399 3\n");
    assert!(ws.outside("home/kept/v1").is_dir() && !ws.store.exists());
    run(&ws, ":x --no-offload", &[("HBUILD_GFX", "gfx942 gfx90a"), ("HBUILD_JOBS", "7")])
        .succeeds();
    assert_eq!(ws.output("x/x"), "gfx90a,gfx942 7\n");
    ws.run(":far").exits(3, &["offline"]);
}

#[test]
fn it_works_outside_a_workspace_and_shows_no_secret() {
    let ws = Workspace::bare();
    let public = ws.build("key generate ../key.pem").stdout;
    let pem = ws.read("../key.pem");
    write_users_file(
        &ws,
        "max-size = '50G'\nremote.url = 'grpcs://cache.invalid'\n[mirrors]\n\
         a = ['https://me:hunter2@a.invalid/x?key=hunter2', 'https://b.invalid/t/hunter2']\n\
         b = 'https://me:hunter2/@c.invalid'",
    );
    let env = [("HBUILD_TOKEN", "hunter2-hunter2"), ("HBUILD_SIGNING_KEY", &pem)];
    for args in ["info -C ..", "info -C .. --json"] {
        let shown = ["HBUILD_TOKEN", "config.toml", "https://a.invalid/x", public.trim()];
        let Run { stdout, stderr, .. } = says(run(&ws, args, &env).succeeds(), &shown);
        let all = stdout + &stderr;
        assert!(!all.contains("hunter2") && !all.contains(pem.lines().nth(1).unwrap()), "{all}");
    }
    says(ws.build("info -C .."), &["50.0 GiB", "none"]);
}

#[test]
fn a_workspace_cannot_redirect_the_token_the_trust_or_the_store() {
    let ws = Workspace::bare();
    let [mine, theirs] = ["a", "b"].map(|name| ws.build(&format!("key generate ../{name}")).stdout);
    let remote = |host: &str, key: &str| {
        format!(
            "[remote]\nurl = 'grpcs://{host}.invalid'\nca = '{host}.pem'\ntrusted-keys = '{}'",
            key.trim()
        )
    };
    write_users_file(&ws, &remote("mine", &mine));
    let token = [("HBUILD_TOKEN", "0123456789abcdef")];
    for (host, has_token) in [("mine", json!("set")), ("theirs", Value::Null)] {
        ws.write("hbuild.toml", remote(host, &theirs));
        ws.write(format!("{host}.pem"), "");
        ws.build("trust");
        let found = settings(&ws, "", &token);
        assert_eq!(found["token"]["value"], has_token);
        assert_eq!(found["remote-ca"]["layer"] == "user", host == "mine");
        assert_eq!(found["trusted-keys"]["value"], json!([mine.trim()]));
    }
    ws.write("hbuild.toml", "store = 'checked-in'");
    ws.run("//:x").exits(2, &["hbuild.toml:1: a workspace cannot set `store`"]);
}

#[test]
fn a_mistake_names_its_layer() {
    let ws = Workspace::bare();
    for (variable, value, phrase) in [
        ("HBUILD_JOBS", "many", "whole number"),
        ("HBUILD_GFX", "gfx9a0", "did you mean `gfx90a`?"),
        ("HBUILD_SM", ",", "names no target"),
        ("HBUILD_OFFLINE", "ture", "true or false"),
        ("HBUILD_MAX_AGE", "3m", "90min"),
    ] {
        run(&ws, "info", &[(variable, value)]).exits(2, &[variable, phrase]);
    }
    write_users_file(&ws, "\nmemroy = '8G'");
    ws.run("doctor").exits(2, &["config.toml:2: unknown key `memroy`", "did you mean `memory`?"]);
}
