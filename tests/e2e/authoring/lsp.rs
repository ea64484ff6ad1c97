//! `hbuild lsp`, in conversation over its standard streams.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::Workspace;

struct Editor {
    server: Child,
    answers: BufReader<ChildStdout>,
    root: String,
}

impl Editor {
    fn start(ws: &Workspace) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hbuild"));
        command.arg("lsp").env_clear().env("HOME", ws.outside("home")).current_dir("/");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let mut editor = Self { server, answers, root: format!("file://{}", ws.root.display()) };
        let answer = editor.ask("initialize", json!({ "capabilities": {} }));
        assert_eq!(answer["result"]["capabilities"]["hoverProvider"], true);
        editor.tell("initialized", json!({}));
        editor
    }

    fn send(&mut self, message: Value) {
        let (body, input) = (message.to_string(), self.server.stdin.as_mut().unwrap());
        write!(input, "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut header = String::new();
            while !header.ends_with("\r\n\r\n") {
                assert_ne!(self.answers.read_line(&mut header).unwrap(), 0, "the server ended");
            }
            let mut body = vec![0; header["Content-Length: ".len()..].trim().parse().unwrap()];
            self.answers.read_exact(&mut body).unwrap();
            let message = serde_json::from_slice(&body).unwrap();
            if is_wanted(&message) {
                return message;
            }
        }
    }

    fn tell(&mut self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        self.receive(|message| message["id"] == 1)
    }

    /// Shows the server an unsaved text. Returns its diagnostics as `LINE:FROM-TO MESSAGE`.
    fn edit(&mut self, file: &str, text: &str) -> Vec<String> {
        let uri = format!("{}/{file}", self.root);
        let document = json!({ "uri": uri, "languageId": "starlark", "version": 1, "text": text });
        self.tell("textDocument/didOpen", json!({ "textDocument": document }));
        let found = self.receive(|it| it["method"] == "textDocument/publishDiagnostics");
        let word = |it: &Value| {
            let (start, end) = (&it["range"]["start"], &it["range"]["end"]["character"]);
            let message = it["message"].as_str().unwrap();
            format!("{}:{}-{end} {message}", start["line"], start["character"])
        };
        found["params"]["diagnostics"].as_array().unwrap().iter().map(word).collect()
    }

    fn at(&mut self, what: &str, file: &str, line: u32, character: u32) -> Value {
        let params = json!({
            "textDocument": { "uri": format!("{}/{file}", self.root) },
            "position": { "line": line, "character": character },
        });
        self.ask(&format!("textDocument/{what}"), params)["result"].take()
    }

    fn quit(mut self) {
        self.ask("shutdown", Value::Null);
        self.tell("exit", Value::Null);
        assert!(self.server.wait().unwrap().success());
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
fn an_editor_sees_the_mistakes_that_a_build_would_stop_at() {
    let ws = Workspace::bare();
    ws.write("broken.star", "x = 1 // 0\n");
    let mut editor = Editor::start(&ws);
    for (file, text, expected) in [
        ("BUILD", "genrule(name = 'a', cmd = 'true')", None),
        (
            "BUILD",
            "\u{feff}\r\ngenrule(name = 'a', cmdd = 'true')",
            Some("1:20-24 `genrule` has no attribute `cmdd`\nhint: did you mean `cmd`?"),
        ),
        (
            "BUILD",
            "genrule(name = 'a', cmd = '', srcs = [':b'])",
            Some("0:38-42 there is no target `//:b`"),
        ),
        ("BUILD", "x = 1\ny = = 2", Some("1:4-5 ")),
        ("BUILD", "load(':broken.star', 'x')\nprint(x)", Some("broken.star:1:5: ")),
        ("new.star", "def f():\n    return nmae", Some("1:11-15 ")),
    ] {
        let found = editor.edit(file, text);
        assert_eq!(found.len(), expected.iter().len(), "{found:?}");
        assert!(expected.is_none_or(|start| found[0].contains(start)), "{found:?}");
    }

    assert_eq!(editor.ask("textDocument/rename", json!({}))["error"]["code"], -32601);
    assert_eq!(editor.ask("textDocument/hover", json!({}))["error"]["code"], -32602);
    editor.tell("textDocument/didChange", json!({}));
    editor.at("hover", "BUILD", 999, 999);
    editor.quit();
    assert!(!ws.path("BUILD").exists());
}

#[test]
fn a_huge_value_is_an_error_for_a_build_and_for_an_editor() {
    let ws = Workspace::bare();
    let mut editor = Editor::start(&ws);
    for text in ["x = 'abcdefgh'\nx *= 2000000000", "x = ('a' * 3000000).join([''] * 10000)"] {
        let words = "1 GiB of memory";
        let found = editor.edit("BUILD", text);
        assert!(found.iter().any(|it| it.contains(words)), "{found:?}");
        ws.write("BUILD", text);
        ws.run("query").exits(2, &[words]);
    }
    assert_eq!(editor.edit("BUILD", "x = 1"), [""; 0]);
    editor.quit();
}

#[test]
fn an_editor_completes_explains_and_follows_names() {
    let ws = Workspace::bare();
    ws.write(
        "my lib/defs.star",
        "\n\ndef greet(who):\n    \"\"\"Says hello.\"\"\"\n    print(who)\n",
    );
    ws.write("my lib/BUILD", "\nrocm_toolchain(name = 'rocm', version = '5.7')\n");
    let text = "load('//my lib:defs.star', 'greet')\ngreet('you')\n\
        cmake(name = 'a', toolchain = '//my lib:rocm', src = '.', )\n\n";
    let mut editor = Editor::start(&ws);
    assert_eq!(editor.edit("BUILD", text), [""; 0]);

    let offers =
        |items: Value, name: &str| items.as_array().unwrap().iter().any(|it| it["label"] == name);
    assert!(offers(editor.at("completion", "BUILD", 1, 2), "hip_library"));
    assert!(offers(editor.at("completion", "BUILD", 2, 58), "supported_gfx"));
    assert!(editor.at("hover", "BUILD", 1, 2).to_string().contains("Says hello."));
    assert!(editor.at("hover", "BUILD", 2, 2).to_string().contains("The install prefix."));

    for ((line, column), file, target) in [((1, 2), "defs.star", 2), ((2, 35), "BUILD", 1)] {
        let link = editor.at("definition", "BUILD", line, column)[0].take();
        assert_eq!(link["targetUri"], format!("{}/my%20lib/{file}", editor.root));
        assert_eq!(link["targetRange"]["start"]["line"], target);
    }
    let uri = editor.at("definition", "BUILD", 2, 2)[0]["targetUri"].take();
    let source = editor.ask("starlark/fileContents", json!({ "uri": uri }));
    assert!(source["result"]["contents"].as_str().unwrap().contains("cmake = rule("));
    editor.quit();
}

#[test]
fn the_server_ends_when_its_input_does() {
    Workspace::bare().run("lsp").exits(2, &["have an editor start `hbuild lsp`"]);
}
