//! The commands that nvcc would run, as it prints them for `--dryrun`.
//!
//! nvcc hands each line to the shell, and so does a step. Only the names of temporary files change.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

use crate::response_file::words;
use crate::temporary::TEMPORARY;
use crate::whole::Whole;

const FILTER: &str = "-- Filter Dependencies -- > ";

/// A plan whose steps can run apart, each needing only the temporary files of earlier ones.
#[derive(Debug, Default)]
pub struct NvccPlan {
    /// The variables that nvcc sets for its commands.
    pub env: BTreeMap<String, String>,
    pub lines: Vec<Line>,
    /// The dependency file that nvcc would write itself.
    pub dependency_file: Option<String>,
    pub warnings: String,
}

/// One command.
#[derive(Debug)]
pub struct Line {
    /// What nvcc prints under `-v` from the end of the command before to the start of this one.
    pub announcement: String,
    text: String,
    words: Vec<String>,
    tool: Tool,
    /// The temporary files that it names.
    temporaries: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    Preprocessor,
    /// Takes the device code out of the host's.
    Cudafe,
    Cicc,
    Ptxas,
    Nvlink,
    Fatbinary,
    /// The host's compiler, linker or archiver, or a tool that is not known.
    Other,
}

impl NvccPlan {
    /// Reads what nvcc printed.
    pub fn parse(printed: &str) -> Result<Self, Whole> {
        let mut plan = Self::default();
        let mut announcement = String::new();
        for printed in printed.lines() {
            let unknown = || Whole::message(printed);
            let Some(line) = printed.strip_prefix("#$ ") else {
                // Anything but a warning is the rest of a command that holds a line break.
                let warning = Some(printed).filter(|line| line.starts_with("nvcc "));
                plan.warnings.extend([warning.ok_or_else(unknown)?, "\n"]);
                continue;
            };
            announcement.extend([printed, "\n"]);
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
                plan.env.insert(name.to_owned(), value.to_owned());
            } else if let Some(file) = line.strip_prefix(FILTER) {
                if plan.dependency_file.replace(without_capture(file).to_owned()).is_some() {
                    return Err(Whole::argument(without_capture(file)));
                }
            } else if !line.strip_prefix("rm ").is_some_and(|file| file.starts_with(TEMPORARY)) {
                let line = Line::new(without_capture(line), std::mem::take(&mut announcement));
                plan.lines.push(line.ok_or_else(unknown)?);
            }
        }
        // Two sources with one name would share their temporary files.
        let mut outputs = BTreeSet::new();
        let shared = plan.lines.iter().filter_map(Line::output).find(|it| !outputs.insert(*it));
        match shared.or_else(|| plan.product_read_by_a_step()) {
            Some(file) => Err(Whole::argument(file)),
            None if plan.lines.is_empty() => Err(Whole::NoPlan),
            None => Ok(plan),
        }
    }

    /// Whether the host's compiler gets `option` as it stands.
    pub fn gives_host_compiler(&self, option: &str) -> bool {
        let of_host =
            self.lines.iter().filter(|it| matches!(it.tool, Tool::Preprocessor | Tool::Other));
        of_host.flat_map(|line| &line.words).any(|word| word == option)
    }

    /// The positions of the steps whose files the step at `index` may read.
    pub fn producers(&self, index: usize) -> Vec<usize> {
        let earlier = &self.lines[..index];
        let line = &self.lines[index];
        if line.tool == Tool::Other {
            // Generated sources include each other by names that no command shows.
            return (0..index).collect();
        }
        // Each target's link writes the same list of modules, and needs none of the others.
        let inputs = line.temporaries.iter().filter(|file| !file.ends_with(".reg.c"));
        inputs
            .filter_map(|file| earlier.iter().position(|writer| writer.temporaries.contains(file)))
            .collect()
    }

    /// A file that one step leaves for the caller and another reads. The caller's own files are only
    /// written once every step has ended.
    fn product_read_by_a_step(&self) -> Option<&str> {
        self.lines.iter().enumerate().find_map(|(index, line)| {
            let mut products = self.lines[..index].iter().filter_map(Line::product);
            products.find(|product| {
                line.words.iter().any(|word| word.rsplit('=').next() == Some(product))
            })
        })
    }
}

impl Line {
    fn new(text: &str, announcement: String) -> Option<Self> {
        let words = words(text);
        let tool = match path::split(words.first()?).1 {
            "cudafe++" => Tool::Cudafe,
            "cicc" => Tool::Cicc,
            "ptxas" => Tool::Ptxas,
            "nvlink" => Tool::Nvlink,
            "fatbinary" => Tool::Fatbinary,
            "--" => return None,
            _ if words.iter().any(|word| word == "-E") => Tool::Preprocessor,
            _ => Tool::Other,
        };
        let files = text.match_indices(TEMPORARY).map(|(start, _)| temporary(&text[start..]));
        let temporaries = files.map(|file| file.map(str::to_owned)).collect::<Option<_>>()?;
        Some(Self { announcement, text: text.to_owned(), words, tool, temporaries })
    }

    /// The file that it leaves for the caller, if it is told of one.
    pub fn product(&self) -> Option<&str> {
        self.output().filter(|output| !output.starts_with(TEMPORARY))
    }

    /// Whether the shell would put the variable `name` into it.
    pub fn expands(&self, name: &str) -> bool {
        self.text.contains(&format!("${name}")) || self.text.contains(&format!("${{{name}"))
    }

    /// The command in its fixed form, and the names that it gives to the plan's temporary files.
    ///
    /// nvcc puts a target into a name only if there are several. So one target's steps use the
    /// names that they would have alone, and their keys are the same whatever others are built.
    pub fn fixed(&self) -> (String, BTreeMap<&str, String>) {
        let is_for_one_target =
            matches!(self.tool, Tool::Preprocessor | Tool::Cicc | Tool::Ptxas | Tool::Nvlink);
        let names: BTreeMap<_, _> =
            self.temporaries.iter().map(|file| (file.as_str(), without_target(file))).collect();
        if !is_for_one_target || names.values().collect::<BTreeSet<_>>().len() < names.len() {
            return (self.text.clone(), BTreeMap::new());
        }
        let rename = |text: String, (file, name): (&&str, &String)| {
            let before =
                |text: String, end| text.replace(&format!("{file}{end}"), &format!("{name}{end}"));
            ["\"", "\\\""].into_iter().fold(text, before)
        };
        // nvlink is told to name its target in messages only if there are several.
        let text = if self.tool == Tool::Nvlink {
            self.text.replace(" -report-arch", "")
        } else {
            self.text.clone()
        };
        (names.iter().fold(text, rename), names)
    }

    /// Its title in progress and reports, where `subject` is that of the whole call.
    pub fn title(&self, subject: &str) -> Title {
        let compiles = self.words.iter().any(|word| word == "-c");
        let kind = match self.tool {
            Tool::Preprocessor | Tool::Cudafe => "preprocess",
            Tool::Cicc | Tool::Ptxas => "device-compile",
            Tool::Nvlink => "device-link",
            Tool::Fatbinary => "bundle",
            Tool::Other if compiles && self.text.contains("-DREGISTERLINKBINARYFILE=") => "bundle",
            Tool::Other if compiles => "host-compile",
            Tool::Other => "link",
        };
        let target = self.words.windows(2).find_map(|pair| {
            match pair[0].trim_start_matches('-').strip_prefix("arch") {
                Some("") => Some(pair[1].as_str()),
                rest => rest?.strip_prefix('='),
            }
        });
        let gpu = match self.tool {
            Tool::Preprocessor => self.preprocessed_for(),
            _ => target
                .filter(|_| kind.starts_with("device-"))
                .map(|it| it.replace("compute_", "sm_")),
        };
        let subject = match self.tool {
            Tool::Cudafe => format!("{subject} (cudafe++)"),
            Tool::Ptxas => format!("{subject} (ptxas)"),
            _ => subject.to_owned(),
        };
        Title { kind: kind.to_owned(), gpu, subject }
    }

    /// The target of a pass of the preprocessor, unless it is the host's.
    fn preprocessed_for(&self) -> Option<String> {
        let value = |name: &str| self.words.iter().find_map(|word| word.strip_prefix(name));
        let number = value("-D__CUDA_ARCH__=")?.strip_suffix('0')?;
        let is_specific = value("-D__CUDA_ARCH_SPECIFIC__=").or(value("-D__CUDA_ARCH_FEAT_SM"));
        let family = value("-D__CUDA_ARCH_FAMILY_SPECIFIC__=").map_or("", |_| "f");
        Some(format!("sm_{number}{}", is_specific.map_or(family, |_| "a")))
    }

    fn output(&self) -> Option<&str> {
        self.words.windows(2).rfind(|pair| pair[0] == "-o").map(|pair| pair[1].as_str())
    }
}

/// The temporary file that `text` starts with. A name that the shell would alter gives nothing.
fn temporary(text: &str) -> Option<&str> {
    let file = &text[..text.find('"')?];
    Some(file.strip_suffix('\\').unwrap_or(file)).filter(|file| !file.contains(['\\', '$', '`']))
}

/// `a.compute_90.sm_90.cubin` becomes `a.cubin`.
fn without_target(file: &str) -> String {
    let is_target = |part: &&str| {
        let number =
            ["compute_", "sm_", "lto_"].iter().find_map(|prefix| part.strip_prefix(prefix));
        number.is_some_and(|number| number.trim_end_matches(['a', 'f']).parse::<u32>().is_ok())
    };
    file.split('.').filter(|part| !is_target(part)).collect::<Vec<_>>().join(".")
}

/// With `--threads`, nvcc sends each command's output to files, to print it in order later.
fn without_capture(line: &str) -> &str {
    line.rsplit_once(" > ")
        .filter(|(_, files)| files.ends_with("_stderr"))
        .map_or(line, |(command, _)| command)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &[&str]) -> Result<NvccPlan, Whole> {
        NvccPlan::parse(
            &lines
                .iter()
                .map(|line| format!("#$ {}\n", line.replace('@', TEMPORARY)))
                .collect::<String>(),
        )
    }

    #[test]
    fn one_target_has_the_same_steps_alone_as_beside_another() {
        let alone = parse(&[r#"ptxas -arch=sm_80 "@/a.ptx" -o "@/a.sm_80.cubin""#]).unwrap();
        let beside = parse(&[
            "TOP=/opt/cuda",
            r#""$CICC_PATH/cicc" -arch compute_80 "@/a.compute_80.cpp1.ii" -o "@/a.compute_80.ptx""#,
            r#""$CICC_PATH/cicc" -arch compute_90a "@/a.compute_90a.cpp1.ii" -o "@/a.compute_90a.ptx""#,
            r#"ptxas -arch=sm_80 "@/a.compute_80.ptx" -o "@/a.compute_80.cubin" > /tmp/x_stdout 2>/tmp/x_stderr"#,
            r#"gcc -c "@/a.cudafe1.cpp" -o "a.o""#,
        ])
        .unwrap();
        assert_eq!(alone.lines[0].fixed().0, beside.lines[2].fixed().0);
        assert_eq!(
            [1, 2, 3].map(|index| beside.producers(index)),
            [vec![], vec![0], vec![0, 1, 2]]
        );
        assert_eq!(beside.lines[1].title("a.cu").gpu.as_deref(), Some("sm_90a"));
        assert_eq!(
            (beside.env["TOP"].as_str(), beside.lines[3].product()),
            ("/opt/cuda", Some("a.o"))
        );
    }

    #[test]
    fn an_option_that_nvcc_does_not_know_shows_in_the_hosts_command() {
        let gives = |line| parse(&[line]).unwrap().gives_host_compiler("--frandom-seed=0x1");
        assert!(gives(r#"gcc -E --frandom-seed=0x1 "a.cu" -o "@/a.ii""#));
        assert!(!gives(r#"cudafe++ --frandom-seed=0x1 "@/a.ii""#));
    }

    #[test]
    fn refuses_what_it_cannot_replay() {
        assert!(
            parse(&[r#"gcc -E "a.cu" -o "@/a.ii""#, r#"gcc -E "b/a.cu" -o "@/a.ii""#]).is_err()
        );
        assert!(parse(&[r#"gcc -c "a.c" -o "a.o""#, r#"gcc "a.o""#]).is_err());
        assert!(parse(&[r#"gcc -E "a.cu" -o "@/\$a.ii""#]).is_err());
        assert!(parse(&["-- Something New --"]).is_err());
        assert!(parse(&["gcc -D \"A=x\ny\""]).is_err());
    }
}
