//! One command of a driver's plan: what it writes, what sort of step it is, and the fixed
//! names that replace its random temporary ones.

use std::collections::{BTreeMap, HashMap};

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

use crate::direct_target;
use crate::temporary::{TEMPORARY, temporary, without_random_parts};

/// Options whose next argument is a file to write. The last two are those of ptxas and fatbinary.
const OUTPUTS: [&str; 4] = ["-o", "-dependency-file", "--output-file", "--create"];
/// Options that say where to put files that no later command reads, such as split debug information.
const SIDE_FILES: [&str; 4] =
    ["-split-dwarf-file", "-split-dwarf-output", "-ftime-trace=", "-plugin-opt=dwo_dir="];

/// AMD's portable target, and its triple. Its commands name no processor.
const SPIRV: &str = "amdgcnspirv";
const SPIRV_TRIPLE: &str = "spirv64-amd-amdhsa";

#[derive(Debug)]
pub struct Tool {
    pub args: Vec<String>,
    /// The files that it is told to write, temporary ones too.
    pub outputs: Vec<String>,
}

/// The fixed path of each temporary file of a command.
pub type FixedNames<'a> = BTreeMap<&'a str, String>;

impl Tool {
    /// Each argument must name at most one temporary file. The error is one that names more.
    pub fn new(args: Vec<String>) -> Result<Self, String> {
        if let Some(arg) = args.iter().find(|arg| arg.matches(TEMPORARY).count() > 1) {
            return Err(arg.clone());
        }
        let mut outputs = Vec::new();
        for pair in args.windows(2) {
            if OUTPUTS.contains(&pair[0].as_str()) {
                outputs.push(pair[1].clone());
            }
            outputs.extend(pair[1].strip_prefix("-output=").map(str::to_owned));
        }
        Ok(Self { args, outputs })
    }

    /// The name of its program.
    pub fn program(&self) -> &str {
        self.args.first().map_or("", |program| path::split(program).1)
    }

    /// Whether it is the one command of the new offload driver that links for all targets.
    pub fn is_linker_wrapper(&self) -> bool {
        self.program().starts_with("clang-linker-wrapper")
    }

    pub fn temporary_inputs(&self) -> impl Iterator<Item = &str> {
        let is_side_file = |pair: &[String]| {
            SIDE_FILES.iter().any(|option| pair[0] == *option || pair[1].starts_with(option))
        };
        let named = self.args.windows(2).filter(move |pair| !is_side_file(pair));
        let files = named.filter_map(|pair| temporary(&pair[1]));
        files.filter(|file| !self.outputs.iter().any(|output| output == file))
    }

    /// Its outputs that the caller keeps, but for a dependency file, which every pass writes.
    pub fn kept_products(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().filter(|output| {
            temporary(output).is_none() && self.value_of("-dependency-file") != Some(output)
        })
    }

    /// The assembly file that the driver would have written for it, which embeds a fat binary.
    pub fn script(&self) -> Option<&str> {
        self.temporaries().find(|file| file.ends_with(".mcin"))
    }

    /// The input of a compile. It is a temporary file where an earlier command read the source.
    pub fn source(&self) -> Option<&str> {
        self.args.last().filter(|_| self.has("-cc1")).map(String::as_str)
    }

    /// Whether it may name symbols after its source's inode. Clang does so for OpenMP's target regions,
    /// and for a static kernel where it has no unit id.
    pub fn uses_file_ids(&self) -> bool {
        self.has("-cc1") && (self.has("-fopenmp") || self.after("-cuid=").is_none())
    }

    /// Fixed paths for its temporary files and for `extra` ones. They depend on nothing outside
    /// this command, so its key is the same whatever other targets the call has.
    pub fn fixed_names<'a>(&'a self, extra: impl Iterator<Item = &'a str>) -> FixedNames<'a> {
        let mut names = BTreeMap::new();
        let mut uses = HashMap::new();
        for file in self.temporaries().chain(extra) {
            names.entry(file).or_insert_with(|| {
                let name = without_random_parts(path::split(file).1);
                let count: &mut u32 = uses.entry(name.clone()).or_default();
                *count += 1;
                format!("/tmp/hbuild{count}-{name}")
            });
        }
        names
    }

    /// Its title in progress and reports, where `subject` is that of the whole call.
    pub fn title(&self, subject: &str) -> Title {
        let program = self.program();
        let is_for_gpu = self.has("-fcuda-is-device")
            || self.value_of("-triple").is_some_and(direct_target::is_gpu);
        let (kind, gpu) = if is_for_gpu && self.script().is_none() {
            let features = self.values_of("-target-feature");
            let portable = self.value_of("-triple").filter(|it| *it == SPIRV_TRIPLE).map(|_| SPIRV);
            let processor = portable.or(self.value_of("-target-cpu"));
            ("device-compile", processor.map(|it| target_id(it, features)))
        } else if program == "ptxas" {
            ("device-compile", self.value_of("--gpu-name").map(str::to_owned))
        } else if self.has("-cc1") || self.has("-cc1as") {
            ("host-compile", None)
        } else if self.has("elf64_amdgpu") {
            let features =
                self.after("-plugin-opt=-mattr=").into_iter().flat_map(|list| list.split(','));
            ("device-link", self.after("-plugin-opt=mcpu=").map(|it| target_id(it, features)))
        } else if self.links_spirv() {
            ("device-link", Some(SPIRV.to_owned()))
        } else if let Some(gpu) = direct_target::of(&self.args) {
            ("device-link", gpu.processor)
        } else if self.has("-unbundle") {
            ("unbundle", None)
        } else if program.contains("-offload-") || program == "fatbinary" || self.script().is_some()
        {
            ("bundle", None)
        } else {
            ("link", None)
        };
        let source = self.value_of("-main-file-name").or(self.source());
        let file = source.or(self.after("-input=").filter(|_| kind == "unbundle"));
        let subject = match file {
            Some(file) => path::split(file).1.to_owned(),
            None if program == "ptxas" => format!("{subject} (ptxas)"),
            None if program.contains("llvm-spirv") => format!("{subject} (llvm-spirv)"),
            None => subject.to_owned(),
        };
        Title { kind: kind.to_owned(), gpu, subject }
    }

    /// Whether it links bitcode for SPIR-V, or translates that. Only its files' names tell the target.
    fn links_spirv(&self) -> bool {
        let is_its_tool = ["llvm-link", "llvm-spirv"].iter().any(|it| self.program().contains(it));
        is_its_tool && self.args.iter().any(|arg| arg.contains(SPIRV))
            || self.after("--target=") == Some(SPIRV_TRIPLE)
    }

    fn temporaries(&self) -> impl Iterator<Item = &str> {
        self.args.iter().filter_map(|arg| temporary(arg))
    }

    pub fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    fn value_of(&self, option: &'static str) -> Option<&str> {
        self.values_of(option).next()
    }

    pub fn values_of(&self, option: &'static str) -> impl Iterator<Item = &str> + Clone {
        self.args.windows(2).filter(move |pair| pair[0] == option).map(|pair| pair[1].as_str())
    }

    fn after(&self, prefix: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(prefix))
    }
}

/// `arg` with the fixed name of its temporary file, which must be among `names`.
pub fn with_fixed_name(arg: &str, names: &FixedNames<'_>) -> String {
    temporary(arg).map_or(arg.to_owned(), |file| arg.replace(file, &names[file]))
}

/// The target as users write it, such as `gfx90a:sramecc+:xnack-`.
fn target_id<'a>(processor: &str, features: impl Iterator<Item = &'a str> + Clone) -> String {
    let mut id = processor.to_owned();
    for name in ["sramecc", "xnack"] {
        let sign = features.clone().filter_map(|feature| feature.strip_suffix(name)).last();
        id.extend(sign.map(|sign| format!(":{name}{sign}")));
    }
    id
}
