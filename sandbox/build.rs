//! Compiles the freestanding programs in `guest/`, which the library embeds.
//!
//! They run inside toolchains that may hold any C library or none, so they link against nothing.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=guest");
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for program in ["init", "loader", "shim"] {
        // When the wrapper is clippy, it lints these programs too.
        let mut compiler = env::var_os("RUSTC_WORKSPACE_WRAPPER")
            .into_iter()
            .filter(|path| !path.is_empty())
            .collect::<Vec<_>>();
        compiler.push(env::var("RUSTC")?.into());
        let mut rustc = Command::new(&compiler[0]);
        rustc.args(&compiler[1..]).args(["--edition=2024", "--target", &env::var("TARGET")?]);
        rustc.args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"]);
        rustc.arg("-Clink-args=-nostdlib -nostartfiles");
        if program == "loader" {
            // It must leave every fixed address to the program that it loads.
            rustc.args(["-Crelocation-model=pie", "-Clink-arg=-Wl,--no-dynamic-linker"]);
        } else {
            rustc.args(["-Crelocation-model=static", "-Clink-arg=-static"]);
        }
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            rustc.arg(format!("-Clinker={linker}"));
        }
        rustc.arg(format!("guest/{program}.rs")).arg("-o").arg(out.join(program));
        if !rustc.status()?.success() {
            return Err(format!("could not compile guest/{program}.rs").into());
        }
    }
    Ok(())
}
