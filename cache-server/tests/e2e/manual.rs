//! The manual page and the completions.

use std::process::Command;

#[test]
fn both_name_the_flags_of_serve() {
    for (arguments, flag) in [("man", r"\-\-max\-size"), ("completions bash", "--max-size")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hbuild-cache"));
        let output = command.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{arguments}");
        assert!(String::from_utf8_lossy(&output.stdout).contains(flag), "{arguments}");
    }
}
