//! After any sequence of edits, a build gives what a build with no cache would.
//!
//! Only the executor and the clock are fakes. The store, the index, observed inputs, the analysis cache
//! and the engine's side of the remote cache are the real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hbuild_core::{
    ActionCache, CachedAnalysis, DigestFunction, Engine, EngineParts, ErrorKind, Goal, Graph,
    Offload, Op, Run, Source, Store, Trust,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::fake::{self, Compilers, Fake, Files, SOURCES};
use crate::runner::{Memory, Ran, parts};

const SEQUENCES: u32 = 1000;
const HEADERS: [&str; 6] =
    ["first/x.h", "first/config.h", "second/x.h", "second/y.h", "second/sys.h", "config"];
const TEXTS: [&str; 9] = [
    "one",
    "two",
    "one\nunread by configure",
    "include x.h",
    "include config.h",
    "include sys.h",
    "defined y.h",
    "defined x.h\ninclude config.h",
    "listing",
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Debug)]
enum Edit {
    Write(&'static str, &'static str),
    Remove(&'static str),
    Flag(&'static str),
    Toolchain(&'static str),
    /// Lets enough time pass for the sources' stamps to be trusted.
    Wait,
    SpoilOutput,
    /// Goes to another machine. The first has the analysis cache, and the others share a remote cache.
    Machine(usize),
    LoseRemoteBlob(Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    let write = |files: &[&'static str]| (select(files.to_vec()), select(&TEXTS[..]));
    prop_oneof![
        5 => write(&SOURCES).prop_map(|(file, text)| Edit::Write(file, text)),
        5 => write(&HEADERS).prop_map(|(file, text)| Edit::Write(file, text)),
        2 => select(&HEADERS[..]).prop_map(Edit::Remove),
        1 => select(&["-O1", "-O2"][..]).prop_map(Edit::Flag),
        1 => select(&["old", "new"][..]).prop_map(Edit::Toolchain),
        2 => Just(Edit::Wait),
        1 => Just(Edit::SpoilOutput),
        2 => (0..3_usize).prop_map(Edit::Machine),
        1 => any::<Index>().prop_map(Edit::LoseRemoteBlob),
    ]
}

/// All that decides a build's outputs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Project {
    files: BTreeMap<&'static str, &'static str>,
    flag: &'static str,
    toolchain: &'static str,
}

impl Files for Project {
    fn read(&mut self, path: &str) -> Option<String> {
        match path {
            "/usr/include/sys.h" => Some(self.toolchain.to_owned()),
            "/build/work/config.h" => Some(fake::configure(self.read("/build/src/config"))),
            _ => self.files.get(path.strip_prefix("/build/src/")?).map(|text| (*text).to_owned()),
        }
    }

    fn list(&mut self, _: &str) -> Vec<String> {
        self.files
            .keys()
            .filter_map(|file| Some(file.strip_prefix("second/")?.to_owned()))
            .collect()
    }
}

impl Project {
    /// Its objects, worked out with no engine at all. Nothing if a compile fails.
    fn objects(&mut self) -> Option<Vec<String>> {
        let flag = self.flag;
        SOURCES
            .iter()
            .map(|source| fake::compile(self, flag, &format!("/build/src/{source}")))
            .collect()
    }

    fn analyse(&self, sources: PathBuf, export: PathBuf) -> CachedAnalysis {
        let mut graph = Graph::default();
        let mut add = |op| graph.add("//:app".into(), op);
        let header = add(Op::Text { content: self.toolchain.to_owned(), executable: false });
        let toolchain = add(Op::Merge(vec![("usr/include/sys.h".to_owned(), header)]));
        let sources = ("/build/src".to_owned(), add(Op::Source(Source::whole(sources, ""))));
        let run = |program: &str, inputs| Run {
            kind: program.to_owned(),
            args: vec![program.to_owned()],
            cwd: "/build/out".to_owned(),
            output: "/build/out".to_owned(),
            toolchain: Some(toolchain),
            inputs,
            ..Run::default()
        };
        let configured = add(Op::Run(Box::new(run("configure", vec![sources.clone()]))));
        let node = add(Op::Run(Box::new(Run {
            env: [("FLAG".to_owned(), self.flag.to_owned())].into(),
            writable: vec!["/build/work".to_owned()],
            offload: Some(Offload::default()),
            ..run("make", vec![sources, ("/build/configured".to_owned(), configured)])
        })));
        CachedAnalysis::new(Arc::new(graph), vec![Goal { node, export: Some(export) }])
    }
}

/// A checkout, and the machines that build it.
struct World {
    project: Project,
    machine: usize,
    stores: BTreeMap<usize, Arc<Store>>,
    remote: Arc<Memory>,
    analysis: Option<Vec<u8>>,
    built: BTreeSet<(usize, Project)>,
    writes: u64,
    has_time_passed: Arc<AtomicBool>,
    /// On a disk, since in memory no stamp is trusted.
    checkout: TempDir,
    in_memory: TempDir,
}

impl World {
    fn new(machine: usize) -> Self {
        let mut world = Self {
            project: Project { files: BTreeMap::new(), flag: "-O1", toolchain: "old" },
            machine,
            stores: BTreeMap::new(),
            remote: Arc::default(),
            analysis: None,
            built: BTreeSet::new(),
            writes: 0,
            has_time_passed: Arc::default(),
            checkout: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            in_memory: tempfile::tempdir_in("/dev/shm").unwrap(),
        };
        ["src/first", "src/second"]
            .iter()
            .for_each(|it| fs::create_dir_all(world.path(it)).unwrap());
        for (file, text) in [("a.c", "one"), ("b.c", "include x.h"), ("second/x.h", "two")] {
            world.apply(Edit::Write(file, text));
        }
        world
    }

    fn path(&self, path: &str) -> PathBuf {
        self.checkout.path().join(path)
    }

    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Write(file, text) => {
                let path = self.path("src").join(file);
                fs::write(&path, text).unwrap();
                // The real clock may not have ticked since the last write, though the fake one has.
                self.writes += 1;
                let time = UNIX_EPOCH + Duration::from_secs(self.writes);
                fs::File::open(path).unwrap().set_modified(time).unwrap();
                self.has_time_passed.store(false, Relaxed);
                self.project.files.insert(file, text);
            }
            Edit::Remove(file) if self.project.files.remove(file).is_some() => {
                fs::remove_file(self.path("src").join(file)).unwrap();
            }
            Edit::Remove(_) => {}
            // Build files and options are no business of the analysis cache's: its caller checks them.
            Edit::Flag(flag) => (self.project.flag, self.analysis) = (flag, None),
            Edit::Toolchain(toolchain) => {
                (self.project.toolchain, self.analysis) = (toolchain, None)
            }
            Edit::Wait => self.has_time_passed.store(true, Relaxed),
            Edit::SpoilOutput => {
                _ = fs::write(
                    self.path("out/a.c.o"),
                    "spoilt by hand, and so longer than any object",
                )
            }
            Edit::Machine(machine) => self.machine = machine,
            Edit::LoseRemoteBlob(which) => {
                let mut blobs = self.remote.blobs.lock().unwrap();
                if let Some(blob) = blobs.keys().nth(which.index(blobs.len().max(1))).copied() {
                    blobs.remove(&blob);
                }
            }
        }
    }

    fn store(&mut self) -> Arc<Store> {
        let has_time_passed = self.has_time_passed.clone();
        let clock = move || match has_time_passed.load(Relaxed) {
            true => SystemTime::now() + Duration::from_secs(60),
            false => UNIX_EPOCH,
        };
        let folder = self.in_memory.path().join(self.machine.to_string());
        let open = || {
            Arc::new(
                Store::open(&folder, DigestFunction::Blake3).unwrap().with_clock(Arc::new(clock)),
            )
        };
        self.stores.entry(self.machine).or_insert_with(open).clone()
    }

    /// Builds, checks the outputs, and gives the steps that ran.
    fn build(&mut self) -> String {
        let store = self.store();
        let ran = Arc::new(Ran::default());
        let mut cache = ActionCache::new(store.clone(), Trust::default());
        let mut analysis = None;
        if self.machine > 0 {
            cache = cache.with_remote(self.remote.clone(), None).unwrap();
        } else if let Some(saved) = &self.analysis {
            analysis =
                postcard::from_bytes::<CachedAnalysis>(saved).unwrap().review(&store, |_| None);
            assert!(analysis.is_some(), "the store has lost nothing");
        }
        let mut analysis =
            analysis.unwrap_or_else(|| self.project.analyse(self.path("src"), self.path("out")));
        let parts = EngineParts { interceptor: Arc::new(Compilers), ..parts(cache, ran.clone()) };
        let (built, is_new) =
            RUNTIME.block_on(analysis.build(Engine::with_executor(parts, Arc::new(Fake))));
        if is_new && self.machine == 0 {
            self.analysis = Some(postcard::to_stdvec(&analysis).unwrap());
        }

        assert!(
            built.errors.iter().all(|error| error.kind == ErrorKind::Failed),
            "{:?}",
            built.errors
        );
        let read = |source| fs::read_to_string(self.path(&format!("out/{source}.o"))).unwrap();
        let objects = built.errors.is_empty().then(|| SOURCES.iter().map(read).collect());
        assert_eq!(objects, self.project.objects());
        if objects.is_some() && !self.built.insert((self.machine, self.project.clone())) {
            assert_eq!(ran.steps(), "", "this machine has built just this before");
        }
        ran.steps()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: SEQUENCES, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_incremental_build_equals_a_clean_one(machine in 0..2_usize, edits in prop::collection::vec(edit(), 3..8)) {
        let mut world = World::new(machine);
        world.build();
        for edit in edits {
            world.apply(edit);
            world.build();
        }
    }
}

#[test]
fn a_compile_runs_again_just_if_it_could_tell() {
    for machine in [0, 1] {
        let mut world = World::new(machine);
        assert_eq!(world.build(), "configure cc a.c cc b.c make");
        for (edit, ran) in [
            (Edit::Write("second/y.h", "one"), "configure make"),
            (Edit::Write("second/x.h", "one"), "configure cc b.c make"),
            (Edit::Write("first/x.h", "one"), "configure cc b.c make"),
            (Edit::Remove("first/x.h"), ""),
            (Edit::Flag("-O2"), "cc a.c cc b.c make"),
        ] {
            world.apply(edit.clone());
            assert_eq!(world.build(), ran, "{edit:?}");
        }
    }
}

#[test]
fn another_machine_finds_compiles_through_their_manifests() {
    let mut world = World::new(1);
    world.build();
    world.apply(Edit::Machine(2));
    world.apply(Edit::Write("a.c", "two"));
    assert_eq!(world.build(), "configure cc a.c make");
}

/// The first text asks about no header, so its list of paths leads to the key of the second text's
/// result, whether or not `y.h` is there.
#[test]
fn a_result_that_another_list_of_paths_leads_to_is_checked_against_its_own() {
    let mut world = World::new(0);
    world.build();
    world.apply(Edit::Write("a.c", "defined y.h"));
    world.build();
    world.apply(Edit::Write("second/y.h", "one"));
    assert_eq!(world.build(), "configure cc a.c make");
}
