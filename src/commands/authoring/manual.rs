//! `hbuild man`: the manual page and the references, all made from the grammar and the prelude.

use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;
use hbuild_core::Result;

use crate::commands::Args;

const NOTICE: &str = "<!-- Generated. To rewrite it: UPDATE_EXPECT=1 cargo test --workspace --test e2e -- reference -->";
const COMMANDS: &str = "\
# Command reference

`hbuild [OPTIONS] COMMAND`, where a bare label means `build`. [The command line](../command-line.md)
explains settings, the report and the exit status.";
const RULES: &str = "\
# Rule reference

All of these are available without a `load`. Attributes in **bold** are mandatory, as is the `name`
of every target. An attribute with no default shown is empty, and `None` stands for the default. A
`label` is a target, a file or a folder. [Rules](../rules.md) explains how they work together.";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Reference {
    Commands,
    Rules,
}

/// Each command that does something, without the options that all share.
fn commands(parent: &Command, name: &str) -> Vec<Command> {
    let named = |command: &Command| {
        let name = format!("{name} {}", command.get_name());
        match command.has_subcommands() {
            true => commands(command, &name),
            false => vec![command.clone().bin_name(name).disable_help_flag(true)],
        }
    };
    parent.get_subcommands().filter(|command| !command.is_hide_set()).flat_map(named).collect()
}

/// One page for all commands.
pub fn roff() -> Result<Vec<u8>> {
    let grammar = Args::command();
    let mut page = Vec::new();
    let top = Man::new(grammar.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    for command in commands(&grammar, "hbuild") {
        let heading = format!(".SS \"{}\"\n", command.get_bin_name().unwrap_or_default());
        let man = Man::new(command);
        let mut synopsis = Vec::new();
        let mut rest = Vec::new();
        man.render_synopsis_section(&mut synopsis)?;
        man.render_description_section(&mut rest)?;
        man.render_options_section(&mut rest)?;
        page.extend(heading.bytes());
        for line in [synopsis, rest].concat().split_inclusive(|byte| *byte == b'\n') {
            page.extend(if line.starts_with(b".SH ") { b".PP\n" } else { line });
        }
    }
    top.render_options_section(&mut page)?;
    let mut extra = Vec::new();
    top.render_extra_section(&mut extra)?;
    // The examples are a table, which must not be filled.
    let extra = String::from_utf8_lossy(&extra).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    page.extend(extra.bytes());
    Ok(page)
}

pub fn markdown(reference: Reference) -> Result<String> {
    Ok(match reference {
        Reference::Commands => format!("{NOTICE}\n{COMMANDS}\n\n{}", command_reference()),
        Reference::Rules => format!("{NOTICE}\n{RULES}\n\n{}", hbuild_starlark_rules::reference()?),
    })
}

fn command_reference() -> String {
    let mut grammar = Args::command();
    let mut page = "| Command | Purpose |\n|---|---|\n".to_owned();
    let mut sections = String::new();
    for mut command in commands(&grammar, "hbuild") {
        let usage = command.render_usage().to_string();
        let name = command.get_bin_name().unwrap_or_default();
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        page += &format!("| [`{name}`](#{}) | {} |\n", name.replace(' ', "-"), cell(&about));
        let about = command.get_long_about().map_or(about, ToString::to_string);
        let usage = usage.trim_start_matches("Usage: ");
        sections += &format!("\n## `{name}`\n\n{}.\n\n", about.trim_end_matches('.'));
        sections += &format!("```\n{usage}\n```\n{}", table(command.get_arguments()));
    }
    page += &sections;
    page += "\n## Options of every command\n";
    grammar.build();
    let mut headings = Vec::new();
    for heading in grammar.get_arguments().map(Arg::get_help_heading) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }
    for heading in headings {
        page.extend(heading.map(|heading| format!("\n### {heading}\n")));
        page += &table(grammar.get_arguments().filter(|arg| arg.get_help_heading() == heading));
    }
    page
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = args.filter(|arg| !arg.is_hide_set()).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn row(arg: &Arg) -> String {
    let short = arg.get_long().and(arg.get_short()).map(|short| format!("-{short}, "));
    let mut meaning = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        let choices = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
        if !choices.is_empty() {
            meaning += &format!(" [one of: {}]", choices.join(", "));
        }
        for default in arg.get_default_values() {
            meaning += &format!(" [default: {}]", default.display());
        }
    }
    meaning.extend(arg.get_env().map(|name| format!(" [env: {}]", name.display())));
    format!("| `{}{arg}` | {} |\n", short.unwrap_or_default(), cell(&meaning))
}

fn cell(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|")
}
