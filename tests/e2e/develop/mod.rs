//! `hbuild develop`: build folders that last.

mod folders;
mod recipes;
mod terminal;

use std::io::Write;
use std::process::Stdio;

use crate::harness::{Run, Running, Workspace};

/// A shell in a build folder, which is given one line after the other through a pipe.
pub struct Shell {
    running: Running,
    input: std::io::PipeWriter,
    lines: usize,
}

impl Shell {
    pub fn open(ws: &Workspace, args: &str) -> Self {
        let (read, input) = std::io::pipe().unwrap();
        let running =
            ws.start_under(&[], &format!("develop {args}"), |it| it.stdin(Stdio::from(read)));
        let mut shell = Self { running, input, lines: 0 };
        shell.says("true");
        shell
    }

    /// What `line` prints.
    #[track_caller]
    pub fn says(&mut self, line: &str) -> String {
        let before = self.running.stdout().len();
        self.lines += 1;
        let mark = format!("<end of {}>\n", self.lines);
        writeln!(self.input, "{{ {line}; }} 2>&1; printf '{mark}'").unwrap();
        self.running.wait_for(|it| it.stdout().ends_with(&mark));
        self.running.stdout()[before..].replace(&mark, "")
    }

    pub fn leave(self) -> Run {
        drop(self.input);
        self.running.finish()
    }
}
