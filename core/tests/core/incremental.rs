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
use hbuild_sandbox::Access;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::fake::{self, COMPILER, Compilers, Fake, Files, INTERPRETER, SOURCES};
use crate::runner::{Memory, Ran, parts};

const SEQUENCES: u32 = 1000;
/// The other sources. `configure` passes `passed` on without reading it.
const HEADERS: [&str; 10] = [
    "first/x.h",
    "first/config.h",
    "second/x.h",
    "second/y.h",
    "second/sys.h",
    "config",
    "module",
    "globbed/c.c",
    "passed",
    "README",
];
/// The files that a toolchain can have, besides its compiler and that one's interpreter.
const INSTALLED: [&str; 5] = [
    "/usr/include/sys.h",
    "/usr/local/include/sys.h",
    "/usr/include/y.h",
    "/usr/lib/module",
    "/usr/bin/unused",
];
const TEXTS: [&str; 12] = [
    "one",
    "two",
    "one\nunread by configure",
    "include x.h",
    "include config.h",
    "include gen.h",
    "include sys.h",
    "defined y.h",
    "size sys.h",
    "defined x.h\ninclude config.h",
    "include gen.h\ninclude sys.h",
    "listing",
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Debug)]
enum Edit {
    Write(&'static str, &'static str),
    Remove(&'static str),
    Flag(&'static str),
    Variable(&'static str),
    Install(&'static str, &'static str),
    Uninstall(&'static str),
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
        1 => select(&["on", "off"][..]).prop_map(Edit::Variable),
        3 => (select(&INSTALLED[..]), select(&["old", "new", "longer"][..]))
            .prop_map(|(file, text)| Edit::Install(file, text)),
        1 => select(&["old", "new"][..]).prop_map(|text| Edit::Install(INTERPRETER, text)),
        1 => select(&INSTALLED[..]).prop_map(Edit::Uninstall),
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
    variable: &'static str,
    toolchain: BTreeMap<&'static str, &'static str>,
}

impl Files for Project {
    fn get(&mut self, path: &str, _: Access) -> Option<String> {
        self.peek(path)
    }

    fn peek(&mut self, path: &str) -> Option<String> {
        let variable = self.variable;
        match (path, path.strip_prefix("/build/src/")) {
            ("/build/work/config.h", _) => Some(fake::configure(self)),
            ("/build/work/gen.h", _) => Some(fake::generate(self, variable)),
            (_, Some(source)) => self.files.get(source).map(|text| (*text).to_owned()),
            _ => self.toolchain.get(path).map(|text| (*text).to_owned()),
        }
    }

    fn list(&mut self, folder: &str) -> Vec<String> {
        let folder = format!("{}/", folder.trim_start_matches("/build/src/"));
        self.files.keys().filter_map(|file| Some(file.strip_prefix(&folder)?.to_owned())).collect()
    }
}

impl Project {
    /// Its objects, then the file that is passed on, worked out with no engine at all. Nothing if a
    /// compile fails.
    fn outputs(&mut self) -> Option<Vec<String>> {
        let flag = self.flag;
        let passed = Some(self.peek("/build/src/passed").unwrap_or_default());
        let objects =
            SOURCES.map(|source| fake::compile(self, flag, &format!("/build/src/{source}")));
        objects.into_iter().chain([passed]).collect()
    }

    fn analyse(&self, sources: PathBuf, export: PathBuf) -> CachedAnalysis {
        let mut graph = Graph::default();
        let mut add = |op| graph.add("//:app".into(), op);
        let file = |(path, text): (&&str, &&str)| {
            ((*path).to_owned(), add(Op::Text { content: (*text).to_owned(), executable: true }))
        };
        let files = self.toolchain.iter().map(file).collect();
        let toolchain = add(Op::Merge(files));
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
        // As autotools does, it configures in a copy of the sources, which is then its output.
        let copy = ("/build/out/copy".to_owned(), sources.1);
        let configured = add(Op::Run(Box::new(run("configure", vec![sources.clone(), copy]))));
        let env = [("FLAG", self.flag), ("VARIABLE", self.variable)];
        let made = add(Op::Run(Box::new(Run {
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            writable: vec!["/build/work".to_owned()],
            offload: Some(Offload::default()),
            ..run("make", vec![sources, ("/build/configured".to_owned(), configured)])
        })));
        let node = add(Op::Merge(vec![(String::new(), made), (String::new(), configured)]));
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
        let toolchain =
            [(COMPILER, "#!/usr/lib/loader\n"), (INTERPRETER, "old"), (INSTALLED[0], "old")];
        let mut world = Self {
            project: Project {
                files: BTreeMap::new(),
                flag: "-O1",
                variable: "on",
                toolchain: toolchain.into(),
            },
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
        ["src/first", "src/second", "src/globbed"]
            .iter()
            .for_each(|it| fs::create_dir_all(world.path(it)).unwrap());
        for (file, text) in
            [("a.c", "include gen.h\ninclude sys.h"), ("b.c", "include x.h"), ("second/x.h", "two")]
        {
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
            Edit::Flag(flag) => self.recipe().flag = flag,
            Edit::Variable(value) => self.recipe().variable = value,
            Edit::Install(file, text) => _ = self.recipe().toolchain.insert(file, text),
            Edit::Uninstall(file) => _ = self.recipe().toolchain.remove(file),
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

    /// Build files and options are no business of the analysis cache's: its caller checks them.
    fn recipe(&mut self) -> &mut Project {
        self.analysis = None;
        &mut self.project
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
                postcard::from_bytes::<CachedAnalysis>(saved)
                    .unwrap()
                    .review(&store, None, |_| None);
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
        let read = |file| fs::read_to_string(self.path("out").join(file)).unwrap_or_default();
        let outputs =
            built.errors.is_empty().then(|| ["a.c.o", "b.c.o", "copy/passed"].map(read).into());
        assert_eq!(outputs, self.project.outputs());
        if outputs.is_some() && !self.built.insert((self.machine, self.project.clone())) {
            assert_eq!(ran.steps(), "", "this machine has built just this before");
        }
        ran.steps()
    }
}

/// Builds on `machine` at first, and again after each of `edits`.
fn check_edits(machine: usize, edits: Vec<Edit>) {
    let mut world = World::new(machine);
    world.build();
    for edit in edits {
        world.apply(edit);
        world.build();
    }
}

// Two tests share the sequences, so that they take two cores.
proptest! {
    #![proptest_config(ProptestConfig { cases: SEQUENCES / 2, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_incremental_build_equals_a_clean_one(edits in prop::collection::vec(edit(), 3..8)) {
        check_edits(0, edits);
    }

    #[test]
    fn an_incremental_build_that_starts_on_the_second_machine_equals_a_clean_one(edits in prop::collection::vec(edit(), 3..8)) {
        check_edits(1, edits);
    }
}

#[test]
fn a_step_runs_again_just_if_it_could_tell() {
    for machine in [0, 1] {
        let mut world = World::new(machine);
        assert_eq!(world.build(), "configure gen gen.h cc a.c cc b.c make");
        for (edit, ran) in [
            (Edit::Write("README", "one"), ""),
            (Edit::Write("passed", "one"), ""),
            (Edit::Write("second/y.h", "one"), ""),
            (Edit::Write("second/x.h", "one"), "cc b.c make"),
            (Edit::Write("b.c", "size sys.h"), "cc b.c make"),
            (Edit::Write("first/x.h", "one"), "gen gen.h cc a.c make"),
            (Edit::Write("first/x.h", "two"), ""),
            (Edit::Remove("first/x.h"), ""),
            (Edit::Write("globbed/c.c", "one"), "configure make"),
            (Edit::Write("globbed/c.c", "two"), ""),
            (Edit::Flag("-O2"), "cc a.c cc b.c make"),
            (Edit::Variable("off"), "gen gen.h cc a.c make"),
            (Edit::Install("/usr/bin/unused", "new"), ""),
            (Edit::Install("/usr/include/sys.h", "new"), "cc a.c make"),
            (Edit::Install("/usr/local/include/sys.h", "longer"), "cc a.c cc b.c make"),
            (Edit::Install("/usr/include/sys.h", "old"), ""),
            (Edit::Install("/usr/lib/module", "new"), "gen gen.h cc a.c make"),
            (Edit::Install(INTERPRETER, "new"), "cc a.c cc b.c make"),
        ] {
            world.apply(edit.clone());
            assert_eq!(world.build(), ran, "{edit:?}");
        }
    }
}

#[test]
fn another_machine_finds_steps_through_their_manifests() {
    let mut world = World::new(1);
    world.build();
    world.apply(Edit::Machine(2));
    world.apply(Edit::Write("passed", "two"));
    world.apply(Edit::Install("/usr/bin/unused", "new"));
    assert_eq!(world.build(), "");
    world.apply(Edit::Write("a.c", "two"));
    assert_eq!(world.build(), "cc a.c make");
}

/// The first text asks about no header, so its list of paths leads to the key of the second text's
/// result, whether or not `y.h` is there.
#[test]
fn a_result_that_another_list_of_paths_leads_to_is_checked_against_its_own() {
    let mut world = World::new(0);
    for text in ["one", "defined y.h"] {
        world.apply(Edit::Write("a.c", text));
        world.build();
    }
    world.apply(Edit::Write("second/y.h", "one"));
    assert_eq!(world.build(), "cc a.c make");
}
