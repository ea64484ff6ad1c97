//! The `hbuild` command: reads flags and settings, drives the libraries, and talks to the user.

mod args;
mod commands;
mod hidden;
mod host;
mod journal;
mod junit;
mod outputs;
mod release;
mod report;
mod session;
mod settings;
mod timeline;
mod ui;
mod why;
mod workspace;

/// A large graph is many small allocations, for which the C library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    session::run(args::parse()).into()
}
