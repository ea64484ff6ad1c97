//! The `hbuild` command: reads flags and settings, drives the libraries, and talks to the user.

mod commands;
mod events;
mod host;
mod junit;
mod logging;
mod outputs;
mod report;
mod session;
mod settings;
mod signals;
mod ui;
mod workspace;

use hbuild_starlark_rules::GuardedAllocator;
use mimalloc::MiMalloc;

/// A large graph is many small allocations, for which the C library's allocator is slow.
///
/// It is built not to ask for huge pages. Clearing them costs a short build more than they save,
/// above all in a virtual machine that hands idle memory back to its host.
#[global_allocator]
static ALLOCATOR: GuardedAllocator<MiMalloc> = GuardedAllocator(MiMalloc);

fn main() -> std::process::ExitCode {
    // mimalloc has turned huge pages off for the process, and compilers would inherit that. Should the
    // kernel refuse to lift the ban, they are only a little slower.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    let mut words = std::env::args_os().skip(1);
    match words.next().unwrap_or_default().to_str() {
        Some(hbuild_core::remote_exec::WORKER_FLAG) => session::serve(words).into(),
        Some(hbuild_starlark_rules::CHECK_FLAG) => {
            u8::from(hbuild_starlark_rules::check_document().is_err()).into()
        }
        _ => session::run(commands::parse_args()).into(),
    }
}
