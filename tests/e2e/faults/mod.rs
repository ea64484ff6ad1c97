//! Whatever happens to a build or its store, the next build equals a clean one.
//!
//! Each test makes a few seeded rounds. `HBUILD_FAULT_ROUNDS` sets their number and
//! `HBUILD_FAULT_SEED` the seed, as `bench/faults` does. The moments are random, so a test may meet
//! other states each time; what it asserts holds in all of them.

mod crowds;
mod damage;
mod edits;
mod kills;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::harness::{Run, Workspace};

/// Nested compiles, a chain of actions, a folder of folders, and a blob too large to be buffered.
const BUILD: &str = r#"
def step(name, srcs, cmd):
    genrule(name = name, toolchain = "//tools:sh", srcs = srcs, cmd = cmd)

step("objects", ["src"], "for n in a b; do cc -c $SRCS/$n.c -o $OUT/$n.o; done")
step("data", ["data.txt"], "mkdir -p $OUT/d/e; (cat $SRCS; head -c 300000 /dev/zero) > $OUT/d/e/large")
step("top", [":objects", ":data"], "for d in $SRCS; do cp -r $d/. $OUT; done; ln -s a.o $OUT/link")
"#;
const SOURCES: [&str; 3] = ["src/a.c", "src/value.h", "data.txt"];
const TARGETS: &str = ":top :objects -j 2";

/// Which of its two contents each source has, as a bit.
type State = usize;
const STATES: usize = 1 << SOURCES.len();

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    fn sleep_within(&mut self, time: Duration) {
        std::thread::sleep(time * self.below(1000) as u32 / 1000);
    }
}

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

/// What a build leaves: the digests in its report, and all that its outputs hold.
type Outcome = (BTreeMap<String, String>, String);

/// A build in an empty store.
struct Clean {
    outcome: Outcome,
    time: Duration,
}

fn clean(state: State) -> &'static Clean {
    static ALL: [OnceLock<Clean>; STATES] = [const { OnceLock::new() }; STATES];
    ALL[state].get_or_init(|| {
        let (ws, start) = (project(state), Instant::now());
        let (run, time) = (ws.build(TARGETS), start.elapsed());
        assert_eq!(run.ran("host-compile"), 2);
        Clean { outcome: outcome(&ws, &run), time }
    })
}

struct Trial {
    ws: Workspace,
    random: Random,
}

impl Trial {
    /// It comes with its rounds, of which there are ordinarily `quick`.
    fn new(quick: u64) -> (Self, std::ops::Range<u64>) {
        let random = Random(number("HBUILD_FAULT_SEED").unwrap_or(90));
        (Self { ws: project(0), random }, 0..number("HBUILD_FAULT_ROUNDS").unwrap_or(quick))
    }

    /// Moves the sources to a random state.
    fn edit(&mut self) -> State {
        let state = self.random.below(STATES);
        write_sources(&self.ws, state);
        state
    }

    /// Builds, and expects what a clean build of `state` gives.
    #[track_caller]
    fn check(&self, state: State, round: u64) -> Run {
        let run = self.ws.build(TARGETS);
        assert_eq!(outcome(&self.ws, &run), clean(state).outcome, "round {round}: {}", run.stderr);
        run
    }

    /// Expects a store with no damage, and nothing left of any process.
    #[track_caller]
    fn check_store(&self) {
        self.ws.build("fsck --dry-run");
        assert_eq!(self.scratch(), "");
    }

    fn scratch(&self) -> String {
        self.ws.shell("ls -A ../store/v1/tmp")
    }
}

fn project(state: State) -> Workspace {
    let ws = Workspace::new().with_c_compiler();
    ws.write("BUILD", BUILD);
    ws.write("src/b.c", "#include \"value.h\"\nint b = VALUE;\n");
    write_sources(&ws, state);
    ws
}

/// Each file keeps its inode, its size and its time, and is whole at every moment.
fn write_sources(ws: &Workspace, state: State) {
    use std::io::Write;
    let texts = ["int a = N;\n", "#define VALUE N\n", "N\n"];
    for (bit, (path, text)) in SOURCES.into_iter().zip(texts).enumerate() {
        let mut options = std::fs::File::options();
        let mut file =
            options.create(true).truncate(false).write(true).open(ws.path(path)).unwrap();
        file.write_all(text.replace('N', &(state >> bit & 1).to_string()).as_bytes()).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(1 << 30)).unwrap();
    }
}

#[track_caller]
fn outcome(ws: &Workspace, run: &Run) -> Outcome {
    let list =
        "cd hbuild-out; find top objects -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
    (run.report().outputs.clone(), ws.shell(list))
}

/// Gives `bench/faults` a figure.
#[expect(clippy::print_stdout)]
fn tell(rounds: u64, what: &str) {
    println!("\nfaults: {rounds} {what}");
}
