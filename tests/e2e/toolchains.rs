//! `hbuild lock`, real toolchains from Debian and conda-forge, and how layers combine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::json;

use crate::harness::{Server, Workspace};

#[test]
fn only_the_lock_command_writes_the_lock() {
    let ws = Workspace::bare().with_shared_store();
    ws.declare(
        "apt_packages(name = 'tools', packages = [options.get('package', 'busybox-static')])",
    );
    ws.run(":tools").exits(2, &["hbuild lock"]);
    assert!(!ws.path("hbuild.lock").exists());
    assert!(ws.build("lock").stdout.contains("//:tools"));
    let lock = ws.read("hbuild.lock");
    assert!(
        lock.contains("busybox-static") && !lock.contains("http:") && !lock.contains("https:"),
        "{lock}"
    );
    ws.build(":tools");
    ws.run(":tools -D package=dash").exits(2, &["hbuild lock"]);
    ws.run("lock --offline").exits(0, &["up to date"]);
    assert_eq!(ws.read("hbuild.lock"), lock);

    ws.write("BUILD", "");
    ws.write("other/BUILD", "toolchain(name = 'none', layers = [])");
    ws.build("lock //other/...");
    assert_eq!(ws.read("hbuild.lock"), lock);
    ws.build("lock");
    assert!(!ws.read("hbuild.lock").contains("busybox-static"));
}

#[test]
fn both_rocm_versions_stand_side_by_side() {
    let ws = Workspace::bare().with_rocm(&["5.7", "7.2"]);
    for version in ["5.7", "7.2"] {
        let cmd = format!("/opt/rocm/bin/hipcc --version > $OUT/version # {}", ws.token);
        ws.declare(&format!(
            "genrule(name = '{version}', toolchain = '//rocm:{version}', cmd = '{cmd}')"
        ));
    }
    ws.build("//:all --offline");
    assert!(ws.output("5.7/version").contains("HIP version: 5.7"));
    assert!(ws.output("7.2/version").contains("HIP version: 7.2"));
}

#[test]
fn each_architecture_has_its_pins_and_only_an_update_replaces_one() {
    let ws = Workspace::bare();
    ws.declare("apt_packages(name = 'tools', packages = ['busybox-static'])");
    ws.build("lock --arch x86_64");
    ws.build("lock --arch aarch64");
    let lock = ws.read("hbuild.lock");
    assert!(lock.contains("_amd64.deb") && lock.contains("_arm64.deb"), "{lock}");

    ws.write("hbuild.lock", lock.replace("_arm64.deb", "_gone.deb"));
    ws.run(":tools --arch aarch64").exits(3, &["has left every mirror", "hbuild lock --update"]);
    ws.build("lock --update --arch aarch64");
    assert_eq!(ws.read("hbuild.lock"), lock);
}

#[test]
fn cuda_has_nvidias_layout_and_its_programs_find_their_runtime() {
    let ws = Workspace::bare().with_cuda();
    let lock = ws.read("hbuild.lock");
    assert!(!lock.contains("://conda") && !lock.contains("sysroot"), "{lock}");
    ws.write("main.c", "#include <cuda_runtime_api.h>\nint main(void) { int v = 0; cudaRuntimeGetVersion(&v); return v != 13000; }\n");
    let cmd = format!(
        "cd /usr/local/cuda; ls bin/cuobjdump lib64/libcudart_static.a lib64/stubs/libcuda.so nvvm/bin/cicc
        test $(which nvcc) = $CUDACXX; test $CUDA_HOME = $(pwd -P); nvcc --version > $OUT/version
        pkg-config --cflags cudart-13.0 > $OUT/flags
        cc $SRCS -Iinclude -Llib64 -lcudart -o /tmp/main; /tmp/main # {}",
        ws.token
    );
    ws.declare(&format!(
        "genrule(name = 'x', toolchain = ':cuda', srcs = ['main.c'], cmd = {cmd:?})"
    ));
    ws.build(":x --offline");
    assert!(ws.output("x/version").contains("release 13.0"));
    assert!(ws.output("x/flags").starts_with("-I/opt/cuda/targets/"));

    ws.declare("cuda_toolchain(name = 'old', version = '11.8')");
    ws.run(":old").exits(2, &["\"11.8\" is not a CUDA version", "13.0"]);
}

#[test]
fn cuda_joins_either_rocm_in_either_order() {
    let ws = Workspace::bare().with_rocm(&["5.7", "7.2"]).with_cuda();
    ws.write("extra/etc/extra", "");
    ws.declare("toolchain(name = 'more', layers = [':cuda', 'extra'])");
    let cmd =
        format!("(hipcc --version; nvcc --version; which clang g++) > $OUT/said # {}", ws.token);
    for (name, layers) in [
        ("a", ["//rocm:5.7", ":cuda"]),
        ("b", [":cuda", "//rocm:5.7"]),
        ("c", ["//rocm:7.2", ":more"]),
        ("d", [":more", "//rocm:7.2"]),
    ] {
        ws.declare(&format!("toolchain(name = 'both-{name}', layers = {layers:?})"));
        ws.declare(&format!("genrule(name = '{name}', toolchain = ':both-{name}', cmd = '{cmd}')"));
    }
    // With no other system, CUDA keeps its own.
    ws.declare("genrule(name = 'e', toolchain = ':more', cmd = 'ls /etc/extra; which g++ nvcc')");
    let run = ws.build(":a :b :c :d :e --offline");
    assert_eq!((run.digest("//:a"), run.digest("//:c")), (run.digest("//:b"), run.digest("//:d")));
    for (name, hip) in [("a", "HIP version: 5.7"), ("c", "HIP version: 7.2")] {
        let said = ws.output(&format!("{name}/said"));
        assert!(said.contains(hip) && said.contains("release 13.0"), "{said}");
    }
}

#[test]
fn a_later_layers_variables_win_and_the_toolchains_own_win_over_all() {
    let ws = Workspace::new();
    ws.declare(
        "toolchain(name = 'a', layers = ['//tools:sh'], env = {'PATH': '/a:/bin', 'A': 'a'})
toolchain(name = 'b', layers = ['//tools:sh'], env = {'PATH': '/b:/bin', 'B': 'b'})
toolchain(name = 'both', layers = [':a', ':b'], env = {'B': 'own'})
genrule(name = 'x', toolchain = ':both', cmd = 'echo $PATH $A $B > $OUT/env')",
    );
    ws.build(":x");
    assert_eq!(ws.output("x/env"), "/b:/bin a own\n");
}

#[test]
fn conda_packages_come_from_the_channel_that_the_machine_names() {
    let ws = Workspace::new();
    ws.write("package/bin/hello", "#!/bin/sh\necho /built/here\n");
    ws.write("package/info/has_prefix", "/built/here text bin/hello\n");
    ws.chmod("package/bin/hello", 0o755);
    let _server = serve_conda_package(&ws, "local", "hello");
    ws.declare(
        "conda_packages(name = 'conda', channels = ['local'], packages = ['hello'])
toolchain(name = 'tools', layers = [':conda', '//tools:sh'])
genrule(name = 'layer', toolchain = ':tools', cmd = 'hello > $OUT/said')
genrule(name = 'dep', toolchain = '//tools:sh', deps = [':conda'], cmd = 'hello > $OUT/said')",
    );
    ws.run(":layer").exits(2, &["hbuild lock"]);
    ws.build("lock --arch x86_64");
    ws.build("lock --arch aarch64");
    let lock = ws.read("hbuild.lock");
    assert!(lock.contains("linux-64/hello") && lock.contains("linux-aarch64/hello"), "{lock}");
    ws.build(":layer :dep");
    assert_eq!([ws.output("layer/said"), ws.output("dep/said")], ["/opt/conda\n"; 2]);
}

/// Serves the folder `package` as the only package of `channel`, and names that server in `.condarc`.
pub fn serve_conda_package(ws: &Workspace, channel: &str, name: &str) -> Server {
    ws.write("package/info/index.json", "{}");
    let archive = format!("{name}-1-0.tar.bz2");
    for subdir in ["linux-64", "linux-aarch64"] {
        let folder = format!("../served/{channel}/{subdir}");
        ws.shell(&format!(
            "mkdir -p {folder}; tar -cjf {folder}/{archive} -C package $(ls package)"
        ));
        let (sha256, size) = measure(ws, &format!("{folder}/{archive}"));
        let record = json!({"name": name, "version": "1", "build": "0", "build_number": 0, "sha256": sha256, "size": size});
        let index = json!({"packages": {&archive: record}});
        ws.write(format!("{folder}/repodata.json"), index.to_string());
    }
    let server = Server::start(ws.outside("served"));
    ws.write(ws.outside("home/.condarc"), format!("channel_alias: {}\n", server.url()));
    server
}

/// A file's sha256 and size.
pub fn measure(ws: &Workspace, file: &str) -> (String, u64) {
    (
        ws.shell(&format!("sha256sum {file}"))[..64].to_owned(),
        ws.path(file).metadata().unwrap().len(),
    )
}

/// Makes the shell toolchain an image in the layout `image`. Returns the path of its manifest.
pub fn add_layout(ws: &Workspace) -> String {
    // Real images have these, and the sandbox mounts its own over them.
    ws.shell("cd tools/root; mkdir -p dev proc sys tmp build etc; echo root:x:0:0::/:/bin/sh > etc/passwd");
    ws.shell("mkdir -p image/blobs/sha256; tar -czf blob -C tools/root .");
    let add = |kind: &str| {
        let (sha256, size) = measure(ws, "blob");
        ws.shell(&format!("mv blob image/blobs/sha256/{sha256}"));
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{sha256}"), "size": size})
    };
    let layer = add("layer.v1.tar+gzip");
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let config = json!({"os": "linux", "architecture": cpu, "config": {"Env": ["PATH=/vendor:/bin", "A=image", "B=image"]}});
    ws.write("blob", config.to_string());
    ws.write(
        "blob",
        json!({"schemaVersion": 2, "config": add("config.v1+json"), "layers": [layer]}).to_string(),
    );
    let manifest = add("manifest.v1+json");
    ws.write("image/index.json", json!({"schemaVersion": 2, "manifests": [manifest]}).to_string());
    format!("image/blobs/{}", manifest["digest"].as_str().unwrap().replace(':', "/"))
}

#[test]
fn an_image_is_a_toolchain_or_a_layer_wherever_it_comes_from() {
    let ws = Workspace::new();
    let manifest = add_layout(&ws);
    ws.shell(&format!(
        "to=../served/v2/tools; mkdir -p $to/manifests $to/blobs; cp {manifest} $to/manifests/1
        for blob in image/blobs/sha256/*; do cp $blob $to/blobs/sha256:${{blob##*/}}; done"
    ));
    let server = Server::start(ws.outside("served"));
    ws.write("extra/etc/extra", "");
    ws.genrule("made", &["image"], "cp -r $SRCS/. $OUT");
    ws.declare(&format!(
        "oci_image(name = 'source', layout = 'image', env = {{'B': 'own'}})
oci_image(name = 'output', layout = ':made', env = {{'PATH': '/bin'}})
oci_image(name = 'pulled', image = '127.0.0.1:{}/tools:1')
toolchain(name = 'layered', layers = [':pulled', 'extra'])
[genrule(name = 'in-' + name, toolchain = ':' + name, cmd = 'echo $PATH $A $B $(ls /etc/extra) > $OUT/env')
    for name in ['source', 'output', 'pulled', 'layered']]",
        server.port
    ));
    ws.build(":in-source :in-output --offline");
    assert_eq!(ws.output("in-source/env"), "/vendor:/bin image own\n");
    assert_eq!(ws.output("in-output/env"), "/bin\n");
    ws.run(":in-pulled").exits(2, &["//:pulled", "hbuild lock"]);
    assert!(ws.build("lock").stdout.contains("1 layer"));
    ws.build(":in-pulled :in-layered");
    assert_eq!(ws.output("in-pulled/env"), "/vendor:/bin image image\n");
    assert_eq!(ws.output("in-layered/env"), "/vendor:/bin image image /etc/extra\n");

    ws.declare("oci_image(name = 'neither')");
    ws.run(":neither").exits(2, &["either `image` or `layout`"]);
}

#[test]
fn a_registrys_login_comes_from_dockers_settings_or_its_helper() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (server, (sender, logins)) = (listener.local_addr().unwrap().to_string(), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            for line in lines.take_while(|line| !line.is_empty()) {
                if let Some((_, login)) = line.split_once("Basic ") {
                    sender.send(login.to_owned()).unwrap();
                }
            }
            let refusal =
                "401 No\r\nWWW-Authenticate: Basic\r\nConnection: close\r\nContent-Length: 0";
            let _ = write!(stream, "HTTP/1.1 {refusal}\r\n\r\n");
        }
    });
    let ws = Workspace::bare();
    ws.declare(&format!("oci_image(name = 'x', image = '{server}/tools')"));
    let saved = json!({"auths": {&server: {"username": "a", "password": "b"}}});
    ws.write(ws.outside("home/.docker/config.json"), saved.to_string());
    ws.run("lock").exits(3, &["the login was refused", "docker login"]);
    assert_eq!(logins.try_iter().collect::<Vec<_>>(), ["YTpi"]);

    let answer = r#"{"Username": "c", "Secret": "d"}"#;
    ws.write(
        "helper",
        format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {server}' ] && echo '{answer}'\n"),
    );
    // Another test's child could still hold open a file that this process wrote.
    ws.shell("install helper docker-credential-test");
    let path = format!("{}:{}", ws.root.display(), std::env::var("PATH").unwrap());
    for config in [
        json!({"credHelpers": {&server: "test"}}),
        json!({"credsStore": "test", "auths": {&server: {}}}),
    ] {
        ws.write("config.json", config.to_string());
        let run = ws.start_under(&[], "lock", |command| {
            command.env("DOCKER_CONFIG", &ws.root).env("PATH", &path)
        });
        run.finish().exits(3, &["the login was refused"]);
        assert_eq!(logins.try_iter().collect::<Vec<_>>(), ["Yzpk"]);
    }
}

#[test]
fn packages_are_not_lost_to_another_layers_system() {
    let ws = Workspace::new();
    ws.write(
        "layer.star",
        "def _layer(ctx):
    empty = ctx.actions.merge([])
    info = LayerInfo(env = {}, paths = {}, is_system = not ctx.attr.packages, add_on = empty, dropped = ctx.attr.packages)
    return [DefaultInfo(empty), info]
layer = rule(_layer, attrs = {'packages': attr.string_list()})",
    );
    ws.declare("load(':layer.star', 'layer')\nlayer(name = 'system')");
    ws.declare("layer(name = 'kit', packages = ['libnuma-dev'])");
    ws.declare("toolchain(name = 'alone', layers = [':kit'])");
    ws.declare("toolchain(name = 'both', layers = [':system', ':kit'])");
    ws.build(":alone");
    ws.run(":both").exits(2, &["another layer than //:kit, and would lack libnuma-dev"]);
}
