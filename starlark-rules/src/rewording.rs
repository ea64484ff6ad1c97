//! Rewords the interpreter's own errors, and adds hints for habits from Bazel and Python.

use hbuild_core::Error;
use starlark::ErrorKind;

/// A part of a message, and the hint for it. The first that fits is taken.
const HINTS: [(&str, &str); 11] = [
    (
        "`select` is not",
        "write `A if options.architecture == \"aarch64\" else B`, or read `options.get`",
    ),
    ("`package` is not", "every target is public: remove this call"),
    ("`filegroup` is not", "use `folder`, or keep a list of files in a variable"),
    ("`native` is not", "call standard rules by their plain names"),
    ("keyword `import`", "write `load(\"//package:file.star\", \"name\")`"),
    ("tabs are not allowed", "indent with spaces"),
    ("new indentation block", "remove the spaces at the start of the line"),
    ("invalid input `“`", "use straight quotes, as in \"text\""),
    ("expected symbol ')'", "look for a missing comma, quote or bracket before this"),
    ("expected symbol ']'", "look for a missing comma, quote or bracket before this"),
    ("expected symbol '}'", "look for a missing comma, quote or bracket before this"),
];

/// `cause` in our words, with the interpreter's suggestion or else ours as the hint.
pub fn reword(cause: &starlark::Error) -> Error {
    if matches!(cause.kind(), ErrorKind::StackOverflow(_)) {
        return Error::input("calls nest too deeply")
            .with_hint("look for a recursion that never ends");
    }
    let text = cause.without_diagnostic().to_string();
    let (message, similar) = match text.rsplit_once(", did you mean ") {
        Some((message, similar)) => (message, Some(format!("did you mean {similar}"))),
        None => (text.as_str(), None),
    };
    let message =
        match message.strip_prefix("Variable ").and_then(|it| it.strip_suffix(" not found")) {
            Some(name) => format!("{name} is not defined"),
            None => message.to_owned(),
        };
    let known = HINTS.iter().find(|(part, _)| message.contains(part)).map(|(_, it)| it.to_string());
    let wants_list = message.contains("expected `list[") && message.contains("actual `string");
    let list = wants_list.then(|| "put the string in a list, as in [\"text\"]".to_owned());
    match known.or(similar).or(list) {
        Some(hint) => Error::input(message).with_hint(hint),
        None => Error::input(message),
    }
}
