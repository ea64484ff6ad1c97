//! A memo never pairs one file's stamp with another's content.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{
    DigestFunction, Engine, Goal, Graph, Isolation, Memo, Op, Options, Source, Store,
};

/// A rename of a folder leaves the stamps of its files as they were.
fn swap_folders(root: &Path) {
    for (from, to) in [("a", "aside"), ("b", "a"), ("aside", "b")] {
        fs_err::rename(root.join(from), root.join(to)).unwrap();
    }
}

#[test]
fn a_folder_that_was_swapped_while_a_build_started_is_read_again() {
    let top = tempfile::tempdir().unwrap();
    let root = top.path().canonicalize().unwrap();
    for name in ["a", "b"] {
        fs_err::create_dir(root.join(name)).unwrap();
        fs_err::write(root.join(name).join("text"), name).unwrap();
    }
    std::thread::sleep(Duration::from_millis(2100));
    let store = Arc::new(Store::open(&root.join("store"), DigestFunction::Blake3).unwrap());
    let mut graph = Graph::default();
    let source = Source { root: root.clone(), path: "a/text".into(), exclude: Vec::new() };
    let source = graph.add("//:x".into(), Op::Source(source));
    let node = graph.add("//:x".into(), Op::Merge(vec![("text".to_owned(), source)]));
    let goals = vec![Goal { node, export: Some(root.join("out")) }];
    let build = |memo: &mut Memo| {
        let isolation = Isolation::Namespaces;
        let options = Options { jobs: 2, memory: 1 << 30, keep_going: false, isolation };
        let build = Engine::new(store.clone(), options, Arc::new(()), None).build_from(memo);
        let (built, _) = tokio::runtime::Runtime::new().unwrap().block_on(build);
        assert!(built.errors.is_empty(), "{:?}", built.errors);
        fs_err::read_to_string(root.join("out/text")).unwrap()
    };

    let mut memo = Memo::new(&store, Arc::new(graph), goals);
    swap_folders(&root);
    assert_eq!(build(&mut memo), "b");
    swap_folders(&root);
    assert_eq!(build(&mut memo.review(&store, |_| None).unwrap()), "a");
}
