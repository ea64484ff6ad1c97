//! A stamp never stands for content that a file no longer has.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hbuild_core::{
    ActionCache, CachedAnalysis, DigestFunction, Engine, Goal, Graph, Op, Source, Store, Trust,
};

use crate::runner::parts;

/// Longer than it takes for a stamp to be trusted.
const SETTLING: Duration = Duration::from_millis(2100);

/// A build that copies the source `a` to `out/a`.
struct Copy {
    root: PathBuf,
    store: Arc<Store>,
    runtime: tokio::runtime::Runtime,
    _top: tempfile::TempDir,
}

impl Copy {
    fn new_in(parent: &str) -> Self {
        let top = tempfile::tempdir_in(parent).unwrap();
        let root = top.path().canonicalize().unwrap();
        for name in ["a", "b"] {
            fs_err::create_dir(root.join(name)).unwrap();
            fs_err::write(root.join(name).join("text"), name).unwrap();
        }
        let store = Arc::new(Store::open(&root.join("store"), DigestFunction::Blake3).unwrap());
        Self { root, store, runtime: tokio::runtime::Runtime::new().unwrap(), _top: top }
    }

    fn new_analysis(&self, source: &str) -> CachedAnalysis {
        let mut graph = Graph::default();
        let node = graph.add("//:x".into(), Op::Source(Source::whole(&self.root, source)));
        let node = graph.add("//:x".into(), Op::Merge(vec![(source.to_owned(), node)]));
        CachedAnalysis::new(
            Arc::new(graph),
            vec![Goal { node, export: Some(self.root.join("out")) }],
        )
    }

    /// Gives the text of the copy.
    fn build(&self, analysis: &mut CachedAnalysis) -> String {
        let cache = ActionCache::new(self.store.clone(), Trust::default());
        let build = analysis.build(Engine::new(parts(cache, Arc::new(()))));
        let (built, _) = self.runtime.block_on(build);
        assert!(built.errors.is_empty(), "{:?}", built.errors);
        fs_err::read_to_string(self.root.join("out/a/text")).unwrap()
    }

    fn build_again(&self, analysis: CachedAnalysis) -> String {
        self.build(&mut analysis.review(&self.store, None, |_| None).unwrap())
    }

    /// A rename of a folder leaves the stamps of its files as they were.
    fn swap_folders(&self) {
        let [a, b] = ["a", "b"].map(|name| self.root.join(name));
        let exchange = rustix::fs::RenameFlags::EXCHANGE;
        rustix::fs::renameat_with(rustix::fs::CWD, a, rustix::fs::CWD, b, exchange).unwrap();
    }
}

/// A process that keeps a file mapped, and writes its first byte on request.
struct Mapping(Child);

impl Mapping {
    fn of(path: &Path) -> Self {
        let script = "import mmap, sys
file = open(sys.argv[1], 'r+b')
mapped = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer:
    old = mapped[0]
    mapped[0] = line[0]
    print(old, flush=True)";
        let mut python = Command::new("python3");
        python.args(["-c", script]).arg(path).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(python.spawn().unwrap())
    }

    fn write(&mut self, letter: char) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{letter}").unwrap();
        let mut answer = BufReader::new(self.0.stdout.as_mut().unwrap());
        assert!(answer.read_line(&mut String::new()).unwrap() > 0);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

/// A filesystem on disk, and one in memory.
const PLACES: [&str; 2] = [env!("CARGO_TARGET_TMPDIR"), "/dev/shm"];

#[test]
fn a_second_write_through_a_mapping_of_a_source_is_seen() {
    let mut trials = Vec::new();
    for place in PLACES {
        for source in ["a", "a/text"] {
            let copy = Copy::new_in(place);
            let mut mapping = Mapping::of(&copy.root.join("a/text"));
            mapping.write('1');
            trials.push((place, source, copy, mapping));
        }
    }
    std::thread::sleep(SETTLING);
    for (place, source, copy, mut mapping) in trials {
        let mut analysis = copy.new_analysis(source);
        assert_eq!(copy.build(&mut analysis), "1");
        mapping.write('2');
        assert_eq!(copy.build(&mut copy.new_analysis(source)), "2", "the index, in {place}");
        assert_eq!(copy.build_again(analysis), "2", "the analysis cache, in {place}");
    }
}

#[test]
fn a_write_through_a_mapping_of_an_output_is_undone() {
    for place in PLACES {
        let copy = Copy::new_in(place);
        let mut analysis = copy.new_analysis("a");
        copy.build(&mut analysis);
        Mapping::of(&copy.root.join("out/a/text")).write('x');
        assert_eq!(copy.build_again(analysis), "a", "{place}");
    }
}

#[test]
fn a_folder_that_is_swapped_while_it_is_read_is_not_taken_for_the_other() {
    let copy = Copy::new_in(PLACES[0]);
    std::thread::sleep(SETTLING);
    for _ in 0..100 {
        let mut analysis = copy.new_analysis("a/text");
        let is_built = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_built.load(Ordering::Relaxed) {
                    copy.swap_folders();
                    copy.swap_folders();
                }
            });
            let build = scope.spawn(|| copy.build(&mut analysis)).join();
            is_built.store(true, Ordering::Relaxed);
            build.unwrap();
        });
        assert_eq!(copy.build_again(analysis), "a");
    }
}
