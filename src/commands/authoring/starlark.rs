//! Lays out the calls and lists of the BUILD files that hbuild writes.

const WIDTH: usize = 80;

pub fn call<'a>(
    rule: &str,
    name: &str,
    rest: impl IntoIterator<Item = (&'a str, String)>,
) -> String {
    let attributes = [("name", quoted(name))].into_iter().chain(rest);
    let lines: String = attributes.map(|(key, value)| format!("    {key} = {value},\n")).collect();
    format!("{rule}(\n{lines})\n")
}

pub fn quoted(word: &str) -> String {
    serde_json::Value::from(word).to_string()
}

/// A list of strings for Starlark or TOML, in a line that starts with `indent`.
pub fn list(words: impl IntoIterator<Item = impl AsRef<str>>, indent: &str) -> String {
    let mut rows = Vec::<String>::new();
    for word in words.into_iter().map(|word| quoted(word.as_ref())) {
        match rows.last_mut().filter(|row| row.len() + word.len() < WIDTH) {
            Some(row) => *row += &format!(", {word}"),
            None => rows.push(word),
        }
    }
    match &rows[..] {
        [] => "[]".to_owned(),
        [row] => format!("[{row}]"),
        _ => {
            let lines: String = rows.iter().map(|row| format!("{indent}    {row},\n")).collect();
            format!("[\n{lines}{indent}]")
        }
    }
}

/// A dict as the value of an attribute. Its own values are Starlark already.
pub fn dict(entries: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let entry = |(key, value): (_, String)| format!("{}: {value}", quoted(AsRef::as_ref(&key)));
    let entries = Vec::from_iter(entries.into_iter().map(entry));
    match entries.join(", ") {
        line if line.len() < WIDTH => format!("{{{line}}}"),
        _ => format!("{{\n        {},\n    }}", entries.join(",\n        ")),
    }
}
