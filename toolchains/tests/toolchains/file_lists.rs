//! Looking a missing file up in the lists of repositories on loopback.

use hbuild_toolchains::{Fetcher, FileLists, Lock, Need, Request, Settings};

use crate::bench::{Bench, local};
use crate::conda::{channel::Channel, request};
use crate::repository::{Package, Repository, gzip, sha256};

const PACKAGES: [Package; 11] = [
    ("libboost-dev 1; Depends: libboost1.83-dev", &[]),
    ("libboost1.83-dev 1", &["usr/lib/x86_64-linux-gnu/cmake/Boost-1.83/BoostConfig.cmake="]),
    ("libboost1.8-dev 1", &["usr/lib/x86_64-linux-gnu/cmake/Boost-1.8/BoostConfig.cmake="]),
    ("libeigen3-dev 1", &["usr/include/eigen3/Eigen/Core="]),
    ("libhwloc-dev 1", &["usr/include/hwloc/nvml.h=", "usr/share/pkgconfig/hwloc.pc="]),
    ("clang-17 1", &["usr/bin/clang-17="]),
    ("libomp-17-dev 1", &["usr/lib/llvm-17/lib/clang/17/include/omp.h="]),
    ("libomp-9-dev 1", &["usr/lib/llvm-9/lib/clang/9/include/omp.h="]),
    ("libopenmpi-dev 1", &[]),
    ("python3-yaml 1", &["usr/lib/python3/dist-packages/yaml/__init__.py="]),
    ("zlib1g-dev 1", &["usr/include/zlib.h=", "usr/lib/x86_64-linux-gnu/libz.so="]),
];

/// A suite whose signed list is that of [`PACKAGES`], and has a package that the index lacks.
fn repository() -> Repository {
    let mut contents = "usr/include/gone.h   libdevel/libgone-dev\n".to_owned();
    for (about, files) in PACKAGES {
        let name = about.split(' ').next().unwrap();
        files
            .iter()
            .for_each(|it| contents += &format!("{}  devel/{name}\n", it.trim_end_matches('=')));
    }
    let contents = gzip(contents.as_bytes());
    let repository = Repository::new();
    repository.write("dists/stable/main/Contents-amd64.gz", &contents);
    let signed = format!(" {} {} main/Contents-amd64.gz\n", sha256(&contents), contents.len());
    repository.publish_with(&PACKAGES, "Codename: stable\n", &signed);
    repository
}

/// What the lists say of each need, as words.
fn look_up(bench: &Bench, settings: Settings, request: &Request, needs: &[Need]) -> Vec<String> {
    let fetcher = Fetcher::new(settings);
    let cache = bench.cache();
    let mut lists = FileLists::new(&fetcher, &cache, &());
    let layers = [("//:a".to_owned(), request.clone())];
    let lock = Lock::load(&bench.lock_path()).unwrap();
    let say = |need| match lists.provider(need, &layers, &lock) {
        Ok(Some(it)) => {
            format!("{} {:?}{}", it.package, it.standing, it.folder.unwrap_or_default())
        }
        Ok(None) => "none".to_owned(),
        Err(error) => error.message.clone(),
    };
    needs.iter().map(say).collect()
}

#[test]
fn a_suite_s_list_names_the_package_that_tools_would_find_and_is_kept() {
    let bench = Bench::new();
    let repository = repository();
    let request = Request::Apt(repository.request(&["clang-17"]));
    bench.pin(&Fetcher::new(local()), request.clone(), false).unwrap();
    let (needs, expected): (Vec<_>, Vec<_>) = [
        (Need::Header("zlib.h".into()), "zlib1g-dev Available"),
        (Need::Library("z".into()), "zlib1g-dev Available"),
        (Need::Package("ZLIB".into()), "zlib1g-dev Available"),
        (Need::Package("Boost".into()), "libboost-dev Available"),
        (Need::Header("Eigen/Core".into()), "libeigen3-dev Available/usr/include/eigen3"),
        (Need::PkgConfig("hwloc".into()), "libhwloc-dev Available"),
        (Need::Header("omp.h".into()), "libomp-17-dev Available"),
        (Need::Program("mpicc".into()), "libopenmpi-dev Available"),
        (Need::PythonModule("yaml".into()), "python3-yaml Available"),
        (Need::Program("/usr/bin/clang-17".into()), "clang-17 Installed"),
        (Need::Program("/opt/rocm/bin/clang-17".into()), "clang-17 Installed"),
        (Need::Package("Clang-17".into()), "clang-17 Installed"),
        (Need::Program("./clang-17".into()), "none"),
        (Need::Header("nvml.h".into()), "none"),
        (Need::Header("gone.h".into()), "none"),
        (Need::Program("yacc".into()), "none"),
    ]
    .into_iter()
    .unzip();
    let offline = Settings { offline: true, ..local() };
    assert!(look_up(&bench, offline.clone(), &request, &needs[..1])[0].contains("--offline"));
    assert_eq!(look_up(&bench, local(), &request, &needs), expected);
    let asked = repository.server.requests();
    assert!(!asked.iter().any(|path| path.ends_with(".deb")), "{asked:?}");
    assert_eq!(look_up(&bench, local(), &request, &needs), expected);
    assert_eq!(look_up(&bench, offline, &request, &needs), expected);
    assert_eq!(repository.server.requests(), asked);
}

#[test]
fn a_list_that_is_not_the_signed_one_counts_only_where_the_package_bears_it_out() {
    let repository = repository();
    let request = Request::Apt(repository.request(&[]));
    let needs = [Need::Header("zlib.h".into()), Need::Header("numa.h".into())];
    let stale = "usr/include/zlib.h a/clang-17,b/zlib1g-dev\nusr/include/numa.h a/clang-17\n";
    repository.write("dists/stable/main/Contents-amd64.gz", gzip(stale.as_bytes()));
    assert_eq!(look_up(&Bench::new(), local(), &request, &needs), ["zlib1g-dev Available", "none"]);

    repository.take("dists/stable/main/Contents-amd64.gz");
    assert!(look_up(&Bench::new(), local(), &request, &needs)[0].contains("404"));
}

#[test]
fn cuda_s_packages_are_listed_for_the_toolchain_s_version() {
    let channel = Channel::new();
    for (file, cuda, path) in [
        ("libcublas-dev-12.9-0", ">=12.9,<12.10", "include/old.h"),
        ("libcublas-dev-13.0-0", ">=13.0,<13.1", "targets/x86_64-linux/include/cublas_v2.h"),
        ("cuda-nvml-dev-13.2-0", ">=13.2", "targets/x86_64-linux/lib/stubs/libnvidia-ml.so"),
        ("nccl-2-0", ">=13", "lib/libnccl.so"),
        ("pytorch-2-0", ">=13", "include/old.h"),
    ] {
        let paths = serde_json::json!({"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"}]});
        let depends = format!("cuda-version {cuda}");
        channel.add(
            &format!("linux-64/{file}.conda"),
            &[&depends],
            &[&format!("info/paths.json={paths}")],
        );
    }
    // This server knows no ranges, so a large archive is left out, and the others still count.
    let noise: String = (0..20_000).map(|it: u32| sha256(it.to_le_bytes())).collect();
    let large = format!("include/old.h={noise}");
    channel.add("linux-64/libcudnn-9-0.conda", &["cuda-version >=13"], &[&large]);
    let needs = [
        Need::Header("cublas_v2.h".into()),
        Need::Package("NCCL".into()),
        Need::Library("nvidia-ml".into()),
        Need::Header("old.h".into()),
    ];
    let request = Request::Conda(request(&channel, &["cuda-version=13.0"]));
    assert_eq!(
        look_up(&Bench::new(), local(), &request, &needs),
        ["libcublas-dev Available", "nccl Available", "cuda-nvml-dev OtherCuda(\"13.2\")", "none"]
    );
}
