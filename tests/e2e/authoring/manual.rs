//! Completions, the manual page, the references, and colour.

use super::pages;
use crate::harness::Workspace;

const REWRITE: &str = "UPDATE_EXPECT=1 cargo test --workspace --test real -- reference";

#[test]
fn the_references_are_up_to_date() {
    for name in ["commands", "rules"] {
        let fresh = Workspace::bare().build(&format!("man --markdown {name}")).stdout;
        let path = pages::path(&format!("reference/{name}.md"));
        if std::env::var_os("UPDATE_EXPECT").is_some() {
            fs_err::write(&path, &fresh).unwrap();
        }
        let is_fresh = fs_err::read_to_string(&path).unwrap() == fresh;
        assert!(is_fresh, "docs/reference/{name}.md is stale. To rewrite it, run:\n{REWRITE}");
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let ws = Workspace::bare();
    ws.write("complete.bash", ws.build("completions bash").stdout);
    ws.write(
        "ask.bash",
        r#". ./complete.bash
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_hbuild hbuild "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[*]}""#,
    );
    for (typed, offered) in
        [("que", "query"), ("build --gf", "--gfx"), ("query --format j", "json")]
    {
        assert_eq!(ws.shell(&format!("bash ask.bash hbuild {typed}")), offered);
    }
    for (shell, line) in [("zsh", "#compdef hbuild"), ("fish", "complete -c hbuild")] {
        let script = ws.build(&format!("completions {shell}")).stdout;
        assert!(script.contains(line) && script.contains("rdeps"), "{script}");
    }
}

#[test]
fn the_manual_page_has_every_command_and_the_shared_options_once() {
    let page = Workspace::bare().build("man").stdout;
    assert!(page.contains("\n.TH hbuild 1 "), "{page}");
    for once in [
        ".SS \"hbuild query\"",
        ".SS \"hbuild key show\"",
        "\n\\fB\\-\\-rdeps",
        r"\fB\-\-gfx\fR \fI",
    ] {
        assert_eq!(page.matches(once).count(), 1, "{once}\n{page}");
    }
}

#[test]
fn no_color_keeps_errors_and_help_plain_on_a_terminal() {
    let ws = Workspace::bare();
    let terminal = ["sh", "-c", r#"script -qefc "$*" /dev/null"#, "sh"];
    for args in [":missing", "query --misspelt", "query --help"] {
        for (no_color, is_coloured) in [(None, true), (Some(("NO_COLOR", "1")), false)] {
            let running =
                ws.start_under(&terminal, args, |it| it.env("TERM", "xterm").envs(no_color));
            let screen = running.finish().stdout;
            assert!(screen.contains("error:") || screen.contains("Usage:"), "{screen:?}");
            assert_eq!(screen.contains("\x1b[0m"), is_coloured, "{screen:?}");
        }
    }
}
