//! Feeds the parsers of plans, arguments and response files random and damaged text.
//!
//! `HBUILD_FUZZ_RUNS` sets the number of inputs, and `HBUILD_FUZZ_SEED` the first one's seed.

use std::iter;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::call::Call;
use crate::clang::plan::ClangPlan;
use crate::response_file::{quoted, words};
use crate::temporary::{TEMPORARY, temporary};

const PIECES: [&str; 22] = [
    "\"", "'", "\\", " ", " \"", "\t", "\n", "\r\n", "\0", "\u{feff}", "\u{a0}", "é", "=", ",",
    ".", "-", "-o", "$", "/", "a", "-0123ab", TEMPORARY,
];

const CLANG_PLAN: &str = r#"Debian clang version 17.0.6
Target: x86_64-pc-linux-gnu
clang: warning: argument unused during compilation
 "clang" "-cc1" "-fcuda-is-device" "-target-cpu" "gfx90a" "-target-feature" "+xnack" "-o" "@/a-gfx90a-0123ab.bc" "a.hip"
 "clang" "-cc1" "-fcuda-is-device" "-target-cpu" "gfx90a" "-o" "@/a-gfx90a-4567cd.bc" "b/a.hip"
 "lld" "-m" "elf64_amdgpu" "-plugin-opt=mcpu=gfx90a" "-o" "@/a-89abef.out" "@/a-gfx90a-0123ab.bc" "@/a-gfx90a-4567cd.bc"
 "clang-offload-bundler" "-input=@/a-89abef.out" "-output=@/a-001122.hipfb"
 "llvm-mc" "-o" "@/a-334455.o" "@/a-667788.mcin"
 "clang" "-cc1" "-dependency-file" "a.d" "-D" "A=\"x\"" "-o" "@/a-99aabb.o" "a.hip"
 "ld" "-o" "app" "@/a-99aabb.o" "@/a-334455.o"
"#;

const OPTIONS: &str = "-c -S -E -M -MD -MF -o -o- --output= -x -xhip hip c none -Xclang -Xlinker \
    -include -I -lm -v --hip-link -fgpu-rdc -fno-gpu-rdc -flto -march=native -O2 - a.c b.hip c.o";

/// How many inputs were tried, and how many of them were accepted.
pub struct Tally {
    runs: u64,
    accepted: u64,
}

/// Runs `trial` once for each seed. It returns whether its input was accepted.
pub fn trials(mut trial: impl FnMut(&mut StdRng) -> bool) -> Tally {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first: u64 = number("HBUILD_FUZZ_SEED", 0);
    let runs = number("HBUILD_FUZZ_RUNS", 1000);
    let accepted = (first..first + runs).filter(|&seed| {
        let trial = std::panic::AssertUnwindSafe(|| trial(&mut StdRng::seed_from_u64(seed)));
        std::panic::catch_unwind(trial).unwrap_or_else(|_| panic!("with HBUILD_FUZZ_SEED={seed}"))
    });
    Tally { runs, accepted: accepted.count() as u64 }
}

/// Fails unless the inputs reached both outcomes.
pub fn assert_mixed(Tally { runs, accepted }: Tally) {
    assert!(runs < 100 || (runs / 50..runs).contains(&accepted), "{accepted} of {runs}");
}

/// `sample` after a few changes to its lines and characters.
pub fn damage(sample: &str, random: &mut StdRng) -> String {
    let mut lines: Vec<String> = sample.split_inclusive('\n').map(String::from).collect();
    for _ in 0..random.gen_range(1..4) {
        let [one, other] = [(); 2].map(|()| random.gen_range(0..lines.len()));
        let at = lines[one].floor_char_boundary(random.gen_range(0..=lines[one].len()));
        let end = lines[one].floor_char_boundary(at + random.gen_range(0..4));
        match random.gen_range(0..8) {
            0 => lines.swap(one, other),
            1 => lines.insert(one, lines[other].clone()),
            2 => lines[one].truncate(at),
            3 => lines[one].clear(),
            _ => lines[one].replace_range(at..end, PIECES.choose(random).unwrap()),
        }
    }
    lines.concat()
}

/// A command line of `options`, a few of them damaged.
pub fn arguments(options: &str, random: &mut StdRng) -> Vec<String> {
    let options: Vec<_> = options.split(' ').collect();
    let count = random.gen_range(0..9);
    let argument = || {
        let option = *options.choose(random).unwrap();
        if random.gen_ratio(1, 6) { damage(option, random) } else { option.to_owned() }
    };
    iter::repeat_with(argument).take(count).collect()
}

fn noise(random: &mut StdRng) -> String {
    (0..random.gen_range(0..6)).map(|_| *PIECES.choose(random).unwrap()).collect()
}

/// A line of `-###`.
fn as_clang_prints(args: &[String]) -> String {
    let quote = |arg| format!(" {}", quoted(arg).replace('$', r"\$"));
    args.iter().map(String::as_str).map(quote).chain(["\n".to_owned()]).collect()
}

#[test]
fn a_damaged_plan_of_clang_is_refused_or_can_be_replayed() {
    let sample = CLANG_PLAN.replace('@', TEMPORARY);
    assert_eq!(ClangPlan::parse(&sample).unwrap().tools.len(), 7);
    assert_mixed(trials(|random| {
        let Ok(plan) = ClangPlan::parse(&damage(&sample, random)) else { return false };
        let printed: String = plan.tools.iter().map(|tool| as_clang_prints(&tool.args)).collect();
        let again = ClangPlan::parse(&printed).unwrap();
        for (index, tool) in plan.tools.iter().enumerate() {
            assert_eq!(again.tools[index].args, tool.args);
            assert!(!tool.title("a.hip").kind.is_empty());

            // A step waits only for earlier ones, and they make all the files that it is not given.
            let producers = plan.producers(index);
            assert!(producers.iter().all(|&producer| producer < index));
            let is_made = |file| {
                producers.iter().flat_map(|&it| &plan.tools[it].outputs).any(|it| it == file)
            };
            assert!(tool.script().is_some() || tool.temporary_inputs().all(is_made));

            // Each temporary file has a fixed name of its own.
            let names = tool.fixed_names(iter::empty());
            let mut files = tool.args.iter().chain(&tool.outputs).filter_map(|arg| temporary(arg));
            assert!(files.all(|file| names.contains_key(file)));
            assert_eq!(std::collections::BTreeSet::from_iter(names.values()).len(), names.len());
        }
        true
    }));
}

#[test]
fn any_arguments_survive_a_response_file_and_a_plan() {
    trials(|random| {
        let args: Vec<_> = (0..random.gen_range(1..6)).map(|_| noise(random)).collect();
        let gap = *["\n", "\r\n", " ", "\t "].choose(random).unwrap();
        assert_eq!(words(&args.iter().map(|arg| quoted(arg) + gap).collect::<String>()), args);
        match ClangPlan::parse(&as_clang_prints(&args)) {
            Ok(plan) => assert_eq!(plan.tools[0].args, args),
            Err(_) => assert!(args.concat().contains(TEMPORARY)),
        }

        // Reading any text only ever drops characters.
        let text = args.concat();
        let mut rest = text.chars();
        assert!(words(&text).concat().chars().all(|kept| rest.any(|c| c == kept)));
        true
    });
}

#[test]
fn the_value_of_an_option_never_changes_the_kind_of_a_call() {
    assert_mixed(trials(|random| {
        // The last argument takes the place of any value that is missing.
        let args = [arguments(OPTIONS, random), vec!["-O2".to_owned()]].concat();
        let with = |more: &[&str]| {
            let more = more.iter().map(|&arg| arg.to_owned());
            Call::read(&args.iter().cloned().chain(more).collect::<Vec<_>>())
        };
        let call = with(&[]);
        assert!(
            call.reads_input || call.has_device_work() == call.title().kind.starts_with("whole-")
        );
        assert!(!with(&["-E"]).may_have_device_work() && with(&["-o", "-"]).obstacle().is_some());

        let file = format!("x{}.hip", noise(random));
        let included = with(&["-include", &file]);
        assert_eq!(included.title().kind, call.title().kind);
        assert_eq!(
            (included.has_device_work(), &included.output),
            (call.has_device_work(), &call.output)
        );
        for named in [with(&["-o", &file]), with(&[&format!("-o{file}")])] {
            // A call that reads standard input is a probe only while it names no output.
            assert!(call.reads_input || named.title().kind == call.title().kind);
            assert_eq!(named.output, Some(file.clone()));
        }
        call.has_device_work()
    }));
}
