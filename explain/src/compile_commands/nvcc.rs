//! Rewrites a call of nvcc as one of Clang, since clangd knows none of nvcc's options.

use hbuild_core::tree::path;

/// The options that decide how a file is read: nvcc's names for each, and how Clang's starts. Their
/// values are lists with commas.
const KEPT: [([&str; 2], &str); 6] = [
    (["-I", "--include-path"], "-I"),
    (["-isystem", "--system-include"], "-isystem"),
    (["-D", "--define-macro"], "-D"),
    (["-U", "--undefine-macro"], "-U"),
    (["-include", "--pre-include"], "-include"),
    (["-std", "--std"], "-std="),
];
const HOST_OPTIONS: [&str; 2] = ["-Xcompiler", "--compiler-options"];
/// Of the host compiler's options, those that start so change what a file means, and Clang has them too.
const KEPT_OF_HOST: [&str; 6] = ["-D", "-I", "-U", "-fopenmp", "-mavx", "-msse"];
/// The macros that nvcc defines for some options.
const MACROS: [(&str, &str); 3] = [
    ("extended-lambda", "-D__CUDACC_EXTENDED_LAMBDA__"),
    ("expt-extended-lambda", "-D__CUDACC_EXTENDED_LAMBDA__"),
    ("expt-relaxed-constexpr", "-D__CUDACC_RELAXED_CONSTEXPR__"),
];

pub fn as_clang(args: &[String]) -> Vec<String> {
    let toolkit = path::split(path::split(&args[0]).0).0;
    let mut words = vec!["clang++".to_owned()];
    let mut sources = Vec::new();
    let mut is_cuda = false;
    let mut rest = args[1..].iter().map(String::as_str);
    while let Some(word) = rest.next() {
        let mut value_of = |names: &[&str]| {
            names.iter().find_map(|name| match word.strip_prefix(name)? {
                "" => rest.next(),
                joined if name.len() == 2 => Some(joined.strip_prefix('=').unwrap_or(joined)),
                joined => joined.strip_prefix('='),
            })
        };
        if let Some((list, option)) =
            KEPT.iter().find_map(|(names, own)| value_of(names).zip(Some(own)))
        {
            for value in split(list) {
                match *option {
                    "-include" => words.extend([(*option).to_owned(), value]),
                    _ => words.push(format!("{option}{value}")),
                }
            }
        } else if let Some(list) = value_of(&HOST_OPTIONS) {
            let own = list
                .split([',', ' '])
                .filter(|it| KEPT_OF_HOST.iter().any(|start| it.starts_with(start)));
            words.extend(own.map(str::to_owned));
        } else if let Some(language) = value_of(&["-x", "--x"]) {
            is_cuda = language == "cu";
        } else if value_of(&["-rdc", "--relocatable-device-code"]) == Some("true") || word == "-dc"
        {
            words.push("-fgpu-rdc".to_owned());
        } else if let Some((_, define)) =
            MACROS.iter().find(|(name, _)| word.trim_start_matches('-') == *name)
        {
            words.push((*define).to_owned());
        } else if super::is_source(word) {
            is_cuda |= word.ends_with(".cu");
            sources.push(word.to_owned());
        }
    }
    words.extend(["include", "include/cccl"].map(|folder| format!("-isystem{toolkit}/{folder}")));
    if is_cuda {
        words.push(format!("--cuda-path={toolkit}"));
        words.extend(["-x", "cuda"].map(str::to_owned));
    }
    words.push("-c".to_owned());
    words.extend(sources);
    words
}

/// The items of one of nvcc's lists. A comma can be escaped, or stand between double quotes.
fn split(list: &str) -> Vec<String> {
    let mut items = vec![String::new()];
    let mut is_quoted = false;
    let mut chars = list.chars().peekable();
    while let Some(c) = chars.next() {
        is_quoted ^= c == '"';
        match chars.next_if(|next| c == '\\' && *next == ',').ok_or(c) {
            Err(',') if !is_quoted => items.push(String::new()),
            Ok(c) | Err(c) => items.last_mut().into_iter().for_each(|item| item.push(c)),
        }
    }
    items
}
