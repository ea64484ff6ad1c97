//! The `hbuild` command: reads flags and settings, drives the libraries, and talks to the user.

mod args;
mod commands;
mod host;
mod junit;
mod outputs;
mod release;
mod report;
mod session;
mod settings;
mod ui;
mod workspace;

fn main() -> std::process::ExitCode {
    session::run(args::parse()).into()
}
