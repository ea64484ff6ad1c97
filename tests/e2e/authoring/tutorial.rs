//! Follows the manual as a new user would. A shell block is run, and a block after it is output.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::pages::{assert_shows, blocks};
use crate::harness::Workspace;

/// The one thing that is not run as written, since the port may be taken.
const ADDRESS: &str = "127.0.0.1:9092";

/// The second terminal.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `script` with the programs under test on `PATH`, in the folder where the last one ended.
fn type_in(ws: &Workspace, script: &str) -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_hbuild")).parent().unwrap();
    let (file, place) = (ws.outside("script"), ws.outside("place"));
    let script = format!("PATH=$PROGRAMS:$PATH; cd \"$(cat \"$PLACE\")\"\n{script}pwd >\"$PLACE\"");
    ws.write(&file, script);
    let running = ws.start_under(&["bash", "-e", file.to_str().unwrap()], "", |command| {
        command.env("PROGRAMS", programs).env("PLACE", place)
    });
    let run = running.finish().succeeds();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    run.stdout + &run.stderr
}

#[test]
fn the_tutorial_works_from_an_empty_folder() {
    let ws = Workspace::bare().with_shared_store();
    let folder = ws.outside("tutorial");
    fs_err::create_dir(&folder).unwrap();
    ws.write(ws.outside("place"), folder.to_str().unwrap());
    let (mut output, mut address, mut servers) = (String::new(), String::new(), Vec::new());
    for (language, text) in blocks("tutorial.md") {
        if language != "sh" {
            assert_shows(&output, &text);
        } else if let Some(args) = text.strip_prefix("hbuild-cache ") {
            let program = Path::new(env!("CARGO_BIN_EXE_hbuild")).with_file_name("hbuild-cache");
            let mut command = Command::new(program);
            command.args(args.replace(ADDRESS, "127.0.0.1:0").split_whitespace());
            command.current_dir(ws.read(ws.outside("place")).trim_end());
            let mut server = Server(command.stdout(Stdio::piped()).spawn().unwrap());
            let greeting = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next();
            // The shared store remembers what it sent to a URL, and ports come round again.
            address =
                format!("{}/{}", &greeting.unwrap().unwrap()["listening on ".len()..], ws.token);
            servers.push(server);
        } else {
            output = type_in(&ws, &text.replace(ADDRESS, &address));
        }
    }
    assert!(output.contains("identical"), "{output}");

    let report: serde_json::Value =
        serde_json::from_str(&ws.read(folder.join("second.json"))).unwrap();
    let actions = report["actions"].as_array().unwrap();
    assert!(actions.iter().any(|action| action["kind"] == "build"), "{report}");
    assert!(actions.iter().all(|action| action["status"] == "remote-cached"), "{report}");
}

#[test]
fn the_example_of_a_rule_works() {
    let ws = Workspace::new();
    ws.write(ws.outside("place"), ws.root.to_str().unwrap());
    let mut output = String::new();
    for (language, text) in blocks("writing-rules.md") {
        match language.as_str() {
            "python" => ws.write(text.lines().next().unwrap().strip_prefix("# ").unwrap(), &text),
            "sh" => output = type_in(&ws, &text),
            _ => assert_shows(&output, &text),
        }
    }
    assert_eq!(ws.output("poem/size/lines"), "3\n");
}
