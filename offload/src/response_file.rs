//! Reads and writes `@file` arguments, with the quoting that GCC and Clang share.

use hbuild_core::nested::{Caller, Job};
use hbuild_core::{Entry, Result};

use crate::steps::{read_text, text_file};

/// Beyond these limits a file is left for the compiler to read, or to refuse.
const MOST_FILES: usize = 256;
pub const MOST_BYTES: u64 = 16 << 20;
/// Half of what the kernel lets a sandboxed program be started with.
const LONGEST_COMMAND: usize = 1 << 20;

/// The caller's arguments after the program's name, with each readable `@file` expanded.
pub async fn expand(caller: &Caller) -> Result<Vec<String>> {
    let mut pending: Vec<String> = caller.args.iter().skip(1).rev().cloned().collect();
    let mut args = Vec::new();
    let mut files = 0;
    let mut bytes = 0;
    while let Some(arg) = pending.pop() {
        if let Some(name) = arg.strip_prefix('@').filter(|_| files < MOST_FILES)
            && let Some((_, Entry::File { digest, .. })) = caller.find(name).await?
            && bytes + digest.size <= MOST_BYTES
        {
            files += 1;
            bytes += digest.size;
            pending.extend(words(&read_text(caller, digest).await?).into_iter().rev());
        } else {
            args.push(arg);
        }
    }
    Ok(args)
}

/// Moves the arguments of a job into a file of its own, if they are too long to pass directly.
pub async fn shorten(caller: &Caller, job: &mut Job) -> Result<()> {
    const FILE: &str = "/tmp/hbuild.rsp";
    // Each argument also costs a pointer and a NUL.
    if job.args.len() > 3
        && job.args.iter().map(|arg| arg.len() + 9).sum::<usize>() > LONGEST_COMMAND
    {
        // `-cc1` and `-flavor gnu` must come before any response file.
        let content: String = job.args.drain(3..).map(|arg| quoted(&arg) + "\n").collect();
        job.files.insert(FILE.to_owned(), text_file(caller, &content).await?);
        job.args.push(format!("@{FILE}"));
    }
    Ok(())
}

/// `arg` as one of [`words`].
pub fn quoted(arg: &str) -> String {
    format!("\"{}\"", arg.replace('\\', r"\\").replace('"', "\\\""))
}

/// Splits at spaces outside quotes.
pub fn words(content: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = content.trim_start_matches('\u{feff}').chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, None) if c.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn splits_as_the_compilers_do() {
        let words = super::words("\u{feff}-DA=\"x y\"\r\n'it\\'s' a\\ b\t\"\" last");
        assert_eq!(words, ["-DA=x y", "it's", "a b", "", "last"]);
    }
}
